"""Tables that read well in a terminal and paste into the docs."""

from collections.abc import Mapping, Sequence


def table(rows: Sequence[Mapping[str, object]]) -> str:
    """A Markdown table with a column for each key that has a value in some row."""
    keys = dict.fromkeys(key for row in rows for key in row)
    names = [key for key in keys if any(row.get(key) is not None for row in rows)]
    body = [["" if row.get(name) is None else str(row[name]) for name in names] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(names, *body, strict=True)]
    lines = [names, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
