"""Never stale: each test changes one thing between calls, in a compiled run and an eager one."""

import copy
import dataclasses
import functools
import sys
import types

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from autograd_gpu.utils.checkpoint import checkpoint
from support.checks import raises, same
from support.compiling import WARM_UP, assert_alike, replayed

SCALE = 1.0


@dataclasses.dataclass
class Config:
    smoothing: float = 0.0
    unused_counter: int = 0


class Net(nn.Module):
    shift = 0.0

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.drop = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(0.25)
        self.last = nn.Linear(6, 3)
        self.gain, self.activation = 1.0, torch.tanh

    def forward(self, x):
        hidden = checkpoint(lambda x: self.activation(self.first(x)), x, use_reentrant=False)
        return self.last(self.drop(self.norm(hidden))) * self.gain + self.shift


class Run:
    def __init__(self, device, compile):
        torch.manual_seed(0)
        self.model, self.config, self.weights = Net().to(device), Config(), {"loss": 1.0}
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1, momentum=0.5)
        self.device, self.batch, self.table, self.calls = device, 8, np.ones(3, "f"), 0
        self.offset = torch.zeros(3, device=device)
        self.step = compile(self.train)

    def train(self, x, power=2):
        self.optimizer.zero_grad()
        output = self.model(x) * torch.tensor(self.table, device=x.device) - self.offset
        loss = (output - self.config.smoothing).pow(power).mean() * SCALE * self.weights["loss"]
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        return loss

    def advance(self, call=lambda step, x: step(x)):
        self.calls += 1
        torch.manual_seed(self.calls)
        loss = call(self.step, torch.randn(self.batch, 4, device=self.device))
        grads = [each.grad for each in self.model.parameters() if each.grad is not None]
        return [each.clone() for each in (loss, *self.model.state_dict().values(), *grads)]


def replace_parameter(run):
    old, run.model.last.bias = run.model.last.bias, nn.Parameter(torch.ones(3, device=run.device))
    run.model.last.bias.grad = old.grad
    run.optimizer.state[run.model.last.bias] = run.optimizer.state.pop(old)
    run.optimizer.param_groups[0]["params"][-1] = run.model.last.bias


def reload_optimizer(run):
    state = copy.deepcopy(run.optimizer.state_dict())
    state["state"][0]["momentum_buffer"].fill_(0.3)
    run.optimizer.load_state_dict(state)


def set_group(**changes):
    return lambda run: run.optimizer.param_groups[0].update(changes)


# These need no new plan: the very next call is a replay.
INPUTS = {
    "learning rate": set_group(lr=0.01),
    "momentum": set_group(momentum=0.9),
    "load_state_dict": lambda run: run.model.load_state_dict(Net().state_dict()),
    "the optimizer's load_state_dict": reload_optimizer,
    "a replaced parameter": replace_parameter,
    "a replaced buffer": lambda run: setattr(
        run.model.norm, "running_var", torch.rand(6).to(run.device)
    ),
    ".data": lambda run: setattr(run.model.last.weight, "data", run.model.last.weight.data * 2),
    "a tensor's values": lambda run: run.offset.add_(1),
    "an attribute that is not used": lambda run: setattr(run.config, "unused_counter", 5),
}
GUARDED = {
    "eval": lambda run: run.model.eval(),
    "a frozen parameter": lambda run: run.model.first.weight.requires_grad_(False),
    "a module's attribute": lambda run: setattr(run.model, "gain", 2.0),
    "a shadowed class attribute": lambda run: setattr(run.model, "shift", 0.5),
    "a layer's attribute": lambda run: setattr(run.model.drop, "p", 0.5),
    "a function": lambda run: setattr(run.model, "activation", torch.sin),
    "a replaced layer": lambda run: setattr(run.model, "drop", nn.Identity()),
    "a config": lambda run: setattr(run.config, "smoothing", 0.5),
    "a dict": lambda run: run.weights.update(loss=0.1),
    "a NumPy array": lambda run: run.table.fill(2),
    "a short last batch": lambda run: setattr(run, "batch", 5),
    "a flag of the optimizer": set_group(nesterov=True),
    "weight decay from zero": set_group(weight_decay=0.5),
    "a tensor as learning rate": lambda run: set_group(lr=torch.tensor(0.3, device=run.device))(
        run
    ),
}
# The guards are the same for every backend, and each native plan takes a while to build.
op_by_op = functools.partial(torch.compile, fullgraph=True, backend="eager")


