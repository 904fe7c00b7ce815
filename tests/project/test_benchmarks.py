"""The programs behind ``make bench`` and ``make kernel-report``. No real time is asserted."""

import json
import math
import re
import time

import numpy as np
import pytest

import autograd_gpu as torch
from profiling import bench, changes, kernel_times, plot, report, steps, workloads
from profiling.kernel_budgets import Case, Miss, Work, budgets, cases
from profiling.kernel_budgets.__main__ import main as kernel_report
from support.machine import run_python

TOY = ["--toy", "--rounds=2", "--seconds=0", "--pytorch=autograd_gpu"]


@pytest.mark.parametrize("name", bench.GPU_WORKLOADS)
@pytest.mark.cuda
def test_each_workload_trains_on_a_gpu(name):
    step = workloads.ALL_WORKLOADS[name](torch, "cuda", **workloads.TOY_SIZES[name])
    first, second = step().item(), step().item()
    assert second < first


def test_the_cpu_suite_merges_its_runs(tmp_path, capsys):
    path = tmp_path / "cpu.json"
    common = [*TOY, "--device=cpu", "--threads=1", "--contenders=eager", f"--json={path}"]
    for name in ("lstm", "chain"):
        assert bench.main([*common, "--workloads", name]) == 0
    rows = json.loads(path.read_text())["steps"]
    assert [(row["workload"], row["contender"]) for row in rows] == [
        (workload, name) for workload in ("lstm", "chain") for name in ("torch", "eager")
    ]
    assert rows[1]["range"][0] <= rows[1]["ratio"] <= rows[1]["range"][1]
    assert rows[1]["peak_mb"] > 10
    assert capsys.readouterr().out.count("| lstm ") == 4


def test_a_contender_that_fails_or_is_late_is_reported():
    broken = steps.Method("cpu", 1, 0, toy=True, pytorch="json")
    (row,) = steps.compare("chain", 1, ["torch"], broken)
    assert "ModuleNotFoundError" in row["problem"]
    late = steps.Method("cpu", 1, 0, toy=True, deadline=time.monotonic())
    assert steps.compare("chain", 1, ["eager"], late)[0]["problem"] == "out of time"


def test_a_contender_with_other_losses_or_more_threads_gets_no_time():
    losses = {"torch": [2.0, 1.0], "eager": [2.0, 1.00001], "compiled": [2.0, 1.01]}
    entries = {
        name: steps._Entry(None, {"losses": each}, [{"seconds": 1, "cores": 1.9}])
        for name, each in losses.items()
    }
    steps._check_losses(entries, 1e-4)
    assert [name for name, entry in entries.items() if entry.problem] == ["compiled"]
    assert "1.9 cores busy" in steps._figures(entries["eager"], None, 1, "cpu")["problem"]
    assert not steps.losses_agree([math.inf], [math.inf], 1e-4)


@pytest.mark.parametrize(
    ("ours", "agrees"),
    [([1.0001, -np.inf], True), ([1.1, -np.inf], False), ([np.nan, -np.inf], False), ([1], False)],
)
def test_kernel_results_are_compared(ours, agrees):
    found = kernel_times.difference([np.array(ours)], [np.array([1, -np.inf])], "float32")
    assert (found is None) == agrees


def made_up_case(build, **options):
    defaults = {"memory_bound": True, "miss": None, "conflict_free": False, "random": False}
    sizes = {"small": {"rows": 32}, "full": {"rows": 8192}, "max_launches": None}
    return Case("made_up", build, "float32", **defaults | sizes | options)


def two_passes(make, rows):
    x, y = make.normal(rows, 768), make.normal(rows, 768)
    return Work(lambda: x + y + y, [x, y])


def every_other_column(make, rows):
    x = make.normal(rows, 1536)[:, ::2]
    return Work(lambda: x.neg(), [x])


def in_float64(make, rows):
    x = make.normal(rows, 768, dtype=torch.float64)
    return Work(lambda: x * x[0, 0].item(), [x])


