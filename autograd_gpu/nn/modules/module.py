"""The base class of all layers and models."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Self

from ..._core import dtypes
from ..._core.devices import DeviceLike
from ..._core.dtypes import DType
from ..._core.modes import no_grad
from ..._core.tensor import Tensor
from ..._ops.optimizers.gradients import zero_grads
from ..._ops.tensors import formats
from ..._ops.tensors.constructors import TensorType
from ..._ops.tensors.copies import parse_destination
from ..._ops.tensors.creation import empty_like
from ._calling import Calling, register_module_forward_hook, register_module_forward_pre_hook
from ._state_dict import StateDict

__all__ = ["Module", "register_module_forward_hook", "register_module_forward_pre_hook"]


def _convert_parameter(parameter: Tensor, convert: Callable[[Tensor], Tensor]) -> None:
    """Keep the objects, so that optimizers and tied modules see the change."""
    for tensor in (parameter, parameter.grad):
        if tensor is not None and (converted := convert(tensor)) is not tensor:
            tensor.data = converted


class Module(Calling, StateDict):
    """Subclass it, assign parameters and other modules to attributes, and define ``forward``.

    >>> class Scale(nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.factor = nn.Parameter(torch.tensor(2.0))
    ...
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale()(torch.ones(2)).tolist()
    [2.0, 2.0]
    """

    training: bool

    def __setstate__(self, state: Any) -> None:
        """What pickle does by default. Subclasses that upgrade an old state call it."""
        if (of_a_mixin := getattr(super(), "__setstate__", None)) is not None:
            of_a_mixin(state)
            return
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(attributes)
        for name, value in slots.items():
            setattr(self, name, value)

    def __init__(self) -> None:
        super().__init__()
        self.training = True

    def train(self, mode: bool = True) -> Self:
        """Set ``training`` here and in all descendants. Dropout and batch norm depend on it."""
        if not isinstance(mode, bool):
            raise ValueError(f"training mode is expected to be boolean, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """``train(False)``."""
        return self.train(False)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call ``fn`` on each descendant, children before parents, and on this module."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze all parameters."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradient of each parameter, or fill it with zeros."""
        if not set_to_none:
            zero_grads(each.grad for each in self.parameters())
            return
        for parameter in self.parameters():
            parameter.grad = None

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for parameter in self.parameters(recurse=False):
                _convert_parameter(parameter, fn)
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(
        self,
        *args: Any,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
        memory_format: formats.memory_format = formats.preserve_format,
    ) -> Self:
        """Move or cast the parameters and buffers in place. Integer tensors keep their dtype."""
        device, dtype, flags = parse_destination(args, device, dtype)
        if len(flags) > 1:
            raise RuntimeError("Module.to() does not accept the copy argument")
        if dtype is not None and not dtype._differentiable:
            raise TypeError(
                "nn.Module.to only accepts floating point or complex dtypes, but got desired"
                f" dtype={dtype}"
            )

        def convert(tensor: Tensor) -> Tensor:
            fits = formats.RANKS.get(memory_format, tensor.ndim) == tensor.ndim
            return tensor.to(
                device=device,
                dtype=dtype if tensor.dtype._differentiable else None,
                non_blocking=non_blocking or any(flags),
                memory_format=memory_format if fits else formats.preserve_format,
            )

        return self._apply(convert)

    def to_empty(self, *, device: DeviceLike | None, recurse: bool = True) -> Self:
        """Give the parameters and buffers new memory on ``device``, without their values."""
        return self._apply(lambda tensor: empty_like(tensor, device=device), recurse)

    def cpu(self) -> Self:
        """``to("cpu")``."""
        return self._apply(lambda tensor: tensor.cpu())

    def cuda(self, device: DeviceLike | None = None) -> Self:
        """``to(device)``, by default the current GPU."""
        return self._apply(lambda tensor: tensor.cuda(device))

    def type(self, dst_type: DType | TensorType | str) -> Self:
        """Cast all parameters and buffers, integer ones too."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def _cast_floats(self, dtype: DType) -> Self:
        return self._apply(lambda each: each.to(dtype) if each.is_floating_point() else each)

    def float(self) -> Self:
        """Cast the floating-point parameters and buffers to float32."""
        return self._cast_floats(dtypes.float32)

    def double(self) -> Self:
        """Cast the floating-point parameters and buffers to float64."""
        return self._cast_floats(dtypes.float64)

    def half(self) -> Self:
        """Cast the floating-point parameters and buffers to float16."""
        return self._cast_floats(dtypes.float16)

    def bfloat16(self) -> Self:
        """Cast the floating-point parameters and buffers to bfloat16."""
        return self._cast_floats(dtypes.bfloat16)

    def extra_repr(self) -> str:
        """Override this to print the module's settings."""
        return ""

    def _child_lines(self) -> Iterable[str]:
        return (f"({name}): {child!r}" for name, child in self._modules.items())

    def __repr__(self) -> str:
        settings, children = self.extra_repr(), list(self._child_lines())
        if not children and "\n" not in settings:
            return f"{self._get_name()}({settings})"
        body = "\n".join([settings, *children] if settings else children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"


def changed_settings(module: Module, **defaults: object) -> str:
    """For ``extra_repr``: ``, name=value`` for each attribute that differs from its default."""
    values = {name: getattr(module, name) for name in defaults}
    return "".join(f", {name}={value}" for name, value in values.items() if value != defaults[name])
