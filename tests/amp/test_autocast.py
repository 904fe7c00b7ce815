"""What autocast does to values and memory. ``tests/parity`` has the dtypes of all ops."""

import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from autograd_gpu.autograd import forward_ad
from autograd_gpu.autograd.graph import saved_tensors_hooks
from support.checks import raises, same

BEYOND_FLOAT16 = {
    "exp": (lambda x: (x / 20).exp(), 3269017.4),
    "a norm by hand": (lambda x: x * (x.pow(2).mean(0, keepdim=True) + 1e-6).rsqrt(), 1),
    "a squared error": (lambda x: (x - -x) ** 2, 360000),
    "a power of a number": (lambda x: 2 ** (x / 10), 2**30),
    "a reciprocal": (lambda x: 1e9 / x, 1e9 / 300),
}


@pytest.mark.cuda
@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("name", BEYOND_FLOAT16)
def test_exponentials_and_powers_have_the_range_of_float32(name, compiles):
    function, expected = BEYOND_FLOAT16[name]
    function = torch.compile(function, fullgraph=True) if compiles else function
    x = torch.full((2,), 300, dtype=torch.float16, device="cuda", requires_grad=True)
    for _ in range(3):
        with torch.autocast("cuda"):
            result = function(x)
        assert result.dtype is torch.float32
        same(result, [expected] * 2, rtol=1e-5)


def test_an_op_that_writes_to_its_operand_keeps_their_precision(device):
    x, one = torch.full((1, 1), 1 + 2**-12, device=device), torch.ones(1, 1, device=device)
    with torch.autocast(device, torch.bfloat16):
        assert torch.mm(x, one, out=torch.empty_like(x)).item() == x.item()
        assert torch.zeros_like(x).addmm_(x, one).item() == x.item()
        assert torch.zeros_like(x).addmm_(x, mat2=one.bfloat16()).item() == 1
        assert one.bfloat16().exp_().dtype is torch.bfloat16


WRITES = {
    "index_add_": lambda target, index, values: target.index_add_(0, index, values),
    "scatter_": lambda target, index, values: target.scatter_(0, index, values),
    "index_put_": lambda target, index, values: target.index_put_((index,), values),
    "masked_scatter_": lambda target, index, values: target.masked_scatter_(index >= 0, values),
}


@pytest.mark.parametrize("name", WRITES)
def test_values_are_cast_to_the_tensor_that_they_are_written_to(name, device):
    index, values = torch.arange(2, device=device), torch.ones(2, device=device).requires_grad_()
    with torch.autocast(device, torch.bfloat16):
        result = WRITES[name](torch.zeros_like(values).bfloat16(), index, values * 3)
    assert (result.dtype, result.tolist()) == (torch.bfloat16, [3, 3])
    assert torch.autograd.grad(result.sum(), values)[0].tolist() == [3, 3]
    with raises("same dtype"):
        WRITES[name](result, index, values)


def test_a_recurrent_layer_saves_one_cast_of_its_weight(device):
    layer, saved = nn.LSTM(3, 8, proj_size=5, device=device), []
    hooks = saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each)
    with torch.autocast(device, torch.bfloat16), hooks:
        layer(torch.ones(6, 2, 3, device=device, requires_grad=True))
    for weight in layer.weight_hh_l0, layer.weight_hr_l0:
        assert len({each.data_ptr() for each in saved if each.shape == weight.T.shape}) == 1


@pytest.mark.parametrize("compiles", [False, True])
def test_the_steps_of_a_recurrent_layer_add_up_its_gradient_in_float32(device, compiles):
    """In bfloat16, adding ones gets no further than 256."""
    layer = nn.RNN(1, 1, nonlinearity="relu", bias=False, device=device)
    nn.init.ones_(layer.weight_ih_l0), nn.init.zeros_(layer.weight_hh_l0)
    run, x = torch.compile(layer, fullgraph=True) if compiles else layer, torch.ones(4, 1, 1)
    for _ in range(3):
        with torch.autocast(device, torch.bfloat16):
            result = run(x.to(device))[0]
        slopes = result.new_tensor([0, 1, 1, 256]).view(4, 1, 1)
        assert torch.autograd.grad(result, layer.weight_hh_l0, slopes)[0].item() == 258


def test_a_recurrent_layer_has_tangents():
    layer, x = nn.GRU(2, 3), torch.randn(3, 1, 2)
    weight = layer.weight_hh_l0.detach()
    del layer.weight_hh_l0

    def tangent(enabled):
        with forward_ad.dual_level(), torch.autocast("cpu", enabled=enabled):
            layer.weight_hh_l0 = forward_ad.make_dual(weight, torch.ones_like(weight))
            return forward_ad.unpack_dual(layer(x)[0]).tangent

    same(tangent(True), tangent(False), 0.05, 0.02)


def test_no_cast_is_cached(device):
    x, weight = torch.ones(1, 1, device=device), torch.ones(1, 1, device=device, requires_grad=True)
    with torch.autocast(device, cache_enabled=False):
        before = x @ weight
        weight.data.mul_(2)
        assert (before.item(), (x @ weight).item()) == (1, 2)
    with pytest.raises(NotImplementedError, match="no cache"):
        torch.autocast(device, cache_enabled=True)


def test_the_dtype_passes_through_a_disabled_autocast(device):
    default = torch.get_autocast_dtype(device)
    other = torch.float16 if default is torch.bfloat16 else torch.bfloat16
    x, seen = torch.ones(1, 1, device=device, requires_grad=True), []

    def region(x):
        with torch.autocast(device):
            seen.append((x.detach() @ x.detach()).dtype)
        return x.sin()

    with torch.autocast(device, other), torch.autocast(device, enabled=False):
        y = torch.utils.checkpoint.checkpoint(region, x, use_reentrant=False)
    y.backward()
    region(x)
    assert seen == [other, other, default]
