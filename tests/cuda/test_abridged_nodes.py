"""The one node of an abridged call: what it keeps, when it expands, and how the engine runs it."""

import threading
import weakref
from unittest import mock

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda import recipes
from autograd_gpu.autograd.graph import GradientEdge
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
from support.checks import no_gc, raises, same

pytestmark = pytest.mark.cuda


def test_views_lie_where_their_sources_do():
    def scenario():
        (x,), seen = leaves_of((3, 8, 8)), []
        for index in (0, 2):
            node = F.linear(x[index], x[index], x[0, 0]).grad_fn
            (grad,) = torch.autograd.grad(x.sum(1), x, x.detach()[:, index])
            seen += [each.storage_offset() for each in (node._saved_mat2, grad)]
            seen += [described(each.mT.clone()) for each in (node._saved_mat2, grad)]
        return seen

    both_ways(scenario)


@pytest.mark.simulator
def test_gradients_that_are_not_wanted_are_not_computed():
    x, w = leaves_of(ROWS, WEIGHT)
    result, grad = F.linear(x, w), torch.ones(2, 5, 16, device="cuda")
    with cudasim.profile() as counts:
        torch.autograd.grad(result, x, grad)
    assert counts.launches == 1


def test_a_gradient_that_passes_through_is_not_taken_from_its_owner():
    bias, x, w = leaves_of((5, 16), (5, 8), (8, 16))
    grad = torch.ones(2, 5, 16, device="cuda")[1]
    for _ in range(2):
        torch.addmm(bias, x, w).backward(grad)
    assert (grad.unique().tolist(), bias.grad.unique().tolist()) == ([1], [2])


def error_of(function):
    with pytest.raises(RuntimeError) as caught:
        function()
    return str(caught.value)


@pytest.mark.parametrize("changed", ["input", "weight", "result"])
def test_a_saved_tensor_that_was_changed(changed):
    def scenario():
        x, w = leaves_of(ROWS, WEIGHT)
        result = F.linear(x, w).softmax(-1)
        with torch.no_grad():
            {"input": x, "weight": w, "result": result}[changed].mul_(2)
        return error_of(result.sum().backward)

    assert "modified by an inplace operation" in both_ways(scenario)


def test_changes_that_do_no_harm():
    def scenario():
        x, w, b = leaves_of((2, 2, 9, 8), (8, 8), (8,))
        hidden = F.linear(x, w, b).relu_()
        result = F.scaled_dot_product_attention(hidden, hidden, hidden).mul_(2)
        with torch.no_grad():
            b.zero_()
        result.sum().backward()
        return [described(each.grad) for each in (x, w, b)]

    both_ways(scenario)


def test_replaced_data():
    """It shows in a tensor that was saved, and not in a view of one."""

    def scenario():
        x, w = leaves_of((5, 8), WEIGHT)
        result = F.linear(x, w)
        x.data, w.data = torch.ones_like(x), torch.ones_like(w)
        result.sum().backward()
        return described(x.grad), described(w.grad)

    both_ways(scenario)


def test_replaced_data_is_freed():
    x, w = leaves_of(IMAGES, (3, 4, 3, 3))
    result, before = F.conv2d(x, w), torch.cuda.memory_allocated()
    w.data = w.data.cpu()
    assert is_abridged(result)
    assert torch.cuda.memory_allocated() < before


def test_a_change_after_data_was_replaced_and_put_back():
    x, w = leaves_of((5, 8), (8, 8))
    result, old = x.mm(w), w.data
    w.data = torch.zeros_like(w)
    w.data = old
    with torch.no_grad():
        w.mul_(2)
    with raises("modified by an inplace operation"):
        result.sum().backward()


def test_running_statistics_in_the_storage_of_the_weight():
    def scenario():
        (x,), flat = leaves_of(IMAGES), torch.ones(12, device="cuda")
        result = F.batch_norm(x, flat[4:8], flat[8:], flat[:4], training=True)
        return error_of(result.sum().backward)

    both_ways(scenario)


def test_backward_can_be_tried_again_after_running_out_of_memory():
    (x,), error = leaves_of(WEIGHT), torch.cuda.OutOfMemoryError
    loss = F.cross_entropy(x, labels(16, 8))
    with mock.patch.object(recipes, "allocate_each", side_effect=error), pytest.raises(error):
        loss.backward(torch.ones_like(loss))
    loss.backward()
    same(x.grad, (x.softmax(1) - F.one_hot(labels(16, 8))) / 16, atol=1e-7)


def test_a_second_backward():
    def scenario():
        leaves = leaves_of(ROWS, WEIGHT, BIAS)
        total = leaves[0].sum()
        total.backward()
        total.backward()  # it has saved no tensor
        loss = F.linear(*leaves).sum()
        loss.backward(retain_graph=True)
        loss.backward()
        return error_of(loss.backward), [described(each.grad) for each in leaves]

    assert "AddmmBackward0 has released" in both_ways(scenario)[0]


