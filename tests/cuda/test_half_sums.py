"""Adding at some places of a large tensor of a half type, without widening all of it."""

import pytest

import autograd_gpu as torch
import autograd_gpu.nn.functional as F
from autograd_gpu._backends.cuda import arguments, half_sums
from support.checks import raises, same

pytestmark = pytest.mark.cuda


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(half_sums, "pays", lambda _target, _slices, added: added > 0)


def _whole_numbers(*shape, like):
    return torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(1)).to(like)


def _along(dim):
    def add(x, ids):
        shape = [len(ids) if at == dim else size for at, size in enumerate(x.shape)]
        return x.index_add_(dim, ids % x.shape[dim], _whole_numbers(*shape, like=x))

    return add


def _each_element(x, ids):
    index = (ids.view(5, 5, 8) % x.shape[1]).int()
    return x.scatter_add_(1, index, _whole_numbers(5, 5, 8, like=x))


def _two_indices(x, ids):
    values = _whole_numbers(x.shape[-1], like=x)
    return x.index_put_((ids - 32, ids % 5), values, accumulate=True)


def _first_columns(x, ids):
    index = (ids % x.shape[1]).view(25, 8, 1).expand(25, 8, 32)
    return x.scatter_add_(1, index, _whole_numbers(25, 8, 32, like=x))


OPS = [_along(0), _along(1), _along(2), _each_element, _two_indices, _first_columns]
LAYOUTS = {
    "whole packs": lambda x: x[..., :96],
    "short packs": lambda x: x[..., :94],
    "misaligned": lambda x: x[..., 1:97],
    "odd distance": lambda x: x.as_strided((64, 5, 96), (515, 96, 1)),
    "transposed": lambda x: x.transpose(0, 2),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("op", OPS)
def test_lone_and_repeated_places_in_every_layout(at_any_size, op, layout):
    whole = torch.randint(-3, 4, (64, 5, 104)).bfloat16()
    ids = torch.cat([torch.arange(30), torch.randint(20, 60, (170,))])
    copies = [whole.cuda(), whole.clone()]
    for x in copies:
        op(LAYOUTS[layout](x), ids.to(x.device))
    same(*copies, 0, 0)


@pytest.mark.parametrize("op", [_along(0), _each_element])
def test_with_64_bit_indices(at_any_size, op, monkeypatch):
    monkeypatch.setattr(arguments, "index_type", lambda shape, strides: "long long")
    x, ids = torch.randint(-3, 4, (64, 5, 96)).bfloat16(), torch.randint(0, 64, (200,))
    same(op(x.cuda(), ids.cuda()), op(x, ids), 0, 0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("in_order", [False, True])
def test_a_sum_is_rounded_once_and_needs_no_copy_of_its_target(dtype, in_order):
    total = torch.full((4096, 512), 2048.0, dtype=dtype, device="cuda")
    ids = torch.tensor([7] * 64 + [9], device="cuda")
    terms = torch.full((65, 512), 0.5, dtype=dtype, device="cuda")
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    torch.use_deterministic_algorithms(in_order)
    try:
        total.index_add_(0, ids, terms)
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.cuda.max_memory_allocated() - before < total.nbytes / 8
    same(total[6:10], torch.tensor([[2048], [2080], [2048], [2048]]).expand(4, 512))


@pytest.mark.parametrize("padding_idx", [None, 0, 3])
def test_the_gradient_of_a_large_table(padding_idx):
    ids, grad = torch.randint(0, 40, (4, 16)), torch.randint(-3, 4, (4, 16, 512)).bfloat16()
    table = torch.zeros(4096, 512, dtype=torch.bfloat16, requires_grad=True)
    (expected,) = torch.autograd.grad(F.embedding(ids, table, padding_idx), table, grad)
    table, grad = table.cuda(), grad.cuda()
    rows = F.embedding(ids.cuda(), table, padding_idx)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    (found,) = torch.autograd.grad(rows, table, grad)
    assert torch.cuda.max_memory_allocated() - before < 1.2 * table.nbytes
    same(found, expected, 0, 0)


def test_a_bad_index_raises_and_the_other_rows_are_added(at_any_size):
    x = torch.zeros(4, 4096, dtype=torch.bfloat16, device="cuda")
    with raises("out of bounds", IndexError):
        x.index_add_(0, torch.tensor([1, 4, 1, -1], device="cuda"), torch.ones_like(x)).cpu()
    assert x.sum(1).tolist() == [0, 8192, 0, 0]


def test_a_replay_finds_the_repeats_again(at_any_size):
    def add(ids, rows):
        return rows.new_zeros(8, 64).index_add_(0, ids, rows)

    compiled, rows = torch.compile(add, fullgraph=True), torch.arange(4.0).view(4, 1).bfloat16()
    for ids in torch.randint(0, 4, (6, 4)):
        terms = rows.expand(4, 64)
        same(compiled(ids.cuda(), terms.cuda()), add(ids, terms), 0, 0)
