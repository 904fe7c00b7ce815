import collections
import itertools

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu import func
from autograd_gpu.autograd import forward_ad
from support.checks import raises, same
from support.transforms import NAMES, derivative


def vector(*values, **options):
    return torch.tensor(values, dtype=torch.float64, **options)


def cubic(x):
    return x[0] ** 2 * x[1] + x.sin().sum()


def cubic_hessian(a, b):
    return [[2 * b - np.sin(a), 2 * a], [2 * a, -np.sin(b)]]


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(NAMES, repeat=2)))
def test_any_two_transforms_compose(outer, inner):
    second = derivative(torch, outer)(derivative(torch, inner)(cubic))(vector(0.5, 2))
    same(second, cubic_hessian(0.5, 2))
    assert not second.requires_grad


@pytest.mark.parametrize("names", list(itertools.product(["jacrev", "jacfwd"], repeat=3)))
def test_three_transforms_compose(names):
    function = torch.sin
    for name in names:
        function = getattr(func, name)(function)
    same(function(vector(0.5)[0]), -np.cos(0.5))


def test_hessian(device):
    same(func.hessian(cubic)(vector(0.5, 2, device=device)), cubic_hessian(0.5, 2))


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(["grad", "jacfwd"], repeat=2)))
def test_nested_transforms_of_one_tensor_are_not_confused(outer, inner):
    def function(x):
        return x * getattr(func, inner)(lambda y: x + y)(x)

    same(getattr(func, outer)(function)(vector(3)[0]), 1)


@pytest.mark.parametrize("name", NAMES)
def test_backward_reaches_inputs_and_captured_tensors(name):
    x, weight = vector(1, 2, requires_grad=True), vector(3, 4, requires_grad=True)
    slope = derivative(torch, name)(lambda x: (weight * x * x).sum())
    slope(x.detach()).sum().backward()
    same(weight.grad, [2, 4])
    assert x.grad is None
    slope(x).sum().backward()
    same(x.grad, [6, 8])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", NAMES)
def test_an_outer_mode_only_drops_the_history(mode, name):
    weight = vector(3, 4, requires_grad=True)
    with mode():
        slope = derivative(torch, name)(lambda x: (weight * x * x).sum())(vector(1, 2))
    same(slope, [6, 16])
    assert not slope.requires_grad


def test_an_inner_no_grad_is_respected():
    def function(x):
        with torch.no_grad():
            constant = x * x
        return x * constant

    same(func.grad(function)(vector(3)[0]), 9)


def test_grad_carries_the_tangents_of_a_dual_level():
    with forward_ad.dual_level():
        slope = func.grad(cubic)(forward_ad.make_dual(vector(0.5, 2), vector(1, 0)))
        same(forward_ad.unpack_dual(slope).tangent, cubic_hessian(0.5, 2)[0])


def test_containers_argnums_and_aux():
    Pair = collections.namedtuple("Pair", "used unused")

    def function(label, tree, x, *, scale):
        return (tree["pair"].used * x).sum() * scale, {"label": label, "twice": 2 * x}

    tree = {"pair": Pair(vector(1, 2), vector(5))}
    transformed = func.grad_and_value(function, (-1, 1), has_aux=True)
    (of_x, of_tree), (value, aux) = transformed("a", tree, vector(3, 4), scale=2)
    same(of_x, [2, 4])
    same(of_tree["pair"].used, [6, 8])
    same(of_tree["pair"].unused, [0])
    same(value, 22)
    assert aux["label"] == "a"
    assert not any(each.requires_grad for each in (of_x, value, aux["twice"], tree["pair"].used))


def test_one_tensor_in_two_arguments_gets_two_gradients():
    x = vector(3)[0]
    same(torch.stack(func.grad(lambda a, b: a + 2 * b, (0, 1))(x, x)), [1, 2])


@pytest.mark.parametrize("name", ["jacrev", "jacfwd"])
def test_jacobians_of_constant_unchanged_and_empty_tensors(name):
    jacobian = getattr(func, name)(lambda x, empty: [vector(1), x, empty], (0, 1))
    constant, unchanged, empty = jacobian(vector(1, 2), vector())
    same(constant[0], [[0, 0]])
    same(unchanged[0], np.eye(2))
    assert [tuple(each.shape) for each in (unchanged[1], *empty)] == [(2, 0), (0, 2), (0, 0)]


def test_vjp_can_be_pulled_again_and_inside_another_transform():
    _, pull = func.vjp(torch.square, vector(1, 2))
    same(pull(vector(1, 0))[0], [2, 0])
    same(func.jacrev(pull)(vector(1, 1))[0], [[2, 0], [0, 4]])


def test_jvp_uses_the_rule_of_a_custom_function():
    class Triple(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 3 * x)
        jvp = staticmethod(lambda ctx, tangent: 3 * tangent)

    same(func.jacfwd(Triple.apply)(vector(1, 2)), 3 * np.eye(2))


def test_changing_an_input_in_place_is_refused():
    with raises("inplace"):
        func.grad(lambda x: x.mul_(2).sum())(vector(1, 2))


X = torch.ones(2)


@pytest.mark.parametrize(
    ("phrase", "call"),
    [
        ("scalar Tensor, got shape [2]", lambda: func.grad(torch.sin)(X)),
        ("real scalar", lambda: func.grad(torch.sum)(X.cfloat())),
        ("only contain Tensors, got float", lambda: func.grad(torch.sin)(1.0)),
        ("floating-point or complex", lambda: func.grad(torch.sum)(X.long())),
        ("at least one Tensor", lambda: func.vjp(lambda x: (), X)),
        ("Got argnum=1", lambda: func.grad(torch.sum, 1)(X)),
        ("must be unique", lambda: func.grad(torch.sum, (0, -1))(X)),
        ("argnums must be int", lambda: func.grad(torch.sum, [0])(X)),
        ("(output, aux)", lambda: func.grad(torch.sum, has_aux=True)(X)),
        ("primals to be a tuple", lambda: func.jvp(torch.sin, X, X)),
        ("same python structure", lambda: func.jvp(torch.sin, (X,), (X, X))),
        ("same python structure", lambda: func.vjp(torch.sin, X)[1]((X,))),
        ("to be real", lambda: func.jacrev(torch.clone)(X.cfloat())),
        ("to be real", lambda: func.jacfwd(torch.clone)(X.cfloat())),
    ],
)
def test_bad_calls(phrase, call):
    with raises(phrase):
        call()


def test_a_tangent_passes_through_views_of_an_inference_tensor():
    with torch.inference_mode():
        x = vector(1, 1)
    same(func.jacfwd(lambda x: x[0] * x[1] + x.sum())(x), [2, 2])


@pytest.mark.parametrize("options", [{"padding_idx": 0}, {"scale_grad_by_freq": True}], ids=str)
def test_options_of_an_embedding_change_its_gradient_but_not_its_tangent(options, device):
    weight = torch.ones(2, 1, device=device, requires_grad=True)
    ids = torch.tensor([0, 1, 1], device=device)

    def look_up(weight):
        return torch.nn.functional.embedding(ids, weight, **options)

    rows, tangent = func.jvp(look_up, (weight,), (weight.detach(),))
    same(tangent, [[1]] * 3)
    same(*[torch.autograd.grad(each.sum(), weight)[0] for each in (rows, look_up(weight))])
    tangent = func.jvp(look_up, (weight.detach(),), (weight,))[1]
    same(*[torch.autograd.grad(each.sum(), weight)[0] for each in (tangent, look_up(weight))])
