"""Checking class labels without making the host wait."""

from ..types import Array
from . import faults
from .launcher import Kernel, cover
from .memory import empty
from .pointwise import contiguous

_check = Kernel.from_file("labels.cu", "check_labels")

# What each op raises, on either device.
BAD_LABEL: dict[str, tuple[str, type[Exception]]] = {
    "nll_loss": ("nll_loss: Target {index} is out of bounds for {size} classes", IndexError),
    "one_hot": (
        (
            "one_hot: got class {index} of {size}. Class values must be non-negative. Class values "
            "must be smaller than num_classes."
        ),
        RuntimeError,
    ),
}


def checked_labels(labels: Array, classes: int, ignored: int | None, name: str) -> Array:
    out = empty(labels.shape, labels.dtype)
    fault = faults.register(*BAD_LABEL[name])
    _check(
        *cover(out.size),
        *(out, contiguous(labels), out.size, classes, ignored is not None, ignored or 0, fault),
    )
    return out
