"""Each way in which the reduction kernel lays its threads over an array."""

import numpy as np
import pytest

import autograd_gpu as torch
from support.checks import same, to_numpy
from support.exact import same_exactly

pytestmark = pytest.mark.cuda

LAYOUTS = {
    "one output in many blocks": (lambda x: x, (0,)),
    "misaligned at both ends": (lambda x: x[1:-2], (0,)),
    "columns in many blocks": (lambda x: x.view(-1, 72), (0,)),
    "few odd columns": (lambda x: x.view(-1, 9), (0,)),
    "odd columns and rows": (lambda x: x[: 301 * 67].view(301, 67), (0,)),
    "odd columns in a batch": (lambda x: x.view(4, 32, 1, 32, 9), (1, 3)),
    "small channels": (lambda x: x[: 256 * 3 * 35].view(256, 3, 5, 7), (0, 2, 3)),
    "two axes around an odd one": (lambda x: x.view(2, 128, 12, 4, 3), (1, 3)),
    "a few long odd rows": (lambda x: x[: 7 * 4099].view(7, 4099), (0,)),
    "long odd rows in many blocks": (lambda x: x[3 : 3 + 67 * 547].view(67, 547), (0,)),
    "several outputs to a thread": (lambda x: x[1 : 1 + 4 * 3 * 2999].view(4, 3, 2999), (1,)),
    "several outputs, and gaps": (lambda x: x[: 9 * 3 * 360].view(9, 3, 360)[..., :325], (1,)),
    "several small batches to a tile": (lambda x: x[: 700 * 17 * 3].view(700, 17, 3), (1,)),
    "runs longer than a tile": (lambda x: x[: 4 * 3 * 3025].view(4, 3, 3025), (0, 2)),
    "all but a column": (lambda x: x.view(-1, 256)[:, 1:], (0, 1)),
    "three reduced axes with gaps": (lambda x: x.view(6, 3, 16, 128)[:, :, 1:, 3:], (0, 2, 3)),
    "runs that end within a sector": (lambda x: x[: 40 * 784].view(40, 28, 28), (1,)),
    "long odd rows in a batch": (lambda x: x.view(2, 3, 6, 1024)[..., 1:-2], (0, 2)),
    "rows of a warp": (lambda x: x.view(-1, 768), (1,)),
    "ragged rows": (lambda x: x[: 5 * 4099].view(5, 4099), (1,)),
    "rows of one load": (lambda x: x[:8192].view(-1, 4), (1,)),
    "rows of three": (lambda x: x[:4098].view(-1, 3), (1,)),
    "short odd rows": (lambda x: x[: 49 * 101].view(-1, 7, 7), (1, 2)),
    "a middle axis": (lambda x: x.view(3, -1, 8), (1,)),
    "short runs around the outputs": (lambda x: x.view(-1, 12, 8), (0, 2)),
    "odd runs around the outputs": (lambda x: x.view(-1, 16, 3), (0, 2)),
    "long runs around the outputs": (lambda x: x.view(-1, 3, 256), (0, 2)),
    "outputs out of order": (lambda x: x.view(6, 8, 12, 64).permute(3, 1, 2, 0), (1,)),
    "every other element": (lambda x: x.view(-1, 64)[:, ::2], (1,)),
    "expanded": (lambda x: x[:300].view(1, 20, 15).expand(16, 20, 15), (2,)),
}


