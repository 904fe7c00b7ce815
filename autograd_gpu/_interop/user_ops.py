"""A user's functions on arrays, forward and backward, as a primitive and its gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar, overload

import numpy as np

from .._backends.cuda import pointwise as on_cuda
from .._backends.cuda.runtime import run_on
from .._backends.types import Array
from .._core import devices, dtypes
from .._core.devices import CPU, Device
from .._core.primitive import Primitive
from .._core.tensor import Tensor, wrap
from .._ops.tensors.gpu_arrays import is_cupy_array
from .operands import Converter, is_array, plain_signature, tensors_within
from .sharing import is_tracked, why_tracked

_Function = TypeVar("_Function", bound=Callable[..., Any])
OnArrays = Callable[..., Any]


def _contiguous(tensor: Tensor) -> Array:
    if tensor._device is not CPU:
        return on_cuda.contiguous(tensor._array).view()
    array = np.asarray(tensor._array, order="C").view()
    array.flags.writeable = False
    return array


def _adopted(name: str, array: Any, device: Device, taken: list[Array]) -> Tensor:
    """A result as a tensor with memory of its own, which is none of the arrays ``taken``."""
    if device is CPU and isinstance(array, np.ndarray | np.generic):
        array = np.asarray(array)
        is_new = array.flags.writeable and not any(np.may_share_memory(array, x) for x in taken)
        array = array.view() if is_new and array.flags.c_contiguous else np.array(array, order="C")
    elif is_cupy_array(array) and array.data.device_id == device._index:
        is_new = not any(on_cuda.shares_memory(array, each) for each in taken)
        array = array.view() if is_new and array.flags.c_contiguous else on_cuda.copy(array)
    else:
        found = f"{type(array).__module__}.{type(array).__name__}"
        raise TypeError(f"{name} must return arrays on {device}, like its arguments, not a {found}")
    taken.append(array)
    tensor = wrap(array, dtypes.from_array_type(array.dtype), device)
    tensor._storage.escaped = True  # the function may keep it; see Note [Owning a gradient]
    return tensor


def _on_tensors(name: str, function: OnArrays, count: int) -> Callable[..., Any]:
    """``function``, which returns ``count`` arrays, as what a primitive computes."""

    def run(device: Device, args: Sequence[Any]) -> Any:
        raw = [_contiguous(each) if isinstance(each, Tensor) else each for each in args]
        returned = function(*raw)
        arrays = returned if isinstance(returned, tuple) else (returned,)
        if len(arrays) != count:
            raise TypeError(f"{name} must return {count} array(s), not {len(arrays)}")
        taken = [each for each in raw if is_array(each)]
        results = tuple([_adopted(name, array, device, taken) for array in arrays])
        return results[0] if count == 1 else results

    def compute(*args: Any) -> Any:
        device, *others = [each._device for each in args if isinstance(each, Tensor)]
        for other in set(others) - {device}:
            raise devices.mismatch(name, device, other)
        return run(device, args) if device is CPU else run_on(device._index, run, device, args)

    return compute


class _UserPrimitive(Primitive[Any]):
    is_foreign = True


class Op:
    """A differentiable op made by ``op``. Call it as you would the function, but with tensors."""

    def __init__(self, forward: OnArrays, results: Sequence[str] = ("result",)) -> None:
        functools.update_wrapper(self, forward)
        self._name = name = getattr(forward, "__name__", "op")
        self._results = (results,) if isinstance(results, str) else tuple(results)
        self._signature = plain_signature(name, forward, reserved=self._results)
        count = len(self._results)
        self._primitive = _UserPrimitive(
            name,
            _on_tensors(name, forward, count),
            tuple(self._signature.parameters),
            results=self._results,
            differentiable=count,
        )

    def __repr__(self) -> str:
        return f"<op {self._name}{self._signature}>"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        convert = Converter(bound.args).tensor
        values = [convert(each) if is_array(each) else each for each in bound.args]
        for position, (name, value) in enumerate(zip(bound.arguments, values, strict=True)):
            self._check(position, name, value)
        if not any(isinstance(each, Tensor) for each in values):
            raise TypeError(f"{self._name}: expected at least one tensor or array")
        # To a primitive, a list holds tensors.
        result = self._primitive(*[tuple(each) if type(each) is list else each for each in values])
        if isinstance(result, tuple) and not all(each._dtype._differentiable for each in result):
            raise TypeError(f"{self._name}: of several results, all must be floating or complex")
        return result

    def _check(self, position: int, name: str, value: Any) -> None:
        if not isinstance(value, Tensor):
            if any(True for _ in tensors_within(value)):
                raise TypeError(f"{self._name}: pass each tensor in {name!r} as its own argument")
        elif position not in self._primitive.rules.inputs and is_tracked(value):
            raise RuntimeError(
                f"{self._name}: the argument {name!r} {why_tracked(value)}, but has no gradient. "
                f"Declare one with @{self._name}.gradient({name!r}), or call detach()."
            )

    def gradient(self, *inputs: str) -> Callable[[_Function], _Function]:
        """Declare a function on arrays that returns the gradients of the arguments ``inputs``.

        It gets the gradient of each result first. Its other parameters name the arguments and
        results that it needs, and only those are saved. It runs if any of ``inputs`` wants it.
        """
        parameters = self._primitive.parameters
        missing = [
            name for at, name in enumerate(parameters) if at not in self._primitive.rules.inputs
        ]
        if not inputs or any(name not in missing or inputs.count(name) > 1 for name in inputs):
            raise TypeError(
                f"{self._name}.gradient takes names of arguments that have no gradient yet, "
                f"{missing}, not {list(inputs)}"
            )

        def register(function: _Function) -> _Function:
            self._add_gradient(inputs, function)
            return function

        return register

    def _add_gradient(self, inputs: tuple[str, ...], function: OnArrays) -> None:
        name, count = f"{self._name}_backward", len(self._results)
        parameters = tuple(plain_signature(name, function, reserved=()).parameters)
        reads, known = parameters[count:], (*self._primitive.parameters, *self._results)
        if len(parameters) < count or not set(reads) <= set(known):
            raise TypeError(
                f"{name} must take the gradient of each of {list(self._results)}, and then any of "
                f"{list(known)}, not {list(parameters)}"
            )
        backward = _UserPrimitive(
            name, _on_tensors(name, function, len(inputs)), parameters, differentiable=len(inputs)
        )

        @backward.gradient(*parameters)
        def refuse(grad: Any) -> NoReturn:
            raise RuntimeError(
                f"trying to differentiate twice {self._name}, or in forward mode, but its gradient "
                "is computed on arrays. Use kernels.pointwise, or an autograd.Function whose "
                "backward is made of differentiable ops."
            )

        # A result that nothing used has no gradient, and gets zeros.
        looks = [f"{each}_{what}" for each in self._results for what in ("shape", "dtype")]

        def rule(grads: Any, *values: Any) -> Any:
            given = [grads] if count == 1 else grads
            model = next(each for each in given if each is not None)
            filled = [
                model.new_zeros(values[2 * at], dtype=values[2 * at + 1]) if each is None else each
                for at, each in enumerate(given)
            ]
            return backward(*filled, *values[len(looks) :])

        self._primitive.rules.add(rule, inputs, False, [*looks, *reads])


@overload
def op(forward: OnArrays, /, *, results: Sequence[str] = ("result",)) -> Op: ...
@overload
def op(*, results: Sequence[str] = ("result",)) -> Callable[[OnArrays], Op]: ...
def op(forward: OnArrays | None = None, /, *, results: Sequence[str] = ("result",)) -> Any:
    """Make an op of a function on arrays. Declare its backward with ``Op.gradient``.

    Each tensor arrives as a contiguous array, CuPy's or NumPy's, with its device current. The
    function returns new arrays, one for each name in ``results``, and changes none of its
    arguments. The op has first derivatives in reverse mode; asking for others raises.

    >>> import numpy as np
    >>> from autograd_gpu import kernels
    >>> @kernels.op
    ... def running_total(x):
    ...     return np.cumsum(x)
    >>> @running_total.gradient("x")
    ... def _(grad):
    ...     return np.cumsum(grad[::-1])[::-1]
    >>> x = torch.ones(3, requires_grad=True)
    >>> torch.autograd.grad(running_total(x).sum(), x)
    (tensor([3., 2., 1.]),)
    """
    return (lambda forward: Op(forward, results)) if forward is None else Op(forward, results)
