"""The dtype of every op's results under autocast, for half, float32 and mixed operands.

PyTorch's CPU build has the rules for CUDA too, and applies them to fake tensors.
"""

import contextlib

import pytest
import torch as pytorch
from torch._subclasses.fake_tensor import FakeTensorMode

import autograd_gpu
from records import all_records
from records.schema import as_mixed_tensors, flatten

HALF, WIDE = "bfloat16", "float32"
MIXES = (HALF, HALF), (WIDE, WIDE), (HALF, WIDE), (WIDE, HALF)
# Those of docs/differences.md, by the last part of their names.
LOWERED_HERE = {
    "cpu": {"mv", "addmv", "inner", "bilinear"},
    "cuda": {"tensordot", "inner", "bilinear"},
}
WIDER_HERE = {
    "cpu": {"affine_grid", "max_pool3d", "mse_loss", "pad", "pinv"},
    "cuda": {"einsum", "grid_sample", "nansum", "trace"},
}


@contextlib.contextmanager
def pytorchs_autocast(device, enabled):
    """Without a GPU, its own context manager would switch itself off."""
    before = pytorch.get_autocast_dtype(device)
    with FakeTensorMode() if device == "cuda" else contextlib.nullcontext():
        pytorch.set_autocast_dtype(device, getattr(pytorch, HALF))
        pytorch.set_autocast_enabled(device, enabled)
        try:
            yield
        finally:
            pytorch.set_autocast_enabled(device, False)
            pytorch.set_autocast_dtype(device, before)


def result_dtypes(lib, op, sample, mix, device):
    """None if the library refuses the call."""

    def place(array, dtype):
        if lib is pytorch and device == "cuda":
            return lib.empty(array.shape, dtype=dtype, device=device)
        return lib.from_numpy(array).to(dtype).to(device)

    args, kwargs = as_mixed_tensors(sample, mix, lib, device, place)
    try:
        results = flatten(op.bound(lib)(*args, **kwargs))
    except Exception:
        return None
    return [str(getattr(each, "dtype", "")).rpartition(".")[2] for each in results]


def outcomes(op, sample, mix, device, enabled):
    with pytorchs_autocast(device, enabled):
        want = result_dtypes(pytorch, op, sample, mix, device)
    with autograd_gpu.autocast(device, getattr(autograd_gpu, HALF), enabled):
        return want, want and result_dtypes(autograd_gpu, op, sample, mix, device)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("op", [op for op in all_records() if WIDE in op.dtypes], ids=str)
def test_result_dtypes(op, device):
    name = op.name.rpartition(".")[2]
    for number, sample in enumerate(op.samples):
        for mix in MIXES:
            want, got = outcomes(op, sample, mix, device, True)
            if want is None or got == want:
                continue
            plain_want, plain_got = outcomes(op, sample, mix, device, False)
            if plain_want == want and plain_got is None:
                continue  # autocast has no part in it: fake and empty tensors skip some checks
            allowed = [[HALF] * len(want)] * (name in LOWERED_HERE[device])
            allowed += [[each.replace(HALF, WIDE) for each in want]] * (name in WIDER_HERE[device])
            assert got in allowed, f"sample {number}, {mix}: expected {want}"
