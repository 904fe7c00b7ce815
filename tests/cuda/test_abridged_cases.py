"""Which calls may share a recipe, and which must stay plain."""

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda import recipes
from autograd_gpu.autograd._abridging import abridged
from autograd_gpu.nn import functional as F
from support.abridging import (
    BIAS,
    IMAGES,
    ROWS,
    WEIGHT,
    both_ways,
    described,
    is_abridged,
    labels,
    leaves_of,
)
from support.checks import raises, same, to_numpy

pytestmark = pytest.mark.cuda
PLAIN_CALLS = recipes._PLAIN_CALLS


def test_each_choice_of_gradients_and_each_mode_has_its_own():
    def scenario():
        seen = []
        for frozen in (None, 0, 1, 2):
            leaves = leaves_of(ROWS, WEIGHT, BIAS)
            if frozen is not None:
                leaves[frozen].requires_grad_(False)
            for mode in (torch.no_grad, torch.inference_mode, torch.enable_grad):
                with mode():
                    result = F.linear(*leaves)
                seen += [result.requires_grad, result.is_inference(), to_numpy(result).tobytes()]
            result.sum().backward()
            seen += [each.grad is not None and described(each.grad) for each in leaves]
        return seen

    both_ways(scenario)


def each_layout(shape):
    room = torch.randn(2 * shape[0] * shape[1], device="cuda")
    starts = [room[start:][: shape[0] * shape[1]] for start in (0, 1, 64)]
    return [*[each.view(shape) for each in starts], starts[0].view(shape[::-1]).T]


def test_each_layout_of_an_argument_and_of_a_gradient_has_its_own():
    def scenario():
        seen, grads = [], [*each_layout((16, 8)), torch.ones((), device="cuda").expand(16, 8)]
        for x in each_layout((16, 8)):
            result = F.layer_norm(x.requires_grad_(), (8,))
            seen += [torch.autograd.grad(result, x, each, retain_graph=True)[0] for each in grads]
            seen.append(result)
        return [*map(described, seen)]

    both_ways(scenario)


def test_keywords_are_told_apart():
    x, w = leaves_of(ROWS, (8,))
    same(F.layer_norm(x, (8,), weight=w), F.layer_norm(x, (8,)) * w, atol=1e-6)
    same(F.layer_norm(x, (8,), bias=w), F.layer_norm(x, (8,)) + w, atol=1e-6)


def test_settings_are_followed():
    def scenario():
        seen, mask = [], torch.ones(3, dtype=torch.bool, device="cuda")
        for dtype in (torch.float64, torch.float32):
            torch.set_default_dtype(dtype)
            seen += [described(torch.where(mask, each, 1)) for each in (0.0, -0.0, 0, False)]
        leaves = leaves_of(ROWS, WEIGHT, BIAS)
        for dtype in (torch.bfloat16, torch.float16):
            for enabled in (False, True):
                with torch.autocast("cuda", dtype, enabled):
                    seen.append(described(F.linear(*leaves)))
        for precision in ("highest", "high", "highest"):
            earlier = F.linear(*leaves)
            torch.set_float32_matmul_precision(precision)  # between its forward and its backward
            grads = torch.autograd.grad(earlier, leaves, earlier.detach())
            seen += map(described, (F.linear(*leaves), *grads))
        return seen

    both_ways(scenario)


@pytest.mark.simulator
def test_determinism_may_be_required_after_the_forward():
    (table,) = leaves_of(WEIGHT)
    results = [F.embedding(labels(5, 2), table).sum() for _ in range(3)]
    for result, is_required in zip(results, (False, True, False), strict=True):
        torch.use_deterministic_algorithms(is_required)
        with cudasim.profile() as counts:
            result.backward()
        assert any(each.float_atomics for each in counts.kernels.values()) != is_required


def test_operands_that_were_packed_may_later_be_apart():
    def scenario():
        seen = []
        for order in ((0, 1, 2), (0, 2, 1), (2, 1, 0), (0, 0, 0)):
            (x,) = leaves_of((1, 9, 3, 8, 8))  # each part is aligned like the others
            parts = x.permute(2, 0, 3, 1, 4).unbind()
            F.scaled_dot_product_attention(*[parts[at] for at in order]).sum().backward()
            seen.append(described(x.grad))
        return seen

    both_ways(scenario)


