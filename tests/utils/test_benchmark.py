"""``utils.benchmark``. Time here is a counter that the statement itself advances."""

import gc
import json
import pickle

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu.utils.benchmark import Compare, Measurement, TaskSpec, Timer


class Clock:
    def __init__(self, *costs):
        self.now, self.runs, self.costs = 0.0, 0, costs

    def run(self):
        self.now += self.costs[self.runs % len(self.costs)]
        self.runs += 1

    def timer(self, **options):
        return Timer("clock.run()", globals={"clock": self}, timer=lambda: self.now, **options)


def timed(*times, **spec):
    return Measurement(1, list(times), TaskSpec("f()", "pass", **spec))


def test_the_warm_up_is_not_timed_and_rates_follow_from_the_median():
    clock = Clock(100, 100, 0.5, 0.5, 0.5, 0.5)
    found = clock.timer(warmup=2, nbytes=10**9, flops=3 * 10**12, label="l").timeit(4)
    assert (clock.runs, found.raw_times, found.median) == (6, [2.0], 0.5)
    assert (found.gb_per_second, found.tflop_per_second, found.label) == (2.0, 6.0, "l")
    assert gc.isenabled()


def test_blocks_grow_until_they_outlast_the_clock_and_fill_the_time():
    seen = []
    found = Clock(2**-10).timer().blocked_autorange(lambda *block: seen.append(block), 0.25)
    assert seen == [(16, 2**-6)] * 16
    assert (found.median, found.iqr, found.has_warnings) == (2**-10, 0, False)


def test_adaptive_autorange_stops_when_steady_or_out_of_time():
    assert len(Clock(1).timer().adaptive_autorange().raw_times) == 4
    noisy = Clock(1, 3).timer().adaptive_autorange(max_run_time=20)
    assert (len(noisy.raw_times), noisy.median, noisy.iqr, noisy.has_warnings) == (10, 2, 2, True)
    assert "spread" in repr(noisy)


def test_a_statement_may_use_an_underscore():
    seen = []
    Timer("_(1)", globals={"_": seen.append}, warmup=0).timeit(2)
    assert seen == [1, 1]


def test_a_statement_may_annotate_what_the_setup_made():
    seen = []
    stmt = "x: int = x + 1\nclass Point: x: int\nseen.append((x, *Point.__annotations__))"
    Timer(stmt, "x = 0", globals={"seen": seen}, warmup=0).timeit(2)
    assert seen == [(1, "x"), (2, "x")]


def test_a_statement_may_span_lines_and_rebind_what_the_setup_made():
    seen = []
    stmt = """
        x += step
        y = x
        seen.append([y.item() for _ in range(1)][0])
    """
    names = {"seen": seen, "step": 2}
    timer = Timer(stmt, "x = torch.zeros(())", globals=names, warmup=1, device="cpu")
    timer.timeit(2), timer.timeit(1)
    assert (seen, list(names)) == ([2, 4, 6, 2, 4], ["seen", "step"])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Timer(print), ValueError, "must be strings"),
        (lambda: Timer("return 1"), SyntaxError, "outside function"),
        (lambda: Timer(warmup=-1), ValueError, "warmup must not be negative"),
        (lambda: Timer(device="cpu", flush_l2=True), ValueError, "needs a GPU"),
        (lambda: Timer(device="cuda", timer=float), ValueError, "not both"),
        (lambda: Timer().timeit(0), ValueError, "at least 1"),
        (lambda: Timer("1 / 0", warmup=0, device="cpu").timeit(1), ZeroDivisionError, "zero"),
        (lambda: Compare([1.0]), ValueError, "Measurement"),
        (timed, ValueError, "at least one time"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert gc.isenabled()


@pytest.mark.cuda
@pytest.mark.parametrize("flush_l2", [False, True])
def test_a_gpu_is_timed_by_its_events_on_the_current_stream(flush_l2):
    with torch.cuda.Stream():
        x = torch.zeros(8, device="cuda")
        found = Timer("x.add_(1)", globals={"x": x}, flush_l2=flush_l2).timeit(2)
        assert torch.cuda.current_stream().query()
        assert x[0].item() >= 7
    assert found.median > 0
    assert found.device == torch.cuda.get_device_name()
    assert ("L2 flushed" in repr(found)) == flush_l2


@pytest.mark.simulator
def test_each_run_follows_a_flush_with_no_wait_between_them():
    timer = Timer("x + x", "x = torch.ones(8, device='cuda')", flush_l2=True, warmup=0)
    with cudasim.profile() as counts:
        timer.timeit(3)
    assert (counts.memset_bytes, counts.host_syncs) == (3 * (100 << 20), 1)


@pytest.mark.simulator
def test_flushes_are_added_until_the_gpu_cannot_be_kept_waiting(monkeypatch):
    monkeypatch.setattr(torch.utils.benchmark._clocks, "_MOST_FLUSHES", 2)
    with cudasim.profile() as counts:
        Timer("torch.cuda.synchronize()", flush_l2=True, warmup=0).timeit(1)
    assert counts.memset_bytes == (1 + 2) * (100 << 20)


def test_compare_lays_out_tables_and_merges_repeats():
    results = [
        timed(1e-3, label="add", sub_label="small", description="ours", nbytes=10**9),
        timed(3e-3, label="add", sub_label="small", description="ours", nbytes=10**9),
        timed(0.25, label="add", sub_label="large", description="theirs", env="old"),
        timed(2.0, label="mul"),
        timed(3.0, label="mul", flush_l2=True),
    ]
    assert str(Compare(results)).splitlines() == [
        "add         |            ours | theirs",
        "------------+-----------------+-------",
        "small       | 2.00 (500 GB/s) |",
        "large (old) |                 | 250.00",
        "Median times in ms, on cpu.",
        "",
        "mul    | time",
        "-------+-----",
        "f()    | 2.00",
        "f() #2 | 3.00",
        "Median times in s, on cpu.",
    ]


def test_compare_trims_warns_and_colors(capsys):
    table = Compare([timed(123.4, 123.5, 123.6, description="a")])
    table.extend_results([timed(500, 678, 900, description="b")])
    table.trim_significant_figures()
    table.highlight_warnings()
    table.colorize(rowwise=True)
    table.print()
    assert "f() | \033[32m124\033[0m | \033[31m700 (! 29%)\033[0m" in capsys.readouterr().out


def test_measurements_survive_json_and_pickle(tmp_path):
    original = Measurement(2, [1.0, 3.0], TaskSpec("f()", "g()", flops=10**12), {"note": 1})
    text = Compare([original]).to_json(tmp_path / "times.json")
    (stored,) = json.loads((tmp_path / "times.json").read_text())
    assert json.loads(text) == [stored]
    assert (stored["median"], stored["tflop_per_second"]) == (1.0, 1.0)
    assert Measurement.from_dict(stored) == pickle.loads(pickle.dumps(original)) == original


def test_numbers_may_be_labels_and_numpy_may_count():
    timer = Timer(device="cpu", sub_label=64, description=(8, 8), flops=np.prod([8, 8]))
    table = Compare([timer.timeit(1)])
    assert "(8, 8)" in str(table)
    assert '"flops": 64' in table.to_json()


@pytest.mark.two_gpus
def test_the_timed_gpu_is_current_throughout():
    seen, note = [], "seen.append(torch.cuda.current_device())"
    Timer(note, note, globals={"seen": seen}, device="cuda:1", warmup=1).timeit(1)
    assert (seen, torch.cuda.current_device()) == ([1, 1, 1], 0)
