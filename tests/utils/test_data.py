"""Datasets, samplers, collation, and the loader within one process."""

import collections
import itertools
import pickle

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu.utils import data
from support.checks import raises, same

Pair = collections.namedtuple("Pair", "left right")


class Stream(data.IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return iter(range(self.count))

    def __len__(self):
        return self.count


def lists(loader):
    return [batch.tolist() for batch in loader]


@pytest.mark.parametrize("dataset", [range(5), Stream(5)])
def test_batches_and_their_count(dataset):
    for drop_last, expected in ((False, [[0, 1], [2, 3], [4]]), (True, [[0, 1], [2, 3]])):
        loader = data.DataLoader(dataset, 2, drop_last=drop_last)
        assert lists(loader) == lists(loader) == expected
        assert len(loader) == len(iter(loader)) == len(expected)
    assert list(data.DataLoader(dataset, None)) == [0, 1, 2, 3, 4]


def test_tensor_dataset_batches_as_its_samples_would(device):
    dataset = data.TensorDataset(torch.randn(2, 6, device=device).T, torch.arange(6, device=device))
    [batch] = data.DataLoader(dataset, batch_sampler=[[4, -1, 0]])
    expected = data.default_collate([dataset[index] for index in (4, -1, 0)])
    assert type(batch) is type(expected) is list
    for actual, wanted in zip(batch, expected, strict=True):
        same(actual, wanted)
        assert (actual.device, actual.stride()) == (wanted.device, wanted.stride())
    with raises("Size mismatch", AssertionError):
        data.TensorDataset(torch.ones(2), torch.ones(3))


@pytest.mark.cuda
def test_pinned_batches():
    [batch] = data.DataLoader([{"x": (1.5, "name")}], pin_memory=True)
    assert batch["x"][0].is_pinned()
    assert (batch["x"][0].tolist(), batch["x"][1]) == ([1.5], ["name"])


def test_shuffles_differ_by_epoch_and_follow_the_seed():
    def two_epochs(generator):
        loader = data.DataLoader(range(20), 20, shuffle=True, generator=generator)
        return lists(loader) + lists(loader)

    first, second = two_epochs(torch.manual_seed(3))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(20))
    torch.manual_seed(3)
    assert two_epochs(None) == [first, second] == two_epochs(torch.Generator().manual_seed(3))


def test_samplers():
    counts = collections.Counter(data.RandomSampler(range(4), num_samples=10))
    assert sorted(counts.values()) == [2, 2, 3, 3]
    endless = data.RandomSampler(range(3), replacement=True, num_samples=10**12)
    assert set(itertools.islice(endless, 50)) == {0, 1, 2}
    assert sorted(data.SubsetRandomSampler([7, 3, 5])) == [3, 5, 7]
    drawn = collections.Counter(data.WeightedRandomSampler([1, 0, 9], 1000))
    assert drawn.keys() == {0, 2}
    assert 850 < drawn[2] < 950
    assert sorted(data.WeightedRandomSampler([1, 0, 9], 2, replacement=False)) == [0, 2]


def test_joining_and_splitting():
    joined = data.Subset("abcd", [3, 0]) + data.Subset("", []) + data.Subset("xy", [0, 1])
    assert [joined[index] for index in range(-4, 4)] == list("daxydaxy")
    assert list(joined) == list("daxy")
    assert list(Stream(2) + Stream(1)) == [0, 1, 0]
    for lengths, expected in (([3, 7], [3, 7]), ([0.35, 0.35, 0.3], [4, 3, 3])):
        parts = data.random_split(range(10), lengths)
        assert list(map(len, parts)) == expected
        assert sorted(itertools.chain(*parts)) == list(range(10))
    with raises("Sum of input lengths", ValueError):
        data.random_split(range(10), [3, 3])


def test_batched_reads_pass_through_a_subset_but_not_round_its_subclass():
    class Bulk(data.Dataset):
        def __getitems__(self, indices):
            return [10 * index for index in indices]

    class Negated(data.Subset):
        def __getitem__(self, index):
            return -super().__getitem__(index)

    assert lists(data.DataLoader(data.Subset(Bulk(), [2, 1]), 2)) == [[20, 10]]
    assert lists(data.DataLoader(Negated(range(3), [2, 1]), 2)) == [[-2, -1]]


def test_collation_keeps_structure_and_dtypes():
    def sample(n):
        return {
            "pair": Pair(n, n / 2),
            "rest": (np.full(2, n, np.int16), np.float32(n), "s", n > 1),
        }

    batch = data.default_collate([sample(1), sample(2)])
    arrays, scalars, strings, flags = batch["rest"]
    tensors = batch["pair"].left, batch["pair"].right, arrays, scalars, flags
    assert [each.tolist() for each in tensors] == [
        [1, 2],
        [0.5, 1],
        [[1, 1], [2, 2]],
        [1, 2],
        [False, True],
    ]
    assert [each.dtype for each in tensors] == [
        torch.int64,
        torch.float64,
        torch.int16,
        torch.float32,
        torch.bool,
    ]
    assert strings == ("s", "s")
    converted = data.default_convert(sample(3))
    assert converted["pair"] == Pair(3, 1.5)
    assert converted["rest"][0].dtype is torch.int16
    with raises("equal size"):
        data.default_collate([[1], [1, 2]])
    with raises("NoneType", TypeError):
        data.default_collate([None])