def on_both(layout, dtype, mean=0):
    """Small integers, whose sums are exact in any order, and which tie."""
    values = torch.tensor(np.random.default_rng(0).integers(-9, 10, 36864) + mean, dtype=dtype)
    view, dims = LAYOUTS[layout]
    return view(values), view(values.cuda()), dims


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sums_are_exact(layout, dtype):
    on_cpu, on_gpu, dims = on_both(layout, dtype)
    result = on_gpu.sum(dims, keepdim=True)
    same(result, on_cpu.sum(dims, keepdim=True), rtol=0, atol=0)
    assert result.is_contiguous()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_positions_count_from_the_start_and_means_from_the_whole(layout):
    on_cpu, on_gpu, dims = on_both(layout, torch.float32)
    same(on_gpu.argmax(dims[-1]), on_cpu.argmax(dims[-1]), rtol=0, atol=0)
    same(on_gpu.mean(dims), on_cpu.mean(dims), rtol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_variances_survive_a_large_mean(layout):
    on_cpu, on_gpu, dims = on_both(layout, torch.float32, mean=1000)
    same(on_gpu.var(dims), on_cpu.numpy().var(dims, float, ddof=1), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ties_are_counted_in_the_same_pass(layout):
    """The second result is also twice as wide as the first."""
    *inputs, dims = on_both(layout, torch.bfloat16)
    grads = []
    for input in inputs:
        largest = input.requires_grad_().amax(dims)
        grads.append([largest, *torch.autograd.grad(largest.sum(), input)])
    for on_cpu, on_gpu in zip(*grads, strict=True):
        same(on_gpu, on_cpu, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(1203, 131), (300, 128), (35, 601), (131, 3, 49)], ids=str)
def test_special_values_in_a_batch_of_loads(shape):
    """The first shape has so many partial results that they are combined in two rounds."""
    array = np.random.default_rng(0).integers(-9, 10, shape).astype(np.float32)
    columns = array.reshape(len(array), -1)
    columns[[9, 10, 33], 0], columns[3, 0] = np.nan, np.inf
    columns[:, 1], columns[[0, -1], 2], columns[:-1, 3] = -np.inf, np.inf, -np.inf
    x, wide = torch.tensor(array, device="cuda"), array.astype(float)
    same_exactly(x.argmax(0), array.argmax(0))
    with np.errstate(all="ignore"):
        same_exactly(x.sum(0), array.sum(0))
        variances, logarithms = wide.var(0, ddof=1), np.log(np.exp(wide).sum(0))
    np.testing.assert_allclose(to_numpy(x.var(0)), variances, rtol=1e-5)
    np.testing.assert_allclose(to_numpy(x.logsumexp(0)), logarithms, rtol=1e-6)


def with_special_values(device):
    array = np.random.default_rng(0).integers(-9, 10, (300, 128)).astype(np.float32)
    array[[9, 10, 33], 0], array[3, 0] = np.nan, np.inf
    array[:, 1], array[[0, -1], 2], array[:-1, 3], array[:, 4] = -np.inf, np.inf, -np.inf, np.nan
    array[:, 5], array[[0, 1], 6] = 0, (3e38, -3e38)
    return torch.tensor(array, device=device)


@pytest.mark.parametrize(
    "reduce",
    [
        lambda x: torch.aminmax(x, dim=0),
        lambda x: x.min(0),
        lambda x: torch.std_mean(x[:, :6], 0),
        lambda x: [torch.var_mean(x, 0)[1][:6], torch.var_mean(x, 0)[1][6].isfinite()],
        lambda x: [x[2:].nansum(0), x[2:].nanmean(0), x.count_nonzero(0)],
    ],
    ids=["aminmax", "min", "std_mean", "var_mean", "counts"],
)
def test_special_values_in_results_of_one_pass(reduce):
    results = [reduce(with_special_values(device)) for device in ("cuda", "cpu")]
    for actual, expected in zip(*results, strict=True):
        assert actual.dtype is expected.dtype
        np.testing.assert_allclose(to_numpy(actual), to_numpy(expected), rtol=1e-5)


@pytest.mark.parametrize(
    "reduce",
    [
        lambda x: x.amin(0),
        lambda x: x.logsumexp(0),
        lambda x: x[:, 4:6].std(0),
        *[lambda x, ord=ord: x.norm(ord, 0) for ord in (1, 2, 3, np.inf, -np.inf)],
    ],
    ids=["amin", "logsumexp", "std", "1", "2", "3", "inf", "-inf"],
)
def test_fused_gradients_of_special_values(reduce):
    x = with_special_values("cuda")[:, :6].contiguous().requires_grad_()
    fused, general = (
        to_numpy(torch.autograd.grad(reduce(x).sum(), x, create_graph=flag)[0])
        for flag in (False, True)
    )
    np.testing.assert_allclose(fused, general, rtol=1e-5)


@pytest.mark.parametrize("ord", [3, -0.5])
def test_norms_of_other_orders(ord):
    on_cpu, on_gpu, dims = on_both("rows of a warp", torch.bfloat16, mean=9.5)
    expected = np.linalg.norm(on_cpu.double().numpy(), ord, dims)
    same(torch.linalg.vector_norm(on_gpu, ord, dims), expected, rtol=2**-8)


def test_a_deviation_whose_squares_underflow_is_not_negative():
    x = torch.full((64, 4096), 1e-19, device="cuda")
    x[:, :1024:4] = 0
    deviations = to_numpy(x.std(1))
    assert not np.signbit(deviations).any()
    assert (deviations <= 1e-19).all()


def test_a_variance_that_overflows_is_infinite():
    x = torch.tensor([1e30, -1e30] * 4096, device="cuda")
    assert x.var().item() == np.inf


def test_a_position_in_a_transposed_tensor_counts_by_rows():
    values = torch.zeros(64, 128, device="cuda")
    values[2, 9] = values[5, 6] = 1
    assert values.T.argmax().item() == 6 * 64 + 5


@pytest.mark.parametrize("columns", [64, 131])
def test_a_split_reduction_can_be_replayed(columns):
    values = torch.ones(512, columns, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        sums = values.sum(0)
    for fill in (2, 3):
        values.fill_(fill)
        graph.replay()
        assert sums.tolist() == [512 * fill] * columns
