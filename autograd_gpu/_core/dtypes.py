"""Element types, and PyTorch's rules for mixing them."""

from __future__ import annotations

import enum
import functools
from typing import Any

import numpy as np

from .._backends.types import BFLOAT16, ArrayType, accumulator_type


class Kind(enum.IntEnum):
    BOOL = 0
    INTEGER = 1
    FLOATING = 2
    COMPLEX = 3


class DType:
    """The type of a tensor's elements, such as ``float32``. There is one object for each."""

    __slots__ = (
        *("_name", "_numpy", "_kind", "_compute", "_differentiable"),
        *("itemsize", "is_floating_point", "is_complex", "is_signed"),
    )

    def __init__(self, name: str, kind: Kind) -> None:
        self._name = name
        self._numpy: ArrayType = BFLOAT16 if name == "bfloat16" else np.dtype(name)
        self._kind = kind
        self._compute = accumulator_type(self._numpy)
        self._differentiable = kind >= Kind.FLOATING
        self.itemsize = self._numpy.itemsize
        self.is_floating_point = kind is Kind.FLOATING
        self.is_complex = kind is Kind.COMPLEX
        self.is_signed = name not in ("bool", "uint8")
        BY_ARRAY_TYPE[self._numpy] = BY_NAME[name] = self

    def to_real(self) -> DType:
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> DType:
        return promote_types(self, complex64)

    def __repr__(self) -> str:
        return f"autograd_gpu.{self._name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self._name,)


def _named(name: str) -> DType:
    return BY_NAME[name]


BY_ARRAY_TYPE: dict[ArrayType, DType] = {}
BY_NAME: dict[str, DType] = {}

bool_ = DType("bool", Kind.BOOL)
uint8 = DType("uint8", Kind.INTEGER)
int8 = DType("int8", Kind.INTEGER)
int16 = DType("int16", Kind.INTEGER)
int32 = DType("int32", Kind.INTEGER)
int64 = DType("int64", Kind.INTEGER)
float16 = DType("float16", Kind.FLOATING)
bfloat16 = DType("bfloat16", Kind.FLOATING)
float32 = DType("float32", Kind.FLOATING)
float64 = DType("float64", Kind.FLOATING)
complex64 = DType("complex64", Kind.COMPLEX)
complex128 = DType("complex128", Kind.COMPLEX)

_default = float32


def get_default_dtype() -> DType:
    """The type of tensors made from Python floats."""
    return _default


def set_default_dtype(d: DType) -> None:
    """Choose the type of tensors made from Python floats, for all threads."""
    global _default
    if not (isinstance(d, DType) and d.is_floating_point):
        raise TypeError(f"only floating-point types are supported as the default type, not {d}")
    _default = d


def from_array_type(array_type: ArrayType) -> DType:
    try:
        return BY_ARRAY_TYPE[array_type]
    except KeyError:
        raise TypeError(
            f"can't convert an array of type {array_type}. The supported types, in native byte "
            f"order, are: {', '.join(BY_NAME)}"
        ) from None


def as_dtype(value: Any, default: DType | None = None) -> DType:
    """Read a ``dtype=`` argument. None means ``default``, or else the default dtype."""
    if isinstance(value, DType):
        return value
    if value is None:
        return default or _default
    for python_type, dtype in (
        (bool, bool_),
        (int, int64),
        (float, float64),
        (complex, complex128),
    ):
        if value is python_type:
            return dtype
    raise TypeError(f"dtype must be an autograd_gpu.dtype, such as float32, not {value!r}")


def of_number(number: complex) -> DType:
    if isinstance(number, float):
        return _default
    if isinstance(number, int):
        return bool_ if isinstance(number, bool) else int64
    return _default.to_complex()


def accumulator(dtype: DType) -> DType:
    """The type in which ``dtype`` is computed: float32 for the half types."""
    return BY_ARRAY_TYPE[dtype._compute]


@functools.cache
def promote_types(type1: DType, type2: DType) -> DType:
    """The smallest type that is not of a lower kind, or narrower within its kind, than either."""
    low, high = sorted((type1, type2), key=lambda dtype: (dtype._kind, dtype.itemsize))
    if low is float64 and high is complex64:
        return complex128
    if low is not high and (low._kind, low.itemsize) == (high._kind, high.itemsize):
        return float32 if low.is_floating_point else int16
    return high


def promote_weakly(strong: DType | None, weak: DType | None) -> DType | None:
    """The weak type, that of a number or a 0-d tensor, only counts if it is of a higher kind."""
    if strong is None or weak is None:
        return strong or weak
    if weak._kind <= strong._kind:
        return strong
    return strong.to_complex() if strong.is_floating_point else weak


def can_cast(from_: DType, to: DType) -> bool:
    """Whether a result of one type may be written to a tensor of another."""
    return from_._kind <= to._kind
