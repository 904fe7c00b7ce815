"""Gradients and sums that take one kernel on a GPU, against the separate ops of the CPU."""

import math

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda import arguments, joint, summation
from autograd_gpu.autograd import forward_ad
from autograd_gpu.nn import functional as F
from support.checks import raises, same
from support.compare import assert_results_close, backward_through
from support.compiling import assert_replays_like_eager

pytestmark = pytest.mark.cuda


def drawn(*shape, dtype=torch.float32):
    return (torch.rand(shape) * 0.9 + 0.05).to(dtype)


def on_gpu(*tensors):
    return [each.cuda().requires_grad_() for each in tensors]


def assert_like_the_cpu(function, *tensors):
    def run(inputs):
        result = function(*inputs)
        return result, *backward_through(torch, result, inputs, create_graph=False)

    actual = run(on_gpu(*tensors))
    expected = run([each.clone().requires_grad_() for each in tensors])
    assert [each.dtype for each in actual] == [each.dtype for each in expected]
    assert_results_close(actual, expected, "float32", 2, "")


BROADCASTS = {
    "columns": ((40, 64), (64,)),
    "columns in parts": ((700, 256), (256,)),
    "odd columns in parts": ((5000, 7), (7,)),
    "many odd rows": ((3000, 49), (3000, 1)),
    "rows": ((33, 200), (33, 1)),
    "long rows in parts": ((2, 40_000), (2, 1)),
    "channels": ((3, 5, 7, 7), (5, 1, 1)),
    "a number": ((300, 101), ()),
    "both": ((50, 1), (1, 36)),
    "nothing to add": ((1, 1, 24), (24,)),
    "empty": ((0, 3), (3,)),
}


@pytest.mark.parametrize("shapes", BROADCASTS)
def test_gradients_of_broadcast_operands(shapes):
    assert_like_the_cpu(torch.div, *(drawn(*shape) for shape in BROADCASTS[shapes]))


@pytest.mark.parametrize("shape", [(512,), (160, 1), (160, 512)])
def test_gradients_get_the_dtypes_of_their_operands(shape):
    assert_like_the_cpu(torch.mul, drawn(160, 512, dtype=torch.bfloat16), drawn(*shape))


@pytest.mark.parametrize("shape", [(96,), (80, 1)])
def test_a_transposed_operand_beside_a_broadcast_one(shape):
    assert_like_the_cpu(lambda x, w: x.T * w, drawn(96, 80), drawn(*shape))


def test_three_operands_that_are_summed_differently():
    assert_like_the_cpu(torch.lerp, drawn(4, 6, 8), drawn(6, 1), drawn(8))


def test_a_number_on_the_cpu_gets_its_gradient_there():
    (x,), scale = on_gpu(drawn(5, 8)), torch.tensor(3.0, dtype=torch.float64, requires_grad=True)
    (x * scale).sum().backward()
    assert scale.grad.is_cpu and scale.grad.dtype is torch.float64
    same(scale.grad, x.sum(), 1e-6)
    same(x.grad, torch.full((5, 8), 3.0))


def test_half_terms_are_not_rounded_before_they_are_added():
    x = torch.tensor([[6e4], [-6e4], [1]], dtype=torch.float16, device="cuda")
    (w,) = on_gpu(torch.ones(1, dtype=torch.float16))
    (x * w).backward(torch.full_like(x, 2))
    assert w.grad.item() == 2


def test_stored_terms_are_as_wide_as_the_op():
    x = torch.tensor([1e5, -1e5, 1e5 + 1, -1e5], device="cuda").view(4, 1).repeat(512, 65)
    (w,) = on_gpu(torch.ones(65, dtype=torch.float16))
    (x * w).backward(torch.ones_like(x))
    assert w.grad.tolist() == [512] * 65


def test_a_saved_operand_that_gets_another_shape():
    x, w = on_gpu(drawn(4, 8), drawn(8))
    out = x * w
    x.data = torch.ones(3, 8, device="cuda")
    with raises("must match the size"):
        out.sum().backward()


@pytest.mark.simulator
def test_three_gradients_take_one_launch():
    inputs = on_gpu(drawn(4, 8), drawn(4, 8), drawn(8))
    out = torch.lerp(*inputs)
    with cudasim.profile() as counts:
        torch.autograd.grad(out, inputs, out)
    assert counts.launches == 1


@pytest.mark.parametrize("half", [64, 67])
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("transposed", [False, True])
def test_both_halves_of_the_gradient_of_glu(half, dim, transposed):
    def glu(x):
        return F.glu(x.T, 1 - dim).T if transposed else F.glu(x, dim)

    assert_like_the_cpu(glu, drawn(1030, 2 * half))


