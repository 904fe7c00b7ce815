"""What all optimizers but L-BFGS share.

Note [Settings on the device]
An update reads its numeric options, such as the learning rate, from a tensor on the parameters'
device, and counts its steps there. So a recording of one step is valid for the next, provided that
``_refresh_settings`` runs before each replay. The write of new values is never recorded.
What a recording does depend on is each group's flags, and whether its ``momentum`` and
``weight_decay`` are zero.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._backends.cuda import capture
from .._backends.cuda.runtime import run_on
from .._core.devices import CPU, Device
from .._core.dtypes import DType, float32, float64
from .._core.modes import enable_grad, no_grad, switched
from .._core.tensor import Tensor
from .._ops.optimizers.descent import accumulate
from .._ops.pointwise.complex_numbers import view_as_real
from .._ops.tensors.creation import empty, full, tensor, zeros_like
from .optimizer import Optimizer, ParamsT

Group: TypeAlias = dict[str, Any]
Setting: TypeAlias = float | Tensor

_unrecorded = functools.partial(switched, interceptors=(), inference=False, grad_enabled=False)


class Settings:
    """Some numbers in a float64 tensor whose address never changes."""

    def __init__(self, count: int, device: Device) -> None:
        self._written: list[float | None] = []
        with _unrecorded():
            self.vector = empty(count, dtype=float64, device=device)
            self.scalars = self.vector.unbind()

    def write_numbers(self, values: Sequence[Setting]) -> None:
        numbers = [None if isinstance(value, Tensor) else float(value) for value in values]
        if numbers != self._written:
            with _unrecorded():
                self.vector.copy_(tensor([each or 0.0 for each in numbers], dtype=float64))
            self._written = numbers

    def write_tensors(self, values: Sequence[Setting]) -> None:
        for scalar, value in zip(self.scalars, values, strict=True):
            if isinstance(value, Tensor):
                scalar.copy_(value.reshape(()))


def as_real(values: Tensor) -> Tensor:
    """The two parts of a complex parameter are optimized as two real ones."""
    return view_as_real(values) if values._dtype.is_complex else values


def descent_gradient(param: Tensor, group: Group, weight_decay: Tensor) -> Tensor:
    """The real gradient of what is minimized, with the penalty on the weights."""
    assert param._grad is not None
    grad = -as_real(param._grad) if group["maximize"] else as_real(param._grad)
    return accumulate(grad, as_real(param), weight_decay) if group["weight_decay"] else grad


def zeroed_state(state: dict[str, Tensor], name: str, param: Tensor) -> Tensor:
    """The real form of ``state[name]``, which starts as zeros."""
    if name not in state:
        state[name] = zeros_like(param)
    return as_real(state[name])


def step_count(param: Tensor, steps: float = 0) -> Tensor:
    return full((), steps, dtype=float32, device=param.device)


def count_step(state: dict[str, Tensor], param: Tensor) -> None:
    if "step" not in state:
        state["step"] = step_count(param)
    state["step"].add_(1)


def check_not_negative(**options: Setting) -> None:
    for name, value in options.items():
        if isinstance(value, Tensor) and value.numel() != 1:
            raise ValueError(f"Tensor {name} must be 1-element, not {list(value.shape)}")
        if not value >= 0:
            label = {"lr": "learning rate", "eps": "epsilon value"}.get(name, f"{name} value")
            raise ValueError(f"Invalid {label}: {value}")


class FirstOrder(Optimizer):
    """An optimizer that updates each parameter from its gradient and its own state.

    ``foreach``, ``fused`` and ``capturable`` choose between ways of getting the same result. Every
    update here is capturable, and made of fused kernels.
    """

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        if defaults["differentiable"]:
            raise NotImplementedError(
                f"{type(self).__name__}: differentiable=True is not supported. To differentiate "
                "through an update, write it with ops that do not work in place."
            )
        if defaults.get("fused") and defaults["foreach"]:
            raise RuntimeError("`fused` and `foreach` cannot be `True` together.")
        super().__init__(params, defaults)

    def _numbers(self, group: Group) -> Sequence[Setting]:
        """The options that ``_update`` reads from its settings."""
        raise NotImplementedError

    def _update(self, group: Group, params: list[Tensor], settings: Settings) -> None:
        """Update parameters that have gradients, and one device and dtype."""
        raise NotImplementedError

    @functools.cached_property
    def _settings(self) -> dict[tuple[int, Device], Settings]:
        """By the index of the group, and the device."""
        return {}

    def _refresh_settings(self) -> None:
        for (index, _), settings in self._settings.items():
            settings.write_numbers(self._numbers(self.param_groups[index]))

    def _join_capture(self, key: tuple[int, Device], params: list[Tensor]) -> bool:
        """If this update is going into a CUDA graph, have each replay refresh the settings."""
        recording = None if key[1] is CPU else run_on(key[1]._index, capture.current)
        if recording is None:
            return False
        has_state = [bool(self.state.get(param)) for param in params]
        if key not in self._settings or any(has_state) != all(has_state):
            raise capture.CaptureError(
                f"{type(self).__name__}.step() cannot be captured in a CUDA graph: it would create "
                "its state, and each replay would start afresh. Take one step before the capture."
            )
        recording.graph.preparations[self._refresh_settings] = None
        return True

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. Return the result of ``closure``, if any."""
        loss = None if closure is None else enable_grad()(closure)()
        with no_grad():
            for index, group in enumerate(self.param_groups):
                numbers = self._numbers(group)
                for params in _batches(group):
                    key = index, params[0]._device
                    if not (capture.under_way and self._join_capture(key, params)):
                        if key not in self._settings:
                            self._settings[key] = Settings(len(numbers), key[1])
                        self._settings[key].write_numbers(numbers)
                    self._settings[key].write_tensors(numbers)
                    self._update(group, params, self._settings[key])
        return loss

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for param, own in self.state.items():
            # Old checkpoints of PyTorch count steps in Python.
            if isinstance(param, Tensor) and isinstance(own.get("step"), int | float):
                own["step"] = step_count(param, own["step"])


def _batches(group: Group) -> list[list[Tensor]]:
    params = [param for param in group["params"] if param._grad is not None]
    if group.get("foreach") is False and not group.get("fused"):
        return [[param] for param in params]
    alike: dict[tuple[Device, DType, int], list[Tensor]] = {}
    # Parameters that are one in memory take turns, since their updates would race in one kernel.
    turns: dict[tuple[int, int], int] = {}
    for param in params:
        start = id(param._storage.buffer), param._offset
        turn = turns[start] = turns.get(start, 0) + 1
        alike.setdefault((param._device, param._dtype, turn), []).append(param)
    return list(alike.values())
