"""Profile a step of the GPT example on the CPU, print its tables and draw ``docs/trace.png``.

PYTHONPATH=examples python docs/make_trace_picture.py
"""

import io
import json
import tempfile
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

import autograd_gpu as torch
from gpt import GPT, Config

COLORS = {"forward": "#8fb4d9", "backward": "#f9b871", "optimizer": "#98cd91", "other": "#d5d5d5"}
CHARACTERS = 170  # that fit across the picture
Entry = dict[str, Any]


def profile_a_step() -> torch.profiler.EventList:
    """The fastest of several, which a busy machine has disturbed least."""
    model, windows = GPT(Config(vocabulary=100, layers=2)), torch.randint(100, (12, 65))
    optimizer = torch.optim.AdamW(model.parameters())
    steps = torch.profiler.schedule(wait=0, warmup=1, active=1)
    cycles: list[torch.profiler.EventList] = []
    with torch.profiler.profile(
        schedule=steps,
        on_trace_ready=lambda profile: cycles.append(profile.events()),
        profile_memory=True,
        with_flops=True,
    ) as profile:
        for _ in range(60):
            model.loss(windows).backward()
            optimizer.step()
            optimizer.zero_grad()
            profile.step()
    return min(cycles, key=lambda events: events.self_cpu_time_total)


def draw_slices(axes: Axes, entries: list[Entry]) -> None:
    """Each under the one that contains it. Arrows are drawn for attention alone."""
    slices = [each for each in entries if each["ph"] == "X"]
    length = max(each["ts"] + each["dur"] for each in slices)
    ends: list[float] = []
    places = {}
    for each in sorted(slices, key=lambda each: (each["ts"], -each["dur"])):
        ends = [end for end in ends if end > each["ts"]] + [each["ts"] + each["dur"]]
        start, width, depth = each["ts"] / 1e3, each["dur"] / 1e3, len(ends)
        color = COLORS[each["args"]["phase"] if depth > 1 else "other"]
        axes.barh(depth, width, 0.92, start, color=color, edgecolor="white", linewidth=0.3)
        if (room := int(CHARACTERS * each["dur"] / length)) > 3:
            name = each["name"] if len(each["name"]) <= room else each["name"][: room - 1] + "…"
            axes.text(start + width / 2, depth, name, ha="center", va="center", fontsize=6)
        places[each["ts"]] = each["name"], (start + width / 2, depth + 0.4)
    tails = {each["id"]: places[each["ts"]] for each in entries if each["ph"] == "s"}
    for each in entries:
        if each["ph"] == "f" and tails[each["id"]][0] == "attention":
            style = {"arrowstyle": "->", "connectionstyle": "arc3,rad=0.1", "linewidth": 0.7}
            axes.annotate("", places[each["ts"]][1], tails[each["id"]][1], arrowprops=style)
    axes.set(xlim=(0, length / 1e3), ylim=(10.5, 0.4), yticks=[])
    legend = [Patch(color=color, label=name) for name, color in list(COLORS.items())[:3]]
    axes.legend(handles=legend, loc="lower left", ncols=3, fontsize=7, frameon=False)


def draw(entries: list[Entry], path: Path) -> None:
    figure = Figure(figsize=(10, 3.3), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[4, 1])
    draw_slices(above, entries)
    samples = [(each["ts"], each["args"]["bytes"]) for each in entries if each["ph"] == "C"]
    times, sizes = [time / 1e3 for time, _ in samples], [size / 2**20 for _, size in samples]
    below.fill_between(times, sizes, step="post", color="#b9a0cb")
    below.set_xlabel("ms", fontsize=7)
    below.set_ylabel("MiB", fontsize=7)
    below.tick_params(labelsize=7)
    figure.savefig(drawn := io.BytesIO(), dpi=130)
    Image.open(drawn).convert("RGB").quantize(48).save(path, optimize=True)


if __name__ == "__main__":
    result = profile_a_step()
    print(result.key_averages().table(row_limit=8), end="\n\n")
    print(result.key_averages(group_by_module=True).table("cpu_time_total", row_limit=8))
    with tempfile.TemporaryDirectory() as folder:
        result.export_chrome_trace(trace := Path(folder, "trace.json"))
        draw(json.loads(trace.read_text())["traceEvents"], Path(__file__).with_name("trace.png"))
