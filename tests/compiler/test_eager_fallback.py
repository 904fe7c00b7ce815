"""What cannot be replayed runs eagerly, with one warning that says why, or else raises."""

import functools
import inspect
import queue
import random
import threading
import time

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from autograd_gpu.compiler import CompileError, CompileWarning
from autograd_gpu.utils.checkpoint import checkpoint
from support.checks import raises, same
from support.compiling import replayed


def hooked(x):
    y = x * 2
    y.register_hook(lambda grad: grad)
    return y


def with_module_hook():
    layer = nn.Identity()
    layer.register_forward_hook(lambda *_: None)
    return lambda x: layer(x) * 2


def with_parameter_hook():
    weight = torch.ones(3, requires_grad=True)
    weight.register_hook(lambda grad: grad)
    return lambda x: torch.autograd.grad((x * weight).sum(), weight)[0] * x * 2 / x


def with_state(change):
    state = {"count": 0, "log": [], "last": None}
    return lambda x: change(state, x * 2) or x * 2


def with_iterator():
    factors = iter([2] * 100)
    return lambda x: x * next(factors)


def with_scheduler():
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    return lambda x: optimizer.step() or scheduler.step() or x * 2


def with_history():
    leaf = torch.ones(3, requires_grad=True)
    result = leaf + 1
    return lambda x: (result * x.detach()).sum().backward() or x * 2


def with_step_hook():
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1)
    optimizer.register_step_post_hook(lambda *_: None)
    return lambda x: optimizer.step() or x * 2


def with_borrowed_rate():
    weight = torch.ones(1, requires_grad=True)
    weight.grad, optimizer = torch.ones(1), torch.optim.SGD([weight], lr=1)

    def function(x):
        for optimizer.param_groups[0]["lr"] in (2, 1):
            optimizer.step()
        return x * 2

    return function


def with_optimizer_state():
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=2)
    return lambda x: x * optimizer.state_dict()["param_groups"][0]["lr"]


def with_queue():
    results = queue.Queue()
    return lambda x: results.put(1) or x * 2


def with_thread():
    total = torch.zeros(())

    def function(x):
        thread = threading.Thread(target=total.add_, args=(1,))
        thread.start()
        thread.join()
        return x * 2

    return function


def catching(x):
    try:
        return x[torch.tensor([7])]
    except IndexError:
        return x * 2


def with_hidden_array():
    factors = functools.cache(lambda: np.full(3, 2, "f"))
    return lambda x: x * torch.from_numpy(factors())


def refilling(x):
    array = np.ones(3, "f")
    factor = torch.from_numpy(array)
    array += 1
    return x * factor


def tagged(x):
    y = x * 2
    y.name = "doubled"
    return y


def with_uninspectable():
    class Touchy:
        __slots__ = ("value",)

        def __getattr__(self, name):
            raise KeyError(name)

    touchy = Touchy()
    return lambda x: touchy and x * 2


# Each doubles its argument.
CASES = [
    ("reads a tensor's values", lambda: lambda x: x * 2 if x.sum() > 0 else x),
    ("shape depends on values", lambda: lambda x: x[x > 0] * 2),
    ("takes a tensor's address", lambda: lambda x: x.data_ptr() and x * 2),
    ("registers a hook", lambda: hooked),
    ("hook of the module Identity", with_module_hook),
    ("backward pass meets a hook", with_parameter_hook),
    ("history of an input", with_history),
    ("random numbers", lambda: lambda x: x * (2 if random.random() < 2 else 3)),
    ("random numbers", lambda: lambda x: x * 2 + np.random.rand() * 0),
    ("two calls differed at mul", lambda: lambda x: x * 2 + x * 0 * time.perf_counter()),
    ("different data", lambda: lambda x: x * 2 + torch.tensor(time.perf_counter_ns()) * 0),
    ("different data", lambda: lambda x: x * 2 + x * np.full(3, time.perf_counter()) * 0),
    ("changes a NumPy array", lambda: lambda x: x * torch.from_numpy(np.ones(3, "f")).add_(1)),
    ("changes a NumPy array", lambda: refilling),
    ("wrapped one NumPy array", with_hidden_array),
    ("outlives it", lambda: lambda x: torch.from_numpy(np.array([2.0, 4, 6]))[:]),
    (r"\['count'\] was", lambda: with_state(lambda s, y: s.update(count=s["count"] + 1))),
    (r"\['log'\]", lambda: with_state(lambda s, y: s["log"].append(1))),
    ("is another tensor", lambda: with_state(lambda s, y: s.update(last=(y,)))),
    ("the iterator factors", with_iterator),
    ("changes Python's state", with_scheduler),
    ("settings of an optimizer", with_borrowed_rate),
    ("optimizer's state_dict", with_optimizer_state),
    ("is another tensor", lambda: with_state(lambda s, y: s.update(last=[y]))),
    ("catches the IndexError", lambda: catching),
    ("runs a hook", with_step_hook),
    ("changes Python's state: results", with_queue),
    ("perhaps by a thread", with_thread),
    ("sets an attribute of a tensor", lambda: tagged),
    ("touchy cannot be inspected", with_uninspectable),
    ("where an input lies", lambda: lambda x: x.as_strided((3,), (1,), 0) * 2),
    ("shape, strides or .data", lambda: lambda x: setattr(x, "data", x.data * 2) or x),
]


