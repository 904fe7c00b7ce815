"""The tests that every op's record drives. Select one op with ``-k``."""

import contextlib
import zlib

import numpy as np
import pytest

import autograd_gpu as torch
from records import all_records
from records.schema import COMPLEX, FLOATS, INTEGERS, T, as_arrays, as_tensors, flatten
from support.checks import only_our_kernels, raises, to_numpy
from support.compare import assert_results_close, backward_through

RECORDS = all_records()


def each_record(condition=lambda op: True):
    return pytest.mark.parametrize("op", [op for op in RECORDS if condition(op)], ids=str)


def has_random_input(op):
    def holds(value):
        return (isinstance(value, T) and value.grad) or (
            type(value) in (list, tuple) and any(map(holds, value))
        )

    return any(holds([*each.args, *each.kwargs.values()]) for each in op.samples)


def differentiable(op):
    return has_random_input(op) and bool({"float64", "complex128"} & set(op.dtypes))


def dtypes_for_cuda(op):
    """Each dtype costs a compilation, so the ops share out the less common ones between them."""
    turn = zlib.crc32(str(op).encode())
    chosen = [dtype for dtype in op.dtypes if dtype in ("float64", "float32", "bool")]
    for group in (("float16", "bfloat16"), INTEGERS, COMPLEX):
        supported = [dtype for dtype in group if dtype in op.dtypes]
        chosen += [supported[turn % len(supported)]] if supported else []
    return chosen


def tensors_of(results):
    return [each for each in flatten(results) if isinstance(each, torch.Tensor)]


def layout_of(tensor):
    strides = [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.dtype, strides if tensor.numel() else None


def check_values(op, device, dtype, strided):
    all_results = []
    for number, sample in enumerate(op.samples):
        context = f"{op}, sample {number}, {dtype}, {strided=}"
        args, kwargs, tensors = as_tensors(sample, dtype, torch, device, strided)
        before = [to_numpy(each) for each in tensors]
        results = op.bound(torch)(*args, **kwargs)
        arrays, options = as_arrays(sample, dtype)
        with np.errstate(all="ignore"):
            expected = op.reference(*arrays, **options)
        assert_results_close(results, expected, dtype, op.slack, context)
        for tensor, values in zip(tensors, before, strict=True):
            np.testing.assert_array_equal(to_numpy(tensor), values, f"{context}: an input changed")
        for result in tensors_of(results):
            assert (
                op.casts
                or dtype not in FLOATS
                or not result.is_floating_point()
                or result.dtype is getattr(torch, dtype)
            ), context
            assert (
                op.view
                or not result._is_view()
                or any(result._storage is each._storage for each in tensors)
            ), f"{context}: a view of a temporary; see returns_own"
            if device == "cpu" and not op.view:
                assert not any(
                    np.shares_memory(result.numpy(), each.numpy()) for each in tensors
                ), context
        all_results += tensors_of(results)
    return all_results


@each_record()
def test_values_on_the_cpu(op):
    for dtype in op.dtypes:
        for strided in (False, True):
            check_values(op, "cpu", dtype, strided)


@pytest.mark.cuda
@each_record()
def test_values_and_layouts_on_cuda(op):
    for number, dtype in enumerate(dtypes_for_cuda(op)):
        for strided in (False, True) if number == 0 else (False,):
            results = check_values(op, "cuda", dtype, strided)
            assert all(each.is_cuda for each in results)
            on_cpu = check_values(op, "cpu", dtype, strided)
            assert list(map(layout_of, results)) == list(map(layout_of, on_cpu))


def as_function(op, sample, dtype, strided):
    """The op as a function of its tensors that require grad, and those tensors."""
    args, kwargs, tensors = as_tensors(sample, dtype, torch, "cpu", strided, requires_grad=True)
    inputs = [each for each in tensors if each.requires_grad]

    def function(*replacements):
        swap = {id(old): new for old, new in zip(inputs, replacements, strict=True)}

        def replaced(value):
            if type(value) in (list, tuple):
                return type(value)(map(replaced, value))
            return swap.get(id(value), value)

        results = op.bound(torch)(*replaced(args), **{k: replaced(v) for k, v in kwargs.items()})
        return tuple(tensors_of(results))

    return function, inputs


@each_record(lambda op: differentiable(op) and not op.casts)
def test_derivatives_match_finite_differences(op):
    """First and second order, in reverse and in forward mode."""
    options = {"fast_mode": True, "atol": 1e-7 * op.slack, "rtol": 1e-5 * op.slack}
    for dtype in [each for each in op.dtypes if each in ("float64", "complex128")]:
        for number, sample in enumerate(op.samples):
            function, inputs = as_function(op, sample, dtype, strided=number % 2 == 1)
            if not inputs:
                continue
            torch.autograd.gradcheck(function, inputs, check_forward_ad=True, **options)
            if any(each.requires_grad for each in function(*inputs)):
                torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)


