"""Kernel arguments. RawKernel checks none, so each is converted by its declared type."""

import array as buffers
import ctypes
import functools
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..layout import coalesce, span
from ..rounding import round_up
from ..types import BFLOAT16, Array, ArrayType, Shape, accumulator_type, as_scalar
from . import faults
from .runtime import cupy

C_TYPES: dict[ArrayType, str] = {
    np.dtype(np.bool_): "bool",
    np.dtype(np.uint8): "unsigned char",
    np.dtype(np.int8): "signed char",
    np.dtype(np.int16): "short",
    np.dtype(np.int32): "int",
    np.dtype(np.uint32): "unsigned",
    np.dtype(np.int64): "long long",
    np.dtype(np.uint64): "unsigned long long",
    np.dtype(np.float16): "float16",
    BFLOAT16: "bfloat16",
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
    np.dtype(np.complex64): "complex64",
    np.dtype(np.complex128): "complex128",
}
# How CUDA's and CuPy's own headers spell the types that ``kernels/types.cuh`` defines.
TOOLKIT_TYPES: dict[ArrayType, str] = {
    np.dtype(np.float16): "__half",
    BFLOAT16: "__nv_bfloat16",
    np.dtype(np.complex64): "complex<float>",
    np.dtype(np.complex128): "complex<double>",
}
_LONG = 8 * ctypes.sizeof(ctypes.c_long)  # as on the host
_ARRAY_TYPES: dict[str, ArrayType] = {
    **{name: dtype for table in (C_TYPES, TOOLKIT_TYPES) for dtype, name in table.items()},
    **{f"{name}_t": np.dtype(name) for n in (8, 16, 32, 64) for name in (f"int{n}", f"uint{n}")},
    **{name: np.dtype(np.uintp) for name in ("size_t", "uintptr_t")},
    **{name: np.dtype(np.intp) for name in ("ptrdiff_t", "intptr_t", "ssize_t")},
    "long": np.dtype(f"int{_LONG}"),
    "unsigned long": np.dtype(f"uint{_LONG}"),
    "char": np.dtype(np.int8),
    "unsigned short": np.dtype(np.uint16),
    "half": np.dtype(np.float16),
    "nv_bfloat16": BFLOAT16,
}
VECTOR_BYTES = 16

Converter = Callable[[Any], Any]


@functools.cache
def _argument_type() -> Any:
    """CuPy's own form of an argument, with room for the memory that it points at.

    CuPy takes several microseconds to make one of a NumPy record, and none to pass this on.
    """
    return type("StructArgument", (cupy.cuda.function.CPointer,), {"__slots__": ("memory",)})


class Struct:
    """A struct that is passed by value. ``packed`` is any buffer with its bytes."""

    __slots__ = ("argument", "c_type")

    def __init__(self, c_type: str, packed: Any) -> None:
        memory = packed if type(packed) is buffers.array else buffers.array("b", packed.tobytes())
        self.c_type = c_type
        self.argument = _argument_type()(memory.buffer_info()[0])
        self.argument.memory = memory

    @property
    def words(self) -> Sequence[int]:
        return self.argument.memory  # type: ignore[no-any-return]

    @classmethod
    def of(cls, c_type: str, words: Sequence[int], length: int = 0) -> "Struct":
        """A struct of 64-bit integers. Zeros follow ``words``, up to ``length``."""
        memory = buffers.array("q", words)
        if length > len(memory):
            memory.frombytes(bytes(memory.itemsize * (length - len(memory))))
        return cls(c_type, memory)


def rank_class(*shapes: Shape) -> int:
    """The ``RANK`` to compile for. There are few, so a new shape seldom means a compilation."""
    rank = max(map(len, shapes))
    return 4 if rank <= 4 else round_up(rank, 8)


def layout_struct(shape: Shape, strides: Sequence[Shape], rank: int) -> Struct:
    """The ``Layout`` of ``kernels/layout.cuh`` for several arrays of one shape."""
    padding = [0] * (rank - len(shape))
    words = [len(shape)]
    for row in (shape, *strides):
        words += [*reversed(row), *padding]
    return Struct.of(f"Layout<{rank}, {len(strides)}>", words)


def index_type(shape: Shape, strides: Sequence[Shape]) -> str:
    """Division is several times faster in 32 bits, so use them when every offset fits."""
    largest = max(math.prod(shape), *(span(shape, each) for each in strides))
    backwards = any(stride < 0 for each in strides for stride in each)
    return "unsigned" if largest < 2**31 and not backwards else "long long"


