"""Memory shared with PyTorch through DLPack, and what each library makes of NumPy operands."""

import numpy as np
import pytest
import torch as reference

import autograd_gpu as torch
from support.checks import same

DTYPES = ["bool", "uint8", "int64", "float16", "bfloat16", "float32", "complex128"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("as_capsule", [False, True])
@pytest.mark.parametrize(("producer", "consumer"), [(torch, reference), (reference, torch)])
def test_dlpack(producer, consumer, as_capsule, dtype):
    source = producer.arange(12).reshape(3, 4).to(getattr(producer, dtype)).T[1:, ::2]
    twin = consumer.from_dlpack(producer.utils.dlpack.to_dlpack(source) if as_capsule else source)
    assert twin.dtype == getattr(consumer, dtype)
    assert (twin.data_ptr(), twin.stride()) == (source.data_ptr(), source.stride())
    twin[0] = 0
    same(twin, source)


@pytest.mark.parametrize("lib", [torch, reference])
def test_refusals(lib):
    with pytest.raises(BufferError, match="require gradient"):
        lib.ones(1, requires_grad=True).__dlpack__()
    with pytest.raises(RuntimeError, match="requires grad"):
        np.asarray(lib.ones(1, requires_grad=True))
    assert not hasattr(lib.ones(1), "__cuda_array_interface__")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "call",
    [
        lambda t: np.log(10.0) * t,
        lambda t: np.float32(2) < t,
        lambda t: np.int64(6) / (t + 1),
        lambda t: t.float() * np.arange(4),
        lambda t: np.exp(t),
        lambda t: np.sqrt(t.float()),
    ],
)
def test_numpy_operands(call):
    ours, theirs = call(torch.arange(4)), call(reference.arange(4))
    assert str(ours.dtype).split(".")[1] == str(theirs.dtype).split(".")[1]
    same(ours, theirs, 1e-6)
