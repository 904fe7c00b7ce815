"""Tensors print as PyTorch's do, apart from the name of the library."""

import re

import numpy as np
import pytest
import torch as pytorch

import autograd_gpu

SHAPES = [
    (),
    (0,),
    (2, 0),
    (1,),
    (5,),
    (40,),
    (3, 4),
    (2, 30),
    (2, 2, 3),
    (1200,),
    (7, 150),
    (8, 2, 9, 8),
]
OPTIONS = [
    {},
    {"profile": "short"},
    {"precision": 0},
    {"precision": 7, "linewidth": 40},
    {"sci_mode": True},
    {"sci_mode": False},
    {"threshold": 4, "edgeitems": 1},
    {"threshold": 4, "edgeitems": 0},
]


def arrays():
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        normal, other = rng.standard_normal((2, *shape))
        special = np.where(other > 0, normal, rng.choice([np.nan, np.inf, -np.inf, 0, -0.0], shape))
        floats = [normal, normal + 5, normal * 1e-6, normal * 1e9, np.round(normal * 30), special]
        for values in (*floats, np.round(special), special * 0):
            yield np.asarray(values, np.float32)
        yield from (np.asarray(normal * 99).astype(kind) for kind in ("f8", "f2", "i8", "i2"))
        yield np.asarray(normal > 0)
        yield np.asarray(normal + 1j * np.round(other), np.complex64)
        yield np.asarray(special + 1e5j * other)


def printed(lib, tensor):
    # Our name is longer, so the line may break elsewhere after the values.
    return re.sub(r",\s+(?=dtype=)", ", ", repr(tensor).replace(lib.__name__, "torch"))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_values(options):
    libraries = autograd_gpu, pytorch
    try:
        for lib in libraries:
            lib.set_printoptions(**options)
        for array in arrays():
            ours, theirs = (printed(lib, lib.from_numpy(array)) for lib in libraries)
            assert ours == theirs
    finally:
        for lib in libraries:
            lib.set_printoptions(profile="default")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_history_and_subclasses():
    def texts(lib):
        for length in range(1, 24):
            x = lib.linspace(1, 2, length, requires_grad=True)
            yield from map(
                repr, (x, x.exp(), x.detach().as_subclass(type("Mine", (lib.Tensor,), {})))
            )
        with lib.autograd.forward_ad.dual_level():
            yield repr(lib.autograd.forward_ad.make_dual(lib.ones(2), lib.zeros(2)))

    assert list(texts(autograd_gpu)) == list(texts(pytorch))


def test_limits_of_dtypes():
    for name in (
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
        "uint8",
        "int16",
        "int64",
    ):
        kind = "iinfo" if "int" in name else "finfo"
        ours, theirs = (getattr(lib, kind)(getattr(lib, name)) for lib in (autograd_gpu, pytorch))
        assert repr(ours) == repr(theirs)
        assert vars(ours) == {field: getattr(theirs, field) for field in vars(ours)}
