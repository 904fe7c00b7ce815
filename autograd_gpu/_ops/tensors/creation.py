"""Making tensors: from Python or NumPy data, or filled by a rule."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from ..._backends import layout
from ..._backends.cpu import arrays
from ..._backends.cuda import assembly, memory, transfer
from ..._backends.cuda import pointwise as on_cuda
from ..._backends.cuda.runtime import run_on
from ..._backends.layout import Geometry
from ..._backends.types import Array, ArrayType, Number, Shape, as_scalar
from ..._core import devices, dtypes
from ..._core.devices import CPU, Device, DeviceLike
from ..._core.dtypes import DType
from ..._core.promotion import Operand, as_operand
from ..._core.state import local
from ..._core.storage import Storage
from ..._core.structured import primitive, tensor_primitive
from ..._core.tensor import Tensor, assemble, restride, wrap
from ..checks import Ints, check_fill_value, check_tensors, new_shape
from ..spellings import one_spelling
from . import introspection
from .formats import contiguous_format, memory_format, preserve_format, strides_for, strides_like
from .gpu_arrays import from_gpu_array, is_gpu_array, warn_if_sharing_read_only

__all__ = [
    "arange",
    "as_tensor",
    "empty",
    "empty_like",
    "empty_strided",
    "from_numpy",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "tensor",
    "zeros",
    "zeros_like",
]


class Options(TypedDict, total=False):
    """The keyword arguments that every factory takes."""

    dtype: DType | None
    device: DeviceLike | None
    requires_grad: bool
    layout: introspection.layout | None
    pin_memory: bool


def read_options(
    name: str, options: Options, dtype: DType | None = None, device: Device = CPU
) -> tuple[DType, Device, bool]:
    """The dtype, device and ``requires_grad`` of a new tensor, given defaults for the first two."""
    for key in options.keys() - Options.__optional_keys__:
        raise TypeError(f"{name}() got an unexpected keyword argument {key!r}")
    if options.get("layout") not in (None, introspection.strided):
        raise TypeError(f"{name}(): layout must be strided, not {options['layout']!r}")
    if options.get("pin_memory"):
        raise NotImplementedError(f"{name}(): call pin_memory() on the result instead")
    return (
        dtypes.as_dtype(options.get("dtype"), dtype),
        devices.resolve(options.get("device"), device),
        options.get("requires_grad", False),
    )


def leaf(tensor: Tensor, requires_grad: bool) -> Tensor:
    return tensor.requires_grad_(requires_grad) if requires_grad else tensor


def options_like(name: str, model: Tensor, options: Options) -> Options:
    check_tensors(name, model)
    dtype, device, requires_grad = read_options(name, options, model._dtype, model._device)
    return {"dtype": dtype, "device": device, "requires_grad": requires_grad}


@tensor_primitive()
def constant(array: Array, device: Device) -> Tensor:
    """A copy of a NumPy array, for use on the current stream. The host never waits for it."""
    data = (
        np.array(array, order="C")
        if device is CPU
        else transfer.upload(array, device._index, is_constant=True)
    )
    return wrap(data, dtypes.BY_ARRAY_TYPE[array.dtype], device)


def _plain(data: Any, found: set[DType]) -> Any:
    """Nested data as lists of numbers, noting the dtype of each piece."""
    if isinstance(data, Tensor):
        found.add(data.dtype)
        return data.item() if data.numel() == 1 else _refuse_nested_tensor()
    if isinstance(data, np.ndarray | np.generic):
        found.add(dtypes.from_array_type(data.dtype))
        return arrays.widen(data)
    if isinstance(data, Number):
        found.add(dtypes.of_number(data))
        return data
    if isinstance(data, str | bytes) or not isinstance(data, Sequence):
        raise TypeError(f"tensor(): invalid data type {type(data).__name__!r}")
    types = set(map(type, data))
    if types <= {bool, int, float}:  # the usual case, without a call per element
        found.update(dtypes.of_number(kind()) for kind in types)
        return data
    return [_plain(item, found) for item in data]


def _refuse_nested_tensor() -> None:
    raise ValueError(
        "only one element tensors can be converted to Python scalars; use stack() to join tensors"
    )


def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """A new leaf with a copy of ``data``: a number, nested lists, an array or a tensor.

    >>> torch.tensor([[1, 2], [3, 4]]).sum()
    tensor(10)
    """
    if is_gpu_array(data):
        data = from_gpu_array(data, options.get("dtype"))
    if isinstance(data, Tensor):
        dtype, device, requires_grad = read_options("tensor", options, data.dtype, data.device)
        return leaf(data.detach().to(device, dtype, copy=True), requires_grad)
    found: set[DType] = set()
    if not (isinstance(data, np.ndarray) and options.get("dtype") and data.dtype.kind in "biufc"):
        data = _plain(data, found)
    inferred = functools.reduce(dtypes.promote_types, found) if found else None
    dtype, device, requires_grad = read_options("tensor", options, inferred)
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError("tensor(): expected sequences of equal length at each level") from None
    if array.dtype == object or (array.dtype == np.uint64 and dtype is dtypes.int64 and found):
        raise OverflowError("tensor(): an integer does not fit in 64 bits")
    if any(each.is_complex for each in found) and not dtype.is_complex:
        raise TypeError(f"tensor(): complex data cannot be converted to {dtype}")
    if array.size and dtype._kind is dtypes.Kind.INTEGER and not isinstance(data, np.ndarray):
        for extreme in (array.min(), array.max()):
            check_fill_value("tensor", extreme.item(), dtype)
    result = constant(arrays.silent().run(arrays.cast, array, dtype._numpy), device)
    if device is not CPU:
        transfer.await_upload(device._index)
    return leaf(result, requires_grad)


def from_numpy(ndarray: np.ndarray[Any, Any]) -> Tensor:
    """A CPU tensor that shares the memory of ``ndarray``."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected np.ndarray (got {type(ndarray).__name__})")
    dtype = dtypes.from_array_type(ndarray.dtype)
    if any(stride < 0 or stride % ndarray.itemsize for stride in ndarray.strides):
        raise ValueError(
            f"from_numpy: the array has strides {ndarray.strides}; at least one is negative or not "
            "a multiple of the element size. You can work around this with array.copy()."
        )
    if not ndarray.flags.writeable:
        warnings.warn(
            "The given NumPy array is not writable, so neither is the tensor.", stacklevel=2
        )
    # The view guards against a later change of shape; NumPy's would not keep `ndarray` alive.
    array = np.ndarray.view(ndarray, np.ndarray)
    buffer = arrays.spanned_memory(np.asarray(ndarray), layout.element_strides(array))
    wrapped = assemble(array, Storage(buffer, local.state.inference), 0, dtype, CPU)
    if local.state.tracer is not None:
        local.state.tracer.note_wrapped(wrapped)
    return wrapped


