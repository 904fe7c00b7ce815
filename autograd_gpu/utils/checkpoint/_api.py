"""``checkpoint`` and its switches."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ..._core.state import local
from . import _reentrant
from ._region import Block, Region

_early_stop: contextvars.ContextVar[bool | None] = contextvars.ContextVar(
    "early_stop", default=None
)
_debug: contextvars.ContextVar[bool | None] = contextvars.ContextVar("debug", default=None)


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[bool | None], value: bool | None) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def set_checkpoint_early_stop(enable: bool) -> Block:
    """Override ``early_stop`` for the checkpoints whose forward runs in the block."""
    return _setting(_early_stop, enable)


def set_checkpoint_debug_enabled(enabled: bool | None) -> Block:
    """Override ``debug`` for the checkpoints whose forward runs in the block. None does not."""
    return _setting(_debug, enabled)


def _chosen_variant(use_reentrant: bool | None) -> bool:
    if use_reentrant is None:
        warnings.warn(
            "checkpoint: the use_reentrant parameter should be passed explicitly. It defaults to "
            "True, as in PyTorch; use_reentrant=False is recommended.",
            stacklevel=3,
        )
    return use_reentrant is None or use_reentrant


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], tuple[Block, Block]] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Call ``function(*args, **kwargs)``, keeping only its inputs; backward calls it again.

    The second call has the same random numbers (unless ``preserve_rng_state`` is off) and the same
    autocast state. These need ``use_reentrant=False``:

    - ``context_fn`` returns two context managers, for the forward and for the recomputation.
    - ``determinism_check="none"`` stops comparing the shapes, dtypes and devices of both runs.
    - ``debug`` makes a ``CheckpointError`` list the ops of both runs.
    - ``early_stop`` ends the recomputation once the last saved tensor is there.

    >>> from autograd_gpu.utils.checkpoint import checkpoint
    >>> x = torch.tensor(0.0, requires_grad=True)
    >>> checkpoint(lambda t: t.sin().exp(), x, use_reentrant=False).backward()
    >>> x.grad
    tensor(1.)
    """
    if determinism_check not in ("default", "none"):
        raise ValueError(
            f"determinism_check should be 'default' or 'none', but got {determinism_check!r}"
        )
    if _chosen_variant(use_reentrant):
        if kwargs:
            raise ValueError(
                f"Unexpected keyword arguments: {', '.join(kwargs)}. They need use_reentrant=False."
            )
        if context_fn is not None or debug:
            raise ValueError(
                "Passing `context_fn` or `debug` is only supported when use_reentrant=False."
            )
        if local.state.grad_enabled:
            return _reentrant.run(function, preserve_rng_state, args)
    contexts = (contextlib.nullcontext(),) * 2 if context_fn is None else context_fn()
    if not local.state.grad_enabled:
        return function(*args, **kwargs)
    stops_early, is_debugged = _early_stop.get(), _debug.get()
    region = Region(
        functools.partial(function, **kwargs),
        preserve_rng_state,
        contexts[1],
        compare_metadata=determinism_check == "default",
        early_stop=early_stop if stops_early is None else stops_early,
        debug=debug if is_debugged is None else is_debugged,
    )
    return region.run(args, contexts[0])


def _in_turn(functions: Sequence[Callable[[Any], Any]], input: Any) -> Any:
    for function in functions:
        input = function(input)
    return input


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Apply ``functions`` in turn, in ``segments`` runs. All but the last run are checkpointed."""
    use_reentrant, steps = _chosen_variant(use_reentrant), list(functions)
    if not 1 <= segments <= len(steps):
        raise ValueError(
            f"segments must be between 1 and the number of functions, {len(steps)}; got {segments}"
        )
    length = len(steps) // segments
    last = length * (segments - 1)
    for start in range(0, last, length):
        segment = functools.partial(_in_turn, steps[start : start + length])
        input = checkpoint(
            segment, input, use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state
        )
    return _in_turn(steps[last:], input)
