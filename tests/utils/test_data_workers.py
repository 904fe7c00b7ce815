"""The loader's worker processes."""

import multiprocessing
import multiprocessing.util
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu.utils import data
from support.checks import no_gc, raises, same
from support.machine import run_python, run_script

# These datasets are closures, which only a fork can hand to a worker.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


class Computed(data.Dataset):
    def __init__(self, function, count):
        self.function, self.count = function, count

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.count


def loader_of(function, count, batch_size=None, **options):
    options = {"num_workers": 2, "multiprocessing_context": "fork"} | options
    return data.DataLoader(Computed(function, count), batch_size, **options)


@pytest.fixture(autouse=True)
def _no_worker_is_left():
    yield
    assert not multiprocessing.active_children()


def test_batches_are_those_of_a_loader_without_workers():
    values = torch.randn(10, 50_000)

    def sample(index):
        return values[index], values[index, :6:2].bfloat16(), values[index, :0], index

    def run(**options):
        torch.manual_seed(1)
        return list(loader_of(sample, 10, 3, shuffle=True, **options))

    for actual, expected in zip(
        run(), run(num_workers=0, multiprocessing_context=None), strict=True
    ):
        for got, wanted in zip(actual, expected, strict=True):
            same(got.mul_(2), wanted * 2)
            assert got.dtype is wanted.dtype


def test_order_survives_a_slow_batch_unless_it_is_waived():
    released = multiprocessing.get_context("fork").Event()

    def sample(index):
        if index == 0:
            released.wait(30)
        return index

    batches = iter(loader_of(sample, 6, in_order=False))
    early = [next(batches), next(batches)]
    released.set()
    assert early == [1, 3]
    assert sorted([*early, *batches]) == list(range(6))
    assert list(loader_of(lambda index: time.sleep(0.1 * (index == 0)) or index, 6)) == list(
        range(6)
    )


def test_workers_read_ahead():
    fetched = multiprocessing.get_context("fork").Semaphore(0)
    batches = iter(loader_of(lambda index: fetched.release(), 99, prefetch_factor=3))
    assert all(fetched.acquire(timeout=30) for _ in range(6))
    assert not fetched.acquire(timeout=0.05)
    assert len(list(batches)) == 99


