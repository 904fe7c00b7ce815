"""Comparing a compiled function with the same function in eager mode."""

import copy
import itertools
import sys

import numpy as np

import autograd_gpu as torch
from autograd_gpu._compiler.prices import Prices
from autograd_gpu._core.primitive import tensors_in
from support.checks import to_numpy

WARM_UP = 6  # calls, after which backward is compiled too


def replayed(compiled, *args, **kwargs):
    """Call it, and assert that it replayed a plan and did not enter its Python body."""
    original, executor, entered = compiled.__wrapped__, compiled._executor, set()
    body = getattr(original, "forward", original)
    body = body if hasattr(body, "__code__") else body.__call__
    before = sum(case.replays for case in executor.cases.values())
    sys.setprofile(lambda frame, event, _: entered.add(frame.f_code))
    try:
        result = compiled(*args, **kwargs)
    finally:
        sys.setprofile(None)
    assert body.__code__ not in entered, compiled.explain()
    assert sum(case.replays for case in executor.cases.values()) == before + 1
    return result


def graph_of(function, *args):
    return torch.compile(function, fullgraph=True).graph_for(*args)


def assert_alike(actual, expected, tolerance=1e-5):
    """The same tensors, in values, layout and place in the graph. The tolerance is of the scale."""
    actual, expected = tensors_in(actual), tensors_in(expected)
    assert len(actual) == len(expected)
    for got, want in zip(actual, expected, strict=True):
        assert (got.dtype, got.device, got.shape) == (want.dtype, want.device, want.shape)
        assert (got.requires_grad, got.is_leaf) == (want.requires_grad, want.is_leaf)
        values = to_numpy(want)
        if values.dtype.kind in "fc":
            scale = np.abs(values[np.isfinite(values)]).max(initial=0)
            np.testing.assert_allclose(to_numpy(got), values, tolerance, tolerance * scale)
        else:
            np.testing.assert_array_equal(to_numpy(got), values)


def assert_replays_like_eager(function, *args, tolerance=1e-5, is_native=True):
    """Compare a replay's results, gradients and changed arguments. Return the compiled function.

    With ``is_native``, no op may be left to NumPy. The recordings get other values than the replay.
    """

    def with_gradients(*args):
        results = tensors_in(function(*args))
        outputs = [each for each in results if each.requires_grad]
        if not outputs:
            return results
        vectors = [
            torch.arange(each.numel(), device=each.device).double().cos().view(each.shape).to(each)
            for each in outputs
        ]
        inputs = [each for each in tensors_in(args) if each.requires_grad]
        grads = torch.autograd.grad(outputs, inputs, vectors, allow_unused=True)
        return [each.detach() for each in results], grads

    compiled = torch.compile(with_gradients, fullgraph=True)
    for _ in range(3):
        others = copy.deepcopy(args)
        for tensor in tensors_in(others):
            if tensor.is_floating_point() and tensor.is_contiguous():
                tensor.data.mul_(0.5)
        compiled(*others)
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    torch.manual_seed(1)
    actual = replayed(compiled, *ours)
    torch.manual_seed(1)
    assert_alike([actual, ours], [with_gradients(*theirs), theirs], tolerance)
    assert not (is_native and "through NumPy" in compiled.explain()), compiled.explain()
    return compiled


def inline_at_any_price(monkeypatch):
    falling = itertools.count(step=-1)
    monkeypatch.setattr(Prices, "of", lambda prices, loops: next(falling))
