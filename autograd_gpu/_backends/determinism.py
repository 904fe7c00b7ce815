"""Whether results must repeat bit for bit, and what an op does when it cannot promise that.

The setting is the process's, as in PyTorch, so the engine's worker threads see it too.
"""

import warnings

_required = False
_warn_only = False


def require(required: bool, warn_only: bool) -> None:
    """Turn the requirement on or off. With ``warn_only``, an op that cannot meet it still runs."""
    global _required, _warn_only
    _required, _warn_only = required, warn_only


def is_required() -> bool:
    """Whether an op must choose its deterministic algorithm, if it has a choice."""
    return _required


def only_warns() -> bool:
    """Whether an op with no deterministic algorithm warns instead of raising."""
    return _warn_only


def alert(op_name: str) -> None:
    """Call before an algorithm whose result varies between runs: it raises or warns if it must."""
    if not _required:
        return
    problem = f"{op_name} does not have a deterministic implementation, but you set "
    if _warn_only:
        setting = "'use_deterministic_algorithms(True, warn_only=True)'."
        warnings.warn(problem + setting, UserWarning, stacklevel=2)
        return
    raise RuntimeError(
        f"{problem}'use_deterministic_algorithms(True)'. Turn determinism off for this op, or "
        "pass warn_only=True to run it all the same."
    )
