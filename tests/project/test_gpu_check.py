"""``make gpu-check``: its report, and how each stage gets past a kernel's fault."""

import json
import os
import re

import pytest

from profiling import bench, gpu_check, kernel_times, processes, sanitizers
from support.machine import ROOT, run_python

OVERRUN = """
import cupy

def overrun():
    source = 'extern "C" __global__ void overrun(int* to) { to[1 << 30] = 0; }'
    cupy.RawKernel(source, "overrun")((1,), (1,), (cupy.empty(1, "i"),))
    cupy.cuda.Device().synchronize()
"""
HANG = "faulthandler.dump_traceback_later(0.1, exit=True) or time.sleep(600)"  # with less patience
# Three more cases, in each process that starts. The second evaluates FAILURE.
CASES = f"""
import cudasim, faulthandler, multiprocessing, os, time
cudasim.install()
{OVERRUN}
from profiling.kernel_budgets import Work, case

def declare(name, first):
    def build(make):
        x = make.normal(8)
        return Work(lambda: (first(), x + x)[1], [x])
    build.__module__, build.__name__ = "trial", name
    case(small={{}}, full={{}}, dtypes=["float32"])(build)

declare("before", int), declare("faulty", lambda: FAILURE), declare("later", int)
os.cpu_count = lambda: 1
"""


@pytest.fixture
def hardware(tmp_path, monkeypatch):
    """Child processes get the simulator, where a fault lasts, and a sanitizer that finds none."""
    (tmp_path / "sitecustomize.py").write_text("import cudasim\ncudasim.install()\n")
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text('#!/bin/sh\necho "$1 $2"; shift 4; exec "$@"\n')
    sanitizer.chmod(0o755)
    monkeypatch.setenv("CUDASIM_STICKY_FAULTS", "1")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    folders = tmp_path, ROOT, ROOT / "tests"
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders)), prepend=os.pathsep)
    return tmp_path


@pytest.mark.simulator
def test_it_writes_its_report(hardware, tmp_path):
    report = tmp_path / "report.json"
    (tmp_path / "report_bench.json").write_text('{"machine"')  # as a killed run leaves it
    options = [
        *("--report", report, "--tests", "tests/autograd/test_unused_inputs.py", "--workers=0"),
        *("--kernels", "pointwise.add.float32"),
        "--bench=--toy --workloads chain --rounds 1 --seconds 0 --pytorch autograd_gpu",
    ]
    done = run_python("-m", "profiling.gpu_check", *options)
    found = json.loads(report.read_text())
    assert (done.returncode, found["ok"]) == (0, True), found
    assert found["machine"]["gpus"][0] == "Simulated GPU"
    assert (found["tests"]["passed"], found["tests"]["failed"]) == (3, {})
    assert (found["racecheck"]["cases"], found["racecheck"]["failed"]) == (1, {})
    assert found["racecheck"]["output"].splitlines() == [
        "--tool racecheck",
        "Starting the case pointwise.add.float32",
        "All cases ran",
    ]
    # Each contender ran and agreed, and none of the simulator's times is kept or shown.
    timed = found["benchmarks"]
    assert timed["steps"] == [
        {"workload": "chain", "threads": 1, "contender": name}
        for name in ("torch", "eager", "compiled", "torch.compile")
    ]
    assert timed["kernels"] == [
        {"case": "pointwise.add.float32", "contender": name}
        for name in ("torch", "eager", "torch.compile")
    ]
    assert "ceilings" not in timed
    assert not re.search(r"\d (us|ms)\b|GB/s|met\b|MISSED", timed["output"])
    assert "no time is kept" in (tmp_path / "report_bench.md").read_text()
    assert not (tmp_path / "report_bench.png").exists()