@pytest.mark.parametrize("inputs", [None, [0], [1], [2], [0, 1, 2]], ids=str)
@pytest.mark.parametrize("when", ["never", "before", "during"])
def test_hooks_on_inner_nodes(when, inputs):
    def scenario():
        leaves, seen = leaves_of(ROWS, WEIGHT, BIAS), []
        hidden = F.linear(*leaves)

        def watch(node):
            node.register_prehook(lambda grads: seen.append((node.name(), described(grads[0]))))
            for below, _ in node.next_functions:
                watch(below)

        loss = (hidden * 2).sum()
        if when == "before":
            watch(hidden.grad_fn)
        elif when == "during":
            loss.register_hook(lambda _: watch(hidden.grad_fn.next_functions[0][0]))
        loss.backward(inputs=inputs and [leaves[at] for at in inputs])
        return seen, [each.grad is not None and described(each.grad) for each in leaves]

    assert bool(both_ways(scenario)[0]) == (when != "never")


def test_hooks_on_tensors_and_their_order():
    def scenario():
        leaves, order = leaves_of(ROWS, WEIGHT, BIAS), []
        for at, each in enumerate(leaves):
            each.register_post_accumulate_grad_hook(lambda _, at=at: order.append(at))
        plain, hooked = F.linear(*leaves), F.linear(*leaves)
        hooked.retain_grad()
        hooked.register_hook(lambda grad: grad * 3)
        plain.sum().backward()
        hooked.sum().backward()
        return order, [described(each.grad) for each in (*leaves, hooked)]

    both_ways(scenario)


def test_gradients_from_and_to_the_middle():
    def scenario():
        leaves = leaves_of(ROWS, WEIGHT, BIAS)
        hidden = F.linear(*leaves)
        loss = hidden.softmax(-1)[..., 0].sum()
        grads = torch.autograd.grad(loss, [hidden, leaves[1]], retain_graph=True)
        inner = GradientEdge(*hidden.grad_fn.next_functions[0])
        (middle,) = torch.autograd.grad(loss, [inner], retain_graph=True)
        return [*map(described, (*grads, middle, *torch.autograd.grad(inner, leaves, middle)))]

    both_ways(scenario)


def test_profilers_and_drawings_see_every_node():
    def scenario():
        drawn, profiled = (F.linear(*leaves_of(ROWS, WEIGHT, BIAS)).sum() for _ in range(2))
        with torch.profiler.profile() as profile:
            profiled.backward()
        return torch.profiler.make_dot(drawn), [each.name for each in profile.events()]

    assert "AddmmBackward0" in both_ways(scenario)[0]


def test_threads_that_share_a_graph():
    leaves = leaves_of(ROWS, WEIGHT, BIAS)
    expected = torch.autograd.grad(F.linear(*leaves).sum(), leaves)
    losses, results = [F.linear(*leaves).sum() for _ in range(20)], []

    def differentiate(wanted):
        with torch.autograd.set_multithreading_enabled(False):
            for loss in losses:
                results.append(torch.autograd.grad(loss, wanted, retain_graph=True)[0])

    threads = [threading.Thread(target=differentiate, args=(leaves[:n],)) for n in (3, 1)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [*map(described, results)] == [described(expected[0])] * 40


@pytest.mark.parametrize("expands", [False, True])
def test_the_same_memory_is_held_and_freed(expands):
    def scenario():
        leaves, start = leaves_of(ROWS, WEIGHT, BIAS), torch.cuda.memory_allocated()
        x = leaves[0] * 2
        with torch.autocast("cuda", torch.bfloat16):
            hidden = F.linear(x, *leaves[1:])  # saves casts, and neither x nor the result
        assert not expands or hidden.grad_fn.next_functions
        loss, gone = hidden.sum(), [weakref.ref(x), weakref.ref(hidden)]
        del x, hidden
        held = [torch.cuda.memory_allocated() - start]
        loss.backward()
        return [each() for each in gone], [*held, torch.cuda.memory_allocated() - start]

    with no_gc():
        assert both_ways(scenario)[0] == [None, None]


@pytest.mark.simulator
def test_a_deep_graph_is_freed_without_the_collector():
    (x,) = leaves_of((4,))
    with no_gc(), cudasim.profile(execute=False):
        result = x.sum()
        first = weakref.ref(result.grad_fn)
        for _ in range(20_000):
            result = result.sum()
        del result
        assert first() is None


def test_backward_runs_on_the_stream_of_its_forward():
    def scenario():
        leaves, side = leaves_of(ROWS, WEIGHT, BIAS), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            result = F.linear(*leaves)
        torch.cuda.current_stream().wait_stream(side)
        result.pow(2).sum().backward()
        return [described(each.grad) for each in leaves]

    both_ways(scenario)
