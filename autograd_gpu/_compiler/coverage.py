"""Which index of one loop stored the element that each index of another loads.

The stored Ref's strides make a number system, in which each address has one digit for each of its
dimensions. If no digit of the loaded addresses ever carries, both Refs are boxes in that system.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from .._backends.rounding import ceil_div
from .._backends.types import Shape
from .ir import Ref, Remap


class Apart(NamedTuple):
    """None of the elements was stored."""


class Within(NamedTuple):
    """All were. ``remap`` turns each Ref of the storing loop into one with the loader's indices."""

    remap: Remap


class Finer(NamedTuple):
    """Ask again in this shape, which divides one dimension in two."""

    shape: Shape


class Cut(NamedTuple):
    """Ask again for the indices before this one, and for the rest."""

    dim: int
    at: int


class _Digit(NamedTuple):
    unit: int  # in elements
    dim: int | None  # of the stored Ref; None for the gaps between single elements
    size: int


def _digits(stored: Ref) -> list[_Digit] | None:
    """The largest unit first."""
    steps = enumerate(zip(stored.strides, stored.shape, strict=True))
    digits = [_Digit(stride, dim, size) for dim, (stride, size) in steps if size > 1]
    if all(each.unit != 1 for each in digits):
        digits.append(_Digit(1, None, 1))
    digits.sort(key=lambda each: -each.unit)
    is_nested = all(outer.unit % inner.unit == 0 for outer, inner in itertools.pairwise(digits))
    return digits if is_nested else None


def _first_element(ref: Ref, digits: list[_Digit]) -> list[int]:
    found, rest = [], ref.offset // ref.dtype.itemsize
    for digit in digits:
        value, rest = divmod(rest, digit.unit)
        found.append(value)
    return found


def coverage(loaded: Ref, stored: Ref) -> Apart | Within | Finer | Cut | None:
    """None if strides cannot say. ``stored`` shows no element twice."""
    if not loaded.overlaps(stored):
        return Apart()
    if loaded.dtype is not stored.dtype or (digits := _digits(stored)) is None:
        return None
    moves: list[dict[int, int]] = [{} for _ in digits]  # by how much each dimension moves the digit
    for dim, (size, stride) in enumerate(zip(loaded.shape, loaded.strides, strict=True)):
        if size == 1 or not stride:
            continue
        at = next(at for at, digit in enumerate(digits) if digit.unit <= stride)
        moves[at][dim], rest = divmod(stride, digits[at].unit)
        if rest:
            return None
        if at and stride * size > (period := digits[at - 1].unit):
            run = period // stride
            if period % stride == 0 and size % run == 0:
                return Finer((*loaded.shape[:dim], size // run, run, *loaded.shape[dim + 1 :]))
    return _as_boxes(loaded, stored, digits, moves)


def _as_boxes(
    loaded: Ref, stored: Ref, digits: list[_Digit], moves: list[dict[int, int]]
) -> Apart | Within | Cut | None:
    firsts, starts = _first_element(loaded, digits), _first_element(stored, digits)
    cuts, is_apart = [], False
    for at, (digit, own, first, start) in enumerate(
        zip(digits, moves, firsts, starts, strict=True)
    ):
        last = first + sum(step * (loaded.shape[dim] - 1) for dim, step in own.items())
        end = start + digit.size
        if at and max(last + 1, end) * digit.unit > digits[at - 1].unit:
            return None
        if last < start or end <= first:
            is_apart = True
        elif first < start or end <= last:
            dim = max(own, key=own.__getitem__)
            index = ceil_div((start if first < start else end) - first, own[dim])
            cuts.append(Cut(dim, min(index, loaded.shape[dim] - 1)))
    if is_apart or cuts:
        return Apart() if is_apart else cuts[0]

    def remap(ref: Ref) -> Ref:
        strides, shift = [0] * len(loaded.shape), 0
        for digit, own, first, start in zip(digits, moves, firsts, starts, strict=True):
            if digit.dim is not None:
                shift += (first - start) * ref.strides[digit.dim]
                for dim, step in own.items():
                    strides[dim] = step * ref.strides[digit.dim]
        return ref.restride(loaded.shape, tuple(strides), shift)

    return Within(remap)
