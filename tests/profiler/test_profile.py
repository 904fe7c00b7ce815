"""``profile``: its events, tables and schedule."""

import os

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu import nn
from autograd_gpu._core.record import current_callbacks
from autograd_gpu.nn import functional as F
from autograd_gpu.profiler import ProfilerActivity, RecordScope, profile, record_function, schedule
from support.checks import raises, same
from support.profiling import Net, ancestors, named


def profiled(device="cpu", **options):
    model, x = Net([device] * 2), torch.ones(2, 4, device=device)
    with profile(**options) as result, record_function("step"):
        model(x).backward()
    return result


def test_events_form_a_tree_whose_times_add_up(device):
    events = profiled(device).events()
    assert ancestors(named(events, "tanh")[1]) == ["step", "Net", "blocks.1", "blocks.1.act"]
    assert ancestors(named(events, "AddmmBackward0")[-1])[-2:] == ["blocks.0", "blocks.0.attn"]
    assert [each.time_range.start for each in events] == sorted(e.time_range.start for e in events)
    roots = [each for each in events if each.cpu_parent is None]
    assert events.self_cpu_time_total == pytest.approx(sum(each.cpu_time_total for each in roots))
    total = events.total_average()
    assert total.device_time_total == pytest.approx(sum(each.device_time_total for each in roots))
    assert (total.device_time_total > 0) == (device == "cuda") and total.count == len(events)
    assert len({each.thread for each in events}) == (2 if device == "cuda" else 1)


@pytest.mark.parametrize("options", [{}, {"record_shapes": True, "profile_memory": True}])
def test_profiling_changes_no_gradient(device, options):
    def gradients():
        x = torch.linspace(-1, 1, 6, device=device).view(2, 3).requires_grad_()
        bias = torch.ones(3, device=device, requires_grad=True)
        shared = (x * bias).tanh()
        (shared * shared + 2 / shared.exp() - (shared @ x.t()).sum()).sum().backward()
        return torch.cat([x.grad.flatten(), bias.grad])

    expected = gradients()
    with profile(**options) as result:
        same(gradients(), expected, rtol=1e-6)
    nodes = [each.name for each in result.events() if each.scope is RecordScope.BACKWARD_FUNCTION]
    assert [nodes.count(f"{name}Backward0") for name in ("Mul", "Tanh", "Mm")] == [2, 1, 1]
    assert nodes.count("AccumulateGrad") == 2


def test_a_weight_that_is_used_many_times_gets_its_whole_gradient():
    def gradient():
        weight, state = torch.eye(256, requires_grad=True), torch.ones(2, 256)
        for _ in range(4):
            state = F.linear(state, weight).tanh() + state @ weight
        return torch.autograd.grad(state.sum(), weight)[0]

    expected = gradient()
    with profile() as result:
        same(gradient(), expected, rtol=1e-5)
    assert len(named(result.events(), "MmBackward0")) == 8


def test_errors_of_backward_survive_profiling(device):
    y = torch.ones(2, device=device, requires_grad=True).exp()
    with profile(), raises("modified by an inplace operation"):
        y.add_(1).sum().backward()


@pytest.mark.simulator
def test_device_time_costs_no_wait_until_the_end():
    model, x = Net(["cuda"] * 2), torch.ones(2, 4, device="cuda")
    with cudasim.profile() as plain:
        model(x).backward()
    model.zero_grad()
    with profile(profile_memory=True, with_flops=True) as result, cudasim.profile() as watched:
        model(x).backward()
    assert (watched.host_syncs, watched.launches) == (0, plain.launches)
    timed = {each.name for each in result.events() if each.device_range}
    assert {"addmm", "mm", "tanh"} <= timed and not {"transpose", "Net", "MulBackward0"} & timed


@pytest.mark.cuda
def test_a_custom_functions_own_kernels_are_timed():
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: torch.from_cupy(x.detach().cupy() * 2))
        backward = staticmethod(lambda ctx, grad: torch.from_cupy(grad.cupy() * 2))

    x = torch.ones(4, device="cuda", requires_grad=True)
    with profile() as result:
        Doubled.apply(x).backward(x.detach())
    for name in ("Doubled", "DoubledBackward"):
        assert named(result.events(), name)[0].self_device_time_total > 0


@pytest.mark.cuda
def test_a_capture_goes_untimed_and_its_replay_is_timed():
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with profile() as result:
        with torch.cuda.graph(graph):
            y = x * 2
        graph.replay()
    same(y, [2] * 4)
    assert named(result.events(), "mul")[0].device_range is None
    assert named(result.events(), "CUDAGraph.replay")[0].device_time_total > 0


@pytest.mark.cuda
def test_activities_choose_the_columns():
    on_host = profiled("cuda", activities=[ProfilerActivity.CPU]).key_averages().table()
    on_device = profiled("cuda", activities=[ProfilerActivity.CUDA]).key_averages().table()
    assert "CUDA" not in on_host and "CPU" not in on_device and "Self CUDA" in on_device
    assert torch.profiler.supported_activities() == set(ProfilerActivity)


