"""Installing the simulator, each time in a fresh process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import cudasim

if not cudasim.is_installed():
    pytest.skip("the simulator is not installed", allow_module_level=True)


def python(*arguments, **environment):
    environment = {
        **os.environ,
        "PYTHONPATH": str(Path(cudasim.__file__).parents[1]),
        **environment,
    }
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )


def test_is_installed_follows_install():
    script = """
import sys, cudasim
print(cudasim.is_installed(), "cupy" in sys.modules)
cudasim.install()
cudasim.install()
print(cudasim.is_installed())
"""
    assert python("-c", script).stdout.split() == ["False", "False", "True"]


def test_installing_after_cupy_is_refused():
    script = """
import cupy, cudasim
try:
    cudasim.install()
finally:
    print(cudasim.is_installed())
"""
    result = python("-c", script)
    assert "must run before CuPy is imported" in result.stderr
    assert result.stdout.split() == ["False"]


def test_a_missing_compiler_is_explained_in_one_line(tmp_path):
    result = python(
        "-m", "cudasim", "-m", "site", CXX=str(tmp_path / "c++"), XDG_CACHE_HOME=str(tmp_path)
    )
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "needs a C++20 compiler" in line
    assert "install g++" in line