@pytest.mark.simulator
def test_the_compiler_fuses_glu_with_its_neighbours():
    def step(x):
        return torch.autograd.grad(F.glu(x).square(), x, x[:, :16].detach())[0]

    compiled, (x,) = torch.compile(step, fullgraph=True), on_gpu(drawn(8, 32))
    for _ in range(4):
        with cudasim.profile() as counts:
            result = compiled(x)
    same(result, step(x), 1e-5)
    assert len([launch for launch in counts.trace if "glu" in launch.name]) == 1


def _fixed(like, *shape):
    return torch.linspace(0.5, 2, math.prod(shape)).view(shape).to(like)


SUMS = {
    "mse": F.mse_loss,
    "weighted mse": lambda x, y: F.mse_loss(x, y, weight=_fixed(x, *x.shape)),
    "l1": F.l1_loss,
    "huber": lambda x, y: F.huber_loss(x, y, "sum", 0.3),
    "probabilities": lambda x, y: F.binary_cross_entropy(x, y, _fixed(x, x.shape[1])),
    "logits": lambda x, y: F.binary_cross_entropy_with_logits(x, y, pos_weight=y[0] + 1),
    "divergence": lambda x, y: F.kl_div(x, y, reduction="batchmean"),
    "divergence of logs": lambda x, y: F.kl_div(x, y.detach(), reduction="sum", log_target=True),
    "cosine": F.cosine_similarity,
    "cosine of all pairs": lambda x, y: F.cosine_similarity(x[:, None], y[None, :5], -1),
    "distance": F.pairwise_distance,
    "nansum": lambda x, y: x.where(y < 0.7, math.nan).nansum(0),
    "nanmean": lambda x, y: x.where(y < 0.7, math.nan).nanmean(),
}


@pytest.mark.parametrize("name", SUMS)
def test_long_sums(name):
    assert_like_the_cpu(SUMS[name], drawn(150, 256), drawn(150, 256))


def test_the_mean_of_very_many_odd_terms():
    assert_like_the_cpu(F.mse_loss, drawn(3, 211, 211), drawn(3, 211, 211))


@pytest.mark.parametrize("name", ["l1", "cosine"])
def test_sums_over_operands_of_different_layouts(name):
    assert_like_the_cpu(lambda x, y: SUMS[name](x, y.T), drawn(80, 96), drawn(96, 80))


@pytest.mark.parametrize("name", ["weighted mse", "l1", "divergence of logs", "cosine", "distance"])
def test_second_and_forward_derivatives(name):
    inputs, function = on_gpu(drawn(2, 3).double(), drawn(2, 3).double()), SUMS[name]
    if name == "divergence of logs":
        inputs[1].requires_grad_(False)
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, inputs)


def test_tangents_of_operands_that_require_no_grad(device):
    x, y, weight, tangent = (drawn(2, 3).to(device) for _ in range(4))
    with forward_ad.dual_level():
        loss = F.mse_loss(x, y, reduction="sum", weight=forward_ad.make_dual(weight, tangent))
        same(forward_ad.unpack_dual(loss).tangent, ((x - y) ** 2 * tangent).sum(), 1e-5)
        loss = F.kl_div(x, forward_ad.make_dual(y, tangent), reduction="sum", log_target=True)
        same(forward_ad.unpack_dual(loss).tangent, (y.exp() * (y - x + 1) * tangent).sum(), 1e-5)


@pytest.mark.parametrize("name", ["weighted mse", "l1", "probabilities", "cosine", "nanmean"])
def test_compiled_sums(name):
    assert_replays_like_eager(SUMS[name], *on_gpu(drawn(150, 256), drawn(150, 256)))


@pytest.mark.simulator
@pytest.mark.parametrize("name", ["weighted mse", "l1", "probabilities", "nanmean"])
def test_the_compiler_takes_sums_apart(name):
    inputs = on_gpu(drawn(150, 256), drawn(150, 256))
    compiled, kernels = assert_replays_like_eager(SUMS[name], *inputs), []
    for function in (SUMS[name], compiled):
        with cudasim.profile() as counts:
            function(*inputs)
        kernels.append(" ".join(launch.name for launch in counts.trace))
    assert "summing" in kernels[0] and "summing" not in kernels[1]


def test_with_64_bit_indices(monkeypatch):
    for module in (arguments, summation):
        monkeypatch.setattr(module, "index_type", lambda shape, strides: "long long")
    monkeypatch.setattr(joint, "_plan", joint._plan.__wrapped__)
    for shapes in ("columns in parts", "rows"):
        test_gradients_of_broadcast_operands(shapes)
    assert_like_the_cpu(lambda x: F.nll_loss(x, torch.arange(5, device=x.device)), drawn(5, 7))


