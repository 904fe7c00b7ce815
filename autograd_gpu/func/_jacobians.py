"""Whole Jacobians, a row or a column at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._core.tensor import Tensor
from ..autograd._jacobians import jacobian_block
from . import _trees
from ._linearization import Linearization, released
from ._products import Argnums, jvp, restricted


def _check_real(name: str, what: str, tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        if tensor.is_complex():
            raise RuntimeError(
                f"{name}: Expected all {what} to be real but received {tensor.dtype}"
            )


def _zeros(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [each.new_zeros(each.shape) for each in tensors]


def _basis(tensors: Sequence[Tensor], index: int) -> Iterator[list[Tensor]]:
    """For each element of ``tensors[index]``, tensors that are one there and zero elsewhere."""
    zeros, tensor = _zeros(tensors), tensors[index]
    for element in range(tensor.numel()):
        unit = tensor.new_zeros(tensor.numel())
        unit[element] = 1
        yield [*zeros[:index], unit.view(tensor.shape), *zeros[index + 1 :]]


def _assembled(result: Any, primal: Any, blocks: Sequence[Sequence[Tensor]]) -> Any:
    return _trees.rebuilt(result, [_trees.rebuilt(primal, row) for row in blocks])


def jacrev(
    func: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the Jacobian of ``func``, by one backward pass per output element.

    The result is nested like the output, and each of its entries like the arguments ``argnums``.

    >>> torch.func.jacrev(torch.square)(torch.tensor([1.0, 2.0]))
    tensor([[2., 0.],
            [0., 4.]])
    """

    @functools.wraps(func)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        function, primal = restricted(func, argnums, args, kwargs)
        point = Linearization("jacrev", function, (primal,), has_aux)
        _check_real("jacrev", "inputs and outputs", point.inputs + point.outputs)
        blocks = []
        for index, output in enumerate(point.outputs):
            rows = [point.pull(unit) for unit in _basis(point.outputs, index)]
            blocks.append(
                [
                    jacobian_block([row[position] for row in rows], 0, output, input)
                    for position, input in enumerate(point.inputs)
                ]
            )
        whole = _assembled(point.result, primal, blocks)
        return (whole, released(point.aux)) if has_aux else whole

    return jacobian


def jacfwd(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like ``jacrev``, by one ``jvp`` per input element. Each calls ``func``, so keep it pure."""

    @functools.wraps(func)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        function, primal = restricted(func, argnums, args, kwargs)
        inputs = _trees.tensors_of("jacfwd", "the inputs", primal)
        _check_real("jacfwd", "inputs", inputs)

        def push(tangents: list[Tensor]) -> tuple[Any, ...]:
            return jvp(function, (primal,), (_trees.rebuilt(primal, tangents),), has_aux=has_aux)

        result, _, *aux = push(_zeros(inputs))
        outputs = _trees.leaves(result)
        _check_real("jacfwd", "outputs", outputs)
        blocks: list[list[Tensor]] = [[] for _ in outputs]
        for index, input in enumerate(inputs):
            columns = [_trees.leaves(push(unit)[1]) for unit in _basis(inputs, index)]
            for position, output in enumerate(outputs):
                slices = [column[position] for column in columns]
                blocks[position].append(jacobian_block(slices, -1, output, input))
        whole = _assembled(result, primal, blocks)
        return (whole, *aux) if has_aux else whole

    return jacobian


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The function that gives the second derivatives of ``func``. It calls ``func`` once."""
    return jacrev(jacrev(func, argnums), argnums)
