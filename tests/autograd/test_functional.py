import pytest

import autograd_gpu as torch
from autograd_gpu.autograd import functional
from support.checks import raises, same
from support.graphs import const, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


def pair(x, y):
    return x * y, (x * x).sum()


def cubic(x):
    return x[0] ** 2 * x[1]


@pytest.mark.parametrize("options", [{}, {"vectorize": True, "strategy": "forward-mode"}])
def test_jacobian_has_a_block_per_output_and_input(options):
    (product_x, product_y), (square_x, square_y) = functional.jacobian(
        pair, (const([1.0, 2.0]), const(3.0)), **options
    )
    same(product_x, [[3, 0], [0, 3]])
    same(product_y, [1, 2])
    same(square_x, [2, 4])
    same(square_y, 0)
    assert not product_x.requires_grad


def test_products_with_vectors():
    inputs = const([1.0, 2.0]), const(3.0)
    (product, _), (slope_x, slope_y) = functional.vjp(
        pair, inputs, (const([1.0, 10.0]), const(100.0))
    )
    same(product, [3, 6])
    same(slope_x, [203, 430])
    same(slope_y, 21)
    _, (tangent, square_tangent) = functional.jvp(pair, inputs, (const([1.0, 10.0]), const(100.0)))
    same(tangent, [103, 230])
    same(square_tangent, 42)


@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_second_derivatives(strategy):
    x = const([2.0, 3.0])
    same(
        functional.hessian(cubic, x, vectorize=True, outer_jacobian_strategy=strategy),
        [[6, 4], [4, 0]],
    )
    for product in (functional.hvp, functional.vhp):
        value, result = product(cubic, x, const([1.0, 10.0]))
        same(value, 12)
        same(result, [46, 4])


def test_create_graph_gives_a_third_derivative_even_under_no_grad():
    x = leaf([2.0, 3.0])
    with torch.no_grad():
        hessian = functional.hessian(cubic, x, create_graph=True)
    same(torch.autograd.grad(hessian.sum(), x)[0], [4, 2])


def test_bad_arguments():
    inputs = const([1.0, 2.0]), const(3.0)
    with raises("strict mode"):
        functional.jacobian(pair, inputs, strict=True)
    with raises("v has invalid size"):
        functional.vjp(torch.sin, inputs[0], const([1.0]))
    with raises("single element"):
        functional.hessian(torch.sin, inputs[0])
    with raises("tuple of Tensors", TypeError):
        functional.jacobian(lambda x: 1.0, inputs[0])