CHANGES = {
    "l1": (F.l1_loss, torch.float32, (0, 1)),
    "divergence of logs": (SUMS["divergence of logs"], torch.float32, (0, 1)),
    "distance": (F.pairwise_distance, torch.float32, (0, 1)),
    "nansum": (lambda x, y: x.nansum(), torch.float32, (0,)),
    "cosine": (F.cosine_similarity, torch.float32, (1,)),
    "half cosine": (F.cosine_similarity, torch.bfloat16, (0, 1)),
    "half normalize": (lambda x, y: F.normalize(x), torch.bfloat16, (0,)),
    "autocast": (torch.autocast("cuda")(F.mse_loss), torch.bfloat16, (0, 1)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_inputs_that_may_be_changed_before_backward(name):
    function, dtype, changed = CHANGES[name]
    (x,), y = on_gpu(drawn(3, 8, dtype=dtype)), drawn(3, 8, dtype=dtype).cuda()
    (expected,) = torch.autograd.grad(function(x, y).sum(), x)
    inputs = x.clone(), y
    result = function(*inputs)
    for position in changed:
        inputs[position].detach().neg_()
    same(torch.autograd.grad(result.sum(), x)[0], expected, 0, 0)


def test_losses_under_autocast_read_half_types_and_give_float32():
    x, y = on_gpu(drawn(40, 64, dtype=torch.float16) * 900, drawn(40, 64, dtype=torch.float16))
    for loss in (F.mse_loss, F.l1_loss, F.binary_cross_entropy_with_logits, F.cosine_similarity):
        with torch.autocast("cuda"):
            actual = loss(x, y)
        expected = loss(x.float(), y.float())
        assert actual.dtype is torch.float32
        results = [(each, *torch.autograd.grad(each.sum(), (x, y))) for each in (actual, expected)]
        assert_results_close(*results, "float32", 1, loss.__name__)


@pytest.mark.parametrize("role", ["input", "target"])
@pytest.mark.parametrize("value", [1.5, math.nan])
def test_one_bad_probability_among_many(role, value):
    given = {each: drawn(70_000, dtype=torch.float16).cuda() for each in ("input", "target")}
    given[role][54_321] = value
    with raises(f"all elements of {role} should be between 0 and 1"):
        F.binary_cross_entropy(**given).item()


@pytest.mark.parametrize("function", [F.cosine_similarity, lambda x, y: F.normalize(x, eps=1e-8)])
def test_vectors_that_are_zero_or_short(function):
    x = torch.tensor([[0.0, 0], [1e-9, 2e-9], [3, 4]])
    assert_like_the_cpu(function, x, drawn(3, 2))
    assert_like_the_cpu(function, x[2:], drawn(1, 2))


def test_the_distance_between_equal_points_has_no_slope():
    x, y = on_gpu(torch.ones(2, 3), torch.ones(2, 3))
    F.pairwise_distance(x, y, eps=0).sum().backward()
    assert not x.grad.any() and not y.grad.any()


def test_the_gradient_of_the_cosine_of_very_long_vectors():
    x, y = drawn(3, 8) * 1e18, drawn(3, 8) * 1e18
    assert_like_the_cpu(lambda x, y: F.cosine_similarity(x, y) * 1e-9, x, y)


def test_a_threshold_that_is_a_tensor_takes_part_in_promotion(device):
    x, delta = drawn(3, 8).to(device), torch.ones(1, dtype=torch.float64, device=device)
    assert F.huber_loss(x, 2 * x, delta=delta).dtype is torch.float64


def test_the_slope_of_a_divergence_from_constant_logs_is_constant(device):
    x, y = drawn(3, 8).to(device).requires_grad_(), drawn(3, 8).to(device)
    loss = F.kl_div(x, y, reduction="sum", log_target=True)
    assert not torch.autograd.grad(loss, x, create_graph=True)[0].requires_grad


def test_sums_of_one_term_are_contiguous(device):
    x = drawn(2, 3, 1).to(device).requires_grad_().permute(1, 0, 2)
    assert F.cosine_similarity(x, x, 2).is_contiguous()
    assert x.nansum(2).is_contiguous() and x.nanmean(2, keepdim=True).is_contiguous()


def test_the_cosine_is_differentiated_where_it_was_computed(device):
    x = torch.tensor([[1.0, 2.0]], device=device, requires_grad=True)
    result = F.cosine_similarity(x, x.detach().flip(1))
    x.data = x.data * 2
    (grad,) = torch.autograd.grad(result, x)
    same(grad, [[0.24, -0.12]], 1e-5)
    assert grad._base is None
