"""Declaring primitives from functions on arrays, and views from functions on geometry."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from .._backends.cpu.arrays import silent
from .._backends.cuda.memory import view_in_bytes
from .._backends.cuda.recipes import is_planned_once
from .._backends.cuda.runtime import run_on
from .._backends.layout import Geometry, contiguous_strides
from .._backends.types import Array, Shape
from . import devices
from .devices import CPU, Device
from .dtypes import BY_ARRAY_TYPE, DType
from .primitive import Compute, InplacePrimitive, Primitive, ViewPrimitive
from .tensor import Tensor, assemble, restride, wrap

OnArrays = Callable[..., Any]
Tensors = tuple[Tensor, ...]
_LONGEST_REMEMBERED = (
    4096  # a longer dimension may be cut into more pieces than a cache should hold
)


def _signature(function: Callable[..., Any]) -> tuple[str, tuple[str, ...]]:
    return function.__name__.lstrip("_"), tuple(inspect.signature(function).parameters)


def _unwrap(name: str, args: Sequence[Any]) -> tuple[list[Any], Device]:
    """Arrays for tensors and NumPy's types for dtypes, and the one device that they are on."""
    device, raw = None, []
    for value in args:
        if isinstance(value, Tensor):
            if value._device is not device:
                if device is not None:
                    raise devices.mismatch(name, device, value._device)
                device = value._device
            value = value._array
        elif type(value) is list and value:
            value, own = _unwrap(name, value)
            if device is not None and own is not device:
                raise devices.mismatch(name, device, own)
            device = own
        elif type(value) is DType:
            value = value._numpy
        raw.append(value)
    return raw, device or CPU


def _adopt(array: Array, device: Device) -> Tensor:
    if device is CPU and not (type(array) is np.ndarray and array.flags.c_contiguous):
        array = np.array(array, order="C")  # NumPy hands out scalars, and strides of its choosing
    return wrap(array, BY_ARRAY_TYPE[array.dtype], device)


def _dispatcher(name: str, cpu: OnArrays, cuda: OnArrays, factory: bool) -> Compute:
    def compute(*args: Any) -> Any:
        raw, device = _unwrap(name, args)
        if factory:
            device = raw.pop()
        result = silent().run(cpu, *raw) if device is CPU else run_on(device._index, cuda, *raw)
        if type(result) is tuple:
            return tuple([_adopt(array, device) for array in result])
        return None if result is None else _adopt(result, device)

    return compute


@overload
def primitive(
    *, cuda: OnArrays, writes: tuple[str, ...] = (), factory: bool = False, node: str | None = None
) -> Callable[[OnArrays], Primitive[Tensor]]: ...
@overload
def primitive(
    *,
    cuda: OnArrays,
    results: tuple[str, ...],
    differentiable: int = 1,
    writes: tuple[str, ...] = (),
    node: str | None = None,
) -> Callable[[OnArrays], Primitive[Tensors]]: ...
def primitive(
    *, cuda: OnArrays, factory: bool = False, **options: Any
) -> Callable[[OnArrays], Primitive[Any]]:
    """Make a primitive of a function on NumPy arrays and its twin ``cuda`` on CuPy arrays.

    Both must return new arrays. The primitive is called with tensors, and with a device after
    them if it is a ``factory``. It checks no shapes: the public function in front of it does.
    """

    def declare(cpu: OnArrays) -> Primitive[Any]:
        name, parameters = _signature(cpu)
        parameters += ("device",) * factory
        compute = _dispatcher(name, cpu, cuda, factory)
        op: Primitive[Any] = Primitive(name, compute, parameters, **options)
        op.can_rehearse = is_planned_once(cuda)
        return op

    return declare


@overload
def gpu_primitive(
    name: str, *, writes: tuple[str, ...] = (), node: str | None = None
) -> Callable[[OnArrays], Primitive[Tensor]]: ...
@overload
def gpu_primitive(
    name: str, *, results: tuple[str, ...], node: str | None = None
) -> Callable[[OnArrays], Primitive[Tensors]]: ...
def gpu_primitive(name: str, **options: Any) -> Callable[[OnArrays], Primitive[Any]]:
    """Make a primitive for CUDA tensors alone, of a function that keeps to Note [Planned once].

    It does in one pass what other primitives do in several, so those are its reference. It may
    share the ``name`` of the one that it stands in for, unless the compiler lowers that name.
    """

    def declare(cuda: OnArrays) -> Primitive[Any]:
        compute = _dispatcher(name, cuda, cuda, False)
        op: Primitive[Any] = Primitive(name, compute, _signature(cuda)[1], **options)
        op.can_rehearse = True
        return op

    return declare


