"""A replay repeats assignments of tensors to attributes, items and variables."""

import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from support.checks import same
from support.compiling import assert_alike, replayed


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.penalty = nn.Linear(2, 2), None
        self.register_buffer("mean", torch.zeros(2))

    def forward(self, x):
        self.seen = x
        self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        self.penalty = self.layer.weight.square().sum()
        return self.layer(x - self.mean)


class Momentum(torch.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {"lr": 0.1})

    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                state = self.state[param]
                state["speed"] = 0.5 * state.get("speed", 0) + param.grad
                param.data -= group["lr"] * state["speed"]


@pytest.mark.parametrize("is_whole_step", [False, True])
def test_training_with_state_that_is_assigned(device, is_whole_step):
    def run(compile, call):
        torch.manual_seed(0)
        model = Stateful().to(device)
        optimizer, results = Momentum(model.parameters()), []

        def step(x, forward=model):
            optimizer.zero_grad()
            (forward(x).square().mean() + model.penalty).backward()
            optimizer.step()

        compiled = compile(step if is_whole_step else model)
        for count in range(8):
            x = torch.randn(3, 2, device=device)

            def advance(x, count=count):
                return call(compiled, x) if count > 4 else compiled(x)

            advance(x) if is_whole_step else step(x, advance)
            assert model.seen is x
            results += [model.mean, model.penalty, model.layer.weight.clone()]
        return results

    eager = run(lambda function: function, lambda function, x: function(x))
    assert_alike(run(torch.compile(fullgraph=True), replayed), eager)


def test_variables_and_items_trade_places():
    current, earlier = torch.tensor(1), [torch.tensor(0)]

    @torch.compile(fullgraph=True, backend="eager")
    def fibonacci():
        nonlocal current
        earlier[0], current = current, current + earlier[0]

    fibonacci(), fibonacci()
    for expected in (3, 5, 8):
        last = current
        replayed(fibonacci)
        assert current == expected and earlier[0] is last
    current = earlier[0]  # now the two are one tensor
    fibonacci()
    same(torch.stack([current, *earlier]), [10, 5])


def test_an_intermediate_result_that_is_kept_gets_its_gradient():
    kept = {}

    def function(x):
        kept["features"] = x * 2
        return kept["features"] * 3

    compiled, x = torch.compile(function, backend="eager"), torch.ones((), requires_grad=True)
    with pytest.warns(torch.compiler.CompileWarning, match=r"intermediate result in kept\["):
        for _ in range(5):
            same(torch.autograd.grad(compiled(x), kept["features"])[0], 3)


def test_a_list_that_is_both_an_argument_and_stored_into():
    latest = [torch.zeros(())]

    @torch.compile(backend="eager")
    def function(given, x):
        latest[0] = x * 2
        return given[0] + 1

    for _ in range(3):
        same(function([latest[0].zero_()], torch.ones(())), 1)
    same(function(latest, torch.tensor(3.0)), 7)
