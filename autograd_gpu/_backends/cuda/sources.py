"""Reads the CUDA sources in ``kernels/``."""

import functools
import re
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the sources inside the package; a checkout keeps them beside it.
FOLDER = _PACKAGE / "_kernels" if (_PACKAGE / "_kernels").is_dir() else _PACKAGE.parent / "kernels"
_INCLUDE = re.compile(r'^#include "(\w+\.cuh?)"$', re.MULTILINE)


@functools.cache
def _read(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")


def expand(source: str) -> str:
    """Paste each included file in, once: CuPy's disk cache does not look inside includes."""
    seen = set()

    def paste(match: re.Match[str]) -> str:
        if match[1] in seen:
            return ""
        seen.add(match[1])
        return _INCLUDE.sub(paste, _read(match[1]))

    return _INCLUDE.sub(paste, source)
