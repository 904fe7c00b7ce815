"""What was timed, and the statistics of its times."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

_UNITS = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9))
_NOISY = 0.1  # an interquartile range above this share of the median deserves a warning


def unit_for(seconds: float) -> tuple[str, float]:
    """The largest unit in which the time is at least one, and its length in seconds."""
    return next((unit for unit in _UNITS if seconds >= unit[1]), _UNITS[-1])


@dataclasses.dataclass(frozen=True)
class TaskSpec:
    """What a `Timer` was asked to time. Measurements with equal specs can be merged."""

    stmt: str
    setup: str
    _: dataclasses.KW_ONLY
    label: str | None = None
    sub_label: str | None = None
    description: str | None = None
    env: str | None = None
    device: str = "cpu"  # or the name of the GPU whose events were the clock
    flush_l2: bool = False
    nbytes: int | None = None
    flops: int | None = None

    def __post_init__(self) -> None:
        # A size is a natural label, and a NumPy product a natural count. Both must reach JSON.
        for name in ("label", "sub_label", "description", "env"):
            if (text := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(text))
        for name in ("nbytes", "flops"):
            if not isinstance(count := getattr(self, name), int | float | None):
                object.__setattr__(self, name, int(count))

    @property
    def title(self) -> str:
        """The label, or else the statement, followed by the sub-label."""
        return ": ".join(filter(None, (self.label or self.stmt, self.sub_label)))


@dataclasses.dataclass(repr=False)
class Measurement:
    """The times, in seconds, of some blocks of ``number_per_run`` runs each.

    The fields of ``task_spec``, such as ``label``, are its attributes too.

    >>> spec = torch.utils.benchmark.TaskSpec("x + y", "pass", nbytes=12_000_000)
    >>> torch.utils.benchmark.Measurement(10, [0.0098, 0.01, 0.0102], spec)
    x + y
      median 1.00 ms, IQR 0.02 ms, 12.0 GB/s
      3 blocks of 10 runs on cpu
    """

    number_per_run: int
    raw_times: list[float]
    task_spec: TaskSpec
    metadata: dict[Any, Any] | None = None

    def __post_init__(self) -> None:
        if self.number_per_run < 1 or not self.raw_times:
            raise ValueError("a Measurement needs at least one time, of at least one run")

    def __getattr__(self, name: str) -> Any:
        if name in TaskSpec.__dataclass_fields__ or name == "title":
            return getattr(self.task_spec, name)
        raise AttributeError(f"'Measurement' object has no attribute {name!r}")

    @property
    def times(self) -> list[float]:
        """The seconds that one run took, for each block."""
        return [seconds / self.number_per_run for seconds in self.raw_times]

    @property
    def median(self) -> float:
        """The median of ``times``."""
        return statistics.median(self.times)

    @property
    def mean(self) -> float:
        """The mean of ``times``."""
        return statistics.fmean(self.times)

    @property
    def iqr(self) -> float:
        """The spread of ``times``: the distance between their first and third quartiles."""
        low, high = np.quantile(self.times, (0.25, 0.75))
        return float(high - low)

    @property
    def gb_per_second(self) -> float | None:
        """The bandwidth achieved in the median time; None if the `Timer` had no ``nbytes``."""
        return self._rate(self.task_spec.nbytes, 1e9)

    @property
    def tflop_per_second(self) -> float | None:
        """The arithmetic achieved in the median time; None if the `Timer` had no ``flops``."""
        return self._rate(self.task_spec.flops, 1e12)

    def _rate(self, amount: int | None, unit: float) -> float | None:
        return None if amount is None or not self.median else amount / unit / self.median

    @property
    def significant_figures(self) -> int:
        """How many digits of the median the spread supports, from 1 to 5."""
        # The standard error of a median is about 0.93 IQR / sqrt(n), if the noise is normal.
        error = 0.93 * self.iqr / math.sqrt(len(self.raw_times))
        if len(self.raw_times) < 2 or not self.median:
            return 1
        return min(max(int(math.log10(self.median / error)), 1), 5) if error else 5

    def meets_confidence(self, threshold: float = _NOISY) -> bool:
        """Whether the interquartile range is under ``threshold`` times the median."""
        return self.iqr < threshold * self.median or not self.iqr

    @property
    def has_warnings(self) -> bool:
        """Whether the interquartile range is over a tenth of the median."""
        return not self.meets_confidence()

    @staticmethod
    def merge(measurements: Iterable[Measurement]) -> list[Measurement]:
        """One measurement for each distinct ``task_spec``, with all its times."""
        times: dict[TaskSpec, list[float]] = {}
        for each in measurements:
            times.setdefault(each.task_spec, []).extend(each.times)
        return [Measurement(1, merged, spec) for spec, merged in times.items()]

    def to_dict(self) -> dict[str, Any]:
        """The fields and the statistics as plain values, for JSON."""
        derived = ("median", "mean", "iqr", "gb_per_second", "tflop_per_second")
        return dataclasses.asdict(self) | {name: getattr(self, name) for name in derived}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Measurement:
        """The measurement from which ``to_dict`` made ``values``."""
        spec = TaskSpec(**values["task_spec"])
        return cls(values["number_per_run"], list(values["raw_times"]), spec, values["metadata"])

    def __repr__(self) -> str:
        spec, blocks = self.task_spec, len(self.raw_times)
        unit, scale = unit_for(self.median)
        figures = [f"{'median ' * (blocks > 1)}{self.median / scale:.2f} {unit}"]
        if blocks > 1:
            figures.append(f"IQR {self.iqr / scale:.2f} {unit}")
        lines = [
            ", ".join(filter(None, (spec.title, spec.description, spec.env))),
            ", ".join(figures + rates_of(self)),
            f"{blocks} block{'s' * (blocks > 1)} of {self.number_per_run} "
            f"run{'s' * (self.number_per_run > 1)} on {spec.device}"
            + ", L2 flushed"
            * spec.flush_l2,
        ]
        if self.has_warnings:
            lines.append("The spread is over a tenth of the median: the machine may be busy.")
        return "\n  ".join(lines)


def rates_of(measurement: Measurement) -> list[str]:
    """The rates that are known, with their units."""
    rates = ((measurement.gb_per_second, "GB/s"), (measurement.tflop_per_second, "TFLOP/s"))
    return [
        f"{rate:.0f} {unit}" if rate >= 100 else f"{rate:#.3g} {unit}"
        for rate, unit in rates
        if rate is not None
    ]