def test_flops():
    def leaf(*shape):
        return torch.ones(shape, requires_grad=True)

    with profile(with_flops=True) as result:
        F.linear(leaf(2, 3), leaf(5, 3), leaf(5)).sum().backward()
        (leaf(7, 2, 3) @ leaf(7, 3, 5)).sum().backward()
        F.conv2d(leaf(2, 4, 6, 6), leaf(8, 2, 3, 3), groups=2).sum().backward()
        F.scaled_dot_product_attention(leaf(2, 3, 5, 8), *[leaf(2, 3, 7, 8)] * 2).sum().backward()
    product, convolution, scores = 2 * 2 * 3 * 5, 2 * (2 * 8 * 4 * 4) * 18, 2 * (2 * 3 * 5 * 7) * 8
    assert {row.key: row.flops for row in result.key_averages() if row.flops} == {
        "addmm": product,
        "mm": 2 * product,
        "bmm": 3 * 7 * product,
        "convolution": convolution,
        "convolution_backward_input": convolution,
        "convolution_backward_weight": convolution,
        "attention": 2 * scores,
        "attention_backward": 5 * scores,
    }


def test_memory(device):
    x, size = torch.ones(1 << 14, device=device), 4 << 14
    with profile(profile_memory=True) as result:
        with record_function("keeps one"):
            y = x.sin().cos()
            y.view(2, -1).add_(1)
            x.add_(1)
        with record_function("frees it"):
            del y
    kind = "cpu" if device == "cpu" else "device"
    gained = {each.name: getattr(each, f"{kind}_memory_usage") for each in result.events()}
    guard = 0 if device == "cpu" else 1024  # the simulator's
    expected = {
        "keeps one": size,
        "sin": size,
        "cos": size,
        "view": 0,
        "add_": 0,
        "frees it": -size,
    }
    assert gained == pytest.approx(expected, abs=guard)
    own = getattr(named(result.events(), "keeps one")[0], f"self_{kind}_memory_usage")
    assert own == pytest.approx(-size, abs=guard)
    assert "KiB" in result.key_averages().table()


def test_rows_by_op_shape_and_line():
    with profile(record_shapes=True, with_stack=True) as result:
        for size in (2, 3, 3):
            torch.cat([torch.ones(size), torch.ones(1)]).sin()
        torch.ones(3).sin()

    def counts(*grouping):
        return sorted(row.count for row in named(result.key_averages(*grouping), "sin"))

    assert (counts(), counts(True), counts(False, 1), counts(True, 1)) == (
        [4],
        [2, 2],
        [1, 3],
        [1, 1, 2],
    )
    assert named(result.events(), "cat")[0].input_shapes == [[[2], [1]], []]
    text = result.key_averages(True, 1).table(sort_by="count", header="Mine")
    assert text.startswith("Mine\nName") and "[[4]]" in text and " test_profile.py:" in text


def test_rows_by_module(device):
    result = profiled(device, with_flops=True)
    rows = {row.key: row for row in result.key_averages(group_by_module=True)}
    assert list(rows)[:4] == ["Net", "blocks.0", "blocks.0.attn", "blocks.0.act"]
    assert [rows[name].flops for name in ("blocks.0.attn", "blocks.1", "Net")] == [128, 192, 320]
    assert rows["blocks.1"].count == 1
    parts = [rows[f"blocks.1.{name}"].cpu_time_total for name in ("attn", "act")]
    whole = rows["blocks.1"]
    assert whole.cpu_time_total == pytest.approx(whole.self_cpu_time_total + sum(parts))
    assert 0 < whole.backward_cpu_time_total < whole.cpu_time_total
    assert (whole.backward_device_time_total > 0) == (device == "cuda")
    total = rows["Net"].cpu_time_total + rows["(no module)"].cpu_time_total
    assert total == pytest.approx(result.events().self_cpu_time_total)
    assert total == pytest.approx(result.key_averages().self_cpu_time_total)
    assert "CPU bwd" in result.key_averages(group_by_module=True).table()


def test_two_models_keep_their_rows_apart():
    first, second = Net(), nn.Sequential(nn.Tanh())
    with profile(with_modules=False) as result:
        second(first(torch.ones(2, 4)))
    assert not named(result.events(), "Net")
    assert {"Net.blocks.0", "Sequential.0"} <= {
        r.key for r in result.key_averages(group_by_module=True)
    }


def test_tables_sort_cut_and_keep_names_plain():
    with profile() as result:
        for name in ["a\nb\x1b[31m {0} %s", "幅広", "x" * 80, "x" * 80]:
            with record_function(name):
                torch.ones(1)
    lines = result.key_averages().table("count", 2, max_name_column_width=9).splitlines()
    assert [line.split()[0] for line in lines[2:4]] == ["full", "xxxxxx..."]
    assert lines[4] == "... and 2 more"
    lines = result.events().table(row_limit=-1, top_level_events_only=True).splitlines()
    assert len(lines) == 7 and lines[2].startswith("a\\nb\\x1b[31m {0} %s ")
    assert len(lines[3]) == len(lines[2]) - 2
    assert result.key_averages().table("self_cuda_time_total")
    with profile() as nothing:
        pass
    assert nothing.key_averages().table() == "No events were recorded."


