"""What all optimizers but L-BFGS share.

Note [Settings on the device]
An update reads its numeric options, such as the learning rate, from a tensor on the parameters'
device, and counts its steps there. So a recording of one step is valid for the next, provided that
``_refresh_settings`` runs before each replay. The write of new values is never recorded.
What a recording does depend on is each group's flags, and whether its ``momentum`` is zero.
"""

from __future__ import annotations

import functools
import math
import numbers
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from .._backends.cpu.arrays import silent
from .._backends.cuda import capture, streams
from .._backends.cuda.runtime import run_on
from .._backends.cuda.turns import Turn
from .._core.crossing import lend_here
from .._core.devices import CPU, Device
from .._core.dtypes import DType, complex128, float32, float64
from .._core.modes import enable_grad, no_grad, switched
from .._core.primitive import Primitive
from .._core.tensor import Tensor
from .._ops.optimizers.gradients import as_real, batches_to_write
from .._ops.optimizers.updates import SETTINGS
from .._ops.tensors.creation import empty, full, tensor, zeros_like
from ._pending import Operands, PendingUpdates
from .optimizer import Optimizer, ParamsT

Group: TypeAlias = dict[str, Any]
Setting: TypeAlias = float | Tensor

_WORTH_JOINING = 3  # groups; for two, looking for shared memory costs more than their launches

_unrecorded = functools.partial(switched, interceptors=(), inference=False, grad_enabled=False)


class Settings:
    """Some options in a tensor whose address never changes. Some are stored as ``1 - option``."""

    def __init__(self, complemented: Sequence[int], dtype: DType, device: Device) -> None:
        self._complemented = complemented
        self._given: Sequence[object] = (object(),)  # unlike any option
        self._written: list[float] = []
        self.revisions = 0  # the times that the numbers have changed
        self.captured_with = weakref.WeakKeyDictionary[capture.Capture, list[float | None]]()
        with capture.paused(device.index), _unrecorded():
            self.vector = empty(SETTINGS, dtype=dtype, device=device)
            self._scalars = self.vector.unbind()
        self._stream: streams.CupyStream | None = None  # the last that used them

    def _take_turn(self) -> None:
        device = self.vector._device._index
        if (stream := streams.current(device)) is not self._stream:
            run_on(device, Turn(device, self.vector._array.data.ptr))
            if self._stream is not None:
                lend_here(self.vector)
            self._stream = stream

    def write_numbers(self, options: Sequence[Setting]) -> None:
        """Call it before each use, which is then ordered after those on other streams."""
        if self.vector._device is not CPU:
            self._take_turn()
        if all(map(operator.is_, options, self._given)):
            return
        # An array could be changed in place, so it is read again each time.
        self._given = [each if isinstance(each, int | float | Tensor) else None for each in options]
        numbers = [math.nan if isinstance(each, Tensor) else float(each) for each in options]
        for index in self._complemented:
            if numbers[index] is not math.nan:  # which, in a list, equals only itself
                numbers[index] = 1 - numbers[index]
        numbers += [0.0] * (SETTINGS - len(numbers))
        if numbers == self._written:
            return
        if self.vector._device is CPU:
            silent().run(self.vector._array.__setitem__, ..., numbers)
        else:
            with _unrecorded():
                self.vector.copy_(tensor(numbers, dtype=self.vector.dtype), non_blocking=True)
        self._written, self.revisions = numbers, self.revisions + 1

    def write_tensors(self, options: Sequence[Any]) -> None:
        for index, option in enumerate(options):
            if isinstance(option, Tensor):
                value = option.reshape(())
                value = 1 - value if index in self._complemented else value
                try:
                    self._scalars[index].copy_(value, non_blocking=True)
                except capture.CaptureError as error:
                    raise capture.CaptureError(
                        "An optimizer's step() cannot be captured in a CUDA graph: an option, such "
                        f"as lr, is a tensor on {option.device}. Make it a number, or move it to "
                        f"{self.vector.device}."
                    ) from error


def _capture_on(device: Device) -> capture.Capture | None:
    return None if device is CPU else run_on(device._index, capture.current)