class Walk(NamedTuple):
    """How a kernel visits several arrays together: ``RANK``, ``Index`` and the ``Layout``."""

    rank: int
    index_type: str
    layout: Struct

    @classmethod
    def over(cls, shape: Shape, strides: Sequence[Shape]) -> "Walk":
        shape, strides = coalesce(shape, strides)
        rank = rank_class(shape)
        return cls(rank, index_type(shape, strides), layout_struct(shape, strides, rank))


def vector_width(columns: int, *arrays: Array | None) -> int:
    """Elements per access for contiguous rows of ``columns``: 16 bytes if all are aligned."""
    present = [array for array in arrays if array is not None]
    width: int = VECTOR_BYTES // max(array.itemsize for array in present)
    aligned = all(array.data.ptr % (width * array.itemsize) == 0 for array in present)
    return width if aligned and columns % width == 0 else 1


def converter(declared: str, device: int) -> Converter:
    """A function that checks a value against the C type ``declared`` and readies it for CuPy."""
    c_type = _plain_type(declared)
    if stored := re.fullmatch(r"accumulator_t<(.+)>", c_type):
        c_type = C_TYPES[accumulator_type(_ARRAY_TYPES[stored[1]])]
    dtype = _ARRAY_TYPES.get(c_type)
    if c_type == "Fault":
        return _fault_converter(faults.address())
    if "*" in declared:
        return _pointer_converter(dtype if declared.count("*") == 1 else None, device)
    if dtype is None:
        return _struct_converter(c_type)
    if dtype.kind in "iu":
        return _integer_converter(dtype)
    return _number_converter(dtype)


def for_many_launches(given: Any, converted: Any) -> Any:
    """An array as it was given, or else the converted value in the form that CuPy passes on."""
    if isinstance(given, cupy.ndarray):
        return given
    if type(converted) is int:  # a null pointer
        converted = np.uintp(converted)
    return Struct("", converted).argument if isinstance(converted, np.generic) else converted


def _plain_type(declared: str) -> str:
    """The type without qualifiers and stars, and with one spelling for each built-in integer."""
    noise = r"\b(const|volatile|__restrict(__)?|__grid_constant__)\b|\b(cuda|std|thrust)::|\*"
    words = re.sub(noise, " ", declared).split()
    if not set(words) <= {"signed", "unsigned", "short", "long", "int"}:
        return " ".join(words)
    kept = [word for word in words if word not in ("signed", "int")]
    return " ".join(sorted(kept, reverse=True)) or "int"


def _integer_converter(dtype: ArrayType) -> Converter:
    scalar, index = dtype.type, operator.index
    return lambda value: scalar(index(value))


def _number_converter(dtype: ArrayType) -> Converter:
    scalar = dtype.type

    def convert(value: Any) -> Any:
        kind = type(value)
        if kind is scalar:
            return value
        if kind is float or kind is bool:
            return as_scalar(value, dtype)
        number = value.item() if isinstance(value, np.generic) else value
        if not isinstance(number, (int, float, complex)) or (number.imag and dtype.kind != "c"):
            raise TypeError(f"expected a number of type {dtype}, got {value!r}")
        return as_scalar(number, dtype)

    return convert


def _pointer_converter(dtype: ArrayType | None, device: int) -> Converter:
    array_type = cupy.ndarray

    def convert(array: Array) -> Any:
        if type(array) is array_type and array.dtype is dtype and array.data.device_id == device:
            return array
        if array is None:
            return 0
        memory = getattr(array, "data", None)
        if not hasattr(memory, "device_id"):
            raise TypeError(f"expected a CuPy array, got {type(array).__name__}")
        if dtype is not None and array.dtype != dtype:
            raise TypeError(f"expected an array of {dtype}, got {array.dtype}")
        if array.data.device_id != device and array.size:
            raise TypeError(f"expected an array on cuda:{device}, got cuda:{array.data.device_id}")
        return array.data.ptr

    return convert


def _struct_converter(c_type: str) -> Converter:
    def convert(struct: Any) -> Any:
        if type(struct) is Struct and struct.c_type == c_type:
            return struct.argument
        if isinstance(struct, np.ndarray | np.void) and struct.dtype.names and struct.size == 1:
            return np.asarray(struct)  # its maker answers for the layout
        raise TypeError(f"expected a {c_type}, got {getattr(struct, 'c_type', struct)}")

    return convert


def _fault_converter(address: int) -> Converter:
    return functools.cache(lambda code: Struct.of("Fault", (address, code)).argument)
