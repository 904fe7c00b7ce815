"""Every op record on both libraries: values, dtypes, gradients and exception types."""

import warnings

import pytest
import torch as pytorch

import autograd_gpu
from records import all_records
from records.schema import as_tensors, flatten
from support.compare import assert_results_close, backward_through

RECORDS = all_records()


def traits(results):
    return [
        (
            (str(each.dtype).rpartition(".")[2], each.requires_grad)
            if hasattr(each, "requires_grad")
            else type(each)
        )
        for each in flatten(results)
    ]


def observe(lib, op, sample, dtype):
    tracks = dtype in ("float64", "complex128")
    args, kwargs, tensors = as_tensors(sample, dtype, lib, requires_grad=tracks)
    results = op.bound(lib)(*args, **kwargs)
    yield results
    if any(each.requires_grad for each in tensors):
        yield backward_through(lib, results, tensors, create_graph=False)


def as_far_as_pytorch_goes(op, sample, dtype):
    stages = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            for stage in observe(pytorch, op, sample, dtype):
                stages.append(stage)
        except (RuntimeError, TypeError):  # it lacks a dtype or a derivative that we have
            pass
    return stages


@pytest.mark.parametrize("op", RECORDS, ids=str)
def test_results_and_gradients(op):
    for number, sample in enumerate(op.samples):
        compared = 0
        for dtype in op.dtypes:
            expected = as_far_as_pytorch_goes(op, sample, dtype)
            for order, (want, got) in enumerate(
                zip(expected, observe(autograd_gpu, op, sample, dtype), strict=False)
            ):
                context = f"sample {number}, {dtype}, order {order}"
                assert order or traits(got) == traits(want), context
                assert_results_close(got, want, dtype, 10 * op.slack, context)
                compared += 1
        assert compared, f"PyTorch accepts sample {number} in no dtype"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("op", [op for op in RECORDS if op.errors], ids=str)
def test_exception_types(op):
    for bad in op.errors:
        args, kwargs, _ = as_tensors(bad.sample, bad.dtype, pytorch)
        with pytest.raises(bad.kind):
            op.bound(pytorch)(*args, **kwargs)
