"""The real NVTX calls, as a profiler would receive them."""

import pytest

import autograd_gpu as torch
from autograd_gpu._core.record import current_callbacks
from autograd_gpu.profiler._nvtx import COLORS, USER_COLOR
from autograd_gpu.profiler._nvtx_names import MOST_NAMES
from support.machine import run_script
from support.profiling import NvtxLog, named

ON_GPUS = """
    import threading
    import autograd_gpu as torch
    from support.profiling import Net

    class Fails(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: 1 / 0)

    class Failing(torch.nn.Module):
        def forward(self, x):
            return Fails.apply(x)

    x = torch.ones(4, device="cuda:0", requires_grad=True)
    far = f"cuda:{torch.cuda.device_count() - 1}"
    x.cos()
    with torch.profiler.emit_nvtx():
        with torch.profiler.record_function("step"):
            x.sin().to(far).neg().cpu().exp().sum().backward()
        for attempt in (lambda: Failing()(x).sum().backward(), lambda: x + x[:3]):
            try:
                attempt()
            except (ZeroDivisionError, RuntimeError):
                pass
    with torch.profiler.emit_nvtx(enabled=False):
        x.cos()
    model, batch = Net(["cuda:0", far]), torch.ones(2, 4)
    with torch.autograd.profiler.emit_nvtx(), torch.cuda.profiler.profile():
        model(batch).backward()
    names = {thread.name: thread.ident for thread in threading.enumerate()}
    print(names["MainThread"], names["autograd-cuda:0"], names[f"autograd-{far}"])
"""


@pytest.fixture(scope="module")
def on_gpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvtx")
    log = NvtxLog(folder)
    threads = run_script(folder, ON_GPUS, gpu=True, env=log.env).split()
    return log.ranges(), *threads


@pytest.mark.cuda
def test_ranges_are_balanced_on_each_thread_and_pair_forward_with_backward(on_gpus):
    ranges, main, near, far = on_gpus
    assert not named(ranges, "cos")
    for op, node, thread in [
        ("sin", "SinBackward0", near),
        ("neg", "NegBackward0", far),
        ("exp", "ExpBackward0", main),
        ("Fails", "FailsBackward", near),
    ]:
        (forward,), (backward,) = named(ranges, op), named(ranges, node)
        assert (forward.thread, backward.thread) == (main, thread)
        assert forward.payload == backward.payload >= 0
    assert named(ranges, "sin")[0].inside == ["step"]
    assert named(ranges, "sin_backward_input")[0].inside == ["SinBackward0"]
    assert named(ranges, "FailsBackward")[0].inside == ["Failing"]


@pytest.mark.cuda
def test_backward_ranges_name_their_modules_on_each_devices_worker(on_gpus):
    ranges, main, *workers = on_gpus
    for block, worker in enumerate(workers):
        for op, node, layer in [
            ("addmm", "AddmmBackward0", "attn"),
            ("tanh", "TanhBackward0", "act"),
        ]:
            path = ["Net", f"blocks.{block}", f"blocks.{block}.{layer}"]
            (forward,) = [each for each in named(ranges, op) if each.inside == path]
            (backward,) = [each for each in named(ranges, node) if each.inside == path]
            assert (forward.thread, backward.thread) == (main, worker)
            assert forward.payload == backward.payload >= 0
            assert (forward.color, backward.color) == (COLORS["forward"], COLORS["backward"])
        assert [each.thread for each in named(ranges, f"blocks.{block}.act")] == [main, worker]


