"""Nobody may be able to tell an abridged call from a plain one, but by the clock."""

import contextlib
import threading
import weakref
from unittest import mock

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda import recipes
from autograd_gpu.autograd._abridging import abridged
from autograd_gpu.autograd.graph import GradientEdge
from autograd_gpu.nn import functional as F
from support.checks import no_gc, raises, same, to_numpy

pytestmark = pytest.mark.cuda
PLAIN_CALLS = recipes._PLAIN_CALLS
IMAGES, ROWS, WEIGHT, BIAS = (2, 4, 8, 8), (2, 5, 8), (16, 8), (16,)


def labels(count, classes):
    return torch.arange(count, device="cuda") % classes


def packed_attention(x):
    query, key, value = x.view(2, 9, 3, 2, 8).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(query, key, value, is_causal=True)


def running_norm(norm):
    def function(x, w):
        mean, variance = torch.zeros(4, device="cuda"), torch.ones(4, device="cuda")
        function.written = mean, variance
        return norm(x, mean, variance, w, w, True)

    return function


OPS = {
    "linear": (F.linear, ROWS, WEIGHT, BIAS),
    "linear by keywords": (lambda x, w: F.linear(x, weight=w), ROWS, WEIGHT),
    "wide linear": (F.linear, (2, 32), (256, 32)),
    "square": (lambda x: x.mm(x), (8, 8)),
    "broadcast product": (torch.matmul, (2, 3, 5, 8), (3, 8, 4)),
    "addmm": (lambda b, x, w: torch.addmm(b, x, w, beta=2), (5, 16), (5, 8), (8, 16)),
    "einsum": (lambda x, w: torch.einsum("bic,oc->boi", x, w), ROWS, WEIGHT),
    "layer norm": (lambda x, w, b: F.layer_norm(x, [8], w, b), ROWS, (8,), (8,)),
    "batch norm": (running_norm(F.batch_norm), IMAGES, (4,)),
    "instance norm": (running_norm(F.instance_norm), IMAGES, (4,)),
    "group norm": (lambda x, w: F.group_norm(x, 2, w), IMAGES, (4,)),
    "attention": (packed_attention, (2, 9, 48)),
    "attention with dropout": (
        lambda x, y: F.scaled_dot_product_attention(x, y, y, dropout_p=0.5),
        *[(2, 2, 9, 8)] * 2,
    ),
    "convolution": (lambda x, w, b: F.conv2d(x, w, b, 1, (1, 1)), IMAGES, (3, 4, 3, 3), (3,)),
    "pooling": (lambda x: F.max_pool2d(x, 2), IMAGES),
    "embedding": (lambda w: F.embedding(labels(5, 16), w), WEIGHT),
    "softmax": (lambda x: x.softmax(-1), ROWS),
    "cross-entropy": (lambda x: F.cross_entropy(x, labels(16, 8)), WEIGHT),
    "sum": (lambda x: x.sum(1), ROWS),
    "amax": (lambda x: x.amax(1), ROWS),
    "logsumexp": (lambda x: x.logsumexp(1), ROWS),
    "norm": (lambda x: x.norm(dim=1), ROWS),
    "pad": (lambda x: F.pad(x, (2, -1), value=3.0), ROWS),
    "interpolate": (lambda x: F.interpolate(x, scale_factor=2), IMAGES),
    "tril": (torch.tril, ROWS),
    "repeat": (lambda x: x.repeat(2, 1, 3), ROWS),
    "dropout": (F.dropout, ROWS),
    "where": (lambda x, y: torch.where(x > 0, x, y), ROWS, (8,)),
}


def leaves_of(*shapes):
    return [torch.randn(shape, device="cuda", requires_grad=True) for shape in shapes]


def plainly():
    recipes.forget()
    return mock.patch.object(recipes, "_PLAIN_CALLS", float("inf"))


def is_abridged(tensor):
    call = tensor.grad_fn._abridged
    return call is not None and call.parts is None


