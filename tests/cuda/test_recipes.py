"""An op that follows a recipe must do just what a plain call would."""

import gc
import threading
import traceback
from dataclasses import astuple, replace

import cupy
import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda import recipes, rehearsal
from autograd_gpu._backends.cuda.memory import empty
from autograd_gpu._backends.cuda.pointwise import assign, copy, full
from autograd_gpu._backends.cuda.recipes import planned_once
from autograd_gpu.nn import functional as F
from support.checks import no_gc, raises, same, to_numpy

pytestmark = pytest.mark.cuda
FLOAT32, PLAIN_CALLS = np.dtype("f4"), recipes._PLAIN_CALLS

OPS = {
    "softmax": (lambda x: x.T.softmax(1), (40, 24)),
    "split sum": (lambda x: x.sum(), (1 << 16,)),
    "sort": (lambda x: x.sort()[0], (3000,)),
    "layer norm": (lambda x, w: F.layer_norm(x, (24,), w, w), (40, 24), (24,)),
    "batch norm": (lambda x, w: F.batch_norm(x, None, None, w, w, True), (4, 3, 8, 8), (3,)),
    "dropout": (F.dropout, (40, 24)),
    "heads": (lambda x: x.transpose(1, 2) @ x.permute(0, 2, 3, 1), (2, 8, 3, 4)),
    "convolution": (lambda x, w: F.conv2d(x, w, padding=1), (2, 3, 12, 12), (4, 3, 3, 3)),
    "attention": (lambda x: F.scaled_dot_product_attention(x, x, x), (1, 2, 9, 5)),
    "pooling": (lambda x: F.max_pool2d(x, 2), (2, 3, 8, 8)),
}


def counted(function):
    """``function`` planned once, and the list of the times that it has really run."""
    runs = []
    return planned_once(lambda *args: runs.append(None) or function(*args)), runs


def without_addresses(launch):
    """Which block the pool hands out depends on what ran before."""
    arrays = sorted(astuple(replace(each, address=0)) for each in launch.arrays)
    return replace(launch, arrays=arrays)


@pytest.mark.simulator
@pytest.mark.parametrize("name", OPS)
def test_the_same_results_launches_and_peak_memory(name, monkeypatch):
    function, *shapes = OPS[name]

    def outcome(seed):
        torch.manual_seed(seed)
        leaves = [torch.randn(shape, device="cuda", requires_grad=True) for shape in shapes]
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        with cudasim.profile() as counts:
            result = function(*leaves)
            grads = torch.autograd.grad(result, leaves, torch.randn_like(result))
        peak = torch.cuda.max_memory_allocated() - before
        launches = [*map(without_addresses, counts.trace)]
        return [to_numpy(each).tobytes() for each in (result, *grads)], launches, peak

    with no_gc():
        outcome(0)
        assert recipes._recipes
        followed = outcome(1)
        monkeypatch.setattr(recipes, "_PLAIN_CALLS", 100)
        assert outcome(1) == followed
        assert not recipes._recipes


def test_only_a_case_that_recurs_is_rehearsed(monkeypatch):
    monkeypatch.setattr(recipes, "_PLAIN_CALLS", PLAIN_CALLS)
    copied, runs = counted(copy)
    for value in range(PLAIN_CALLS + 5):
        assert bool(recipes._recipes) == (value > PLAIN_CALLS)
        assert copied(cupy.full(4, value, FLOAT32)).tolist() == [value] * 4
    assert len(runs) == PLAIN_CALLS + 1


def test_each_dtype_layout_and_alignment_has_its_own():
    copied, runs = counted(copy)
    room = cupy.arange(256, dtype=FLOAT32)
    square = room[:64].reshape(8, 8)
    arrays = [square, square.T, square.view("i4"), room[:64], room[1:65], room[4:68]]
    for array in [*arrays, *arrays, room[64:128]]:
        result = copied(array)
        assert (result.dtype, result.tolist()) == (array.dtype, array.tolist())
    assert len(runs) == len(arrays)


def test_numbers_that_are_equal_in_python_are_told_apart():
    filled, runs = counted(lambda value: full((), value, FLOAT32))
    for _ in range(2):
        for value in (0.0, -0.0, 0, False, float("nan")):
            assert str(filled(value).item()) == str(float(value))
    assert len(runs) == 5


def test_an_argument_that_cannot_be_hashed():
    filled, runs = counted(lambda value: full((), value.item(), FLOAT32))
    assert [filled(np.array(value)).item() for value in (1, 2)] == [1, 2]
    assert len(runs) == 2


