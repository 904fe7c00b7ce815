"""A GPU report as a picture: how many times as fast as eager PyTorch each contender is."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .report import Row, grouped

COLORS = {"eager": "tab:blue", "compiled": "tab:green", "torch.compile": "tab:orange"}


def _bars(axes: Any, groups: Sequence[tuple[str, dict[str, Row]]]) -> None:
    height = 0.8 / len(COLORS)
    for offset, (name, color) in enumerate(COLORS.items()):
        speeds = {
            place + (offset - 1) * height: 1 / group[name]["ratio"]
            for place, (_, group) in enumerate(groups)
            if group.get(name, {}).get("ratio")
        }
        if speeds:
            label = name if name == "torch.compile" else f"autograd_gpu, {name}"
            bars = axes.barh(list(speeds), list(speeds.values()), height, color=color, label=label)
            axes.bar_label(bars, fmt="%.2f", fontsize=7, padding=2)
    axes.set_yticks(range(len(groups)), [title for title, _ in groups])
    axes.set_ylim(len(groups) - 0.5, -0.5)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.legend(fontsize=8)


def write(data: Row, path: Path) -> bool:
    """Draw the steps and the kernels that have a ratio; False if there are none."""
    panels = {}
    for section, field in (("steps", "workload"), ("kernels", "case")):
        rows = [row for row in data.get(section, []) if row.get("ratio")]
        if rows:
            panels[section] = [(title, group) for (title,), group in grouped(rows, field).items()]
    if not panels:
        return False
    heights = [1 + 0.4 * len(groups) for groups in panels.values()]
    figure = Figure(figsize=(9, sum(heights)), layout="constrained")
    column = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (section, groups) in zip(column, panels.items(), strict=True):
        _bars(axes, groups)
        axes.set_title(f"{section.capitalize()} on {data['machine']['gpu']}")
        axes.set_xlabel("times as fast as eager PyTorch")
    figure.savefig(path, dpi=120)
    return True
