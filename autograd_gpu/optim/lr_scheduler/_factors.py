"""Schedules that multiply the learning rate by a factor."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from ..optimizer import Optimizer
from ._base import LRScheduler, function_state, per_group, restore_function

_Functions: TypeAlias = Callable[[int], float] | Sequence[Callable[[int], float]]


class _WithFunctions(LRScheduler):
    def __init__(self, optimizer: Optimizer, lr_lambda: _Functions, last_epoch: int = -1) -> None:
        self.lr_lambdas = per_group("lr_lambda", optimizer, lr_lambda)
        for function in self.lr_lambdas:
            if not callable(function):
                raise TypeError(
                    f"lr_lambda should be a function, but got {type(function).__name__}"
                )
        super().__init__(optimizer, last_epoch)

    def _scaled(self, rates: list[Any]) -> list[Any]:
        pairs = zip(rates, self.lr_lambdas, strict=True)
        return [lr * function(self.last_epoch) for lr, function in pairs]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": list(map(function_state, self.lr_lambdas))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for function, state in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            restore_function(function, state)
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})


class LambdaLR(_WithFunctions):
    """Sets the rate to the initial one times ``lr_lambda(epoch)``."""

    def get_lr(self) -> list[Any]:
        return self._scaled(self.base_lrs)


class MultiplicativeLR(_WithFunctions):
    """Multiplies the rate by ``lr_lambda(epoch)`` at each step."""

    def get_lr(self) -> list[Any]:
        return self._rates() if self._is_initial else self._scaled(self._rates())


class _Scaling(LRScheduler):
    """A step scales the current rates, not the initial ones, so several such schedules combine."""

    def _factor(self, epoch: int) -> float:
        """The rate at ``epoch`` over the initial rate."""
        raise NotImplementedError

    def _ratio(self, epoch: int) -> float:
        """The rate at ``epoch`` over that of the epoch before."""
        before = self._factor(epoch - 1)
        return self._factor(epoch) / before if before else 1.0

    def get_lr(self) -> list[Any]:
        if self.last_epoch == 0:
            ratio = self._factor(0)
        else:  # a resumed optimizer already has this epoch's rates
            ratio = 1.0 if self._is_initial else self._ratio(self.last_epoch)
        return [lr * ratio for lr in self._rates()]

    def _get_closed_form_lr(self) -> list[Any]:
        return [lr * self._factor(self.last_epoch) for lr in self.base_lrs]


class StepLR(_Scaling):
    """Multiplies the rate by ``gamma`` every ``step_size`` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _ratio(self, epoch: int) -> float:
        return 1.0 if epoch % self.step_size else self.gamma


class MultiStepLR(_Scaling):
    """Multiplies the rate by ``gamma`` at each of the ``milestones``."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = collections.Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(count for at, count in self.milestones.items() if at <= epoch)

    def _ratio(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ConstantLR(_Scaling):
    """Holds the rate at ``factor`` times its value for the first ``total_iters`` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(
                f"Constant multiplicative factor expected to be between 0 and 1, not {factor}"
            )
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1.0

    def get_lr(self) -> list[Any]:
        ends_at_zero = not self.factor and self.last_epoch == self.total_iters
        return self._get_closed_form_lr() if ends_at_zero else super().get_lr()


class LinearLR(_Scaling):
    """Scales the rate by a factor that moves evenly from ``start_factor`` to ``end_factor``."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not 0 < start_factor <= 1:
            raise ValueError(
                "Starting multiplicative factor expected to be greater than 0 and less or equal "
                f"to 1, not {start_factor}"
            )
        if not 0 <= end_factor <= 1:
            raise ValueError(
                f"Ending multiplicative factor expected to be between 0 and 1, not {end_factor}"
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        done = _fraction(epoch, self.total_iters)
        return self.start_factor + (self.end_factor - self.start_factor) * done


class ExponentialLR(_Scaling):
    """Multiplies the rate by ``gamma`` at each step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch

    def _ratio(self, epoch: int) -> float:
        return self.gamma


class PolynomialLR(_Scaling):
    """Scales the rate by the fraction of ``total_iters`` that is left, raised to ``power``."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return float((1 - _fraction(epoch, self.total_iters)) ** self.power)


def _fraction(epoch: int, total: int) -> float:
    return min(epoch, total) / total if total else 0.0
