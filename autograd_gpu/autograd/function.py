"""Ops with a backward of your own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .._core.history import gradient_edge
from .._core.modes import no_grad
from .._core.node import Edges, Grads, Node, next_sequence_nr
from .._core.origin import user_stack
from .._core.record import CUSTOM_FUNCTION, current_origin, recorded
from .._core.saved import save
from .._core.state import local, process
from .._core.tensor import Tensor, alias
from .._core.views import Ban, check_writable, rebase
from ._context import FunctionCtx
from ._tangents import Level

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


class Function:
    """Subclass it with static ``forward`` and ``backward`` methods, and call ``apply``.

    >>> class Cube(torch.autograd.Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         ctx.save_for_backward(x)
    ...         return x**3
    ...
    ...     @staticmethod
    ...     def backward(ctx, grad):
    ...         (x,) = ctx.saved_tensors
    ...         return grad * 3 * x**2
    >>> x = torch.tensor(2.0, requires_grad=True)
    >>> torch.autograd.grad(Cube.apply(x), x)
    (tensor(12.),)
    """

    _context_type: ClassVar[type[FunctionCtx]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._context_type = type(
            f"{cls.__name__}Backward", (FunctionCtx,), {"_function_class": cls}
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(
            f"a Function is not called through an instance: use {type(self).__name__}.apply"
        )

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Compute the outputs, with grad disabled. Takes ``ctx`` unless ``setup_context`` does."""
        raise NotImplementedError(
            "You must implement the forward function for custom autograd.Function."
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """Optionally fill ``ctx`` here, after a ``forward`` that does not take it."""
        raise NotImplementedError("setup_context is not implemented.")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Given a gradient for each output, return one, or None, for each input."""
        raise NotImplementedError(
            "You must implement either the backward or vjp method for your custom "
            "autograd.Function to use it with backward mode AD."
        )

    vjp = backward

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        """Given a tangent for each input, return one for each output."""
        raise NotImplementedError(
            "You must implement the jvp function for custom autograd.Function to use it with "
            "forward mode AD."
        )

    @classmethod
    def _backward_method(cls) -> Callable[..., Any]:
        if cls.backward is not Function.backward and cls.vjp is not Function.vjp:
            raise RuntimeError(
                "Implementing both 'backward' and 'vjp' for a custom Function is not allowed."
            )
        return cls.backward if cls.vjp is Function.vjp else cls.vjp

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run ``forward`` and record ``backward`` as its gradient."""
        separate = cls.setup_context is not Function.setup_context
        if separate or kwargs:
            bound = inspect.signature(cls.forward).bind(*(None,) * (not separate), *args, **kwargs)
            if separate:
                bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(f"{cls.__name__}.apply: pass {list(bound.kwargs)} by position")
            args = bound.args[not separate :]
        number = next_sequence_nr()
        return recorded(
            cls.__name__, CUSTOM_FUNCTION, number, args, _apply, cls, separate, args, number
        )


def _apply(function: type[Function], separate: bool, args: tuple[Any, ...], number: int) -> Any:
    state = local.state
    inputs = [each for each in args if isinstance(each, Tensor)]
    edges = [gradient_edge(each) if state.grad_enabled else None for each in inputs]
    ctx = function._context_type(edges, number)
    ctx._is_tensor = [isinstance(each, Tensor) for each in args]
    ctx.needs_input_grad = tuple([isinstance(each, Tensor) and each.requires_grad for each in args])
    if state.callbacks or process.callbacks:
        ctx._origin = current_origin()
    if process.anomaly:
        ctx.metadata["traceback_"] = user_stack()
    level = state.duals if isinstance(state.duals, Level) else None
    tangents = [
        level.tangent(each) if level and isinstance(each, Tensor) else None for each in args
    ]

    def forward() -> Any:
        if not separate:
            return function.forward(ctx, *args)
        result = function.forward(*args)
        function.setup_context(ctx, args, result)
        return result

    returned = state.replace(grad_enabled=False, forward_ad=False).run(forward)
    raw = returned if isinstance(returned, tuple) else (returned,)
    try:
        outputs = _attach(ctx, inputs, raw)
        if level is not None and any(tangent is not None for tangent in tangents):
            _push_tangents(ctx, level, args, tangents, outputs)
        if any(edges):
            ctx._saved_for_backward = [
                None if each is None else save(*_as_saved(ctx, each, inputs, raw, outputs), state)
                for each in ctx._to_save
            ]
    finally:  # these may be outputs, which now point at ctx
        ctx._to_save = ctx._dirty_tensors = ctx._non_differentiable = ()
        ctx._for_forward = None
    if not isinstance(returned, tuple):
        return outputs[0]
    return type(returned)(*outputs) if hasattr(returned, "_fields") else tuple(outputs)


def _among(tensor: Tensor, values: Sequence[Any]) -> bool:
    return any(tensor is value for value in values)


def _attach(ctx: FunctionCtx, inputs: list[Tensor], raw: tuple[Any, ...]) -> list[Any]:
    """Make ``ctx`` the node of the outputs."""
    for tensor in ctx._dirty_tensors:
        if not _among(tensor, raw):
            raise RuntimeError(
                "Some elements marked as dirty during the forward method were not returned as "
                "output. The inputs that are modified inplace must all be outputs of the Function."
            )
        tensor._storage.version += 1
    recording, outputs = any(ctx._edges), list(raw)
    looks: list[Any] = []
    ctx._arity = len(raw)
    for index, output in enumerate(raw):
        if not isinstance(output, Tensor):
            looks.append(None)
            continue
        differentiable = output.dtype._differentiable and not _among(
            output, ctx._non_differentiable
        )
        looks.append((output._array.shape, output.dtype, output.device, differentiable))
        if _among(output, ctx._dirty_tensors):
            if recording and differentiable:
                check_writable(ctx._function_class.__name__, output, True)
                rebase(output, ctx._declare_output(index, output))
            elif recording and output.requires_grad:
                check_writable(ctx._function_class.__name__, output, True)
                if output._is_view():
                    output.copy_(output.detach())  # the base has no history there now
                else:
                    output.detach_()
            continue
        if not (recording and differentiable):
            if output.requires_grad or _among(output, inputs):
                outputs[index] = output.detach()
            continue
        # A history that the tensor has already must stay as it is.
        if output._requires_grad or _among(output, inputs):
            with no_grad():
                output = outputs[index] = output._alias()
        elif output._edge is not None and output._edge.node is not ctx:
            output = outputs[index] = alias(output)
        output._edge = ctx._declare_output(index, output)
        if output._view is not None:
            output._view.version = output._storage.version
            output._view.forbid(Ban.CUSTOM_FUNCTION)
    ctx._output_descriptions = looks
    return outputs


def _as_saved(
    ctx: FunctionCtx, tensor: Tensor, inputs: list[Tensor], raw: tuple[Any, ...], outputs: list[Any]
) -> tuple[Tensor, int | None]:
    """The tensor to save, and which output of ``ctx`` it is, if any."""
    if _among(tensor, ctx._dirty_tensors) or not _among(tensor, inputs):
        for index, (returned, looks) in enumerate(zip(raw, ctx._output_descriptions, strict=True)):
            if returned is tensor and looks is not None and looks[3]:
                return outputs[index], index
    return tensor, None


def _push_tangents(
    ctx: FunctionCtx, level: Level, args: tuple[Any, ...], tangents: Grads, outputs: list[Any]
) -> None:
    def given(value: Any, tangent: Tensor | None) -> Tensor | None:
        if tangent is not None:
            # jvp must change the tangent of a dirty input in place, and others may share it.
            return tangent.clone() if _among(value, ctx._dirty_tensors) else tangent
        wanted = (
            ctx._materialize_grads and isinstance(value, Tensor) and value.dtype._differentiable
        )
        return value.new_zeros(value.shape) if wanted else None

    def jvp() -> Any:
        return ctx._function_class.jvp(ctx, *map(given, args, tangents))

    ctx._in_jvp = True
    try:
        returned = local.state.replace(forward_ad=False).run(jvp)
    finally:
        ctx._in_jvp = False
    results = returned if isinstance(returned, tuple) else (returned,)
    name = ctx._function_class.__name__
    if len(results) != len(outputs):
        raise RuntimeError(
            f"{name}.jvp returned an invalid number of forward gradients (expected "
            f"{len(outputs)} but got {len(results)})"
        )
    for output, tangent, looks in zip(outputs, results, ctx._output_descriptions, strict=True):
        if looks is None or not looks[3]:
            continue
        if tangent is not None and tangent.shape != output.shape:
            raise RuntimeError(
                f"{name}.jvp returned a tangent of shape {list(tangent.shape)} for an output of "
                f"shape {list(output.shape)}"
            )
        (level.overwrite if _among(output, ctx._dirty_tensors) else level.attach)(output, tangent)


class Error(Node):
    """Stands where a gradient has no gradient of its own."""

    def _backward(self, grads: Grads, edges: Edges) -> Grads:
        raise RuntimeError(
            "trying to differentiate twice a function that was marked with @once_differentiable"
        )


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Run a ``backward`` with grad disabled, and make differentiating its results an error."""

    @functools.wraps(fn)
    def backward(ctx: Any, *grads: Any) -> Any:
        with no_grad():
            returned = fn(ctx, *grads)
        if not local.state.grad_enabled:
            return returned
        # The results depend on the gradients and on the inputs: all routes must meet the error.
        edges = [gradient_edge(each) for each in grads if isinstance(each, Tensor)]
        results = list(returned) if isinstance(returned, tuple) else [returned]
        node = Error([*edges, *getattr(ctx, "_edges", ())], next_sequence_nr(), len(results))
        for index, result in enumerate(results):
            if isinstance(result, Tensor) and result.dtype._differentiable:
                results[index] = result = alias(result)
                result._edge = node._declare_output(index, result)
        return tuple(results) if isinstance(returned, tuple) else results[0]

    return backward
