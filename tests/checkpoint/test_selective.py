"""Selective checkpointing, alone and under GraphExecGroup."""

import collections
import contextlib
import functools

import pytest

import autograd_gpu as torch
from autograd_gpu._core.modes import switched
from autograd_gpu.utils import checkpoint as cp
from support.checks import raises, same
from support.graphs import leaf

pytestmark = pytest.mark.usefixtures("on_each_device")
aten = torch.ops.aten


@contextlib.contextmanager
def counting_computations():
    counts = collections.Counter()

    def count(primitive, args, compute):
        counts[primitive.name] += 1
        return compute(*args)

    with switched(interceptors=(count,)):
        yield counts


def selectively(policy, function, *args, **options):
    contexts = functools.partial(cp.create_selective_checkpoint_contexts, policy, **options)
    return cp.checkpoint(function, *args, use_reentrant=False, context_fn=contexts)


def region(x, w):
    return torch.nn.functional.dropout((x @ w).tanh(), 0.25).mm(w).exp()


def inputs():
    return leaf([[0.1, 0.2], [0.3, 0.4]]), leaf([[0.5, -0.6], [0.7, 0.8]])


def plain_gradients():
    torch.manual_seed(0)
    x, w = inputs()
    gradients = torch.autograd.grad(region(x, w).sum(), (x, w))
    torch.manual_seed(0)
    return torch.stack(gradients)


def for_products(choice):
    return lambda ctx, op, *args: (
        choice if op == aten.mm.default else cp.CheckpointPolicy.PREFER_RECOMPUTE
    )


@pytest.mark.parametrize(
    ("policy", "products", "tanhs"),
    [
        ([], 2, 1),
        ([aten.mm.default, aten._scaled_dot_product_flash_attention.default], 0, 1),
        (for_products(cp.CheckpointPolicy.MUST_SAVE), 0, 1),
        (for_products(cp.CheckpointPolicy.MUST_CPU_OFFLOAD), 0, 1),
        (lambda ctx, op, *args: True, 0, 0),
    ],
)
def test_kept_ops_are_not_recomputed(policy, products, tanhs):
    expected, (x, w) = plain_gradients(), inputs()
    loss = selectively(policy, region, x, w).sum()
    with counting_computations() as counts:
        gradients = torch.autograd.grad(loss, (x, w), retain_graph=True)
    assert (counts["mm"] - 4, counts["tanh"]) == (products, tanhs)  # backward has four of its own
    same(torch.stack(gradients), expected)
    same(torch.stack(torch.autograd.grad(loss, (x, w))), expected)


@pytest.mark.parametrize("policy", [[], [aten.mm.default]])
def test_a_group_splits_input_and_weight_gradients_with_one_recomputation(policy):
    x, w = inputs()
    expected = torch.autograd.grad((x @ w).sin().sum(), (x, w))
    edges = []

    def layer(x, w):
        product = x @ w
        edges.append(torch.autograd.graph.get_gradient_edge(product))
        return product.sin()

    loss = selectively(policy, layer, x, w).sum()
    with cp.GraphExecGroup():
        for_input, at_product = torch.autograd.grad(loss, (x, edges[0]), retain_graph=True)
        (for_weight,) = torch.autograd.grad(edges[0], w, at_product)
    assert len(edges) == 2
    same(torch.stack([for_input, for_weight]), torch.stack(expected))


def test_changing_a_kept_result_is_an_error_unless_allowed():
    def rectified(x, w):
        return (x @ w).relu_().sin()

    x, w = inputs()
    with raises("has been mutated"):
        selectively([aten.mm.default], rectified, x, w).sum().backward()
    selectively(
        [aten.mm.default], rectified, x, w, allow_cache_entry_mutation=True
    ).sum().backward()
    same(x.grad, torch.autograd.grad(rectified(x, w).sum(), x)[0])


def test_a_policy_can_keep_a_custom_operator():
    calls = []

    @torch.library.custom_op("selective::costly", mutates_args=())
    def costly(x):
        calls.append(None)
        return x * 2

    costly.register_autograd(lambda ctx, grad: grad * 2)
    x = leaf(0.0)
    selectively([torch.ops.selective.costly.default], lambda x: costly(x).sin(), x).backward()
    assert (len(calls), x.grad.item()) == (1, 2)


def test_bad_policies_are_refused():
    with raises("aten.mm.default", ValueError):
        cp.create_selective_checkpoint_contexts([torch.mm])
    with raises("CheckpointPolicy", TypeError):
        selectively(lambda *args: "save", torch.sin, leaf(1.0))
    with raises("no attribute 'mmm'", AttributeError):
        _ = aten.mmm


@pytest.mark.parametrize("kept", [False, True])
def test_draws_inside_a_custom_operator_are_repeated(kept):
    @torch.library.custom_op("selective::noise", mutates_args=())
    def noise(x):
        return torch.rand_like(x)

    x = leaf([1.0] * 4)
    policy = [torch.ops.selective.noise.default] * kept
    y = selectively(policy, lambda x: x * noise(x.detach()) * torch.rand_like(x), x)
    y.sum().backward()
    same(x.grad, y)


def test_tangents_do_not_upset_what_is_kept():
    expected, (x, w) = plain_gradients(), inputs()
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, torch.ones_like(x))
        loss = selectively([aten.mm.default], region, dual, w).sum()
    same(torch.stack(torch.autograd.grad(loss, (x, w))), expected)
