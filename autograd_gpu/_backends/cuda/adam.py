"""The Adam update, in two launches for each batch of tensors."""

from collections.abc import Sequence

from ..layout import element_strides, is_dense
from ..types import Array, accumulator_type
from .arguments import Struct, vector_width
from .launcher import THREADS, Kernel
from .memory import empty
from .pointwise import assign, contiguous

_prepare = Kernel.from_file("adam.cu", "adam_prepare")
_update = Kernel.from_file("adam.cu", "adam_update")
_CAPACITY = 60  # a batch must fit in the 4 KB of kernel parameters
_FIELDS = 8  # of a tensor in AdamBatch, and also of its Coefficients
_CHUNK = 4096


def _update_batch(
    tensors: Sequence[Sequence[Array]], settings: Array, decoupled: bool, maximize: bool
) -> None:
    words, blocks = [len(tensors)], 0
    for arrays in tensors:
        words += [0 if array is None else array.data.ptr for array in arrays]
        words += [arrays[0].size, blocks]
        blocks += -(-arrays[0].size // _CHUNK)
    words += [0] * (_CAPACITY - len(tensors)) * _FIELDS
    batch, dtype = Struct.of(f"AdamBatch<{_CAPACITY}>", words), tensors[0][0].dtype
    table = empty((len(tensors), _FIELDS), accumulator_type(dtype))
    width = vector_width(_CHUNK, *(array for arrays in tensors for array in arrays[:-1]))
    _prepare[dtype, _CAPACITY]((1,), (_CAPACITY,), table, batch, settings, decoupled)
    _update[dtype, width, _CAPACITY]((blocks,), (THREADS,), batch, table, _CHUNK, maximize)


def _laid_out_alike(arrays: Sequence[Array]) -> Sequence[Array]:
    """The kernel walks memory in order, so any one dense layout will do, such as channels-last."""
    param = arrays[0]
    alike = all(array is None or array.strides == param.strides for array in arrays[1:-1])
    if alike and (param.flags.c_contiguous or is_dense(param.shape, element_strides(param))):
        return arrays
    return [None if array is None else contiguous(array) for array in arrays]


def adam_(
    params: Sequence[Array],
    grads: Sequence[Array],
    exp_avgs: Sequence[Array],
    exp_avg_sqs: Sequence[Array],
    max_exp_avg_sqs: Sequence[Array],
    steps: Sequence[Array],
    settings: Array,
    decoupled: bool,
    maximize: bool,
) -> None:
    maxima = max_exp_avg_sqs or [None] * len(params)
    given = list(zip(params, grads, exp_avgs, exp_avg_sqs, maxima, steps, strict=True))
    packed = list(map(_laid_out_alike, given))
    for start in range(0, len(packed), _CAPACITY):
        _update_batch(packed[start : start + _CAPACITY], settings, decoupled, maximize)
    for originals, copies in zip(given, packed, strict=True):
        for written in (0, 2, 3, 4):
            if copies[written] is not originals[written]:
                assign(originals[written], copies[written])
