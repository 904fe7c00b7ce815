"""Making complex tensors, and taking them apart."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._backends.layout import Geometry, broadcast_shapes
from ..._core import autocast
from ..._core.dtypes import Kind, float32, float64
from ..._core.structured import tensor_primitive
from ..._core.tensor import Tensor, restride
from ..checks import check_alike, check_tensors
from ..declare import Returns, Value, inplace, pointwise, returns_own
from ..shapes.joining import stack

__all__ = [
    "angle",
    "complex",
    "conj",
    "conj_physical",
    "imag",
    "polar",
    "real",
    "resolve_conj",
    "sgn",
    "view_as_complex",
    "view_as_real",
]


@tensor_primitive(views=True)
def _view_as_real(input: Tensor) -> Tensor:
    shape, strides, offset = input._geometry
    pairs = Geometry((*shape, 2), (*[2 * stride for stride in strides], 1), 2 * offset)
    return restride(input, pairs, input.dtype.to_real())


@_view_as_real.gradient("input")
def _view_as_real_gradient(grad: Tensor) -> Tensor:
    return _view_as_complex(grad if _holds_pairs(grad) else grad.new_empty(grad.shape).copy_(grad))


def view_as_real(input: Tensor) -> Tensor:
    """A view with a last dimension of size two: the real and the imaginary part."""
    if not input.is_complex():
        raise RuntimeError(f"view_as_real is only supported for complex tensors, not {input.dtype}")
    return _view_as_real(input)


def _holds_pairs(input: Tensor) -> bool:
    shape, strides, offset = input._geometry
    outer = [stride for size, stride in zip(shape[:-1], strides, strict=False) if size > 1]
    return (
        shape[-1:] == (2,) and strides[-1] == 1 and not any(each % 2 for each in (*outer, offset))
    )


@tensor_primitive(views=True)
def _view_as_complex(input: Tensor) -> Tensor:
    shape, strides, offset = input._geometry
    numbers = Geometry(shape[:-1], tuple([stride // 2 for stride in strides[:-1]]), offset // 2)
    return restride(input, numbers, input.dtype.to_complex())


@_view_as_complex.gradient("input")
def _view_as_complex_gradient(grad: Tensor) -> Tensor:
    return _view_as_real(grad)


def view_as_complex(input: Tensor) -> Tensor:
    """The inverse of ``view_as_real``."""
    (input,) = autocast.widened(input, on_cpu=True)
    if input.dtype not in (float32, float64):
        raise RuntimeError(
            f"view_as_complex is only supported for float and double tensors, not {input.dtype}"
        )
    if not _holds_pairs(input):
        raise RuntimeError(
            "view_as_complex: Tensor must have a last dimension of size 2 and stride 1, and even"
            f" strides and offset otherwise; got shape {list(input.shape)}, strides"
            f" {list(input.stride())}"
        )
    return _view_as_complex(input)


def real(input: Tensor) -> Tensor:
    """A view of the real parts. A real tensor is returned as it is."""
    return _view_as_real(input).select(-1, 0) if input.is_complex() else input


def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts."""
    if not input.is_complex():
        raise RuntimeError("imag is not implemented for tensors with non-complex dtypes.")
    return _view_as_real(input).select(-1, 1)


# Not holomorphic, but conjugating before and after this formula leaves it as it is.
@pointwise(kinds=frozenset({Kind.COMPLEX}), input=lambda grad: np.conjugate(grad))
def _conj(input: Value) -> Value:
    return np.conjugate(input)


def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a copy. A real tensor is returned as it is."""
    return _conj(input) if input.is_complex() else input


def resolve_conj(input: Tensor) -> Tensor:
    """``input`` itself. PyTorch's ``conj`` is lazy and needs this step; ours computes at once."""
    check_tensors("resolve_conj", input)
    return input


def _check_parts(name: str, first: Tensor, second: Tensor) -> None:
    check_alike(name, first, second)
    if first.dtype not in (float32, float64):
        raise RuntimeError(
            f"{name}: Expected both inputs to be Float or Double tensors but got {first.dtype}"
        )


@returns_own
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """``real + 1j * imag``, also where a part is infinite.

    >>> torch.complex(torch.tensor(3.0), torch.tensor(4.0)).item()
    (3+4j)
    """
    _check_parts("complex", real, imag)
    shape = broadcast_shapes("complex", [real.shape, imag.shape])
    return _view_as_complex(stack([real.expand(shape), imag.expand(shape)], -1))


@returns_own
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """``abs * exp(1j * angle)``."""
    abs, angle = autocast.widened(abs, angle, on_cpu=True)
    _check_parts("polar", abs, angle)
    return complex(abs * angle.cos(), abs * angle.sin())


@pointwise(Returns.FLOATING, input=lambda grad: 0)
def _angle(input: Value) -> Value:
    return np.where(np.isnan(input), input, np.where(input < 0, math.pi, 0))


def angle(input: Tensor) -> Tensor:
    """The angle of each element in the complex plane, between -pi and pi."""
    check_tensors("angle", input)
    return imag(input).atan2(real(input)) if input.is_complex() else _angle(input)


def sgn(input: Tensor) -> Tensor:
    """``input / abs(input)``, or zero at zero. For real numbers this is ``sign``."""
    check_tensors("sgn", input)
    if not input.is_complex():
        return input.sign()
    length = input.abs()
    return input / length.masked_fill(length == 0, math.inf)


conj_physical = conj


class Methods:
    conj = conj_physical = conj
    resolve_conj = resolve_conj
    angle = angle
    sgn, sgn_ = sgn, inplace(sgn)

    @property
    def real(self: Any) -> Tensor:
        """A view of the real parts."""
        return real(self)

    @property
    def imag(self: Any) -> Tensor:
        """A view of the imaginary parts."""
        return imag(self)