def described(tensor):
    looks = tensor.dtype, tensor.shape, tensor.stride(), tensor._version, tensor.requires_grad
    return looks, to_numpy(tensor).tobytes()


def both_ways(scenario):
    """Assert that ``scenario`` sees the same either way. An earlier run makes the recipes."""
    outcomes = []
    for mode in (contextlib.nullcontext, contextlib.nullcontext, plainly):
        torch.manual_seed(len(outcomes) > 0)
        with mode():
            outcomes.append(scenario())
    assert outcomes[1] == outcomes[2]
    return outcomes[1]


def graph_of(node, top=None):
    """With each node's place in the order of creation, and what it has saved."""
    if node is None or not node.next_functions:
        return node and node.name()
    top = top or node
    saved = {name: getattr(node, name) for name in dir(node) if name.startswith("_saved_")}
    for name, value in saved.items():
        if isinstance(value, torch.Tensor):
            saved[name] = described(value), value.grad_fn and value.grad_fn.name()
    below = [(graph_of(each, top), index) for each, index in node.next_functions]
    ranks = [each._sequence_nr() < node._sequence_nr() for each, _ in node.next_functions if each]
    return node.name(), saved, ranks, below


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", OPS)
def test_the_same_results_launches_and_peak_memory(name, autocast):
    function, *shapes = OPS[name]
    abridgements = []

    def scenario():
        leaves, start = leaves_of(*shapes), torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        with cudasim.profile() if cudasim.is_installed() else contextlib.nullcontext() as counts:
            with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
                result = function(*leaves)
            (result * torch.randn_like(result)).sum().backward()
        peak = torch.cuda.max_memory_allocated() - start
        abridgements.append(is_abridged(result))
        tensors = result, *[each.grad for each in leaves], *getattr(function, "written", ())
        launches = counts and {name: each.launches for name, each in counts.kernels.items()}
        return [*map(described, tensors)], result._is_view(), launches, peak

    with no_gc():
        both_ways(scenario)
    assert abridgements == [True, True, False]


@pytest.mark.parametrize("name", OPS)
def test_the_same_graph(name):
    function, *shapes = OPS[name]

    def scenario():
        with torch.autocast("cuda", torch.bfloat16):
            return graph_of(function(*leaves_of(*shapes)).grad_fn)

    both_ways(scenario)


@pytest.mark.parametrize("name", ["linear", "square", "einsum", "layer norm", "softmax"])
def test_second_derivatives(name):
    function, *shapes = OPS[name]

    def scenario():
        leaves = leaves_of(*shapes)
        grads = torch.autograd.grad(function(*leaves).pow(2).sum(), leaves, create_graph=True)
        return [*map(described, torch.autograd.grad(grads[0].pow(2).sum(), leaves))]

    both_ways(scenario)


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


def test_keywords_are_told_apart():
    x, w = leaves_of(ROWS, (8,))
    same(F.layer_norm(x, (8,), weight=w), F.layer_norm(x, (8,)) * w, atol=1e-6)
    same(F.layer_norm(x, (8,), bias=w), F.layer_norm(x, (8,)) + w, atol=1e-6)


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


def test_running_statistics_in_the_storage_of_the_weight():
    def scenario():
        (x,), flat = leaves_of(IMAGES), torch.ones(12, device="cuda")
        result = F.batch_norm(x, flat[4:8], flat[8:], flat[:4], training=True)
        return error_of(result.sum().backward)

    both_ways(scenario)


def test_an_argument_after_an_empty_one_in_its_storage():
    flat = torch.arange(16.0, device="cuda")
    same(F.linear(flat.new_empty(1, 0), flat[8:8].view(3, 0), flat[8:11]), [[8, 9, 10]])


def test_backward_can_be_tried_again_after_running_out_of_memory():
    (x,), error = leaves_of(WEIGHT), torch.cuda.OutOfMemoryError
    loss = F.cross_entropy(x, labels(16, 8))
    with mock.patch.object(recipes, "allocate", side_effect=error), pytest.raises(error):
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
