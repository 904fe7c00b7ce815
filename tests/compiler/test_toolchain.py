"""Whatever is wrong with the compiler or the cache, the answers are right."""

import os
import subprocess

import pytest

from support.machine import ROOT, python_command, run_script

SCRIPT = """
import warnings
import autograd_gpu as torch

first, second = torch.compile(lambda x: (x * 2 + 1).sum()), torch.compile(lambda x: x * 3)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for n in range(4):
        assert first(torch.full((3,), n * 1.0)).item() == 6 * n + 3
        assert second(torch.tensor(n)).item() == 3 * n
assert "2 replayed" in first.explain()
print(len(caught), "native" in first.explain(), *[each.message for each in caught])
"""


def run(tmp_path, **env):
    return run_script(tmp_path, SCRIPT, env={"AUTOGRAD_GPU_CACHE": str(tmp_path / "cache"), **env})


@pytest.mark.parametrize(("cxx", "reason"), [("no-such-c++", "was not found"), ("false", "failed")])
def test_without_a_working_compiler_numpy_replays_and_says_so_once(tmp_path, cxx, reason):
    printed = run(tmp_path, CXX=cxx)
    assert printed.startswith("1 False compile: replaying through NumPy") and reason in printed


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "cache").write_text("a file, which stops even root")
    assert run(tmp_path).strip() == "0 True"


def test_processes_share_a_cache_and_mend_it(tmp_path):
    cache = tmp_path / "cache"
    env = os.environ | {"AUTOGRAD_GPU_CACHE": str(cache), "PYTHONPATH": str(ROOT)}
    command = python_command("-c", SCRIPT)
    both = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [each.communicate(timeout=240)[0].strip() for each in both] == ["0 True"] * 2
    truncated, flipped, whole = sorted(cache.iterdir())
    truncated.write_bytes(truncated.read_bytes()[:5000])
    flipped.write_bytes(flipped.read_bytes()[:4096] + b"\xcc" * 4096 + flipped.read_bytes()[8192:])
    damaged, built = flipped.read_bytes(), whole.stat().st_mtime_ns
    assert run(tmp_path).strip() == "0 True"
    assert flipped.read_bytes() != damaged and whole.stat().st_mtime_ns == built


def test_threads_of_the_pool_of_the_program_and_of_a_fork(tmp_path):
    script = """
        import concurrent.futures, os, warnings
        import autograd_gpu as torch

        function = lambda x: (x.tanh().sum(0), x.sin().mean())
        compiled, x = torch.compile(function, fullgraph=True), torch.randn(512, 384)

        def check(_=None):
            for got, want in zip(compiled(x), function(x)):
                torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)

        for _ in range(3):
            check()
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            list(pool.map(check, range(30)))
        warnings.simplefilter("ignore", DeprecationWarning)
        if not (child := os.fork()):
            check()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        print([each.tolist() for each in compiled(torch.ones_like(x).cumsum(0).sqrt())])
    """
    results = {run_script(tmp_path, script, env={"OMP_NUM_THREADS": n}) for n in "13"}
    assert len(results) == 1  # the number of threads changes no bit
