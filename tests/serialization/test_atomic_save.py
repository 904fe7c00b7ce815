"""A failed save leaves the old file whole."""

import os
import resource
import signal
import tempfile

import pytest

import autograd_gpu as torch
from support.checks import raises
from support.machine import run_python


@pytest.fixture
def old(tmp_path):
    torch.save("old", tmp_path / "state.pt")
    return tmp_path / "state.pt"


def test_a_full_disk(old):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with raises(f"File too large: '{old}'", OSError):
            torch.save(torch.zeros(2**20), old)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert torch.load(old) == "old"
    assert list(old.parent.iterdir()) == [old]


def test_a_kill_in_mid_write(old):
    source = (
        "import resource, signal, sys, autograd_gpu as torch\n"
        "signal.signal(signal.SIGXFSZ, lambda *_: signal.raise_signal(signal.SIGKILL))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))\n"
        "torch.save(torch.zeros(2**20), sys.argv[1])"
    )
    assert run_python("-c", source, old).returncode == -signal.SIGKILL
    assert torch.load(old) == "old"


def test_links_and_permissions_survive(old):
    link = old.with_name("latest.pt")
    link.symlink_to(old)
    old.chmod(0o640)
    torch.save("new", str(link))
    assert link.is_symlink()
    assert torch.load(old) == "new"
    assert old.stat().st_mode & 0o777 == 0o640


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        torch.save([1], pipe)
        assert torch.load(reader) == [1]
    assert pipe.is_fifo()


def test_missing_places(tmp_path):
    with raises("Parent directory"):
        torch.save(1, tmp_path / "absent" / "state.pt")
    with raises("state.pt", FileNotFoundError):
        torch.load(tmp_path / "state.pt")


def test_the_name_of_a_folder_makes_no_file(tmp_path):
    with raises("Is a directory", IsADirectoryError):
        torch.save("new", f"{tmp_path}/runs/")
    assert not list(tmp_path.iterdir())


def test_an_open_file_is_flushed(old):
    with old.open("wb") as file:
        torch.save("new", file)
        assert torch.load(old) == "new"


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_a_file_without_a_name_is_written_in_place(tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        torch.save("new", f"/proc/self/fd/{file.fileno()}")
        assert torch.load(file) == "new"
    assert not list(tmp_path.iterdir())
