"""Tables of measurements."""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path

from ._measurement import Measurement, rates_of, unit_for

_GREEN, _RED, _PLAIN = "\033[32m", "\033[31m", "\033[0m"


class Compare:
    """A table for each ``label``, with a row for each ``sub_label`` and a column for each
    ``description``. Measurements of the same task are merged.

    >>> from autograd_gpu.utils.benchmark import Compare, Measurement, TaskSpec
    >>> def timed(seconds, column):
    ...     spec = TaskSpec("f()", "", label="sum", sub_label="8 x 8", description=column)
    ...     return Measurement(1, [seconds], spec)
    >>> Compare([timed(2.5e-6, "rows"), timed(4e-6, "columns")]).print()
    sum   | rows | columns
    ------+------+--------
    8 x 8 | 2.50 |    4.00
    Median times in us, on cpu.
    """

    def __init__(self, results: Iterable[Measurement]) -> None:
        self._results: list[Measurement] = []
        self._trim = self._warn = False
        self._color_by_row: bool | None = None
        self.extend_results(results)

    def extend_results(self, results: Iterable[Measurement]) -> None:
        """Add more measurements."""
        results = list(results)
        for each in results:
            if not isinstance(each, Measurement):
                raise ValueError(f"Expected an instance of `Measurement`, got {type(each)}")
        self._results += results

    def trim_significant_figures(self) -> None:
        """Round each time to the digits that its spread supports."""
        self._trim = True

    def colorize(self, rowwise: bool = False) -> None:
        """Show each column's best time, or each row's, in green, and those twice as long in red."""
        self._color_by_row = rowwise

    def highlight_warnings(self) -> None:
        """Mark each time whose spread is over a tenth of it, with that share."""
        self._warn = True

    def print(self) -> None:
        """Print the tables."""
        print(self)

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """The measurements as a JSON list, also written to ``path`` if that is given."""
        text = json.dumps([each.to_dict() for each in self._results], indent=2) + "\n"
        if path is not None:
            Path(path).write_text(text, encoding="utf-8")
        return text

    def __str__(self) -> str:
        tables: dict[str, list[Measurement]] = {}
        for each in Measurement.merge(self._results):
            tables.setdefault(each.task_spec.label or "", []).append(each)
        return "\n\n".join(self._table(label, results) for label, results in tables.items())

    def _table(self, label: str, results: list[Measurement]) -> str:
        unit, scale = unit_for(min(each.median for each in results))
        cells = _place(results)
        rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
        texts = {place: self._text(each, scale) for place, each in cells.items()}
        lines = [[label, *columns]]
        lines += [[row, *(texts.get((row, column), "") for column in columns)] for row in rows]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        shown = []
        for index, (row, *entries) in enumerate(lines):
            padded = [
                self._colored(text.rjust(width), cells, (row, column))
                if index
                else text.rjust(width)
                for text, width, column in zip(entries, widths, columns, strict=True)
            ]
            shown.append(" | ".join([row.ljust(first), *padded]).rstrip())
        shown.insert(1, "-+-".join("-" * width for width in (first, *widths)))
        devices = " and ".join(dict.fromkeys(each.task_spec.device for each in results))
        return "\n".join([*shown, f"Median times in {unit}, on {devices}."])

    def _text(self, result: Measurement, scale: float) -> str:
        value, decimals = result.median / scale, 2
        if self._trim and value:
            decimals = result.significant_figures - 1 - math.floor(math.log10(value))
        text = f"{round(value, decimals):.{max(decimals, 0)}f}"
        notes = rates_of(result)
        if self._warn and result.has_warnings and result.median:
            notes.append(f"! {result.iqr / result.median:.0%}")
        return f"{text} ({', '.join(notes)})" if notes else text

    def _colored(
        self, text: str, cells: dict[tuple[str, str], Measurement], place: tuple[str, str]
    ) -> str:
        if self._color_by_row is None or place not in cells:
            return text
        axis = 0 if self._color_by_row else 1
        best = min(each.median for other, each in cells.items() if other[axis] == place[axis])
        median = cells[place].median
        color = _GREEN if median <= best else _RED if median >= 2 * best else ""
        return f"{color}{text}{_PLAIN}" if color else text


def _place(results: list[Measurement]) -> dict[tuple[str, str], Measurement]:
    """Each result by its row and column. Tasks that would share a cell get numbered rows."""
    cells: dict[tuple[str, str], Measurement] = {}
    for each in results:
        spec = each.task_spec
        name = spec.sub_label or "; ".join(spec.stmt.splitlines())
        name = row = f"{name} ({spec.env})" if spec.env else name
        column, count = spec.description or "time", 1
        while (row, column) in cells:
            count += 1
            row = f"{name} #{count}"
        cells[row, column] = each
    return cells
