"""What the records of the normalization ops cannot show: sizes, alignment, precision, state."""

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu import nn
from autograd_gpu.nn import functional as F
from support.checks import raises, same, to_numpy


def shifted(values, offset, dtype, device):
    """A contiguous leaf that starts ``offset`` elements into its memory."""
    room = torch.zeros(values.size + offset, dtype=dtype, device=device)
    view = room[offset:].view(values.shape).copy_(torch.from_numpy(values))
    return view.detach().requires_grad_()


def expected_by_rows(x, weight, bias, grad, centered):
    """The result and the three gradients, in float64."""
    x = x - centered * x.mean(1, keepdims=True)
    rstd = 1 / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)
    unit, g = x * rstd, grad * weight
    along = centered * g.mean(1, keepdims=True) + unit * (g * unit).mean(1, keepdims=True)
    return unit * weight + bias, rstd * (g - along), (grad * unit).sum(0), grad.sum(0)


def check_rows(device, shape, offsets=(0, 0, 0, 0), dtype=torch.float32, centered=True):
    rng = np.random.default_rng(0)
    shapes = shape, shape[1:], shape[1:], shape
    *inputs, grad = tensors = [
        shifted(rng.normal(size=own), offset, dtype, device)
        for own, offset in zip(shapes, offsets, strict=True)
    ]
    x, weight, bias = inputs
    if centered:
        result = F.layer_norm(x, shape[1:], weight, bias)
    else:
        result = F.rms_norm(x, shape[1:], weight, 1e-5) + bias
    wanted = expected_by_rows(*[to_numpy(each).astype(float) for each in tensors], centered)
    tolerance = 1e-5 if dtype is torch.float32 else 8e-3
    for got, want in zip([result, *torch.autograd.grad(result, inputs, grad)], wanted, strict=True):
        same(got, want, 0, tolerance * np.abs(want).max())


@pytest.mark.parametrize("centered", [True, False])
@pytest.mark.parametrize(
    "shape", [(5, 31), (5, 33), (2, 129), (9, 512), (2, 516), (3, 1025), (2, 5000), (70, 132)]
)
def test_rows_of_any_length(device, shape, centered):
    """From less than a warp to many passes of a whole block, with and without vector loads."""
    check_rows(device, shape, centered=centered)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "offsets", [(0, 0, 0, 0), (1, 0, 0, 0), (0, 2, 0, 0), (0, 0, 3, 0), (0, 0, 0, 1)]
)
def test_any_operand_may_be_unaligned(device, dtype, offsets):
    check_rows(device, (3, 1032), offsets, dtype)


def test_more_rows_than_the_weight_gradient_has_blocks(device):
    check_rows(device, (33_000, 4))


NORMS = {
    "layer": lambda x: F.layer_norm(x, [len(x)]),
    "batch": lambda x: F.batch_norm(x[:, None], None, None, training=True)[:, 0],
    "group": lambda x: F.group_norm(x[None], 1)[0],
}


@pytest.mark.parametrize("norm", NORMS)
def test_a_large_mean_does_not_swamp_the_variance(device, norm):
    x = torch.tensor([9999.0, 10001.0] * 600, device=device)
    same(NORMS[norm](x), [-1, 1] * 600, 1e-3)


def normalized_constants(values, length):
    rows = values[:, None].repeat(1, length)
    images = values.repeat(4).expand(1, 136, -1).contiguous()
    return [
        F.layer_norm(rows, [length]),
        F.layer_norm(images.mT, [136]),
        F.group_norm(rows[:, None], 1),
        F.batch_norm(rows[None], None, None, training=True),
        F.batch_norm(rows.T.contiguous(), None, None, training=True),
    ]


CONSTANTS = [-9.87, 0, 0.1, 7.77, 1234.567, 98765.4, 7.654321e9, -3.21e15]


@pytest.mark.parametrize("length", [1000, 20_001])
def test_equal_elements_are_normalized_to_zero(device, length):
    for result in normalized_constants(torch.tensor(CONSTANTS, device=device), length):
        same(result, np.zeros(result.shape), 0, 0)


