"""Every kernel compiles for each generation of GPU that we support."""

import collections
import math
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from cuda.bindings import nvrtc

import autograd_gpu as torch
from autograd_gpu._backends.cuda import assembly, implicit_gemm_plans, sources
from autograd_gpu._backends.cuda.chip import has_tensor_cores
from autograd_gpu._backends.cuda.launcher import Kernel
from autograd_gpu._core.pointwise import Pointwise
from autograd_gpu._core.state import ThreadState, local
from records import all_records
from records.schema import FLOATS, as_tensors
from support.compare import backward_through

pytestmark = pytest.mark.cuda

ON_TENSOR_CORES = {"convolve", "convolve_weight_gradient"}  # older GPUs are never given these


def run_what_no_record_reaches():
    for dtype in (torch.float32, torch.bfloat16):
        weight = torch.randn(64, 256, dtype=dtype, device="cuda", requires_grad=True)
        torch.nn.functional.dropout(weight).cumsum(1).sum().backward()
        torch.rand_like(weight).bernoulli().multinomial(1)
        torch.nn.utils.clip_grad_norm_(weight, 1)
        torch.nn.utils.clip_grad_value_(weight, 1)
        scaler = torch.amp.GradScaler()
        scaler.scale(weight.sum()).backward()
        scaler.step(optimizer := torch.optim.AdamW([weight]))
        ThreadState().replace().run(optimizer.zero_grad, False)  # unwatched
    torch.stack([torch.rand(1 << 13, device="cuda")] * 2, -1)
    torch.rand(2, device="cuda")
    heads = torch.ones(2, 130, device="cuda")  # too wide for the fused kernels
    torch.nn.functional.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.5)
    heads = torch.ones(512, 8, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    torch.nn.functional.scaled_dot_product_attention(
        heads, heads, heads, is_causal=True
    ).sum().backward()
    torch.nn.functional.scaled_dot_product_attention(heads[:1], *[heads.repeat(2, 1)] * 2)
    torch.use_deterministic_algorithms(True)
    try:
        weight.detach().index_add(0, torch.zeros(64, dtype=torch.int64, device="cuda"), weight)
        ids = torch.zeros(2, dtype=torch.int64, device="cuda")
        torch.nn.functional.embedding(ids, weight).sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    weight.new_zeros(8192, 256).index_add_(0, ids, weight[:2])
    lines = torch.ones(9000, 2, device="cuda", requires_grad=True)
    (lines.log_softmax(0) + lines.prod(0)).sum().backward()
    images = torch.ones(2, 16, 4, device="cuda", requires_grad=True).mT
    torch.nn.functional.batch_norm(images, None, None, training=True).sum().backward()
    pixels = torch.ones(1, 136, 33, device="cuda", requires_grad=True).mT
    torch.nn.functional.layer_norm(pixels, [136]).sum().backward()
    pixels.softmax(-1)
    torch.nn.functional.normalize(pixels.mT).sum().backward()
    for pool in (torch.nn.functional.adaptive_max_pool2d, torch.nn.functional.adaptive_avg_pool2d):
        pool(torch.ones(1, 41, 41, device="cuda"), 2)
    whole = torch.ones(2, 2, dtype=torch.int64, device="cuda")
    torch.mm(whole, whole)
    heads = torch.ones(2, 4, 2, 4, device="cuda").transpose(1, 2)
    torch.matmul(heads, heads)


def run_what_needs_tensor_cores(monkeypatch):
    monkeypatch.setattr(implicit_gemm_plans, "_cost_of_columns", lambda *_: math.inf)
    x = torch.ones(8, 8, 3, 3, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    torch.nn.functional.conv2d(x, x).sum().backward()


def run_each_kind_of_compiled_loop():
    compiled = torch.compile(lambda x, y: (x + x.T, y.sum(0), y[0] * 2), fullgraph=True)
    for _ in range(3):
        compiled(torch.ones(64, 64, device="cuda"), torch.ones(4, 8, device="cuda"))


def kernels_in_use(monkeypatch):
    """One instance of each kernel, and one more in bfloat16, whose code depends on the GPU."""
    found = {}

    def noting(method):
        def call(kernel, *args, **options):
            if not kernel._source.startswith("#define CLUSTER_BLOCKS"):  # only sm_90 is given that
                found.setdefault((kernel.name, "bfloat16" in kernel.expression), kernel)
            return method(kernel, *args, **options)

        return call

    for name in ("__call__", "unchecked"):
        monkeypatch.setattr(Kernel, name, noting(getattr(Kernel, name)))
    run_each_kind_of_compiled_loop()
    # Pointwise ops keep their launches, and unwatched they take a shortcut that keeps its own.
    for op in Pointwise.instances:
        op._outcomes.clear()
    assembly._joiner.cache_clear()
    local.state = local.state.replace(interceptors=(lambda _, args, compute: compute(*args),))
    for op in all_records():
        for sample in op.samples:
            dtype = op.dtypes[0]
            args, kwargs, tensors = as_tensors(
                sample, dtype, torch, "cuda", requires_grad=dtype in FLOATS
            )
            backward_through(torch, op.bound(torch)(*args, **kwargs), tensors, create_graph=False)
    run_what_no_record_reaches()
    run_what_needs_tensor_cores(monkeypatch)
    return list(found.values())


def compile_for(architecture, source, expressions):
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    for expression in expressions:
        nvrtc.nvrtcAddNameExpression(program, expression.encode())
    options = [f"-arch={architecture}".encode(), b"-std=c++17", b"-default-device"]  # as CuPy's
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    _, size = nvrtc.nvrtcGetCUBINSize(program)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert size > 0


def test_every_kernel_compiles_for_sm_75_80_and_90(monkeypatch):
    kernels = kernels_in_use(monkeypatch)
    text = "".join(path.read_text() for path in sources.FOLDER.glob("*.cu"))
    attributes = r"(?:CLUSTERED\s+)?(?:__launch_bounds__\((?:[^()]|\([^()]*\))*\)\s*)?"
    written = set(re.findall(rf"__global__\s+void\s+{attributes}(\w+)", text))
    unreached = written - {kernel.name for kernel in kernels}
    assert unreached == (set() if has_tensor_cores(0) else ON_TENSOR_CORES)

    # A few large programs compile much faster than many small ones.
    generated = [kernel._source for kernel in kernels if kernel.name not in written]
    programs = collections.defaultdict(list, {sources.expand("\n".join(generated)): []})
    for kernel in kernels:
        if kernel.name in written:
            programs[kernel.source].append(kernel.expression)
    present = "sm_{}{}".format(*torch.cuda.get_device_capability())  # the launches compiled for it
    jobs = []
    for architecture in sorted({"sm_75", "sm_80", "sm_90"} - {present}):
        for source, expressions in programs.items():
            if architecture == "sm_75":  # without tensor cores, attention takes seven products
                sharing = r"(attention_backward_keys<.*)true>"
                expressions = [re.sub(sharing, r"\1false>", each) for each in expressions]
                if any(each.partition("<")[0] in ON_TENSOR_CORES for each in expressions):
                    continue
            jobs.append((architecture, source, expressions))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda job: compile_for(*job), jobs))