def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike | None = None) -> Tensor:
    """Like ``tensor``, but shares memory and keeps history when it can."""
    shareable = isinstance(data, np.ndarray) and data.dtype in dtypes.BY_ARRAY_TYPE
    if shareable and data.flags.writeable and min(data.strides, default=0) >= 0:
        data = from_numpy(data)
    elif is_gpu_array(data):
        result = from_gpu_array(data, dtype).to(device=device, dtype=dtype)
        warn_if_sharing_read_only(data, result)
        return result
    if isinstance(data, Tensor):
        return data.to(device=device, dtype=dtype)
    return tensor(data, dtype=dtype, device=device)


@tensor_primitive()
def _empty(shape: Shape, strides: Shape | None, dtype: DType, device: Device) -> Tensor:
    size = shape if strides is None else (layout.span(shape, strides),)
    if device is CPU:
        result = wrap(np.empty(size, dtype._numpy), dtype, device)
    else:
        result = wrap(run_on(device._index, memory.empty, size, dtype._numpy), dtype, device)
    return result if strides is None else restride(result, Geometry(shape, strides, 0))


def empty(
    *shape: Ints,
    size: Sequence[int] | None = None,
    memory_format: memory_format = contiguous_format,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor of the given shape whose memory is not initialised."""
    dtype, device, requires_grad = read_options("empty", options)
    sizes = new_shape("empty", one_spelling("empty", shape, size))
    return leaf(_empty(sizes, strides_for(sizes, memory_format), dtype, device), requires_grad)


def empty_strided(size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]) -> Tensor:
    """Like ``empty``, with the given strides."""
    dtype, device, requires_grad = read_options("empty_strided", options)
    shape, strides = new_shape("empty_strided", size), new_shape("empty_strided", stride)
    if len(shape) != len(strides):
        raise RuntimeError(
            f"empty_strided: {list(shape)} and strides {list(strides)} differ in length"
        )
    return leaf(_empty(shape, strides, dtype, device), requires_grad)


def empty_like(
    input: Tensor, *, memory_format: memory_format = preserve_format, **options: Unpack[Options]
) -> Tensor:
    """Like ``empty``, with the shape, and by default the dtype and device, of ``input``."""
    check_tensors("empty_like", input)
    dtype, device, requires_grad = read_options("empty_like", options, input.dtype, input.device)
    strides = strides_like(input, memory_format)
    return leaf(_empty(input._array.shape, strides, dtype, device), requires_grad)


@primitive(cuda=on_cuda.full, factory=True)
def _full(shape: Shape, value: Number, dtype: ArrayType) -> Array:
    return np.full(shape, as_scalar(value, dtype), dtype)


def full(size: Sequence[int], fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    """A tensor of the given shape filled with ``fill_value``, whose type is the default dtype."""
    value = as_operand("full", fill_value)
    value = value.item() if isinstance(value, Tensor) else value
    dtype, device, requires_grad = read_options("full", options, dtypes.of_number(value))
    check_fill_value("full", value, dtype)
    return leaf(_full(new_shape("full", (size,)), value, dtype, device), requires_grad)


def _filled(
    name: str, value: int, shape: tuple[Ints, ...], size: Sequence[int] | None, options: Options
) -> Tensor:
    dtype, device, requires_grad = read_options(name, options)
    return leaf(
        _full(new_shape(name, one_spelling(name, shape, size)), value, dtype, device), requires_grad
    )


def zeros(*shape: Ints, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of the given shape filled with zeros."""
    return _filled("zeros", 0, shape, size, options)


def ones(*shape: Ints, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of the given shape filled with ones."""
    return _filled("ones", 1, shape, size, options)


def full_like(
    input: Tensor,
    fill_value: Operand,
    *,
    memory_format: memory_format = preserve_format,
    **options: Unpack[Options],
) -> Tensor:
    """Like ``full``, with the shape, and by default the dtype and device, of ``input``."""
    options = options_like("full_like", input, options)
    if strides_like(input, memory_format) is None:
        return full(input.shape, fill_value, **options)
    requires_grad = options.pop("requires_grad")
    return leaf(
        empty_like(input, memory_format=memory_format, **options).fill_(fill_value), requires_grad
    )


def zeros_like(
    input: Tensor, *, memory_format: memory_format = preserve_format, **options: Unpack[Options]
) -> Tensor:
    """``full_like(input, 0)``."""
    return full_like(input, 0, memory_format=memory_format, **options)


def ones_like(
    input: Tensor, *, memory_format: memory_format = preserve_format, **options: Unpack[Options]
) -> Tensor:
    """``full_like(input, 1)``."""
    return full_like(input, 1, memory_format=memory_format, **options)


@primitive(cuda=assembly.arange, factory=True)
def _arange(count: int, start: float, step: float, dtype: ArrayType) -> Array:
    return arrays.narrow(start + np.arange(count) * step, dtype)


def arange(
    start: Operand | None = None,
    end: Operand | None = None,
    step: Operand = 1,
    **options: Unpack[Options],
) -> Tensor:
    """The numbers from ``start`` up to but not including ``end``; ``arange(n)`` starts at zero."""
    if end is None:
        start, end = None, start
    given: list[Any] = [
        as_operand("arange", each) for each in (0 if start is None else start, end, step)
    ]
    first, last, stride = (each.item() if isinstance(each, Tensor) else each for each in given)
    whole = all(isinstance(each, int) for each in (first, last, stride))
    dtype, device, requires_grad = read_options("arange", options, dtypes.int64 if whole else None)
    if dtype is dtypes.bool_ or dtype.is_complex:
        raise NotImplementedError(f"arange is not implemented for {dtype}")
    if not (stride if dtype.is_floating_point else int(stride)):
        raise RuntimeError(f"arange: step must be nonzero in {dtype}, got {stride}")
    if not (math.isfinite(first) and math.isfinite(last)):
        raise RuntimeError(f"arange: unsupported range: {first} -> {last}")
    if (last - first) * stride < 0:
        raise RuntimeError(
            f"arange: upper bound {last} and lower bound {first} inconsistent with step sign"
        )
    count = -((first - last) // stride) if whole else math.ceil((last - first) / stride)
    if not dtype._differentiable:
        first, stride = int(first), int(stride)
    return leaf(_arange(count, first, stride, dtype, device), requires_grad)


def new_empty(
    self: Tensor, *shape: Ints, size: Sequence[int] | None = None, **options: Unpack[Options]
) -> Tensor:
    """Like ``empty``, by default with this tensor's dtype and device."""
    return empty(*shape, size=size, **options_like("new_empty", self, options))


def new_empty_strided(
    self: Tensor, size: Sequence[int], stride: Sequence[int], **options: Unpack[Options]
) -> Tensor:
    """Like ``empty_strided``, by default with this tensor's dtype and device."""
    return empty_strided(size, stride, **options_like("new_empty_strided", self, options))


def new_zeros(
    self: Tensor, *shape: Ints, size: Sequence[int] | None = None, **options: Unpack[Options]
) -> Tensor:
    """Like ``zeros``, by default with this tensor's dtype and device."""
    return zeros(*shape, size=size, **options_like("new_zeros", self, options))


def new_ones(
    self: Tensor, *shape: Ints, size: Sequence[int] | None = None, **options: Unpack[Options]
) -> Tensor:
    """Like ``ones``, by default with this tensor's dtype and device."""
    return ones(*shape, size=size, **options_like("new_ones", self, options))


def new_full(
    self: Tensor, size: Sequence[int], fill_value: Operand, **options: Unpack[Options]
) -> Tensor:
    """Like ``full``, by default with this tensor's dtype and device."""
    return full(size, fill_value, **options_like("new_full", self, options))


def new_tensor(self: Tensor, data: Any, **options: Unpack[Options]) -> Tensor:
    """Like ``tensor``, by default with this tensor's dtype and device."""
    return tensor(data, **options_like("new_tensor", self, options))


class Methods:
    _full = _full
    new_empty, new_empty_strided, new_tensor = new_empty, new_empty_strided, new_tensor
    new_zeros, new_ones, new_full = new_zeros, new_ones, new_full
