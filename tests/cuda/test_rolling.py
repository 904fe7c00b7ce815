"""Both ways in which a GPU rolls along several dimensions."""

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda import assembly
from support.compiling import assert_replays_like_eager

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("least_bytes", [0, 1 << 22])
@pytest.mark.parametrize("dims", [(1, 2), (3, 0, 2), (0, 1, 2, 3)], ids=str)
def test_like_the_cpu(least_bytes, dims, monkeypatch):
    monkeypatch.setattr(assembly, "_WORTH_LAUNCHES", least_bytes)
    x, shifts = torch.randn(3, 9, 5, 8).transpose(1, 2), (-2, 3, 1, 4)[: len(dims)]
    assert torch.equal(x.cuda().roll(shifts, dims).cpu(), x.roll(shifts, dims))
    assert_replays_like_eager(lambda x: x.roll(shifts, dims), x.cuda().requires_grad_())


@pytest.mark.simulator
def test_a_small_tensor_takes_a_launch_for_each_dimension():
    x = torch.ones(4, 4, 4, device="cuda")
    with cudasim.profile() as counts:
        x.roll((1, 1, 1), (0, 1, 2))
    assert counts.launches == 3
