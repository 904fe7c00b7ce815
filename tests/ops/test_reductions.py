"""Reductions, scans and softmax: every launch shape, special values, and precision."""

import functools
import itertools
import math

import numpy as np
import pytest
import scipy.special

import autograd_gpu as torch
import cudasim
from support.checks import raises, same, to_numpy
from support.exact import same_exactly

NAN, INF = math.nan, math.inf


def whole_numbers(*shape):
    """Their sums are exact in any order, and their extremes are tied."""
    return np.random.default_rng(0).integers(-9, 10, shape).astype(np.float32)


LAYOUTS = {
    "split row with a ragged end": ((20003,), np.s_[:], 0),
    "unaligned row": ((20003,), np.s_[1:], 0),
    "row with gaps": ((20003,), np.s_[::2], 0),
    "rows longer than a block": ((3, 9000), np.s_[:], 1),
    "aligned rows with ragged ends": ((5, 1000), np.s_[:, :999], 1),
    "rows that start unaligned": ((5, 1001), np.s_[:, :1000], 1),
    "many short rows": ((1500, 4), np.s_[:], 1),
    "rows of one": ((5000, 1), np.s_[:], 1),
    "split columns": ((3000, 8), np.s_[:], 0),
    "split odd columns": ((3000, 3), np.s_[:], 0),
    "columns for two lanes": ((32, 260), np.s_[:], 0),
    "many short columns": ((3, 1500), np.s_[:], 0),
    "middle": ((3, 150, 12), np.s_[:], 1),
    "middle, cut": ((3, 150, 12), np.s_[:, 1:, :10], 1),
    "all of a cut matrix": ((70, 68), np.s_[:, :64], None),
    "all of a ragged matrix": ((70, 68), np.s_[:, :67], None),
    "outer and inner": ((40, 3, 44), np.s_[:], (0, 2)),
    "five of ten dimensions": ((2,) * 10, np.s_[:], (0, 2, 4, 6, 8)),
}


@pytest.mark.parametrize(("shape", "key", "dim"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_launch_shape(device, shape, key, dim):
    whole = whole_numbers(*shape)
    array, x = whole[key], torch.tensor(whole, device=device)[key]
    same_exactly(x.sum(dim), array.sum(dim))
    same(x.var(dim, correction=0), array.var(dim, np.float64), rtol=1e-5)
    if not isinstance(dim, tuple):
        same_exactly(x.argmax(dim), array.argmax(dim))


def test_transposed_and_expanded_inputs(device):
    array = whole_numbers(70, 64)
    x = torch.tensor(array, device=device)
    same_exactly(x.T.sum(1), array.sum(0))
    same_exactly(x.T.argmax(), array.T.argmax())
    same_exactly(x[:, :1].expand(70, 64).sum(1), array[:, 0] * 64)
    same_exactly(x[:1].expand(70, 64).sum(0), array[0] * 70)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8, torch.complex64], ids=str)
def test_sums_of_other_widths(device, dtype):
    array = np.sign(whole_numbers(600, 16))
    x = torch.tensor(array, device=device).to(dtype)
    for dim in (0, None):
        same_exactly(x.sum(dim), array.sum(dim))


@pytest.mark.simulator
@pytest.mark.parametrize("dim", [0, 1])
def test_aligned_data_and_long_rows_are_read_in_vectors(dim):
    def wide_share(values):
        with cudasim.profile() as counts:
            values.sum(dim)
        assert counts.kernels["reduce"].coalescing > 0.7
        return counts.kernels["reduce"].wide_bytes / values.nbytes

    data = torch.ones(16 * 1024 + 1, device="cuda")
    assert wide_share(data[:-1].view(16, -1)) >= 1
    assert wide_share(data[1:].view(16, -1)) > 0.99


def test_nan_wins_and_the_first_of_a_tie(device):
    array = np.zeros((3, 9000), np.float32)
    array[0, [8500, 300]], array[0, 5] = NAN, INF
    array[1] = -INF
    array[2, [8999, 4097]] = 1
    x = torch.tensor(array, device=device)
    same_exactly(x.amax(1), [NAN, -INF, 1])
    same_exactly(x.amin(1), [NAN, -INF, 0])
    same_exactly(x.max(1).indices, [300, 0, 4097])
    same_exactly(x.min(1).indices, [300, 0, 0])


