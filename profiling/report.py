"""The benchmarks' results: how they are stored, and how they stand against the targets."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .tables import table

Row = dict[str, Any]
BASELINE = "torch"
OURS = ("eager", "compiled")
SIMULATED = "Simulated GPU"

# The most that a step may take, over eager PyTorch's.
CPU_TARGETS = {
    "eager": {"chain": 0.8, "mlp": 1.0, "gpt": 1.4, "cnn": 1.3, "pinn": 1.2, "lstm": 1.0},
    "compiled": {"chain": 0.02, "mlp": 0.55, "gpt": 0.85, "cnn": 0.75, "pinn": 0.6, "lstm": 0.42},
}
GPU_TARGETS = {"compiled": {"mlp": 0.2, "gpt": 0.2, "cnn": 0.2, "pinn": 0.2, "gpt2": 1 / 1.3}}
WARM_UP_SECONDS = 5
PEAK_OVER_PYTORCH = 0.5
COPY_SHARE = 0.85  # of the copy's bandwidth, for a memory-bound kernel
ATTENTION_OVER_PYTORCH = 1.2

_NAMING = ("workload", "threads", "case", "contender")


def stored(path: Path | None) -> Row:
    found: Row = json.loads(path.read_text()) if path and path.exists() else {}
    return found


class Report:
    """Results for one machine. Those of an earlier run on it stay until measured again."""

    def __init__(self, machine: Row, path: Path | None) -> None:
        self._path = path
        self.is_simulated = machine.get("gpu") == SIMULATED
        self.earlier = stored(path)  # it stays as it is, since ``data`` only ever gets new values
        is_same = self.earlier.get("machine") == machine
        self.data: Row = dict(self.earlier) if is_same else {"machine": machine}
        self.problems: list[Row] = []  # of this run

    def set(self, name: str, value: Any) -> None:
        if not self.is_simulated:
            self.data[name] = value
        self._save()

    def add(self, section: str, rows: Iterable[Row]) -> None:
        """The simulator's times mean nothing, so its rows keep only their names and problems."""
        merged = {key_of(row): row for row in self.data.get(section, [])}
        for row in rows:
            if self.is_simulated:
                row = {name: row[name] for name in (*_NAMING, "problem") if name in row}
            merged[key_of(row)] = row
            self.problems += [row] * ("problem" in row)
        self.data[section] = list(merged.values())
        self._save()

    def _save(self) -> None:
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(json.dumps(self.data, indent=2) + "\n")


def key_of(row: Row) -> tuple[Any, ...]:
    return tuple(row.get(name) for name in _NAMING)


def grouped(rows: Sequence[Row], *names: str) -> dict[tuple[Any, ...], dict[str, Row]]:
    """For each value of the fields ``names``, its rows by contender."""
    groups: dict[tuple[Any, ...], dict[str, Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in names), {})[row["contender"]] = row
    return groups


def _judged(text: str, is_met: bool) -> str:
    return f"{text} {'met' if is_met else 'MISSED'}"


def _time_cell(row: Row, unit: str, target: float | None) -> str:
    if "problem" in row:
        return "no result"
    if "ratio" not in row:
        return f"{row[unit]:.4g} {unit}" if unit in row else "ran"
    digits = 3 if row["ratio"] < 0.1 else 2
    text = f"{row['ratio']:.{digits}f}"
    if "range" in row:
        text += " ({:.{d}f}-{:.{d}f})".format(*row["range"], d=digits)
    return text if target is None else _judged(f"{text}, {target:.2f}", row["ratio"] <= target)


def steps_table(rows: Sequence[Row], targets: dict[str, dict[str, float]]) -> str:
    lines = []
    for (workload, threads), group in grouped(rows, "workload", "threads").items():
        line: Row = {"workload": workload, "threads": threads}
        for name, row in group.items():
            line[name] = _time_cell(row, "ms", targets.get(name, {}).get(workload))
        lines.append(line)
    return table(lines)


def _costs_table(rows: Sequence[Row]) -> str:
    """For each workload, the worst over its numbers of threads."""
    lines = []
    for workload in dict.fromkeys(row["workload"] for row in rows):
        measured = [row for row in rows if row["workload"] == workload and "peak_mb" in row]
        worst = {
            name: [
                max(row[figure] for row in measured if row["contender"] == name)
                for figure in ("warm_up_seconds", "peak_mb")
            ]
            for name in dict.fromkeys(row["contender"] for row in measured)
        }
        line: Row = {"workload": workload}
        for name, (seconds, peak) in worst.items():
            warm_up, memory = f"{seconds:.1f} s", f"{peak:.0f} MB"
            if name == "compiled":
                warm_up = _judged(warm_up, seconds <= WARM_UP_SECONDS)
            if name in OURS and BASELINE in worst:
                share = peak / worst[BASELINE][1]
                memory = _judged(f"{memory} ({share:.2f})", share <= PEAK_OVER_PYTORCH)
            line[name] = f"{warm_up}, {memory}"
        lines.append(line)
    return table(lines)


def _kernels_table(rows: Sequence[Row], copy: float | None) -> str:
    lines = []
    for (case,), group in grouped(rows, "case").items():
        is_flash = case.startswith("attention.") and case.endswith("float16")
        line: Row = {"case": case}
        for name, row in group.items():
            target = ATTENTION_OVER_PYTORCH if is_flash and name == "eager" else None
            line[name] = _time_cell(row, "us", target)
        ours = group.get("eager", {})
        line |= {"our TFLOP/s": ours.get("tflop_per_second"), "our GB/s": ours.get("gb_per_second")}
        line["in a series"] = ours.get("series_gb_per_second")
        if copy and line["our GB/s"]:  # stored rows may have been timed only alone
            share = (line["in a series"] or line["our GB/s"]) / copy
            line["of the ceiling"] = _judged(f"{share:.0%}", share >= COPY_SHARE)
        if ours.get("equal_copy_us"):
            share = ours["equal_copy_us"] / ours.get("series_us", ours["us"])
            line["of an equal copy"] = f"{share:.0%}"
        lines.append(line)
    return table(lines)


def describe_problem(row: Row) -> str:
    return f"{row.get('workload') or row['case']}, {row['contender']}: {row['problem']}"


def render(data: Row) -> str:
    """All of a report as Markdown."""
    machine, steps, kernels = data["machine"], data.get("steps", []), data.get("kernels", [])
    parts = [", ".join(f"{name} {value}" for name, value in machine.items())]
    legend = "time over eager PyTorch's (range), and the target:"
    if machine.get("gpu") == SIMULATED:
        parts.append("The GPU is simulated: results were compared, and no time is kept.")
    if ceilings := data.get("ceilings", {}):
        parts += ["Ceilings:", table([ceilings])]
    if kernels:
        parts += [f"Kernel {legend}", _kernels_table(kernels, ceilings.get("copy_gb_per_second"))]
    if steps:
        targets = GPU_TARGETS if "gpu" in machine else CPU_TARGETS
        parts += [f"Step {legend}", steps_table(steps, targets)]
    if any("peak_mb" in row for row in steps):
        parts += [
            f"Warm-up with a cold cache (target {WARM_UP_SECONDS} s), and peak memory "
            f"(target {PEAK_OVER_PYTORCH} of PyTorch's):",
            _costs_table(steps),
        ]
    if others := {name: value for name, value in data.items() if isinstance(value, float)}:
        parts.append(table([others]))
    if problems := [row for row in (*kernels, *steps) if "problem" in row]:
        parts.append("\n".join(f"- {describe_problem(row)}" for row in problems))
    return "\n\n".join(parts)
