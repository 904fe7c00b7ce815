"""Code written for NumPy or CuPy arrays, given tensors."""

import math
import operator

import cupy
import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu.autograd import forward_ad, gradcheck, gradgradcheck
from support.checks import only_our_kernels, raises, same
from support.machine import run_python

VALUES = np.random.default_rng(0).uniform(0.5, 2, (2, 3, 4))
MATRIX = VALUES[0, :, :3].copy()


@pytest.fixture
def xp(device):
    return np if device == "cpu" else cupy


def leaf(values, device="cpu"):
    return torch.tensor(values, device=device, requires_grad=True)


CALLS = [
    lambda t: np.sum(t, axis=(0, 2), keepdims=True),
    lambda t: np.sum(t, axis=()),
    lambda t: np.prod(t, axis=(0, -1), keepdims=True),
    lambda t: np.var(t, axis=0) + np.std(t, ddof=1),
    lambda t: np.max(t, axis=1) - np.amin(t),
    lambda t: np.median(t, axis=(0, 1)),
    lambda t: np.quantile(t, [0.2, 0.9], axis=1, keepdims=True),
    lambda t: np.average(t, axis=1, weights=t[0, :, 0]),
    lambda t: np.add.reduce(t) + np.maximum.reduce(t, axis=0) + np.add.accumulate(t)[1],
    lambda t: np.subtract.outer(t[0, 0], MATRIX),
    lambda t: np.concatenate([t, VALUES], axis=None),
    lambda t: np.stack((t, VALUES.astype(np.float32)), axis=-1),
    lambda t: np.reshape(t, (4, -1)),
    lambda t: np.transpose(t, (1, 2, 0)),
    lambda t: np.squeeze(np.expand_dims(t, (0, -1)), axis=0),
    lambda t: np.roll(t, 1, axis=(0, 2)),
    lambda t: np.pad(t, ((1, 0), (0, 0), (2, 1)), constant_values=3),
    lambda t: np.pad(t, 3, mode="reflect") + np.pad(t, 3, "wrap"),
    lambda t: np.repeat(t, [1, 0, 2], axis=1),
    lambda t: np.take(t, [[0, -1]], axis=1),
    lambda t: np.take_along_axis(t, np.argsort(t, axis=1) - 3, axis=1),
    lambda t: np.array_split(t, 3, axis=2)[0] * np.split(t, [1, 3], axis=-1)[1],
    lambda t: np.stack(np.meshgrid(t[0, 0], t[1, :, 0], [1.0, 2.0])),
    lambda t: np.clip(t, 0.8, t[0] + 0.1) + np.clip(t, max=1.5),
    lambda t: np.diff(t, 2, axis=1, prepend=0.0),
    lambda t: np.gradient(t, 0.5, axis=2),
    lambda t: np.trapezoid(t, dx=0.1, axis=1),
    lambda t: np.dot(t, np.swapaxes(t, 1, 2)),
    lambda t: np.einsum("bij,ki->bkj", t, MATRIX, optimize=True),
    lambda t: np.linalg.norm(t, axis=-1) + np.linalg.norm(t),
    lambda t: np.linalg.solve(t[..., :3], t[0, :2, :3].T),
    lambda t: np.linalg.cholesky(t[0] @ t[0].T),
    lambda t: np.full_like(t, t[0, 0, 0], shape=2),
    lambda t: np.angle(t + 1j) + np.real(np.conj(t * 1j + t)),
]


@pytest.mark.parametrize("call", CALLS)
def test_numpy_functions_keep_their_meaning(call):
    t = leaf(VALUES)
    result = call(t)
    assert result.dtype is torch.float64
    same(result, call(VALUES))
    assert gradcheck(call, t)


def test_a_stencil_runs_on_either_device_to_second_order(device, xp):
    def energy(u):
        curvature = np.roll(u, 1) - 2 * u + np.roll(u, -1)
        return xp.sum(xp.where(u > 1, xp.sin(u), 0.0) * weights * curvature)

    weights, u = xp.asarray(VALUES[1, 0]), leaf(VALUES[0, 0], device)
    with only_our_kernels():
        assert gradcheck(energy, u, check_forward_ad=True)
        assert gradgradcheck(energy, u)


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "pow", "mod", "matmul", "lt", "eq"]
)
def test_operators_mix_arrays_and_tensors(device, xp, name, requires_grad):
    function, array = getattr(operator, name), xp.asarray(MATRIX)
    t = torch.tensor(MATRIX.T + 1, device=device, requires_grad=requires_grad).contiguous()
    for result, expected in (
        (function(array, t), function(MATRIX, MATRIX.T + 1)),
        (function(t, array), function(MATRIX.T + 1, MATRIX)),
    ):
        same(result, expected)
        assert result.requires_grad == (requires_grad and name not in ("lt", "eq"))


