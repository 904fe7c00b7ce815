"""Schedules that swing between two learning rates."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ..optimizer import Optimizer
from ._base import LRScheduler, function_state, per_group, restore_function

_Values: TypeAlias = float | Sequence[float]


def _along_cosine(start: Any, end: Any, fraction: float) -> Any:
    return end + (start - end) * (1 + math.cos(math.pi * fraction)) / 2


def _along_line(start: Any, end: Any, fraction: float) -> Any:
    return start + (end - start) * fraction


def _check_count(name: str, value: object) -> int:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"Expected positive integer {name}, but got {value}")
    return value


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to ``eta_min`` along half a cosine of ``T_max`` steps, then raises it."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, epoch: int) -> Any:
        return _along_cosine(1.0, 0.0, epoch / self.T_max)

    def get_lr(self) -> list[Any]:
        epoch, floor, rates = self.last_epoch, self.eta_min, self._rates()
        if self._is_initial:
            return rates
        if self._step_count == 1 and epoch > 0:  # a sequence has passed to this schedule
            return self._get_closed_form_lr()
        # Building on the current rates lets other schedules act too. At the floor nothing is left.
        if (epoch - 1) % (2 * self.T_max) == self.T_max:
            pairs = zip(rates, self.base_lrs, strict=True)
            return [lr + (base - floor) * self._height(epoch) for lr, base in pairs]
        ratio = self._height(epoch) / self._height(epoch - 1)
        return [floor + (lr - floor) * ratio for lr in rates]

    def _get_closed_form_lr(self) -> list[Any]:
        return [
            _along_cosine(lr, self.eta_min, self.last_epoch / self.T_max) for lr in self.base_lrs
        ]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Lowers the rate along a cosine for ``T_0`` steps, then restarts, ``T_mult`` times slower."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self.T_i = self.T_0 = _check_count("T_0", T_0)
        self.T_mult, self.eta_min = _check_count("T_mult", T_mult), eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Any]:
        return [_along_cosine(lr, self.eta_min, self.T_cur / self.T_i) for lr in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Advance by one, or go to ``epoch``, which may be fractional."""
        if epoch is not None or self._is_initial:
            self._jump(self.last_epoch + 1 if epoch is None else epoch)
            return
        self.last_epoch += 1
        self.T_cur += 1
        if self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        self._set_rates(self.get_lr())

    def _jump(self, epoch: float) -> None:
        if epoch < 0:
            raise ValueError(f"Expected non-negative epoch, but got {epoch}")
        self.last_epoch, self.T_i = math.floor(epoch), self.T_0
        self.T_cur = epoch % self.T_0 if self.T_mult == 1 else epoch
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._set_rates(self.get_lr())


class _WithMomentum(LRScheduler):
    """A schedule that can move the momentum, or Adam's first beta, against the rate."""

    def _prepare_momentum(
        self, optimizer: Optimizer, lowest: _Values, highest: _Values, last_epoch: int
    ) -> tuple[list[float], list[float]]:
        self.use_beta1 = "betas" in optimizer.defaults
        if not (self.use_beta1 or "momentum" in optimizer.defaults):
            raise ValueError(
                "optimizer must support momentum or beta1 with `cycle_momentum` option enabled"
            )
        lows = per_group("base_momentum", optimizer, lowest)
        highs = per_group("max_momentum", optimizer, highest)
        if last_epoch == -1:
            for group, low, high in zip(optimizer.param_groups, lows, highs, strict=True):
                group.update(max_momentum=high, base_momentum=low)
        return lows, highs

    def _set_momentums(self, values: Sequence[float]) -> None:
        for group, value in zip(self.optimizer.param_groups, values, strict=True):
            if self.use_beta1:
                group["betas"] = (value, *group["betas"][1:])
            else:
                group["momentum"] = value


