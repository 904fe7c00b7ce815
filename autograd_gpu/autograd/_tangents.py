"""Forward-mode AD inside a dual level.

No op has a forward-mode rule of its own. A pointwise op's Jacobian is diagonal, so its gradient
formulas serve as they are. Any other op's gradient is linear in ``grad``, and differentiating it
with respect to ``grad`` gives the Jacobian-vector product. A view has no tangent of its own: it
views that of its base, so in-place changes need no bookkeeping beyond replacing the base's.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._backends import layout
from .._core.pointwise import Pointwise, interpret
from .._core.primitive import InplacePrimitive, Primitive, tensors_in
from .._core.rules import read_values
from .._core.state import local
from .._core.tensor import Tensor
from .._core.views import replay
from ._backward import grad

_Result = TypeVar("_Result")


class _Cell:
    """Holds a tangent until its level ends. Aliases of one tensor share a cell."""

    def __init__(self, level: Level) -> None:
        self.level: Level | None = level
        self.tangent: Tensor | None = None


class Level:
    def __init__(self) -> None:
        self._cells: weakref.WeakSet[_Cell] = weakref.WeakSet()

    def close(self) -> None:
        for cell in list(self._cells):
            cell.level = cell.tangent = None

    def _has_cell(self, tensor: Tensor) -> bool:
        return tensor._tangent is not None and tensor._tangent.level is self

    def _cell(self, tensor: Tensor) -> _Cell:
        if not self._has_cell(tensor):
            tensor._tangent = _Cell(self)
            self._cells.add(tensor._tangent)
        cell: _Cell = tensor._tangent
        return cell

    def _owner(self, tensor: Tensor) -> Tensor:
        """The tensor whose tangent ``tensor`` has, or views."""
        view = tensor._view
        if view is None or self._has_cell(tensor):
            return tensor
        owner = view.tangent_owner
        return owner if owner is not None and self._has_cell(owner) else view.base

    def tangent(self, tensor: Tensor) -> Tensor | None:
        owner = self._owner(tensor)
        tangent: Tensor | None = owner._tangent.tangent if self._has_cell(owner) else None
        if tangent is None or owner is tensor:
            return tangent
        if tangent.stride() != owner.stride():
            tangent = _without_duals(_laid_out_like, owner, tangent)
        return _without_duals(_same_part, tensor, owner, tangent)

    def attach(self, tensor: Tensor, tangent: Tensor | None) -> None:
        """Give a new tensor a tangent of its own, even if it is a view."""
        if tangent is not None:
            tangent = _without_duals(_fitted, tensor, tangent)
        self._cell(tensor).tangent = tangent

    def overwrite(self, target: Tensor, tangent: Tensor | None) -> None:
        """Set the tangent of ``target`` after an in-place change, and so that of its relatives."""
        owner = self._owner(target)
        if owner is target:
            self.attach(target, tangent)
            return

        def patched() -> Tensor:
            old = self.tangent(owner)  # other tensors may share it, so it is copied
            whole = _laid_out_like(owner, owner.new_zeros(()) if old is None else old)
            _same_part(target, owner, whole).copy_(
                target.new_zeros(()) if tangent is None else _fitted(target, tangent)
            )
            return whole

        self._cell(owner).tangent = _without_duals(patched)

    def share(self, tensor: Tensor, alias: Tensor) -> None:
        if self._owner(tensor) is tensor:
            alias._tangent = self._cell(tensor)
        else:
            self.attach(alias, self.tangent(tensor))

    def propagate(
        self, primitive: Primitive[Any], args: tuple[Any, ...], run: Callable[[], _Result]
    ) -> _Result:
        if primitive.views:
            return run()
        inputs = primitive.differentiable_arguments(args)
        tangents = [self.tangent(each) if isinstance(each, Tensor) else None for each in inputs]
        if all(tangent is None for tangent in tangents):
            return run()
        inplace = isinstance(primitive, InplacePrimitive)
        if isinstance(primitive, InplacePrimitive):
            args = tuple(_without_duals(primitive.preserved, args, tangents))
        result = run()
        results = tensors_in(result)
        outputs = results[: primitive.differentiable]
        if outputs[0].dtype._differentiable:
            rule = _diagonal if isinstance(primitive, Pointwise) else _transposed
            found = _without_duals(rule, primitive, args, results, tangents)
            for output, tangent in zip(outputs, found, strict=True):
                if tangent is not None and any(
                    each is not None and each._storage is tangent._storage for each in tangents
                ):
                    tangent = _without_duals(tangent.clone)  # it was passed through
                (self.overwrite if inplace else self.attach)(output, tangent)
        return result


def _without_duals(function: Callable[..., _Result], *args: Any) -> _Result:
    """Also without hooks: a checkpoint must save the same whether or not there are tangents."""
    return local.state.replace(forward_ad=False, saved_tensor_hooks=None).run(function, *args)


def _same_part(part: Tensor, owner: Tensor, whole: Tensor) -> Tensor:
    """The view of ``whole`` that the view ``part`` is of ``owner``."""
    view = part._view
    assert view is not None
    if part.dtype is owner.dtype and whole.stride() == owner.stride():
        return whole.as_strided(
            part.shape, part.stride(), whole._offset + part._offset - owner._offset
        )
    above = None if owner is view.base else owner._view
    return replay(whole, view.step, None if above is None else above.step)


def _fitted(tensor: Tensor, tangent: Tensor) -> Tensor:
    if not tensor.dtype.is_complex:
        tangent = tangent.real
    tangent = tangent.to(tensor.device, tensor.dtype)
    return tangent if tangent.shape == tensor.shape else tangent.expand(tensor.shape).contiguous()


def _laid_out_like(tensor: Tensor, values: Tensor) -> Tensor:
    shape, strides, _ = tensor._geometry
    if layout.may_overlap(shape, strides):
        strides = layout.contiguous_strides(shape)
    return tensor.new_empty_strided(shape, strides).copy_(values)


def _diagonal(
    op: Pointwise, args: Sequence[Any], results: list[Tensor], tangents: list[Tensor | None]
) -> list[Tensor | None]:
    values = read_values(op.rules.plan_for(tangents), args, results)
    total = None
    for position, tangent in zip(op.rules.inputs, tangents, strict=True):
        if tangent is not None:
            derivative = op.derivatives[position]
            operands = [values[name] for name in derivative.names]
            term = interpret(derivative.formula, _fitted(results[0], tangent), *operands)
            total = term if total is None else total + term
    return [total]


def _transposed(
    op: Primitive[Any], args: Sequence[Any], results: list[Tensor], tangents: list[Tensor | None]
) -> Sequence[Tensor | None]:
    plan = op.rules.plan_for(tangents)
    values = read_values(plan, args, results)
    involved = tensors_in([*values.values(), *tangents])
    differentiable = local.state.grad_enabled and any(each.requires_grad for each in involved)

    def differentiate() -> Sequence[Tensor | None]:
        probes = [
            each.new_zeros(each.shape, requires_grad=True) for each in results[: op.differentiable]
        ]
        given = probes[0] if op.differentiable == 1 else probes
        pulled = op.rules.run(plan.general, given, values.__getitem__, tangents)
        # A rule may leave broadcasting and promotion to the engine, so the tangent is fitted to it.
        pairs = [
            (each, _fitted(each, tangent))
            for each, tangent in zip(pulled, tangents, strict=True)
            if each is not None and tangent is not None and each.requires_grad
        ]
        if not pairs:
            return [probe.detach() for probe in probes]
        outputs, vectors = zip(*pairs, strict=True)
        found = grad(outputs, probes, vectors, create_graph=differentiable, allow_unused=True)
        return [p.detach() if each is None else each for p, each in zip(probes, found, strict=True)]

    off = {"autocast_cpu": None, "autocast_cuda": None}
    return local.state.replace(grad_enabled=True, multithreading=False, **off).run(differentiate)
