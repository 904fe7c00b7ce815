"""Observers of every operation. They run with autograd off, so they leave no trace."""

import contextlib
import threading

import pytest

import autograd_gpu as torch
from autograd_gpu.utils import checkpoint as cp
from support.checks import same
from support.graphs import const, counted, in_threads, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


@contextlib.contextmanager
def observing(start, end=None, *, local=False, **options):
    add = torch.profiler.add_thread_local_callback if local else torch.profiler.add_global_callback
    handle = add(start, end, **options)
    try:
        yield
    finally:
        handle.remove()


def is_op(record, word):
    return word in record.name.lower() and "backward" not in record.name.lower()


def tensors(values):
    return [v for v in values or () if isinstance(v, torch.Tensor)]


class Twice(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x + x)
    backward = staticmethod(lambda ctx, grad: grad + grad)


@pytest.mark.parametrize("wanted", [False, True])
def test_start_and_end_get_inputs_and_outputs_on_request_until_removed(wanted):
    a, b, log = const(2.0), const(3.0), []

    def note(stage, field):
        return lambda r: (
            is_op(r, "mul") and log.append((stage, [t.item() for t in tensors(getattr(r, field))]))
        )

    with observing(
        note("start", "inputs"), note("end", "outputs"), needs_inputs=wanted, needs_outputs=wanted
    ):
        a * b
    a * b
    assert log == [("start", [2, 3] if wanted else []), ("end", [6] if wanted else [])]


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize(
    "word, op", [("sin", torch.sin), ("twice", Twice.apply), ("detach", lambda t: t.detach())]
)
def test_callbacks_run_with_autograd_off_and_save_nothing(word, op, local):
    x, seen, pack = leaf(1.0), [], counted(lambda t: t.detach())

    def callback(record):
        square = x * x
        if is_op(record, word):
            seen.append((torch.is_grad_enabled(), square.requires_grad))

    with (
        torch.autograd.graph.saved_tensors_hooks(pack, lambda t: t),
        observing(callback, callback, local=local),
    ):
        y = op(x)
        assert torch.is_grad_enabled()
    assert len(seen) >= 2 and set(seen) == {(False, False)}
    assert pack.calls == (word == "sin")
    assert y.requires_grad is (word != "detach")


def test_operations_inside_a_callback_are_not_reported():
    x, names = const(1.0), []
    with observing(lambda r: (names.append(r.name.lower()), x.tanh())):
        x.sin()
    assert any("sin" in name for name in names) and not any("tanh" in name for name in names)


def test_callback_present_only_in_forward_does_not_upset_a_checkpoint():
    x = leaf([1.0, 2.0])
    with observing(lambda r: [t * t for t in tensors(r.inputs)], needs_inputs=True):
        y = cp.checkpoint(lambda t: Twice.apply(t) * t, x, use_reentrant=False)
    y.sum().backward()
    same(x.grad, [4, 8])


def test_backward_record_has_its_own_scope_and_the_sequence_number_of_its_forward():
    x, records, filtered = leaf(1.0), [], []
    with observing(records.append):
        x.sin().tanh().backward()
    sin, tanh = (next(r for r in records if is_op(r, word)) for word in ("sin", "tanh"))
    (sin_back,) = [r for r in records if r.name.startswith("SinBackward")]
    assert sin_back.sequence_nr == sin.sequence_nr < tanh.sequence_nr
    assert sin_back.scope != sin.scope == tanh.scope
    with observing(lambda r: filtered.append(r.name), scopes=[sin_back.scope]):
        x.sin().backward()
    assert sin_back.name in filtered and sin.name not in filtered


@pytest.mark.parametrize("local", [False, True])
def test_thread_local_callback_sees_only_its_own_thread(local):
    x, seen = const(1.0), []
    with observing(
        lambda r: is_op(r, "sin") and seen.append((r.thread_id, threading.get_ident())), local=local
    ):
        x.sin()
        in_threads(x.sin)
    assert len(seen) == len({thread_id for thread_id, _ in seen}) == (1 if local else 2)
    assert seen[0][1] == threading.get_ident()


def test_sampling_reports_a_share_of_calls_and_keeps_start_and_end_paired():
    x, log = const(1.0), []

    def note(stage):
        return lambda r: is_op(r, "sin") and log.append(stage)

    with observing(note("start"), note("end"), sampling_prob=0.25):
        for _ in range(2000):
            x.sin()
    assert 350 < len(log) // 2 < 650
    assert log == ["start", "end"] * (len(log) // 2)
