"""Storing and printing the arguments of layers."""

from collections.abc import Iterable

from ..._ops.checks import Ints


def repeated(value: Ints, count: int) -> tuple[int, ...]:
    """A sequence as a tuple, or ``count`` copies of a single number."""
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def shown(module: object, *names: str) -> str:
    """``name=value`` for each of the attributes ``names``."""
    return ", ".join(f"{name}={getattr(module, name)}" for name in names)
