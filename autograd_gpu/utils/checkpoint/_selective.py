"""Selective checkpointing: keep the results of chosen ops, and recompute only the rest."""

from __future__ import annotations

import collections
import enum
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._core.devices import Device
from ..._core.primitive import Compute, Primitive
from ..._core.state import process
from ..._core.tensor import Tensor, alias
from ..._library.operator import Operator
from ..._library.registry import BuiltIn, operator_of
from ..._ops.random.generator import through_hooks
from ._conditions import Draws, RegionInterceptor

# These cost nothing to repeat, and other ops use their results as scratch space.
_ALWAYS_REPEATED = frozenset({"clone", "constant", "empty", "full", "read"})


class CheckpointPolicy(enum.Enum):
    """What to do with an op's result. The MUST and PREFER forms act alike."""

    MUST_SAVE = 0
    PREFER_SAVE = 1
    MUST_RECOMPUTE = 2
    PREFER_RECOMPUTE = 3
    MUST_CPU_OFFLOAD = 4
    PREFER_CPU_OFFLOAD = 5


@dataclass(frozen=True)
class SelectiveCheckpointContext:
    """A policy's first argument. A policy is asked in the forward, and its answers are reused."""

    is_recompute: bool


class _Kept(NamedTuple):
    tensor: Tensor
    version: int
    device: Device


_Key = tuple[Primitive[Any], int]  # an op, and how many calls of it came before


def _map(function: Callable[[Any], Any], kind: type, value: Any) -> Any:
    if isinstance(value, kind):
        return function(value)
    return (
        type(value)(_map(function, kind, each) for each in value)
        if type(value) in (list, tuple)
        else value
    )


class _Run(RegionInterceptor):
    def __init__(self, cache: dict[_Key, Any]) -> None:
        self._cache = cache
        self._counts: collections.Counter[Primitive[Any]] = collections.Counter()

    def __enter__(self) -> None:
        self._counts.clear()
        super().__enter__()

    def __call__(self, primitive: Primitive[Any], args: tuple[Any, ...], compute: Compute) -> Any:
        if primitive.views or primitive.writes or primitive.name in _ALWAYS_REPEATED:
            return compute(*args)
        if process.dual_level is not None:  # the ops on tangents would upset the count
            return compute(*args)
        self._counts[primitive] += 1
        return self._handle((primitive, self._counts[primitive]), args, compute)

    def _handle(self, key: _Key, args: tuple[Any, ...], compute: Compute) -> Any:
        raise NotImplementedError


class _Keep(_Run):
    def __init__(self, cache: dict[_Key, Any], policy: Callable[..., Any]) -> None:
        super().__init__(cache)
        self._policy = policy

    def _handle(self, key: _Key, args: tuple[Any, ...], compute: Compute) -> Any:
        choice = self._policy(SelectiveCheckpointContext(False), operator_of(key[0]), *args)
        if isinstance(choice, bool):
            choice = CheckpointPolicy.MUST_SAVE if choice else CheckpointPolicy.PREFER_RECOMPUTE
        if not isinstance(choice, CheckpointPolicy):
            raise TypeError(f"a policy must return a CheckpointPolicy or a bool, not {choice!r}")
        if choice.name.endswith("RECOMPUTE"):
            return compute(*args)
        with (draws := Draws()).recording():  # a custom operator may draw
            result = compute(*args)

        def keep(tensor: Tensor) -> _Kept:
            kept = tensor.cpu() if choice.name.endswith("OFFLOAD") else tensor
            return _Kept(alias(kept), kept._storage.version, tensor.device)

        self._cache[key] = _map(keep, Tensor, result), draws.uses
        return result


class _Reuse(_Run):
    def __init__(self, cache: dict[_Key, Any], allow_mutation: bool) -> None:
        super().__init__(cache)
        self._allow_mutation = allow_mutation

    def _handle(self, key: _Key, args: tuple[Any, ...], compute: Compute) -> Any:
        def restore(kept: _Kept) -> Tensor:
            if kept.tensor._storage.version != kept.version and not self._allow_mutation:
                raise RuntimeError(
                    "Tensor cached during selective activation checkpoint has been mutated: the "
                    f"result of {operator_of(key[0])} was changed in place"
                )
            return kept.tensor.to(kept.device, non_blocking=True)

        # Each result is handed over once, to free it. A later backward recomputes everything.
        if key not in self._cache:
            return compute(*args)
        result, drawn = self._cache.pop(key)
        for use in drawn:  # so that the later draws line up
            through_hooks(use.generator, use.state, use.draws)
        return _map(restore, _Kept, result)


def create_selective_checkpoint_contexts(
    policy_fn_or_list: Callable[..., CheckpointPolicy | bool] | Collection[Any],
    allow_cache_entry_mutation: bool = False,
) -> tuple[RegionInterceptor, RegionInterceptor]:
    """The two contexts for ``checkpoint``'s ``context_fn``; make a new pair for each call.

    Give the ops whose results to keep, such as ``[ops.aten.mm.default]``, or a function
    ``policy(ctx, op, *args)`` that returns a ``CheckpointPolicy``. Views, in-place ops and random
    draws are always repeated. Changing a kept result in place is an error unless it is allowed.
    """
    if isinstance(policy_fn_or_list, Collection):
        kept = set(policy_fn_or_list)
        for op in kept:
            if not isinstance(op, Operator | BuiltIn):
                raise ValueError(
                    f"Expected an operator overload, such as ops.aten.mm.default, but got {op!r}"
                )

        def policy(ctx: SelectiveCheckpointContext, op: Any, *args: Any) -> bool:
            return op in kept

        return create_selective_checkpoint_contexts(policy, allow_cache_entry_mutation)
    if not callable(policy_fn_or_list):
        raise TypeError("policy_fn_or_list must be either a function or a list of ops.")
    cache: dict[_Key, Any] = {}
    return _Keep(cache, policy_fn_or_list), _Reuse(cache, allow_cache_entry_mutation)
