"""The shortcuts on a GPU agree with the general path."""

import pytest

import autograd_gpu as torch
import cudasim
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


def agree(run):
    values = run()
    with watched():
        assert_close(values, run(), rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gradients_that_are_added_up(dtype):
    inputs = x, w, bias = leaf(3, 8, dtype=dtype), leaf(3, 8, dtype=dtype), leaf(8, dtype=dtype)
    grad = torch.rand(3, 8, device="cuda").to(dtype)
    kept = grad.clone()

    def run():
        hidden = x * w * bias
        return torch.autograd.grad(hidden * hidden * w * bias * hidden + x, inputs, grad)

    agree(run)
    assert torch.equal(grad, kept)


@pytest.mark.simulator
def test_one_launch_computes_both_gradients_and_adds_them():
    x, w = leaf(8), leaf(8)
    out, grad = x * w * w * w, torch.ones(8, device="cuda")
    with cudasim.profile() as counts:
        torch.autograd.grad(out, (x, w), grad)
    assert counts.launches == 3


def test_operands_of_any_layout_and_dtype():
    inputs = x, half = leaf(8, 4), leaf(4, 9, dtype=torch.bfloat16)
    grad = torch.rand(4, 8, device="cuda")

    def run():
        out = (x.T * half[:, 1:]).tanh()
        return out, torch.autograd.grad(out, inputs, grad)

    agree(run)


def test_in_place():
    x, values = leaf(8), torch.rand(9, device="cuda")

    def run():
        own, half = values.clone(), values.bfloat16()
        with torch.no_grad():
            own[1:].add_(own[:-1]).mul_(0.1).tanh_()
            half.add_(own)
        out = (x * 2).mul_(x)
        return own, own._version, half, torch.autograd.grad(out, x, own[1:])

    agree(run)
    with torch.no_grad(), pytest.raises(RuntimeError, match="doesn't match the broadcast shape"):
        values[:1].add_(values)
    with torch.no_grad(), pytest.raises(RuntimeError, match="can't be cast"):
        values.long().add_(values)
    with pytest.raises(RuntimeError, match="a leaf Variable"):
        x.add_(x)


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


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_gradients_of_products_in_each_layout(batch, dtype):
    left, right, grad = (torch.randn(*batch, 4, 4, dtype=dtype, device="cuda") for _ in range(3))
    for a in (left.requires_grad_(), left.mT, left[..., :1, :].expand_as(left)):
        for b in (right.requires_grad_(), right.mT):
            agree(lambda a=a, b=b: torch.autograd.grad(a @ b, (a, b), grad))


def test_the_host_time_benchmark_runs(capsys):
    assert host_time.main(["--length", "2", "--rounds", "1", "--layers", "1"]) == 0
    printed = capsys.readouterr().out
    assert "x + bias" in printed and "step of GPT-2" in printed


@pytest.mark.simulator
def test_the_host_time_benchmark_counts_launches():
    launches = host_time.launches_per_op()
    assert [launches[name, "both"] for name in ("transpose", "x + y", "x * y")] == [0, 1, 2]