def argument():
    return torch.tensor([1.0, 2.0, 3.0], requires_grad=True)


@pytest.mark.parametrize(("reason", "make"), CASES)
def test_it_warns_once_and_stays_right(reason, make):
    compiled = torch.compile(make(), backend="eager")
    with pytest.warns(CompileWarning, match=reason) as caught:
        for _ in range(8):
            same(compiled(argument()), [2, 4, 6])
    assert [each.filename for each in caught] == [__file__]
    assert "0 replayed" in compiled.explain() and "eager call(s)" in compiled.explain()


@pytest.mark.parametrize(("reason", "make"), CASES)
def test_fullgraph_raises(reason, make):
    compiled = torch.compile(make(), fullgraph=True, backend="eager")
    with pytest.raises(CompileError, match=reason):
        for _ in range(8):
            compiled(argument())
    assert not torch.compiler.is_compiling() and torch.autograd.is_multithreading_enabled()


def test_the_warning_names_the_line():
    def function(x):
        y = x + 1
        return y.item()

    line = inspect.getsourcelines(function)[1] + 2
    with pytest.warns(CompileWarning, match=rf"test_eager_fallback.py:{line}\)"):
        assert torch.compile(function)(torch.ones(())) == 2


def test_a_mode_that_is_left_switched_stays_so():
    compiled = torch.compile(lambda: torch.set_grad_enabled(False) and None)
    with pytest.warns(CompileWarning, match="leaves a mode switched"):
        compiled()
    assert not torch.is_grad_enabled()


@pytest.mark.cuda
def test_switching_streams():
    stream = torch.cuda.Stream()

    def function(x):
        with stream:
            return torch.ones_like(x)

    with raises("switches streams", CompileError):
        torch.compile(function, fullgraph=True)(torch.ones(2, device="cuda"))


def test_modes_that_watch_each_op_run_eagerly_without_a_warning():
    compiled, x = torch.compile(lambda x: x.sin(), fullgraph=True, backend="eager"), argument()
    for _ in range(3):
        compiled(x)
    same(torch.autograd.grad(checkpoint(compiled, x, use_reentrant=False).sum(), x)[0], x.cos())
    same(torch.func.jvp(compiled, (x,), (torch.ones(3),))[1], x.cos())
    assert "checkpoint" in compiled.explain() and "forward-mode AD" in compiled.explain()
    replayed(compiled, x)


def test_replays_resume_when_a_hook_is_removed():
    weight, seen = argument(), []
    compiled = torch.compile(lambda: torch.autograd.grad(weight.sum(), weight)[0], backend="eager")
    for _ in range(3):
        compiled()
    with weight.register_hook(seen.append), pytest.warns(CompileWarning, match="meets a hook"):
        compiled()
    same(replayed(compiled), [1, 1, 1])
    assert len(seen) == 1


class Forwarding:
    """Unpickling one recurses without end."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __getattr__(self, name):
        return getattr(self.tensor, name)


def test_a_result_that_cannot_be_copied():
    compiled = torch.compile(lambda x: Forwarding(x * 2), backend="eager")
    with pytest.warns(CompileWarning, match="cannot be copied"):
        for _ in range(4):
            same(compiled(argument()).tensor, [2, 4, 6])


def test_a_fault_of_the_compiler_costs_only_time(monkeypatch):
    monkeypatch.setitem(torch.compiler._BACKENDS, "eager", lambda graph: 1 / 0)
    compiled = torch.compile(lambda x: x * 2, backend="eager")
    with pytest.warns(CompileWarning, match="the compiler failed.*ZeroDivisionError"):
        for _ in range(4):
            same(compiled(argument()), [2, 4, 6])


def test_replays_start_when_a_side_effect_has_ended():
    state = {"warm_up": 0}

    def function(x):
        state["warm_up"] = min(state["warm_up"] + 1, 10)
        return x * state["warm_up"]

    compiled, x = torch.compile(function, backend="eager"), torch.ones(())
    with pytest.warns(CompileWarning, match="changes Python's state") as caught:
        results = [compiled(x).item() for _ in range(260)]
    assert results == [*range(1, 10), *[10] * 251] and len(caught) == 1
    same(replayed(compiled, x), 10)


@pytest.mark.parametrize("backend", ["eager", "native"])
def test_a_bad_index_raises_even_if_its_result_is_unused(backend, device):
    compiled = torch.compile(lambda x, index: (x[index], x)[1], backend=backend, fullgraph=True)
    x = torch.ones(3, device=device)
    for _ in range(3):
        compiled(x, torch.tensor([2], device=device))
    with raises("out of", IndexError):
        compiled(x, torch.tensor([3], device=device)).tolist()
