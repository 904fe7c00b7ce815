"""Beyond the reductions, ``axis=`` stands for ``dim=`` too."""

import pytest

import autograd_gpu as torch
from records.schema import flatten
from support.checks import raises, same

INDEX = torch.tensor([[1, 0, 1]])
CALLS = {
    "chunk": lambda x, **along: x.chunk(2, **along),
    "unbind": lambda x, **along: x.unbind(**along),
    "tensor_split": lambda x, **along: x.tensor_split(2, **along),
    "repeat_interleave": lambda x, **along: x.repeat_interleave(2, **along),
    "gather": lambda x, **along: x.gather(index=INDEX, **along),
    "index_select": lambda x, **along: x.index_select(index=INDEX[0], **along),
    "take_along_dim": lambda x, **along: x.take_along_dim(INDEX, **along),
    "cross": lambda x, **along: x.cross(x.exp(), **along),
    "linalg.cross": lambda x, **along: torch.linalg.cross(x, x.exp(), **along),
    "linalg.norm": torch.linalg.norm,
    "linalg.vector_norm": torch.linalg.vector_norm,
}


@pytest.mark.parametrize("name", CALLS)
def test_axis_is_dim(name):
    call, x = CALLS[name], torch.randn(3, 3)
    for result, wanted in zip(flatten(call(x, axis=1)), flatten(call(x, dim=1)), strict=True):
        same(result, wanted)
    with raises("got both", TypeError):
        call(x, dim=1, axis=1)