def check_change(change, device="cpu", compile=op_by_op, needs_plan=True):
    runs = Run(device, compile), Run(device, lambda function: function)
    ours, eager = runs
    for _ in range(4):
        assert_alike(ours.advance(), eager.advance(), 1e-4)
    assert_alike(ours.advance(replayed), eager.advance(), 1e-4)
    for run in runs:
        torch.manual_seed(99)
        change(run)
    for _ in range(3 * needs_plan):
        assert_alike(ours.advance(), eager.advance(), 1e-4)
    assert_alike(ours.advance(replayed), eager.advance(), 1e-4)
    return ours.step


@pytest.mark.parametrize("name", INPUTS)
def test_a_replay_sees(name, device):
    check_change(INPUTS[name], device, torch.compile(fullgraph=True), needs_plan=False)


@pytest.mark.parametrize("name", GUARDED)
def test_a_new_plan_follows(name):
    assert "recompiled because" in check_change(GUARDED[name]).explain()


def test_a_global_number_and_a_class_attribute(monkeypatch):
    step = check_change(lambda run: monkeypatch.setattr(sys.modules[__name__], "SCALE", 0.01))
    assert "SCALE was 1.0 and is 0.01" in step.explain()
    assert "Net.shift" in check_change(lambda run: monkeypatch.setattr(Net, "shift", 1.0)).explain()


def settled(compiled, *args, **kwargs):
    """The result of a replay, after checking that the calls before it gave the same."""
    earlier = [compiled(*args, **kwargs) for _ in range(3)]
    result = replayed(compiled, *args, **kwargs)
    assert_alike(earlier, [result] * 3)
    return result


def test_arguments():
    def function(x, factor=1, *, parts=()):
        return x * factor + sum(parts)

    compiled, x = op_by_op(function), torch.arange(6).view(2, 3)
    for args, kwargs in [
        *[((x, factor), {}) for factor in (1, 1.0, True, 0.0, -0.0, float("inf"), np.float64(2))],
        *[((other,), {}) for other in (x.t(), x.double(), x[:1], x.float().requires_grad_())],
        ((x,), {"parts": [x, 1]}),
        ((x,), {"parts": [x, 2]}),
    ]:
        assert_alike(settled(compiled, *args, **kwargs), function(*args, **kwargs))


def test_modes():
    def function(x):
        return x @ x + torch.ones(2)

    compiled, x = op_by_op(function), torch.randn(2, 2, requires_grad=True)
    for mode in (
        torch.enable_grad(),
        torch.no_grad(),
        torch.inference_mode(),
        torch.autocast("cpu"),
    ):
        with mode:
            result = settled(compiled, x)
            assert_alike(result, function(x))
            assert result.is_inference() == torch.is_inference_mode_enabled()
    torch.set_default_dtype(torch.float64)
    assert settled(compiled, x).dtype is torch.float64


def test_closures_defaults_and_other_holders():
    @dataclasses.dataclass(slots=True)
    class Slotted:
        value: int = 0

        @property
        def doubled(self):
            return 2 * self.value

    def helper(extra=0):
        return extra

    cell, slotted, space, items, name = 0, Slotted(), types.SimpleNamespace(n=0), [], "n"
    partial = functools.partial(lambda n: n, n=0)

    @torch.no_grad()
    def function(x):
        return x + cell + slotted.doubled + getattr(space, name) + sum(items) + helper() + partial()

    compiled, x = op_by_op(function), torch.zeros(())
    for change in [
        lambda: None,
        lambda: setattr(slotted, "value", 1),
        lambda: setattr(space, "n", 1),
        lambda: items.append(1),
        lambda: items.__setitem__(0, 2),
        lambda: setattr(helper, "__defaults__", (1,)),
        lambda: partial.keywords.update(n=1),
    ]:
        change()
        assert_alike(settled(compiled, x), function(x))
    cell = 5
    assert settled(compiled, x).item() == 12


def test_slices_of_a_dataset_share_one_plan(device):
    data = torch.arange(40.0, device=device)
    compiled = torch.compile(lambda x, y: x * 2 + y, fullgraph=True)
    settled(compiled, data[:4], data[20:24])
    for first, second in [(1, 9), (31, 2)]:
        x, y = data[first : first + 4], data[second : second + 4]
        same(replayed(compiled, x, y), x * 2 + y)


