"""Print the counts of every case, and the budgets that it breaks. It runs on the simulator."""

import argparse
import sys

import cudasim

from ..tables import table
from .budgets import BYTES_OVER_MINIMUM, Counts, broken_budgets, count, known_misses
from .cases import Case, all_cases

LEGEND = """Counts from the simulated GPU; none is a time.
bytes: moved, over the minimum (+: one more read is allowed; in brackets: no budget).
16-byte: the share of them in 16-byte accesses. spills: instructions, and bytes of local memory.
blocks: the smallest grid among the kernels that move over 1 MB, at full size.
MISSED: known, for the reason below. BROKEN: not declared, or worse than declared."""


def _row(case: Case, counts: Counts, problems: list[str]) -> dict[str, object]:
    ratio = f"{counts.moved_bytes / counts.minimum_bytes:.2f}"
    ratio += "+" * (counts.allowed_bytes > BYTES_OVER_MINIMUM * counts.minimum_bytes)
    return {
        "case": case.name,
        "kernels": counts.launches,
        "bytes": ratio if case.memory_bound else f"({ratio})",
        "coalescing": f"{counts.coalescing:.2f}",
        "16-byte": f"{counts.wide_share:.0%}",
        "registers": counts.most("registers"),
        "spills": f"{counts.most('spills')}, {counts.total('local_bytes')}",
        "float64": counts.total("f64_instructions"),
        "conflicts": counts.total("bank_conflicts"),
        "float atomics": counts.total("float_atomics"),
        "blocks": min((launch.blocks for launch in counts.large_launches), default=None),
        "budgets": "BROKEN" if problems else "MISSED" if case.miss else "met",
    }


def _details(counts: Counts) -> str:
    return table(
        [
            {
                "kernel": launch.name,
                "grid": f"{launch.blocks} x {launch.block_threads}",
                "argument": each.argument,
                "bytes": each.nbytes,
                "read": each.read,
                "written": each.written,
                "width": each.width,
            }
            for launch in counts.small.trace
            for each in sorted(launch.arrays, key=lambda array: array.argument)
        ]
    )


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases with one of these in their name")
    parser.add_argument("--arguments", action="store_true", help="also the bytes of each argument")
    options = parser.parse_args(arguments)
    cases = all_cases(options.words)
    if not cases:
        parser.error(f"no case has any of {options.words} in its name")
    rows, misses, failures = [], [], []
    for case in cases:
        counts = count(case)
        problems = broken_budgets(case, counts)
        rows.append(_row(case, counts, problems))
        failures += [f"BROKEN {case.name}: {problem}" for problem in problems]
        if case.miss and (missed := known_misses(case, counts)):
            misses.append(f"MISSED {case.name}: {'; '.join(missed)}. Reason: {case.miss.reason}.")
        if options.arguments:
            print(case.name, _details(counts), "", sep="\n")
    print(table(rows), "", LEGEND, "", *misses, *failures, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    cudasim.install()
    sys.exit(main())
