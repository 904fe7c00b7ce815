"""What a compiled function can reach: all of it is guarded, and no more than that."""

import argparse
import array
import collections
import contextvars
import copy
import dataclasses
import enum
import functools
import io
import itertools
import logging
import operator
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from autograd_gpu.utils.data import DataLoader
from support.checks import no_gc, same
from support.compiling import assert_alike, replayed

op_by_op = functools.partial(torch.compile, fullgraph=True, backend="eager")
GAIN = 1


class Box:
    def __init__(self, value=1):
        self.value = value


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    mask: torch.Tensor | None = None

    def scaled(self):
        return self.x * GAIN


def set_gain(patch):
    return lambda: patch.setattr(sys.modules[__name__], "GAIN", 2)


HIDING_PLACES = []
hiding_place = HIDING_PLACES.append  # of a 1. Each returns how to read it, and how to make it 2.


@hiding_place
def thread_local(patch):
    local = threading.local()
    return lambda: getattr(local, "value", 1), lambda: setattr(local, "value", 2)


@hiding_place
def context_variable(patch):
    variable = contextvars.ContextVar("variable", default=1)
    return variable.get, lambda: variable.set(2)


@hiding_place
def event(patch):
    flag = threading.Event()
    return lambda: 1 + flag.is_set(), flag.set


@hiding_place
def weak_proxy(patch):
    box = Box()
    proxy = weakref.proxy(box)
    return lambda: proxy.value, lambda: setattr(box, "value", 2)


@hiding_place
def mapping_proxy(patch):
    values = {"key": 1}
    proxy = types.MappingProxyType(values)
    return lambda: proxy["key"], lambda: values.update(key=2)


@hiding_place
def dict_view(patch):
    values = {"key": 1}
    view = values.values()
    return lambda: sum(view), lambda: values.update(key=2)


@hiding_place
def typed_array(patch):
    values = array.array("i", [1])
    return lambda: values[0], lambda: values.__setitem__(0, 2)


@hiding_place
def subclass_of_float(patch):
    kind = type("Rate", (float,), {})
    box = Box(kind(1))
    return lambda: float(box.value), lambda: setattr(box, "value", kind(2))


@hiding_place
def swapped_class(patch):
    box, other = Box(), type("Other", (Box,), {"value": property(lambda self: 2)})
    return lambda: box.value, lambda: setattr(box, "__class__", other)


@hiding_place
def empty_slot(patch):
    box = type("Slotted", (), {"__slots__": ("value",)})()
    return lambda: getattr(box, "value", 1), lambda: setattr(box, "value", 2)


@hiding_place
def attribute_of_a_parameter(patch):
    weight = nn.Parameter(torch.ones(1))
    return lambda: getattr(weight, "_gain", 1), lambda: setattr(weight, "_gain", 2)


@hiding_place
def method_of_an_enum(patch):
    class Mode(enum.Enum):
        ONLY = 0

        def gain(self):
            return GAIN

    mode = Mode.ONLY
    return lambda: mode.gain(), set_gain(patch)


@hiding_place
def globals_by_name(patch):
    return lambda: globals()["GAIN"], set_gain(patch)


@hiding_place
def relative_import(patch):
    settings = types.ModuleType("project.settings")
    settings.value, scope = 1, {"__package__": "project"}
    patch.setitem(sys.modules, "project.settings", settings)
    exec("def read():\n from .settings import value\n return value", scope)
    return scope["read"], lambda: setattr(settings, "value", 2)


@hiding_place
def two_tensors_of_one_name(patch):
    first, second = (type("Twin", (), {"value": torch.ones(())}) for _ in range(2))
    return lambda: first.value * second.value, lambda: setattr(first, "value", torch.tensor(2.0))


@hiding_place
def patched_layer(patch):
    layer, one = nn.Identity(), torch.ones(())
    return lambda: layer(one), lambda: patch.setattr(nn.Identity, "forward", lambda self, x: x * 2)


@hiding_place
def group_of_an_optimizer(patch):
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1)
    box = Box(Box(Box(optimizer.param_groups[0])))  # so the walk meets the optimizer first

    def read():
        optimizer.zero_grad()
        return box.value.value.value["lr"]

    return read, lambda: optimizer.param_groups[0].update(lr=2)


@hiding_place
def group_by_a_key_in_a_variable(patch):
    optimizer, key = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1), "lr"
    return lambda: optimizer.param_groups[0][key], lambda: optimizer.param_groups[0].update(lr=2)


@hiding_place
def attribute_of_a_getter(patch):
    box, get = Box(), operator.attrgetter("value")
    return lambda: get(box), lambda: setattr(box, "value", 2)


