"""The tensor types of old programs, such as ``cuda.FloatTensor``."""

from .._core import dtypes
from .._ops.tensors.constructors import CUDA_TYPES

BoolTensor, ByteTensor = CUDA_TYPES[dtypes.bool_], CUDA_TYPES[dtypes.uint8]
IntTensor, LongTensor = CUDA_TYPES[dtypes.int32], CUDA_TYPES[dtypes.int64]
HalfTensor, BFloat16Tensor = CUDA_TYPES[dtypes.float16], CUDA_TYPES[dtypes.bfloat16]
FloatTensor, DoubleTensor = CUDA_TYPES[dtypes.float32], CUDA_TYPES[dtypes.float64]
