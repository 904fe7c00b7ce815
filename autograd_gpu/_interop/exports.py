"""What the top level and Tensor take from this package."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.tensor import Tensor
from .._ops.indexing import selecting
from .._ops.linalg import contractions, matmul
from .._ops.pointwise import selection
from .._ops.shapes import rearranging, repeating
from .._ops.tensors.gpu_arrays import from_cupy
from . import dlpack, functions, sharing, ufuncs
from .dlpack import from_dlpack, to_dlpack
from .functions import also_for_cupy
from .operands import dtype_of

__all__ = ["from_cupy", "from_dlpack", "to_dlpack"]


def astype(self: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
    """``to(dtype)`` as array code spells it: it takes NumPy's dtypes, and copies by default."""
    return self.to(dtype_of(dtype), copy=copy)


class Methods:
    cupy, astype = sharing.cupy, astype
    __array__, __cupy_get_ndarray__ = sharing.for_numpy, sharing.for_cupy
    __cuda_array_interface__ = property(sharing.cuda_array_interface)
    __dlpack__, __dlpack_device__ = dlpack.export, dlpack.dlpack_device
    __array_ufunc__, __array_function__ = ufuncs.NumpyUfuncHook(), functions.numpy_function
    __cupy_override_elementwise_kernel__ = ufuncs.cupy_kernel
    __array_priority__ = 1000  # for the libraries that go by this instead
    _operate_with_array = ufuncs.operate_with_array
    __float__, __complex__ = sharing.to_float, sharing.to_complex

    clip = also_for_cupy(selection.Methods.clip, np.clip)
    dot = also_for_cupy(matmul.Methods.dot, np.dot)
    ravel = also_for_cupy(rearranging.Methods.ravel, np.ravel)
    repeat = also_for_cupy(repeating.Methods.repeat, np.repeat)
    take = also_for_cupy(selecting.Methods.take, np.take)
    trace = also_for_cupy(contractions.Methods.trace, np.trace)
