"""The search for a step length that meets the strong Wolfe conditions.

It is algorithms 3.5 and 3.6 of Nocedal and Wright's Numerical Optimization, with the constants and
safeguards that give PyTorch's trajectories.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from .._core.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9


class Point(NamedTuple):
    """The objective at some distance along the line."""

    distance: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Point, b: Point, lower: float, upper: float) -> float:
    """Where the cubic that touches both points is least, within the bounds."""
    a, b = (a, b) if a.distance <= b.distance else (b, a)
    width = b.distance - a.distance
    bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width if width else math.nan
    discriminant = bend * bend - a.slope * b.slope
    root = math.sqrt(discriminant) if discriminant >= 0 else math.nan
    divisor = b.slope - a.slope + 2 * root
    if not math.isfinite(divisor):
        return (lower + upper) / 2
    if not divisor:  # the objective is straight here, so go downhill as far as allowed
        return upper if b.slope < 0 else lower
    return min(max(b.distance - width * (b.slope + root - bend) / divisor, lower), upper)


@dataclass
class StrongWolfe:
    """One search from ``origin``, which may try ``budget`` distances after the first."""

    evaluate: Callable[[float], Point]
    origin: Point
    budget: int
    resolution: float  # distances closer than this are not told apart
    evaluations: int = 0

    def _try(self, distance: float) -> Point:
        self.evaluations += 1
        return self.evaluate(distance)

    def _too_high(self, point: Point) -> bool:
        return point.loss > self.origin.loss + _DECREASE * point.distance * self.origin.slope

    def _flat_enough(self, point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * self.origin.slope

    def search(self, distance: float) -> Point:
        """Go further and further, until a point will do or a minimum has been passed."""
        before, point = self.origin, self._try(distance)
        while self.evaluations <= self.budget:
            if self._too_high(point) or (self.evaluations > 2 and point.loss >= before.loss):
                return self._zoom(before, point)
            if self._flat_enough(point):
                return point
            if point.slope >= 0:
                return self._zoom(before, point)
            nearest = point.distance + 0.01 * (point.distance - before.distance)
            distance = _cubic_minimum(before, point, nearest, 10 * point.distance)
            before, point = point, self._try(distance)
        return _by_loss(self.origin, point)[0]

    def _zoom(self, first: Point, second: Point) -> Point:
        """Shrink an interval that holds an acceptable point."""
        best, other = _by_loss(first, second)
        stalled = False
        while self.evaluations <= self.budget:
            lower, upper = sorted((best.distance, other.distance))
            if upper - lower < self.resolution:
                break
            distance, margin = _cubic_minimum(best, other, lower, upper), 0.1 * (upper - lower)
            near_edge = min(upper - distance, distance - lower) < margin
            # A try near an edge hardly shrinks the interval, so it is not allowed twice in a row.
            if near_edge and (stalled or distance in (lower, upper)):
                distance, near_edge = min(max(distance, lower + margin), upper - margin), False
            stalled = near_edge
            point = self._try(distance)
            if self._too_high(point) or point.loss >= best.loss:
                best, other = _by_loss(best, point)
            elif self._flat_enough(point):
                return point
            else:
                passed_minimum = point.slope * (other.distance - best.distance) >= 0
                best, other = point, best if passed_minimum else other
        return best


def _by_loss(first: Point, second: Point) -> tuple[Point, Point]:
    return (first, second) if first.loss <= second.loss else (second, first)