@hiding_place
def default_of_a_subclass_of_parameter(patch):
    weight = type("Scaled", (nn.Parameter,), {"gain": 1})(torch.ones(1))
    return lambda: weight.gain, lambda: setattr(weight, "gain", 2)


@hiding_place
def getattr_on_the_result_of_a_call(patch):
    box, registry = Box(), types.ModuleType("registry")
    registry.get = lambda name: box
    patch.setitem(sys.modules, "registry", registry)
    scope = {"name": "value"}
    exec("import registry\ndef read(): return getattr(registry.get('box'), name)", scope)
    return scope["read"], lambda: setattr(box, "value", 2)


@hiding_place
def composite_operator(patch):
    library, one = torch.library.Library("reach", "FRAGMENT"), torch.ones(())
    library.define("gain(Tensor x) -> Tensor")
    library.impl("gain", lambda x: x * GAIN, "CompositeImplicitAutograd")
    patch.setattr(Box, "library", library, raising=False)
    return lambda: torch.ops.reach.gain(one), set_gain(patch)


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_a_change_is_seen_in(place, monkeypatch):
    read, change = place(monkeypatch)
    compiled, x = op_by_op(lambda x: x * read()), torch.ones(())
    for expected in (1, 2):
        assert [compiled(x).item() for _ in range(3)] == [expected] * 3
        same(replayed(compiled, x), expected)
        change()


@dataclasses.dataclass
class Progress:
    weight: torch.Tensor
    epoch: int


@pytest.mark.parametrize(
    "copied",
    [lambda state: dataclasses.replace(state), lambda state: copy.copy(state), copy.deepcopy],
)
def test_fields_that_are_only_copied(copied):
    state = Progress(torch.ones(()), 0)
    compiled = op_by_op(lambda: copied(state))
    for state.epoch in range(2):
        assert [compiled().epoch for _ in range(4)] == [state.epoch] * 4
        assert replayed(compiled).epoch == state.epoch


@pytest.mark.parametrize("copied", [dataclasses.replace, copy.copy, operator.attrgetter("x")])
def test_a_copy_of_a_batch_does_not_make_a_counter_matter(copied):
    state = Progress(torch.ones(()), 0)
    compiled = op_by_op(lambda batch: [copied(batch), batch.x][1] * state.weight)
    for state.epoch in range(4):
        compiled(Batch(torch.ones(())))
    assert "4 calls, 2 replayed" in compiled.explain()


def test_a_scalers_count_and_scale_need_no_new_plan(device):
    weight = torch.ones(2, device=device, requires_grad=True)
    optimizer, scaler = (
        torch.optim.SGD([weight], 1),
        torch.amp.GradScaler(device, growth_interval=3),
    )
    backward = op_by_op(lambda: scaler.scale(weight.sum()).backward())
    for _ in range(10):
        optimizer.zero_grad()
        backward()
        scaler.step(optimizer)
        scaler.update()
    same(weight, [-9, -9])
    assert "10 calls, 7 replayed, 1 plan(s)" in backward.explain()
    for use in (scaler.get_scale, scaler.state_dict, functools.partial(scaler.update, 2.0)):
        with pytest.raises(torch.compiler.CompileError, match="a GradScaler's scale"):
            op_by_op(use)()


def test_attributes_of_a_tensor_argument():
    compiled, x = op_by_op(lambda x: x * x.gain), torch.ones(())
    for x.gain in (1, 2):
        for x.unused in range(3):
            same(compiled(x), x.gain)
        same(replayed(compiled, x), x.gain)
    x.gain = torch.ones(())
    with pytest.raises(torch.compiler.CompileError, match="gain of a tensor argument"):
        compiled(x)


def test_batches_of_any_kind_share_a_plan_and_are_handed_on(monkeypatch):
    compiled = op_by_op(lambda batch, more: (batch.scaled() + more[0], batch, more))
    for gain in (1, 2):
        monkeypatch.setattr(sys.modules[__name__], "GAIN", gain)
        for value in range(4):
            batch, more = Batch(torch.tensor(value)), collections.OrderedDict({0: torch.tensor(1)})
            result = replayed(compiled, batch, more) if value > 1 else compiled(batch, more)
            assert result[0] == value * gain + 1 and result[1] is batch and result[2] is more


class Trainer:
    """Its attributes and methods have the names of those of tensors, modules and optimizers."""

    def __init__(self, compile):
        torch.manual_seed(0)
        self.args = argparse.Namespace(gain=2.0, epoch=0)
        self.model, self.logger = nn.Linear(2, 2), logging.getLogger("trainer")
        self.model.register_state_dict_pre_hook(lambda *_: None)
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.batches = itertools.cycle(DataLoader(torch.randn(8, 2), 4))
        self.file, self.history, self.step = io.StringIO(), [], 0
        self.update = compile(self.update)

    def update(self, x):
        self.model.train()
        self.optimizer.zero_grad()
        loss = self.model(x).exp().sum().log() * self.args.gain
        loss.backward()
        self.optimizer.step()
        self.logger.debug("updated")
        return loss

    def log(self, loss):
        self.history.append(loss)
        self.file.write(f"{self.step}: {loss}")

    def train(self, steps):
        for _ in range(steps):
            self.log(self.update(next(self.batches)))
            self.step += 1
            self.args.epoch += 1
        return self.history


