"""What the machine has, and new processes that have the same."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import cudasim

ROOT = Path(__file__).parents[2]


def has_real_gpu():
    """Asked in another process: once loaded here, the driver would hide the simulator."""
    probe = (
        "import ctypes; cuda, count = ctypes.CDLL('libcuda.so.1'), ctypes.c_int();raise"
        " SystemExit(cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) or not count)"
    )
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


def python_command(*args, gpu=False):
    simulator = ["-m", "cudasim"] if gpu and cudasim.is_installed() else []
    return [sys.executable, *simulator, *map(str, args)]


def run_python(*args, gpu=False, env=None, paths=(), cwd=None, timeout=240):
    """Run Python on this checkout. With ``gpu`` it sees GPUs, real or simulated."""
    search = [*paths, ROOT, ROOT / "tests", os.environ.get("PYTHONPATH")]
    env = (
        os.environ
        | {"PYTHONPATH": os.pathsep.join(str(each) for each in search if each)}
        | (env or {})
    )
    command = python_command(*args, gpu=gpu)
    return subprocess.run(
        command, env=env, cwd=cwd, timeout=timeout, capture_output=True, text=True
    )


def run_script(folder, source, **options):
    """Run ``source``, which must succeed, and return what it printed."""
    script = Path(folder) / "script.py"
    script.write_text(textwrap.dedent(source))
    done = run_python(script, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
