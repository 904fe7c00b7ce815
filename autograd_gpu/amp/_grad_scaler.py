"""Scaling the loss, so that float16 gradients do not underflow."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends.cpu.arrays import silent
from .._backends.cuda import capture, runtime
from .._core.devices import Device, DeviceLike
from .._core.dtypes import float16, float32
from .._core.modes import no_grad, switched
from .._core.state import refuse_replay
from .._core.tensor import Tensor
from .._ops.optimizers import gradients
from .._ops.tensors.creation import full
from ..optim import Optimizer


def _in_float32(value: float) -> float:
    return float(silent().run(np.float32, value))


@dataclass
class _Check:
    """What has become of one optimizer's gradients since the last ``update``."""

    verdicts: list[Tensor]  # for each device and dtype, whether they are all finite
    stepped: bool = False
    _finite: bool | None = None

    def is_finite(self) -> bool:
        if self._finite is None:
            self._finite = all(self.verdicts)
        return self._finite


class GradScaler:
    """Multiplies the loss by a large factor, and divides the gradients by it before each step.

    A step whose gradients overflow is skipped, and the factor is multiplied by ``backoff_factor``.
    After ``growth_interval`` good steps in a row it is multiplied by ``growth_factor``. ``step``
    waits for the GPU once, to learn which it is. bfloat16 has float32's range and needs no scaler.

    >>> x = torch.ones(2, requires_grad=True)
    >>> optimizer, scaler = torch.optim.SGD([x], lr=0.25), torch.amp.GradScaler("cpu")
    >>> scaler.scale(x.sum()).backward()
    >>> scaler.step(optimizer)
    >>> scaler.update()
    >>> x
    tensor([0.7500, 0.7500], requires_grad=True)
    """

    _never_replayed = "_scale", "_growth_tracker"  # a plan multiplies by one of the tensors

    def __init__(
        self,
        device: DeviceLike = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and Device(device).type == "cuda" and not runtime.device_count():
            warnings.warn(
                "GradScaler is enabled, but CUDA is not available. Disabling.", stacklevel=2
            )
            enabled = False
        if enabled and not growth_factor > 1:
            raise AssertionError(f"The growth factor must be > 1.0, not {growth_factor}")
        if enabled and not backoff_factor < 1:
            raise AssertionError(f"The backoff factor must be < 1.0, not {backoff_factor}")
        self._enabled, self._scale = enabled, _in_float32(init_scale)
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval, self._growth_tracker = growth_interval, 0
        # A 0-d float32 tensor, unlike a number, lifts a float16 loss to a dtype that holds it.
        self._copies: dict[Device, Tensor] = {}
        self._checks: dict[Optimizer, _Check] = {}

    def _scale_on(self, device: Device) -> Tensor:
        if device not in self._copies:
            # It is part of no one computation.
            with capture.paused(device.index), switched(inference=False, interceptors=()):
                self._copies[device] = full((), self._scale, dtype=float32, device=device)
        return self._copies[device]

    def _set_scale(self, scale: float) -> None:
        refuse_replay("it changes a GradScaler's scale")
        self._scale = _in_float32(scale)
        for copy in self._copies.values():
            copy.fill_(self._scale)

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each tensor in an iterable, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return outputs * self._scale_on(outputs.device)
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise ValueError(
                f"outputs must be a Tensor or an iterable of Tensors, not {type(outputs).__name__}"
            )
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    @no_grad()
    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale now, say to clip them. Otherwise ``step`` does."""
        if not self._enabled:
            return
        if not self._copies:
            raise AssertionError(
                "Attempted to unscale gradients that did not come from scale(loss)."
            )
        if optimizer in self._checks:
            raise RuntimeError(
                "unscale_() is being called after step()."
                if self._checks[optimizer].stepped
                else "unscale_() has already been called on this optimizer since the last update()."
            )
        params = [param for group in optimizer.param_groups for param in group["params"]]
        grads = [gradients.as_real(param._grad) for param in params if param._grad is not None]
        if any(grad.dtype is float16 for grad in grads):
            raise ValueError("Attempting to unscale FP16 gradients. Keep parameters in float32.")
        verdicts = [
            gradients.unscale_(batch, self._scale_on(batch[0].device))
            for batch in gradients.batches_to_write("unscale_", grads)
        ]
        self._checks[optimizer] = _Check(verdicts)

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients, and call ``optimizer.step`` unless any is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs or any(map(callable, args)):
            raise RuntimeError("Closure use is not currently supported if GradScaler is enabled.")
        capture.refuse("waits to learn whether the gradients are finite")
        if optimizer not in self._checks:
            self.unscale_(optimizer)
        check = self._checks[optimizer]
        if check.stepped:
            raise RuntimeError("step() has already been called since the last update().")
        if not check.verdicts:
            raise AssertionError(
                "No inf checks were recorded for this optimizer: it has no gradients."
            )
        check.stepped = optimizer._has_stepped = True  # a skipped step is no error of order
        return optimizer.step(*args, **kwargs) if check.is_finite() else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adjust the scale, or set it to ``new_scale``. Call it once, after all the steps."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._set_scale(float(new_scale))
        elif not self._checks:
            raise AssertionError("No inf checks were recorded prior to update: call step() first.")
        elif not all(check.is_finite() for check in self._checks.values()):
            self._set_scale(self._scale * self._backoff_factor)
            self._growth_tracker = 0
        else:
            self._growth_tracker += 1
            if self._growth_tracker >= self._growth_interval:
                self._growth_tracker = 0
                if np.isfinite(grown := _in_float32(self._scale * self._growth_factor)):
                    self._set_scale(grown)
        self._checks = {}

    def is_enabled(self) -> bool:
        """Whether this scaler does anything."""
        return self._enabled

    def get_scale(self) -> float:
        """The current scale, or 1 if disabled."""
        if not self._enabled:
            return 1.0
        refuse_replay("it reads a GradScaler's scale")
        return self._scale

    def get_growth_factor(self) -> float:
        """What the scale is multiplied by after enough good steps."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Change the growth factor."""
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """What the scale is multiplied by after an overflow."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Change the backoff factor."""
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """The number of good steps in a row after which the scale grows."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Change the growth interval."""
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """The scale, the settings and the count of good steps; nothing if disabled."""
        if not self._enabled:
            return {}
        return {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": self._growth_tracker,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a ``state_dict``."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError(
                "The source state dict is empty: it may come from a disabled GradScaler."
            )
        self._set_scale(state_dict["scale"])
        self._growth_factor = state_dict["growth_factor"]
        self._backoff_factor = state_dict["backoff_factor"]
        self._growth_interval = state_dict["growth_interval"]
        self._growth_tracker = state_dict["_growth_tracker"]
