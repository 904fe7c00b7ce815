"""``kernels.pointwise`` and ``kernels.op``."""

import math

import cupy
import numpy as np
import pytest
import scipy.special

import autograd_gpu as torch
import cudasim
from autograd_gpu import kernels
from autograd_gpu._core.state import local
from autograd_gpu.autograd import forward_ad, gradcheck, gradgradcheck
from support.checks import raises, same


def leaf(*shape, device="cpu"):
    values = np.random.default_rng([0, *shape]).uniform(0.2, 1.5, shape)
    return torch.tensor(values, device=device, requires_grad=True)


@kernels.pointwise(x=lambda result, limit: 1 - (result / limit) ** 2)
def saturate(x, limit=2.0):
    return limit * np.tanh(x / limit)


FORMULAS = {
    "powers": lambda x, y: x**y + np.square(x) * np.reciprocal(y) + 2**x + x**3 + np.exp2(+y),
    "branches": lambda x, y: np.where((x > 0.7) & ~(y > 1), np.sqrt(x), -y) + np.clip(x, 0.5, y),
    "counts": lambda x, y: ((x > 0.5) * 1.0 + (y > 0.5)) * x + np.floor(y),
    "special": lambda x, y: scipy.special.erf(x) * scipy.special.expit(y) + np.arctan2(x, y),
    "identity": lambda x, y: x,
    "awkward names": lambda mask, grad: np.log1p(mask) * abs(grad),
}


class TestPointwise:
    @pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
    def test_derivatives_follow_from_the_formula(self, formula):
        op, inputs = kernels.pointwise(formula), (leaf(3), leaf(2, 1))
        arrays = np.broadcast_arrays(*(each.detach().numpy() for each in inputs))
        same(op(*inputs), formula(*arrays))
        assert gradcheck(op, inputs, check_forward_ad=True)
        assert gradgradcheck(op, inputs)

    @pytest.mark.cuda
    @pytest.mark.parametrize("name", ["powers", "branches"])
    def test_the_devices_agree(self, name):
        op, found = kernels.pointwise(FORMULAS[name]), []
        for device in ("cpu", "cuda"):
            inputs = leaf(5, device=device), leaf(1, 5, device=device)
            result = op(*inputs)
            found.append([result, *torch.autograd.grad(result, inputs, result.detach())])
        for on_cpu, on_gpu in zip(*found, strict=True):
            same(on_gpu, on_cpu)

    def test_a_given_derivative_has_derivatives(self, device):
        inputs = leaf(2, device=device), leaf(device=device)
        assert gradcheck(saturate, inputs, check_forward_ad=True)
        assert gradgradcheck(saturate, inputs)

    def test_a_given_derivative_is_the_one_used(self):
        straight_through, x = kernels.pointwise(lambda x: np.floor(x), x=lambda: 1), leaf(3)
        same(torch.autograd.grad(straight_through(x).sum(), x)[0], np.ones(3))

    @pytest.mark.simulator
    def test_one_kernel_each_way(self):
        x = leaf(8, device="cuda")
        grad = torch.ones_like(x)
        with cudasim.profile() as counts:
            torch.autograd.grad(saturate(x), x, grad)
        assert counts.launches == 2
        assert all("saturate" in name for name in counts.kernels)

    def test_arguments(self):
        same(saturate(torch.arange(3), limit=1), np.tanh([0, 1, 2]), 1e-6)
        same(saturate(np.ones(2), torch.ones(())), np.tanh([1, 1]))
        assert saturate(torch.ones(2, dtype=torch.bfloat16)).dtype is torch.bfloat16
        assert saturate(leaf(2)).grad_fn.name() == "SaturateBackward0"

    def test_outer_values_are_read_once_for_all_devices(self):
        factor = 2
        op = kernels.pointwise(lambda x: factor * x)
        factor = 3
        same(op(torch.ones(1)), [2])

    @pytest.mark.parametrize(
        ("formula", "derivatives", "phrase"),
        [
            (lambda x: x if x > 0 else 0, {}, "use numpy.where"),
            (lambda x: math.sin(x), {}, "not math's"),
            (lambda x: np.sum(x), {}, "cannot use numpy.sum"),
            (lambda x: x.sum(), {}, "A formula gets single elements"),
            (lambda x: np.spacing(x), {}, "cannot use spacing"),
            (lambda x: x & 1, {}, "cannot use bitwise_and"),
            (lambda x: x * np.ones(3), {}, "can only hold numbers"),
            (lambda x: x * 1j, {}, "complex"),
            (lambda x: (x, x), {}, "not tuple"),
            (lambda *xs: xs[0], {}, "single positional"),
            (lambda result: result, {}, "names a result"),
            (lambda x: x, {"y": lambda: 1}, "derivative for 'y'"),
            (lambda x: x, {"x": lambda grad, x: x}, "names 'grad'"),
            (lambda x: x, {"x": lambda x: scipy.special.j0(x)}, "by x: a formula cannot use j0"),
        ],
    )
    def test_a_bad_formula_fails_when_declared(self, formula, derivatives, phrase):
        with raises(phrase, TypeError):
            kernels.pointwise(formula, **derivatives)


