"""Schedules made of other schedules."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from ..optimizer import Optimizer
from ._base import LRScheduler
from ._plateau import ReduceLROnPlateau


class _Combined(LRScheduler):
    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        name = type(self).__name__
        if not schedulers:
            raise ValueError(f"{name} expects at least one scheduler")
        self.optimizer = optimizer or schedulers[0].optimizer
        for index, scheduler in enumerate(schedulers):
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ValueError(
                    f"{name} does not support `ReduceLROnPlateau`, whose step needs a metric"
                )
            if scheduler.optimizer is not self.optimizer:
                raise ValueError(
                    f"{name} expects all schedulers to belong to the same optimizer, but the one "
                    f"at index {index} has another"
                )
        self._schedulers = list(schedulers)
        self._last_lr = self._rates()

    def _rewind(self) -> None:
        for scheduler in self._schedulers:
            scheduler._rewind()

    def state_dict(self) -> dict[str, Any]:
        parts = [scheduler.state_dict() for scheduler in self._schedulers]
        return super().state_dict() | {"_schedulers": parts}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, part in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(part)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


class ChainedScheduler(_Combined):
    """Steps all of ``schedulers`` at once, in order."""

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()

    def _initial_step(self) -> None:
        for scheduler in self._schedulers:
            scheduler._initial_step()
        self._last_lr = self._rates()

    def _jump(self, epoch: int) -> None:
        # A sequence jumps only to the start. The first part sets the rates, the others scale them.
        self._schedulers[0]._jump(epoch)
        for scheduler in self._schedulers[1:]:
            scheduler._initial_step()
        self._last_lr = self._rates()


class SequentialLR(_Combined):
    """Passes from one of ``schedulers`` to the next at each of the ``milestones``.

    >>> optimizer = torch.optim.SGD([torch.ones(1)], lr=1.0)
    >>> warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, 0.25, total_iters=3)
    >>> decay = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    >>> schedule = torch.optim.lr_scheduler.SequentialLR(optimizer, [warm_up, decay], [3])
    >>> rates = []
    >>> for _ in range(5):
    ...     optimizer.step()
    ...     schedule.step()
    ...     rates += schedule.get_last_lr()
    >>> rates
    [0.5, 0.75, 1.0, 0.5, 0.25]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                "Sequential Schedulers expects number of schedulers provided to be one more than "
                f"the number of milestone points, but got {len(schedulers)} and {len(milestones)}"
            )
        self._milestones = list(milestones)
        self.last_epoch = last_epoch + 1
        # Each part took a first step when it was made. Only that of the one in charge may stay.
        self._set_rates([group["initial_lr"] for group in optimizer.param_groups])
        self._rewind()
        self._initial_step()

    def _in_charge(self, epoch: int) -> LRScheduler:
        return self._schedulers[bisect.bisect_right(self._milestones, epoch)]

    def _initial_step(self) -> None:
        self._in_charge(0)._initial_step()
        self._last_lr = self._rates()

    def _jump(self, epoch: int) -> None:
        self.last_epoch = epoch
        began = max([0, *(milestone for milestone in self._milestones if milestone <= epoch)])
        self._in_charge(epoch)._jump(epoch - began)
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        if self.last_epoch in self._milestones:
            self._jump(self.last_epoch)
        else:
            self._in_charge(self.last_epoch).step()
            self._last_lr = self._rates()
