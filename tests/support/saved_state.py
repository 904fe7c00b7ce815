"""The contents of the files kept in ``tests/serialization``, and a strict comparison of state."""

import argparse
import collections
import math
import pathlib
import types

import ml_dtypes
import numpy as np

import autograd_gpu as torch
from support.checks import to_numpy

DTYPES = [
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
]


def common_state(lib):
    """What PyTorch's files can hold too. The kept files hold it, so it must never change."""
    grid = lib.arange(12.0).reshape(3, 4)
    weight = lib.nn.Parameter(lib.tensor([[1.5, -2.0]]))
    return {
        "dtypes": {name: lib.arange(3).to(getattr(lib, name)) for name in DTYPES},
        "model": collections.OrderedDict(head=weight, embedding=weight),
        "views": [grid.T, grid, grid[1:, ::2]],
        "transposed": lib.arange(6).reshape(2, 3).T,
        "scalar": lib.tensor(0.25, requires_grad=True),
        "complex": lib.tensor([1 + 2j]).conj(),
        "empty": lib.zeros(0, 3),
        "plain": [None, True, -7, 2**70, 0.1, math.inf, "naïve", b"\x00\xff", 1 - 2j],
        "containers": {3: (1, ()), (1, "a"): {2}, None: frozenset([4])},
        "milestones": collections.Counter([5, 5, 9]),
        "descriptions": [lib.Size([2, 3]), lib.bfloat16, lib.device("cuda", 1)],
    }


def version_1_state():
    """One of everything in version 1 of the format. It must never change either."""
    row = torch.arange(6, dtype=torch.int16)
    return common_state(torch) | {
        "overlapping": [row[:4], row[2:]],
        "floats": [math.nan, -math.inf, -0.0],
        "arrays": [
            *(np.arange(4, dtype=kind).reshape(2, 2).T for kind in ("u4", ">i2", "c16")),
            *(np.array(1.5, ml_dtypes.bfloat16), np.array(["ab", "c"]), np.zeros((0, 2), bool)),
        ],
        "scalars": [np.float32(0.1), np.float64(2), np.uint64(2**63), np.bool_(True)],
        "date": np.datetime64("2020-02-29"),
        "buffer": bytearray(b"ab"),
        "history": collections.defaultdict(list, loss=[1.0]),
        "options": argparse.Namespace(
            folder=pathlib.Path("runs/a"), more=types.SimpleNamespace(a=1)
        ),
    }


def assert_identical(actual, expected):
    """The same types, order and bits, at every depth."""
    assert type(actual) is type(expected)
    if isinstance(expected, torch.Tensor):
        for name in ("dtype", "shape", "device", "requires_grad"):
            assert getattr(actual, name) == getattr(expected, name), name
        assert to_numpy(actual).tobytes() == to_numpy(expected).tobytes()
    elif isinstance(expected, np.ndarray | np.generic):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()
    elif isinstance(expected, dict):
        assert_identical(list(actual.items()), list(expected.items()))
        assert getattr(actual, "default_factory", 0) is getattr(expected, "default_factory", 0)
    elif isinstance(expected, list | tuple):
        for got, wanted in zip(actual, expected, strict=True):
            assert_identical(got, wanted)
    else:
        assert repr(actual) == repr(expected)


def assert_common_ties(state):
    assert state["model"]["head"] is state["model"]["embedding"]
    assert state["transposed"].stride() == (1, 3)
    transposed, grid, corners = state["views"]
    grid[2, 2] = -1
    assert transposed[2, 2] == corners[1, 1] == -1
