"""Gives every test a GPU: a real one if there is one, otherwise two simulated ones."""

import gc
import os
import re
from unittest import mock

# Workers run side by side, and the tensors are tiny.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest

import cudasim

pytest.register_assert_rewrite("support")

from support.machine import has_real_gpu  # noqa: E402

if not cudasim.is_installed() and not has_real_gpu():
    cudasim.install()

import autograd_gpu as torch  # noqa: E402
from autograd_gpu._backends.cuda import recipes, transfer  # noqa: E402
from autograd_gpu._core.state import ThreadState, local, process  # noqa: E402
from profiling.faults import has_lost_context  # noqa: E402
from support.graphs import choosing  # noqa: E402
from support.pools import stranded_bytes  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU")
    config.addinivalue_line("markers", "two_gpus: needs two GPUs")
    config.addinivalue_line("markers", "simulator: needs the simulator's counters or small memory")


def pytest_report_header():
    return f"GPUs: {torch.cuda.device_count()} x {torch.cuda.get_device_name()}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    missing = {"two_gpus": torch.cuda.device_count() < 2, "simulator": not cudasim.is_installed()}
    for item in items:
        for mark, is_missing in missing.items():
            if item.get_closest_marker(mark):
                item.add_marker("cuda")
                if is_missing:
                    item.add_marker(pytest.mark.skip(reason=f"needs {mark.replace('_', ' ')}"))


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # or each later collection walks through all the tests


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """On hardware a fault would fail every later test. xdist replaces a worker that ends."""
    failures = item.session.testsfailed
    result = yield
    if item.session.testsfailed > failures and has_lost_context():
        if hasattr(item.config, "workerinput"):
            os._exit(1)
        item.session.shouldstop = f"{item.nodeid} has cost this process its GPU"
    return result


@pytest.fixture(autouse=True, scope="session")
def _no_kernel_spills():
    """The budget holds for every instance that a test reaches. Float64 need only be correct."""
    from autograd_gpu._backends.cuda.launcher import Kernel

    load = Kernel._load

    def checking(kernel, device):
        loaded = load(kernel, device)
        if cudasim.is_installed() and cudasim.spills(loaded[0]):
            assert re.search("double|complex128", kernel.expression + kernel._source), (
                f"{kernel.expression} spills registers"
            )
        return loaded

    with mock.patch.object(Kernel, "_load", checking):
        yield


@pytest.fixture(autouse=True, scope="session")
def _recipes_from_the_first_call():
    """Few tests repeat an op often enough. A recipe is made by the same code as a plain call."""
    with mock.patch.object(recipes, "_PLAIN_CALLS", 0):
        yield


@pytest.fixture
def monkeypatch(monkeypatch):
    """A recipe would outlive a change to the constants that it was planned by."""
    patch = monkeypatch.setattr
    monkeypatch.setattr = lambda *args, **options: patch(*args, **options) or recipes.forget()
    return monkeypatch


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture
def on_each_device(device):
    """Run a test twice, with ``support.graphs`` making its tensors on each device."""
    with choosing(device):
        yield


@pytest.fixture(autouse=True)
def _no_stranded_memory():
    """Otherwise it is some later test that runs out, and only in some orders."""
    before = stranded_bytes()
    yield
    if cudasim.is_installed():  # on a real GPU, other workers and the driver take memory too
        assert stranded_bytes() - before < 4 << 20, "no empty_cache() could free this memory"


@pytest.fixture(autouse=True)
def _fresh_state(_no_stranded_memory):
    """Seed each test. Afterwards, surface its queued GPU faults and undo its switches."""
    torch.manual_seed(0)
    recipes.forget()
    transfer._has_streams = False  # or the count of host waits would depend on earlier tests
    with mock.patch.dict(os.environ):  # init_process_group leaves the rank there
        yield
    local.state = ThreadState().replace()
    process.update(callbacks=(), dual_level=None, anomaly=False, check_nan=True)
    torch.library.set_autograd_fallback_mode("warn")
    torch.set_default_dtype(torch.float32)
    for index in range(torch.cuda.device_count()):
        torch.cuda.synchronize(index)