@pytest.mark.parametrize("acc_events", [False, True])
def test_a_schedule_records_only_its_active_steps(acc_events):
    cycles, watched = [], []
    with profile(
        schedule=schedule(skip_first=1, wait=1, warmup=1, active=2, repeat=2),
        on_trace_ready=lambda result: cycles.append([each.name for each in result.events()]),
        acc_events=acc_events,
    ) as result:
        for step in range(11):
            watched.append(len(current_callbacks()))
            with record_function(f"work {step}"):
                pass
            result.step()
    first, second = (
        [name for step in steps for name in (f"ProfilerStep#{step}", f"work {step}")]
        for steps in ((3, 4), (7, 8))
    )
    assert cycles == [first, first * acc_events + second]
    assert watched == [0, 0, 1, 1, 1, 0, 1, 1, 1, 0, 0]
    assert named(result.key_averages(), "ProfilerStep*")[0].count == 2 + 2 * acc_events


def test_a_cycle_that_is_cut_short_is_still_saved(tmp_path):
    save = torch.profiler.tensorboard_trace_handler(tmp_path / "new", "me", use_gzip=True)
    with (
        pytest.raises(ZeroDivisionError),
        profile(schedule=schedule(wait=0, warmup=0, active=9), on_trace_ready=save),
    ):
        torch.ones(1).item() / 0
    assert len(list(tmp_path.glob("new/me.*.pt.trace.json.gz"))) == 1 and not current_callbacks()


def test_the_older_interface():
    from autograd_gpu.autograd.profiler import profile, record_function

    with profile(record_shapes=True) as result, record_function("mine"):
        torch.ones(1)
    assert [each.name for each in result.function_events] == ["mine", "full"]
    assert "mine" in result.table(row_limit=1)
    assert str(result) == result.table()
    assert str(result.key_averages()) == result.key_averages().table()
    whole = result.function_events[0].cpu_time_total
    assert result.self_cpu_time_total == pytest.approx(whole)
    assert result.total_average().cpu_time_total == pytest.approx(whole)
    with profile(enabled=False) as result:
        torch.ones(1)
    assert not result.events()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_collects_nothing():
    with profile():
        if not (child := os.fork()):
            os._exit(len(current_callbacks()))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("grouping", ["group_by_input_shape", "group_by_stack_n"])
def test_grouping_by_what_was_not_recorded_warns_and_still_gives_the_rows(grouping):
    result = profiled()
    with pytest.warns(UserWarning, match=f"{grouping} has no effect") as caught:
        rows = result.key_averages(**{grouping: 1})
    assert caught[0].filename == __file__ and str(rows) == str(result.key_averages())


def test_stacks_for_a_flame_graph(tmp_path):
    def inner():
        with record_function("a;b\n"):
            return torch.ones(64, 64, requires_grad=True).sin()

    with profile(with_stack=True) as result:
        inner().sum().backward()
    result.export_stacks(tmp_path / "stacks")
    lines = [each.rpartition(" ") for each in (tmp_path / "stacks").read_text().splitlines()]
    stacks = {text.split(";")[-1]: (text.split(";")[:-1], int(time)) for text, _, time in lines}
    (sin,) = named(result.events(), "sin")
    assert stacks["sin"] == (sin.stack[::-1], round(sin.self_cpu_time_total))
    assert stacks["SinBackward0"][0] == stacks["sin"][0] and "a,b\\n" in stacks


def test_the_wait_for_each_batch_is_a_range():
    loader = torch.utils.data.DataLoader(torch.ones(4, 2), batch_size=2)
    with profile() as result:
        assert len(list(loader)) == 2
    *batches, end = named(result.events(), "enumerate(DataLoader)")
    assert [bool(each.cpu_children) for each in (*batches, end)] == [True, True, False]


def test_misuse_is_explained():
    result = profiled()
    for phrase, attempt in {
        "with_stack=True": lambda: result.export_stacks("unused"),
        "metric must be": lambda: result.export_stacks("unused", "cpu_time_total"),
        "cannot be combined": lambda: result.key_averages(True, group_by_module=True),
        "cannot sort by 'time'": lambda: result.key_averages().table("time"),
        "activities must list": lambda: profile(activities=["cpu"]),
        "active must be at least 1": lambda: schedule(wait=1, warmup=1, active=0),
    }.items():
        with raises(phrase, ValueError):
            attempt()
    with raises("needs single events", TypeError):
        result.key_averages().export_chrome_trace("unused")
    with raises("must return a ProfilerAction", TypeError):
        profile(schedule=lambda step: True).start()
    with profile() as running:
        with raises("still recording"):
            running.events()
        with raises("running already"):
            running.start()
    assert not current_callbacks()
