"""Convolution on tensor cores. Real sizes would be slow to simulate, so it is made to pay."""

import math

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda import convolution, implicit_gemm
from autograd_gpu._backends.cuda import implicit_gemm_plans as plans
from autograd_gpu._backends.cuda.chip import Chip, has_tensor_cores
from autograd_gpu.nn import functional as F
from profiling.kernel_budgets.cases import all_cases
from support.checks import same
from support.convolving import assert_like_the_cpu, outcome

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def _needs_tensor_cores():
    if not has_tensor_cores(0):
        pytest.skip("needs sm_80")


@pytest.fixture
def calls(monkeypatch):
    """The names of the functions of ``implicit_gemm`` that were chosen."""
    names = []

    def noting(function):
        return lambda *args: names.append(function.__name__) or function(*args)

    monkeypatch.setattr(plans, "_cost_of_columns", lambda *_: math.inf)
    for function in (implicit_gemm.forward, implicit_gemm.backward_weight):
        monkeypatch.setattr(implicit_gemm, function.__name__, noting(function))
    return names


def whole_numbers(*shape):
    return torch.randint(-1, 2, shape).bfloat16()


def only_tile(monkeypatch, shape, stages=4):
    monkeypatch.setattr(plans, "_tiles", lambda _: [plans.Tile(*shape, stages)])


GEOMETRIES = {
    "aligned planes": ((3, 64, 12, 14), (3, 3), {"padding": 1}),
    "planes of half packs": ((3, 32, 14, 14), (3, 3), {"padding": 1}),
    "odd planes": ((5, 32, 7, 7), (3, 3), {"padding": 1}),
    "one window": ((3, 32, 3, 3), (3, 3), {}),
    "one step": ((2, 8, 8, 8), (1, 1), {}),
    "part of a step": ((2, 40, 8, 8), (3, 3), {"padding": 1}),
    "stride": ((2, 16, 17, 15), (3, 2), {"stride": (2, 3), "padding": (1, 0)}),
    "dilation": ((2, 16, 9, 12), (2, 3), {"dilation": (3, 2), "padding": 2}),
    "more padding after than before": ((2, 16, 8, 8), (4, 2), {"padding": "same"}),
    "windows in the padding": ((2, 16, 4, 4), (3, 3), {"padding": 5}),
    "a sequence": ((2, 16, 200), (35,), {"padding": 17}),
    "a volume": ((2, 16, 4, 5, 6), (3, 2, 3), {"padding": (1, 0, 1)}),
}


@pytest.mark.parametrize("name", GEOMETRIES)
def test_windows(name, calls):
    shape, kernel, options = GEOMETRIES[name]
    bias = whole_numbers(24)
    assert_like_the_cpu(shape, (24, shape[1], *kernel), torch.bfloat16, bias, **options)
    assert set(calls) == {"forward", "backward_weight"}


def test_offsets_into_the_padding_may_wrap(calls):
    x, weight = whole_numbers(2, 64, 3, 3), whole_numbers(24, 64, 3, 3)
    far = outcome(x, weight, "cuda", padding=(2**26, 0), stride=(2**26, 1))
    near = outcome(x, weight, "cpu", padding=(3, 0), stride=(3, 1))
    for got, want in zip(far, near, strict=True):
        same(got, want, 0, 0)
    assert calls == ["forward", "backward_weight"]


@pytest.mark.parametrize("tile", plans._SHAPES, ids=str)
@pytest.mark.parametrize(("rank", "stages"), [(2, 3), (3, 4)])
def test_each_tile_with_ragged_edges(tile, rank, stages, calls, monkeypatch):
    only_tile(monkeypatch, tile, stages)
    size, kernel = (2, 6, 12)[-rank:], (1, 3, 3)[-rank:]
    assert_like_the_cpu((5, 72, *size), (136, 72, *kernel), torch.bfloat16, padding="same")
    assert sorted(calls) == ["backward_weight", "forward", "forward"]


@pytest.mark.parametrize(("kilobytes", "stages"), [(226, [4] * 4), (162, [4] * 4), (98, [3, 3, 4])])
def test_two_blocks_fit_on_a_processor(kilobytes, stages):
    assert [each.stages for each in plans._tiles(Chip(100, kilobytes << 10))] == stages


