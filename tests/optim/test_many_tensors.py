"""Updates, norms, clipping and unscaling over tensors of many sizes, layouts and alignments."""

import math

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu import nn, optim
from support.checks import raises, same


def assorted(device, dtype=torch.float32):
    """Parameters, with gradients, and one vector of all the gradients' elements."""
    rng, params = np.random.default_rng(0), []
    views = [
        lambda x: x,  # several chunks and a ragged end, on both devices
        lambda x: x[:0],
        lambda x: x[0],
        lambda x: x[1:300],
        lambda x: x[:35].view(5, 7).T,
        lambda x: x[:60:2],
    ]
    longest = 33001 if device != "cpu" else 140001
    for view, size in zip(views, [longest, *[300] * 5], strict=True):
        values = torch.tensor(rng.normal(size=(2, size)), dtype=dtype, device=device)
        params.append(view(values[0]).detach())
        params[-1].grad = view(values[1])
    return params, joined([param.grad for param in params])


def joined(tensors):
    return np.concatenate([each.cpu().double().numpy().ravel() for each in tensors])


@pytest.mark.parametrize("order", [1, 2, 3, math.inf])
def test_norm_and_clipping(order, device):
    params, grads = assorted(device)
    norm = np.linalg.norm(grads, order)
    same(nn.utils.clip_grad_norm_(params, 0.5, order), norm, rtol=1e-5)
    same(joined([param.grad for param in params]), grads * 0.5 / norm, rtol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_clipping_by_value(dtype, device):
    params, grads = assorted(device, dtype)
    nn.utils.clip_grad_value_(params, 0.5)
    same(joined([param.grad for param in params]), grads.clip(-0.5, 0.5), rtol=0, atol=0)


@pytest.mark.parametrize("order", [2, math.inf])
def test_nan_reaches_the_norm_and_every_gradient(order, device):
    params, _ = assorted(device)
    params[3].grad[7] = math.nan
    assert nn.utils.clip_grad_norm_(params[1:], 1, order).isnan()
    assert params[4].grad.isnan().all()


def test_the_norm_of_mixed_dtypes_and_of_orders_below_one():
    tensors = [torch.tensor([3 + 4j]), torch.tensor([12.0]).double(), torch.tensor([84.0]).half()]
    for order, norm in ((2, 85), (1, 101), (0, 3), (-math.inf, 5)):
        same(nn.utils.get_total_norm(tensors, order), norm)


def test_a_gradient_that_is_listed_twice_is_scaled_twice(device):
    param = torch.zeros(2, device=device)
    param.grad = torch.ones(2, device=device)
    nn.utils.clip_grads_with_norm_([param, param], 1, torch.tensor([2.0]))
    same(param.grad, [0.25, 0.25], rtol=1e-5)


@pytest.mark.parametrize("overflows", [False, True])
def test_unscaling_then_sgd(overflows, device):
    params, grads = assorted(device)
    before = joined(params)
    if overflows:
        params[5].grad[-1] = math.inf
    scaler = torch.amp.GradScaler(device, init_scale=4)
    scaler.scale(params[2])
    scaler.step(optim.SGD(params, lr=0.5, momentum=0.9))
    same(joined(params), before if overflows else before - grads / 8, rtol=1e-6, atol=1e-7)


@pytest.mark.simulator
def test_a_whole_model_takes_a_handful_of_launches():
    params = [torch.ones(3, device="cuda") for _ in range(260)]
    for param in params:
        param.grad = param * 2
    optimizer = optim.AdamW(params, lr=0.25, weight_decay=0)
    optimizer.step()
    with cudasim.profile() as counts:
        norm = nn.utils.clip_grad_norm_(params, 100)
        optimizer.step()
    assert (counts.launches, counts.host_syncs, counts.host_to_device_bytes) == (11, 0, 0)
    same(norm, 2 * math.sqrt(780), rtol=1e-6)
    same(torch.stack(params), np.full((260, 3), 0.5), rtol=1e-5)


def test_sgd_damps_all_but_the_first_gradient_of_each_parameter():
    early, late = torch.zeros(()), torch.zeros(())
    optimizer = optim.SGD([early, late], lr=1, momentum=0.5, dampening=0.75)
    for param in (early, late):
        param.grad = torch.ones(())
        optimizer.step()
    assert (early.item(), late.item()) == (-1.75, -1)


def test_state_follows_a_change_of_dtype():
    layer = nn.Linear(1, 1)
    optimizer = optim.SGD(layer.parameters(), momentum=0.5)
    for dtype in (torch.float32, torch.float64):
        layer.to(dtype)(torch.ones(1, dtype=dtype)).backward()
        optimizer.step()
    assert optimizer.state[layer.bias]["momentum_buffer"].tolist() == [2.5]


def test_tensors_that_cannot_be_updated():
    expanded, whole = torch.zeros(1).expand(2), torch.zeros(2, dtype=torch.int64)
    for param, phrase in ((expanded, "more than one element"), (whole, "floating point")):
        param.grad = torch.ones_like(param)
        with raises(phrase):
            optim.SGD([param]).step()