@pytest.mark.parametrize("create_graph", [False, True])
def test_equal_elements_give_the_weight_no_gradient(device, create_graph):
    rows = torch.tensor(CONSTANTS, device=device)[:, None].repeat(1, 1000)
    for function, size in (
        (lambda w: F.layer_norm(rows, [1000], w), 1000),
        (lambda w: F.group_norm(rows[:, None], 1, w), 1),
        (lambda w: F.batch_norm(rows[None], None, None, w, training=True), len(rows)),
    ):
        weight = torch.ones(size, device=device, requires_grad=True)
        (grad,) = torch.autograd.grad(function(weight).sum(), weight, create_graph=create_graph)
        same(grad, np.zeros(size), 0, 0)


def test_equal_elements_are_normalized_to_zero_when_compiled():
    compiled = torch.compile(normalized_constants, fullgraph=True)
    for _ in range(4):
        for result in compiled(torch.tensor(CONSTANTS), 1000):
            same(result, np.zeros(result.shape), 0, 0)


@pytest.mark.parametrize("norm", NORMS)
def test_float16_squares_do_not_overflow(device, norm):
    x = torch.tensor([-3e4, 3e4] * 4, dtype=torch.float16, device=device)
    same(NORMS[norm](x), [-1, 1] * 4)


def test_nan_stays_in_its_row(device):
    x = torch.tensor([[1, np.nan], [1, 3], [np.inf, 0]], device=device)
    np.testing.assert_array_equal(
        to_numpy(F.layer_norm(x, [2], eps=0)), [[np.nan] * 2, [-1, 1], [np.nan] * 2]
    )


@pytest.mark.parametrize("layer", [nn.LayerNorm, nn.RMSNorm, nn.BatchNorm1d])
def test_half_inputs_may_meet_float32_parameters(device, layer):
    module, x, grad = layer(4).to(device), *torch.randn(2, 6, 4).bfloat16().to(device)
    result, wide = module(x), module(x.float())
    assert result.dtype is torch.bfloat16
    same(result, wide, 1e-2)
    grads = [torch.autograd.grad(each, module.weight, grad.to(each))[0] for each in (result, wide)]
    assert grads[0].dtype is torch.float32
    same(*grads, 1e-5, 1e-6)


@pytest.mark.parametrize("wanted", range(3))
@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_gives_any_one_gradient(device, wanted, training):
    x, grad = torch.randn(2, 40, 3, 50).to(device)
    values = [x, *torch.randn(2, 3).to(device)]

    def gradient(place, chosen):
        x, weight, bias = leaves = [
            each.detach().to(place).requires_grad_(number in chosen)
            for number, each in enumerate(values)
        ]
        result = F.batch_norm(x, x.new_zeros(3), x.new_ones(3), weight, bias, training)
        return torch.autograd.grad(result, leaves[wanted], grad.to(place))[0]

    same(gradient(device, [wanted]), gradient("cpu", range(3)), 1e-4, 1e-4)


def test_training_leaves_an_earlier_evaluation_its_statistics():
    module, x = nn.BatchNorm1d(2, eps=1e-12), torch.randn(4, 2) + 5
    result = module.eval()(x)
    module.train()(x)
    result.sum().backward()
    same(module.weight.grad, x.sum(0), 1e-6)


def test_running_statistics_take_no_gradient():
    with raises("not differentiable with respect to running_mean"):
        F.batch_norm(torch.ones(2, 1), torch.zeros(1, requires_grad=True), torch.ones(1))


@pytest.mark.simulator
@pytest.mark.parametrize("momentum", [0.1, None])
def test_batch_norm_never_waits_for_the_gpu(momentum):
    module, x = nn.BatchNorm2d(2, momentum=momentum).cuda(), torch.randn(3, 2, 4, 4).cuda()
    with cudasim.profile() as counts:
        module(x).sum().backward()
    assert counts.host_syncs == 0
    same(module.running_mean, x.mean((0, 2, 3)) * (momentum or 1), 1e-5)