@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((2, 16, 6, 6), (16, 8, 3, 3), {"groups": 2}),
        ((2, 12, 6, 6), (12, 12, 3, 3), {}),
        ((0, 16, 6, 6), (16, 16, 3, 3), {}),
    ],
    ids=str,
)
def test_what_the_kernels_cannot_take(shape, filters, options, calls):
    assert_like_the_cpu(shape, filters, torch.bfloat16, **options)
    assert not calls


def test_neither_can_they_take_64_bit_windows_or_an_older_gpu(calls, monkeypatch):
    outcome(whole_numbers(2, 8, 3), whole_numbers(8, 8, 3), "cuda", padding=2**30, stride=2**30)
    monkeypatch.setattr(plans, "has_tensor_cores", lambda _: False)
    assert_like_the_cpu((2, 8, 6), (8, 8, 3), torch.bfloat16)
    assert not calls


@pytest.mark.parametrize("taps", [1, 3])
def test_results_have_the_strides_of_new_tensors(taps, calls):
    for each in outcome(whole_numbers(2, 16, 4, 4), whole_numbers(8, 16, taps, taps), "cuda"):
        assert each.stride() == torch.empty(each.shape).stride()
    assert len(calls) == 3


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_results_are_rounded_once(dtype, calls):
    x, weight, bias = (torch.randn(each).to(dtype) for each in ((4, 32, 8, 8), (16, 32, 3, 3), 16))
    exact = outcome(x.double(), weight.double(), "cpu", bias.double(), padding=1)
    for got, want in zip(outcome(x, weight, "cuda", bias, padding=1), exact, strict=True):
        same(got.double(), want, torch.finfo(dtype).eps / 2, 1e-3)
    assert len(calls) == 3


@pytest.mark.parametrize("side", [7, 8])
def test_a_batch_in_unequal_parts(side, calls, monkeypatch):
    monkeypatch.setattr(plans, "_WORKSPACE", 3 * 16 * side**2 + 16**2 * 9)
    assert_like_the_cpu((7, 16, side, side), (16, 16, 3, 3), torch.bfloat16, padding=1)
    assert len(calls) == 3


