"""Eigenvalue, singular value and QR decompositions, by cuSOLVER through ``cupy.linalg``."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..types import Array
from .pointwise import contiguous
from .runtime import LazyModule, cupy, install_advice

cupyx: Any = LazyModule("cupyx")


@contextlib.contextmanager
def _checked() -> Iterator[None]:
    """By default CuPy returns garbage when an iteration does not converge."""
    try:
        with cupyx.errstate(linalg="raise"):
            yield
    except (ImportError, OSError, RuntimeError) as error:
        # CuPy reports a missing library in several ways, each of which names the file.
        text = str(error).lower()
        if isinstance(error, ImportError) or "libcusolver" in text or "cusolver64" in text:
            raise RuntimeError(f"cuSOLVER did not load ({error}): {install_advice()}") from error
        raise


def _decompose(name: str, matrices: Array, *options: Any) -> Any:
    with _checked():
        results = getattr(cupy.linalg, name)(contiguous(matrices), *options)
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
