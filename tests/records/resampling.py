import itertools

import numpy as np

from .pooling import adaptive_avg_pool
from .schema import FLOATS, WIDE, Bad, Op, Sample, T


def tent(distance):
    return np.maximum(1 - abs(distance), 0)


def keys_cubic(distance, a=-0.75):
    d = abs(distance)
    near, far = np.polyval([a + 2, -a - 3, 0, 1], d), a * np.polyval([1, -5, 8, -4], d)
    return np.select([d < 1, d < 2], [near, far])


def resizing_matrix(old, new, step, mode, align_corners, antialias):
    if align_corners:
        step = (old - 1) / (new - 1) if new > 1 else 0
    centres = (np.arange(new) + 0.5) * step
    if mode.startswith("nearest"):
        places = centres if mode == "nearest-exact" else np.arange(new) * step
        return np.eye(old)[np.minimum(places.astype(int), old - 1)]
    if antialias:
        distance = (np.arange(old) + 0.5 - centres[:, None]) / max(step, 1)
        weights = keys_cubic(distance, -0.5) if mode == "bicubic" else tent(distance)
        return weights / weights.sum(1, keepdims=True)
    at, extended = np.arange(new) * step if align_corners else centres - 0.5, np.arange(-3, old + 3)
    weights = (keys_cubic if mode == "bicubic" else tent)(extended - at[:, None])
    return weights @ np.eye(old)[extended.clip(0, old - 1)]


def interpolate(
    x,
    size=None,
    scale_factor=None,
    mode="nearest",
    align_corners=None,
    recompute_scale_factor=None,
    antialias=False,
):
    old = np.array(x.shape[2:])
    new = np.broadcast_to(size or (old * scale_factor).astype(int), old.shape)
    if mode == "area":
        return adaptive_avg_pool(len(old), x, new)
    steps = old / new if size or recompute_scale_factor else np.ones(len(old)) / scale_factor
    for lengths in zip(old, new, steps, strict=True):
        x = np.moveaxis(x, 2, -1) @ resizing_matrix(*lengths, mode, align_corners, antialias).T
    return x


def reading_weights(unit, size, mode, padding_mode, aligned):
    """The weight of each pixel of an axis, read from a copy that is padded far enough."""
    at = (unit + 1) * (size - aligned) / 2 - 0.5 * (not aligned)
    margin = 2 * size + 3
    how = {
        "zeros": "constant",
        "border": "edge",
        "reflection": "reflect" if aligned else "symmetric",
    }
    padded = np.pad(np.eye(size), [(margin, margin), (0, 0)], how[padding_mode])
    blend = {"bilinear": tent, "bicubic": keys_cubic, "nearest": lambda d: abs(d) < 0.5}[mode]
    return blend(np.arange(-margin, size + margin) - at) @ padded


def grid_sample(x, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    result = np.zeros(x.shape[:2] + grid.shape[1:-1])
    for sample, *point in np.ndindex(grid.shape[:-1]):
        values = x[sample]
        for unit in grid[sample, *point]:
            values = values @ reading_weights(
                unit, values.shape[-1], mode, padding_mode, align_corners
            )
        result[sample, :, *point] = values
    return result


def affine_grid(theta, size, align_corners):
    ends = [0 if n == 1 else 1 if align_corners else 1 - 1 / n for n in size[2:]]
    axes = [np.linspace(-end, end, n) for end, n in zip(ends, size[2:], strict=True)]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(size[2:])], -1)
    return np.einsum("nij,...j->n...i", theta, points)


