"""The shortcut for pointwise ops on a GPU agrees with the general path."""

import pytest

import autograd_gpu as torch
from autograd_gpu._core.modes import switched
from autograd_gpu.testing import assert_close
from profiling import host_time

pytestmark = pytest.mark.cuda


def leaf(*shape, dtype=torch.float32, device="cuda"):
    return (torch.rand(shape, device=device) + 1).to(dtype).requires_grad_()


def watched():
    return switched(interceptors=(lambda _, args, compute: compute(*args),))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_values_gradients_and_node_names(dtype):
    inputs = leaf(3, 8, dtype=dtype), leaf(8, dtype=dtype)
    grad = torch.rand(3, 8, device="cuda").to(dtype)

    def run():
        x, bias = inputs
        out = (3 - (x * bias).tanh() * 0.1) / x
        return out.grad_fn.name(), (out, torch.autograd.grad(out, inputs, grad))

    name, values = run()
    with watched():
        expected_name, expected = run()
    assert name == expected_name
    assert_close(values, expected, rtol=0, atol=0)


def test_a_gradient_that_is_strided_or_unaligned():
    x, memory = leaf(8), torch.rand(16, device="cuda")
    for grad in (memory[::2], memory[1:9]):
        assert_close(torch.autograd.grad(x * 2, x, grad)[0], grad * 2)


def test_a_saved_operand_that_changes():
    x, y = leaf(8), torch.ones(8, device="cuda")
    out = x * y
    y.data = torch.arange(16.0, device="cuda")[::2]
    assert_close(torch.autograd.grad(out, x, torch.ones_like(x), retain_graph=True)[0], y)
    out = x * y.clone()
    out.grad_fn._saved_other.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.backward(torch.ones_like(x))


@pytest.mark.two_gpus
def test_a_device_that_is_not_current():
    x = leaf(8, device="cuda:1")
    with torch.cuda.device(1):
        doubled = x * 2
    (doubled * 2).sum().backward()
    assert x.grad.tolist() == [4] * 8


def test_the_host_time_benchmark_runs(capsys):
    assert host_time.main(["--length", "2", "--rounds", "1"]) == 0
    assert "x + bias" in capsys.readouterr().out
