import pytest

import autograd_gpu as torch
import cudasim
from support.checks import raises


@pytest.fixture(autouse=True)
def _default_options():
    yield
    torch.set_printoptions(profile="default")


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (3, "tensor(3)"),
        ([True, False], "tensor([ True, False])"),
        ([[1.0, -20.0], [0.0, float("nan")]], "tensor([[  1., -20.],\n        [  0.,  nan]])"),
        ([0.5, -12.0], "tensor([  0.5000, -12.0000])"),
        ([1e-5, 1.0], "tensor([1.0000e-05, 1.0000e+00])"),
        ([1 - 2j, 0.5j], "tensor([1.-2.0000j, 0.+0.5000j])"),
        ([[], []], "tensor([], size=(2, 0))"),
    ],
)
def test_values(data, text):
    assert repr(torch.tensor(data)) == str(torch.tensor(data)) == text


def test_details():
    x = torch.ones(1, dtype=torch.bfloat16, requires_grad=True)
    assert repr(x) == "tensor([1.], dtype=autograd_gpu.bfloat16, requires_grad=True)"
    assert repr(x.float() * 2) == "tensor([2.], grad_fn=<MulBackward0>)"
    assert f"{x.sum():.2f} {x.long()}" == "1.00 tensor([1])"


def test_a_view_with_a_broken_history_still_prints():
    base = torch.ones(2, requires_grad=True).clone()
    first, _ = base.unbind()
    base.mul_(2)
    assert repr(first) == "tensor(2., grad_fn=<Invalid>)"


def test_options():
    x = torch.arange(6) / 4
    torch.set_printoptions(precision=1, threshold=5, edgeitems=1)
    assert repr(x) == "tensor([0.0,  ..., 1.2])"
    torch.set_printoptions(profile="short", linewidth=26)
    assert repr(x) == "tensor([0.00, 0.25, 0.50,\n        0.75, 1.00, 1.25])"
    with raises("profile must be one of", ValueError):
        torch.set_printoptions(profile="long")


@pytest.mark.simulator
def test_only_what_is_shown_leaves_the_gpu():
    x = torch.arange(2000, device="cuda").view(40, 50).t()
    with cudasim.profile() as counts:
        text = repr(x)
    assert text == repr(x.cpu())[:-1] + ", device='cuda:0')"
    assert counts.device_to_host_bytes == 6 * 6 * x.itemsize
