"""Times kernels on a GPU: the card's ceilings, then each case of ``kernel_budgets``."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import autograd_gpu
from autograd_gpu._backends.rounding import ceil_div
from autograd_gpu.utils.benchmark import Measurement, Timer

from .faults import has_lost_context
from .kernel_budgets import Case, Maker, Work
from .kernel_budgets.cases import bytes_of
from .report import BASELINE, Row
from .steps import CONTENDERS, OUT_OF_TIME, Method

# For the relative distance between two results, as vectors. TF32 convolutions need the 2e-3.
TOLERANCES = {"float64": 1e-6, "float32": 2e-3, "float16": 5e-3, "bfloat16": 3e-2}
AFTER_A_FAULT = "not run, since an earlier fault has cost this process its GPU"
SAMPLED = 1 << 18  # elements of each result that are compared
SERIES_BYTES = 400 << 20  # that a series should move: eight times an H100's L2 cache
LONGEST_SERIES = 16  # runs, all of which the host must queue before the first starts


def _time(work: Work, nbytes: int, method: Method, flush_l2: bool = True) -> Measurement:
    """Both libraries queue on the default stream, so the same events time either."""
    timer = Timer(
        "run()",
        globals={"run": work.run},
        device=method.device,
        warmup=1 if method.toy else 5,
        flush_l2=flush_l2,
        nbytes=nbytes,
        flops=work.flops or None,
    )
    return timer.timeit(1) if method.toy else timer.blocked_autorange(min_run_time=0.05)


def _copy(nbytes: int) -> Work:
    """The driver's own copy, which reads half of those bytes and writes the rest."""
    cupy, size = importlib.import_module("cupy"), nbytes // 2
    source, target = (cupy.zeros(size, np.uint8) for _ in range(2))
    return Work(lambda: target.data.copy_from_device_async(source.data, size), [])


def _in_series(build: Callable[[], Work], nbytes: int, method: Method) -> float:
    """The seconds of one run among several that follow each other, each on arrays of its own.

    A lone run pays for its events, and for evicting what the flush wrote, but not for what it
    leaves in the cache itself. In a series, as in a model, each pays for its own bytes.
    """
    count = 2 if method.toy else min(ceil_div(SERIES_BYTES, nbytes), LONGEST_SERIES)
    works = [build() for _ in range(count)]
    # The results stay alive, so that no two runs write to the same memory.
    series = Work(lambda: [each.run() for each in works], [])
    return _time(series, count * nbytes, method).median / count


def ceilings(method: Method) -> Row:
    """What the driver's own copy and cuBLAS reach at large sizes."""
    nbytes, side = (1 << 17, 32) if method.toy else (1 << 31, 8192)
    found: Row = {"copy_gb_per_second": _time(_copy(nbytes), nbytes, method, False).gb_per_second}
    for dtype in ("float32", "bfloat16" if autograd_gpu.cuda.is_bf16_supported() else "float16"):
        matrix = Maker(autograd_gpu, dtype).normal(side, side)
        product = Work(lambda: matrix @ matrix, [], flops=2 * side**3)  # noqa: B023
        found[f"{dtype}_tflop_per_second"] = _time(product, 0, method, False).tflop_per_second
    return {name: round(rate or 0, 1) for name, rate in found.items()}


def sample_of(results: Sequence[Any]) -> list[Any]:
    """Evenly spaced elements of each result, on the host. An odd step reaches every column."""
    flat = [each.detach().reshape(-1) for each in results]
    return [each[:: each.numel() // SAMPLED | 1].double().cpu().numpy().copy() for each in flat]


def difference(ours: Sequence[Any], theirs: Sequence[Any], dtype: str) -> str | None:
    """What is wrong with one sample of results, judged by another."""
    if [each.shape for each in ours] != [each.shape for each in theirs]:
        return "the results differ in number or size"
    for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        unequal = a != b  # equal infinities are no error
        distance = np.linalg.norm(a[unequal] - b[unequal])
        scale = np.linalg.norm(b[np.isfinite(b)])
        if not distance <= TOLERANCES[dtype] * scale:
            return f"result {index} differs by {distance:.3g}, where its norm is {scale:.3g}"
    return None


def _library(name: str, method: Method) -> Any:
    library = CONTENDERS[name].library
    torch = importlib.import_module(method.pytorch if library == "torch" else library)
    if torch.__name__ == "torch":
        torch.backends.cuda.enable_cudnn_sdp(False)  # the target is FlashAttention-2
    return torch


def compiled(torch: Any, case: Case, work: Work, **options: Any) -> Work:
    torch.compiler.reset()
    if torch.__name__ == "torch":  # a backward that reuses saved tensors cannot run twice
        torch._functorch.config.donated_buffer = False
    is_whole = case.family != "optimizers"  # PyTorch's break the graph on purpose
    return work.compiled(lambda run: torch.compile(run, fullgraph=is_whole, **options))


def work_of(case: Case, name: str, method: Method) -> Work:
    torch = _library(name, method)
    work = case.work(torch, case.small if method.toy else case.full)
    return compiled(torch, case, work) if CONTENDERS[name].compiled else work


def _figures(case: Case, name: str, method: Method, expected: list[Any]) -> Row:
    """The first contender to run fills in ``expected``."""
    work = work_of(case, name, method)
    results = work.results()
    nbytes, sample = bytes_of([*work.reads, *results]), sample_of(results)
    del results
    expected[:] = expected or sample
    if not case.random and (problem := difference(sample, expected, case.dtype)):
        return {"problem": problem}
    measured = _time(work, nbytes, method)
    rate = "gb_per_second" if case.memory_bound else "tflop_per_second"
    row = {
        "us": round(1e6 * measured.median, 2),
        "iqr_us": round(1e6 * measured.iqr, 2),
        rate: getattr(measured, rate) and round(getattr(measured, rate), 1),
    }
    if case.memory_bound and name == "eager":
        del work
        seconds = _in_series(lambda: work_of(case, name, method), nbytes, method)
        row["series_us"] = round(1e6 * seconds, 2)
        row["series_gb_per_second"] = round(nbytes / seconds / 1e9, 1)
        # Under some 50 MB, starting and ending take much of the time of a copy too.
        row["equal_copy_us"] = round(1e6 * _in_series(lambda: _copy(nbytes), nbytes, method), 2)
    return row


def compare(case: Case, names: Sequence[str], method: Method) -> list[Row]:
    """A row for each contender, whose results must agree with the first one's."""
    rows: dict[str, Row] = {}
    expected: list[Any] = []
    for name in sorted(names, key=list(CONTENDERS).index):
        if not method.time_left or has_lost_context():
            rows[name] = {"problem": AFTER_A_FAULT if method.time_left else OUT_OF_TIME}
            continue
        try:
            rows[name] = _figures(case, name, method, expected)
        except Exception as error:  # one case must not cost the others their turn on the GPU
            reason = str(error).strip().partition("\n")[0]
            rows[name] = {"problem": f"{type(error).__name__}: {reason}"[:200]}
        if not has_lost_context():
            _library(name, method).cuda.empty_cache()
        if name != BASELINE and "us" in rows[name] and rows.get(BASELINE, {}).get("us"):
            rows[name]["ratio"] = round(rows[name]["us"] / rows[BASELINE]["us"], 3)
    return [{"case": case.name, "contender": name} | row for name, row in rows.items()]
