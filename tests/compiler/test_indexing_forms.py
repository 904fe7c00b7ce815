"""The C++ forms of reading and writing by indices."""

import pytest

import autograd_gpu as torch
from support.checks import raises
from support.compiling import assert_replays_like_eager


def test_reads_and_their_gradients():
    def reads(x, ids):
        vector = ids[0, :, 0]
        return (
            [x.index_select(dim, vector) for dim in range(3)],
            [x.gather(1, ids), x.gather(2, ids[:, :4]), x.transpose(0, 1).gather(0, ids[:, :3])],
            [x[vector - 3], x[:, ids[0], vector[:, None] - 4], x[..., vector]],
        )

    x = torch.randn(3, 4, 260, requires_grad=True)
    assert_replays_like_eager(reads, x, torch.randint(3, (3, 9, 260)))


def test_writes_go_in_order():
    def writes(x, ids, source):
        x.index_put_((ids[:, 0] - 5, ids[:, 1].clamp(max=2)), source[0, 0], accumulate=True)
        mask = torch.zeros(5, dtype=torch.bool).index_put((ids[0],), source[0] > 0)
        counts = torch.zeros(5, dtype=torch.int64).index_add(0, ids[:, 2].int(), ids[:, 0])
        added = x.index_add(0, ids[:, 0], source), x.scatter_add(0, ids, source)
        return mask, counts, added, x.index_copy(0, ids[:, 0], source), x.scatter(0, ids, source)

    arguments = torch.randn(5, 3), torch.randint(5, (20, 3)), torch.randn(20, 3)
    assert_replays_like_eager(writes, *arguments, tolerance=0)


@pytest.mark.parametrize(
    ("use", "bad", "kind"),
    [
        (lambda x, ids: x[ids], -4, IndexError),
        (lambda x, ids: x.gather(0, ids), -1, RuntimeError),
        (lambda x, ids: x.index_add_(0, ids, ids.float()), 3, IndexError),
    ],
)
def test_a_bad_index_raises_as_in_eager_mode_and_writes_nothing(use, bad, kind):
    x = torch.zeros(3)
    compiled = assert_replays_like_eager(use, x, torch.tensor([1, 2]))
    with raises(f"index {bad} is out of bounds for dimension 0 with size 3", kind):
        compiled(x, torch.tensor([1, bad]))
    assert not x.any()


def test_ranges():
    def ranges(x):
        return x[torch.arange(2), torch.arange(2, 0, -1)], torch.arange(0.5, 9, 0.25) * x[0, 0]

    assert_replays_like_eager(ranges, torch.randn(2, 3), tolerance=0)