def pixel_shuffle(x, r):
    *leading, channels, height, width = x.shape
    result = np.zeros((*leading, channels // r**2, height * r, width * r))
    for row, column in np.ndindex(r, r):
        result[..., row::r, column::r] = x[..., row * r + column :: r**2, :, :]
    return result


def pixel_unshuffle(x, r):
    phases = np.stack([x[..., row::r, column::r] for row, column in np.ndindex(r, r)], -3)
    return phases.reshape(*x.shape[:-3], -1, *phases.shape[-2:])


IMAGE, GRID = T(2, 2, 3, 5), T(2, 2, 3, 2, low=-1.6, high=1.6)

RECORDS = [
    Op(
        "nn.functional.interpolate",
        interpolate,
        [
            Sample(IMAGE, (7, 3)),
            Sample(IMAGE, scale_factor=2),
            Sample(T(1, 2, 5), scale_factor=1.7, mode="nearest-exact"),
            Sample(T(1, 1, 2, 3, 5), scale_factor=(1, 1.5, 0.7), recompute_scale_factor=True),
            Sample(IMAGE, (3, 5)),
            Sample(T(0, 2, 3), 4),
        ],
        (*FLOATS, "uint8"),
        [
            Bad(Sample(IMAGE), ValueError, "either size or scale_factor"),
            Bad(Sample(IMAGE, 2, 2), ValueError, "only one of size or scale_factor"),
            Bad(Sample(IMAGE, (2, 2, 2)), ValueError, "same number of spatial dimensions"),
            Bad(Sample(IMAGE, 0), RuntimeError, "should be greater than 0"),
            Bad(Sample(IMAGE, 2, align_corners=True), ValueError, "align_corners option"),
            Bad(Sample(IMAGE, 2, antialias=True), ValueError, "Anti-alias option"),
            Bad(Sample(IMAGE, 2, recompute_scale_factor=True), ValueError, "not meaningful"),
            Bad(Sample(IMAGE, 2, mode="linear"), NotImplementedError, "Got 4D input"),
            Bad(Sample(T(2, 3), 2), NotImplementedError, "Got 2D input"),
        ],
        variant="nearest",
    ),
    Op(
        "nn.functional.interpolate",
        interpolate,
        [
            Sample(IMAGE, (5, 3), mode="bilinear"),
            Sample(IMAGE, (1, 8), mode="bilinear", align_corners=True),
            Sample(IMAGE, (3, 5), mode="bilinear"),
            Sample(T(1, 2, 5), scale_factor=1.7, mode="linear"),
            Sample(T(1, 1, 2, 3, 1), 2, mode="trilinear"),
            Sample(IMAGE, scale_factor=(1.7, 0.6), mode="bicubic"),
            Sample(IMAGE, 4, mode="bicubic", align_corners=True),
            Sample(T(1, 1, 3, 9), (5, 2), mode="bilinear", antialias=True),
            Sample(T(1, 1, 3, 9), (5, 4), mode="bicubic", antialias=True),
            Sample(IMAGE, (2, 3), mode="area"),
        ],
        variant="blending",
    ),
    Op(
        "nn.functional.grid_sample",
        grid_sample,
        [
            *[
                Sample(IMAGE, GRID, *options)
                for options in itertools.product(
                    ("bilinear", "nearest", "bicubic"),
                    ("zeros", "border", "reflection"),
                    (False, True),
                )
            ],
            Sample(T(1, 2, 2, 3, 4), T(1, 2, 1, 2, 3, low=-1.2, high=1.2), align_corners=False),
            Sample(T(1, 1, 1, 2), T(1, 2, 2, 2), "bilinear", "reflection", True),
            Sample(T(0, 1, 2, 2), T(0, 2, 2, 2), align_corners=True),
        ],
        dtypes=(*WIDE, "float16"),  # in bfloat16, PyTorch's rounded coordinates are no yardstick
        errors=[
            Bad(Sample(IMAGE, GRID, "area"), ValueError, "expected mode to be"),
            Bad(Sample(IMAGE, GRID, padding_mode="wrap"), ValueError, "expected padding_mode"),
            Bad(Sample(IMAGE, T(1, 2, 2, 2)), RuntimeError, "got sizes"),
            Bad(
                Sample(T(1, 1, 2, 2, 2), T(1, 1, 1, 1, 3), "bicubic"),
                RuntimeError,
                "only supports 4D",
            ),
        ],
    ),
    Op(
        "nn.functional.affine_grid",
        affine_grid,
        [Sample(T(2, 2, 3), (2, 1, 3, 4), False), Sample(T(1, 3, 4), (1, 2, 2, 1, 3), True)],
        errors=[Bad(Sample(T(1, 3, 3), (1, 1, 2, 2), True), ValueError, "Nx2x3")],
    ),
    Op(
        "nn.functional.pixel_shuffle",
        pixel_shuffle,
        [Sample(T(2, 8, 2, 3), 2), Sample(T(2, 2, 3), 1)],
        errors=[Bad(Sample(T(3, 2, 2), 2), RuntimeError, "divisible by")],
    ),
    Op(
        "nn.functional.pixel_unshuffle",
        pixel_unshuffle,
        [Sample(T(2, 2, 4, 6), 2), Sample(T(2, 2, 3), 1)],
        errors=[Bad(Sample(T(4, 4), 2), RuntimeError, "at least 3 dimensions")],
    ),
]
