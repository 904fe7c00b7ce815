"""Registering hooks on tensors, and running a node's hooks."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .._core.history import AccumulateGrad
from .._core.hooks import HookList, LeafHooks, NodeHooks, RemovableHandle
from .._core.node import Grads
from .._core.tensor import Tensor


def _leaf_hooks(leaf: Tensor) -> LeafHooks:
    if leaf._leaf_hooks is None:
        leaf._leaf_hooks = LeafHooks()
        node = leaf._accumulator and leaf._accumulator()
        if isinstance(node, AccumulateGrad):
            node._adopt_hooks()
    return leaf._leaf_hooks


def _check_requires_grad(tensor: Tensor) -> None:
    if not tensor.requires_grad:
        raise RuntimeError("cannot register a hook on a tensor that doesn't require gradient")


def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call ``hook(grad)`` when this tensor's gradient is known. It may return a new gradient."""
    _check_requires_grad(self)
    node = self.grad_fn
    if node is None:
        return _leaf_hooks(self).tensor.add(hook)
    return node._ensure_hooks().tensor.setdefault(self.output_nr, HookList()).add(hook)


def register_post_accumulate_grad_hook(
    self: Tensor, hook: Callable[[Tensor], None]
) -> RemovableHandle:
    """Call ``hook(leaf)`` each time that backward has updated this leaf's ``grad``."""
    _check_requires_grad(self)
    if not self.is_leaf:
        raise RuntimeError("post accumulate grad hooks cannot be registered on non-leaf tensors")
    return _leaf_hooks(self).post_accumulate.add(hook)


def observe_accumulation(leaf: Tensor, observer: Callable[[], None]) -> RemovableHandle:
    """Call ``observer()`` after the leaf's own hooks. Unlike those, it allows a replay."""
    return _leaf_hooks(leaf).observers.add(observer)


def retain_grad(self: Tensor) -> None:
    """Have backward fill ``grad`` although this is not a leaf."""
    if not self.requires_grad:
        raise RuntimeError("can't retain_grad on Tensor that has requires_grad=False")
    node = self.grad_fn
    if node is not None:
        self._retains_grad = True
        node._ensure_hooks().retained[self.output_nr] = weakref.ref(self)


def mark_escaped(grads: Iterable[Tensor | None]) -> None:
    """User code may hold these gradients. See Note [Owning a gradient]."""
    for grad in grads:
        if grad is not None:
            grad._storage.escaped = True


def _checked(hook: Callable[..., Any], old: Tensor | None, new: Any) -> Tensor | None:
    name = getattr(hook, "__name__", type(hook).__name__)
    if new is None:
        return None
    if not isinstance(new, Tensor):
        raise TypeError(f"expected Variable, but hook {name!r} returned {type(new).__name__!r}")
    if old is None:
        raise RuntimeError(f"hook {name!r} can't replace a None gradient with a non-None value")
    for what, field in (("type", "dtype"), ("device", "device"), ("size", "shape")):
        if getattr(old, field) != getattr(new, field):
            raise RuntimeError(
                f"hook {name!r} has changed the {what} of value (was {getattr(old, field)} got "
                f"{getattr(new, field)})"
            )
    new._storage.escaped = True
    return new


def run_tensor_hooks(hooks: NodeHooks, grads: list[Tensor | None]) -> None:
    for index, registered in list(hooks.tensor.items()):
        for hook in registered.snapshot():
            mark_escaped([grads[index]])
            replacement = hook(grads[index])
            if replacement is not None:
                grads[index] = _checked(hook, grads[index], replacement)
    for index, reference in list(hooks.retained.items()):
        tensor, grad = reference(), grads[index]
        if tensor is not None and grad is not None:
            tensor._grad = grad.clone() if tensor._grad is None else tensor._grad + grad


def _run_node_hooks(hooks: HookList, grads: Grads, *extra: Grads) -> Grads:
    for hook in hooks.snapshot():
        for shown in (grads, *extra):
            mark_escaped(shown)
        result = hook(tuple(grads), *map(tuple, extra))
        if result is None:
            continue
        if not isinstance(result, tuple | list):
            raise TypeError(f"expected tuple, but hook returned {type(result).__name__!r}")
        if len(result) != len(grads):
            raise RuntimeError(
                f"hook has returned an incorrect number of values (got {len(result)}, but "
                f"expected {len(grads)})"
            )
        grads = [_checked(hook, old, new) for old, new in zip(grads, result, strict=True)]
    return grads


def run_pre_hooks(hooks: NodeHooks, grad_outputs: Grads) -> Grads:
    return _run_node_hooks(hooks.pre, grad_outputs)


def run_post_hooks(hooks: NodeHooks, grad_inputs: Grads, grad_outputs: Grads) -> Grads:
    return _run_node_hooks(hooks.post, grad_inputs, grad_outputs)
