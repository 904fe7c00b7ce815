"""The C++ form of attention, against the NumPy one."""

import pytest

import autograd_gpu as torch
import autograd_gpu.nn.functional as F
from support.attention import Case
from support.compiling import WARM_UP, assert_alike, assert_replays_like_eager, replayed


def assert_attends_natively(function, *args, **options):
    compiled = assert_replays_like_eager(function, *args, is_native=False, **options)
    native, _, through_numpy = compiled.explain().partition("through NumPy")
    assert "native call" in native
    assert "attention" not in through_numpy


@pytest.mark.parametrize(
    ("dtype", "case"),
    [
        (torch.float32, Case(64, 64, 32, heads=(4, 4), batch=2, causal=True)),
        (torch.float32, Case(300, 150, 21, 50, heads=(4, 2), causal=True, dropout=0.3)),
        (torch.float32, Case(5, 90, 128, 1, causal=True)),
        (torch.float32, Case(40, 70, 16, heads=(2, 1), mask="added")),
        (torch.float32, Case(40, 70, 3, heads=(2, 2), mask="bool", causal=True)),
        (torch.float32, Case(1, 70, 8, batch=2, mask="padding")),
        (torch.float64, Case(37, 70, 12, heads=(2, 1), mask="float32", dropout=0.5)),
    ],
    ids=str,
)
def test_values_and_gradients(dtype, case):
    def function(*tensors):
        return [each.detach() for each in case.differentiate(*tensors)]

    tolerance = 1e-5 if dtype is torch.float32 else 1e-12
    assert_attends_natively(function, *case.tensors(dtype, "cpu"), tolerance=tolerance)


def test_any_strides_and_a_mask_that_is_the_same_for_all_keys():
    def function(x, shared, mask):
        return F.scaled_dot_product_attention(x.mT, shared, shared[..., ::2], mask)

    x, shared = torch.randn(2, 3, 6, 9, requires_grad=True), torch.randn(7, 6, requires_grad=True)
    assert_attends_natively(function, x, shared, torch.rand(9, 1) < 0.7)


def self_attention(packed):
    heads = F.scaled_dot_product_attention(*packed.permute(2, 0, 3, 1, 4), is_causal=True)
    return heads.transpose(1, 2).flatten(2)


def test_a_packed_projection_takes_one_kernel_each_way():
    def function(packed, grad):
        return torch.autograd.grad(self_attention(packed), packed, grad)

    packed, grad = torch.randn(2, 40, 3, 2, 16, requires_grad=True), torch.randn(2, 40, 32)
    assert " 2 launches" in assert_replays_like_eager(function, packed, grad).explain()


def test_a_region_that_is_differentiated_from_outside():
    def gradient(result):
        return result, torch.autograd.grad(result.sin().sum(), packed)

    compiled = torch.compile(self_attention, fullgraph=True)
    for _ in range(WARM_UP):
        packed = torch.randn(2, 40, 3, 2, 16, requires_grad=True)
        gradient(compiled(packed))
    assert_alike(gradient(replayed(compiled, packed)), gradient(self_attention(packed)))


def test_gradients_that_are_given_side_by_side_may_later_come_apart():
    def function(x, *grads):
        return torch.autograd.grad((x * 2).chunk(2), x, grads)

    compiled, x = torch.compile(function, fullgraph=True), torch.zeros(4, 3, requires_grad=True)
    for _ in range(3):
        compiled(x, *torch.randn(4, 3).chunk(2))
    pieces = torch.randn(4, 3).chunk(2)[::-1]
    assert_alike(compiled(x, *pieces), function(x, *pieces))