def test_aliased_arguments(device):
    def function(x, y):
        x.add_(1)
        return x * y

    compiled = torch.compile(function, fullgraph=True)
    for pick in (
        lambda base: (base[:3], base[3:]),
        lambda base: (base[:3],) * 2,
        lambda base: (base[:3], base[1:4]),
        lambda base: (base[:3], base[2:5]),
    ):
        for _ in range(2):
            compiled(*pick(torch.zeros(6, device=device)))
        ours, theirs = torch.arange(6.0, device=device), torch.arange(6.0, device=device)
        assert_alike([replayed(compiled, *pick(ours)), ours], [function(*pick(theirs)), theirs])


def test_one_array_wrapped_twice():
    compiled = torch.compile(lambda x, y: x.add_(1) * y, fullgraph=True)
    for _ in range(3):
        compiled(torch.from_numpy(np.ones(3)), torch.from_numpy(np.ones(3)))
    array = np.ones(4)
    with raises("overlaps another", torch.compiler.CompileError):
        compiled(torch.from_numpy(array[1:]), torch.from_numpy(array[:3]))


def test_gradients_accumulate_or_start_afresh(device):
    weight = torch.ones(3, device=device, requires_grad=True)
    compiled = torch.compile(lambda x: (weight * x).sum().backward(), fullgraph=True)
    x = torch.arange(3.0, device=device)
    for round in range(3):
        weight.grad = None
        for count in (1, 2):
            replayed(compiled, x) if round == 2 else compiled(x)
            same(weight.grad, x * count)


def test_two_forwards_before_one_backward(device):
    model = Net().to(device).eval()
    compiled = torch.compile(copy.deepcopy(model), fullgraph=True)
    for _ in range(WARM_UP):
        compiled(torch.randn(5, 4, device=device)).sum().backward()
    compiled.zero_grad()
    x, y = torch.randn(2, 5, 4, device=device)
    (model(x) * model(y)).sum().backward()
    for _ in range(3):  # x and y are views, which is a new kind of call
        compiled(x), compiled(y)
    (replayed(compiled, x) * replayed(compiled, y)).sum().backward()
    assert_alike([p.grad for p in compiled.parameters()], [p.grad for p in model.parameters()])


def test_a_custom_backward_that_reads_a_global(monkeypatch):
    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, grad: grad * SCALE)

    compiled, x = op_by_op(lambda x: Scaled.apply(x)), torch.ones((), requires_grad=True)
    for _ in range(WARM_UP):
        compiled(x).backward()
    result = replayed(compiled, x)
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 3.0)
    assert torch.autograd.grad(result, x)[0].item() == 3


def test_the_plans_are_bounded():
    compiled = torch.compile(lambda x: x + 1, backend="eager", options={"max_plans": 2})
    for size in (1, 2):
        settled(compiled, torch.zeros(size))
    with pytest.warns(torch.compiler.CompileWarning, match="already has 2 plans") as caught:
        for _ in range(5):
            same(compiled(torch.zeros(3)), [1, 1, 1])
    assert len(caught) == 1
    x = torch.zeros(2)
    for _ in range(1001):  # the first plan goes out of use, and makes room
        compiled(x)
    settled(compiled, torch.zeros(3))
    assert "2 plan(s)" in compiled.explain()


def test_an_argument_that_keeps_changing_is_named():
    compiled = torch.compile(lambda x, step: x + step)
    with pytest.warns(torch.compiler.CompileWarning, match=r"args\[1\] keeps changing") as caught:
        assert [compiled(torch.zeros(()), step).item() for step in range(99)] == list(range(99))
    assert len(caught) == 1
    assert len(compiled._executor.cases) <= 64


def test_the_dtype_that_an_autocast_inherits_from_a_disabled_one():
    @torch.compile(fullgraph=True)
    def square(x):
        with torch.autocast("cpu"):
            return x @ x

    for dtype in (torch.float16, torch.bfloat16):
        with torch.autocast("cpu", dtype, enabled=False):
            assert [square(torch.ones(2, 2)).dtype for _ in range(3)] == [dtype] * 3
