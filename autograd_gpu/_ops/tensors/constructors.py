"""The legacy constructors: ``Tensor(...)``, ``FloatTensor`` and its kin, ``new`` and ``type``."""

from __future__ import annotations

import numbers
from typing import Any, Self

from ..._core import devices, dtypes
from ..._core.devices import CPU, Device, DeviceLike
from ..._core.dtypes import DType
from ..._core.size import Size
from ..._core.tensor import Tensor, alias
from ..shapes.views import whole
from . import pickling
from .creation import empty, leaf, tensor

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
]

_PREFIXES = {
    dtypes.bool_: "Bool",
    dtypes.uint8: "Byte",
    dtypes.int8: "Char",
    dtypes.int16: "Short",
    dtypes.int32: "Int",
    dtypes.int64: "Long",
    dtypes.float16: "Half",
    dtypes.bfloat16: "BFloat16",
    dtypes.float32: "Float",
    dtypes.float64: "Double",
    dtypes.complex64: "ComplexFloat",
    dtypes.complex128: "ComplexDouble",
}


def _construct(
    args: tuple[Any, ...], dtype: DType, home: Device, device: DeviceLike | None
) -> Tensor:
    """Sizes give uninitialised memory, a sequence is copied, and a tensor is viewed."""
    target = devices.resolve(device, home)
    if target.type != home.type:
        raise RuntimeError(
            f"legacy constructor expects device type: {home.type} but device type: {target.type} "
            "was passed"
        )
    if len(args) != 1 or isinstance(args[0], numbers.Integral | Size):
        return empty(*args or (0,), dtype=dtype, device=target)
    (data,) = args
    if isinstance(data, numbers.Number):
        raise TypeError(f"new(): data must be a sequence (got {type(data).__name__})")
    if not isinstance(data, Tensor):
        return tensor(data, dtype=dtype, device=target)
    if data.dtype is not dtype or data.device.type != target.type:
        raise TypeError(f"expected {dtype} on {target.type} (got {data.dtype} on {data.device})")
    return whole(data)


class TensorType(type):
    """The class of ``FloatTensor`` and its kin, which stand for a dtype on a kind of device."""

    dtype: DType
    is_cuda: bool

    def __call__(cls, *args: Any, device: DeviceLike | None = None) -> Tensor:
        return _construct(args, cls.dtype, devices.resolve("cuda") if cls.is_cuda else CPU, device)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and _type_of(instance) is cls


def _tensor_type(dtype: DType, is_cuda: bool) -> TensorType:
    members = {
        "__module__": "autograd_gpu.cuda" if is_cuda else "autograd_gpu",
        "__doc__": f"The legacy constructor of {dtype._name} tensors; it works with isinstance.",
        "dtype": dtype,
        "is_cuda": is_cuda,
    }
    return TensorType(f"{_PREFIXES[dtype]}Tensor", (), members)


CPU_TYPES = {dtype: _tensor_type(dtype, False) for dtype in _PREFIXES}
CUDA_TYPES = {dtype: _tensor_type(dtype, True) for dtype in _PREFIXES}
BoolTensor, ByteTensor = CPU_TYPES[dtypes.bool_], CPU_TYPES[dtypes.uint8]
CharTensor, ShortTensor = CPU_TYPES[dtypes.int8], CPU_TYPES[dtypes.int16]
IntTensor, LongTensor = CPU_TYPES[dtypes.int32], CPU_TYPES[dtypes.int64]
HalfTensor, BFloat16Tensor = CPU_TYPES[dtypes.float16], CPU_TYPES[dtypes.bfloat16]
FloatTensor, DoubleTensor = CPU_TYPES[dtypes.float32], CPU_TYPES[dtypes.float64]


def _type_of(input: Tensor) -> TensorType:
    return (CUDA_TYPES if input.is_cuda else CPU_TYPES)[input.dtype]


def _full_name(kind: TensorType) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _named_type(name: str) -> TensorType:
    """Scripts written for PyTorch spell these names with "torch"."""
    for kind in (*CPU_TYPES.values(), *CUDA_TYPES.values()):
        if name in (_full_name(kind), _full_name(kind).replace("autograd_gpu", "torch")):
            return kind
    raise ValueError(f"invalid type: {name!r}")


def _type(
    self: Tensor, dtype: DType | TensorType | str | None = None, non_blocking: bool = False
) -> Any:
    """Cast to a dtype or to a type such as ``FloatTensor``. With none, name this tensor's type."""
    if dtype is None:
        return _full_name(_type_of(self))
    kind = _named_type(dtype) if isinstance(dtype, str) else dtype
    if not isinstance(kind, TensorType):
        return self.to(dtype=kind, non_blocking=non_blocking)
    device = self.device if kind.is_cuda == self.is_cuda else "cuda" if kind.is_cuda else CPU
    return self.to(device, kind.dtype, non_blocking=non_blocking)


def new(self: Tensor, *args: Any, device: DeviceLike | None = None) -> Tensor:
    """Like ``Tensor(...)``, with this tensor's dtype and device."""
    return _construct(args, self.dtype, self.device, device)


def as_subclass(self: Tensor, cls: type[Tensor]) -> Any:
    """A view of this tensor, history included, that is an instance of ``cls``."""
    view = whole(self)
    if not issubclass(cls, Tensor):
        raise TypeError(f"as_subclass: {cls.__name__} does not inherit from Tensor")
    view.__class__ = cls
    return view


def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Any:
    return leaf(alias(data, cls), require_grad)


class Methods(pickling.Methods):
    as_subclass, new, type = as_subclass, new, _type
    _make_subclass = staticmethod(_make_subclass)

    def __new__(cls, *args: Any, device: DeviceLike | None = None) -> Self:
        """Uninitialised memory of the given sizes, a copy of a sequence, or a view of a tensor."""
        if len(args) == 1 and isinstance(args[0], Tensor) and device is None:
            made = whole(args[0])
        else:
            made = _construct(args, dtypes.get_default_dtype(), CPU, device)
        made.__class__ = cls  # type: ignore[assignment]
        return made  # type: ignore[return-value]
