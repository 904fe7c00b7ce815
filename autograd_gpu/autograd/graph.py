"""The graph's nodes, and control over what they save and when they tell you."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from .._core.devices import Device
from .._core.hooks import RemovableHandle
from .._core.modes import Mode
from .._core.node import Node
from .._core.primitive import Compute, Primitive, tensors_in
from .._core.state import ThreadState
from .._core.tensor import Tensor, alias
from ._backward import GradientEdge, get_gradient_edge
from ._task import GraphTask, running

__all__ = [
    "GradientEdge",
    "Node",
    "allow_mutation_on_saved_tensors",
    "disable_saved_tensors_hooks",
    "get_gradient_edge",
    "increment_version",
    "register_multi_grad_hook",
    "save_on_cpu",
    "saved_tensors_hooks",
]


class saved_tensors_hooks(Mode):
    """Keep ``pack_hook(tensor)`` for backward in place of each saved tensor.

    Backward calls ``unpack_hook`` on it to get the tensor back. Only the innermost pair applies,
    and in-place changes to the tensor are no longer caught. To keep the tensor itself, return
    ``tensor.detach()``: an op's result would otherwise keep its own node alive.
    """

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook

    def _changes(self, state: ThreadState) -> dict[str, Any]:
        if state.saved_tensor_hooks_ban is not None:
            raise RuntimeError(state.saved_tensor_hooks_ban)
        return {"saved_tensor_hooks": (self.pack_hook, self.unpack_hook)}


class save_on_cpu(saved_tensors_hooks):
    """Keep saved tensors in host memory, and copy them back for backward.

    ``pin_memory`` asks that the copy back not make the host wait.
    """

    def __init__(self, pin_memory: bool = False) -> None:
        def pack(tensor: Tensor) -> tuple[Device, Tensor]:
            return tensor.device, tensor.detach().cpu()

        def unpack(packed: tuple[Device, Tensor]) -> Tensor:
            return packed[1].to(packed[0], non_blocking=pin_memory)

        super().__init__(pack, unpack)


class disable_saved_tensors_hooks(Mode):
    """Make it an error, with this message, to have ``saved_tensors_hooks`` in the block."""

    def __init__(self, error_message: str) -> None:
        self._message = error_message

    def _changes(self, state: ThreadState) -> dict[str, Any]:
        if state.saved_tensor_hooks is not None:
            raise RuntimeError(self._message)
        return {"saved_tensor_hooks_ban": self._message}


class _Saved:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = alias(tensor)


class allow_mutation_on_saved_tensors(saved_tensors_hooks):
    """Copy a saved tensor just before it is changed in place. Run backward inside the block too."""

    def __init__(self) -> None:
        super().__init__(self._pack, self._unpack)
        self._by_memory: dict[int, weakref.WeakSet[_Saved]] = {}

    def _changes(self, state: ThreadState) -> dict[str, Any]:
        if any(
            isinstance(getattr(each, "__self__", None), type(self)) for each in state.interceptors
        ):
            raise RuntimeError("allow_mutation_on_saved_tensors contexts cannot be nested")
        return super()._changes(state) | {"interceptors": (*state.interceptors, self._intercept)}

    def _pack(self, tensor: Tensor) -> _Saved:
        saved = _Saved(tensor)
        self._by_memory.setdefault(id(tensor._storage.buffer), weakref.WeakSet()).add(saved)
        return saved

    def _unpack(self, saved: _Saved) -> Tensor:
        if not self._undo:
            raise AssertionError(
                "Trying to backward outside of the 'allow_mutation_on_saved_tensors' context in "
                "which the graph was originally recorded."
            )
        return saved.tensor

    def _intercept(self, primitive: Primitive[Any], args: tuple[Any, ...], compute: Compute) -> Any:
        for written in tensors_in([args[position] for position in primitive.writes]):
            for saved in self._by_memory.pop(id(written._storage.buffer), ()):
                saved.tensor = saved.tensor.clone()
        return compute(*args)

    def _fresh(self) -> Mode:
        return type(self)()


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tell autograd of an in-place change that it could not see, such as a kernel's of your own."""
    for each in [tensor] if isinstance(tensor, Tensor) else tensor:
        each._storage.version += 1


class _MultiHandle(RemovableHandle):
    def __init__(self, handles: list[RemovableHandle]) -> None:
        self._handles = handles

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()

    def __getstate__(self) -> Any:
        return (self._handles,)

    def __setstate__(self, state: Any) -> None:
        (self._handles,) = state


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], None], *, mode: Literal["all", "any"] = "all"
) -> RemovableHandle:
    """Call ``fn`` once per backward pass.

    With ``"all"`` it gets the list of gradients once the pass has computed all that it will; the
    others are None. With ``"any"`` it gets the first gradient to be computed.
    """
    if mode not in ("all", "any"):
        raise ValueError(f"Expects mode to be one of ('all', 'any') but got {mode}")
    # The nodes hold the hooks, so the hooks must not hold the nodes.
    keys = [object() for _ in tensors]
    nodes: weakref.WeakKeyDictionary[Node, list[object]] = weakref.WeakKeyDictionary()
    leaves = [
        (weakref.ref(each), key) for each, key in zip(tensors, keys, strict=True) if each.is_leaf
    ]
    passes: weakref.WeakKeyDictionary[GraphTask, dict[object, Tensor]] = weakref.WeakKeyDictionary()
    lock = threading.Lock()

    def expected(task: GraphTask) -> int:
        alive = [leaf for reference, _ in leaves if (leaf := reference()) is not None]
        count = sum(
            task.will_reach(get_gradient_edge(leaf).node) for leaf in alive if leaf.requires_grad
        )
        return count + sum(len(own) for node, own in nodes.items() if task.will_reach(node))

    def arrive(key: object, grad: Tensor) -> None:
        task = running.task
        assert task is not None
        with lock:
            grads = passes.setdefault(task, {})
            grads[key] = grad
            is_due = len(grads) == (1 if mode == "any" else expected(task))
        if is_due:
            fn(grad if mode == "any" else [grads.get(each) for each in keys])

    handles = []
    for tensor, key in zip(tensors, keys, strict=True):
        if tensor.grad_fn is not None:
            nodes.setdefault(tensor.grad_fn, []).append(key)
        if mode == "all" or tensor.requires_grad:
            handles.append(tensor.register_hook(functools.partial(arrive, key)))
    return _MultiHandle(handles)
