"""Where hooks on tensors and nodes are kept. The engine calls them."""

from __future__ import annotations

import collections
import itertools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from .state import refuse_replay

if TYPE_CHECKING:
    from .tensor import Tensor

_ids = itertools.count()


class RemovableHandle:
    """Removes a hook, on ``remove()`` or at the end of a ``with`` block."""

    def __init__(self, hooks: collections.OrderedDict[int, Any]) -> None:
        self.id = next(_ids)
        self._hooks = weakref.ref(hooks)

    def remove(self) -> None:
        hooks = self._hooks()
        if hooks is not None:
            hooks.pop(self.id, None)

    def __getstate__(self) -> tuple[collections.OrderedDict[int, Any], int]:
        """With the hooks themselves, so that a copy of the handle serves the copy of its module."""
        hooks = self._hooks()
        return (hooks if hooks and self.id in hooks else HookList()), self.id

    def __setstate__(self, state: tuple[collections.OrderedDict[int, Any], int]) -> None:
        self._hooks, self.id = weakref.ref(state[0]), state[1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class HookList(collections.OrderedDict[int, Callable[..., Any]]):
    """Hooks in the order in which they run."""

    def add(self, hook: Callable[..., Any]) -> RemovableHandle:
        if not callable(hook):
            raise TypeError(f"a hook must be callable, not {type(hook).__name__}")
        handle = RemovableHandle(self)
        while handle.id in self:  # unpickled hooks have the ids of another process
            handle = RemovableHandle(self)
        self[handle.id] = hook
        return handle

    def snapshot(self) -> list[Callable[..., Any]]:
        """A copy to iterate over, since a hook may add or remove others."""
        if self:
            refuse_replay("it runs a hook")
        return list(self.values())


class NodeHooks:
    """A node's hooks, in the order in which they run. The first two kinds are per output."""

    def __init__(self) -> None:
        self.tensor: dict[int, HookList] = {}
        self.retained: dict[int, weakref.ref[Tensor]] = {}
        self.pre = HookList()
        self.post = HookList()


class LeafHooks:
    """A leaf's hooks. They live on the tensor, because its node lives only as long as a graph."""

    def __init__(self) -> None:
        self.tensor = HookList()
        self.post_accumulate = HookList()
        self.observers = HookList()  # ours, which a compiled call may replay