def test_workers_share_out_a_stream():
    class Sharded(data.IterableDataset):
        def __iter__(self):
            info = data.get_worker_info()
            assert (info.dataset, info.num_workers) == (self, 2)
            return iter(range(self.start, self.start + 3 + 4 * info.id))

    def initialize(worker):
        data.get_worker_info().dataset.start = 10 * worker

    loader = data.DataLoader(
        Sharded(),
        2,
        num_workers=2,
        worker_init_fn=initialize,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    for _ in range(2):
        assert [each.tolist() for each in loader] == [
            [0, 1],
            [10, 11],
            [2],
            [12, 13],
            [14, 15],
            [16],
        ]
    assert data.get_worker_info() is None


def test_each_worker_and_epoch_has_its_own_repeatable_random_numbers():
    loader = loader_of(lambda _: (torch.rand(()).item(), np.random.rand(), random.random()), 2)
    torch.manual_seed(5)
    first, second = list(loader), list(loader)
    assert len(set(np.ravel([first, second]))) == 12
    torch.manual_seed(5)
    assert list(loader) == first


def test_persistent_workers_drop_an_abandoned_pass():
    loader = loader_of(lambda index: (index, os.getpid()), 9, persistent_workers=True)
    first = next(iter(loader))
    batches = list(loader)
    assert [index for index, _ in batches] == list(range(9))
    assert batches[0] == first


def test_passes_that_overlap_each_get_every_batch():
    loader = loader_of(int, 3, num_workers=1, persistent_workers=True)
    assert list(zip(loader, loader, strict=True)) == [(0, 0), (1, 1), (2, 2)]


def test_a_finished_pass_hands_over_its_workers_and_takes_no_more():
    loader = loader_of(lambda _: os.getpid(), 2, num_workers=1, persistent_workers=True)
    first = iter(loader)
    workers = list(first)
    second = iter(loader)
    assert list(first) == []
    assert list(second) == workers


def test_an_error_reaches_the_caller_in_its_turn():
    batches = iter(loader_of(lambda index: 6 // (index - 1), 3))
    assert next(batches) == -6
    with raises("Caught ZeroDivisionError in DataLoader worker process 1", ZeroDivisionError):
        next(batches)
    assert list(batches) == [6]


def test_failures_that_cannot_be_pickled_or_come_before_any_batch():
    class Local(Exception):
        pass

    def fail(_):
        raise Local("the reason")

    for loader in (loader_of(fail, 1), loader_of(int, 1, worker_init_fn=fail)):
        with raises("Local: the reason"):
            list(loader)
    with pytest.raises(TypeError, match="pickle"):
        list(loader_of(lambda _: (each for each in ()), 1))


def test_a_dead_worker_is_reported():
    batches = iter(loader_of(lambda _: os._exit(7), 1))
    for _ in range(2):
        with raises("exited unexpectedly with exit code 7"):
            next(batches)


def test_a_stuck_worker_times_out():
    with raises("timed out after 0.05 seconds"):
        list(loader_of(lambda _: time.sleep(60), 1, timeout=0.05))


def test_leaving_the_loop_ends_the_workers():
    with no_gc():
        for _ in loader_of(lambda _: torch.zeros(10**6), 99):
            assert len(multiprocessing.active_children()) == 2
            break
        assert not multiprocessing.active_children()


def test_spawned_workers_and_an_exit_in_mid_pass(tmp_path):
    source = """
        import autograd_gpu as torch

        if __name__ == "__main__":
            dataset = torch.utils.data.TensorDataset(torch.arange(99))
            options = {"num_workers": 1, "multiprocessing_context": "spawn"}
            loader = torch.utils.data.DataLoader(dataset, 2, **options)
            batches = iter(loader)
            print(next(batches))
    """
    assert run_script(tmp_path, source) == "[tensor([0, 1])]\n"


def test_workers_do_not_outlive_a_killed_program():
    source = (
        "import os, time, autograd_gpu as torch\n"
        "batches = iter(torch.utils.data.DataLoader("
        "[999] * 4, None, num_workers=2, collate_fn=time.sleep, multiprocessing_context='fork'))\n"
        "os.kill(os.getpid(), 9)"
    )
    # The workers hold the output pipes, so this returns only when they have gone too.
    assert run_python("-c", source, timeout=60).returncode == -9


@pytest.mark.parametrize("at_the_fork", [False, True])
def test_workers_run_none_of_the_programs_signal_handlers(at_the_fork, tmp_path):
    source = f"""
        import os, signal
        import autograd_gpu as torch

        def handle(number, frame):
            print("handled", number, flush=True)
            os._exit(0)

        def warn(*_):
            signal.raise_signal(signal.SIGUSR1)

        signal.signal(signal.SIGTERM, handle)  # which a persistent worker gets at exit
        signal.signal(signal.SIGUSR1, handle)
        if {at_the_fork}:
            os.register_at_fork(after_in_child=warn)
        options = dict(num_workers=1, persistent_workers=True, multiprocessing_context="fork")
        loader = torch.utils.data.DataLoader(range(2), None, worker_init_fn=warn, **options)
        print(list(loader), signal.pthread_sigmask(signal.SIG_BLOCK, []))
    """
    assert run_script(tmp_path, source) == "[0, 1] set()\n"


@pytest.mark.parametrize("start", ["train()", "child.start(), child.join()"])
def test_a_program_that_handles_sigterm_finishes_its_pass_and_exits(start, tmp_path):
    source = f"""
        import multiprocessing, os, signal
        import autograd_gpu as torch

        def train():
            global loader
            signal.signal(signal.SIGTERM, lambda *_: None)
            options = dict(num_workers=1, persistent_workers=True, multiprocessing_context="fork")
            loader, seen = torch.utils.data.DataLoader(range(8), None, **options), []
            for batch in loader:
                [worker] = multiprocessing.active_children()
                os.kill(worker.pid, signal.SIGTERM)
                seen.append(batch)
            print(len(seen))

        child = multiprocessing.get_context("fork").Process(target=train)
        {start}
    """
    assert run_script(tmp_path, source) == "8\n"


def test_a_worker_can_terminate_its_subprocess(tmp_path):
    source = """
        import signal, subprocess
        import autograd_gpu as torch

        def decode(_):
            with subprocess.Popen(["sleep", "20"]) as decoder:
                decoder.terminate()
            return decoder.returncode

        signal.signal(signal.SIGTERM, lambda *_: None)
        options = dict(num_workers=1, collate_fn=decode, multiprocessing_context="fork")
        print(*torch.utils.data.DataLoader([0], **options))
    """
    assert run_script(tmp_path, source) == "-15\n"


@pytest.mark.parametrize("is_default", [True, False])
def test_a_fork_while_another_thread_draws(is_default):
    generator = torch.manual_seed(0) if is_default else torch.Generator()

    def sample(_):
        return torch.rand(2, generator=generator.manual_seed(1))

    loader = loader_of(sample, 1, num_workers=1, timeout=30, generator=torch.Generator())
    with ThreadPoolExecutor(1) as other:
        other.submit(generator._lock.acquire).result()
        try:
            [batch] = loader
        finally:
            other.submit(generator._lock.release).result()
    same(batch, sample(0))


def test_workers_have_longer_to_clean_up_after_a_whole_pass(monkeypatch, tmp_path):
    def clean_up():
        time.sleep(0.05)
        (tmp_path / "done").touch()

    def initialize(_):
        multiprocessing.util.Finalize(None, clean_up, exitpriority=1)

    monkeypatch.setattr(data._pool, "_GRACE_SECONDS", 0)
    assert list(loader_of(int, 2, num_workers=1, worker_init_fn=initialize)) == [0, 1]
    assert (tmp_path / "done").exists()


def test_the_timeout_holds_when_requests_fill_the_socket():
    released = multiprocessing.get_context("fork").Event()
    indices = np.zeros(10**6, np.int64)
    loader = loader_of(
        lambda _: released.wait(30), 0, sampler=[indices] * 2, num_workers=1, timeout=0.05
    )
    batches = iter(loader)
    with raises("timed out"):
        next(batches)
    released.set()


def test_a_sampler_may_reuse_its_array():
    def sampler():
        indices = np.empty(10**5, np.int64)
        for value in range(6):
            indices[:] = value
            yield indices

    assert list(loader_of(np.mean, 0, sampler=sampler())) == list(range(6))


def test_a_dead_worker_is_reported_while_its_child_lives():
    read_end, write_end = os.pipe()

    def die(_):
        if not os.fork():
            os.close(write_end)
            os.read(read_end, 1)  # until the test ends
        os._exit(7)

    with open(read_end), open(write_end, "w"), raises("exited unexpectedly with exit code 7"):
        list(loader_of(die, 1, num_workers=1, timeout=30))
