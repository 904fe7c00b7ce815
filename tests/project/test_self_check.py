"""``python -m autograd_gpu``, and what a user is told when a piece of CUDA is missing."""

import re

import pytest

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
