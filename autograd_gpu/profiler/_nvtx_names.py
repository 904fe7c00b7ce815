"""NVTX keeps each name that it is given for ever, so only so many are let through."""

from __future__ import annotations

import re

from ._text import printable, shortened

MOST_NAMES = 4096
_LONGEST = 256
_NUMBER = re.compile(r"[0-9]+")


class Names:
    """The names of one kind that are in use."""

    def __init__(self) -> None:
        self._admitted: set[str] = set()
        self._patterns: set[str] = set()

    def admit(self, text: str) -> str | None:
        """``text``, as it can be registered; None if there is no more room."""
        return _admit(self._admitted, text)

    def bounded(self, text: str) -> tuple[str, int | None]:
        """A name and a payload. With no room for "step 5000", those are "step #" and 5000."""
        if (name := self.admit(text)) is not None:
            return name, None
        first = _NUMBER.search(text)
        payload = int(first[0]) if first and len(first[0]) < 19 else None
        return _admit(self._patterns, _NUMBER.sub("#", text)) or "(too many names)", payload


def _admit(known: set[str], text: str) -> str | None:
    text = shortened(printable(text), _LONGEST)
    if len(known) < MOST_NAMES:
        known.add(text)
    return text if text in known else None
