"""Jacobians, Hessians and their products with vectors, for functions of tensors.

``inputs`` is a tensor or a tuple of them, and so is what ``func`` returns; results mirror that.
With ``strict`` it is an error, not a zero, if an output does not depend on an input.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._core.modes import enable_grad
from .._core.tensor import Tensor
from . import forward_ad
from ._backward import grad
from ._jacobians import jacobian_block

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

_Function = Callable[..., Any]
_Tensors = Sequence[Tensor]


def _as_tuple(what: str, values: Any) -> tuple[Tensor, ...]:
    items = values if isinstance(values, tuple) else (values,)
    for item in items:
        if not isinstance(item, Tensor):
            raise TypeError(
                f"The {what} must be either a Tensor or a tuple of Tensors, but got a"
                f" {type(item).__name__}."
            )
    return items


def _like(model: Any, items: Sequence[Any]) -> Any:
    return tuple(items) if isinstance(model, tuple) else items[0]


def _finished(model: Any, items: _Tensors, create_graph: bool) -> Any:
    return _like(model, [item if create_graph else item.detach() for item in items])


def _variables(inputs: Any, create_graph: bool) -> list[Tensor]:
    """Tensors of our own, so that one that is passed twice counts as two."""
    return [
        each._alias() if create_graph and each.requires_grad else each.detach().requires_grad_()
        for each in _as_tuple("inputs", inputs)
    ]


def _evaluate(func: _Function, variables: _Tensors) -> tuple[Any, tuple[Tensor, ...]]:
    returned = func(*variables)
    return returned, _as_tuple("outputs of the user-provided function", returned)


def _vectors(v: Any, models: _Tensors) -> _Tensors:
    if v is None:
        if len(models) != 1 or models[0].numel() != 1:
            raise RuntimeError(
                "The vector v can only be None if it would be a single Tensor with a single"
                " element."
            )
        return [models[0].new_ones(models[0].shape)]
    vectors = _as_tuple("vector v", v)
    shapes, expected = ([list(each.shape) for each in group] for group in (vectors, models))
    if shapes != expected:
        raise RuntimeError(f"v has invalid size: should be {expected} but got {shapes}.")
    return vectors


def _pull_back(
    outputs: _Tensors, inputs: _Tensors, vectors: _Tensors, create_graph: bool, strict: bool
) -> list[Tensor]:
    live = [
        (output, vector)
        for output, vector in zip(outputs, vectors, strict=True)
        if output.requires_grad
    ]
    found: Sequence[Tensor | None] = [None] * len(inputs)
    if live:
        roots, given = zip(*live, strict=True)
        found = grad(roots, inputs, given, True, create_graph, allow_unused=True)
    if strict and (len(live) < len(outputs) or any(each is None for each in found)):
        raise RuntimeError(
            "An output of the user-provided function, or its derivative, is independent of an "
            "input. This is not allowed in strict mode."
        )
    return [
        x.new_zeros(x.shape) if each is None else each
        for x, each in zip(inputs, found, strict=True)
    ]


@enable_grad()
def vjp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """``func(*inputs)``, and ``v`` times its Jacobian."""
    variables = _variables(inputs, create_graph)
    returned, outputs = _evaluate(func, variables)
    product = _pull_back(outputs, variables, _vectors(v, outputs), create_graph, strict)
    return _finished(returned, outputs, create_graph), _finished(inputs, product, create_graph)


@enable_grad()
def jvp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """``func(*inputs)``, and its Jacobian times ``v``, by differentiating a ``vjp``."""
    variables = _variables(inputs, create_graph)
    vectors = _vectors(v, variables)
    returned, outputs = _evaluate(func, variables)
    probes = [each.new_zeros(each.shape, requires_grad=True) for each in outputs]
    pulled = _pull_back(outputs, variables, probes, True, strict)
    product = _pull_back(pulled, probes, vectors, create_graph, strict)
    return _finished(returned, outputs, create_graph), _finished(returned, product, create_graph)


def _unit_vectors(like: Tensor) -> list[Tensor]:
    vectors = like.new_zeros(like.numel(), like.numel())
    vectors.view(-1)[:: like.numel() + 1] = 1
    return [row.view(like.shape) for row in vectors]


def _by_rows(
    outputs: _Tensors, variables: _Tensors, create_graph: bool, strict: bool
) -> list[list[Tensor]]:
    blocks = []
    for output in outputs:
        rows = [
            _pull_back([each], variables, [each.new_ones(())], create_graph, strict)
            for each in _elements(output)
        ]
        blocks.append(
            [
                jacobian_block([row[j] for row in rows], 0, output, x)
                for j, x in enumerate(variables)
            ]
        )
    return blocks


def _elements(output: Tensor) -> list[Tensor]:
    flat = output.reshape(-1)
    return [flat[index] for index in range(len(flat))]


def _by_columns(func: _Function, outputs: _Tensors, variables: _Tensors) -> list[list[Tensor]]:
    def column(position: int, direction: Tensor) -> list[Tensor]:
        with forward_ad.dual_level():
            duals = [
                forward_ad.make_dual(x, direction) if j == position else x
                for j, x in enumerate(variables)
            ]
            pairs = map(forward_ad.unpack_dual, _evaluate(func, duals)[1])
            return [
                value.new_zeros(value.shape) if tangent is None else tangent
                for value, tangent in pairs
            ]

    columns = [
        [column(j, direction) for direction in _unit_vectors(x)] for j, x in enumerate(variables)
    ]
    return [
        [
            jacobian_block([each[i] for each in own], -1, output, x)
            for own, x in zip(columns, variables, strict=True)
        ]
        for i, output in enumerate(outputs)
    ]


@enable_grad()
def jacobian(
    func: _Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The derivative of each output element in each input element.

    Block ``[i][j]`` has the shape of output ``i`` followed by that of input ``j``. It takes one
    pass per output element, or with ``"forward-mode"`` per input element. As in PyTorch that
    strategy needs ``vectorize``, which excludes ``strict``; the passes are not batched.

    >>> torch.autograd.functional.jacobian(lambda x: x * x, torch.tensor([1.0, 2.0])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(
            f'Expected strategy to be either "forward-mode" or "reverse-mode", not {strategy!r}'
        )
    if strategy == "forward-mode" and not vectorize:
        raise NotImplementedError("Computing a Jacobian in forward mode needs `vectorize=True`.")
    if strict and vectorize:
        raise RuntimeError("`strict=True` and `vectorize=True` are not supported together.")
    variables = _variables(inputs, create_graph)
    returned, outputs = _evaluate(func, variables)
    if strategy == "forward-mode":
        blocks = _by_columns(func, outputs, variables)
    else:
        blocks = _by_rows(outputs, variables, create_graph, strict)
    return _like(returned, [_finished(inputs, row, create_graph) for row in blocks])


class _Gradient:
    """The gradient of a scalar function, as a function. It keeps the last value of the former."""

    def __init__(self, func: _Function, inputs: Any, strict: bool) -> None:
        self._func, self._is_tuple, self._strict = func, isinstance(inputs, tuple), strict

    def __call__(self, *variables: Tensor) -> Any:
        value = self._func(*variables)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise RuntimeError(
                "The function should return a single Tensor that contains a single element"
            )
        self.value = value
        slopes = _pull_back([value], variables, _vectors(None, [value]), True, self._strict)
        return tuple(slopes) if self._is_tuple else slopes[0]


def hessian(
    func: _Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a scalar function: the ``jacobian`` of its gradient."""
    gradient = _Gradient(func, inputs, strict)
    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def vhp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The scalar ``func(*inputs)``, and ``v`` times its Hessian."""
    gradient = _Gradient(func, inputs, strict)
    _, product = vjp(gradient, inputs, v, create_graph, strict)
    return _finished(None, [gradient.value], create_graph), product


def hvp(
    func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The scalar ``func(*inputs)``, and its Hessian times ``v``. ``vhp`` is faster."""
    gradient = _Gradient(func, inputs, strict)
    _, product = jvp(gradient, inputs, v, create_graph, strict)
    return _finished(None, [gradient.value], create_graph), product
