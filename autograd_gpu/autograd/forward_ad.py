"""Forward-mode AD: carry a tangent beside each value, and get Jacobian-vector products.

>>> from autograd_gpu.autograd import forward_ad
>>> with forward_ad.dual_level():
...     x = forward_ad.make_dual(torch.tensor(3.0), torch.tensor(1.0))
...     forward_ad.unpack_dual(x * x).tangent
tensor(6.)
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .._core.modes import Mode
from .._core.state import process
from .._core.tensor import Tensor
from ._tangents import Level

__all__ = [
    "UnpackedDualTensor",
    "dual_level",
    "enter_dual_level",
    "exit_dual_level",
    "make_dual",
    "unpack_dual",
]


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


def _level(number: int | None) -> Level | None:
    level = process.dual_level
    if number not in (None, 0):
        raise RuntimeError(f"there is no forward AD level {number}: levels do not nest")
    return level if isinstance(level, Level) else None


def enter_dual_level() -> int:
    """Start a level, for all threads, and return its number. Prefer ``dual_level``."""
    if process.dual_level is not None:
        raise RuntimeError("Nested forward mode AD is not supported at the moment")
    process.update(dual_level=Level())
    return 0


def exit_dual_level(*, level: int | None = None) -> None:
    """End the level and delete all its tangents."""
    current = _level(level)
    if current is None:
        raise RuntimeError("Trying to exit a forward AD level, but none is active")
    current.close()
    process.update(dual_level=None)


class dual_level(Mode):
    """The block within which tangents exist."""

    def __enter__(self) -> Any:
        return enter_dual_level()

    def __exit__(self, *exception: object) -> None:
        exit_dual_level()


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A view of ``tensor`` that carries ``tangent``."""
    current = _level(level)
    if current is None:
        raise RuntimeError(
            "Trying to create a dual Tensor for forward AD but no level exists, make sure to "
            "enter_dual_level() first."
        )
    for name, value in (("primal", tensor), ("tangent", tangent)):
        if not value.dtype._differentiable:
            raise ValueError(
                f"Expected {name} to be floating point or complex, but got: {value.dtype}"
            )
    if tangent.shape != tensor.shape:
        raise RuntimeError(
            "Trying to set a forward gradient that has a different size than that of the original "
            f"Tensor: {list(tangent.shape)} for {list(tensor.shape)}"
        )
    if current.tangent(tensor) is not None or current.tangent(tangent) is not None:
        raise RuntimeError(
            "Setting a forward grad at a level where there is one already is not supported"
        )
    dual = tensor._alias()
    current.attach(dual, tangent)
    return dual


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """A view of ``tensor`` without its tangent, and the tangent or None."""
    current = _level(level)
    if current is None:
        return UnpackedDualTensor(tensor, None)
    primal = tensor._alias()
    current.attach(primal, None)
    return UnpackedDualTensor(primal, current.tangent(tensor))
