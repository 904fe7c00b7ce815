"""Between array code and tensors: operands on the way in, results on the way out."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._backends.cuda.runtime import LazyModule, run_on
from .._backends.layout import broadcasts_to
from .._backends.types import BFLOAT16, Number
from .._core import devices, dtypes
from .._core.devices import CPU, Device
from .._core.dtypes import DType
from .._core.pointwise import check_fits
from .._core.promotion import Operand, common_dtype
from .._core.state import local
from .._core.tensor import Tensor
from .._core.views import check_writable
from .._ops.tensors.creation import as_tensor, tensor
from .._ops.tensors.gpu_arrays import is_cupy_array
from .sharing import ADVICE, array_of, is_tracked, why_tracked

# Ops are looked up by their public names when they are called.
torch: Any = LazyModule(__name__.partition(".")[0])


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_cupy_array(value)


def _means_more(value: Any) -> bool:
    """Whether this is an array with a mask, units or the like, which a tensor would lose."""
    return isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap)


def tensors_within(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_within(item)


def home_of(tensors: Sequence[Tensor]) -> Device:
    return next((each._device for each in tensors if each._device is not CPU), CPU)


def dtype_of(value: Any) -> DType:
    """Read a dtype of NumPy's, in any spelling, or of ours."""
    dtype = value if isinstance(value, DType) else dtypes.BY_ARRAY_TYPE.get(np.dtype(value))
    if dtype is None:
        raise NotImplementedError(f"tensors cannot hold {np.dtype(value)}")
    return dtype


class Converter:
    """Turns the operands of one call into tensors. Lists go to the device of the call's tensors.

    Nothing tells when an array changes, so it is copied if backward ``may_read`` it.
    """

    def __init__(self, arguments: Any, may_read: bool = True) -> None:
        tensors = list(tensors_within(arguments))
        self._device = home_of(tensors)
        self._copies = may_read and any(map(is_tracked, tensors))

    def operand(self, value: Any) -> Operand:
        """A tensor or a Python number."""
        if isinstance(value, np.generic) or (type(value) is np.ndarray and not value.ndim):
            value = value.item()
        return value if isinstance(value, Number) else self.tensor(value)

    def tensor(self, value: Any) -> Tensor:
        if isinstance(value, Tensor):
            return value
        if _means_more(value):
            raise NotImplementedError(f"a tensor cannot stand for a {type(value).__name__}")
        array = value if is_array(value) else np.asarray(value)
        dtype_of(array.dtype)
        if array is not value:
            return tensor(array, device=self._device)
        return tensor(array) if self._copies else as_tensor(array)


def plain_signature(
    name: str, function: Callable[..., Any], reserved: Sequence[str]
) -> inspect.Signature:
    """The signature of a user's function, each of whose arguments must have one position."""
    signature = inspect.signature(function)
    for each in signature.parameters.values():
        if each.kind > each.POSITIONAL_OR_KEYWORD:
            raise TypeError(f"{name}: the parameter {each.name!r} must be a single positional one")
        if each.name in reserved:
            raise TypeError(f"{name}: {each.name!r} names a result, so it cannot name a parameter")
    return signature


def result_dtype(operands: Sequence[Operand]) -> DType:
    """NumPy's promotion; for bfloat16, which NumPy would widen, PyTorch's."""
    types = [each._dtype._numpy if isinstance(each, Tensor) else each for each in operands]
    if any(each is BFLOAT16 for each in types):
        return common_dtype(operands)
    return dtype_of(np.result_type(*types))


def promoted(*tensors: Tensor) -> list[Tensor]:
    dtype = result_dtype(tensors)
    return [each.to(dtype) for each in tensors]


def inexact(input: Tensor) -> Tensor:
    return input if input._dtype._differentiable else input.to(dtypes.float64)


def check_out(out: Any) -> None:
    if not isinstance(out, Tensor | None):
        raise NotImplementedError(
            "its output is an array, which cannot hold a gradient. Write `a = a + t` instead of "
            "`a += t`, or make the output a tensor"
        )


def spared(value: Any, out: Tensor | None) -> Any:
    """``value``, or a copy if backward may need it after ``out`` has overwritten it."""
    overwritten = out is not None and getattr(value, "_storage", None) is out._storage
    return value.clone() if overwritten and local.state.grad_enabled else value


def store(name: str, result: Tensor, out: Tensor | None) -> Any:
    """Honour an ``out`` argument."""
    if out is None:
        return result
    if broadcasts_to(result.shape, out.shape):
        result = result.expand(out.shape)
    check_fits(name, out, result._dtype, result._array.shape, result._device)
    return out.copy_(result)


def on_arrays(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    *,
    written: Any = None,
    obstacle: str | None,
) -> Any:
    """Let NumPy or CuPy compute on the memory of the tensors, and wrap what it returns.

    ``obstacle`` says why that has no gradient. None means that the result needs none.
    """
    tensors = list(tensors_within([args, kwargs]))
    device, targets = home_of(tensors), list(tensors_within(written))
    tracked = next(filter(is_tracked, targets if obstacle is None else tensors), None)
    if tracked is not None:
        obstacle = obstacle or "it would overwrite that tensor unrecorded"
        raise TypeError(
            f"{name} cannot be differentiated, and got a tensor that {why_tracked(tracked)}: "
            f"{obstacle}. You can {ADVICE}"
        )
    for target in targets:
        check_writable(name, target, False)
    given: dict[int, Any] = {}  # an output is returned as the object that it came as

    def lowered(value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(lowered, value))
        if not isinstance(value, Tensor):
            given[id(value)] = value
            return value._numpy if isinstance(value, DType) else value
        if value._device is not device:
            if value._device is not CPU or value.ndim:
                raise devices.mismatch(name, device, value._device)
            return array_of(value)[()]
        array = array_of(value)
        given[id(array)] = value
        return array

    arrays = lowered(list(args))
    options = {key: lowered(value) for key, value in kwargs.items()}
    try:
        if device is CPU:
            result = function(*arrays, **options)
        else:
            result = run_on(device._index, lambda: function(*arrays, **options))
    finally:
        for target in targets:
            target._storage.version += 1
    return _lifted(result, given)


def _lifted(result: Any, given: dict[int, Any]) -> Any:
    if isinstance(result, tuple | list):
        items = [_lifted(each, given) for each in result]
        return getattr(result, "_make", type(result))(items)
    if not is_array(result):
        return result
    if id(result) in given:
        return given[id(result)]
    fits = result.dtype in dtypes.BY_ARRAY_TYPE and not _means_more(result)
    return as_tensor(result) if fits else result
