"""``export_chrome_trace``. ``Trace`` checks the format as it reads."""

import threading

import pytest

import autograd_gpu as torch
from autograd_gpu.profiler import profile, record_function, schedule
from support.profiling import Net, Trace


def trace_of(result, path):
    result.export_chrome_trace(path)
    return Trace(path)


def names(slices):
    return [each["name"] for each in slices]


def test_arrows_lead_from_each_op_to_its_backward(device, tmp_path):
    model, x = Net([device] * 2), torch.ones(2, 4, device=device)
    with profile(profile_memory=True, record_shapes=True, with_stack=True) as result:
        result.add_metadata("note", 'a "quote"')
        result.add_metadata_json("sizes", "[1, 2]")
        loss = model(x)
        loss.backward(retain_graph=True)
        loss.backward()
    trace = trace_of(result, tmp_path / "trace.json.gz")
    per_block = [("transpose", "Transpose"), ("addmm", "Addmm"), ("tanh", "Tanh"), ("mul", "Mul")]
    expected = [(op, f"{node}Backward0") for op, node in [*per_block * 2, ("sum", "Sum")] * 2]
    assert sorted(trace.arrows["backward"]) == sorted(expected)
    assert (trace.top["note"], trace.top["sizes"]) == ('a "quote"', [1, 2])
    details = next(each["args"] for each in trace.by_kind["X"] if each["name"] == "TanhBackward0")
    assert (details["module"], details["shapes"]) == ("blocks.1.act", "[[2, 4]]")
    assert "profiling.py:" in details["source"]
    counter = [each for each in trace.by_kind["C"] if each["name"] == f"memory {x.device}"]
    assert len({each["args"]["bytes"] for each in counter}) > 2


@pytest.mark.two_gpus
def test_each_thread_and_each_stream_has_a_track(tmp_path):
    model, x = Net(["cuda:0", "cuda:1"]), torch.ones(2, 4, device="cuda:0")
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with profile() as result:
        model(x).backward()
        with torch.cuda.stream(side):
            x.sin()
        loader = threading.Thread(target=x.cos, name="loader")
        loader.start()
        loader.join()
    trace = trace_of(result, tmp_path / "trace.json")
    threads = ["MainThread", "autograd-cuda:0", "autograd-cuda:1", "loader"]
    assert set(trace.tracks) == {
        *(("Python", name) for name in threads),
        *(("cuda:0", "default stream"), ("cuda:0", "stream 1"), ("cuda:1", "default stream")),
    }
    assert names(trace.tracks["cuda:0", "stream 1"]) == ["sin"]
    assert "blocks.1.attn" in names(trace.tracks["Python", "autograd-cuda:1"])
    assert ("cos", "cos") in trace.arrows["launch"]


def test_ranges_that_straddle_steps_still_nest(tmp_path):
    name = '"<b>\\ \n\udc80 é'
    with profile(schedule=schedule(wait=0, warmup=0, active=5)) as result:
        with record_function("all"):
            for _ in range(3):
                with record_function(name):
                    torch.ones(1)
                    result.step()
        still_open = record_function("open").__enter__()
    still_open.__exit__()
    slices = names(trace_of(result, tmp_path / "trace.json").tracks["Python", "MainThread"])
    assert slices.count('"<b>\\ \\n\\udc80 é') == 3 and {"all", "open"} <= set(slices)


def test_threads_that_have_ended_keep_their_names_and_tracks(tmp_path):
    ops = {"first": torch.ones(1).sin, "second": torch.ones(1).cos}
    with profile() as result:
        for name, op in ops.items():
            thread = threading.Thread(target=op, name=name)
            thread.start()
            thread.join()
    tracks = trace_of(result, tmp_path / "trace.json").tracks
    assert [names(tracks["Python", name]) for name in ops] == [["sin"], ["cos"]]


def test_an_empty_trace_is_valid(tmp_path):
    with profile() as result:
        pass
    assert not trace_of(result, tmp_path / "trace.json").tracks