@pytest.mark.parametrize("batches", [None, [torch.ones(4, 2)] * 2], ids=["iterator", "counters"])
def test_code_that_never_runs_is_no_obstacle(batches, monkeypatch):
    if batches:
        monkeypatch.setattr(sys.modules[__name__], "next", lambda _: batches[0], raising=False)
    ours, eager = Trainer(op_by_op), Trainer(lambda function: function)
    for trainer in (ours, eager):
        trainer.batches = None if batches else trainer.batches
        trainer.train(10)
        trainer.args.gain = 3.0
    assert_alike(ours.train(4), eager.train(4))
    assert "args.gain was 2.0 and is 3.0" in ours.update.explain()
    replayed(ours.update, torch.ones(4, 2))


def test_a_function_is_guarded_from_the_first_time_that_it_runs():
    never, box, switch = iter(()), Box(), Box(False)

    def unused():
        return next(never)

    def late(x):
        return x * box.value

    compiled = op_by_op(lambda x: late(x) if switch.value else unused and x * 1)
    for switch.value, box.value in [(False, 1), (True, 2), (True, 3), (False, 1)]:
        assert [compiled(torch.ones(())).item() for _ in range(4)] == [box.value] * 4
        same(replayed(compiled, torch.ones(())), box.value)


def test_a_cache_that_fills_during_the_first_calls():
    cache = {}

    def function(x):
        if len(x) not in cache:
            cache[len(x)] = torch.arange(len(x))
        return x + cache[len(x)]

    compiled = op_by_op(function)
    for size in [1, 2, 3, 3, 3]:
        compiled(torch.ones(size))
    same(replayed(compiled, torch.ones(3)), [1, 2, 3])


def test_numpy_scalars_are_plain_arguments():
    compiled = op_by_op(lambda x, gain: x * gain)
    for gain in (2, 3):
        assert [compiled(torch.ones(()), np.float32(gain)).item() for _ in range(3)] == [gain] * 3
    assert "6 calls, 2 replayed" in compiled.explain()


def test_no_model_optimizer_or_batch_is_kept_alive():
    @op_by_op
    def step(model, optimizer, batch):
        optimizer.zero_grad()
        model(batch.value).sum().backward()
        optimizer.step()

    with no_gc():
        model, batch = nn.Linear(2, 2), Box(torch.ones(2))
        optimizer, twin = torch.optim.SGD(model.parameters(), 0.1, 0.9), op_by_op(model)
        for _ in range(5):
            step(model, optimizer, batch)
            twin(batch.value)
        replayed(step, model, optimizer, batch)
        references = [weakref.ref(each) for each in (model, model.weight, optimizer, batch.value)]
        del model, optimizer, batch, twin
        assert [each() for each in references] == [None] * 4


def test_a_closure_for_lbfgs():
    def fit(compile):
        weight = torch.full((3,), 0.5, requires_grad=True)
        optimizer = torch.optim.LBFGS([weight], max_iter=8)

        @compile
        def closure():
            optimizer.zero_grad()
            loss = (weight - torch.arange(3)).pow(4).sum()
            loss.backward()
            return loss

        optimizer.step(closure)
        return weight, closure

    weight, closure = fit(op_by_op)
    assert_alike(weight, fit(lambda function: function)[0], 1e-3)
    replayed(closure)


def test_a_step_that_switches_back_to_training():
    layer, x = nn.Dropout(1.0), torch.ones(())
    compiled = torch.compile(lambda: layer.train()(x), backend="eager")
    compiled(), compiled()
    with pytest.warns(torch.compiler.CompileWarning, match="training was False"):
        for _ in range(4):
            layer.eval()
            same([compiled().item(), replayed(compiled).item()], [0, 0])


def test_numpy_arrays_are_constants(device):
    table = np.arange(6, dtype="f")

    def function(x):
        mask = torch.from_numpy(np.triu(np.ones((3, 3), "f")).T).to(x.device)
        return x * mask * torch.as_tensor(table[::2], device=x.device)

    compiled, x = op_by_op(function), torch.ones(3, 3, device=device, requires_grad=True)
    for _ in range(2):
        compiled(x), compiled(x)
        results = replayed(compiled, x), function(x)
        assert_alike(*[(each, torch.autograd.grad(each.sum(), x)) for each in results])
        table += 1
