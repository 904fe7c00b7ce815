"""The parts of complex tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._backends.layout import Geometry
from ..._core.dtypes import Kind, float32, float64
from ..._core.structured import tensor_primitive
from ..._core.tensor import Tensor, restride
from ..declare import Value, pointwise

__all__ = ["conj", "imag", "real", "view_as_complex", "view_as_real"]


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


def _toward(grad: Value, part: Value, result: Value) -> Value:
    return np.where(result == 0, 0, grad * part / np.where(result == 0, 1, result))


@pointwise(
    node="AbsBackward0",
    real=lambda grad, real, result: _toward(grad, real, result),
    imag=lambda grad, imag, result: _toward(grad, imag, result),
)
def _modulus(real: Value, imag: Value) -> Value:
    return np.hypot(real, imag)


class Methods:
    conj = conj

    def _modulus(self: Any) -> Tensor:
        return _modulus(real(self), imag(self))

    @property
    def real(self: Any) -> Tensor:
        """A view of the real parts."""
        return real(self)

    @property
    def imag(self: Any) -> Tensor:
        """A view of the imaginary parts."""
        return imag(self)
