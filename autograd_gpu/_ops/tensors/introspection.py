"""Questions about a tensor or a dtype that need no computation."""

from __future__ import annotations

import enum
from typing import Any, TypeGuard

import ml_dtypes
import numpy as np

from ..._core import dtypes
from ..._core.dtypes import DType, Kind
from ..._core.tensor import Tensor
from ..checks import check_tensors

__all__ = [
    "finfo",
    "iinfo",
    "is_complex",
    "is_floating_point",
    "is_tensor",
    "layout",
    "numel",
    "strided",
]


class layout(enum.Enum):
    """How a tensor's elements are stored. There are no sparse tensors, so it is ``strided``."""

    strided = enum.auto()

    def __str__(self) -> str:
        return f"autograd_gpu.{self.name}"

    __repr__ = __str__


strided = layout.strided


class _Limits:
    dtype: str

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.dtype)


class finfo(_Limits):
    """The limits of a floating-point dtype, or of the parts of a complex one.

    It has ``bits``, ``eps``, ``min``, ``max``, ``resolution`` and ``smallest_normal`` or ``tiny``.
    """

    def __init__(self, type: Any = None) -> None:
        dtype = dtypes.as_dtype(type).to_real()
        if not dtype.is_floating_point:
            raise TypeError(f"finfo() requires a floating point input type. Use iinfo for {dtype}")
        limits = ml_dtypes.finfo(dtype._numpy)  # type: ignore[no-untyped-call]
        self.dtype, self.bits = dtype._name, int(limits.bits)
        self.eps, self.min, self.max = float(limits.eps), float(limits.min), float(limits.max)
        self.tiny = self.smallest_normal = float(limits.smallest_normal)
        self.resolution = 10.0 ** -int(limits.precision)

    def __repr__(self) -> str:
        names = "resolution", "min", "max", "eps", "smallest_normal", "tiny"
        fields = "".join(f"{name}={getattr(self, name):g}, " for name in names)
        return f"finfo({fields}dtype={self.dtype})"


class iinfo(_Limits):
    """The limits of an integer dtype: ``bits``, ``min`` and ``max``."""

    def __init__(self, type: DType | type[int]) -> None:
        dtype = dtypes.as_dtype(type)
        if dtype._kind is not Kind.INTEGER:
            raise TypeError(f"iinfo() requires an integer input type, not {dtype}")
        limits = np.iinfo(dtype._numpy)
        self.dtype, self.bits = dtype._name, limits.bits
        self.min, self.max = int(limits.min), int(limits.max)

    def __repr__(self) -> str:
        return f"iinfo(min={self.min:g}, max={self.max:g}, dtype={self.dtype})"


def is_tensor(obj: object, /) -> TypeGuard[Tensor]:
    """Whether ``obj`` is a tensor."""
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is one of real floating-point numbers."""
    check_tensors("is_floating_point", input)
    return input.is_floating_point()


def is_complex(input: Tensor) -> bool:
    """Whether the dtype is a complex one."""
    check_tensors("is_complex", input)
    return input.is_complex()


def numel(input: Tensor) -> int:
    """The number of elements."""
    check_tensors("numel", input)
    return input.numel()


def is_signed(self: Tensor) -> bool:
    """Whether the dtype has negative numbers."""
    return self.dtype.is_signed


class Methods:
    is_signed, nelement = is_signed, numel
    layout, is_sparse = strided, False

    def ndimension(self: Any) -> int:
        """The number of dimensions."""
        return len(self.shape)
