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


_WARPED: dict[str, Any] = {
    "small": {"shape": (1, 16, 48, 48)},
    "full": {"shape": (8, 64, 128, 128)},
}
_GATHERED = "each result reads four pixels from anywhere, again from the cache"


def _warping(make: Maker, shape: tuple[int, ...], requires_grad: bool) -> Work:
    """As by an optical flow: each point is within a pixel or so of its own."""
    identity = make.torch.eye(2, 3, device=make.device).expand(shape[0], 2, 3)
    centres = make.F.affine_grid(identity, shape, align_corners=False)
    grid = (centres + make.normal(*centres.shape) / shape[-1]).requires_grad_(requires_grad)
    x = make.normal(*shape, requires_grad=requires_grad)
    return Work(lambda: make.F.grid_sample(x, grid, align_corners=False), [x, grid])


@case(**_WARPED, dtypes=["float32"], max_launches=1, miss=Miss(_GATHERED, 2.16, 0.43, 0))
def warping(make: Maker, shape: tuple[int, ...]) -> Work:
    return _warping(make, shape, False)


@case(**_WARPED, dtypes=["float32"], max_launches=3, miss=Miss(_GATHERED, 3.47, 0.44, 0.04))
def warping_backward(make: Maker, shape: tuple[int, ...]) -> Work:
    forward = _warping(make, shape, True)
    return make.backward(forward.run, forward.reads, forward.reads)
