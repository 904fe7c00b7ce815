"""Profiling and ``compile`` leave each other working."""

import copy

import pytest

import autograd_gpu as torch
from autograd_gpu._compiler import plan
from autograd_gpu._compiler.interpreter import Interpreter
from autograd_gpu.profiler import RecordScope, add_thread_local_callback, profile, record_function
from autograd_gpu.utils.checkpoint import checkpoint
from support.checks import raises, same
from support.compiling import WARM_UP, assert_alike, replayed
from support.profiling import Net, Trace, ancestors, named


def training_step(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    @record_function("loss")
    def loss_of(x):
        return model(x)

    def step(x):
        optimizer.zero_grad()
        with record_function("forward and backward"):
            (loss := loss_of(x)).backward()
        optimizer.step()
        return loss.detach()

    return step


def test_one_plan_serves_with_and_without_a_profiler(device):
    model, x = Net([device] * 2), torch.ones(2, 4, device=device)
    eager = training_step(copy.deepcopy(model))
    compiled = torch.compile(training_step(model), fullgraph=True)
    with profile(with_stack=True, record_shapes=True, profile_memory=True):
        for _ in range(WARM_UP):
            assert_alike(compiled(x), eager(x))
    for with_kernels in (False, True, False):
        assert_alike(replayed(compiled, x), eager(x))
        with profile(with_kernels=with_kernels, record_shapes=True) as result:
            loss = replayed(compiled, x)
        assert_alike(loss, eager(x))
        (whole,) = named(result.events(), "compiled step")
        kernels = [each for each in result.events() if each.scope is RecordScope.KERNEL]
        assert kernels == whole.cpu_children and (len(kernels) > 5) == with_kernels
        assert any([2, 4] in each.input_shapes for each in kernels) == with_kernels
        assert all((each.device_time_total > 0) == (device == "cuda") for each in [whole, *kernels])
        assert (whole.self_device_time_total > 0) == (device == "cuda" and not with_kernels)
    assert "1 plan(s)" in compiled.explain()


def test_a_compiled_module_has_its_place_and_an_arrow_to_its_backward(device, tmp_path):
    model, x = Net([device] * 2), torch.ones(2, 4, device=device)
    model.blocks[0] = torch.compile(model.blocks[0], fullgraph=True)
    with profile() as first:
        model(x).backward()
    assert named(first.events(), "tanh")[0].module == "blocks.0.act"
    for _ in range(WARM_UP):  # so one recording was watched, and the other is not
        model(x).backward()
    with profile() as result:
        model(x).backward()
    assert ancestors(named(result.events(), "compiled Block")[0]) == ["Net"]
    (backward,) = named(result.events(), "compiled the backward of Block")
    assert ancestors(backward) == ["Net", "DifferentiableGraph"] and backward.phase == "backward"
    result.export_chrome_trace(tmp_path / "trace.json")
    arrows = Trace(tmp_path / "trace.json").arrows["backward"]
    assert ("compiled Block", "DifferentiableGraph") in arrows


@pytest.fixture
def op_by_op(monkeypatch):
    monkeypatch.setattr(plan, "NativeRunner", Interpreter)


def test_a_checkpoint_compiles_while_it_is_watched(op_by_op):
    model, x = Net(), torch.ones(2, 4, requires_grad=True)
    (expected,) = torch.autograd.grad(model(x), x)
    compiled = torch.compile(lambda x: checkpoint(model, x, use_reentrant=False), fullgraph=True)
    with add_thread_local_callback(lambda record: None, needs_source=True):
        for _ in range(WARM_UP):
            compiled(x).backward()
    same(torch.autograd.grad(replayed(compiled, x), x)[0], expected, rtol=1e-5)


def test_only_a_callback_that_lists_kernels_gets_them(op_by_op):
    compiled, x, usual, kernels = torch.compile(lambda x: x.sin().cos()), torch.ones(2), [], []
    for _ in range(WARM_UP):
        compiled(x)
    with (
        add_thread_local_callback(lambda record: usual.append(record.name)),
        add_thread_local_callback(lambda record: kernels.append(record.name), scopes=["kernel"]),
    ):
        compiled(x)
    assert (usual, kernels) == (["compiled <lambda>"], ["sin", "cos"])


def test_a_kernel_that_fails_ends_its_range():
    compiled, table, log = torch.compile(torch.nn.functional.embedding), torch.ones(3, 2), []
    for _ in range(WARM_UP):
        compiled(torch.tensor([1]), table)
    watching = add_thread_local_callback(log.append, log.remove, scopes=list(RecordScope))
    with watching, pytest.raises(IndexError):
        compiled(torch.tensor([7]), table)
    assert not log


def test_the_search_for_nan_sees_inside_a_compiled_function(op_by_op):
    compiled = torch.compile(lambda x: x.log().sin(), fullgraph=True)
    for _ in range(WARM_UP):
        compiled(torch.ones(2))
    with raises("log gave the first NaN", FloatingPointError), torch.profiler.detect_nonfinite():
        compiled(-torch.ones(2))
    replayed(compiled, torch.ones(2))
