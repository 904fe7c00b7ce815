"""Each record says which module, line and phase it belongs to."""

import contextlib
import copy
import inspect
import threading
import weakref

import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from autograd_gpu.profiler import RecordScope, add_global_callback, add_thread_local_callback
from autograd_gpu.utils.checkpoint import checkpoint
from support.checks import no_gc, same
from support.profiling import Net, named


@contextlib.contextmanager
def recording(scopes=tuple(set(RecordScope) - {RecordScope.KERNEL}), **options):
    """The records, after checking that each thread's ranges nest."""
    records, stacks = [], {}

    def start(record):
        records.append(record)
        stacks.setdefault(record.thread_id, []).append(record)

    def end(record):
        assert stacks[threading.get_ident()].pop() is record

    with add_thread_local_callback(start, end, scopes=scopes, **options):
        yield records
    assert not any(stacks.values())


def module_names(run):
    with recording(scopes=[RecordScope.MODULE]) as records:
        run()
    return [record.name for record in records]


def next_line():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + 1}"


def test_a_callback_is_told_of_modules_only_if_it_lists_them():
    model, records = nn.Sequential(nn.Tanh()), []
    with add_thread_local_callback(records.append):
        model(torch.ones((), requires_grad=True)).backward()
    assert RecordScope.MODULE not in {each.scope for each in records}
    assert [each.module for each in records if each.name in ("tanh", "TanhBackward0")] == ["0"] * 2


def test_threads_that_share_a_record_function_each_end_their_own_range():
    shared, ended = torch.profiler.record_function("shared"), []
    has_entered, may_leave = threading.Event(), threading.Event()

    def overlap():
        with shared:
            has_entered.set()
            may_leave.wait()

    other = threading.Thread(target=overlap)
    with add_global_callback(None, lambda record: ended.append(record.thread_id)):
        with shared:
            other.start()
            has_entered.wait()
        may_leave.set()
        other.join()
    assert ended == [threading.get_ident(), other.ident]


def test_modules_are_named_by_their_paths_forward_and_backward(device):
    model, x = Net([device] * 2), torch.ones(2, 4, device=device)
    for _ in range(2):
        with recording() as records:
            model(x).backward()
        modules = [each for each in records if each.scope is RecordScope.MODULE]
        assert [each.name for each in modules if each.phase == "forward"] == [
            name or "Net" for name, module in model.named_modules() if name != "blocks"
        ]
        assert [each.name for each in modules if each.phase == "backward"] == [
            "Net",
            *(f"blocks.{at}{layer}" for at in (1, 0) for layer in ("", ".act", ".attn")),
        ]
        forwards = {each.sequence_nr: each for each in records if each.phase == "forward"}
        for node in records:
            if node.scope is RecordScope.BACKWARD_FUNCTION and node.sequence_nr >= 0:
                assert node.module == forwards[node.sequence_nr].module
        assert {each.module for each in named(records, "mm")} == {"blocks.0.attn", "blocks.1.attn"}
        assert [each.module for each in named(records, "AccumulateGrad")] == [
            f"blocks.{at}.attn" for at in (1, 1, 0, 0)
        ]


def test_names_follow_changes_to_the_model():
    shared, x = nn.ReLU(), torch.ones(1)
    model = nn.Sequential(nn.Sequential(shared), nn.Sequential(nn.Tanh(), shared))
    assert module_names(lambda: model(x)) == ["Sequential", "0", "0.0", "1", "1.0", "1.1"]
    del model[0]
    assert module_names(lambda: model(x)) == ["Sequential", "0", "0.0", "0.1"]
    assert module_names(lambda: model[0](x)) == ["0", "0.0", "0.1"]
    outer = nn.Sequential(model)
    assert module_names(lambda: outer(x)) == ["Sequential", "0", "0.0", "0.0.0", "0.0.1"]


def test_a_module_that_is_no_child_of_its_caller():
    class Borrower(nn.Module):
        def forward(self, x, other):
            return nn.Tanh()(other(x))

    class Parent(nn.Module):
        def __init__(self):
            super().__init__()
            self.user, self.act = Borrower(), nn.ReLU()

        def forward(self, x):
            return self.user(x, other=self.act)

    model = Parent()
    model.user.register_forward_hook(lambda module, args, output: output + 1)
    for _ in range(2):
        assert module_names(lambda: model(torch.ones(1))) == ["Parent", "user", "act", "user.Tanh"]
    with recording():
        same(model(torch.zeros(1)), [1])


