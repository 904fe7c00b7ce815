"""A small model to profile, and the reading of what profilers write."""

import collections
import gzip
import json
import subprocess
from pathlib import Path
from typing import NamedTuple

from autograd_gpu import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attn, self.act = nn.Linear(4, 4), nn.Tanh()

    def forward(self, x):
        return x * self.act(self.attn(x.to(self.attn.weight.device)))


class Net(nn.Module):
    def __init__(self, devices=("cpu", "cpu")):
        super().__init__()
        self.blocks = nn.ModuleList([Block().to(device) for device in devices])

    def forward(self, x):
        for block in self.blocks:
            x = block(x.to(block.attn.weight.device))
        return x.sum()


def named(events, name):
    return [event for event in events if event.name == name]


def ancestors(event):
    """Their names, outermost first."""
    return [*ancestors(event.cpu_parent), event.cpu_parent.name] if event.cpu_parent else []


class NvtxRange(NamedTuple):
    name: str
    thread: str
    payload: int
    color: int
    inside: list


class NvtxLog:
    """Run a process with ``env``, and then read what Nsight would have been told."""

    def __init__(self, folder):
        library, self._path = folder / "recorder.so", folder / "nvtx.log"
        source = Path(__file__).parents[1] / "profiler/nvtx_recorder.c"
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
        self.env = {"NVTX_INJECTION64_PATH": str(library), "NVTX_LOG": str(self._path)}

    def lines(self, domain="autograd_gpu"):
        """The action, thread, name, payload and colour of each call."""
        rows = [line.split("\t") for line in self._path.read_text("utf-8").split("\n")[:-1]]
        return [
            (row[0], row[1], row[3], int(row[4]), int(row[5])) for row in rows if row[2] == domain
        ]

    def ranges(self, domain="autograd_gpu"):
        """Those that were pushed. Each thread must have popped all of its own."""
        stacks, ranges = collections.defaultdict(list), []
        for action, thread, name, payload, color in self.lines(domain):
            if action == "push":
                ranges.append(NvtxRange(name, thread, payload, color, list(stacks[thread])))
                stacks[thread].append(name)
            elif action == "pop":
                stacks[thread].pop()
        assert not any(stacks.values())
        return ranges


_REQUIRED = {
    "X": {"name", "cat", "pid", "tid", "ts", "dur"},
    "M": {"name", "pid", "tid", "args"},
    "C": {"name", "pid", "ts", "args"},
    "s": {"name", "cat", "id", "pid", "tid", "ts"},
    "f": {"name", "cat", "id", "pid", "tid", "ts", "bp"},
}


def _ticks(microseconds):
    return round(microseconds * 1000)


class Trace:
    """A trace, checked against the trace event format and Perfetto's rule that slices nest."""

    def __init__(self, path):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        with (gzip.open if str(path).endswith(".gz") else open)(path, "rt") as file:
            self.top = json.load(file, parse_constant=refuse)
        self.by_kind = collections.defaultdict(list)
        for entry in self.top["traceEvents"]:
            assert entry.keys() >= _REQUIRED[entry["ph"]], entry
            assert all(
                type(entry[key]) is int and 0 <= entry[key] < 2**31 for key in ("pid", "tid")
            )
            assert entry.get("ts", 0) >= 0 and entry.get("dur", 0) >= 0
            self.by_kind[entry["ph"]].append(entry)
        self._names = {
            (each["name"], each["pid"], each["tid"]): each["args"]["name"]
            for each in self.by_kind["M"]
        }
        self.tracks = collections.defaultdict(list)  # by the names of a process and its thread
        for entry in self.by_kind["X"]:
            self.tracks[self._track(entry)].append(entry)
        for slices in self.tracks.values():
            ends = []
            for entry in sorted(slices, key=lambda each: (each["ts"], -each["dur"])):
                start, end = _ticks(entry["ts"]), _ticks(entry["ts"]) + _ticks(entry["dur"])
                ends = [each for each in ends if each > start]
                assert not ends or end <= ends[-1], f"{entry} overlaps another slice"
                ends.append(end)
        for entry in self.by_kind["C"]:
            assert all(isinstance(value, int | float) for value in entry["args"].values())
        tails, heads = ({each["id"]: each for each in self.by_kind[kind]} for kind in "sf")
        assert tails.keys() == heads.keys() and len(tails) == len(self.by_kind["s"])
        self.arrows = collections.defaultdict(list)  # by kind, the names of the slices at both ends
        for number, tail in tails.items():
            head = heads[number]
            assert tail["ts"] <= head["ts"] and tail["cat"] == head["cat"]
            self.arrows[tail["name"]].append((self._slice_at(tail), self._slice_at(head)))

    def _track(self, entry):
        pid, tid = entry["pid"], entry["tid"]
        return self._names["process_name", pid, 0], self._names["thread_name", pid, tid]

    def _slice_at(self, entry):
        return [each for each in self.tracks[self._track(entry)] if each["ts"] == entry["ts"]][-1][
            "name"
        ]
