"""An operator that a user defined: its kernels, and the choice between them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._core.primitive import Primitive, tensors_in
from .._core.record import RecordScope, recorded
from .._core.state import local
from .._core.tensor import Tensor
from ..autograd.function import Function
from .fallback import call_without_autograd_kernel
from .schema import Schema

Kernel = Callable[..., Any]
IMPLICIT, EXPLICIT = "CompositeImplicitAutograd", "CompositeExplicitAutograd"
KEYS = ("CPU", "CUDA", "Autograd", "AutogradCPU", "AutogradCUDA", IMPLICIT, EXPLICIT)


class _KernelCall(Primitive[Any]):
    """Shows interceptors a kernel as one op."""

    is_foreign = True

    def __init__(self, operator: Operator) -> None:
        schema = operator._schema
        super().__init__(
            operator.name(), self._run, tuple(schema.signature.parameters), writes=schema.writes
        )
        self.operator = operator

    def _run(self, *values: Any) -> Any:
        kernel = self.operator._device_kernel(tensors_in(values))
        state = local.state.replace(
            grad_enabled=False, forward_ad=False, interceptors=(), tracer=None
        )
        return state.run(self.operator._schema.call, kernel, values)


class Operator:
    """One overload of an operator, such as ``ops.my_library.scale.default``."""

    def __init__(self, namespace: str, schema: Schema, needs_autograd: bool = False) -> None:
        self.namespace = namespace
        self._schema = schema
        self._needs_autograd = needs_autograd  # whatever the fallback mode
        self._kernels: dict[str, Kernel] = {}
        self._primitive = _KernelCall(self)

    def name(self) -> str:
        overload = "" if self._schema.overload == "default" else f".{self._schema.overload}"
        return f"{self.namespace}::{self._schema.name}{overload}"

    def __repr__(self) -> str:
        return f"{self.namespace}.{self._schema.name}.{self._schema.overload}"

    def _register(self, key: str, kernel: Kernel, replace: bool = False) -> None:
        if key not in KEYS:
            raise ValueError(f"{self.name()}: unknown dispatch key {key!r}; expected one of {KEYS}")
        if not callable(kernel):
            raise TypeError(
                f"{self.name()}: a kernel must be callable, not {type(kernel).__name__}"
            )
        if key in self._kernels and not replace:
            raise RuntimeError(
                f"There's already a kernel registered for {self.name()} and the dispatch key {key}"
            )
        self._kernels[key] = kernel

    def _find(self, tensors: list[Tensor], prefix: str, otherwise: str) -> Kernel | None:
        device = "CUDA" if any(each.is_cuda for each in tensors) else "CPU"
        return self._kernels.get(prefix + device) or self._kernels.get(otherwise)

    def _device_kernel(self, tensors: list[Tensor]) -> Kernel:
        kernel = self._find(tensors, "", EXPLICIT) or self._kernels.get(IMPLICIT)
        if kernel is None:
            devices = sorted({each.device.type for each in tensors})
            raise NotImplementedError(
                f"Could not run '{self.name()}' with arguments on {devices}: it only has kernels "
                f"for {sorted(self._kernels)}"
            )
        return kernel

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            values = self._schema.bind(args, kwargs)
        except TypeError as error:
            raise RuntimeError(f"{self.name()}(): {error}") from None
        return self._dispatch(values)

    def _dispatch(self, values: tuple[Any, ...]) -> Any:
        tensors, state = tensors_in(values), local.state
        recording = state.grad_enabled and any(each.requires_grad for each in tensors)
        has_tangent = state.duals is not None and any(
            state.duals.tangent(each) is not None for each in tensors
        )
        on_device = self._find(tensors, "", EXPLICIT)
        differentiable = self._find(tensors, "Autograd", "Autograd")
        # Called again in its Function's forward, where grad is off, it reaches the device kernel.
        if differentiable and (
            recording or has_tangent or not (on_device or IMPLICIT in self._kernels)
        ):
            return self._call(differentiable, values)
        if on_device is None:
            return self._call(self._device_kernel(tensors), values)
        if has_tangent:
            raise NotImplementedError(
                f"{self.name()} has no autograd kernel, so no forward-mode derivative"
            )
        if not recording:
            return self._primitive(*values)
        call = (
            self._primitive if self._needs_autograd else lambda *each: self._call(on_device, each)
        )
        written = tensors_in([values[position] for position in self._primitive.writes])
        run = functools.partial(call, *values)
        return call_without_autograd_kernel(
            self.name(), run, tensors, written, self._needs_autograd
        )

    def _call(self, kernel: Kernel, values: tuple[Any, ...]) -> Any:
        return recorded(
            self.name(), RecordScope.FUNCTION, -1, values, self._schema.call, kernel, values
        )

    def _register_autograd(self, backward: Kernel, setup_context: Kernel | None) -> None:
        if self._schema.writes:
            raise RuntimeError(
                f"Cannot register autograd formula for non-functional operator {self.name()}, "
                f"which changes {list(self._schema.writes)}"
            )
        self._register("Autograd", _autograd_kernel(self, backward, setup_context), replace=True)


def _flatten(values: Any) -> tuple[list[Any], list[int | None]]:
    """A Function sees only tensors at the top level, so lists of them are spread out."""
    is_list = [isinstance(each, list | tuple) and bool(tensors_in(each)) for each in values]
    flat = [
        item
        for each, spread in zip(values, is_list, strict=True)
        for item in (each if spread else [each])
    ]
    return flat, [
        len(each) if spread else None for each, spread in zip(values, is_list, strict=True)
    ]


def _regroup(flat: Any, lengths: list[int | None]) -> tuple[Any, ...]:
    items = iter(flat)
    return tuple(
        next(items) if count is None else [next(items) for _ in range(count)] for count in lengths
    )


def _autograd_kernel(operator: Operator, backward: Kernel, setup_context: Kernel | None) -> Kernel:
    def forward(ctx: Any, layout: dict[str, Any], *flat: Any) -> Any:
        args = _regroup(flat, layout["inputs"])
        ctx.needs_input_grad, ctx._layout = (
            _regroup(ctx.needs_input_grad[1:], layout["inputs"]),
            layout,
        )
        output = operator._primitive(*args, *layout["named"].values())
        if setup_context is not None:
            named = {"keyword_only_inputs": layout["named"]} if layout["named"] else {}
            setup_context(ctx=ctx, inputs=args, output=output, **named)
        layout["is_tuple"] = isinstance(output, tuple)
        results, layout["outputs"] = _flatten(output if layout["is_tuple"] else (output,))
        return tuple(results)

    def pull_back(ctx: Any, *grads: Any) -> Any:
        lengths = ctx._layout["inputs"]
        returned = backward(ctx, *_regroup(grads, ctx._layout["outputs"]))
        given = returned if isinstance(returned, tuple) else (returned,)
        if len(given) != len(lengths):
            raise RuntimeError(
                f"the backward of {operator.name()} returned an incorrect number of gradients "
                f"(expected {len(lengths)}, got {len(given)})"
            )
        pairs = zip(given, lengths, strict=True)
        return None, *[
            item
            for each, count in pairs
            for item in ([each] if count is None else each or [None] * count)
        ]

    members = {"forward": staticmethod(forward), "backward": staticmethod(pull_back)}
    function: Any = type(f"{operator.namespace}_{operator._schema.name}", (Function,), members)

    def kernel(*args: Any, **named: Any) -> Any:
        if tensors_in(list(named.values())):
            raise NotImplementedError(
                f"{operator.name()}: keyword-only tensors cannot get a gradient"
            )
        flat, lengths = _flatten(args)
        layout: dict[str, Any] = {"inputs": lengths, "named": named}
        results = _regroup(function.apply(layout, *flat), layout["outputs"])
        return results if layout["is_tuple"] else results[0]

    return kernel
