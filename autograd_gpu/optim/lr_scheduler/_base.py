"""The base class of schedulers.

Attributes have PyTorch's names, private ones too: they are the keys of a scheduler's state dict.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

from ..._core.modes import no_grad
from ..._core.tensor import Tensor
from ..optimizer import Optimizer


def check_optimizer(optimizer: object) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")


def per_group(name: str, optimizer: Optimizer, value: Any) -> list[Any]:
    """Read an argument that is one value for all groups, or a list with one for each."""
    check_optimizer(optimizer)
    count = len(optimizer.param_groups)
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise ValueError(
            f"{name} must have the same length as optimizer.param_groups: "
            f"expected {count} values, but got {len(value)}"
        )
    return list(value)


def _snapshot(lr: Any) -> Any:
    return lr.clone() if isinstance(lr, Tensor) else lr


def function_state(function: object) -> dict[str, Any] | None:
    """The attributes of a callable object. Plain functions are not part of a state dict."""
    has_state = not inspect.isroutine(function) and hasattr(function, "__dict__")
    return dict(vars(function)) if has_state else None


def restore_function(function: object, state: dict[str, Any] | None) -> None:
    if state:
        vars(function).update(state)


class LRScheduler:
    """The base class of schedulers. A subclass defines ``get_lr``.

    ``last_epoch`` counts the calls of ``step``. To resume, make the scheduler first, and then load
    the state of both it and the optimizer.
    """

    _is_initial = False  # true during the step that the constructor takes
    _last_lr: list[Any]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        check_optimizer(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", _snapshot(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"param 'initial_lr' is not specified in param_groups[{index}] when resuming "
                    "a scheduler: load the optimizer's state first"
                )
        self.optimizer = optimizer
        self.base_lrs = [_snapshot(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def get_lr(self) -> Sequence[Any]:
        """Compute each group's rate for ``last_epoch``. Only ``step`` should call it."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def _get_closed_form_lr(self) -> Sequence[Any]:
        """The rates after a jump to ``last_epoch``, which cannot build on the current ones."""
        return self.get_lr()

    def get_last_lr(self) -> list[Any]:
        """The rate of each group, as the last ``step`` left it."""
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Advance the schedule by one, or jump to ``epoch``, and set the optimizer's rates."""
        if self._step_count == 1 and not self.optimizer._has_stepped:
            warnings.warn(
                "Detected call of `lr_scheduler.step()` before `optimizer.step()`. In this order "
                "the first learning rate of the schedule is skipped.",
                stacklevel=2,
            )
        self._step_count += 1
        if epoch is None:
            self.last_epoch += 1
            self._set_rates(self.get_lr())
        else:
            self._jump(epoch)

    def _jump(self, epoch: int) -> None:
        self.last_epoch = epoch
        self._set_rates(self._get_closed_form_lr())

    def _rates(self) -> list[Any]:
        return [_snapshot(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[Any]) -> None:
        for group, lr in zip(self.optimizer.param_groups, rates, strict=True):
            if isinstance(group["lr"], Tensor):
                with no_grad():
                    group["lr"].copy_(lr)
            else:
                group["lr"] = lr
        self._last_lr = self._rates()

    def _rewind(self) -> None:
        """Undo the count of the constructor's step."""
        self.last_epoch -= 1

    def state_dict(self) -> dict[str, Any]:
        """All attributes but the optimizer."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a ``state_dict``. The current rates are part of the optimizer's state."""
        vars(self).update(state_dict)