def no_kernel(make, rows):
    x = make.normal(rows, 768)
    return Work(lambda: x.T, [x])


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("case", "problems"),
    [
        (made_up_case(two_passes, max_launches=1), ["2.000 times the minimum", "2 kernels"]),
        (made_up_case(two_passes, small={"rows": 2}), ["no operand has 64 KB"]),
        (made_up_case(every_other_column), ["coalescing is 0.667", "go 16 at a time"]),
        (made_up_case(in_float64), ["float64 instructions", "host wait"]),
        (made_up_case(no_kernel), ["nothing was counted"]),
        (made_up_case(every_other_column, miss=Miss("", coalescing=0.6)), ["go 16 at a time"]),
        (made_up_case(two_passes, miss=Miss("", bytes=2)), []),
        (made_up_case(two_passes, miss=Miss("", bytes=1.9)), ["2.000 times", "declares a miss"]),
        (made_up_case(two_passes, memory_bound=False, miss=Miss("", wide=0)), ["declares a miss"]),
    ],
    ids=[
        "rereads",
        "too small",
        "strided",
        "float64",
        "no kernel",
        "one of two misses",
        "known miss",
        "worse miss",
        "stale miss",
    ],
)
def test_broken_budgets_are_noticed(case, problems):
    found = budgets.broken_budgets(case, budgets.count(case))
    assert len(found) == len(problems), found
    assert all(part in sentence for part, sentence in zip(problems, found, strict=True))


@pytest.mark.simulator
def test_a_thin_grid_is_noticed(monkeypatch):
    monkeypatch.setattr(budgets, "SM_COUNT", 10**6)
    case = made_up_case(two_passes, memory_bound=False)
    (problem,) = budgets.broken_budgets(case, budgets.count(case))
    assert "too few blocks" in problem


@pytest.mark.simulator
def test_the_kernel_report_prints_a_row_for_each_case(capsys):
    assert kernel_report(["pointwise.add.float32", "--arguments"]) == 0
    assert "| pointwise.add.float32 | 1       | 1.00  |" in capsys.readouterr().out


@pytest.mark.simulator
def test_the_kernel_report_shows_a_known_miss_with_its_reason(capsys, monkeypatch):
    case = made_up_case(two_passes, miss=Miss("it adds twice", bytes=2))
    monkeypatch.setattr(cases, "_declared", [*cases.all_cases(), case])
    assert kernel_report(["made_up"]) == 0
    printed = capsys.readouterr().out
    assert "| MISSED " in printed
    assert re.search(r"moves 2\.000 times the minimum of \d+ bytes\. Reason: it adds", printed)


@pytest.mark.cuda
def test_a_kernel_that_disagrees_or_raises_is_reported_and_not_timed():
    method = steps.Method("cuda", 1, 0, toy=True, pytorch="autograd_gpu")
    shifts = iter([0, 1, None])

    def shifted(make, rows):
        x, shift = make.normal(rows), next(shifts)
        return Work(lambda: x + shift, [x])

    rows = kernel_times.compare(made_up_case(shifted), ["torch", "eager"], method)
    assert ("us" in rows[0], "us" in rows[1]) == (True, False)
    assert "result 0 differs" in rows[1]["problem"]
    (row,) = kernel_times.compare(made_up_case(shifted), ["eager"], method)
    assert row["problem"].startswith("TypeError")


@pytest.mark.cuda
def test_a_backward_kernel_is_timed_compiled_too():
    method = steps.Method("cuda", 1, 0, toy=True, pytorch="autograd_gpu")
    (case,) = cases.all_cases(["gelu_backward"])
    rows = kernel_times.compare(case, ["torch", "torch.compile"], method)
    assert ["us" in row for row in rows] == [True, True], rows


@pytest.mark.cuda
def test_no_two_runs_of_a_series_share_memory():
    method, addresses = steps.Method("cuda", 1, 0, toy=True), []

    def build():
        x = torch.ones(64, device="cuda")

        def run():
            result = x + 1
            addresses.extend([x.data_ptr(), result.data_ptr()])
            return result

        return Work(run, [x])

    assert kernel_times._in_series(build, 512, method) > 0
    assert len(set(addresses[-4:])) == 4


def test_the_stored_results_keep_their_verdicts():
    stored = bench.RESULTS / "gpu_bench.json"
    texts = report.render(json.loads(stored.read_text())), stored.with_suffix(".md").read_text()
    shown, written = (re.findall(r"\d+%[ A-Za-z]*?(?= *\|)", text) for text in texts)
    assert len(written) > 100
    assert shown == written