LAYOUTS = {
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "off alignment": lambda x: F.pad(x.flatten(), (1, 0))[1:].view(x.shape),
    "channels-last off alignment": lambda x: LAYOUTS["off alignment"](x.movedim(1, 3)).movedim(
        3, 1
    ),
    "with gaps": lambda x: x.repeat_interleave(2, 3)[..., ::2],
    "broadcast": lambda x: x[:1].expand(x.shape),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_operands_in_any_layout(name, calls):
    values = [whole_numbers(*each) for each in ((2, 16, 8, 8), (8, 16, 3, 3), (2, 8, 8, 8))]
    bias, results = whole_numbers(16), []
    for device in ("cuda", "cpu"):
        x, weight, grad = (LAYOUTS[name](each.to(device)).detach() for each in values)
        y = F.conv2d(x.requires_grad_(), weight.requires_grad_(), bias.to(device)[::2], padding=1)
        results.append((y, *torch.autograd.grad(y, (x, weight), grad)))
    for got, want in zip(*results, strict=True):
        same(got, want, 0, 0)
    assert len(calls) == 3


def test_an_infinite_pixel_reaches_only_its_windows(calls):
    x = torch.ones(3, 24, 7, 7, dtype=torch.bfloat16)
    x[2, 23, 6, 6] = math.inf  # the last of all, which threads past the end stand on
    result, _, grad = outcome(x, torch.ones(16, 24, 3, 3).to(x), "cuda", padding=1)
    assert (~result.isfinite()).nonzero()[:, [0, 2, 3]].amin(0).tolist() == [2, 5, 5]
    assert (~grad.isfinite()).nonzero()[:, 1:].amin(0).tolist() == [23, 1, 1]
    assert len(calls) == 3


def test_second_derivatives_of_a_transposed_convolution(calls):
    values, results = (whole_numbers(1, 16, 4, 4), whole_numbers(16, 8, 3, 3)), []
    for device in ("cuda", "cpu"):
        x, weight = (each.to(device).detach().requires_grad_() for each in values)
        y = F.conv_transpose2d(x, weight, padding=1)
        (slope,) = torch.autograd.grad(y, x, y.sign().detach(), create_graph=True)
        results.append((y, slope, *torch.autograd.grad(slope, weight, x.detach())))
    for got, want in zip(*results, strict=True):
        same(got, want, 0, 0)
    assert calls == ["forward", "forward", "backward_weight"]


def test_a_compiled_step(calls):
    weight = whole_numbers(16, 16, 3, 3).cuda().requires_grad_()

    def step(x):
        y = F.conv2d(x.requires_grad_(), weight, padding=1)
        return y.detach(), *torch.autograd.grad(y, (x, weight), y.detach().sign())

    compiled = torch.compile(step, fullgraph=True)
    for _ in range(4):
        x = whole_numbers(2, 16, 7, 7).cuda().requires_grad_()
        for got, want in zip(compiled(x), step(x), strict=True):
            same(got, want, 0, 0)
    assert set(calls) == {"forward", "backward_weight"}


@pytest.mark.simulator
@pytest.mark.parametrize("tile", plans._SHAPES, ids=str)
def test_no_bank_conflicts(tile, calls, monkeypatch):
    only_tile(monkeypatch, tile)
    with cudasim.profile() as counts:
        outcome(whole_numbers(2, 32, 8, 8), whole_numbers(32, 32, 3, 3), "cuda", padding=1)
    for name in ("convolve", "convolve_weight_gradient"):
        assert counts.kernels[name].matrix_flops > 0
        assert counts.kernels[name].bank_conflicts == 0


def counted(batch, channels, filters, side, taps, dtype=torch.bfloat16):
    """The kernels of forward and backward, and the most memory beyond that of their results."""
    with cudasim.profile(execute=False) as counts:
        shapes = (batch, channels, side, side), (filters, channels, taps, taps)
        x, weight = (
            torch.empty(each, dtype=dtype, device="cuda").requires_grad_() for each in shapes
        )
        torch.cuda.reset_peak_memory_stats()
        y = F.conv2d(x, weight, padding=taps // 2)
        y.backward(y)
    return set(counts.kernels), torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()


@pytest.mark.simulator
def test_a_large_batch_has_no_columns_and_a_bounded_workspace():
    kernels, workspace = counted(1024, 64, 64, 56, 3)
    assert kernels == {"pointwise_copy", "convolve", "convolve_weight_gradient", "reduce"}
    assert workspace < 2 * plans._WORKSPACE + (20 << 20)  # and the shares


@pytest.mark.simulator
@pytest.mark.parametrize(
    "case",
    [
        (64, 64, 256, 56, 1),  # a plain product
        (16, 1024, 1024, 32, 3),  # cuBLAS has time to make up for the columns
        (1, 64, 64, 14, 3),  # launches take the time
        (64, 3, 60, 56, 3),
        (16, 1024, 1024, 33, 3),  # even if their rows are not aligned
        (4, 512, 512, 33, 3),  # a second wave of blocks would be nearly empty
        (1, 64, 64, 1100, 3),  # one image exceeds the workspace
        (64, 64, 64, 56, 3, torch.float32),
    ],
    ids=str,
)
def test_what_is_left_to_cublas(case):
    kernels, workspace = counted(*case)
    assert "cublas_gemm" in kernels
    assert not kernels & {"convolve", "convolve_weight_gradient"}
    assert workspace < 2 * 4 * convolution._WORKSPACE


@pytest.mark.simulator
@pytest.mark.parametrize(
    "name", ["convolution", "convolution_backward", "convolution_near_break_even"]
)
def test_the_budget_cases_reach_these_kernels(name):
    (case,) = all_cases([f"images.{name}.bfloat16"])
    for sizes in (case.small, case.full):
        with cudasim.profile(execute=False):
            work = case.work(torch, sizes)
        with cudasim.profile(execute=False) as counts:
            work.run()
        assert "convolve" in counts.kernels and "cublas_gemm" not in counts.kernels
