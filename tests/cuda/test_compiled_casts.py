"""Kernels that take over the casts around them, and the casts that must stay."""

import re

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu.nn import functional as F
from support.checks import to_numpy
from support.compiling import assert_alike, replayed

pytestmark = pytest.mark.cuda


def drawn(*shape, dtype=torch.bfloat16):
    return (torch.randn(*shape, device="cuda") * 3 + 2).to(dtype).requires_grad_()


def replay(function, *args):
    """The results of a replay, those of an eager call, and the graph."""
    compiled = torch.compile(function, fullgraph=True)
    for _ in range(3):
        compiled(*args)
    return replayed(compiled, *args), function(*args), str(compiled.graph_for(*args))


def wide_buffers(function, x, *others):
    """How many hold over half as many float32 elements as ``x``, in a replay that is right."""
    got, wanted, text = replay(function, x, *others)
    assert_alike(got, wanted, 2**-8)
    found = re.findall(r"(%\d+): float32\[([\d, ]+)\](?! strides \[[^\]]*\b0\b)", text)
    return len(
        {name for name, shape in found if 2 * np.prod([*map(int, shape.split(","))]) > x.numel()}
    )


@pytest.mark.parametrize("also_wide", [False, True])
def test_layer_norm_takes_over_the_casts_that_follow_it(also_wide):
    def step(x, weight, grad):
        result = F.layer_norm(x, [16], weight)
        halves = result.view(2, 3, 16).bfloat16()
        grads = torch.autograd.grad(halves, [x, weight], grad * 3)
        return halves.detach(), *grads, *[result.detach()] * also_wide

    x, weight = drawn(6, 16, dtype=torch.float32), drawn(16, dtype=torch.float32)
    results, expected, text = replay(step, x, weight, drawn(2, 3, 16).detach())
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_array_equal(to_numpy(got), to_numpy(want))
    assert text.count("to_copy") == also_wide


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("positions", [slice(None), slice(-1)], ids=["all", "shifted"])
def test_a_loss_of_widened_logits_keeps_none(dtype, positions):
    def step(logits, labels):
        rows = logits.float()[:, positions].contiguous().flatten(0, 1)
        loss = F.cross_entropy(rows, labels[:, positions].flatten())
        return loss.detach(), torch.autograd.grad(loss, logits)

    labels = torch.randint(40, (2, 6), device="cuda")
    assert wide_buffers(step, drawn(2, 6, 40, dtype=dtype), labels) == 0


@pytest.mark.parametrize("wanted", [slice(2), slice(1, 2)], ids=["both", "of the weight"])
def test_a_norm_between_casts_takes_them_over(wanted):
    def step(x, weight, grad):
        result = F.rms_norm(x.float(), [16], weight.float()).to(x.dtype)
        return result.detach(), torch.autograd.grad(result, [x, weight][wanted], grad)

    kept = wide_buffers(step, drawn(6, 16), drawn(16), drawn(6, 16).detach())
    assert kept == (wanted.start is not None)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_of_widened_scores_has_only_its_result_in_float32(name):
    def step(x, grad):
        result = getattr(x.float(), name)(1)
        return result.detach(), torch.autograd.grad(result, x, grad)

    assert wide_buffers(step, drawn(6, 40), torch.randn(6, 40, device="cuda")) == 1


def test_gradients_that_are_added_in_float32_are_not_rounded_first():
    def step(logits, labels):
        wide = logits.float()
        loss = F.cross_entropy(wide, labels) - wide.logsumexp(1).mean()
        return torch.autograd.grad(loss, logits)

    logits, labels = drawn(8, 40), torch.randint(40, (8,), device="cuda")
    (got,), _, _ = replay(step, logits, labels)
    np.testing.assert_allclose(to_numpy(got), to_numpy(F.one_hot(labels, 40)) / -8, atol=1e-6)


@pytest.mark.parametrize("changed", ["source", "widened"])
def test_a_change_after_the_cast_is_seen_only_where_it_was_made(changed):
    def function(x):
        source = x * 2
        widened = source.float()
        {"source": source, "widened": widened}[changed][:, ::2] += 1.5
        return widened.softmax(1), source

    got, wanted, _ = replay(function, drawn(6, 40).detach())
    assert_alike(got, wanted)


def test_a_result_that_joins_other_values_is_rounded_with_them():
    def function(x, other):
        result = F.layer_norm(x, [16])
        padded = x.new_full((8, 16), 0.1)
        padded[1:7] = F.layer_norm(x * x, [16])
        return torch.cat([result, other]).bfloat16(), padded.bfloat16()

    got, wanted, _ = replay(function, *torch.randn(2, 6, 16, device="cuda"))
    assert_alike(got, wanted, 0)


def _into_part_of_a_buffer(x, wide):
    buffer = torch.empty_like(wide)
    buffer[:3] = x[:3]
    buffer[3:] = wide[3:]
    return buffer.softmax(1)


def _into_an_argument(x, wide):
    return wide.softmax(1), wide.copy_(x).softmax(1)


def _to_both_half_types(x, wide):
    result = F.layer_norm(wide, [16])
    return result.half(), result.bfloat16()


def _from_one_half_type_to_the_other(x, wide):
    return F.layer_norm(x, [16]).half()


def _to_another_half_type_than_the_inputs(x, wide):
    widened = x.float().requires_grad_()
    return torch.autograd.grad(F.layer_norm(widened, [16]), widened, wide)[0].half()


@pytest.mark.parametrize(
    "function",
    [
        _into_part_of_a_buffer,
        _into_an_argument,
        _to_both_half_types,
        _from_one_half_type_to_the_other,
        _to_another_half_type_than_the_inputs,
    ],
)
def test_casts_that_no_kernel_can_take_over(function):
    x, wide = drawn(6, 16).detach(), torch.randn(6, 16, device="cuda")
    compiled = torch.compile(function, fullgraph=True)
    compiled.graph_for(x, wide.clone())
    assert_alike(replayed(compiled, x, wide.clone()), function(x, wide), 1e-6)
