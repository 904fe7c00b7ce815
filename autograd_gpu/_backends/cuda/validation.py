"""Checking class labels and probabilities without making the host wait."""

from ..types import Array
from . import faults
from .launcher import Kernel, cover
from .memory import empty
from .pointwise import contiguous

_labels = Kernel.from_file("validation.cu", "check_labels")
_probabilities = Kernel.from_file("validation.cu", "check_probabilities")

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


def bad_probability(name: str, role: str) -> str:
    return f"{name}: all elements of {role} should be between 0 and 1"


def checked_labels(labels: Array, classes: int, ignored: int | None, name: str) -> Array:
    out = empty(labels.shape, labels.dtype)
    fault = faults.register(*BAD_LABEL[name])
    _labels(
        *cover(out.size),
        *(out, contiguous(labels), out.size, classes, ignored is not None, ignored or 0, fault),
    )
    return out


def checked_probabilities(input: Array, name: str, role: str) -> Array:
    out = empty(input.shape, input.dtype)
    fault = faults.register(bad_probability(name, role), RuntimeError)
    _probabilities[input.dtype](*cover(out.size), out, contiguous(input), out.size, fault)
    return out
