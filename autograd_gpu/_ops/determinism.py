"""Asking for results that repeat bit for bit."""

from .._backends import determinism

__all__ = [
    "are_deterministic_algorithms_enabled",
    "get_deterministic_debug_mode",
    "is_deterministic_algorithms_warn_only_enabled",
    "set_deterministic_debug_mode",
    "use_deterministic_algorithms",
]

_DEBUG_MODES = ("default", "warn", "error")


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Choose whether every op must give the same bits for the same input on the same machine.

    On a GPU, ops that would add floats with atomics then sort their indices and add in order, and
    of several values for one place the last is stored. Every op has such an algorithm, so
    ``warn_only`` finds nothing to warn of. The CPU is always deterministic.

    >>> torch.use_deterministic_algorithms(True)
    >>> torch.are_deterministic_algorithms_enabled()
    True
    >>> torch.use_deterministic_algorithms(False)
    """
    for name, flag in (("mode", mode), ("warn_only", warn_only)):
        if not isinstance(flag, bool):
            raise TypeError(
                f"use_deterministic_algorithms: {name} must be bool, not {type(flag).__name__}"
            )
    determinism.require(mode, warn_only)


def are_deterministic_algorithms_enabled() -> bool:
    """Whether ``use_deterministic_algorithms`` is on."""
    return determinism.is_required()


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The ``warn_only`` that ``use_deterministic_algorithms`` was last given."""
    return determinism.only_warns()


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """``use_deterministic_algorithms`` by level: 0 or "default", 1 or "warn", 2 or "error"."""
    if not isinstance(debug_mode, int | str):
        raise TypeError(f"debug_mode must be str or int, but got {type(debug_mode)}")
    if debug_mode not in (*_DEBUG_MODES, 0, 1, 2):
        raise RuntimeError(
            "invalid value of debug_mode, expected one of `default`, `warn`, `error`, 0, 1 or 2, "
            f"but got {debug_mode}"
        )
    level = _DEBUG_MODES.index(debug_mode) if isinstance(debug_mode, str) else debug_mode
    determinism.require(level > 0, level == 1)


def get_deterministic_debug_mode() -> int:
    """The level of ``set_deterministic_debug_mode``, as a number."""
    if not determinism.is_required():
        return 0
    return 1 if determinism.only_warns() else 2
