"""Gathering and scattering in packs, where neighbours share an index."""

import pytest

import autograd_gpu as torch
from support.checks import raises, same

pytestmark = pytest.mark.cuda

ROWS = {
    "whole packs": lambda x: x[:, :96],
    "short packs": lambda x: x[:, :94],
    "misaligned": lambda x: x[:, 1:97],
    "odd pitch": lambda x: x.flatten()[: 99 * 64].view(64, 99)[:, :96],
    "gaps": lambda x: x[:, ::2],
    "blocks": lambda x: x.view(64, 13, 8)[:, :12],
}


def _spread(ids, like):
    return ids.view(-1, *[1] * (like.ndim - 1)).expand(len(ids), *like.shape[1:])


OPS = {
    "index": lambda x, ids, _: x[ids],
    "gather": lambda x, ids, _: x.gather(0, _spread(ids, x)),
    "put": lambda x, ids, rows: x.index_put_((ids.unique(),), rows[: len(ids.unique())]),
    "fill": lambda x, ids, _: x.index_put_((ids,), x.new_ones(())),
    "add": lambda x, ids, rows: x.index_add_(0, ids, rows),
    "largest": lambda x, ids, rows: x.scatter_reduce(0, _spread(ids, x), rows, "amax"),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
@pytest.mark.parametrize("op", OPS)
def test_rows_in_every_layout(op, dtype):
    whole, ids = torch.randint(-3, 4, (64, 104)).to(dtype), torch.randint(0, 64, (200,))
    for cut in ROWS.values():
        rows = torch.randint(-3, 4, (200, *cut(whole).shape[1:])).to(dtype)
        copies = [whole.cuda(), whole.clone()]
        results = [OPS[op](cut(x), ids.to(x.device), rows.to(x.device)) for x in copies]
        same(*results, 0, 0)
        same(*copies, 0, 0)


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.complex128])
@pytest.mark.parametrize("columns", [1, 2048])
def test_a_repeated_index_keeps_one_of_its_values(dtype, columns):
    x = torch.zeros(2, columns, dtype=dtype, device="cuda")
    x[torch.zeros(5, dtype=torch.int64)] = (
        torch.arange(1, 6).cuda()[:, None].to(dtype).repeat(1, columns)
    )
    assert set(x[0].tolist()) <= {1, 2, 3, 4, 5} and not x[1].any()


def test_a_bad_index_among_rows_raises_and_writes_nothing():
    x, ids = torch.zeros(4, 4096, device="cuda"), torch.tensor([1, 4], device="cuda")
    with raises("out of bounds", IndexError):
        x.index_select(0, ids).cpu()
    with raises("out of bounds", IndexError):
        x.index_add_(0, ids, torch.ones(2, 4096, device="cuda")).cpu()
    assert x.sum(1).tolist() == [0, 4096, 0, 0]


def test_the_gradient_of_one_logit_from_each_row_is_not_widened():
    logits = torch.zeros(16, 1024, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    picked = logits.gather(1, torch.arange(16, device="cuda").view(16, 1))
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    (grad,) = torch.autograd.grad(picked, logits, torch.ones_like(picked))
    assert torch.cuda.max_memory_allocated() - before < 1.5 * logits.nbytes
    same(grad, torch.eye(16, 1024))
