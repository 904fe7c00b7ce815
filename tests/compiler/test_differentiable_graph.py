"""The node of a replay behaves as the nodes that it stands for."""

import contextlib
import gc
import weakref

import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from autograd_gpu.utils.checkpoint import checkpoint
from support.checks import no_gc, raises, same
from support.compiling import WARM_UP, assert_alike, replayed
from support.graphs import const, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


def warmed(function, make_args):
    compiled = torch.compile(function, fullgraph=True)
    for _ in range(WARM_UP):
        results = compiled(*make_args())
        sum(each.sum() for each in (results if type(results) is tuple else [results])).backward()
    return compiled


def pair():
    return leaf([1.0, 2.0]), leaf([3.0, 4.0])


def test_it_is_one_node_whose_backward_is_replayed():
    compiled = warmed(lambda x, y: (x * y).sin() * x, pair)
    x, y = pair()
    result = replayed(compiled, x, y)
    assert result.grad_fn.name() == "DifferentiableGraph"
    assert {id(node.variable) for node, _ in result.grad_fn.next_functions} == {id(x), id(y)}
    assert "the backward of <lambda>: 4 calls, 2 replayed" in compiled.explain()
    assert "backward: " in compiled.graph_for(x, y)


def test_derivatives_of_any_order():
    compiled = warmed(lambda x, y: (x * y).tanh() * x.exp(), pair)
    assert torch.autograd.gradgradcheck(lambda *args: replayed(compiled, *args), pair())


def test_saved_tensors_are_guarded_and_freed():
    compiled = warmed(lambda x, y: (x * y).exp(), pair)
    result = replayed(compiled, *pair())
    result.sum().backward(retain_graph=True)
    result.sum().backward()
    with raises("a second time"):
        result.sum().backward()
    for changed in range(2):
        x, y = pair()
        result = replayed(compiled, x, y)
        (result, y)[changed].detach().mul_(2)
        with raises("modified by an inplace operation"):
            result.sum().backward()


def test_outputs_with_separate_graphs_go_backward_separately():
    compiled = warmed(lambda x, y: (x * x, y * y), pair)
    x, y = pair()
    first, second = replayed(compiled, x, y)
    first.sum().backward()
    assert y.grad is None
    second.sum().backward()
    same(torch.stack([x.grad, y.grad]), [[2, 4], [6, 8]])


def test_nothing_is_left_to_the_garbage_collector():
    compiled = warmed(lambda x, y: (x * y).exp().sin(), pair)
    with no_gc():
        x, y = pair()
        result = replayed(compiled, x, y)
        held = [weakref.ref(each._storage.buffer) for each in (x, result, *result.grad_fn._held)]
        result.sum().backward(retain_graph=True)
        del x, y, result
        assert [each() for each in held] == [None] * len(held)
    gc.collect()


def test_an_input_that_is_changed_in_place_gets_a_new_history():
    def function(x, y):
        return x.mul_(y).sin()

    def run(call):
        x, y = pair()
        changed = x * 2
        (call(changed, y) * changed).sum().backward()
        return [changed, x.grad, y.grad]

    compiled = torch.compile(function, fullgraph=True)
    for _ in range(WARM_UP):
        run(compiled)
    assert_alike(run(lambda *args: replayed(compiled, *args)), run(function))
    with raises("a leaf Variable that requires grad"):
        compiled(*pair())


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_inside_keeps_only_its_input(use_reentrant):
    x = leaf([[1.0, 2.0]])
    block = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Dropout(), nn.Linear(2, 2)).to(x)

    def function(x):
        return checkpoint(block, x, use_reentrant=use_reentrant)

    def run(call):
        torch.manual_seed(3)
        block.zero_grad()
        x.grad = None
        result = call(x)
        kept = getattr(result.grad_fn, "_held", ())
        assert all(each is x or not each.is_floating_point() for each in kept)
        result.sum().backward()
        return [result, x.grad, *(each.grad for each in block.parameters())]

    compiled = torch.compile(function, fullgraph=True)
    for _ in range(WARM_UP):
        run(compiled)
    assert_alike(run(lambda x: replayed(compiled, x)), run(function))


