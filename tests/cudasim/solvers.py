"""Host stand-ins for the functions of ``cupy.linalg`` that call cuSOLVER. They synchronise.

Like CuPy's, they refuse half precision and stream capture, return matrices in whatever layout
cuSOLVER left them (here always column-major), and report a failure only inside
``cupyx.errstate(linalg="raise")``.
"""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import cupyx
import numpy as np


def _upload(values: Any) -> Any:
    if values.ndim < 2:
        return cupy.asarray(values)
    return cupy.asarray(np.ascontiguousarray(values.mT)).swapaxes(-1, -2)


def _on_host(function: Callable[..., Any], a: Any, *options: Any) -> Any:
    if not isinstance(a, cupy.ndarray):
        raise np.linalg.LinAlgError("cupy.linalg only supports cupy.ndarray")
    if a.size and a.device.id != cupy.cuda.runtime.getDevice():
        raise ValueError(f"the array is on device {a.device.id}, which is not the current one")
    if cupy.cuda.get_current_stream().is_capturing():
        raise NotImplementedError(
            "calling cuSOLVER API during stream capture is currently unsupported"
        )
    values = a.get()
    failed = not np.isfinite(values).all()
    if failed and cupyx.geterr()["linalg"] == "raise":
        raise np.linalg.LinAlgError(f"Error reported by {function.__name__} in cuSOLVER.")
    results = function(np.zeros_like(values) if failed else values, *options)
    several = isinstance(results, tuple)
    arrays = [
        _upload(each * np.nan if failed else each) for each in (results if several else [results])
    ]
    return tuple(arrays) if several else arrays[0]


@functools.wraps(cupy.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    return _on_host(np.linalg.eigh, a, UPLO)


@functools.wraps(cupy.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return _on_host(np.linalg.eigvalsh, a, UPLO)


@functools.wraps(cupy.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    return _on_host(np.linalg.qr, a, mode)


@functools.wraps(cupy.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return _on_host(np.linalg.svd, a, full_matrices, compute_uv)


STAND_INS = eigh, eigvalsh, qr, svd
