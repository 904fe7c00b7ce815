"""Reference counting alone frees everything, and the engine survives the process's upheavals."""

import contextlib
import gc
import sys
import weakref

import pytest

import autograd_gpu as torch
from autograd_gpu.utils.checkpoint import checkpoint
from support.checks import no_gc, same
from support.graphs import inner_backward, leaf, tap
from support.machine import run_script


def fail():
    raise KeyError("in backward")


def one_step(weight, number):
    weight.grad = None
    hidden = (weight * 2).exp()
    hidden.retain_grad()
    hidden.register_hook(lambda grad: grad * 1)
    copy = hidden.clone()
    copy[0].tanh_()
    out = checkpoint(lambda x: (x.sin() * weight).softmax(0), copy, use_reentrant=number % 2 == 0)
    with contextlib.suppress(KeyError):
        (out + tap(hidden, fail if number % 3 == 0 else lambda: None)).sum().backward()


def test_a_thousand_steps_do_not_grow_memory(device):
    weight = torch.ones(2, 8, device=device, requires_grad=True)

    def run(count):
        for number in range(count):
            one_step(weight, number)
        weight.grad = None
        return sys.getallocatedblocks(), torch.cuda.memory_allocated()

    run(6)
    with no_gc():
        # Python keeps up to 2,000 spare tuples of each length, which would look like growth.
        spares = [tuple(range(length)) for length in range(1, 21) for _ in range(2000)]
        del spares
        (host_before, device_before), (host_after, device_after) = run(60), run(1000)
        assert gc.collect() == 0
    assert device_after == device_before
    assert host_after - host_before < 300  # objects: a leak in the failing steps alone gives 333


def test_a_million_nodes_are_differentiated_and_freed():
    x = torch.ones(1, requires_grad=True)
    with no_gc():
        y = x * 1
        first = weakref.ref(y.grad_fn)
        for _ in range(1_000_000):
            y = y + 1
        y.backward()
        del y
        assert first() is None
    same(x.grad, [1])


@pytest.mark.usefixtures("on_each_device")
def test_backward_nests_a_thousand_deep():
    depths = []

    def descend(depth):
        if depth < 1000:
            inner_backward(lambda: descend(depth + 1))
        depths.append(depth)

    descend(0)
    assert depths == list(range(1000, -1, -1))


@pytest.mark.two_gpus
def test_backward_nests_back_and_forth_between_devices():
    def nest(depth, x):
        moved = x.to(("cuda:0", "cuda:1", "cpu")[depth % 3]) * 2
        return moved if depth == 40 else checkpoint(nest, depth + 1, moved, use_reentrant=True)

    x = leaf(1.0)
    nest(0, x).backward()
    same(x.grad, 2**41)


PRELUDE = """
    import os, signal, sys, threading, time
    import autograd_gpu as torch
    from support.graphs import tap

    x = torch.ones(2, device="{device}", requires_grad=True)

    def slow_graph(first):
        y = x
        for _ in range(2000):
            y = tap(y * 1, lambda: time.sleep(0.5))
        return tap(y, first).sum()

    def step(x):
        x.grad = None
        (x * 3).sum().backward()
        return x.grad.tolist()
"""


def run_after_prelude(folder, device, body):
    return run_script(
        folder, PRELUDE.format(device=device) + body, gpu=device == "cuda", timeout=120
    )


def test_ctrl_c_during_backward_reaches_the_caller_and_the_engine_goes_on(tmp_path, device):
    body = """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        slow_graph(lambda: os.kill(os.getpid(), signal.SIGINT)).backward()
    except KeyboardInterrupt:
        print("interrupted", x.grad, torch.is_grad_enabled(), step(x))
    """
    assert run_after_prelude(tmp_path, device, body) == "interrupted None True [3.0, 3.0]\n"


def test_exit_during_backward(tmp_path, device):
    body = """
    started = threading.Event()
    threading.Thread(target=slow_graph(started.set).backward, daemon=True).start()
    started.wait()
    try:
        tap(torch.ones(1, requires_grad=True), lambda: sys.exit(0)).backward()
    finally:
        print("exiting")
    """
    assert run_after_prelude(tmp_path, device, body) == "exiting\n"


def test_fork_while_another_thread_starts_a_backward(tmp_path):
    body = """
    import signal, threading, time
    from autograd_gpu.autograd._task import GraphTask

    count, inside = GraphTask._count_dependencies, threading.Event()

    def slowly(task):
        GraphTask._count_dependencies = count
        inside.set()
        time.sleep(0.2)
        return count(task)

    GraphTask._count_dependencies = slowly
    threading.Thread(target=step, args=(x,)).start()
    inside.wait()
    if (child := os.fork()) == 0:
        signal.alarm(20)
        print(step(torch.ones(1, requires_grad=True)), flush=True)
        os._exit(0)
    os.waitpid(child, 0)
    """
    assert run_after_prelude(tmp_path, "cpu", body) == "[3.0]\n"


def test_fork_after_backward(tmp_path, device):
    body = """
    step(x)
    if (child := os.fork()) == 0:
        print(step(torch.ones(1, requires_grad=True)), flush=True)
        os._exit(0)
    print(os.waitpid(child, 0)[1], step(x))
    """
    assert run_after_prelude(tmp_path, device, body) == "[3.0]\n0 [3.0, 3.0]\n"
