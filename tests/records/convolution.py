import numpy as np

from .schema import FLOATS, Bad, Op, Sample, T


def per_axis(value, rank):
    return np.broadcast_to(value, rank)


def taps(size, output, kernel, stride, padding, dilation):
    """Each window, tap and pixel such that the tap of the window lies on the pixel."""
    for window in np.ndindex(*output):
        for tap in np.ndindex(*kernel):
            pixel = np.multiply(window, stride) + np.multiply(tap, dilation) - padding
            if np.all((pixel >= 0) & (pixel < size)):
                yield window, tap, tuple(pixel)


def window_count(size, kernel, stride, padding, dilation):
    span = (np.array(kernel) - 1) * dilation + 1
    return (np.array(size) + 2 * np.array(padding) - span) // stride + 1


def block_diagonal(weight, groups):
    rows, columns = len(weight) // groups, weight.shape[1]
    dense = np.zeros((len(weight), columns * groups, *weight.shape[2:]), weight.dtype)
    for row, filters in enumerate(weight):
        dense[row, row // rows * columns :][:columns] = filters
    return dense


def with_bias(result, bias, rank):
    return result if bias is None else result + bias.reshape(-1, *[1] * rank)


def convolution(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    kernel = weight.shape[2:]
    size = x.shape[-len(kernel) :]
    if padding == "same":
        output, padding = size, (np.array(kernel) - 1) * dilation // 2
    else:
        padding = 0 if padding == "valid" else padding
        output = window_count(size, kernel, stride, padding, dilation)
    dense = block_diagonal(weight, groups)
    result = np.zeros((*x.shape[: -len(size) - 1], len(weight), *output), x.dtype)
    for window, tap, pixel in taps(size, output, kernel, stride, padding, dilation):
        result[..., *window] += x[..., *pixel] @ dense[..., *tap].T
    return with_bias(result, bias, len(size))


def transposed(x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    kernel = weight.shape[2:]
    given = x.shape[-len(kernel) :]
    reach = (np.array(given) - 1) * stride + (np.array(kernel) - 1) * dilation + 1
    size = reach - 2 * np.array(padding) + output_padding
    dense = block_diagonal(weight, groups)
    result = np.zeros((*x.shape[: -len(size) - 1], dense.shape[1], *size), x.dtype)
    for window, tap, pixel in taps(size, given, kernel, stride, padding, dilation):
        result[..., *pixel] += x[..., *window] @ dense[..., *tap]
    return with_bias(result, bias, len(size))


def unfold(x, kernel_size, dilation=1, padding=0, stride=1):
    geometry = per_axis(kernel_size, 2), stride, padding, dilation
    output = window_count(x.shape[-2:], *geometry)
    result = np.zeros((*x.shape[:-2], *geometry[0], *output), x.dtype)
    for window, tap, pixel in taps(x.shape[-2:], output, *geometry):
        result[..., *tap, *window] = x[..., *pixel]
    return result.reshape(*x.shape[:-3], x.shape[-3] * geometry[0].prod(), output.prod())


def fold(x, output_size, kernel_size, dilation=1, padding=0, stride=1):
    geometry = per_axis(kernel_size, 2), stride, padding, dilation
    output = window_count(output_size, *geometry)
    planes = (*x.shape[:-2], x.shape[-2] // geometry[0].prod())
    blocks, result = (
        x.reshape(*planes, *geometry[0], *output),
        np.zeros(planes + output_size, x.dtype),
    )
    for window, tap, pixel in taps(output_size, output, *geometry):
        result[..., *pixel] += blocks[..., *tap, *window]
    return result


IMAGE = T(1, 2, 4, 4)

RECORDS = [
    Op(
        "nn.functional.conv1d",
        convolution,
        [
            Sample(T(2, 4, 7), T(6, 2, 3), T(6), 2, 1, 2, 2),
            Sample(T(2, 5), T(3, 2, 4), padding="same"),
            Sample(T(1, 1, 2), T(1, 1, 1), stride=3, padding=4),
        ],
        (*FLOATS, "complex128"),
    ),
    Op(
        "nn.functional.conv2d",
        convolution,
        [
            Sample(T(2, 2, 5, 4), T(3, 2, 3, 2), T(3), padding=1),
            Sample(T(2, 4, 6, 5), T(4, 2, 2, 3), None, (2, 1), (0, 2), (1, 2), 2),
            Sample(T(3, 4, 5), T(6, 1, 2, 3), T(6), padding="same", dilation=(3, 2), groups=3),
            Sample(T(2, 2, 5, 5), T(1, 2, 2, 2), stride=2, padding="valid"),
            Sample(T(2, 3, 2, 2), T(2, 3, 1, 1), T(2)),
            Sample(T(2, 3, 4, 3), T(3, 1, 3, 2), T(3), (2, 1), 1, groups=3),
            Sample(T(0, 2, 3, 3), T(2, 2, 2, 2), T(2)),
        ],
        errors=[
            Bad(Sample(T(4, 4), T(1, 2, 3, 3)), RuntimeError, "3D (unbatched) or 4D (batched)"),
            Bad(Sample(IMAGE, T(1, 3, 3, 3)), RuntimeError, "to have 3 channels, but got 2"),
            Bad(Sample(IMAGE, T(1, 2, 3)), RuntimeError, "expected a 4D weight"),
            Bad(Sample(IMAGE, T(3, 1, 3, 3), groups=2), RuntimeError, "multiple of 2"),
            Bad(Sample(IMAGE, T(1, 2, 3, 3), groups=0), RuntimeError, "non-positive groups"),
            Bad(Sample(IMAGE, T(1, 2, 3, 3), T(2)), RuntimeError, "1-dimensional with 1 elements"),
            Bad(Sample(IMAGE, T(1, 2, 5, 3)), RuntimeError, "Kernel size can't be greater"),
            Bad(Sample(IMAGE, T(1, 2, 3, 3), stride=0), RuntimeError, "stride should be greater"),
            Bad(Sample(IMAGE, T(1, 2, 3, 3), stride=(1, 1, 1)), RuntimeError, "single int or 2"),
            Bad(Sample(IMAGE, T(1, 2, 3, 3), padding=-1), RuntimeError, "non-negative"),
            Bad(Sample(IMAGE, T(1, 2, 3, 3), padding="full"), RuntimeError, "Invalid padding"),
            Bad(Sample(IMAGE, T(1, 2, 3, 3), None, 2, "same"), RuntimeError, "for strided"),
            Bad(Sample(IMAGE, np.ones((1, 2, 3, 3))), RuntimeError, "same dtype"),
        ],
    ),
    Op(
        "nn.functional.conv3d",
        convolution,
        [
            Sample(T(2, 2, 3, 4, 3), T(2, 1, 2, 3, 1), T(2), (1, 2, 2), (1, 1, 0), (2, 1, 1), 2),
            Sample(T(1, 2, 3, 2), T(2, 1, 2, 2, 3), padding="same"),
        ],
    ),
    Op(
        "nn.functional.conv_transpose1d",
        transposed,
        [
            Sample(T(2, 4, 3), T(4, 3, 3), T(6), 2, 1, 1, 2, 2),
            Sample(T(2, 3), T(2, 1, 2), output_padding=2, dilation=3),
        ],
        (*FLOATS, "complex128"),
    ),
    Op(
        "nn.functional.conv_transpose2d",
        transposed,
        [
            Sample(T(2, 2, 3, 2), T(2, 3, 3, 2), T(3), (2, 3), (1, 0), (1, 2)),
            Sample(T(2, 4, 4), T(2, 2, 2, 2), stride=2, padding=2, groups=2),
            Sample(T(0, 2, 2, 2), T(2, 1, 2, 2)),
            Sample(T(0, 2, 1, 3), T(2, 3, 2, 2), padding=1),
        ],
        errors=[
            Bad(Sample(IMAGE, T(3, 2, 3, 3)), RuntimeError, "to have 3 channels, but got 2"),
            Bad(Sample(IMAGE, T(2, 2, 3, 3), output_padding=1), RuntimeError, "must be smaller"),
            Bad(Sample(IMAGE, T(2, 2, 3, 3), padding=4), RuntimeError, "Output size is too small"),
        ],
    ),
    Op(
        "nn.functional.conv_transpose3d",
        transposed,
        [Sample(T(1, 2, 2, 3, 2), T(2, 2, 2, 1, 3), T(2), (2, 1, 2), (0, 1, 1), (1, 0, 0))],
    ),
    Op(
        "nn.functional.unfold",
        unfold,
        [
            Sample(T(2, 2, 4, 5), (2, 3), (2, 1), (1, 0), (1, 2)),
            Sample(T(2, 3, 3), 1),
            Sample(T(0, 2, 3, 3), 2),
        ],
        errors=[Bad(Sample(IMAGE, 5), RuntimeError, "Kernel size can't be greater")],
    ),
    Op(
        "nn.functional.fold",
        fold,
        [
            Sample(T(2, 12, 8), (4, 5), (2, 3), (2, 1), (1, 0), (1, 2)),
            Sample(T(4, 4), (5, 5), 2, stride=2),
            Sample(T(0, 4, 4), (3, 3), 2),
        ],
        errors=[
            Bad(Sample(T(1, 4, 5), (3, 3), 2), RuntimeError, "4 sliding blocks"),
            Bad(Sample(T(1, 5, 4), (3, 3), 2), RuntimeError, "multiple of 4"),
        ],
    ),
]