class CyclicLR(_WithMomentum):
    """Moves the rate from ``base_lr`` to ``max_lr`` and back along straight lines, for ever.

    The height is constant in mode ``"triangular"``, halves each cycle in ``"triangular2"``, and
    shrinks by ``gamma`` each step in ``"exp_range"``. Or ``scale_fn`` gives it, from the number of
    the cycle, or of the step if ``scale_mode`` is ``"iterations"``.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: _Values,
        max_lr: _Values,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: _Values = 0.8,
        max_momentum: _Values = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None:
            if mode not in ("triangular", "triangular2", "exp_range"):
                raise ValueError(f"mode is invalid and scale_fn is None: got {mode!r}")
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        base_lrs = per_group("base_lr", optimizer, base_lr)
        self.max_lrs = per_group("max_lr", optimizer, max_lr)
        self.total_size = float(
            step_size_up + (step_size_up if step_size_down is None else step_size_down)
        )
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.cycle_momentum = mode, gamma, cycle_momentum
        self._scale_fn_custom, self.scale_mode = scale_fn, scale_mode
        if cycle_momentum:
            self.base_momentums, self.max_momentums = self._prepare_momentum(
                optimizer, base_momentum, max_momentum, last_epoch
            )
        if last_epoch == -1:
            self.optimizer = optimizer
            self._set_rates(base_lrs)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs

    def scale_fn(self, x: float) -> float:
        """The height of cycle or step ``x``, as a fraction of the full one."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "exp_range":
            return math.pow(self.gamma, x)
        return math.pow(0.5, x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[Any]:
        cycles, phase = divmod(self.last_epoch / self.total_size, 1)
        rising = phase <= self.step_ratio
        height = phase / self.step_ratio if rising else (1 - phase) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            spans = zip(self.max_momentums, self.base_momentums, strict=True)
            self._set_momentums([_along_line(start, end, height) for start, end in spans])
        spans = zip(self.base_lrs, self.max_lrs, strict=True)
        return [_along_line(start, end, height) for start, end in spans]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_scale_fn_custom": function_state(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        restore_function(self._scale_fn_custom, state_dict["_scale_fn_custom"])
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})


_ANNEALING = {"cos": _along_cosine, "linear": _along_line}


def _phases(total_steps: int, rise: float, three_phase: bool) -> list[dict[str, Any]]:
    """When each phase ends, and the keys in a group of the values between which it moves."""
    start, peak = ("initial_lr", "max_momentum"), ("max_lr", "base_momentum")
    stops = [start, peak, *[start] * three_phase, ("min_lr", "max_momentum")]
    ends = [rise - 1, *[2 * rise - 2] * three_phase, total_steps - 1]
    return [
        {
            "end_step": end,
            "start_lr": a[0],
            "end_lr": b[0],
            "start_momentum": a[1],
            "end_momentum": b[1],
        }
        for end, a, b in zip(ends, stops, stops[1:], strict=False)
    ]


class OneCycleLR(_WithMomentum):
    """Raises the rate to ``max_lr`` over the first ``pct_start`` of the steps, then lowers it.

    It starts at ``max_lr / div_factor`` and ends ``final_div_factor`` times lower than that. With
    ``three_phase`` it returns to the start as fast as it rose. Step it after every batch.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: _Values,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: _Values = 0.85,
        max_momentum: _Values = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError(
                    "You must define either total_steps OR (epochs AND steps_per_epoch)"
                )
            total_steps = _check_count("epochs", epochs) * _check_count(
                "steps_per_epoch", steps_per_epoch
            )
        if not 0 <= pct_start <= 1:
            raise ValueError(f"Expected float between 0 and 1 pct_start, but got {pct_start}")
        if anneal_strategy not in _ANNEALING:
            raise ValueError(
                f"anneal_strategy must be one of 'cos' or 'linear', not {anneal_strategy!r}"
            )
        self.total_steps = _check_count("total_steps", total_steps)
        self._schedule_phases = _phases(total_steps, pct_start * total_steps, bool(three_phase))
        self._anneal_func_type, self.cycle_momentum = anneal_strategy, cycle_momentum
        peaks = per_group("max_lr", optimizer, max_lr)
        if last_epoch == -1:
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                start = peak / div_factor
                group.update(initial_lr=start, max_lr=peak, min_lr=start / final_div_factor)
        if cycle_momentum:
            self._prepare_momentum(optimizer, base_momentum, max_momentum, last_epoch)
        super().__init__(optimizer, last_epoch)

    def _annealed(self, what: str) -> list[Any]:
        phases, now = self._schedule_phases, self.last_epoch
        index = sum(now > phase["end_step"] for phase in phases[:-1])
        phase, began = phases[index], phases[index - 1]["end_step"] if index else 0
        length = phase["end_step"] - began
        fraction = (now - began) / length if length else 1.0
        anneal = _ANNEALING[self._anneal_func_type]
        start, end = phase[f"start_{what}"], phase[f"end_{what}"]
        return [anneal(group[start], group[end], fraction) for group in self.optimizer.param_groups]

    def get_lr(self) -> list[Any]:
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"Tried to step {self.last_epoch} times. The specified number of total steps is "
                f"{self.total_steps}"
            )
        if self.cycle_momentum:
            self._set_momentums(self._annealed("momentum"))
        return self._annealed("lr")