def test_an_argument_whose_history_has_another_dtype_leaves_later_calls_alone():
    (leaf,), grad = leaves_of(ROWS), torch.full((2, 8), 1e6, device="cuda")
    odd = leaf.half()
    odd.data = odd.data.float()
    odd.sum(1).backward(grad)
    assert torch.autograd.grad(leaf.sum(1), leaf, grad)[0].unique().tolist() == [1e6]


def test_a_tensor_in_the_place_of_a_number_is_never_read_in_a_rehearsal():
    x, yes = torch.ones(2, 4, 4, device="cuda"), torch.tensor(True, device="cuda")
    assert x.sum(1, keepdim=yes).shape == (2, 1, 4)
    for function in (
        lambda: F.dropout(x, yes * 0.5),
        lambda: F.group_norm(x, yes * 2),
        lambda: F.avg_pool2d(x, 2, divisor_override=yes * 2),
    ):

        def scenario(function=function):
            try:
                return described(function())
            except TypeError as error:
                return str(error)

        both_ways(scenario)


def test_an_argument_after_an_empty_one_in_its_storage():
    flat = torch.arange(16.0, device="cuda")
    same(F.linear(flat.new_empty(1, 0), flat[8:8].view(3, 0), flat[8:11]), [[8, 9, 10]])


def test_inference_tensors_cannot_be_saved():
    x, w = leaves_of((5, 8), WEIGHT)
    F.linear(x.detach(), w)
    with torch.inference_mode():
        x = x.clone()
    with raises("Inference tensors cannot be saved"):
        F.linear(x, w)


def test_inference_tensors_are_written_only_in_inference_mode():
    with torch.inference_mode():
        x, mean, variance = (torch.ones(shape, device="cuda") for shape in (IMAGES, 4, 4))
        F.batch_norm(x, mean, variance, training=True)
    with torch.no_grad(), raises("Inplace update to inference tensor"):
        F.batch_norm(x, mean, variance, training=True)


def test_only_a_case_that_recurs_is_abridged(monkeypatch):
    monkeypatch.setattr(recipes, "_PLAIN_CALLS", PLAIN_CALLS)
    leaves = leaves_of(ROWS, WEIGHT, BIAS)
    assert [is_abridged(F.linear(*leaves)) for _ in range(5)] == [False] * 3 + [True] * 2


@pytest.mark.two_gpus
def test_another_device():
    x = torch.ones(2, 4, device="cuda:1")
    for current in (0, 1, 0):
        with torch.cuda.device(current):
            for each in (x, x.to("cuda:0")):
                assert (each.sum(1).device, each.sum(1).tolist()) == (each.device, [4, 4])


def written_with_history(x):
    x.mul_(x.new_ones(()))
    return x + 1


def diamond(x):
    shared = x * 2
    return shared.sin() + shared


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x,
        lambda x: x.T,
        lambda x: x.detach().requires_grad_() * x,
        lambda x: (x * 2).max(0),
        lambda x: x * x.sum().item(),
        lambda x: x.cpu().cuda(),
        lambda x: x[labels(2, 2)],
        lambda x: torch.cat([x, x]),
        lambda x: F.dropout(x) * 0,
        lambda x: (x * 2).add_(1),
        written_with_history,
        diamond,
    ],
)
def test_what_cannot_be_abridged_is_left_to_plain_calls(function):
    outcomes = []
    for each in (function, abridged(function), abridged(function)):
        leaf = torch.arange(6.0, device="cuda").view(2, 3).requires_grad_()
        result = each(leaf * 1)
        result = result if isinstance(result, torch.Tensor) else result[0]
        assert not is_abridged(result)
        result.sum().backward()
        outcomes.append((described(result), described(leaf.grad)))
    assert outcomes == outcomes[:1] * 3


def test_a_tensor_that_is_no_argument_is_not_remembered():
    scales = []
    scaled = abridged(lambda x: x * scales[-1])
    listed = abridged(lambda x, others: x * others[0])
    x = torch.ones(2, device="cuda")
    for value in (2, 3):
        scales.append(torch.full((2,), value, device="cuda"))
        same(scaled(x), [value] * 2)
        same(listed(x, (scales[-1],)), [value] * 2)


def test_bad_input_raises_each_time():
    x, w = leaves_of(ROWS, (16, 7))
    for _ in range(3):
        with raises("shapes cannot be multiplied"):
            F.linear(x, w)


def test_a_cast_that_warns_does_so_each_time():
    x = torch.ones(2, dtype=torch.complex64, device="cuda")
    for _ in range(3):
        with pytest.warns(UserWarning, match="discards the imaginary") as caught:
            x.softmax(0, torch.float32)
        assert len(caught) == 1
