"""Anomaly mode: find the forward call behind an error or a NaN in backward."""

from __future__ import annotations

import warnings

from .._core.node import Grads, Node
from .._core.state import local, process

__all__ = ["detect_anomaly", "set_detect_anomaly"]


class set_detect_anomaly:
    """Turn anomaly mode on or off for all threads, from now on or for a block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._previous = {"anomaly": process.anomaly, "check_nan": process.check_nan}
        process.update(anomaly=bool(mode), check_nan=bool(check_nan))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        process.update(**self._previous)


class detect_anomaly:
    """Remember the stack of each forward call, and show it when its backward fails.

    With ``check_nan``, a node that returns a NaN fails. This is slow: use it only to debug.
    """

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan = check_nan
        self._blocks: list[set_detect_anomaly] = []
        warnings.warn(
            "Anomaly Detection has been enabled. This mode will increase the runtime and should "
            "only be enabled for debugging.",
            stacklevel=2,
        )

    def __enter__(self) -> None:
        self._blocks.append(set_detect_anomaly(True, self._check_nan))

    def __exit__(self, *exception: object) -> None:
        self._blocks.pop().__exit__()


def is_anomaly_enabled() -> bool:
    """Whether anomaly mode is on."""
    return process.anomaly


def is_anomaly_check_nan_enabled() -> bool:
    """Whether anomaly mode, when on, looks for NaN."""
    return process.check_nan


def check_for_nan(node: Node, grads: Grads) -> None:
    def check() -> None:
        for index, grad in enumerate(grads):
            if grad is not None and grad.isnan().any():
                raise RuntimeError(
                    f"Function '{type(node).__name__}' returned nan values in its {index}th output."
                )

    local.state.for_callbacks.run(check)


def explain_failure(node: Node, error: Exception) -> None:
    """In anomaly mode, warn with the forward stack of ``node`` and note its end on ``error``."""
    if not process.anomaly:
        return
    name, stack = type(node).__name__, (node._metadata or {}).get("traceback_")
    if stack:
        error.add_note(f"{name} was made by this forward call:\n{stack[-1].rstrip()}")
        detail = f"Traceback of forward call that caused the error:\n{''.join(stack)}"
    else:
        detail = "No forward pass information available. Enable detect anomaly during forward pass."
    try:
        warnings.warn(f"Error detected in {name}. {detail}", stacklevel=1)
    except UserWarning:  # warnings are errors here, and the real one matters more
        error.add_note(detail)