def inplace_primitive(
    *, cuda: OnArrays, node: str | None = None
) -> Callable[[OnArrays], InplacePrimitive]:
    """Like ``primitive``, for functions that change their first argument and return nothing."""

    def declare(cpu: OnArrays) -> InplacePrimitive:
        name, parameters = _signature(cpu)
        return InplacePrimitive(name, _dispatcher(name, cpu, cuda, False), parameters, node=node)

    return declare


def tensor_primitive(
    *, node: str | None = None, views: bool = False
) -> Callable[[Compute], Primitive[Tensor]]:
    """Make a primitive of a function on tensors that calls the backends itself, never an op."""

    def declare(compute: Compute) -> Primitive[Tensor]:
        name, parameters = _signature(compute)
        return (ViewPrimitive if views else Primitive)(name, compute, parameters, node=node)

    return declare


# A result of a view op: its shape, its strides in elements and in bytes, and its offset's change.
_Place = tuple[Shape, Shape, Shape, int]


def _at_origin(shape: Shape, in_bytes: Shape, itemsize: int) -> Geometry:
    strides = contiguous_strides(shape) if 0 in shape else [step // itemsize for step in in_bytes]
    return Geometry(shape, tuple(strides), 0)


def _place(geometry: Geometry, itemsize: int) -> _Place:
    shape, strides, shift = geometry
    return shape, strides, tuple([step * itemsize for step in strides]), shift


def _show(source: Tensor, place: _Place) -> Tensor:
    """``restride``, with what it works out known in advance."""
    shape, strides, in_bytes, shift = place
    offset = source._offset + shift
    if 0 in shape:
        return restride(source, (shape, strides, offset))
    storage, dtype, device = source._storage, source._dtype, source._device
    start = offset * dtype.itemsize
    if device is CPU:
        array = np.ndarray(shape, dtype._numpy, storage.buffer.ravel("K"), start, in_bytes)
    else:
        array = view_in_bytes(storage.buffer, dtype._numpy, shape, in_bytes, start)
    return assemble(array, storage, offset, dtype, device)


def view_primitive(locate: Callable[..., Geometry]) -> Primitive[Tensor]:
    """Make a view op of a function from the input's geometry to the result's.

    Its answers are cached, so it must treat all offsets alike and take only hashable arguments.
    """

    @functools.lru_cache(maxsize=1024)
    def place(shape: Shape, in_bytes: Shape, itemsize: int, args: tuple[Any, ...]) -> _Place:
        return _place(locate(_at_origin(shape, in_bytes, itemsize), *args), itemsize)

    def compute(input: Tensor, *args: Any) -> Tensor:
        array = input._array
        return _show(input, place(array.shape, array.strides, array.itemsize, args))

    name, parameters = _signature(locate)
    return ViewPrimitive(name, compute, parameters)


def multi_view_primitive(locate: Callable[..., list[Geometry]]) -> Primitive[Tensors]:
    """Like ``view_primitive``, for several results. Its rule gets a gradient or None for each."""

    def places(shape: Shape, in_bytes: Shape, itemsize: int, args: tuple[Any, ...]) -> list[_Place]:
        return [
            _place(each, itemsize) for each in locate(_at_origin(shape, in_bytes, itemsize), *args)
        ]

    remembered = functools.lru_cache(maxsize=32)(places)

    def compute(input: Tensor, *args: Any) -> Tensors:
        array = input._array
        find = remembered if max(array.shape) <= _LONGEST_REMEMBERED else places
        return tuple(
            [_show(input, each) for each in find(array.shape, array.strides, array.itemsize, args)]
        )

    name, parameters = _signature(locate)
    return ViewPrimitive(name, compute, parameters, differentiable=None)
