"""The C++ forms of convolution, pooling, and batch and group normalization."""

import platform

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu._compiler.cpu import library
from autograd_gpu._compiler.cpu.forms import convolution as forms
from autograd_gpu.nn import functional as F
from support.checks import to_numpy

DTYPES = [torch.float32, torch.float64]


def whole_numbers(*shape, dtype=torch.float32):
    """Sums of their products are exact, whatever the order."""
    return torch.randint(-2, 3, shape).to(dtype).requires_grad_()


def check(cases, tolerance=0):
    """Replay each ``(function, *inputs)`` and its gradients, with no op left to NumPy."""
    functions, inputs = [case[0] for case in cases], [case[1:] for case in cases]
    results = [function(*args) for function, *args in cases]
    grads = [whole_numbers(*each.shape, dtype=each.dtype).detach() for each in results]

    def outcomes(inputs, grads):
        found = []
        for function, args, grad in zip(functions, inputs, grads, strict=True):
            result = function(*args)
            leaves = [each for each in args if each.requires_grad]
            found += [result.detach(), *torch.autograd.grad(result, leaves, grad)]
        return found

    compiled = torch.compile(outcomes, fullgraph=True)
    compiled.graph_for(inputs, grads)
    for got, expected in zip(compiled(inputs, grads), outcomes(inputs, grads), strict=True):
        np.testing.assert_allclose(to_numpy(got), to_numpy(expected), tolerance, tolerance)
    assert "1 native call" in compiled.explain()
    assert "NumPy" not in compiled.explain()


def with_options(function, *options):
    return lambda *tensors: function(*tensors, *options)


# The input's shape, the weight's, and stride, padding, dilation and groups.
CONVOLUTIONS = [
    ((3, 5, 8, 8), (11, 5, 3, 3), 1, 1, 1, 1),
    ((2, 3, 37, 21), (9, 3, 5, 4), (2, 3), (1, 4), 1, 1),
    ((2, 6, 30, 19), (6, 1, 3, 3), 1, (5, 0), (7, 2), 6),
    ((5, 4, 9, 9), (8, 2, 1, 1), 2, 0, 1, 2),  # no tap reaches most pixels
    ((1, 2, 1, 3), (3, 2, 2, 1), 3, 2, 1, 1),  # most windows lie in the padding
    ((2, 3, 700), (5, 3, 4), 2, 3, 3, 1),
    ((2, 2, 9, 6, 7), (4, 2, 3, 2, 3), (1, 2, 1), 1, (2, 1, 1), 1),
]


@pytest.mark.parametrize(
    ("dtype", "cache"), [(torch.float32, 2**18), (torch.float32, 1), (torch.float64, 1)]
)
def test_convolutions_whole_and_in_bands(monkeypatch, dtype, cache):
    monkeypatch.setattr(forms, "_CACHE_BYTES", cache)
    check(
        [
            (
                with_options(getattr(F, f"conv{len(size) - 2}d"), *options),
                *(whole_numbers(*shape, dtype=dtype) for shape in (size, filters, filters[:1])),
            )
            for size, filters, *options in CONVOLUTIONS
        ]
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86")
@pytest.mark.parametrize("flag", ["-mno-avx512f", "-mno-avx"])
def test_narrower_vectors(flag, monkeypatch):
    monkeypatch.setenv("CXX", f"c++ {flag}")
    monkeypatch.setattr(library, "_addresses", {})
    x, weight = whole_numbers(2, 5, 7, 39), whole_numbers(11, 5, 3, 3)
    check([(lambda x, weight: F.max_pool2d(F.conv2d(x, weight), 2), x, weight)])


def test_transposed_convolution_of_strided_operands():
    x, weight = whole_numbers(2, 5, 6, 3), whole_numbers(4, 3, 3, 3)
    convolve = with_options(F.conv_transpose2d, None, 2, 1, 1)
    check([(lambda x, weight: convolve(x.movedim(3, 1), weight.transpose(0, 1)), x, weight)])


def test_an_infinity_reaches_only_the_weights_that_meet_it():
    x = torch.ones(1, 1, 3, 3)
    x[0, 0, 2, 0] = np.inf
    check([(F.conv2d, x, whole_numbers(1, 1, 3, 3))])


# The input's shape, and kernel size, stride and padding.
POOLINGS = [
    ((2, 3, 6, 38), 2, 2, 0),
    ((3, 7, 11), 3, 2, 1),
    ((3, 5, 8), (2, 3), 1, 1),
    ((2, 2, 50), 4, 3, 2),
    ((1, 2, 5, 4, 10), 2, 2, 1),
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_pooling(dtype):
    cases = []
    for rank, (shape, *options) in zip((2, 2, 2, 1, 3), POOLINGS, strict=True):
        x, is_even = whole_numbers(*shape, dtype=dtype), len(cases) % 4 == 0
        cases.append((with_options(getattr(F, f"max_pool{rank}d"), *options, 1, is_even), x))
        cases.append((with_options(getattr(F, f"avg_pool{rank}d"), *options, True, is_even), x))
    check(cases, 1e-6)


def test_max_pooling_of_nan_and_infinities():
    x = torch.tensor([np.nan, -np.inf, -np.inf, -np.inf, np.inf])[torch.randint(5, (4, 7, 12))]
    check([(with_options(F.max_pool2d, 3, 2, 1, gap), x.requires_grad_()) for gap in (1, 2)])


@pytest.mark.parametrize("dtype", DTYPES)
def test_norms(dtype):
    def frozen(x, weight, bias):
        return F.batch_norm(x, bias.detach(), weight.detach().square() + 1, weight, bias)

    def trained(x, *affine):
        return F.batch_norm(x, None, None, *affine, training=True)

    def grouped(x, *affine):
        return F.group_norm(x, 2, *affine)

    cases = []
    for shape in [(9, 70), (5, 30, 5), (3, 4, 7, 7), (1, 2, 4200)]:
        x, *affine = (
            torch.randn(each, dtype=dtype).requires_grad_() for each in (shape, *[shape[1]] * 2)
        )
        cases += [(function, x, *affine) for function in (frozen, trained, grouped)]
        cases += [(trained, x), (grouped, x)]
    check(cases, 2e-4 if dtype is torch.float32 else 1e-11)


@pytest.mark.parametrize("shape", [(6, 3), (2, 3, 40)])
def test_running_statistics(shape):
    x, (ours, eager) = torch.randn(shape), (torch.nn.BatchNorm1d(3) for _ in range(2))
    compiled = torch.compile(ours, fullgraph=True)
    for _ in range(5):
        compiled(x), eager(x)
    assert "1 native call" in compiled.explain()
    torch.testing.assert_close(ours.state_dict(), eager.state_dict())
