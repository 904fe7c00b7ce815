import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from support.checks import only_our_kernels, raises, same
from support.subscripts import random_cases, with_tensors


def picked_positions(shape, key):
    """The flat positions that ``key`` reads. Unlike NumPy, PyTorch applies integers first."""
    positions = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    basic, rest = [], []
    for item in key:
        if type(item) is int or item is ...:
            basic.append(item)
        elif item is not None and item is not True:
            basic += [slice(None)] * (item.ndim if np.asarray(item).dtype == bool else 1)
        if type(item) is not int:
            rest.append(item)
    used = len(basic) - 1
    if used == len(shape):  # nor does an ellipsis that stands for nothing part two index arrays
        rest = [item for item in rest if item is not ...]
    return np.asarray(np.asarray(positions[tuple(basic)])[tuple(rest)])


def cases(device):
    return random_cases(seed=1, count=400 if device == "cpu" else 60)


def reversed_in_memory(values, device):
    """A view with gaps and an offset, and its base."""
    base = torch.zeros(*values.shape[::-1], 2, dtype=torch.float64, device=device)
    base[..., 1] = torch.tensor(values.T)
    return base


def view_of(base):
    return base[..., 1].permute(tuple(reversed(range(base.ndim - 1))))


def test_random_reads_match_numpy(device):
    rng = np.random.default_rng(0)
    for shape, key in cases(device):
        positions, values = picked_positions(shape, key), np.asarray(rng.random(shape))
        weights = np.asarray(rng.random(positions.shape))
        base = reversed_in_memory(values, device).requires_grad_()
        with only_our_kernels():
            result = view_of(base)[with_tensors(torch, key, device)]
            result.backward(torch.tensor(weights, device=device))
        same(result, values.ravel()[positions])
        expected = np.bincount(positions.ravel(), weights.ravel(), values.size)
        same(view_of(base.grad), expected.reshape(shape))


def test_random_writes_match_numpy(device):
    rng = np.random.default_rng(0)
    for shape, key in cases(device):
        positions, values = picked_positions(shape, key), np.asarray(rng.random(shape))
        fresh, weights = np.asarray(rng.random((2, *shape)))
        leaf = reversed_in_memory(values, device).requires_grad_()
        # Places that repeat get one value, since no order of writes is promised.
        source = torch.tensor(fresh.ravel()[positions], device=device, requires_grad=True)
        base = leaf.clone()
        view_of(base)[with_tensors(torch, key, device)] = source
        view_of(base).backward(torch.tensor(weights, device=device))
        written = np.isin(np.arange(values.size), positions).reshape(shape)
        same(view_of(base), np.where(written, fresh, values))
        same(base[..., 0], np.zeros(shape[::-1]))
        same(view_of(leaf.grad), np.where(written, 0, weights))
        same(source.grad, weights.ravel()[positions])
        with torch.no_grad():
            view_of(base)[with_tensors(torch, key, device)] = 7
        same(view_of(base), np.where(written, 7, values))


def test_a_0_d_index_gives_a_view(device):
    x = torch.zeros(2, 3, 4, device=device)
    one, pair = torch.tensor(1, device=device), torch.tensor([0, 1], device=device)
    x[one].add_(1)
    assert x.sum((1, 2)).tolist() == [0, 12]
    assert x[one, :, pair].shape == (3, 2)


def test_false_selects_nothing(device):
    x = torch.ones(2, device=device)
    x[False] = 5
    assert (x[False].shape, x.tolist()) == ((0, 2), [1, 1])


def test_augmented_assignment_counts_a_repeat_once(device):
    x, index = torch.zeros(3, device=device), torch.tensor([0, 0, 2], device=device)
    x[index] += 1
    assert x.tolist() == [1, 0, 1]
    assert x.index_put_((index,), x.new_ones(()), accumulate=True).tolist() == [3, 0, 2]


def test_source_and_index_may_share_memory_with_the_target(device):
    x = torch.arange(5, device=device)
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1, 2, 3]
    order = torch.tensor([1, 2, 3, 0], device=device)
    order[order] = order.new_tensor([0, 1, 2, 3])
    assert order.tolist() == [3, 0, 1, 2]
    assert order.scatter_(0, order, order).tolist() == [0, 1, 2, 3]


def test_indices_on_the_cpu_serve_any_device(device):
    x = torch.arange(4, device=device)
    for key in (
        torch.tensor([1, 3]),
        np.array([1, 3], np.uint16),
        range(1, 4, 2),
        [False, True, False, True],
    ):
        assert x[key].tolist() == [1, 3]
    assert x[[]].shape == (0,)


def test_a_list_of_subscripts_is_a_deprecated_tuple():
    with pytest.warns(UserWarning, match="non-tuple sequence") as caught:
        assert torch.arange(6).view(2, 3)[[[0, 1], [2, 0]]].tolist() == [2, 3]
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("key", "phrase"), [(1.0, "only integers"), ("a", "only integers"), ([0.5], "must be long")]
)
def test_other_keys_are_refused(key, phrase):
    with raises(phrase, IndexError):
        torch.zeros(3)[key]


@pytest.mark.cuda
def test_a_bad_index_on_cuda_raises_at_the_next_read_and_harms_nothing():
    memory = torch.zeros(8, device="cuda")
    memory[:4][torch.tensor([1, 6], device="cuda")] = 1
    with raises("index 6 is out of bounds for dimension 0 with size 4", IndexError):
        memory.tolist()
    assert memory.tolist() == [0, 1, 0, 0, 0, 0, 0, 0]


@pytest.mark.simulator
def test_indexing_does_not_wait_for_the_gpu():
    x = torch.ones(4, 3, device="cuda", requires_grad=True)
    index = torch.tensor([1, 1, 3], device="cuda")
    with cudasim.profile() as counts:
        y = x[index] + x.index_select(0, index)
        y[y > 1] = 0
        y.masked_scatter(y < 1, x).repeat_interleave(index, 0, output_size=5).sum().backward()
    assert counts.host_syncs == 0