def test_arguments_that_were_one_array_may_later_be_two():
    @planned_once
    def stacked(first, second):
        out = empty((2, 3), FLOAT32)
        assign(out[0], first[1:])
        assign(out[1], second[::-1][1:])
        return out[1], out.T

    a, b = cupy.arange(4, dtype=FLOAT32), cupy.arange(4, 8, dtype=FLOAT32)
    assert stacked(a, a)[0].tolist() == [2, 1, 0]
    row, columns = stacked(a, b)
    assert (row.tolist(), columns.tolist()) == ([6, 5, 4], [[1, 6], [2, 5], [3, 4]])


@pytest.mark.simulator
def test_a_recipe_follows_the_request_for_determinism():
    table, ids = torch.ones(4, 8, device="cuda", requires_grad=True), torch.tensor([1, 1]).cuda()
    for is_required in (False, True, False):
        torch.use_deterministic_algorithms(is_required)
        with cudasim.profile() as counts:
            F.embedding(ids, table).sum().backward()
        assert any(each.float_atomics for each in counts.kernels.values()) != is_required


def test_a_recipe_runs_on_the_current_stream():
    x, graph = torch.ones(1 << 16, device="cuda"), torch.cuda.CUDAGraph()
    assert x.sum().item() == 1 << 16
    with torch.cuda.graph(graph):
        total = x.sum()
    for value in (2, 3):
        x.fill_(value)
        graph.replay()
        assert total.item() == value << 16


def test_what_cupy_would_compute_itself_is_left_to_plain_calls():
    flattened, runs = counted(lambda array: array.T.reshape(-1))
    for _ in range(3):
        assert flattened(cupy.arange(4).reshape(2, 2)).tolist() == [0, 2, 1, 3]
    assert len(runs) == 1 + 3


def test_too_many_steps_are_left_to_plain_calls(monkeypatch):
    monkeypatch.setattr(rehearsal, "_MOST_STEPS", 1)
    same(torch.ones(3, 2, device="cuda").softmax(1), np.full((3, 2), 0.5))
    assert not recipes._recipes


@pytest.mark.parametrize("size", [1 << 40, 1 << 50])
def test_running_out_of_memory(size):
    huge = planned_once(lambda: empty((size,), FLOAT32))
    for _ in range(2):
        with raises("CUDA out of memory", torch.cuda.OutOfMemoryError):
            huge()


def test_the_peak_counts_what_was_allocated_before_running_out():
    some = planned_once(lambda: (empty((1 << 20,), FLOAT32), empty((1 << 40,), FLOAT32)))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with raises("CUDA out of memory", torch.cuda.OutOfMemoryError):
        some()
    assert torch.cuda.max_memory_allocated() - before >= 4 << 20


def test_an_error_ends_the_rehearsal():
    with pytest.raises(ZeroDivisionError):
        planned_once(lambda: empty((1 // 0,), FLOAT32))()
    assert full((2,), 3, FLOAT32).tolist() == [3, 3]


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_a_traceback_shows_no_stand_in(kind):
    stand_ins = []

    @planned_once
    def failing(array):
        view = array[1:]
        stand_ins.extend([id(array), id(view)])
        raise kind

    with pytest.raises(kind) as caught:
        failing(cupy.arange(4))
    frames = [frame for frame, _ in traceback.walk_tb(caught.tb)]
    values = [each for frame in frames for each in frame.f_locals.values()]
    values += [each for value in values if type(value) in (list, tuple) for each in value]
    shown = set(stand_ins) & {id(each) for each in values if isinstance(each, cupy.ndarray)}
    assert (len(stand_ins), shown) == (2, set())


def test_other_threads_compute_during_a_rehearsal():
    seen = []

    @planned_once
    def interrupted():
        thread = threading.Thread(target=lambda: seen.append(full((2,), 3, FLOAT32).tolist()))
        thread.start()
        thread.join()
        return full((2,), 4, FLOAT32)

    assert (interrupted().tolist(), seen) == ([4, 4], [[3, 3]])


def test_the_collector_waits_for_the_end_of_a_rehearsal():
    seen = []

    class Garbage:
        def __del__(self):
            seen.append(full((2,), 3, FLOAT32).tolist())

    @planned_once
    def littering():
        garbage = Garbage()
        garbage.cycle = garbage
        del garbage
        assert [[] for _ in range(10 * gc.get_threshold()[0])]
        return full((2,), 4, FLOAT32)

    assert littering().tolist() == [4, 4]
    assert gc.isenabled()
    gc.collect()
    assert seen == [[3, 3]]


def test_the_cases_kept_are_bounded(monkeypatch):
    monkeypatch.setattr(recipes, "_MOST_CASES", 3)
    for length in range(1, 9):
        assert torch.ones(length, device="cuda").sum().item() == length
        assert len(recipes._recipes) <= 3
