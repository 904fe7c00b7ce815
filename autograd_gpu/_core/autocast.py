"""Mixed precision. Ops ask for their inputs to be ``lowered``, ``widened`` or ``promoted``."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from .._backends.cuda import runtime
from .devices import CPU
from .dtypes import DType, bfloat16, float16, float32
from .modes import Mode
from .state import ThreadState, local
from .tensor import Tensor

_P = ParamSpec("_P")
_Result = TypeVar("_Result")
_DEFAULTS = {"cpu": bfloat16, "cuda": float16}
_CASTABLE = frozenset({float16, bfloat16, float32})


def _field(device_type: str) -> str:
    if device_type not in _DEFAULTS:
        raise RuntimeError(f"autocast: unsupported device_type {device_type!r}; use cpu or cuda")
    return f"autocast_{device_type}"


class autocast(Mode):
    """Run matrix products and convolutions on ``device_type`` in ``dtype``.

    Losses, and on CUDA also softmax, norms, sums, ``exp``, ``log`` and powers, run in float32.
    Wrap only the forward pass. Casts are never cached, so ``cache_enabled`` cannot be true.

    >>> with torch.autocast("cpu"):
    ...     (torch.ones(2, 2) @ torch.ones(2, 2)).dtype
    autograd_gpu.bfloat16
    """

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if cache_enabled and enabled:
            raise NotImplementedError(
                "autocast has no cache of cast weights: leave out cache_enabled"
            )
        self._field = _field(device_type)
        dtype = dtype or get_autocast_dtype(device_type)
        if enabled and device_type == "cuda" and not runtime.device_count():
            warnings.warn("CUDA is not available, so autocast is disabled.", stacklevel=2)
            enabled = False
        if enabled and device_type == "cpu" and dtype not in (float16, bfloat16):
            warnings.warn(
                f"CPU autocast does not support {dtype}, so it is disabled.", stacklevel=2
            )
            enabled = False
        self._dtype, self._enabled = dtype, enabled

    def _changes(self, state: ThreadState) -> dict[str, Any]:
        return {
            self._field: self._dtype if self._enabled else None,
            f"{self._field}_dtype": self._dtype,
        }


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is inside an enabled ``autocast`` for ``device_type``."""
    return getattr(local.state, _field(device_type)) is not None


def get_autocast_dtype(device_type: str) -> DType:
    """The dtype of the enclosing ``autocast``, or else the default for ``device_type``."""
    dtype: DType | None = getattr(local.state, f"{_field(device_type)}_dtype")
    return dtype or _DEFAULTS[device_type]


def _cast(tensors: tuple[Any, ...], cpu: DType | None, cuda: DType | None) -> tuple[Any, ...]:
    if cpu is None and cuda is None:
        return tensors
    results = []
    for each in tensors:
        if isinstance(each, Tensor) and each._dtype in _CASTABLE:
            dtype = cpu if each._device is CPU else cuda
            if dtype is not None and dtype is not each._dtype:
                each = each.to(dtype)
        results.append(each)
    return tuple(results)


def lowered(*tensors: Any) -> tuple[Any, ...]:
    """The inputs of an op that is fast in low precision."""
    state = local.state
    return _cast(tensors, state.autocast_cpu, state.autocast_cuda)


def widened(*tensors: Any, on_cpu: bool = False) -> tuple[Any, ...]:
    """The inputs of an op that needs float32's range. PyTorch widens fewer ops on the CPU."""
    state = local.state
    cpu = float32 if on_cpu and state.autocast_cpu else None
    return _cast(tensors, cpu, float32 if state.autocast_cuda else None)


def _are_mixed(values: Iterable[Any]) -> bool:
    """Whether the tensors among them have several of the dtypes that autocast converts."""
    return len(_CASTABLE.intersection(v._dtype for v in values if isinstance(v, Tensor))) > 1


def promoted(*tensors: Any, on_cpu: bool = False) -> tuple[Any, ...]:
    """The inputs of an op that needs them to have one dtype, whichever that is."""
    state = local.state
    is_on = state.autocast_cuda or (on_cpu and state.autocast_cpu)
    return widened(*tensors, on_cpu=on_cpu) if is_on and _are_mixed(tensors) else tensors


def to_write(target: Tensor, values: Tensor) -> Tensor:
    """``values`` in the dtype of ``target``, since autocast may have changed that of either."""
    state = local.state
    is_on = state.autocast_cpu if target._device is CPU else state.autocast_cuda
    return values.to(target._dtype) if is_on and _are_mixed((target, values)) else values


def widened_dtype(tensor: Tensor, *, on_cpu: bool = False) -> DType:
    """The dtype that ``widened`` would give ``tensor``, for an op that widens as it reads."""
    state, dtype = local.state, tensor._dtype
    enabled = on_cpu and state.autocast_cpu if tensor._device is CPU else state.autocast_cuda
    return float32 if enabled and dtype in (float16, bfloat16) else dtype


def widening(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """For an op of one input, which is ``widened``."""

    @functools.wraps(function)
    def call(input: Tensor) -> Tensor:
        return function(input if local.state.autocast_cuda is None else widened(input)[0])

    return call


def without_autocast(function: Callable[_P, _Result]) -> Callable[_P, _Result]:
    """For an op whose inner matrix products need the precision of their operands."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _Result:
        state = local.state
        if state.autocast_cpu is None and state.autocast_cuda is None:
            return function(*args, **kwargs)
        state = state.replace(autocast_cpu=None, autocast_cuda=None)
        return state.run(functools.partial(function, *args, **kwargs))

    return call


def for_writing(function: Callable[_P, _Result], tensors: Iterable[Any]) -> Callable[_P, _Result]:
    """An op whose result is written to one of ``tensors`` keeps their precision, if they agree."""
    state = local.state
    is_on = state.autocast_cuda or state.autocast_cpu
    return without_autocast(function) if is_on and not _are_mixed(tensors) else function
