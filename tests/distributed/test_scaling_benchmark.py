import pytest

from profiling import scaling


def test_it_reports_eager_and_compiled_steps(capfd, monkeypatch):
    pytest.importorskip("mpi4py")
    monkeypatch.setenv("CXX", "no-compiler")  # replaying through NumPy spares the test a build
    assert scaling.main(["--toy", "--rounds=1", "--seconds=0.01"]) == 0
    rows = [line.split("|")[1:3] for line in capfd.readouterr().out.splitlines()[-2:]]
    assert [[cell.strip() for cell in row] for row in rows] == [["eager", "2"], ["compiled", "2"]]