@pytest.mark.simulator
@pytest.mark.parametrize(("workers", "passed"), [(0, 1), (1, 2)])
def test_a_fault_fails_only_its_own_test(hardware, workers, passed):
    (hardware / "conftest.py").write_text((ROOT / "tests/conftest.py").read_text())
    (hardware / "pytest.ini").touch()  # the names of the tests then start here
    tests = hardware / "test_trial.py"
    tests.write_text(
        f"{OVERRUN}\nimport pytest\npytestmark = pytest.mark.cuda\n"
        "def test_before(): pass\ndef test_faulty(): overrun()\ndef test_later(): pass\n"
    )
    found = gpu_check.run_tests([str(tests)], workers, hardware, 120)
    assert (found["ok"], found["passed"]) == (False, passed), found
    assert list(found["failed"]) == ["test_trial::test_faulty"]
    assert "cudaErrorIllegalAddress" in found["failed"]["test_trial::test_faulty"]


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("failure", "printed"),
    [
        ("overrun()", "cudaErrorIllegalAddress"),
        (HANG, "Timeout"),
    ],
    ids=["fault", "hang"],
)
def test_a_sanitizer_goes_on_after_a_case_fails(hardware, failure, printed):
    (hardware / "sitecustomize.py").write_text(CASES.replace("FAILURE", failure))
    found = sanitizers.run_sanitizer("memcheck", ["trial."], 120)
    assert (found["ok"], found["cases"], *found["failed"]) == (False, 3, "trial.faulty.float32")
    assert printed in found["failed"]["trial.faulty.float32"]
    assert "trial.later" in found["output"]


def problems_of_a_benchmark(folder, failure):
    """Those of our eager kernels, in order."""
    (folder / "sitecustomize.py").write_text(CASES.replace("FAILURE", failure))
    options = ["--toy", "--device=cuda", "--kernels", "trial.", "--workloads"]
    options += ["--pytorch=autograd_gpu", f"--json={folder}/run.json"]
    done = run_python("-m", "profiling.bench", *options)
    assert done.returncode == 1
    assert "trial.later" in (folder / "run.md").read_text()
    rows = json.loads((folder / "run.json").read_text())["kernels"]
    ours = [row for row in rows if row["contender"] == "eager"]
    return [row.get("problem") for row in sorted(ours, key=lambda row: row["case"])]


@pytest.mark.simulator
@pytest.mark.parametrize("failure", ["overrun()", HANG], ids=["fault", "hang"])
def test_the_benchmarks_leave_out_a_case_that_ends_a_process(hardware, failure):
    assert problems_of_a_benchmark(hardware, failure) == [None, bench.FATAL, None]


@pytest.mark.simulator
def test_the_benchmarks_keep_their_results_after_a_fault_of_their_own(hardware):
    failure = "multiprocessing.parent_process() or overrun()"
    assert problems_of_a_benchmark(hardware, failure) == [None, *[kernel_times.AFTER_A_FAULT] * 2]


IN_CUBLAS = """\
========= COMPUTE-SANITIZER
========= Error: Race reported between Read access at nvjet_sm90_tst_8x64_TNN+0xb30
=========     and Write access at nvjet_sm90_tst_8x64_TNN+0x2f10 [192 hazards]
=========\x20
========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)
"""


@pytest.mark.parametrize(
    ("printed", "ok"),
    [
        (IN_CUBLAS, True),
        (IN_CUBLAS.replace("nvjet_sm90", "softmax"), False),
        (IN_CUBLAS + "========= Target application returned an error\n", False),
        ("", False),
    ],
    ids=["cuBLAS's race", "our race", "a crash too", "no finding"],
)
def test_only_a_race_within_cublas_is_excused(printed, ok):
    outcome = processes.Outcome(False, False, 1, f"{sanitizers.ALL_RAN}\n{printed}")
    assert sanitizers.is_clean(outcome) == ok
    assert sanitizers.is_clean(outcome._replace(ok=True)) == (ok or not printed)
    assert not sanitizers.is_clean(outcome._replace(output=printed))


def test_findings_are_read_from_all_of_the_output(hardware):
    printed = f"{IN_CUBLAS}{'.' * 5000}\n{sanitizers.ALL_RAN}"
    (hardware / "compute-sanitizer").write_text(f'#!/bin/sh\necho "{printed}"; exit 1\n')
    found = sanitizers.run_sanitizer("racecheck", [], 60)
    assert found["ok"]
    assert [line.partition(" access")[0] for line in found["findings"]] == [
        "Error: Race reported between Read",
        "and Write",
    ]


def test_a_long_output_keeps_its_first_error():
    outcome = processes.run(["-c", "print('Traceback: the cause', '.' * 5000)"], seconds=60)
    assert "the cause" in outcome.summary()["first_error"]


def test_what_outlasts_its_time_is_stopped():
    outcome = processes.run(["-c", "import time; time.sleep(600)"], seconds=1, grace=0.5)
    assert (outcome.ok, outcome.timed_out) == (False, True)
