"""Which of our results have moved since a stored run. It imports only the standard library."""

import math
from typing import Any

from .report import OURS, Row, key_of
from .tables import table

NOTABLE = 1.1  # either way


def _hardware(report: Row) -> tuple[Any, ...]:
    machine = report.get("machine", {})
    return machine.get("gpu") or machine.get("cpu"), machine.get("sizes")


def _ratios(report: Row) -> dict[tuple[Any, ...], Row]:
    rows = *report.get("steps", ()), *report.get("kernels", ())
    return {key_of(row): row for row in rows if row["contender"] in OURS and row.get("ratio")}


def _has_moved(old: Row, new: Row) -> bool:
    """Steps have a range over their rounds. Where two ranges overlap, a change may be noise."""
    lows, highs = zip(*(row.get("range", [row["ratio"]] * 2) for row in (old, new)), strict=True)
    return max(lows) > min(highs) and abs(math.log(new["ratio"] / old["ratio"])) > math.log(NOTABLE)


def describe_changes(before: Row, after: Row) -> str:
    """The worst first. Ratios to PyTorch are compared, since times also follow the host."""
    old, new = _ratios(before), _ratios(after)
    if _hardware(before) != _hardware(after) or not old.keys() & new.keys():
        return ""
    moved = [key for key in new if key in old and _has_moved(old[key], new[key])]
    if not moved:
        return f"No ratio to PyTorch has moved by {NOTABLE - 1:.0%} since the stored run."
    lines = [
        {
            "case": ", ".join(str(part) for part in key if part is not None),
            "stored": old[key]["ratio"],
            "now": new[key]["ratio"],
            "change": f"{new[key]['ratio'] / old[key]['ratio'] - 1:+.0%}",
        }
        for key in sorted(moved, key=lambda key: old[key]["ratio"] / new[key]["ratio"])
    ]
    return f"Time over eager PyTorch's, where it has moved since the stored run:\n\n{table(lines)}"