def test_ties_share_the_gradient_unless_an_index_is_returned(device):
    x = torch.tensor([[1.0, 3, 3], [NAN, 2, NAN]], device=device, requires_grad=True)
    same(torch.autograd.grad(x.amax(1).sum(), x)[0], [[0, 0.5, 0.5], [0.5, 0, 0.5]])
    same(torch.autograd.grad(x.max(1).values.sum(), x)[0], [[0, 1, 0], [1, 0, 0]])
    same(torch.autograd.grad(x[0].median(), x)[0], [[0, 0.5, 0.5], [0, 0, 0]])


@pytest.mark.parametrize("name", ["max", "min", "median", "sort", "cummax"])
def test_values_with_indices_are_ordinary_tensors(name):
    x = torch.randn(2, 3, requires_grad=True)
    values, indices = result = getattr(x, name)(1)
    assert result.values is values
    assert result.indices is indices
    assert not values._is_view()
    assert not indices._is_view()
    values.mul_(2).sum().backward()
    assert x.grad.sum().item() == 2 * values.numel()


@pytest.mark.parametrize(("shape", "dims"), [((300_001, 2), 0), ((70, 70, 70, 2), (0, 1, 2))])
def test_float32_sums_over_outer_dimensions_keep_their_precision(shape, dims):
    x = torch.full(shape, 0.1)
    same(x.sum(dims), [x.numel() / 20] * 2, rtol=1e-5)
    same(x.mean(dims, True).flatten(), [0.1] * 2, rtol=1e-5)
    same(x.view(-1, 2).cumsum(0)[-1], [x.numel() / 20] * 2, rtol=1e-6)
    same(x.view(-1, 2).softmax(0).double().sum(0), [1, 1], rtol=1e-5)


@pytest.mark.parametrize("shape", [(4133, 3, 1), (131, 2, 5), (2, 3, 1031), (1, 300, 1)])
@pytest.mark.parametrize("dims", [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2)])
def test_large_sums_over_leading_and_trailing_dimensions(shape, dims):
    array = whole_numbers(*shape)
    for keepdim in (False, True):
        same_exactly(torch.tensor(array).sum(dims, keepdim), array.sum(dims, keepdims=keepdim))


def test_half_types_accumulate_in_float32(device):
    x = torch.ones(3, 1024, dtype=torch.bfloat16, device=device)
    same_exactly(x.sum(1), [1024] * 3)
    same_exactly(x.cumsum(1)[:, -1], [1024] * 3)
    same_exactly(torch.full((8,), 60000, dtype=torch.float16, device=device).mean(), 60000)


def test_variance_survives_a_large_mean(device):
    array = whole_numbers(5000) + np.float32(1e4)
    same(torch.tensor(array, device=device).var(), array.var(dtype=float, ddof=1), rtol=1e-4)


@pytest.mark.parametrize("value", [0.1, 1e30])
def test_equal_elements_have_no_spread_and_no_gradient(device, value):
    x = torch.full((2, 37), value, device=device, requires_grad=True)
    spread = x.std(1)
    same_exactly(spread, [0, 0])
    same_exactly(torch.autograd.grad(spread.sum(), x)[0], np.zeros((2, 37)))


def test_variance_without_degrees_of_freedom_warns(device):
    for size, correction, expected in [(0, 0, NAN), (1, 1, NAN), (2, 3, INF)]:
        x = torch.arange(float(size), device=device)
        with pytest.warns(UserWarning, match="degrees of freedom is <= 0") as caught:
            same_exactly(x.var(correction=correction), expected)
        assert caught[0].filename == __file__


def test_logsumexp_of_extreme_values(device):
    rows = [[1e4, 1e4], [-INF, -INF], [INF, INF], [INF, -INF], [NAN, INF], [1, NAN], [-INF, 2]]
    result = torch.tensor(rows, device=device).logsumexp(1)
    same_exactly(result, np.float32([1e4 + math.log(2), -INF, INF, INF, NAN, NAN, 2]))
    array = whole_numbers(9000) * 20
    same(torch.tensor(array, device=device).logsumexp(0), scipy.special.logsumexp(array), rtol=1e-6)