def test_a_module_that_raises_leaves_no_name_behind():
    with recording() as records:
        with pytest.raises(RuntimeError):
            Net()(torch.ones(5))
        torch.ones(1).sin()
    assert records[-1].module is None


def test_watching_keeps_nothing_alive_and_stores_nothing_on_modules():
    with no_gc():
        model = Net()
        before = copy.copy(vars(model.blocks[0]))
        with recording(needs_source=True) as records, torch.profiler.profile() as profile:
            loss = model(torch.ones(2, 4))
            loss.backward(retain_graph=True)
        assert vars(model.blocks[0]) == before
        alive = [weakref.ref(each) for each in (model, model.blocks[0], loss, loss.grad_fn)]
        del model, loss, before
        assert not any(each() is not None for each in alive)
        assert records and profile.events()


class Twice(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x + x)
    backward = staticmethod(lambda ctx, grad: grad + grad)


def write_to_a_view(x):
    y = x.clone()
    y[0].mul_(2)
    return y


@pytest.mark.parametrize("op", [torch.sin, torch.Tensor.t, Twice.apply, nn.Softmax(0)])
def test_a_node_has_the_line_of_its_forward(device, op):
    x = torch.ones(2, 2, device=device, requires_grad=True)
    with recording(needs_source=True, scopes=[RecordScope.BACKWARD_FUNCTION]) as nodes:
        line = next_line()
        y = op(x)
        y.backward(torch.ones_like(y))
    assert nodes[0].source == line


def test_the_nodes_of_a_write_to_a_view_have_their_module():
    layer = nn.Identity()
    layer.forward = write_to_a_view
    with recording(scopes=[RecordScope.BACKWARD_FUNCTION]) as nodes:
        layer(torch.ones(2, 2, requires_grad=True)).backward(torch.ones(2, 2))
    assert named(nodes, "CopySlices") and {each.module for each in nodes} == {"Identity"}


def test_a_graph_made_unwatched_has_no_origin():
    loss, one = Net()(torch.ones(2, 4)), torch.ones(())
    with recording(needs_source=True) as records:
        loss.backward(one)
    assert {(each.module, each.source, each.phase) for each in records} == {
        (None, None, "backward")
    }


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_recomputation_has_a_range_and_its_modules_names(device, use_reentrant):
    class Saving(Net):
        def forward(self, x):
            return checkpoint(
                lambda x: self.blocks[1](x).sin(), x, use_reentrant=use_reentrant
            ).sum()

    model, x = Saving([device] * 2), torch.ones(2, 4, device=device, requires_grad=True)
    with recording() as records:
        model(x).backward()
    again = [each for each in records if each.phase == "recomputation"]
    assert again[0].name == "checkpoint recomputation"
    assert [each.module for each in named(again, "tanh") + named(again, "sin")] == [
        "blocks.1.act",
        "Saving",
    ]
    assert named(records, "TanhBackward0")[0].module == "blocks.1.act"


def test_record_function_decorates_recurses_and_passes_its_argument():
    @torch.profiler.record_function("countdown", "lr=3")
    def countdown(n):
        """Its docstring."""
        return countdown(n - 1) if n else 1 / 0

    with recording(needs_inputs=True) as records, pytest.raises(ZeroDivisionError):
        countdown(2)
    assert [(each.name, each.inputs) for each in records] == [("countdown", ("lr=3",))] * 3
    assert countdown.__doc__ == "Its docstring."
    with pytest.raises(TypeError, match="needs a name"):
        torch.profiler.record_function(countdown)


def test_an_interrupt_in_a_callback_ends_the_ranges_that_have_started():
    log = []

    def interrupt(record):
        raise KeyboardInterrupt

    with (
        add_global_callback(lambda _: log.append("start"), lambda _: log.append("end")),
        add_global_callback(interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        torch.ones(1)
    assert log == ["start", "end"] and torch.is_grad_enabled()


def test_callbacks_come_and_go_while_other_threads_train(device):
    stop, logs, errors = threading.Event(), [], []

    def train():
        model, x = Net([device]), torch.ones(2, 4, device=device)
        try:
            while not stop.is_set():
                model(x).backward()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=train) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(20):
            started, ended, seen = [], [], threading.Event()
            logs.append((started, ended))
            with (
                torch.profiler.profile(),
                add_global_callback(started.append, ended.append),
                add_global_callback(lambda record, seen=seen: seen.set()),
            ):
                assert seen.wait(60)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert not errors
    assert all({*started} == {*ended} and len(started) == len(ended) for started, ended in logs)
