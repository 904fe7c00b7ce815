"""``autograd.graph``, what nodes show of themselves, and who owns a gradient."""

import pytest

import autograd_gpu as torch
from autograd_gpu.autograd import graph
from support.checks import no_gc, raises, same
from support.graphs import const, current_device, leaf, tap

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_nodes_show_their_names_edges_and_saved_tensors():
    x, w = leaf([1.0, 2.0]), const([3.0, 4.0])
    y = (x * w).exp()
    ((product, index),) = y.grad_fn.next_functions
    assert (y.grad_fn.name(), product.name(), index) == ("ExpBackward0", "MulBackward0", 0)
    assert product.next_functions[0][0].variable is x
    assert product.next_functions[1] == (None, 0)
    assert product._saved_other is w
    assert product._saved_self is None
    same(y.grad_fn._saved_result, y)
    assert y.grad_fn._saved_result.grad_fn is y.grad_fn
    product.metadata["note"] = 1
    assert y.grad_fn.next_functions[0][0].metadata == {"note": 1}
    y.sum().backward()
    with raises("second time"):
        _ = product._saved_other


def test_gradient_edges_stand_for_inputs_and_outputs():
    x = leaf([1.0, 2.0])
    hidden = x * 2
    edge = graph.get_gradient_edge(hidden)
    hidden.mul_(5)
    (at_edge,) = torch.autograd.grad((hidden * hidden).sum(), edge)
    same(at_edge, [100, 200])
    same(torch.autograd.grad(graph.GradientEdge(edge.node, 0), x, at_edge)[0], [200, 400])
    with raises("Mismatch in shape"):
        torch.autograd.grad(edge, x, const([[1.0, 1.0]] * 2))
    with raises("does not require gradients"):
        graph.get_gradient_edge(const(1.0))


def test_inputs_may_be_intermediate_and_zero_grad_unused_is_materialize_grads():
    x, idle = leaf(2.0), leaf([1.0])
    hidden = x * 3
    (hidden * hidden).backward(inputs=[hidden], retain_graph=True)
    assert (hidden.grad.item(), x.grad) == (12, None)
    same(torch.autograd.grad(hidden, idle, zero_grad_unused=True)[0], [0])


def test_multi_grad_hook_waits_for_the_gradients_that_the_pass_computes():
    a, b, seen, first = leaf(2.0), leaf(3.0), [], []
    c, d = a * b, a * 5
    handle = graph.register_multi_grad_hook(
        [a, b, c, d], lambda grads: seen.append([g and g.item() for g in grads])
    )
    graph.register_multi_grad_hook([a, c], lambda grad: first.append(grad.item()), mode="any")
    c.backward(retain_graph=True)
    c.backward(inputs=[a], retain_graph=True)
    handle.remove()
    c.backward()
    assert seen == [[3, 2, 1, None], [3, None, 1, None]]
    assert first == [1, 1, 1]


def test_save_on_cpu_frees_the_device():
    x = leaf([0.0] * 256)
    with no_gc():
        before = torch.cuda.memory_allocated()
        with graph.save_on_cpu(pin_memory=True):
            loss = x.exp().sin().sum()
        assert torch.cuda.memory_allocated() - before < x.nbytes
    (slope,) = torch.autograd.grad(loss, x, create_graph=True)
    same(slope, const([1.0] * 256).cos())
    same(torch.autograd.grad(slope.sum(), x)[0], slope - const(1.0).sin())


def test_hooks_can_be_banned():
    with graph.disable_saved_tensors_hooks("not here"), raises("not here"), graph.save_on_cpu():
        pass
    with graph.save_on_cpu(), raises("not now"), graph.disable_saved_tensors_hooks("not now"):
        pass


def test_saved_tensors_may_be_changed_when_that_is_allowed():
    x = leaf([1.0, 2.0])
    with graph.allow_mutation_on_saved_tensors():
        hidden = x * 1
        loss = (hidden * hidden).sum()
        hidden[0].mul_(10)
        (loss + hidden.exp().log_().sum()).backward(retain_graph=True)
    same(x.grad, [12, 5])
    with raises("outside", AssertionError):
        loss.backward()


def test_a_version_error_names_the_op_that_saved_the_tensor():
    hidden = leaf([1.0]) * 1
    loss = hidden.sin()
    graph.increment_version(hidden)
    with raises("SinBackward0 saved as an input, is at version 1; expected version 0") as caught:
        loss.backward()
    assert "detect_anomaly" in str(caught.value)


def test_anomaly_mode_shows_the_forward_stack_of_the_failing_node():
    def culprit(x):
        return x.sqrt()

    with torch.autograd.set_detect_anomaly(True):
        loss = culprit(leaf(-1.0)) * 2
        with (
            pytest.warns(UserWarning, match="(?s)SqrtBackward0.*in culprit"),
            raises("return x.sqrt()"),
        ):
            loss.backward()


@pytest.mark.parametrize("shape", [(3,), ()])
def test_no_two_leaves_share_a_gradient(shape):
    a, b, c = (torch.ones(shape, device=current_device(), requires_grad=True) for _ in range(3))
    shown = []
    c.register_hook(shown.append)
    for _ in range(2):
        (((a + b) + (c + a)) * 2).sum().backward()
    for got, want in zip([a.grad, b.grad, c.grad, *shown], [8, 4, 4, 2, 2], strict=True):
        same(got, torch.full(shape, want))


def test_a_gradient_is_laid_out_like_its_leaf():
    transposed = leaf([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]).detach().t().requires_grad_()
    (transposed.contiguous() * 2).sum().backward()
    assert transposed.grad.stride() == transposed.stride() == (1, 3)


def test_nodes_run_in_the_reverse_order_of_their_making():
    x, order = leaf(1.0), []
    first = tap(x, lambda: order.append(1)).sin()
    second = tap(x, lambda: order.append(2))
    third = tap(x, lambda: order.append(3)).cos().sin()
    (first * 2 + third * second).backward()
    assert order == [3, 2, 1]


def test_replacing_data_is_seen_by_backward():
    x, factor = leaf([1.0, 2.0]), const([3.0, 4.0])
    loss = (x * factor).sum()
    factor.data = const([5.0, 6.0])
    loss.backward()
    same(x.grad, [5, 6])


def test_a_dict_of_inputs_gives_a_dict_of_gradients():
    x = torch.autograd.Variable(const(2.0), requires_grad=True)
    assert isinstance(x, torch.autograd.Variable)
    assert torch.autograd.grad(x * x, {"x": x}) == {"x": 4}
