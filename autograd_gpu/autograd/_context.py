"""The ``ctx`` of a custom Function, which is also its node in the graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from .._backends.types import Shape
from .._core.devices import Device
from .._core.dtypes import DType
from .._core.node import Edges, Grads, Node
from .._core.saved import SavedTensor, already_freed
from .._core.tensor import Tensor
from ._hooks import mark_escaped

if TYPE_CHECKING:
    from .function import Function


def _check_tensors(method: str, values: Sequence[Any], optional: bool = False) -> None:
    for index, value in enumerate(values):
        if not (isinstance(value, Tensor) or (optional and value is None)):
            raise TypeError(
                f"{method} can only take tensors, but argument {index} is of type"
                f" {type(value).__name__}"
            )


class FunctionCtx(Node):
    """Carries what ``backward`` needs from ``forward``. Other values can be set as attributes."""

    _may_hide_leaves = True
    _function_class: ClassVar[type[Function]]
    needs_input_grad: tuple[bool, ...]  # for each argument of forward
    _is_tensor: Sequence[bool]  # likewise; only tensors have an edge
    # For each output: None if it is no tensor, or its looks and whether it is differentiable.
    _output_descriptions: Sequence[tuple[Shape, DType, Device, bool] | None] = ()
    _to_save: tuple[Tensor | None, ...] = ()
    _saved_for_backward: list[SavedTensor | None] | None = None
    _for_forward: tuple[Tensor | None, ...] | None = None
    _in_jvp = False
    _released = False
    _dirty_tensors: tuple[Tensor, ...] = ()
    _non_differentiable: tuple[Tensor, ...] = ()
    _materialize_grads = True
    _materialize_non_diff_grads = True

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep ``tensors`` for ``saved_tensors``, guarded against in-place changes."""
        _check_tensors("save_for_backward", tensors, optional=True)
        self._to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep ``tensors`` for ``saved_tensors`` in ``jvp``."""
        _check_tensors("save_for_forward", tensors, optional=True)
        self._for_forward = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self._in_jvp:
            return self._for_forward or ()
        saved = self._saved_for_backward
        if self._released:
            raise already_freed(self)
        return tuple([None if each is None else each.unpack(self) for each in saved or ()])

    def mark_dirty(self, *args: Tensor) -> None:
        """Declare the inputs that ``forward`` changed in place. It must return them."""
        _check_tensors("mark_dirty", args)
        self._dirty_tensors = args

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Declare the outputs that have no gradient."""
        _check_tensors("mark_non_differentiable", args)
        self._non_differentiable = args

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether an output without a gradient gives ``backward`` zeros, or None."""
        self._materialize_grads = bool(value)

    def set_materialize_non_diff_grads(self, value: bool) -> None:
        """Like ``set_materialize_grads``, for the non-differentiable outputs alone."""
        self._materialize_non_diff_grads = bool(value)

    def _materialized(self, grads: Grads) -> list[Tensor | None]:
        filled = list(grads)
        for index, output in enumerate(
            self._output_descriptions if self._materialize_grads else ()
        ):
            if filled[index] is None and output is not None:
                shape, dtype, device, differentiable = output
                if differentiable or self._materialize_non_diff_grads:
                    filled[index] = Tensor._full(shape, 0, dtype, device)
        return filled

    def _backward(self, grads: Grads, edges: Edges) -> Grads:
        mark_escaped(grads)
        returned = self._function_class._backward_method()(self, *self._materialized(grads))
        results = list(returned) if isinstance(returned, tuple) else [returned]
        name, expected = type(self).__name__, len(self._is_tensor)
        if len(results) < expected or any(extra is not None for extra in results[expected:]):
            raise RuntimeError(
                f"function {name} returned an incorrect number of gradients (expected {expected}, "
                f"got {len(results)})"
            )
        for position, (result, is_tensor) in enumerate(zip(results, self._is_tensor, strict=False)):
            if result is not None and not is_tensor:
                raise RuntimeError(
                    f"function {name} returned a gradient different than None at position "
                    f"{position + 1}, but the corresponding forward input was not a Variable"
                )
            if not isinstance(result, Tensor | None):
                raise TypeError(f"{name}: expected Tensor or None (got {type(result).__name__})")
        mark_escaped(results)
        return [result for result, wanted in zip(results, self._is_tensor, strict=False) if wanted]

    def _release(self) -> None:
        if self._saved_for_backward:
            self._released, self._saved_for_backward = True, None