SCANS = [
    ((2, 31), 1),
    ((3, 700), 1),
    ((13001,), 0),
    ((9000, 2), 0),
    ((2, 40, 50), 1),
    ((7, 1027), 1),
    ((2, 5, 8448), 1),
]


@pytest.mark.parametrize(("shape", "dim"), SCANS)
def test_scans_of_every_launch_shape(device, shape, dim):
    array = whole_numbers(*shape)
    x = torch.tensor(array, device=device)
    same_exactly(x.cumsum(dim), array.cumsum(dim))
    same_exactly(x.flatten()[1:].cumsum(0), array.flatten()[1:].cumsum())
    (grad,) = torch.autograd.grad((leaf := x.clone().requires_grad_()).cumsum(dim), leaf, x)
    same_exactly(grad, np.flip(np.flip(array, dim).cumsum(dim), dim))
    values, indices = x.cummax(dim)
    same_exactly(values, np.maximum.accumulate(array, dim))
    same_exactly(indices, to_numpy(x.cpu().cummax(dim).indices))

    signs = np.where(array < 0, np.float32(-1), 1)
    x = torch.tensor(signs, device=device, requires_grad=True)
    x.cumprod(dim).backward(torch.tensor(array, device=device))
    same_exactly(x.grad, np.flip(np.flip(array * signs.cumprod(dim), dim).cumsum(dim), dim) / signs)


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["prod", "cumprod"])
@pytest.mark.parametrize(("shape", "dim"), [*SCANS, ((2, 5, 129 * 129), 1)])
def test_gradients_of_products_of_every_launch_shape(name, shape, dim):
    """Factors are powers of two that cancel in pairs, so nothing is rounded."""
    rng = np.random.default_rng(0)
    steps = np.diff(rng.integers(0, 3, shape), axis=dim, prepend=1)
    array = np.float32(rng.choice([-1, 1], shape) * 2.0**steps)
    array.flat[rng.integers(array.size // 2, array.size)] = 0
    grads = []
    for device in ("cuda", "cpu"):
        x = torch.tensor(array, device=device, requires_grad=True)
        result = getattr(x, name)(dim)
        grad = torch.arange(result.numel()).remainder(5).view(result.shape).to(result) - 2
        grads += torch.autograd.grad(result, x, grad)
    assert grads[1].any()
    same_exactly(grads[0], to_numpy(grads[1]))


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(
    ("shape", "dim"), [((4, 5), 1), ((5, 8), 0), ((9000, 4), 0), ((70001,), 0)]
)
def test_the_gradient_of_a_product_whose_parts_are_out_of_range(dtype, shape, dim):
    huge = 2.0 ** (1000 if dtype is torch.float64 else 100)
    x = torch.ones(shape, dtype=dtype, device="cuda")
    x.narrow(dim, 0, 2).fill_(huge)
    x.narrow(dim, shape[dim] - 2, 2).fill_(-1 / huge)
    (grad,) = torch.autograd.grad(x.requires_grad_().prod(dim).sum(), x)
    same_exactly(grad, 1 / to_numpy(x.double()))


@pytest.mark.parametrize("dim", [0, 1])
def test_the_gradient_of_a_product_of_special_values(device, dim):
    lines = np.float32([*itertools.product([-2, 0.0, -0.0, INF, -INF, NAN], repeat=3)])
    with np.errstate(invalid="ignore"):
        others = np.roll(lines, 1, 1) * np.roll(lines, 2, 1)
    x = torch.tensor(np.moveaxis(lines, 1, dim).copy(), device=device, requires_grad=True)
    grad = torch.autograd.grad(x.prod(dim).sum(), x)[0].movedim(dim, 1)
    same_exactly(grad, others)
    same_exactly(grad.signbit() & (grad == 0), np.signbit(others) & (others == 0))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_the_gradient_of_a_product_in_a_wider_type(device, dtype):
    x = torch.tensor([2.0, 3, 4], device=device, requires_grad=True)
    x.prod(dtype=dtype).real.backward()
    same_exactly(x.grad, np.float32([12, 8, 6]))


@pytest.mark.parametrize("dims", [(0, 1), (1, 2), (0, 2)])
def test_the_gradient_of_a_product_over_several_dimensions(device, dims):
    array = np.random.default_rng(0).uniform(1, 2, (2, 3, 4))
    x = torch.tensor(array, device=device, requires_grad=True)
    np.prod(x, dims).sum().backward()
    same(x.grad, array.prod(dims, keepdims=True) / array, rtol=1e-12)


def test_an_infinite_factor_leaves_the_gradients_of_earlier_products_alone(device):
    x = torch.tensor([2.0, 3, INF], device=device, requires_grad=True)
    x.cumprod(0)[1].backward()
    same_exactly(x.grad, [3, 2, 0])


def test_running_extremes_take_the_latest_tie_and_keep_nan(device):
    values, indices = torch.tensor([INF, 2, 2, NAN, 1, NAN], device=device).cummin(0)
    same_exactly(values, [INF, 2, 2, NAN, NAN, NAN])
    same_exactly(indices, [0, 1, 2, 3, 3, 5])


def test_product_gradients_survive_underflow_and_zeros(device):
    x = torch.tensor([1e-30, 1e-30, 1e30], device=device, requires_grad=True)
    same(torch.autograd.grad(x.prod(), x)[0], [1, 1, 0], rtol=1e-6)
    x = torch.tensor([0.0, 3, 0], device=device, requires_grad=True)
    (slope,) = torch.autograd.grad(x.prod(), x, create_graph=True)
    same_exactly(slope, [0, 0, 0])
    same_exactly(torch.autograd.grad(slope[0], x)[0], [0, 0, 3])


@pytest.mark.simulator
def test_nothing_waits_for_the_gpu():
    x = torch.rand(3, 5, device="cuda", requires_grad=True)
    q = torch.rand(2, device="cuda")
    with cudasim.profile() as counts:
        results = x.prod(), x.cumprod(1), x.std(), x.median(), x.topk(2)[0], x.quantile(q, 1)
        sum(each.sum() for each in results).backward()
    assert counts.host_syncs == 0


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(("columns", "offset"), [(1, 0), (129, 0), (1028, 0), (1028, 1), (4999, 0)])
def test_softmax_of_every_launch_shape(device, name, columns, offset):
    array, grad = whole_numbers(2, 5, columns)
    padded = torch.tensor(np.append(np.zeros(offset, np.float32), array + 500), device=device)
    x = padded[offset:].view(5, columns).requires_grad_()
    result = getattr(x, name)(1)
    same(result, getattr(scipy.special, name)(array.astype(float), 1), rtol=1e-5)
    result.backward(torch.tensor(grad, device=device))
    weights = scipy.special.softmax(array.astype(float), 1)
    scaled = grad * weights if name == "softmax" else grad
    same(x.grad, scaled - weights * scaled.sum(1, keepdims=True), rtol=1e-4, atol=1e-5)


def test_softmax_of_special_values(device):
    x = torch.tensor([[0, -INF], [-INF, -INF], [NAN, 0], [INF, 0]], device=device)
    same_exactly(x.softmax(1), [[1, 0], *[[NAN, NAN]] * 3])
    same_exactly(x.log_softmax(1), [[0, -INF], *[[NAN, NAN]] * 3])


def test_dims_may_be_numpy_integers():
    x, dim = torch.ones(0, 3), np.int64(1)
    assert x.any(dim).shape == x.amax(dim).shape == x.sum(axis=dim, out=None).shape == (0,)


def test_axis_and_keepdims_keep_pytorchs_meaning():
    x = torch.tensor([[1.0, 3.0]])
    same_exactly(x.var(axis=1, keepdims=True), [[2]])
    same_exactly(torch.max(x, axis=1).indices, [1])
    same_exactly(x.sum(axis=()), 4)
    with raises("both dim= and axis=", TypeError):
        x.sum(dim=0, axis=1)


OVER_AXES = [{}, {"axis": 1}, {"axis": (0, 2), "keepdims": True}, {"axis": ()}]
ARRAY_CALLS = {
    "sum": [*OVER_AXES, {"axis": 0, "dtype": np.float32}],
    "prod": OVER_AXES,
    "mean": OVER_AXES,
    "max": OVER_AXES,
    "min": OVER_AXES,
    "var": [*OVER_AXES, {"axis": 0, "ddof": 1}],
    "std": [*OVER_AXES, {"ddof": 2, "dtype": np.float32}],
    "argmax": [{}, {"axis": 1, "keepdims": True}],
    "argmin": [{}, {"axis": -1}],
}


@pytest.mark.cuda
@pytest.mark.parametrize("name", ARRAY_CALLS)
def test_cupy_functions_give_numpys_result_with_a_gradient(name):
    import cupy

    array = whole_numbers(2, 3, 2).astype(float)
    x = torch.tensor(array, device="cuda", requires_grad=True)
    for options in ARRAY_CALLS[name]:
        result, expected = getattr(cupy, name)(x, **options), getattr(np, name)(array, **options)
        same(result, expected, rtol=1e-6)
        assert to_numpy(result).dtype == expected.dtype
        assert result.requires_grad == result.is_floating_point()
    with raises("out= is not supported", TypeError):
        getattr(cupy, name)(x, out=cupy.empty(()))


@pytest.mark.parametrize("name", ["mean", "var", "any", "all", "cumsum", "cumprod"])
@pytest.mark.parametrize("axis", [None, 0])
def test_methods_called_as_numpy_calls_them(name, axis):
    array = np.uint8([[1, 2], [0, 200]])
    result = getattr(torch.tensor(array), name)(axis=axis, out=None)
    expected = getattr(array, name)(axis=axis, out=None)
    same(result, expected)
    assert result.numpy().dtype == (np.int64 if expected.dtype == np.uint64 else expected.dtype)


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["cumsum", "cumprod", "any", "all", "argsort", "sort", "nanmean"])
def test_other_cupy_functions_refuse_a_tensor(name):
    import cupy

    with pytest.raises((TypeError, AttributeError)):
        getattr(cupy, name)(torch.ones(3, device="cuda", requires_grad=True))


@pytest.mark.cuda
def test_autocast_widens_what_needs_the_range():
    x = torch.ones(2, 3, dtype=torch.float16, device="cuda")
    with torch.autocast("cuda"):
        for name in ("sum", "prod", "cumsum", "cumprod", "logsumexp", "softmax", "log_softmax"):
            assert getattr(x, name)(1).dtype is torch.float32, name
        assert x.sum(dtype=torch.float16).dtype is x.mean().dtype is torch.float16


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["sum", "nansum", "cumsum", "cumprod", "logsumexp", "norm"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_autocast_reduces_halves_as_it_would_their_wide_copies(name, requires_grad):
    """That includes what backward reads, so the input may be changed in place."""
    leaf = torch.rand(3, 5, dtype=torch.float16, device="cuda", requires_grad=requires_grad)
    expected, half = getattr(leaf.float(), name)(dim=1), leaf.clone()
    with torch.autocast("cuda"):
        result = getattr(half, name)(dim=1)
    half.zero_()
    assert result.dtype is torch.float32
    same(result, expected, rtol=1e-6)
    if requires_grad:
        same(*[torch.autograd.grad(each.sum(), leaf)[0] for each in (result, expected)], rtol=0)


@pytest.mark.parametrize("name", ["var_mean", "std_mean"])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_mean_beside_a_spread_has_its_own_gradient_and_may_change(device, name, create_graph):
    x = torch.tensor([[1.0, 3.0], [np.inf, 0.0]], device=device, requires_grad=True)
    spread, mean = getattr(torch, name)(x, 1, correction=0)
    assert mean.tolist() == [2, np.inf]
    mean.mul_(4)
    slope = 1 if name == "var_mean" else 0.5
    gradient = functools.partial(torch.autograd.grad, inputs=x, create_graph=create_graph)
    assert gradient(spread[0])[0][0].tolist() == [-slope, slope]
    # The spread's graph may be freed by now.
    assert gradient(mean.sum())[0].tolist() == [[2, 2], [2, 2]]
    assert getattr(torch, name)(torch.arange(-3.0, 4, device=device))[1].item() == 0


def test_the_gradient_of_a_float16_norm_does_not_underflow(device):
    x = torch.tensor([2.0**-10] + [1.0] * 200, dtype=torch.float16, device=device)
    (grad,) = torch.autograd.grad(torch.linalg.vector_norm(x.requires_grad_(), 0.5), x)
    same(grad, [32 * 200.03125] + [200.03125] * 200, 1e-3)
