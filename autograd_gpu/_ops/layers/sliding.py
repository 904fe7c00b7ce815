"""Reading the arguments of ops that work on the spatial dimensions of images."""

from ..._backends.types import Shape
from ..._backends.windows import Windows, spans
from ..._core.tensor import Tensor
from ..checks import Ints, check_tensors, integers


def per_dimension(name: str, argument: str, value: Ints, rank: int, least: int = 1) -> Shape:
    """``value`` as ``rank`` integers of at least ``least``. A single one stands for all."""
    values = integers(name, (value,))
    if len(values) not in (1, rank):
        raise RuntimeError(
            f"{name}: expected {argument} to be a single int or {rank} of them, but got "
            f"{argument}={list(values)}"
        )
    if min(values) < least:
        bound = "greater than zero" if least else "non-negative"
        raise RuntimeError(f"{name}: {argument} should be {bound}, but got {list(values)}")
    return values * (rank // len(values))


def spatial_size(name: str, input: Tensor, rank: int) -> Shape:
    """The last ``rank`` sizes of an input that has channels, and perhaps a batch, before them."""
    check_tensors(name, input)
    if input.ndim - rank not in (1, 2):
        raise RuntimeError(
            f"Expected {rank + 1}D (unbatched) or {rank + 2}D (batched) input to {name}, but got "
            f"input of size: {list(input.shape)}"
        )
    size: Shape = input._array.shape[-rank:]
    return size


def slide(
    name: str,
    size: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool = False,
) -> Windows:
    """The windows that fit in a padded image. With ``ceil_mode`` the last may hang over its end."""
    output = []
    for length, span, step, pad in zip(size, spans(kernel, dilation), stride, padding, strict=True):
        room = length + 2 * pad - span
        if ceil_mode:  # but no window starts beyond the image
            room = min(room + step - 1, length + pad - 1)
        output.append(room // step + 1)
    if min(output) < 1:
        padded = [length + 2 * pad for length, pad in zip(size, padding, strict=True)]
        raise RuntimeError(
            f"{name}: Kernel size can't be greater than actual input size. The kernel spans "
            f"{list(spans(kernel, dilation))} and the padded input {padded}: Output size is too "
            "small"
        )
    return Windows(size, tuple(output), kernel, stride, padding, dilation)
