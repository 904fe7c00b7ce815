"""Enlarging images, as a decoder does."""

import functools
from typing import Any

from .. import Maker, Miss, Work, case

_SIZES: dict[str, Any] = {"small": {"shape": (1, 16, 32, 32)}, "full": {"shape": (16, 256, 32, 32)}}
_IN_TURNS = "each dimension takes a pass, in which neighbours are read again from the cache"
_two_passes = functools.partial(case, **_SIZES, dtypes=["float32"], max_launches=2)


@_two_passes(miss=Miss(_IN_TURNS, bytes=3.2, wide=0.74))
def bilinear_upsampling(make: Maker, shape: tuple[int, ...]) -> Work:
    x = make.normal(*shape)
    return Work(lambda: make.F.interpolate(x, scale_factor=2, mode="bilinear"), [x])


@_two_passes(miss=Miss(_IN_TURNS, bytes=3.0, coalescing=0.76, wide=0.66))
def bilinear_upsampling_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    x = make.normal(*shape, requires_grad=True)
    return make.backward(lambda: make.F.interpolate(x, scale_factor=2, mode="bilinear"), [x], [])


@case(**_SIZES, dtypes=["float32"], max_launches=1)
def nearest_neighbours(make: Maker, shape: tuple[int, ...]) -> Work:
    x = make.normal(*shape)
    return Work(lambda: make.F.interpolate(x, size=(63, 63)), [x])