ON_THE_CPU = f"""
    import autograd_gpu as torch
    from autograd_gpu.cuda import nvtx
    from autograd_gpu.profiler import emit_nvtx, record_function

    x = torch.ones(2, 3, requires_grad=True)
    with emit_nvtx(record_shapes=True, with_stack=True):
        y = x.sin()
        y.sum().backward()
    optimizer, compiled = torch.optim.SGD([x]), torch.compile(lambda x: x.cos())
    with emit_nvtx(), emit_nvtx():
        torch.utils.checkpoint.checkpoint(torch.exp, x, use_reentrant=False).sum().backward()
        optimizer.step()
        for _ in range(4):
            compiled(x.detach())
        with record_function("50% {{}} \\\\0\\\\n\\\\ud800 é"):
            pass
    layers = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Sigmoid())
    for name in ("first", "again", "in company"):
        other = torch.profiler.profile() if name == "in company" else emit_nvtx()
        with other, emit_nvtx(), record_function(name):
            layers(x).mean().backward()
        layers.zero_grad()
    with emit_nvtx(record_shapes=True):
        for size in range(1, 2 * {MOST_NAMES} + 99):
            with record_function(f"batch {{size}}"), nvtx.range("item {{}}", size):
                torch.empty(size).neg()
        for letter in range(2 * {MOST_NAMES} + 99):
            with record_function(chr(0x4E00 + letter)):
                pass
        x.tanh()
    print(nvtx.range_push("{{outer}}"), nvtx.range_push("inner"))
    print(nvtx.range_pop(), nvtx.range_pop(), nvtx.range_pop())
    nvtx.mark("now")
    nvtx.range_end(nvtx.range_start("loose"))
""".replace("\\\\", "\\")


@pytest.fixture(scope="module")
def on_the_cpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvtx")
    log = NvtxLog(folder)
    printed = run_script(folder, ON_THE_CPU, env=log.env | {"PYTHONUTF8": "1"})
    return log, log.ranges(), printed


def test_names_carry_shapes_and_the_forwards_line_on_request(on_the_cpu):
    _, ranges, _ = on_the_cpu
    (forward,) = named(ranges, "sin [[2, 3]] at script.py:8")
    (backward,) = named(ranges, "SinBackward0 [[2, 3]] at script.py:8")
    assert forward.payload == backward.payload >= 0


def test_each_phase_has_a_range_and_a_colour(on_the_cpu):
    _, ranges, _ = on_the_cpu
    forward, again = named(ranges, "exp")  # only these two, although emit_nvtx is nested
    assert (forward.color, again.color) == (COLORS["forward"], COLORS["recomputation"])
    assert again.inside == ["ExpBackward0", "checkpoint recomputation"]
    assert named(ranges, "Optimizer.step#SGD.step")[0].color == COLORS["optimizer"]
    assert named(ranges, "compiled <lambda>")[0].color == COLORS["compiled"]
    assert named(ranges, "50% {} \\x00\\n\\ud800 é")[0].color == USER_COLOR


def test_ranges_are_the_same_the_first_time_later_and_beside_another_callback(on_the_cpu):
    _, ranges, _ = on_the_cpu
    runs = []
    for name in ("first", "again", "in company"):
        own = [each for each in ranges if each.inside[:1] == [name]]
        zero = named(own, "transpose")[0].payload
        runs.append([(r.name, r.inside[1:], r.color, max(r.payload - zero, -1)) for r in own])
    assert runs[0] == runs[1] == runs[2]
    assert ("SigmoidBackward0", ["Sequential", "1"], COLORS["backward"], 2) in runs[0]


def test_registered_strings_stay_bounded_and_ops_keep_their_names(on_the_cpu):
    log, ranges, _ = on_the_cpu
    count = {
        domain: sum(line[0] == "register" for line in log.lines(domain))
        for domain in ("autograd_gpu", "")
    }
    assert count["autograd_gpu"] <= 3 * MOST_NAMES + 50 and count[""] <= MOST_NAMES + 10
    assert named(ranges, "batch 7") and named(ranges, "neg [[7]]") and named(ranges, "tanh")
    assert named(ranges, "batch #")[-1].payload == 2 * MOST_NAMES + 98
    assert named(ranges, "(too many names)")


def test_ranges_and_marks_of_ones_own(on_the_cpu):
    log, _, printed = on_the_cpu
    assert printed.split() == ["0", "1", "1", "0", "-1"]
    ranges = log.ranges("")
    assert ranges[0].name == "item 1" and ranges[-1].inside == ["{outer}"]
    calls = [(action, name) for action, _, name, *_ in log.lines("") if action != "register"]
    assert calls[-3:] == [("mark", "now"), ("start", "loose"), ("end", "")]


def test_without_a_tool_nothing_is_watched():
    @torch.cuda.nvtx.range("twice")
    def twice(x):
        torch.cuda.nvtx.mark("here")
        torch.cuda.nvtx.range_end(torch.cuda.nvtx.range_start("loose"))
        return x * 2

    with torch.profiler.emit_nvtx():
        assert not current_callbacks()
        assert twice(twice(1)) == 4
