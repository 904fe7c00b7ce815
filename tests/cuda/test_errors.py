"""Errors on a GPU say what happened, and leave it usable."""

import pytest

import autograd_gpu as torch
from autograd_gpu.nn import functional as F
from support.checks import no_gc, raises, same
from support.graphs import tap
from support.pools import own_pool

pytestmark = pytest.mark.cuda


def ones(*shape):
    return torch.ones(shape, device="cuda", requires_grad=True)


def assert_a_step_works():
    x = ones(2, 2)
    (x @ x).sum().backward()
    same(x.grad, [[4, 4], [4, 4]])


@pytest.mark.parametrize(
    ("op", "phrase"),
    [
        (
            lambda ids: F.embedding(ids, ones(3, 2)),
            "embedding: index out of range in self: got 7 for 3 rows",
        ),
        (lambda ids: F.cross_entropy(ones(2, 3), ids), "cross_entropy: Target 7 is out of bounds"),
        (lambda ids: ones(3)[ids], "index 7 is out of bounds for dimension 0 with size 3"),
    ],
)
@pytest.mark.parametrize("read", [torch.Tensor.item, lambda _: torch.cuda.synchronize()])
def test_a_bad_index_raises_at_the_next_host_read(op, phrase, read):
    loss = op(torch.tensor([1, 7], device="cuda")).sum()
    loss.backward()
    with raises(phrase, IndexError):
        read(loss)
    assert_a_step_works()


@pytest.mark.parametrize("in_backward", [False, True])
def test_running_out_of_memory(in_backward):
    def exhaust():
        torch.empty(1 << 42, dtype=torch.uint8, device="cuda")

    with raises(
        "CUDA out of memory. Tried to allocate 4,194,304.00 MiB on GPU 0",
        torch.cuda.OutOfMemoryError,
    ):
        tap(ones(2), exhaust).sum().backward() if in_backward else exhaust()
    assert_a_step_works()


@pytest.mark.parametrize("shape", [(2**32, 2**32), (2**62,), (2**61,)], ids=str)
def test_a_size_whose_bytes_overflow_is_refused(shape):
    with raises("CUDA out of memory", torch.cuda.OutOfMemoryError):
        torch.empty(shape, device="cuda")


def test_running_out_names_the_limit_of_a_pool():
    with (
        own_pool() as pool,
        raises("limit set on the pool is 1.00 MiB", torch.cuda.OutOfMemoryError),
    ):
        pool.set_limit(1 << 20)
        torch.empty(1 << 20, device="cuda")


def test_mixing_devices_names_both():
    for op in (
        torch.add,
        torch.mm,
        lambda a, b: torch.cat([a, b]),
        lambda a, b: a.detach().mul_(b),
    ):
        with raises("at least two devices, cuda:0 and cpu"):
            op(ones(2, 2), torch.ones(2, 2))
    with raises("invalid device ordinal: asked for cuda:99"):
        torch.ones(1, device="cuda:99")


def test_memory_statistics_follow_tensors():
    with no_gc():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        before, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
        x = torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
        assert 0 <= torch.cuda.memory_allocated() - before - x.nbytes <= 512
        peak = torch.cuda.memory_allocated()
        del x
        assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, peak)
        assert torch.cuda.memory_reserved() > reserved
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == reserved < torch.cuda.max_memory_reserved()


def test_workers_allocate_from_the_callers_pool():
    x = ones(256)
    loss = x.sin().sum()
    with own_pool() as pool:
        loss.backward()
    assert pool.used_bytes() == x.grad.nbytes


def test_lent_memory_is_waited_for_before_giving_up():
    side = torch.cuda.Stream()
    with own_pool() as pool:
        pool.set_limit(3 << 19)
        torch.empty(1 << 20, dtype=torch.uint8, device="cuda").record_stream(side)
        assert torch.empty(1 << 20, dtype=torch.uint8, device="cuda").numel() == 1 << 20
