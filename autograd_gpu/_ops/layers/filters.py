"""The weights with which samples at whole coordinates are blended into one between them."""

from ..._core.tensor import Tensor
from ..shapes.joining import stack
from ..tensors.creation import arange

# The slope of the cubic filter at distance one.
_SHARP, _SMOOTH = -0.75, -0.5


def _cubic_near(distance: Tensor, slope: float) -> Tensor:
    return ((slope + 2) * distance - (slope + 3)) * distance * distance + 1


def _cubic_far(distance: Tensor, slope: float) -> Tensor:
    return (((distance - 5) * distance + 8) * distance - 4) * slope


def run_from(first: Tensor, count: int) -> Tensor:
    """``first, first + 1, ...`` along a new leading dimension."""
    steps = arange(count, dtype=first.dtype, device=first.device)
    return first + steps.view(count, *[1] * first.ndim)


def neighbours(coordinates: Tensor, cubic: bool) -> tuple[Tensor, Tensor]:
    """The 2 or 4 whole numbers round each coordinate and their weights, along a new dimension 0."""
    below = coordinates.detach().floor()
    past = coordinates - below
    if not cubic:
        return run_from(below, 2), stack([1 - past, past])
    near = [_cubic_near(distance, _SHARP) for distance in (past, 1 - past)]
    weights = [_cubic_far(1 + past, _SHARP), *near, _cubic_far(2 - past, _SHARP)]
    return run_from(below - 1, 4), stack(weights)


def antialiasing_weights(distance: Tensor, cubic: bool) -> Tensor:
    """A tent of radius 1, or a cubic of radius 2."""
    if not cubic:
        return (1 - distance).clamp_min(0)
    far = _cubic_far(distance.clamp_max(2), _SMOOTH)
    return _cubic_near(distance, _SMOOTH).where(distance < 1, far)