def test_other_types_are_left_to_decide():
    class Other:
        def __rmul__(self, tensor):
            return "theirs"

        def __array_ufunc__(self, *args, **kwargs):
            return "theirs"

    assert torch.ones(1) * Other() == np.add(torch.ones(1), Other()) == "theirs"
    assert operator.eq(torch.ones(1), None) is False


def test_writes_happen_in_place(device, xp):
    x, array = leaf(MATRIX[0], device), xp.asarray(MATRIX[1])
    t = original = x * 1
    t *= array
    t += array
    assert t is original
    assert xp.multiply(t, t, out=t) is original
    t[xp.asarray([0])] = array[:1]
    expected = 2 * (MATRIX[0] + 1) * MATRIX[1] ** 2 * [0, 1, 1]
    same(torch.autograd.grad(t.sum(), x)[0], expected)
    with raises("leaf Variable"):
        x += array


def test_add_at():
    x, total = leaf([1.0, 2.0, 3.0]), torch.zeros(2)
    np.add.at(total, [0, 1, 0], x)
    same(total, [4, 2])
    same(torch.autograd.grad(total[0], x)[0], [1, 0, 1])


def test_an_array_may_change_before_backward(device, xp):
    x, array = leaf(MATRIX[0], device), xp.asarray(MATRIX[1].copy())
    loss = (array * x).sum() + np.dot(array, x)
    torch.as_tensor(array).zero_()
    same(torch.autograd.grad(loss, x)[0], 2 * MATRIX[1])


def test_promotion_is_numpys_except_for_scalars():
    integers, floats = torch.arange(3), torch.ones(3)
    for result in (np.sqrt(integers), np.mean(integers), floats * np.arange(3), floats @ MATRIX):
        assert result.dtype is torch.float64
    for result in (np.sqrt(2) * integers, np.add(floats, np.float64(1)), np.maximum(floats, 0)):
        assert result.dtype is torch.float32
    assert np.where(floats > 0, 0.1, 0).dtype is torch.float64
    assert np.exp(floats.bfloat16()).dtype is torch.bfloat16
    assert np.add(floats, 1, dtype=np.float64).dtype is torch.float64
    assert floats.astype("int32").dtype is torch.int32


def test_nan_as_in_numpy():
    values = np.array([np.nan, -0.0, 1.0])
    for call in (np.sign, np.nansum, lambda x: np.fmax(x, 0.5), lambda x: np.copysign(2, x)[1:]):
        np.testing.assert_array_equal(call(torch.tensor(values)).numpy(), call(values))
    assert np.clip(torch.tensor(values), 0, np.nan).isnan().all()


def test_what_a_tensor_cannot_express_is_left_to_numpy():
    masked = np.ma.array([1.0, 2.0], mask=[True, False])
    assert (torch.ones(2) + masked).mask.tolist() == [True, False]
    with raises("cannot stand for a MaskedArray", TypeError):
        leaf([1.0, 2.0]) + masked
    same(np.reciprocal(torch.tensor([1, 2])), [1, 0])
    same(np.sort(torch.tensor([2j, 1j])), [1j, 2j])
    same(np.add(1, 2, out=torch.zeros(2)), [3, 3])


def test_what_needs_no_gradient_simply_works(device, xp):
    x = leaf([1.0, 4.0], device)
    same(xp.nextafter(x.detach(), 5.0), np.nextafter([1, 4], 5.0), 1e-6)
    assert np.shape(x) == (2,)
    assert np.allclose(x, x)
    with torch.no_grad():
        result = np.rot90(x[None])
    assert result.device == x.device
    same(result, [[4], [1]])
    array = xp.asarray([1.0, 1.0])
    array += x.detach()
    assert isinstance(array, xp.ndarray)
    assert array.tolist() == [2, 5]


