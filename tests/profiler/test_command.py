"""``python -m autograd_gpu.profiler``, and the benchmark of the overhead."""

import textwrap
import zipfile

import pytest

import autograd_gpu as torch
from profiling.unchecked import Unchecked
from support.machine import ROOT, run_python
from support.profiling import NvtxLog, Trace, named

SCRIPT = """
    import sys
    import autograd_gpu as torch
    from sibling import model

    optimizer = torch.optim.SGD(model.parameters())

    @torch.compile
    def step(x):
        optimizer.zero_grad()
        model(x).backward()
        optimizer.step()

    if __name__ == "__main__":
        for _ in range(9):
            step(torch.ones(2, 4))
        print("arguments:", *sys.argv[1:])
        sys.exit(3)
"""


@pytest.fixture
def profiler(tmp_path):
    (tmp_path / "train.py").write_text(textwrap.dedent(SCRIPT))
    (tmp_path / "sibling.py").write_text("from support.profiling import Net\nmodel = Net()")
    return lambda *args, cwd=tmp_path, **options: run_python(
        "-m", "autograd_gpu.profiler", *args, cwd=cwd, **options
    )


def calls(table, name):
    (line,) = [line for line in table.splitlines() if line.startswith(f"{name} ")]
    return int(line.split()[-1])


def test_tables_and_a_trace_of_some_steps(profiler, tmp_path):
    trace = tmp_path / "new/trace.json"
    options = "--eager", "--skip", 2, "--steps", 3, "--rows", 99, "--memory", "--trace", trace
    done = profiler(*options, tmp_path / "train.py", "--", "--steps", "x", cwd=ROOT)
    assert done.returncode == 3 and "arguments: -- --steps x" in done.stdout, done.stderr
    assert "Profile of optimizer steps 3 to 5" in done.stdout
    assert (calls(done.stdout, "addmm"), calls(done.stdout, "blocks.1.attn")) == (6, 3)
    assert len(Trace(trace).arrows["backward"]) == 27


def test_a_script_finds_itself_after_changing_directory(profiler, tmp_path):
    (tmp_path / "moves.py").write_text(
        "import os, sys\nos.chdir('..')\n"
        "assert os.path.exists(__file__) and sys.argv == ['moves.py']"
    )
    done = profiler("moves.py")
    assert done.returncode == 0, done.stderr


def test_an_archive_runs_too(profiler, tmp_path):
    with zipfile.ZipFile(tmp_path / "app.pyz", "w") as archive:
        archive.writestr("__main__.py", "print('inside')")
    assert profiler("app.pyz").stdout.startswith("inside")


def test_each_rank_writes_a_trace_of_its_own(profiler, tmp_path):
    (tmp_path / "tiny.py").write_text("import autograd_gpu as torch\ntorch.ones(1)")
    done = profiler("--trace", "step.json", "tiny.py", env={"PMI_RANK": "1", "PMI_SIZE": "2"})
    assert "Profile of tiny.py" in done.stdout, done.stderr
    assert [each.name for each in tmp_path.glob("*.json")] == ["rank1.step.json"]


def test_replays_count_as_steps(profiler):
    done = profiler("--skip", 6, "--steps", 2, "--kernels", "--rows", 99, "-m", "train")
    assert calls(done.stdout, "compiled step") == 2, done.stdout + done.stderr
    assert done.stdout.count("\n") > 12


@pytest.mark.cuda
def test_replays_of_a_cuda_graph_count_as_steps(profiler, tmp_path):
    script = """
        import autograd_gpu as torch
        x = torch.ones(2, device="cuda")
        x.grad = x.clone()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            (optimizer := torch.optim.SGD([x])).step()
        for _ in range(9):
            graph.replay()
    """
    (tmp_path / "graph.py").write_text(textwrap.dedent(script))
    done = profiler("--skip", 3, "--steps", 2, "graph.py", gpu=True)
    assert "Profile of optimizer steps 4 to 5" in done.stdout, done.stdout + done.stderr
    assert calls(done.stdout, "CUDAGraph.replay") == 2


@pytest.mark.parametrize(
    "mischief",
    [
        "sys.stdout.close()",
        "sys.stdout = io.TextIOWrapper(sys.stdout.detach(), 'utf-8')",
        "sys.stdout.close(); sys.stdout = io.StringIO()",
        "sys.stdout = types.SimpleNamespace(write=len, flush=int)",
    ],
)
def test_the_report_survives_what_a_script_does_to_stdout(mischief, profiler, tmp_path):
    script = f"import io, sys, types, autograd_gpu\nautograd_gpu.ones(1).sin()\n{mischief}"
    (tmp_path / "tiny.py").write_text(script)
    done = profiler("--trace", "step.json", "tiny.py")
    assert (done.returncode, calls(done.stdout + done.stderr, "sin")) == (0, 1)
    assert '"sin"' in (tmp_path / "step.json").read_text()


def test_a_trace_that_cannot_be_written_is_an_error_after_the_tables(profiler, tmp_path):
    (tmp_path / "tiny.py").write_text("import os\nos.remove('step.json')\nos.mkdir('step.json')")
    done = profiler("--trace", "step.json", "tiny.py")
    assert done.returncode == 1 and "Profile of tiny.py" in done.stdout, done.stderr


def test_nvtx(profiler, tmp_path):
    log = NvtxLog(tmp_path)
    done = profiler("--nvtx", "--eager", "--source", "--skip", 8, "train.py", env=log.env)
    assert (done.returncode, done.stderr) == (3, "") and "Profile" not in done.stdout
    nodes = [each for each in log.ranges() if each.name.startswith("TanhBackward0 at profiling.py")]
    assert [each.inside[-1] for each in nodes] == ["blocks.1.act", "blocks.0.act"]
    assert not named(log.ranges(), "compiled step")


def test_mistakes_are_explained(profiler):
    assert "there is no script nothing.py" in profiler("nothing.py").stderr
    assert "cannot write" in profiler("--trace", ".", "train.py").stderr
    assert "only 9 steps ran" in profiler("--eager", "--skip", 20, "train.py").stdout
    assert "no tool is listening" in profiler("--eager", "--nvtx", "train.py").stderr


def test_the_benchmarks_baseline_really_lacks_the_checks():
    x, model, seen = torch.ones(1), torch.nn.Identity(), []
    unchecked = Unchecked()
    with torch.profiler.add_global_callback(seen.append, scopes=["op", "module"]):
        with unchecked.switched(True):
            model(x.sin() + x.sum())
        assert not seen
        model(x.sin() + x.sum())
    assert [each.name for each in seen] == ["sin", "sum", "add", "Identity"]


def test_the_overhead_benchmark_runs():
    done = run_python("-m", "profiling.overhead", "--rounds=1", "--repeats=1", "--without-pytorch")
    assert done.returncode == 0, done.stderr
    assert "| chain, with backward  | 600 " in done.stdout