def gradients(op, sample, dtype, device, order, strided=False):
    args, kwargs, tensors = as_tensors(sample, dtype, torch, device, strided, requires_grad=True)
    results = op.bound(torch)(*args, **kwargs)
    grads = backward_through(torch, results, tensors, create_graph=order > 1)
    return grads if order == 1 else [grads, backward_through(torch, grads, tensors, False)]


@each_record(differentiable)
def test_fused_gradients_match_the_differentiable_ones(op):
    for dtype in [each for each in op.dtypes if each in FLOATS + COMPLEX]:
        for number, sample in enumerate(op.samples):
            fused = gradients(op, sample, dtype, "cpu", order=1)
            general = gradients(op, sample, dtype, "cpu", order=2)[0]
            assert_results_close(fused, general, dtype, 10 * op.slack, f"sample {number}, {dtype}")


@pytest.mark.cuda
@each_record(differentiable)
def test_gradients_on_cuda_match_the_cpu(op):
    wide, *others = [each for each in dtypes_for_cuda(op) if each in FLOATS + COMPLEX]
    cases = [(wide, 1, sample) for sample in op.samples] + [(wide, 2, op.samples[0])]
    for dtype, order, sample in cases + [(dtype, 1, op.samples[0]) for dtype in others]:
        with contextlib.nullcontext() if op.cupy_kernels else only_our_kernels():
            actual = gradients(op, sample, dtype, "cuda", order)
        context = f"sample {op.samples.index(sample)}, {dtype}, order {order}"
        assert_results_close(
            actual, gradients(op, sample, dtype, "cpu", order), dtype, 10 * op.slack, context
        )


@each_record(
    lambda op: op.call is None and hasattr(torch.Tensor, op.name.removeprefix("Tensor.") + "_")
)
def test_in_place_form(op, device):
    """It matches the plain form in value and gradient, and works through a view."""
    dtype, compared = op.dtypes[0], 0
    for number, sample in enumerate(op.samples if device == "cpu" else op.samples[:1]):
        tracks = dtype in FLOATS + COMPLEX
        (first, *rest), kwargs, tensors = as_tensors(
            sample, dtype, torch, device, requires_grad=tracks
        )
        expected = op.bound(torch)(first, *rest, **kwargs)
        if not isinstance(first, torch.Tensor) or not (op.view or expected.shape == first.shape):
            continue
        base = first.clone()
        target = base if number % 2 == 0 or op.view else base[...]
        version = base._version
        assert getattr(target, op.name.removeprefix("Tensor.") + "_")(*rest, **kwargs) is target
        assert base._version > version
        assert_results_close(base, expected, dtype, op.slack, f"sample {number}")
        if expected.requires_grad:
            grads = [backward_through(torch, each, tensors, False) for each in (base, expected)]
            assert_results_close(*grads, dtype, op.slack, f"gradient of sample {number}")
        compared += 1
    assert compared, "the first sample must suit the in-place form"


@each_record(lambda op: op.errors)
def test_bad_input_is_refused(op, device):
    for bad in op.errors:
        args, kwargs, _ = as_tensors(bad.sample, bad.dtype, torch, device)
        with raises(bad.phrase, bad.kind):
            [to_numpy(each) for each in flatten(op.bound(torch)(*args, **kwargs))]
