"""Small graphs, on the device that the ``on_each_device`` fixture has chosen."""

import contextlib
import functools
import itertools
import threading
import weakref

import numpy as np

import autograd_gpu as torch

PATIENCE = 60  # seconds before a waiting thread counts as stuck
_chosen = ["cpu"]  # for all threads


def current_device():
    return _chosen[-1]


@contextlib.contextmanager
def choosing(device):
    _chosen.append(device)
    try:
        yield
    finally:
        _chosen.pop()


def const(values, dtype=None):
    """A tensor on the chosen device, float64 unless told otherwise."""
    return torch.tensor(
        values, dtype=torch.float64 if dtype is None else dtype, device=current_device()
    )


def leaf(values, dtype=None):
    return const(values, dtype).requires_grad_()


def tracked(values):
    """A CPU tensor, and a function that says whether its memory is still held."""
    array = np.array(values, dtype=np.float64)
    ref = weakref.ref(array)
    return torch.from_numpy(array), lambda: ref() is not None


def in_threads(*jobs):
    """Start the jobs together, one new thread each, and return their results."""
    results, errors, gate = [None] * len(jobs), [], threading.Barrier(len(jobs))

    def run(i):
        try:
            gate.wait(PATIENCE)
            results[i] = jobs[i]()
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=run, args=(i,), daemon=True) for i in range(len(jobs))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(PATIENCE)
    if errors:
        raise errors[0]
    assert not any(thread.is_alive() for thread in threads), "a thread is stuck"
    return results


class Tap(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, action):
        ctx.action = action
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        ctx.action()
        return grad, None


def tap(x, action):
    """A copy of x whose backward node calls action() and passes the gradient on."""
    return Tap.apply(x, action)


def inner_backward(action):
    """Run a small, unrelated backward pass that calls action() on the way."""
    with torch.enable_grad():
        tap(leaf(1.0), action).backward()


def counted(fn):
    """Wrap fn; the wrapper's `calls` says how often it was entered."""

    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        wrapper.calls += 1
        return fn(*args, **kwargs)

    wrapper.calls = 0
    return wrapper


_namespaces = (f"namespace{n}" for n in itertools.count())
_libraries = []


def define_op(schema, kernel, key=None):
    """Define an operator with one kernel, by default for the chosen device."""
    namespace, name = next(_namespaces), schema.split("(")[0]
    library = torch.library.Library(namespace, "DEF")
    _libraries.append(library)
    library.define(schema)
    library.impl(name, kernel, key or current_device().split(":")[0].upper())
    return getattr(getattr(torch.ops, namespace), name)
