"""Eigenvalue, singular value and QR decompositions, by cuSOLVER through ``cupy.linalg``."""

from typing import Any

import numpy as np

from ..._codegen.formula import Formula
from ..types import BOOL, INT64, Array
from . import capture
from .pointwise import contiguous, evaluate
from .reductions import reduce
from .runtime import LazyModule, cupy, install_advice
from .transfer import download

cupyx: Any = LazyModule("cupyx")

_NOT_FINITE = Formula("not_finite", lambda input: np.logical_not(np.isfinite(input)))


def _finite(matrices: Array) -> Array:
    """cuSOLVER does not promise to report such input. Its status is waited for in any case."""
    flags = evaluate(_NOT_FINITE, [matrices], matrices.dtype, BOOL, matrices.shape, None)
    if download(reduce("Sum", flags, tuple(range(flags.ndim)), False, INT64)):
        raise np.linalg.LinAlgError("it holds an infinity or NaN")
    return matrices


def _decompose(name: str, matrices: Array, *options: Any) -> Any:
    capture.refuse("calls cuSOLVER, whose status the host must wait for")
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
    return _decompose("svd", _finite(matrices), full_matrices)


def svdvals(matrices: Array) -> Array:
    return _decompose("svd", _finite(matrices), False, False)


def qr(matrices: Array, mode: str) -> Any:
    return _decompose("qr", matrices, mode)
