"""Copying a tensor: within a device, to another, to another dtype, or into existing memory."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from ..._backends import layout
from ..._backends.cpu import pointwise as on_cpu
from ..._backends.cpu.arrays import silent
from ..._backends.cuda import pointwise as on_cuda
from ..._backends.cuda import streams, transfer
from ..._backends.cuda.runtime import run_on
from ..._backends.types import Array, Shape
from ..._codegen.formula import IDENTITY
from ..._core import devices, dtypes
from ..._core.devices import CPU, Device, DeviceLike
from ..._core.dtypes import DType
from ..._core.primitive import InplacePrimitive
from ..._core.promotion import Operand, as_operand
from ..._core.state import refuse_replay
from ..._core.structured import tensor_primitive
from ..._core.tensor import Tensor, wrap
from ..checks import check_fill_value, check_tensors
from . import pinning
from .formats import contiguous_format, memory_format, preserve_format, strides_like

__all__ = ["clone"]


def _converted(array: Array, device: Device, dtype: DType, strides: Shape | None) -> Array:
    if device is not CPU:
        return run_on(device._index, on_cuda.converted, array, dtype._numpy, strides)
    task = IDENTITY, (array,), dtype._compute, dtype._numpy, array.shape, strides
    return silent().run(on_cpu.evaluate, *task)


@tensor_primitive()
def _clone(input: Tensor, strides: Shape | None) -> Tensor:
    return wrap(
        _converted(input._array, input._device, input._dtype, strides), input._dtype, input._device
    )


@_clone.gradient("input")
def _clone_gradient(grad: Tensor) -> Tensor:
    return grad


_clone.gradient_on_arrays()(_clone_gradient)


def clone(input: Tensor, *, memory_format: memory_format = preserve_format) -> Tensor:
    """A copy in memory of its own. Gradients flow through it."""
    check_tensors("clone", input)
    return _clone(input, strides_like(input, memory_format))


def contiguous(self: Tensor, memory_format: memory_format = contiguous_format) -> Tensor:
    """This tensor if it is contiguous, otherwise a contiguous copy."""
    return self if self.is_contiguous(memory_format) else clone(self, memory_format=memory_format)


def _hold_sender(source: Device, target: Device) -> None:
    """After a kernel that ends a copy between GPUs. In PyTorch the sender's stream covers it."""
    if source is not target and source is not CPU and target is not CPU:
        transfer.hold_sender(source._index, target._index)


def _await_upload(source: Device, target: Device, non_blocking: bool) -> None:
    if source is CPU and target is not CPU and not non_blocking:
        transfer.await_upload(target._index)


@tensor_primitive()
def _to_copy(input: Tensor, dtype: DType, device: Device, strides: Shape | None) -> Tensor:
    array, source = input._array, input._device
    if device is not source:
        if source is CPU:
            array = transfer.upload(array, device._index)
        elif device is CPU:
            array = transfer.download(array)
        else:
            array = transfer.between_devices(array, source._index, device._index)
    if device is source or dtype is not input._dtype or strides is not None:
        array = _converted(array, device, dtype, strides)
        _hold_sender(source, device)
    return wrap(array, dtype, device)


_clone.can_rehearse = _to_copy.can_rehearse = True  # a rehearsal has only one device


@_to_copy.gradient("input")
def _to_copy_gradient(grad: Tensor, input_dtype: DType, input_device: Device) -> Tensor:
    if grad._dtype.is_complex and not input_dtype.is_complex:
        grad = grad.real
    return (
        to(grad, input_dtype)
        if grad._device is input_device
        else to(grad, input_device, input_dtype, non_blocking=True)
    )


def _given_once(name: str, positional: Any, keyword: Any, read: Callable[[Any], object]) -> Any:
    if positional is None:
        return keyword
    if keyword is not None and read(keyword) != read(positional):
        raise TypeError(f"to() got two values for {name}: {positional} and {keyword}")
    return positional


def parse_destination(
    args: tuple[Any, ...], device: DeviceLike | None, dtype: DType | None
) -> tuple[DeviceLike | None, DType | None, tuple[bool, ...]]:
    """The device, the dtype and the trailing flags in the arguments of ``to``."""
    rest = list(args)
    own_device = own_dtype = None
    if rest and isinstance(rest[0], Tensor):
        own_device, own_dtype = rest[0].device, rest.pop(0).dtype
    else:
        if (
            rest
            and isinstance(rest[0], Device | str | int | None)
            and not isinstance(rest[0], bool)
        ):
            own_device = rest.pop(0)
        if rest and not isinstance(rest[0], bool):
            own_dtype = rest.pop(0)
    if len(rest) > 2 or not all(isinstance(flag, bool) for flag in rest):
        raise TypeError(f"to() expects a device, a dtype or a tensor, then flags; got {args}")
    device = _given_once("device", own_device, device, devices.resolve)
    dtype = _given_once("dtype", own_dtype, dtype, dtypes.as_dtype)
    return device, dtype if dtype is None else dtypes.as_dtype(dtype), tuple(rest)


def _warn_if_dropping_imaginary(source: DType, target: DType) -> None:
    if source.is_complex and not target.is_complex and target is not dtypes.bool_:
        warnings.warn("Casting complex values to real discards the imaginary part", stacklevel=3)


