"""How a tensor is printed."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._backends.cpu.arrays import widen
from ..._backends.layout import Geometry
from ..._backends.types import Array, Shape
from ..._core import dtypes
from ..._core.state import local
from ..._core.tensor import Tensor, restride
from .host import read

__all__ = ["set_printoptions"]


@dataclasses.dataclass(frozen=True)
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_PROFILES = {
    "default": _Options(),
    "short": _Options(precision=2, edgeitems=2),
    "full": _Options(threshold=math.inf),
}
_options = _PROFILES["default"]


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Choose how tensors print.

    A tensor of more than ``threshold`` elements shows only ``edgeitems`` at each end of each
    dimension. ``profile`` is "default", "short" or "full"; the other arguments override it.
    ``sci_mode`` turns exponents on or off; leaving it out lets the values decide again.
    """
    global _options
    if profile is not None and profile not in _PROFILES:
        raise ValueError(
            f"set_printoptions: profile must be one of {[*_PROFILES]}, not {profile!r}"
        )
    given: dict[str, Any] = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    changes = {name: value for name, value in given.items() if value is not None}
    start = _options if profile is None else _PROFILES[profile]
    _options = dataclasses.replace(start, sci_mode=sci_mode, **changes)


def _notation(magnitudes: Array) -> Callable[[float], str]:
    """One way to write floats that suits all these finite, positive ``magnitudes``."""
    if magnitudes.size:
        low, high = float(magnitudes.min()), float(magnitudes.max())
        is_wide = high / low > 1000 or high > 1e8 or low < 1e-4
        if is_wide if _options.sci_mode is None else _options.sci_mode:
            return f"{{:.{_options.precision}e}}".format
    if (magnitudes == np.ceil(magnitudes)).all():
        return "{:#.0f}".format
    return f"{{:.{_options.precision}f}}".format


def _column_format(values: Array) -> tuple[Callable[[Any], str], int]:
    """A function that writes any of ``values``, and the width to which it pads them."""
    if values.dtype.kind == "c":
        (real, left), (imag, right) = _column_format(values.real), _column_format(values.imag)
        return (
            lambda z: f"{real(z.real)}+{imag(z.imag).lstrip()}j".replace("+-", "-"),
            left + right + 1,
        )
    write: Callable[[Any], str] = str
    if values.dtype.kind == "f":
        values = values[np.isfinite(values) & (values != 0)]
        write = _notation(np.abs(values))
    width = max([len(write(value)) for value in values.ravel().tolist()], default=1)
    return lambda value: write(value).rjust(width), width


def _shown_values(tensor: Tensor, shortened: list[bool]) -> Array:
    """Only the two ends of each shortened dimension, so that little leaves a GPU."""
    shape, strides, offset = tensor._geometry
    edge = _options.edgeitems
    sizes: Shape = ()
    steps: Shape = ()
    for size, stride, short in zip(shape, strides, shortened, strict=True):
        sizes += (2, edge) if short else (size,)
        steps += ((size - edge) * stride, stride) if short else (stride,)
    ends = widen(read(restride(tensor, Geometry(sizes, steps, offset))))
    return ends.reshape([2 * edge if s else size for size, s in zip(shape, shortened, strict=True)])


def _contents(tensor: Tensor, indent: int) -> str:
    edge, is_large = _options.edgeitems, tensor.numel() > _options.threshold
    shortened = [is_large and size > 2 * edge for size in tensor.shape]
    values = _shown_values(tensor, shortened)
    write, width = _column_format(values)

    def block(entries: Any, dim: int) -> str:
        if dim == tensor.ndim:
            return write(entries)
        inner, margin = tensor.ndim - dim - 1, " " * (indent + dim + 1)
        parts = [block(entry, dim + 1) for entry in entries]
        if shortened[dim]:
            parts.insert(edge, "..." if inner or not edge else " ...")
        if not inner:
            count = max(1, (_options.linewidth - indent - dim) // (width + 2))
            parts = [", ".join(parts[at : at + count]) for at in range(0, len(parts), count)]
        return "[" + ("," + "\n" * (inner or 1) + margin).join(parts) + "]"

    return block(values.tolist(), 0)


def _history(tensor: Tensor) -> list[str]:
    try:
        node = tensor.grad_fn
    except RuntimeError:  # a view whose history cannot be rebuilt can still be printed
        return ["grad_fn=<Invalid>"]
    if node is not None:
        return [f"grad_fn=<{type(node).__name__}>"]
    return ["requires_grad=True"] * tensor.requires_grad


def _details(tensor: Tensor) -> list[str]:
    """What the values as they are printed do not tell."""
    default, is_empty = dtypes.get_default_dtype(), not tensor.numel()
    implied = [default] if is_empty else [default, default.to_complex(), dtypes.int64, dtypes.bool_]
    hides_size = tensor.ndim != 1 if is_empty else not _options.edgeitems
    duals = local.state.duals
    tangent = None if duals is None else duals.tangent(tensor)
    return [
        *[f"device='{tensor.device}'"] * tensor.is_cuda,
        *[f"size={tuple(tensor.shape)}"] * hides_size,
        *[f"dtype={tensor.dtype}"] * (tensor.dtype not in implied),
        *_history(tensor),
        *[f"tangent={tangent}"] * (tangent is not None),
    ]


def _describe(self: Tensor) -> str:
    # Our own subclasses, such as Parameter, put a line of their own before the tensor.
    is_ours = type(self).__module__.partition(".")[0] == "autograd_gpu"
    prefix = "tensor(" if is_ours else f"{type(self).__name__}("
    text = prefix + (_contents(self, len(prefix)) if self.numel() else "[]")
    column = len(text) - text.rfind("\n") + 1
    for detail in _details(self):
        if column + len(detail) + 2 > _options.linewidth:
            text, column = f"{text},\n{' ' * len(prefix)}{detail}", len(prefix) + len(detail)
        else:
            text, column = f"{text}, {detail}", column + len(detail) + 2
    return text + ")"


class Methods:
    __repr__ = _describe