def test_a_stray_stop_iteration_does_not_end_the_pass():
    with raises("raised StopIteration"):
        list(data.DataLoader(range(3), collate_fn=lambda batch: next(iter(()))))


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"batch_size": 0}, "positive integer"),
        ({"shuffle": True, "sampler": [0]}, "mutually exclusive with shuffle"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "mutually exclusive with batch_size"),
        ({"batch_size": None, "drop_last": True}, "mutually exclusive with drop_last"),
        ({"num_workers": -1}, "non-negative"),
        ({"persistent_workers": True}, "needs num_workers > 0"),
        ({"num_workers": 1, "prefetch_factor": 0}, "should be positive"),
        ({"dataset": Stream(1), "shuffle": True}, "expected unspecified shuffle"),
    ],
)
def test_options_that_conflict(options, phrase):
    with raises(phrase, ValueError):
        data.DataLoader(**{"dataset": range(3)} | options)


def test_options_that_are_fixed():
    with raises("should not be set after DataLoader is initialized", ValueError):
        data.DataLoader(range(3)).batch_size = 2


def test_a_loader_can_be_pickled():
    twin = pickle.loads(pickle.dumps(data.DataLoader(range(2))))
    assert [batch.tolist() for batch in twin] == [[0], [1]]


class Rewinding(data.IterableDataset):
    """Counts to five, and is then ready to do so again."""

    def __init__(self, bad=None):
        self.last, self.bad = 0, bad

    def __iter__(self):
        return self

    def __next__(self):
        self.last = (self.last + 1) % 6
        if self.last == self.bad:
            raise OSError("bad record")
        if not self.last:
            raise StopIteration
        return self.last


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "multiprocessing_context": "fork"}])
def test_a_stream_ends_at_its_first_stop_and_not_at_an_error(options):
    def at_most_nine(*arguments):
        return itertools.islice(data.DataLoader(*arguments, **options), 9)

    assert lists(at_most_nine(Rewinding(), 2)) == [[1, 2], [3, 4], [5]]
    assert list(at_most_nine(Rewinding(), None)) == [1, 2, 3, 4, 5]
    batches = iter(data.DataLoader(Rewinding(bad=3), 2, **options))
    assert next(batches).tolist() == [1, 2]
    with raises("bad record", OSError):
        next(batches)
    assert lists(batches) == [[4, 5]]


def test_a_stream_is_opened_when_its_pass_begins():
    batches = iter(data.DataLoader(stream := Stream(2), None))
    stream.count = 3
    assert list(batches) == [0, 1]


def test_a_batch_of_indices_may_be_any_iterable():
    dataset = data.TensorDataset(torch.arange(6) * 10)
    loader = data.DataLoader(dataset, batch_sampler=[{3}, iter([4, 1]), iter(np.arange(2))])
    assert [rows.tolist() for [rows] in loader] == [[30], [40, 10], [0, 10]]


class Tagged(list):
    tag = None


class Row(collections.abc.Sequence):
    def __init__(self, items):
        self.items = list(items)

    def __getitem__(self, index):
        return self.items[index]

    def __len__(self):
        return len(self.items)


@pytest.mark.parametrize("kind", [Tagged, Row, collections.deque, collections.UserList])
def test_collation_keeps_the_kind_of_a_sequence(kind):
    samples = [kind([1, 2]), kind([3, 4])]
    batch = data.default_collate(samples)
    assert (type(batch), lists(batch)) == (kind, [[1, 3], [2, 4]])
    assert list(samples[0]) == [1, 2]


def test_sequences_that_cannot_hold_tensors():
    assert data.default_convert(bytearray(b"ab")) == bytearray(b"ab")
    for sample in (bytearray([0, 1]), range(2), torch.Size([0, 1])):
        assert lists(data.default_collate([sample])) == [[0], [1]]


@pytest.mark.cuda
def test_pinning_keeps_the_kind_of_a_sequence():
    sample = Tagged([torch.ones(1), bytearray(b"ab"), torch.Size([2])])
    sample.tag = 3
    [batch] = data.DataLoader([sample], None, collate_fn=lambda each: each, pin_memory=True)
    assert (batch.tag, batch[0].is_pinned(), sample[0].is_pinned()) == (3, True, False)
    assert (batch[1], type(batch[2])) == (b"ab", torch.Size)


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_dataset_that_rewinds_and_is_its_own_iterator(batch_size):
    class Rewinding(data.IterableDataset):
        def __iter__(self):
            self.rest = iter(range(4))
            return self

        def __next__(self):
            return next(self.rest)

    batches = itertools.islice(data.DataLoader(Rewinding(), batch_size, collate_fn=np.array), 9)
    assert np.hstack(list(batches)).tolist() == [0, 1, 2, 3]
