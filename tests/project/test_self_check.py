"""``python -m autograd_gpu``, and what a user is told when a piece of CUDA is missing."""

import json
import os
import re

import pytest

from profiling import gpu_check
from support.machine import run_python, run_script

PRETEND = """
    import runpy, sys
    from autograd_gpu._backends.cuda import runtime
    {change}
    import autograd_gpu as torch
    try:
        runpy.run_module("autograd_gpu", run_name="__main__")
    except SystemExit as exit:
        print("status", exit.code)
    if not torch.cuda.is_available():
        try:
            torch.ones(1, device="cuda")
        except RuntimeError as error:
            print("raised", error)
"""


@pytest.mark.cuda
def test_it_trains_on_every_device():
    done = run_python("-m", "autograd_gpu", gpu=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^cpu .*: ok.*\ncuda:0 .*: ok", done.stdout, re.MULTILINE)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("runtime.driver_version = lambda: None", "no NVIDIA driver"),
        (
            "runtime.driver_version = lambda: 13; sys.modules['cupy'] = None",
            'CuPy is not installed: run `pip install ".[cuda13]"`',
        ),
    ],
)
def test_without_cuda_it_says_why_and_what_to_install(tmp_path, change, reason):
    printed = run_script(tmp_path, PRETEND.format(change=change))
    assert "status 0" in printed
    assert printed.count(reason) == 2
    assert re.search(r"raised CUDA is not available: .*pip install", printed)


def test_without_a_cpp_compiler_it_passes_and_says_what_to_install(tmp_path):
    done = run_python("-m", "autograd_gpu", env={"PATH": str(tmp_path), "CXX": ""})
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"^cpu .*: ok.*\n  compile: .*Install GCC or Clang", done.stdout, re.MULTILINE)


def test_it_has_help():
    assert run_python("-m", "autograd_gpu", "--help").stdout.startswith("usage: python -m")


@pytest.mark.cuda
def test_a_missing_library_fails_the_check_and_is_named(tmp_path):
    printed = run_script(
        tmp_path, PRETEND.format(change="sys.modules['nvmath.bindings.cublas'] = None"), gpu=True
    )
    assert "status 1" in printed
    assert re.search(r"cuda:0: FAILED: .*cuBLAS did not load.*pip install", printed)


@pytest.mark.simulator
def test_gpu_check_writes_its_report(tmp_path):
    """Its child processes get the simulator through ``sitecustomize``."""
    (tmp_path / "sitecustomize.py").write_text("import cudasim\ncudasim.install()\n")
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text('#!/bin/sh\necho "$1 $2"; shift 4; exec "$@"\n')
    sanitizer.chmod(0o755)
    report = tmp_path / "report.json"
    (tmp_path / "report_bench.json").write_text('{"machine"')  # as a killed run leaves it
    options = [
        *("--report", report, "--tests", "tests/autograd/test_unused_inputs.py", "--workers=0"),
        *("--kernels", "pointwise.add.float32"),
        "--bench=--toy --workloads chain --rounds 1 --seconds 0 --pytorch autograd_gpu",
    ]
    env = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    done = run_python("-m", "profiling.gpu_check", *options, paths=[tmp_path], env=env)
    found = json.loads(report.read_text())
    assert (done.returncode, found["ok"]) == (0, True), found
    assert found["machine"]["gpus"][0] == "Simulated GPU"
    assert (found["tests"]["passed"], found["tests"]["failed"]) == (3, {})
    assert found["racecheck"]["output"].split() == ["--tool", "racecheck", "pointwise.add.float32"]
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
def test_gpu_check_excuses_only_a_race_within_cublas(printed, ok):
    code = f"print({printed!r}, 'Traceback: the cause', '.' * 5000); raise SystemExit(1)"
    outcome = gpu_check.judged(gpu_check.run(["-c", code], seconds=60, under=["env"]))
    assert outcome["ok"] == ok
    assert "the cause" in outcome["first_error"]


def test_gpu_check_stops_what_outlasts_its_time(monkeypatch):
    monkeypatch.setattr(gpu_check, "GRACE", 0.5)
    outcome = gpu_check.run(["-c", "import time; time.sleep(600)"], seconds=1)
    assert (outcome["ok"], outcome["timed_out"]) == (False, True)
