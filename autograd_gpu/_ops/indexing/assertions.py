"""Checking the values of a tensor without making the host wait for a GPU."""

from ..._backends.cuda import indexing as kernels
from ..._backends.types import Array
from ..._core.structured import primitive
from ..._core.tensor import Tensor


@primitive(cuda=kernels.assert_all)
def _assert_all(condition: Array, message: str) -> None:
    if not condition.all():
        raise RuntimeError(message)


def require(condition: Tensor, message: str) -> None:
    """Raise RuntimeError unless all of ``condition`` is true: on CUDA, at the next host read.

    So the ops that follow must be safe either way. Each message is kept for good: use constants.
    """
    _assert_all(condition, message)
