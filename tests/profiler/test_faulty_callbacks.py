import pytest

import autograd_gpu as torch
from support.checks import raises, same


def test_a_callback_that_raises_is_reported_and_stops_nothing():
    log = []
    with (
        torch.profiler.add_global_callback(lambda record: 1 / 0),
        torch.profiler.add_global_callback(
            lambda _: log.append("start"), lambda _: log.append("end")
        ),
        pytest.warns(RuntimeWarning, match="(?s)callback on full.*ZeroDivisionError"),
    ):
        ones = torch.ones(2)
    same(ones, [1, 1])
    assert log == ["start", "end"]


def test_a_range_that_has_started_ends_after_removal():
    log = []
    handle = torch.profiler.add_thread_local_callback(None, lambda record: log.append(record.name))
    with torch.profiler.record_function("outer"):
        handle.remove()
        torch.ones(2)
    assert log == ["outer"]


def test_a_gradient_that_a_callback_keeps_is_not_changed_later():
    x, kept = torch.ones(2, requires_grad=True), []

    def keep(record):
        if record.name == "MulBackward0":
            kept.append(record.outputs[0])

    with torch.profiler.add_global_callback(None, keep, needs_outputs=True):
        (x * 2 + x * 3).sum().backward()
    same(torch.stack(kept), [[3, 3], [2, 2]])


def test_bad_options_are_refused():
    with raises("sampling_prob", ValueError):
        torch.profiler.add_global_callback(print, sampling_prob=2)
    with raises("callable", TypeError):
        torch.profiler.add_global_callback("start")
