"""Eigenvalue, singular value and QR decompositions, by cuSOLVER through ``cupy.linalg``."""

from typing import Any

from ..types import Array
from .pointwise import contiguous
from .runtime import LazyModule, cupy, install_advice

cupyx: Any = LazyModule("cupyx")


def _decompose(name: str, matrices: Array, *options: Any) -> Any:
    try:
        # By default CuPy returns garbage when an iteration does not converge.
        with cupyx.errstate(linalg="raise"):
            results = getattr(cupy.linalg, name)(contiguous(matrices), *options)
    except ImportError as error:  # CuPy loads the library on first use
        raise RuntimeError(f"cuSOLVER did not load ({error}): {install_advice()}") from error
    return tuple(map(contiguous, results)) if isinstance(results, tuple) else contiguous(results)


def eigh(matrices: Array, triangle: str) -> Any:
    return _decompose("eigh", matrices, triangle)


def eigvalsh(matrices: Array, triangle: str) -> Array:
    return _decompose("eigvalsh", matrices, triangle)


def svd(matrices: Array, full_matrices: bool) -> Any:
    return _decompose("svd", matrices, full_matrices)


def svdvals(matrices: Array) -> Array:
    return _decompose("svd", matrices, False, False)


def qr(matrices: Array, mode: str) -> Any:
    return _decompose("qr", matrices, mode)