def step_count(param: Tensor, steps: float = 0) -> Tensor:
    return full((), steps, dtype=float32, device=param.device)


def check_not_negative(**options: Setting) -> None:
    for name, value in options.items():
        if isinstance(value, Tensor) and value.numel() != 1:
            raise ValueError(f"Tensor {name} must be 1-element, not {list(value.shape)}")
        if not value >= 0:
            label = {"lr": "learning rate", "eps": "epsilon value"}.get(name, f"{name} value")
            raise ValueError(f"Invalid {label}: {value}")


class Update(NamedTuple):
    """Parameters that one call of the rule can take."""

    params: list[Tensor]
    states: Sequence[str]  # which start as zeros
    flags: Sequence[object] = ()  # of the rule


class FirstOrder(Optimizer):
    """An optimizer that updates each parameter from its gradient and its own state.

    ``foreach``, ``fused`` and ``capturable`` choose between ways of getting the same result. Every
    update here is capturable, and one kernel for many tensors.
    """

    _rule: ClassVar[Primitive[Tensor]]
    _complemented: ClassVar[tuple[int, ...]] = ()  # the options that the rule takes as 1 - option
    _counts_steps = True

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        if defaults["differentiable"]:
            raise NotImplementedError(
                f"{type(self).__name__}: differentiable=True is not supported. To differentiate "
                "through an update, write it with ops that do not work in place."
            )
        if defaults.get("fused") and defaults["foreach"]:
            raise RuntimeError("`fused` and `foreach` cannot be `True` together.")
        super().__init__(params, defaults)

    def _options(self, group: Group) -> Sequence[Setting]:
        """The settings of the rule: lr, weight_decay, and its own."""
        raise NotImplementedError

    def _updates(self, group: Group, params: list[Tensor]) -> list[Update]:
        """How to update ``params``, which have gradients, and one device and dtype."""
        raise NotImplementedError

    @functools.cached_property
    def _settings(self) -> dict[tuple[int, DType, Device], Settings]:
        """By the index of the group, the type in which it is computed, and the device."""
        return {}

    def _refresh_settings(self) -> None:
        for (index, _, _), settings in self._settings.items():
            if index < len(self.param_groups):  # it may have been removed
                settings.write_numbers(self._options(self.param_groups[index]))

    def _join_capture(
        self, index: int, param: Tensor, settings: Settings, options: Sequence[Setting]
    ) -> bool:
        """If this update is going into a CUDA graph, have each replay refresh the settings."""
        if (recording := _capture_on(settings.vector._device)) is None:
            return False
        numbers = [None if isinstance(each, Tensor) else float(each) for each in options]
        is_first = recording not in settings.captured_with
        if settings.captured_with.setdefault(recording, numbers) != numbers:
            raise capture.CaptureError(
                f"{type(self).__name__}.step() cannot be captured in a CUDA graph: its options "
                "have changed since an earlier step in this graph, and a replay reads them only "
                "once. Capture each step alone."
            )
        graph = recording.graph
        if is_first:
            were_tensors = [each is None for each in numbers]
            check = functools.partial(self._check_group, index, weakref.ref(param), were_tensors)
            graph.preparations[check] = None
        graph.preparations[self._refresh_settings] = None
        graph.steps_optimizer = True
        return True

    def _check_group(
        self, index: int, member: weakref.ref[Tensor], were_tensors: list[bool]
    ) -> None:
        groups = self.param_groups
        if index >= len(groups) or not any(each is member() for each in groups[index]["params"]):
            raise capture.CaptureError(
                f"This CUDA graph cannot be replayed: parameter group {index} of "
                f"{type(self).__name__} has been removed or changed since the capture."
            )
        options = self._options(groups[index])
        if [isinstance(each, Tensor) for each in options] != were_tensors:
            raise capture.CaptureError(
                f"This CUDA graph cannot be replayed: an option of {type(self).__name__}, such as "
                "lr, has changed between a number and a tensor since the capture. Assign numbers "
                "to an option that was a number, and fill_() one that was a tensor."
            )

    def _check_may_create_state(self, param: Tensor) -> None:
        if capture.under_way and _capture_on(param._device) is not None:
            raise capture.CaptureError(
                f"{type(self).__name__}.step() cannot be captured in a CUDA graph: it would create "
                "its state, and each replay would start afresh. Take one step before the capture."
            )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. Return the result of ``closure``, if any."""
        loss = None if closure is None else enable_grad()(closure)()
        pending = PendingUpdates(self._rule)
        with no_grad():
            try:
                for index, group in enumerate(self.param_groups):
                    self._step_group(index, group, pending)
            finally:  # or new state would stay as if a step had left it so
                pending.apply()
        return loss

    def _step_group(self, index: int, group: Group, pending: PendingUpdates) -> None:
        options = self._options(group)
        with_grads = [param for param in group["params"] if param._grad is not None]
        batches = batches_to_write(type(self).__name__, with_grads)
        may_wait = len(self.param_groups) >= _WORTH_JOINING
        if group.get("foreach") is False and not group.get("fused"):
            batches, may_wait = [[param] for batch in batches for param in batch], False
        for batch in batches:
            pending.apply_before_reading(options)
            settings = self._current_settings(index, batch[0], options)
            for params, names, flags in self._updates(group, batch):
                operands = self._operands(params, names, settings)
                pending.add(operands, tuple(map(bool, flags)), bool(group["maximize"]), may_wait)

    def _current_settings(self, index: int, param: Tensor, options: Sequence[Setting]) -> Tensor:
        real = float64 if param._dtype in (float64, complex128) else float32
        key = index, real, param._device
        if key not in self._settings:
            self._settings[key] = Settings(self._complemented, *key[1:])
        settings = self._settings[key]
        if not (capture.under_way and self._join_capture(index, param, settings, options)):
            settings.write_numbers(options)
        settings.write_tensors(options)
        return settings.vector

    def _operands(self, params: list[Tensor], names: Sequence[str], settings: Tensor) -> Operands:
        """What the rule takes. The states ``names`` are made if they are missing."""
        grads, states, steps = [], [], []
        for param in params:
            dtype, shape, grad = param._dtype, param._array.shape, param._grad
            assert grad is not None
            fits = grad._dtype is dtype and grad._array.shape == shape
            grads.append(grad if fits else self._fitted(grad, param))
            if names and param not in self.state:
                self._check_may_create_state(param)
            state = self.state[param] if names else {}
            if self._counts_steps:
                step = state.get("step", 0)
                is_tensor = isinstance(step, Tensor)
                if not (is_tensor and step._dtype is float32 and step._device is param._device):
                    self._check_may_create_state(param)  # it may also have been set by hand
                    step = state["step"] = step_count(param, float(step))
                steps.append(step)
            for name in names:
                value = state.get(name)
                if value is None:
                    self._check_may_create_state(param)
                    value = state[name] = zeros_like(param)
                elif value._dtype is not dtype or value._array.shape != shape:
                    self._check_may_create_state(param)
                    value = state[name] = self._fitted(value, param)
                states.append(value)
        if params[0]._dtype.is_complex:
            params, grads, states = (list(map(as_real, each)) for each in (params, grads, states))
        return Operands(params, grads, states, steps, [settings] * len(params))

    def _fitted(self, other: Tensor, param: Tensor) -> Tensor:
        """A kernel sees only addresses, and a checkpoint or ``.data =`` can mislead it."""
        if other.shape != param.shape:
            raise RuntimeError(
                f"{type(self).__name__}: a parameter of {param.dtype} and shape {list(param.shape)}"
                f" has a gradient or state of {other.dtype} and shape {list(other.shape)}"
            )
        return other.to(param.dtype)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for param, own in self.state.items():
            if not (isinstance(param, Tensor) and "step" in own):
                continue
            if isinstance(own["step"], numbers.Real):  # as in old checkpoints of PyTorch
                own["step"] = step_count(param, float(own["step"]))
            elif self._counts_steps and isinstance(own["step"], Tensor):
                own["step"] = own["step"].to(float32)  # now, since a captured step could not
