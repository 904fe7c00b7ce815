"""GPUs on which small tensors take the ways of large ones."""

import pytest

from autograd_gpu._backends.cuda import dense_cross_entropy, lines
from autograd_gpu._backends.cuda.chip import Chip, chip
from support.rows import plan_for


@pytest.fixture
def small_chip(monkeypatch):
    """A GPU with little shared memory, for which rows of a few ten thousand are long."""
    yield from plan_for(monkeypatch, Chip(4, min(chip(0).shared_bytes, 100_000)))


@pytest.fixture
def small_clusters(monkeypatch):
    if chip(0).cluster_blocks == 1:
        pytest.skip("the GPU has no clusters")
    yield from plan_for(monkeypatch, chip(0)._replace(shared_bytes=60_000))


@pytest.fixture
def odd_packs(monkeypatch):
    """Asserts that odd planes are taken in packs, as if a few filled the GPU."""
    planned = []

    def noting(planner):
        return lambda *args: planned.append(planner(*args)) or planned[-1]

    monkeypatch.setattr(lines, "chip", lambda device: chip(device)._replace(processors=1))
    monkeypatch.setattr(lines, "_keeping", lines._keeping.__wrapped__)
    for module in (lines, dense_cross_entropy):
        monkeypatch.setattr(module, "lines_of", noting(lines.lines_of))
    yield
    assert planned and all(each.is_odd for each in planned)