def test_hooks_on_inputs_and_outputs_run():
    compiled = warmed(lambda x, y: x * y, pair)
    for _ in range(3):
        x, y = pair()
        x.register_hook(lambda grad: grad * 2)
        result = compiled(x, y)
        result.register_hook(lambda grad: grad * 10)
        result.sum().backward()
        same(x.grad, [60, 80])
    assert result.grad_fn.name() == "DifferentiableGraph"


def test_a_hook_between_two_outputs_is_warned_about():
    compiled = warmed(lambda x, y: (product := x * y, product.sin()), pair)
    earlier, later = replayed(compiled, *pair())
    later.retain_grad()
    later.sum().backward(retain_graph=True)
    earlier.retain_grad()
    with pytest.warns(torch.compiler.CompileWarning, match="misses the gradient"):
        later.sum().backward()


def test_backward_has_the_very_dict_that_forward_was_given():
    class Scaled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, options):
            ctx.options = options
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.options["scale"], None

    compiled = warmed(lambda *args: Scaled.apply(*args), lambda: (leaf([1.0]), {"scale": 1}))
    x, options = leaf([1.0]), {"scale": 1}
    result = replayed(compiled, x, options)
    options["scale"] = 5
    same(torch.autograd.grad(result, x)[0], [5])


def test_a_leaf_that_is_made_inside():
    def function(x):
        point = (x + 1).requires_grad_()
        return point, point * point

    compiled = warmed(function, lambda: [const([1.0, 2.0])])
    point, squared = replayed(compiled, const([2.0, 3.0]))
    squared.sum().backward()
    same(point.grad, [6, 8])


def test_the_loss_of_a_whole_step_has_a_spent_graph():
    weight = leaf([1.0, 2.0])

    def step():
        weight.grad = None
        loss = (weight * weight).sum()
        loss.backward()
        return loss

    compiled = torch.compile(step, fullgraph=True)
    losses = [compiled() for _ in range(3)] + [replayed(compiled)]
    grad = weight.grad
    weight.detach().mul_(2)
    same(replayed(compiled), 20)
    same(torch.cat([losses[-1].view(1), grad]), [5, 2, 4])  # not overwritten by the later call
    with raises("a second time"):
        losses[-1].backward()


MASK = None


class Masking:
    def __call__(self, x):
        return x.exp() * MASK


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("kind", ["closure", "object"])
def test_backward_guards_the_globals_of_what_the_call_made(kind, use_reentrant, monkeypatch):
    @torch.compile(fullgraph=True)
    def function(x, gain=1):
        region = Masking() if kind == "object" else lambda t: t.exp() * MASK * gain
        return checkpoint(region, x, use_reentrant=use_reentrant)

    for value in (1.0, 2.0):
        monkeypatch.setitem(globals(), "MASK", const([value]))
        for _ in range(6):
            function(x := leaf([0.0])).backward()
            assert x.grad.item() == value


@pytest.mark.parametrize("captures_a_tensor", [False, True])
def test_a_function_that_each_call_defines(captures_a_tensor):
    def function(x, mask):
        factor = mask if captures_a_tensor else -2.0

        class Gate(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x.clone()

            @staticmethod
            def backward(ctx, grad):
                return grad * factor

        return Gate.apply(x)

    compiled = torch.compile(function)
    warning = pytest.warns(torch.compiler.CompileWarning, match="each defined Gate")
    with warning if captures_a_tensor else contextlib.nullcontext():
        for step in range(7):
            compiled(x := leaf([1.0]), const([float(step)])).backward()
            assert x.grad.item() == (step if captures_a_tensor else -2)
    assert ("5 replayed" in compiled.explain()) != captures_a_tensor


def test_a_function_that_each_call_defines_around_a_module_among_its_arguments():
    def function(x, layer):
        class Base(torch.autograd.Function):
            _layer = layer

            @staticmethod
            def backward(ctx, grad):
                return grad * Base._layer.gain

        class Scale(Base):
            forward = staticmethod(lambda ctx, x: x.clone())

        return Scale.apply(x)

    compiled, layers = torch.compile(function), [nn.Identity(), nn.Identity()]
    layers[0].gain, layers[1].gain = const([2.0]), const([3.0])
    with pytest.warns(torch.compiler.CompileWarning, match="each defined"):
        for layer in [layers[0]] * 6 + [layers[1]]:
            compiled(x := leaf([1.0]), layer).backward()
            assert x.grad.item() == layer.gain.item()
