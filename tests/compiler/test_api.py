"""What ``compile`` takes and returns, and whole training steps."""

import collections
import copy
import dataclasses
import pickle

import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from gpt import GPT, Config
from support.checks import raises, same
from support.compiling import assert_alike, replayed

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Result:
    value: torch.Tensor
    note: str


def test_results_of_any_structure_are_new_each_time():
    layer = nn.Identity()

    def function(pair, *, scale):
        y = pair.first * scale["by"]
        return {"all": [Result(y, "y"), Pair(y, pair.second)], "layer": layer, "none": None, "n": 3}

    compiled = torch.compile(function, backend="eager", fullgraph=True)
    x, other = torch.ones(2), torch.zeros(1)
    for _ in range(3):
        compiled(Pair(x, other), scale={"by": 2})["all"].clear()
    result = replayed(compiled, Pair(x * 2, other), scale={"by": 2})
    record, pair = result.pop("all")
    assert result == {"layer": layer, "none": None, "n": 3}
    assert record.note == "y" and record.value is pair.first and pair.second is other
    same(record.value, [4, 4])


def test_a_compiled_module_is_the_module():
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
    compiled, x = torch.compile(model, backend="eager", fullgraph=True), torch.ones(2)
    assert isinstance(compiled, nn.Sequential) and compiled._orig_mod is model
    assert list(compiled.state_dict()) == list(model.state_dict())
    assert compiled.eval() is compiled and not model.training and compiled[0] is model[0]
    for twin in (compiled, copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))):
        twin(x), twin(x)
        assert_alike(replayed(twin, x), model(x))


def test_a_slice_of_a_compiled_module_is_a_plain_module():
    compiled = torch.compile(nn.Sequential(nn.ReLU(), nn.Sigmoid()))
    same(compiled[:1](torch.tensor(-1.0)), 0)


def test_compiling_registers_no_subclass():
    class Registered(nn.Module):
        def __init_subclass__(cls, name):
            registry[name] = cls

    registry = {}
    model = type("Net", (Registered,), {}, name="net")()
    assert isinstance(torch.compile(model), type(model)) and registry == {"net": type(model)}


@torch.compile(backend="eager")
def decorated(x):
    return x + 1


def test_a_decorated_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    same(pickle.loads(pickle.dumps(torch.compile(abs)))(-torch.ones(1)), [1])


def test_a_compiled_method_serves_each_instance():
    class Scale(nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.weight = nn.Parameter(torch.tensor(factor))

        @torch.compile(backend="eager", fullgraph=True)
        def forward(self, x):
            return x * self.weight

    layers, x = [Scale(float(factor)) for factor in range(5)], torch.ones(())
    assert [layer(x).item() for layer in layers] == [0, 1, 2, 3, 4]
    assert "5 calls, 3 replayed, 1 plan(s)" in Scale.forward.explain()
    assert "weight" in layers[0].forward.graph_for(x)


def test_a_compiled_function_inside_another_is_inlined_and_guarded():
    layer = nn.LeakyReLU(0.5)
    inner = torch.compile(layer, backend="eager")
    outer, x = torch.compile(lambda x: inner(x) * 2, backend="eager"), -torch.ones(())
    assert [outer(x).item() for _ in range(3)] == [-1] * 3
    layer.negative_slope = 0.25
    assert outer(x).item() == -0.5 and "0 calls" in inner.explain()


def test_reset_and_disable():
    compiled = torch.compile(lambda: torch.tensor(torch.compiler.is_compiling()), backend="eager")
    assert all(compiled() for _ in range(3)) and not torch.compiler.is_compiling()
    torch.compiler.reset()
    assert "0 plan(s)" in compiled.explain()
    assert torch.compile(abs, disable=True) is abs


def test_bad_arguments():
    for phrase, kind, options in [
        ("backend must be", ValueError, {"backend": "tvm"}),
        ("mode must be", ValueError, {"mode": "fastest"}),
        ("each shape gets a plan", NotImplementedError, {"dynamic": True}),
        ("the only option", ValueError, {"options": {"max_plans": 0}}),
        ("the only option", ValueError, {"options": {"triton.cudagraphs": True}}),
    ]:
        with raises(phrase, kind):
            torch.compile(abs, **options)
    with raises("expected a function or a module, not int", TypeError):
        torch.compile(3)
    with raises("reads a tensor's values"), pytest.warns(torch.compiler.CompileWarning):
        torch.compile(lambda x: x.item()).graph_for(torch.ones(()))


def test_an_error_in_the_function_leaves_it_usable():
    compiled = torch.compile(lambda x, y: x @ y, backend="eager", fullgraph=True)
    with raises("cannot be multiplied"):
        compiled(torch.ones(2, 3), torch.ones(2, 3))
    assert not torch.compiler.is_compiling()
    assert [compiled(torch.ones(2), torch.ones(2)).item() for _ in range(3)] == [2] * 3


@pytest.mark.parametrize(("autocast", "tolerance"), [(False, 1e-4), (True, 2e-2)])
def test_a_gpt_trains_as_in_eager_mode(device, autocast, tolerance):
    def run(compile):
        torch.manual_seed(0)
        model = GPT(Config(11, context=8, layers=1, heads=2, width=16)).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-2, eps=1e-3)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.7)

        @compile
        def step(windows):
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=autocast):
                loss = model.loss(windows)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            return loss

        losses = []
        for _ in range(6):
            losses.append(step(torch.randint(11, (2, 9), device=device)))
            schedule.step()
        return step, [*losses, nn.utils.parameters_to_vector(model.parameters())]

    step, results = run(torch.compile(fullgraph=True))
    assert "3 replayed" in step.explain()
    assert_alike(results, run(lambda function: function)[1], tolerance)
    with raises("out of", IndexError):
        step(torch.full((2, 9), 11, device=device)).item()


def test_a_run_that_is_loaded_after_warming_up_resumes_bit_for_bit(tmp_path):
    def build():
        model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Dropout(0.1), nn.Linear(8, 1))
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

        @torch.compile(fullgraph=True)
        def step():
            optimizer.zero_grad()
            loss = model(torch.randn(16, 4)).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        for _ in range(4):
            step()
        return model, optimizer, step

    model, optimizer, step = build()
    step()
    torch.save([model.state_dict(), optimizer.state_dict(), torch.get_rng_state()], tmp_path / "a")
    uninterrupted = [step().item() for _ in range(5)]

    model, optimizer, step = build()
    weights, moments, random = torch.load(tmp_path / "a")
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)
    torch.set_rng_state(random)
    assert [step().item() for _ in range(5)] == uninterrupted
    assert "9 calls, 6 replayed, 1 plan(s)" in step.explain()