@pytest.mark.parametrize(
    "write", [lambda t: np.copyto(t, 2.0), lambda t: np.nextafter(t, 0, out=t), np.fill_diagonal]
)
def test_autograd_notices_writes_by_numpy(write):
    t = torch.ones(2, 2)
    loss = (leaf(1.0) * t).sum()
    write(t, 0) if write is np.fill_diagonal else write(t)
    with raises("modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda xp, t, a: xp.asarray(t), "requires grad|tangent"),
        (lambda xp, t, a: xp.array([t, t]), None),
        (lambda xp, t, a: xp.array(list(t)), None),
        (lambda xp, t, a: operator.setitem(a, ..., t), "requires grad|tangent"),
        (lambda xp, t, a: operator.setitem(a, 0, t[0]), None),
        (lambda xp, t, a: a.fill(t[0]), None),
        (lambda xp, t, a: operator.iadd(a, t), "its output is an array"),
        (lambda xp, t, a: xp.sin(t, out=a), "its output is an array"),
        (lambda xp, t, a: np.cumsum(t, out=a), "its output is an array"),
        (lambda xp, t, a: xp.add.at(a, [0, 1], t), "requires grad|tangent"),
        (lambda xp, t, a: xp.nextafter(t, a), "nextafter cannot be differentiated"),
        (lambda xp, t, a: np.fft.fft(t), "numpy.fft.fft cannot be differentiated"),
        (lambda xp, t, a: np.sum(t, initial=1), "only these arguments are supported"),
        (lambda xp, t, a: np.sin(t, where=True), "'where' is not supported"),
        (lambda xp, t, a: np.pad(t, 1, constant_values=t[0]), "'constant_values' has no gradient"),
        (lambda xp, t, a: math.sin(t[0]), "Converting a tensor"),
    ],
)
def test_what_would_drop_a_gradient_raises(device, xp, call, phrase):
    x, array = leaf([1.0, 2.0], device), xp.empty(2)
    errors = AttributeError, TypeError, RuntimeError, ValueError, UserWarning
    with pytest.raises(errors, match=phrase):
        call(xp, x, array)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.detach(), x.detach())
        with pytest.raises(errors, match=phrase):
            call(xp, dual, array)


@pytest.mark.cuda
class TestCupy:
    def test_the_undocumented_hooks_still_exist(self):
        class Probe:
            __array_ufunc__ = None

            def __cupy_override_elementwise_kernel__(self, kernel, *args, **kwargs):
                return kernel.name, kernel.nin, args, kwargs

            def __cupy_get_ndarray__(self):
                return array

            def __rmatmul__(self, other):
                return "deferred"

        probe, array = Probe(), cupy.empty(1, bool)
        assert cupy.sin(probe, out=None) == ("cupy_sin", 1, (probe,), {"out": None})
        assert cupy.where(array, probe, 1)[:2] == ("cupy_where", 3)
        assert cupy.asarray(probe) is array
        assert array @ probe == "deferred"

    def test_an_elementwise_kernel_takes_only_constants(self):
        twice = cupy.ElementwiseKernel("T x", "T y", "y = 2 * x", "cupy_sin")
        x = leaf([1.0, 2.0], "cuda")
        same(twice(x.detach()), [2, 4])
        with raises("autograd_gpu.kernels", TypeError):
            twice(x)

    def test_repeat_means_what_its_caller_means(self):
        t = torch.tensor([[1.0, 2.0]], device="cuda")
        same(cupy.repeat(t, 2, 1), [[1, 1, 2, 2]])
        same(t.repeat(2, 1), [[1, 2], [1, 2]])

    def test_nothing_crosses_between_host_and_device(self):
        with raises("same device"):
            torch.ones(2, device="cuda") + np.ones(2)
        with raises("same device"):
            cupy.empty(2) * torch.ones(2)
        with raises("Use Tensor.cpu()", TypeError):
            np.asarray(torch.ones(2, device="cuda"))


def test_numpy_code_does_not_import_cupy():
    code = "import sys, numpy, autograd_gpu as t; numpy.sum(t.ones(1) * numpy.ones(1)); "
    code += "sys.exit('cupy' in sys.modules)"
    assert run_python("-c", code).returncode == 0
