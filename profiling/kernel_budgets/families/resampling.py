"""Enlarging images, as a decoder does."""

from typing import Any

from .. import Maker, Miss, Work, case

_SIZES: dict[str, Any] = {"small": {"shape": (1, 16, 32, 32)}, "full": {"shape": (16, 256, 32, 32)}}


@case(**_SIZES, max_launches=1)
def bilinear_upsampling(make: Maker, shape: tuple[int, ...]) -> Work:
    x = make.normal(*shape)
    return Work(lambda: make.F.interpolate(x, scale_factor=2, mode="bilinear"), [x])


@case(**_SIZES, max_launches=1)
def bilinear_upsampling_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    x = make.normal(*shape, requires_grad=True)
    return make.backward(lambda: make.F.interpolate(x, scale_factor=2, mode="bilinear"), [x], [])


@case(**_SIZES, dtypes=["float32"], max_launches=1)
def nearest_neighbours(make: Maker, shape: tuple[int, ...]) -> Work:
    x = make.normal(*shape)
    return Work(lambda: make.F.interpolate(x, size=(63, 63)), [x])


_LOGITS: dict[str, Any] = {"small": {"shape": (1, 2, 65, 65)}, "full": {"shape": (8, 21, 65, 65)}}


@case(**_LOGITS, dtypes=["float32"], max_launches=1)
def odd_logits_to_pixels(make: Maker, shape: tuple[int, ...]) -> Work:
    x = make.normal(*shape, requires_grad=True)
    return Work(lambda: make.F.interpolate(x, 513, mode="bilinear", align_corners=True), [x])


@case(
    **_LOGITS,
    dtypes=["float32"],
    max_launches=2,
    miss=Miss(
        "too few rows fit on chip, so each dimension takes a pass",
        bytes=2.4,
        coalescing=0.51,
        wide=0,
    ),
)
def odd_logits_to_pixels_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    forward = odd_logits_to_pixels(make, shape)
    return make.backward(forward.run, forward.reads, [])
