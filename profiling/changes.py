"""Which of our results have moved between two runs. It imports only the standard library.

python -m profiling.changes before.json after.json
"""

import argparse
import math
from pathlib import Path
from typing import Any

from .report import OURS, Row, key_of, stored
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
    """With the worst last. Ratios to PyTorch are compared, since times also follow the host."""
    old, new = _ratios(before), _ratios(after)
    common = [key for key in new if key in old]
    if _hardware(before) != _hardware(after) or not common:
        return ""
    moved = [key for key in common if _has_moved(old[key], new[key])]
    versions = dict.fromkeys(str(each["machine"].get("torch")) for each in (before, after))
    summary = (
        f"{len(moved)} of {len(common)} ratios to eager PyTorch ({', then '.join(versions)}) have "
        f"moved by a factor of over {NOTABLE} since the stored run."
    )
    lines = [
        {
            "case": ", ".join(str(part) for part in key if part is not None),
            "stored": old[key]["ratio"],
            "now": new[key]["ratio"],
            "change": f"{new[key]['ratio'] / old[key]['ratio'] - 1:+.0%}",
        }
        for key in sorted(moved, key=lambda key: new[key]["ratio"] / old[key]["ratio"])
    ]
    return f"{table(lines)}\n\n{summary}" if lines else summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path, nargs=2, help="the earlier and the later one")
    paths = parser.parse_args().reports
    if missing := [str(path) for path in paths if not path.is_file()]:
        parser.error(f"there is no file {missing[0]}")
    changes = describe_changes(*map(stored, paths))
    print(changes or "The two runs have no ratio in common on the same hardware.")


if __name__ == "__main__":
    main()
