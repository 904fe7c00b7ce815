"""Gradients, and products with a Jacobian."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._core.modes import switched
from .._core.state import process
from .._core.tensor import Tensor
from ..autograd import forward_ad
from . import _trees
from ._linearization import Linearization, released, split_aux

Argnums = int | tuple[int, ...]


def restricted(
    func: Callable[..., Any], argnums: Argnums, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[[Any], Any], Any]:
    """``func`` as a function of one value, and that value: the arguments that ``argnums`` picks."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not numbers or not all(isinstance(number, int) for number in numbers):
        raise RuntimeError(f"argnums must be int or a non-empty Tuple[int, ...], got: {argnums}")
    for number in numbers:
        if not -len(args) <= number < len(args):
            raise RuntimeError(f"Got argnum={number}, but only {len(args)} positional inputs")
    positions = [number % len(args) for number in numbers]
    if len(set(positions)) != len(positions):
        raise RuntimeError(f"argnums elements must be unique, got {argnums}")

    def call(chosen: Any) -> Any:
        values = chosen if isinstance(argnums, tuple) else (chosen,)
        replaced = dict(zip(positions, values, strict=True))
        return func(*[replaced.get(index, each) for index, each in enumerate(args)], **kwargs)

    chosen = tuple(args[position] for position in positions)
    return call, chosen if isinstance(argnums, tuple) else chosen[0]


def grad_and_value(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like ``grad``, but the new function returns the gradient and what ``func`` returned."""

    @functools.wraps(func)
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        function, primal = restricted(func, argnums, args, kwargs)
        point = Linearization("grad", function, (primal,), has_aux)
        value = point.result
        if not isinstance(value, Tensor) or value.ndim:
            got = f"shape {list(value.shape)}" if isinstance(value, Tensor) else type(value)
            raise RuntimeError(
                f"grad: Expected f(*args) to return a scalar Tensor, got {got}. Use vjp or jacrev."
            )
        if value.is_complex():
            raise RuntimeError("grad can be implicitly created only for real scalar outputs")
        grads = point.pull([value.new_ones(())], retain_graph=False)
        return _trees.rebuilt(primal, grads), released((value, point.aux) if has_aux else value)

    return differentiated


def grad(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the gradient of the scalar ``func`` for the arguments ``argnums``.

    With ``has_aux``, ``func`` returns a pair, and its second part is returned beside the gradient.

    >>> torch.func.grad(torch.func.grad(lambda x: x**3))(torch.tensor(2.0))
    tensor(12.)
    """
    with_value = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradient, value = with_value(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return differentiated


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """``func(*primals)``, and a function from cotangents of that to the gradients of ``primals``.

    >>> value, pull = torch.func.vjp(torch.square, torch.tensor([1.0, 2.0]))
    >>> pull(torch.ones(2))
    (tensor([2., 4.]),)
    """
    point = Linearization("vjp", func, primals, has_aux)

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        vectors = _trees.matching("vjp", "the cotangents", cotangents, "the output", point.result)
        return _trees.rebuilt(primals, point.pull(vectors, retain_graph, create_graph))

    return released(point.result), pull, *[released(point.aux)] * has_aux


def _push_duals(
    func: Callable[..., Any], primals: Any, tangents: list[Tensor], has_aux: bool
) -> tuple[Any, list[Tensor | None], Any]:
    with switched(forward_ad=True, inference=False), forward_ad.dual_level():
        # A view of an inference tensor would not find its base's tangent.
        own = [each.clone() if each.is_inference() else each for each in _trees.leaves(primals)]
        duals = map(forward_ad.make_dual, own, tangents)
        result, aux = split_aux("jvp", func(*_trees.rebuilt(primals, duals)), has_aux)
        outputs = _trees.tensors_of("jvp", "the output of f", result)
        return result, [forward_ad.unpack_dual(each).tangent for each in outputs], aux


def jvp(
    func: Callable[..., Any],
    primals: tuple[Any, ...],
    tangents: tuple[Any, ...],
    *,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """``func(*primals)``, and its derivative in the direction of ``tangents``.

    It uses forward-mode AD. Dual levels do not nest, so inside another ``jvp`` it differentiates
    the backward pass instead.

    >>> torch.func.jvp(torch.square, (torch.tensor(3.0),), (torch.tensor(1.0),))
    (tensor(9.), tensor(6.))
    """
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: Expected primals to be a tuple, got {type(primals).__name__}")
    _trees.tensors_of("jvp", "the inputs", primals)
    vectors = _trees.matching("jvp", "tangents", tangents, "primals", primals)
    pushed: Any
    if process.dual_level is None:
        result, pushed, aux = _push_duals(func, primals, vectors, has_aux)
    else:
        point = Linearization("jvp", func, primals, has_aux)
        result, pushed, aux = point.result, point.push(vectors), point.aux
    filled = [
        output.new_zeros(output.shape) if tangent is None else tangent
        for output, tangent in zip(_trees.leaves(result), pushed, strict=True)
    ]
    return tuple(released([result, _trees.rebuilt(result, filled), *[aux] * has_aux]))