def to(
    self: Tensor,
    *args: Any,
    device: DeviceLike | None = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: memory_format = preserve_format,
) -> Tensor:
    """This tensor with another device or dtype, or with those of another tensor.

    It is returned as it is if nothing changes, unless ``copy`` is set. ``non_blocking`` permits
    a copy to a GPU to finish later, so other streams must wait for the current one to use it.

    >>> torch.ones(2).to(torch.float64)
    tensor([1., 1.], dtype=autograd_gpu.float64)
    """
    is_cast = len(args) == 1 and type(args[0]) is DType and device is None and dtype is None
    if is_cast and not copy and memory_format is preserve_format:  # as autocast asks for each op
        if args[0] is self._dtype:
            return self
        if not self._dtype.is_complex:
            return _to_copy(self, args[0], self._device, strides_like(self, memory_format))
    device, dtype, flags = parse_destination(args, device, dtype)
    target, dtype = devices.resolve(device, self._device), dtype or self._dtype
    unchanged = (
        target is self._device and dtype is self._dtype and not (copy or flags[1:] == (True,))
    )
    if unchanged and (memory_format is preserve_format or self.is_contiguous(memory_format)):
        return self
    _warn_if_dropping_imaginary(self._dtype, dtype)
    result = _to_copy(self, dtype, target, strides_like(self, memory_format))
    _await_upload(self._device, target, non_blocking or flags[:1] == (True,))
    return result


def cpu(self: Tensor, memory_format: memory_format = preserve_format) -> Tensor:
    """``to("cpu")``."""
    return to(self, CPU, memory_format=memory_format)


def cuda(
    self: Tensor,
    device: DeviceLike | None = None,
    non_blocking: bool = False,
    memory_format: memory_format = preserve_format,
) -> Tensor:
    """``to(device)``, by default the current GPU."""
    target = Device("cuda" if device is None else device)
    if target.type != "cuda":
        raise RuntimeError(f"Invalid device, must be cuda device, not {target}")
    return to(self, target, non_blocking=non_blocking, memory_format=memory_format)


def type_as(self: Tensor, other: Tensor) -> Tensor:
    """``to(other)``."""
    return to(self, other)


def _cast_method(dtype: DType) -> Callable[..., Tensor]:
    def cast(self: Tensor, *, memory_format: memory_format = preserve_format) -> Tensor:
        return to(self, dtype, memory_format=memory_format)

    cast.__doc__ = f"``to({dtype._name})``."
    return cast


def _write(input: Tensor, src: Operand) -> Tensor:
    task = (
        input._array,
        IDENTITY,
        (src._array if isinstance(src, Tensor) else src,),
        input._dtype._compute,
    )
    if input._device is CPU:
        silent().run(on_cpu.evaluate_into, *task)
    else:
        run_on(input._device._index, on_cuda.evaluate_into, *task)
    return input


_copy = InplacePrimitive("copy_", _write, ("input", "src"), node="CopyBackwards")


@_copy.gradient("input")
def _overwritten_gradient(grad: Tensor) -> Tensor:
    return grad.new_zeros(grad.shape)


_copy.gradient("src")(_clone_gradient)


def copy_(self: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Overwrite this tensor with ``src``, which is broadcast, cast and moved as needed."""
    src = as_operand("copy_", src)
    if isinstance(src, Tensor):
        if not layout.broadcasts_to(src._array.shape, self._array.shape):
            shape = layout.broadcast_shapes("copy_", [self._array.shape, src._array.shape])
            raise RuntimeError(
                f"copy_: output with shape {list(self.shape)} doesn't match the broadcast shape"
                f" {list(shape)}"
            )
        _warn_if_dropping_imaginary(src._dtype, self._dtype)
        if src._device is not self._device:
            _copy(self, _to_copy(src, src._dtype, self._device, strides_like(src, preserve_format)))
            _hold_sender(src._device, self._device)
            _await_upload(src._device, self._device, non_blocking)
            return self
    return _copy(self, src)


def _without_repeats(target: Tensor) -> Tensor:
    """An expanded tensor can be filled, since all that share a place get the same value."""
    array = target._array
    if array.flags.c_contiguous or not layout.is_expanded(array.shape, array.strides):
        return target
    return target[tuple([slice(None if stride else 1) for stride in array.strides])]


def fill_(self: Tensor, value: Operand) -> Tensor:
    """Set every element to ``value``."""
    value = as_operand("fill_", value)
    if not isinstance(value, Tensor):
        check_fill_value("fill_", value, self._dtype)
    elif value.ndim:
        raise RuntimeError(
            f"fill_ only supports 0-dimension value tensor but got tensor with {value.ndim}"
            " dimensions."
        )
    copy_(_without_repeats(self), value, non_blocking=True)
    return self


def zero_(self: Tensor) -> Tensor:
    """Set every element to zero."""
    _copy(_without_repeats(self), 0)
    return self


def record_stream(self: Tensor, stream: Any) -> None:
    """Keep this tensor's memory from being reused until the ``cuda.Stream`` is done with it.

    Call it when a tensor is used on another stream than the one on which it was made.
    """
    if not hasattr(stream, "_stream"):
        raise streams.not_ours("record_stream", stream)
    if stream.device is not self._device:
        raise devices.mismatch("record_stream", self._device, stream.device)
    refuse_replay("it orders streams")
    self._storage.lend(stream._stream)


class Methods(pinning.Methods):
    record_stream = record_stream
    clone, contiguous, to, cpu, cuda, type_as = clone, contiguous, to, cpu, cuda, type_as
    copy_, fill_, zero_ = copy_, fill_, zero_
    half, bfloat16 = _cast_method(dtypes.float16), _cast_method(dtypes.bfloat16)
    float, double = _cast_method(dtypes.float32), _cast_method(dtypes.float64)
    cfloat, cdouble = _cast_method(dtypes.complex64), _cast_method(dtypes.complex128)
    bool, byte, char = (
        _cast_method(dtypes.bool_),
        _cast_method(dtypes.uint8),
        _cast_method(dtypes.int8),
    )
    short, int, long = (
        _cast_method(dtypes.int16),
        _cast_method(dtypes.int32),
        _cast_method(dtypes.int64),
    )
