"""Running a program as several MPI ranks, which stay on this machine."""

import os
import subprocess

import pytest

from profiling.scaling import LOCAL_MPI, mpiexec
from support.machine import ROOT, python_command


def run_ranks(count, *args, gpu=False, env=None, cwd=None, timeout=240):
    pytest.importorskip("mpi4py")
    search = [ROOT, ROOT / "tests", os.environ.get("PYTHONPATH")]
    settings = os.environ | LOCAL_MPI | {"OMP_NUM_THREADS": "1", "CUDASIM_DEVICES": str(count)}
    settings |= {"PYTHONPATH": os.pathsep.join(str(each) for each in search if each)} | (env or {})
    # Open MPI would refuse to start in a container, where the only user is root.
    settings |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    settings["PYTHONDONTWRITEBYTECODE"] = None  # compiling the package is most of a rank's start
    # mpiexec kills the ranks when its time is up; killing mpiexec could leave them behind.
    settings["MPIEXEC_TIMEOUT"] = str(timeout)
    if (launcher := mpiexec(count)) is None:
        pytest.skip("needs mpiexec")
    done = subprocess.run(
        [*launcher, *python_command(*args, gpu=gpu)],
        env={name: value for name, value in settings.items() if value is not None},
        cwd=cwd,
        timeout=timeout + 30,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert "APPLICATION TIMED OUT" not in done.stdout + done.stderr, done.stdout + done.stderr
    return done