SOURCE = """
extern "C" __global__ void cube(double* out, const double* x, double gain, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = gain * x[i] * x[i] * x[i];
}
extern "C" __global__ void slope(double* out, const double* grad, const double* x, double gain,
                                 int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = grad[i] * gain * 3 * x[i] * x[i];
}
"""
cube_kernel, slope_kernel = kernels.Kernel(SOURCE, "cube"), kernels.Kernel(SOURCE, "slope")


@kernels.op
def cube(x, gain=1.0):
    if isinstance(x, np.ndarray):
        return gain * x**3
    out = cupy.empty_like(x)
    cube_kernel.for_each(x.size, (out, x, gain, x.size))
    return out


@cube.gradient("x")
def _(grad, x, gain):
    if isinstance(x, np.ndarray):
        return grad * gain * 3 * x**2
    out = cupy.empty_like(x)
    slope_kernel.for_each(x.size, (out, grad, x, gain, x.size))
    return out


@kernels.op(results=("total", "product"))
def combine(a, b):
    return a + b, a * b


@combine.gradient("b", "a")
def _(grad_total, grad_product, a, b):
    return grad_total + grad_product * a, grad_total + grad_product * b


class TestOp:
    def test_strided_inputs_and_gradients(self, device):
        x = leaf(2, 3, device=device)
        same(cube(x.T, gain=2), 2 * x.T**3)
        same(torch.autograd.grad(cube(x.T).sum(), x)[0], 3 * x**2)
        assert gradcheck(lambda x: cube(x[:, ::2], 0.5), x)
        assert cube(x[:0]).shape == (0, 3)
        same(cube(x[0, 0]), x[0, 0] ** 3)

    @pytest.mark.two_gpus
    def test_another_device_and_stream(self):
        with torch.cuda.stream(torch.cuda.Stream(1)):
            x = leaf(3, device="cuda:1")
            same(torch.autograd.grad(cube(x).sum(), x)[0], 3 * x**2)
        with raises("same device"):
            combine(x, leaf(3))

    def test_several_results(self):
        a, b = leaf(3), leaf(2, 3)
        assert gradcheck(combine, (a, b))
        same(torch.autograd.grad(combine(a, np.full(3, 2.0))[1].sum(), a)[0], [2] * 3)

    def test_other_derivatives_raise(self, device):
        x = leaf(2, device=device)
        (grad,) = torch.autograd.grad(cube(x).sum(), x, create_graph=True)
        with raises("differentiate twice cube"):
            (grad + x).sum().backward()
        with forward_ad.dual_level(), raises("in forward mode"):
            cube(forward_ad.make_dual(x.detach(), torch.ones_like(x)))

    def test_an_argument_without_a_gradient_is_refused(self):
        with raises("@cube.gradient('gain')"):
            cube(leaf(2), leaf())
        with raises("as its own argument", TypeError):
            cube(leaf(2), [leaf()])
        with raises("at least one tensor", TypeError):
            cube(1.0)

    def test_saved_arguments_are_guarded(self):
        x = leaf(2) * 1
        result = cube(x)
        x += 1
        with raises("modified by an inplace operation"):
            result.sum().backward()

    def test_interceptors_see_both_directions(self):
        seen, x = [], leaf(2)

        def watch(primitive, args, compute):
            seen.append(primitive.name)
            return compute(*args)

        local.state.replace(interceptors=(watch,)).run(lambda: cube(x).backward(x.detach()))
        assert [name for name in seen if "cube" in name] == ["cube", "cube_backward"]

    def test_results_never_alias(self, device):
        x = torch.ones(3, device=device)
        first, second = kernels.op(lambda x: (x, x[::-1]), results=("a", "b"))(x)
        first += 1
        same(torch.stack([x, second]), np.ones((2, 3)))

    @pytest.mark.parametrize(
        ("forward", "phrase"),
        [
            (lambda x: None, "must return arrays on cpu"),
            (lambda x: torch.ones(1), "must return arrays on cpu"),
            (lambda x: (x, x), "must return 1 array(s), not 2"),
        ],
    )
    def test_bad_results(self, forward, phrase):
        with raises(phrase, TypeError):
            kernels.op(forward)(torch.ones(1))

    def test_bad_gradients(self):
        op = kernels.op(lambda x: 2 * x)
        for inputs in ((), ("y",), ("x", "x")):
            with raises("have no gradient yet", TypeError):
                op.gradient(*inputs)
        with raises("and then any of ['x', 'result']", TypeError):
            op.gradient("x")(lambda grad, y: grad)
        op.gradient("x")(lambda grad: grad[:2])
        with raises("invalid gradient"):
            op(leaf(3)).sum().backward()