PRINTS_WHAT_IT_COMPILES = """
import cudasim, multiprocessing
cudasim.install()
from autograd_gpu._backends.cuda.launcher import Kernel

def printing(kernel, device, load=Kernel._load):
    is_child = bool(multiprocessing.parent_process())
    print(f"{kernel.name} on {device} in a child: {is_child}")
    return load(kernel, device)

Kernel._load = printing
"""


@pytest.mark.simulator
@pytest.mark.two_gpus
def test_kernels_are_compiled_ahead_in_other_processes(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(PRINTS_WHAT_IT_COMPILES)
    code = (
        "from profiling.compile_ahead import Method, all_cases, compile_ahead; "
        "compile_ahead(all_cases(['.add.']), Method('cuda:1', 1, 0, toy=True))"
    )
    done = run_python("-c", code, paths=[tmp_path])
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("pointwise_add on 1 in a child: True") == 2


def test_a_gpu_report_is_judged_and_drawn(tmp_path):
    found = report.Report({"gpu": "A made-up card"}, tmp_path / "gpu.json")
    found.set("ceilings", {"copy_gb_per_second": 1000.0})
    found.add(
        "kernels",
        [
            {"case": "a.add.float32", "contender": "eager", "ratio": 1, "gb_per_second": 672}
            | {"us": 25.0, "series_us": 20.0, "series_gb_per_second": 840, "equal_copy_us": 19.0},
            {"case": "attention.b.bfloat16", "contender": "torch", "us": 50.0},
            {"case": "attention.b.bfloat16", "contender": "eager", "ratio": 1.1},
        ],
    )
    step = {"workload": "gpt2", "threads": 1}
    found.add("steps", [step | {"contender": "compiled", "ratio": 0.9}])
    found.add("steps", [step | {"contender": "compiled", "ratio": 0.7}])
    found.add("steps", [step | {"contender": "torch.compile", "problem": "out of time"}])
    text = report.render(json.loads((tmp_path / "gpu.json").read_text()))
    for part in ("84% MISSED", "95%", "1.10, 1.20 met", "50 us", "0.70, 0.77 met", ": out of time"):
        assert part in text
    assert plot.write(found.data, tmp_path / "gpu.png")
    assert (tmp_path / "gpu.png").read_bytes().startswith(b"\x89PNG")
    assert "steps" not in report.Report({"gpu": "Another"}, tmp_path / "gpu.json").data


def test_a_report_keeps_the_run_that_it_updates(tmp_path):
    path, machine = tmp_path / "gpu.json", {"gpu": "A made-up card"}
    for ratio in (1, 2):
        found = report.Report(machine, path)
        found.add("kernels", [{"case": "a", "contender": "eager", "ratio": ratio}])
    assert [each["kernels"][0]["ratio"] for each in (found.earlier, found.data)] == [1, 2]


def test_changes_since_the_stored_run_are_listed_worst_last():
    def run(card, ratios, step):
        kernels = [{"case": name, "contender": "eager", "ratio": at} for name, at in ratios.items()]
        kernels.append({"case": "theirs", "contender": "torch.compile", "ratio": ratios["slower"]})
        steps = [{"workload": "mlp", "threads": 1, "contender": "compiled"} | step]
        return {"machine": {"gpu": card}, "kernels": kernels, "steps": steps}

    before = run("A", {"faster": 1, "same": 1, "slower": 0.5}, {"ratio": 1, "range": [0.9, 1.4]})
    now = {"faster": 0.8, "same": 1.05, "slower": 1, "new": 3}
    noisy, apart = ({"ratio": 1.5, "range": [low, 1.6]} for low in (1.3, 1.45))

    def listed(after):
        return re.findall(r"\| (\w+),.*\| ([+-]\d+)%", changes.describe_changes(before, after))

    assert listed(run("A", now, noisy)) == [("faster", "-20"), ("slower", "+100")]
    assert listed(run("A", now, apart))[1] == ("mlp", "+50")
    assert changes.describe_changes(before, before).startswith("0 of 4 ratios")
    assert changes.describe_changes(before, run("B", now, apart)) == ""
    assert changes.describe_changes({}, before) == ""


def test_two_stored_runs_can_be_compared():
    path = bench.RESULTS / "gpu_bench.json"
    assert re.match(r"0 of \d{3} ", run_python("-m", "profiling.changes", path, path).stdout)
    assert "no file" in run_python("-m", "profiling.changes", path, "missing.json").stderr
