"""Ops that run side by side in a compiled CUDA graph."""

from types import SimpleNamespace

import pytest

import autograd_gpu as torch
from autograd_gpu._compiler.cuda import branches
from autograd_gpu._compiler.ir import Ref
from autograd_gpu.nn import functional as F
from profiling import workloads
from support.branches import in_the_worst_order
from support.compiling import assert_replays_like_eager

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("resting", [0, branches._RESTING_OPS])
def test_gradients_are_right_in_any_order(monkeypatch, resting):
    def network(x, weights):
        for weight in weights:
            x = x + F.dropout(F.layer_norm(x @ weight, (8,)), 0.5).softmax(1) @ weight.T
        return x

    monkeypatch.setattr(branches, "_RESTING_OPS", resting)
    x, *weights = (torch.randn(8, 8, device="cuda", requires_grad=True) for _ in range(5))
    with in_the_worst_order():
        assert_replays_like_eager(network, x, weights, tolerance=1e-4)


def test_a_weight_s_gradient_is_computed_beside_the_rest_of_backward(monkeypatch):
    seen, schedule = [], branches.schedule

    def noting(*args):
        seen[:] = schedule(*args)
        return seen

    monkeypatch.setattr(branches, "schedule", noting)
    step = torch.compile(workloads.mlp(torch, "cuda", batch=4, inputs=8), fullgraph=True)
    for _ in range(5):
        step()
    assert [turn.op.name for turn in seen if turn.branch] == ["mm", "mm"]


@pytest.mark.simulator
def test_the_simulator_sees_a_branch_that_does_not_wait(monkeypatch):
    schedule = branches.schedule
    monkeypatch.setattr(
        branches, "schedule", lambda *args: [turn._replace(waits=()) for turn in schedule(*args)]
    )
    step = torch.compile(workloads.mlp(torch, "cuda", batch=4, inputs=8), fullgraph=True)
    with pytest.raises(RuntimeError, match="race between streams"):
        for _ in range(5):
            step().item()


def test_a_buffer_rests_only_if_one_of_the_next_ops_could_run_beside_its_users():
    refs = [Ref.new((4,), torch.float32, torch.device("cuda")) for _ in range(22)]
    chain = [SimpleNamespace(reads=[refs[at]], writes=[refs[at + 1]]) for at in range(20)]
    assert not branches.resting(chain)
    apart = SimpleNamespace(reads=[], writes=[refs[21]])
    last = refs[20 - branches._RESTING_OPS : 21]
    assert branches.resting([*chain, apart]).keys() == {ref.buffer for ref in last}
