"""Autocast, the gradient scaler, and training with both."""

import math

import pytest

import autograd_gpu as torch
import autograd_gpu.cuda.amp
import cudasim
from autograd_gpu import amp, nn
from autograd_gpu.nn import functional as F
from support.checks import raises, same

each_half_type = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


@each_half_type
def test_which_ops_change_precision(dtype, device):
    x, target = torch.ones(2, 2, device=device), torch.zeros(2, dtype=torch.long, device=device)
    with amp.autocast(device, dtype):
        low = x @ x
        assert low.dtype is F.linear(x, x, x[0]).dtype is low.relu().dtype is dtype
        assert (low + x).dtype is F.cross_entropy(low, target).dtype is torch.float32
        assert low.softmax(0).dtype is low.sum().dtype is (torch.float32 if x.is_cuda else dtype)
        assert (x.double() @ x.double()).dtype is torch.float64
        with amp.autocast(device, enabled=False):
            assert (x @ x).dtype is torch.float32
        assert (x @ x).dtype is dtype
    assert (x @ x).dtype is torch.float32


@each_half_type
def test_training_follows_float32(dtype, device):
    def train(enabled):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)).to(device)
        inputs = torch.randn(16, 4, device=device)
        optimizer, losses = torch.optim.AdamW(model.parameters(), 0.05), []
        scaler = amp.GradScaler(device, 1024, enabled=enabled and dtype is torch.float16)
        for _ in range(8):
            optimizer.zero_grad()
            with amp.autocast(device, dtype, enabled):
                loss = F.cross_entropy(model(inputs), (inputs[:, 0] > 0).long())
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.item())
        assert all(each.dtype is each.grad.dtype is torch.float32 for each in model.parameters())
        return losses

    mixed, plain = train(True), train(False)
    assert mixed != plain
    assert mixed[-1] < mixed[0] / 2
    same(mixed, plain, rtol=0.03)


def scaled_step(scaler, optimizer, slope):
    [param] = optimizer.param_groups[0]["params"]
    optimizer.zero_grad()
    scaler.scale((param.half().float() * slope).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    return param.item(), scaler.get_scale()


def sgd(device="cpu", lr=1.0):
    return torch.optim.SGD([torch.zeros(1, device=device, requires_grad=True)], lr)


def test_overflows_are_skipped_and_the_scale_adapts(device):
    scaler, optimizer = amp.GradScaler(device, 4, growth_interval=2), sgd(device)
    seen = [scaled_step(scaler, optimizer, slope) for slope in (1, 1, 1, 1e4, math.nan, 1, 1)]
    assert seen == [(-1, 4), (-2, 8), (-3, 8), (-3, 4), (-3, 2), (-4, 2), (-5, 4)]


def test_scaling_saves_a_gradient_that_float16_would_lose():
    for enabled, expected in ((True, -1), (False, 0)):
        scaler = amp.GradScaler("cpu", enabled=enabled)
        assert scaled_step(scaler, sgd(lr=2.0**30), 2.0**-30)[0] == expected


def test_the_scale_stays_finite():
    scaler = amp.GradScaler("cpu", 2.0**127, growth_interval=1)
    assert scaled_step(scaler, sgd(), 0)[1] == 2.0**127


def test_each_optimizer_is_unscaled_once_and_skipped_alone():
    scaler, optimizers = amp.GradScaler("cpu", 8), [sgd(), sgd()]
    good, bad = (each.param_groups[0]["params"][0] for each in optimizers)
    torch.autograd.backward(scaler.scale((good.sum(), bad.sum() * math.inf)))
    scaler.unscale_(optimizers[0])
    assert good.grad == 1
    with raises("already been called"):
        scaler.unscale_(optimizers[0])
    for optimizer in optimizers:
        scaler.step(optimizer)
    with raises("step() has already been called"):
        scaler.step(optimizers[0])
    scaler.update()
    assert (good, bad, scaler.get_scale()) == (-1, 0, 4)
    with raises("No inf checks were recorded", AssertionError):
        scaler.update()


def test_float16_parameters_are_refused():
    param, scaler = torch.ones((), dtype=torch.half, requires_grad=True), amp.GradScaler("cpu")
    loss = scaler.scale(param)
    assert loss == 65536
    loss.backward()
    with raises("Attempting to unscale FP16 gradients", ValueError):
        scaler.step(torch.optim.SGD([param]))


def test_state_dict_and_a_scale_set_by_hand():
    first, second = amp.GradScaler("cpu", 4, 3, growth_interval=2), amp.GradScaler("cpu")
    scaled_step(first, sgd(), 1)
    second.scale(torch.ones(()))
    second.load_state_dict(first.state_dict())
    assert scaled_step(second, sgd(), 1) == (-1, 12)
    second.update(torch.tensor([5.0]))
    assert second.scale(torch.ones(())) == 5


@pytest.mark.simulator
def test_a_scaled_step_waits_once():
    scaler, optimizer = amp.GradScaler(), sgd("cuda")
    scaled_step(scaler, optimizer, 0.5)
    with cudasim.profile() as counts:
        scaler.step(optimizer)
        scaler.update()
    with cudasim.profile() as one_read:
        torch.ones((), device="cuda").item()
    assert counts.host_syncs == one_read.host_syncs


@pytest.mark.parametrize("cast_inputs", [None, torch.float32])
def test_custom_functions(cast_inputs, device):
    seen = []

    class Square(torch.autograd.Function):
        @staticmethod
        @amp.custom_fwd(device_type=device, cast_inputs=cast_inputs)
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x @ x

        @staticmethod
        @amp.custom_bwd(device_type=device)
        def backward(ctx, grad):
            [x] = ctx.saved_tensors
            seen.append(torch.is_autocast_enabled(device))
            return grad @ x.T + x.T @ grad

    x = torch.ones(2, 2, device=device, requires_grad=True)
    with amp.autocast(device, torch.float16):
        result = Square.apply(x.half() if cast_inputs else x)
    result.float().sum().backward()
    assert result.dtype is (cast_inputs or torch.float16)
    assert seen == [cast_inputs is None]
    same(x.grad, [[4, 4], [4, 4]])


@pytest.mark.cuda
def test_the_older_spellings():
    x = torch.ones(2, 2, device="cuda")
    with autograd_gpu.cuda.amp.autocast():
        assert (x @ x).dtype is torch.float16
    assert autograd_gpu.cuda.amp.GradScaler(init_scale=8).scale(x[0, 0]) == 8


@pytest.mark.parametrize("scale", [2.0**126, 2.0**127, 3e38])
def test_the_largest_scales_are_undone(scale, device):
    """With bfloat16 nothing overflows, so a long run gets there."""
    x = torch.ones(2, device=device, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([x]), torch.amp.GradScaler(device, init_scale=scale)
    scaler.scale(x.sum() / 2).backward()
    scaler.unscale_(optimizer)
    assert x.grad.tolist() == pytest.approx([0.5, 0.5])
