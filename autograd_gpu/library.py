"""Defining operators of your own, which then appear in ``ops``."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ._library import registry
from ._library.fallback import get_autograd_fallback_mode, set_autograd_fallback_mode
from ._library.operator import EXPLICIT, IMPLICIT, Kernel, Operator
from ._library.schema import infer, parse

__all__ = [
    "CustomOpDef",
    "Library",
    "custom_op",
    "define",
    "get_autograd_fallback_mode",
    "impl",
    "register_autograd",
    "register_kernel",
    "set_autograd_fallback_mode",
]

_DeviceTypes = str | Sequence[str] | None
_defining: set[str] = set()  # the namespaces that have a DEF library


def _undo(steps: list[Callable[[], object]]) -> None:
    while steps:
        steps.pop()()


class Library:
    """Defines operators in the namespace ``ns``, with kernels. They last as long as it does.

    ``kind`` is ``"DEF"`` for the one owner of a namespace, ``"FRAGMENT"`` to add to a namespace,
    or ``"IMPL"`` to add only kernels. ``dispatch_key`` is the default for ``impl``.

    >>> library = torch.library.Library("demo", "DEF")
    >>> library.define("twice(Tensor x) -> Tensor")
    'twice'
    >>> library.impl("twice", lambda x: x + x, "CompositeImplicitAutograd")
    >>> torch.ops.demo.twice(torch.tensor(2.0))
    tensor(4.)
    """

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        if kind not in ("DEF", "FRAGMENT", "IMPL"):
            raise ValueError(f"Unsupported kind {kind!r}: expected DEF, FRAGMENT or IMPL")
        if kind == "DEF" and ns in _defining:
            raise RuntimeError(
                f"Only a single DEF library can register the namespace {ns}; use FRAGMENT for the"
                " others"
            )
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._undo: list[Callable[[], object]] = []
        self._destroy = weakref.finalize(self, _undo, self._undo)
        if kind == "DEF":
            _defining.add(ns)
            self._undo.append(functools.partial(_defining.discard, ns))

    def define(self, schema: str) -> str:
        """Declare one, such as ``"scale(Tensor x, float by) -> Tensor"``; return its name."""
        if self.kind == "IMPL":
            raise RuntimeError("Cannot define an operator in an IMPL library; use DEF or FRAGMENT")
        operator = Operator(self.ns, parse(schema))
        registry.define(operator)
        self._undo.append(functools.partial(registry.undefine, operator))
        return operator.name().partition("::")[2]

    def impl(self, op_name: Any, fn: Kernel, dispatch_key: str = "") -> None:
        """Give an operator the kernel ``fn``.

        The keys are ``CPU``, ``CUDA``, ``CompositeExplicitAutograd`` (any device), ``Autograd``,
        and by default ``CompositeImplicitAutograd`` (written in differentiable ops).
        """
        is_bare = isinstance(op_name, str) and "::" not in op_name
        operator = _operator(f"{self.ns}::{op_name}" if is_bare else op_name)
        key = dispatch_key or self.dispatch_key or IMPLICIT
        operator._register(key, fn)
        self._undo.append(functools.partial(operator._kernels.pop, key, None))


def _operator(op: Any) -> Operator:
    if isinstance(op, CustomOpDef):
        return op._operator
    if isinstance(op, registry.Overloads):
        return op.default
    if not isinstance(op, Operator | str):
        raise TypeError(f"expected an operator of your own, or its name, but got {op!r}")
    return registry.find(op) if isinstance(op, str) else op


def _split_name(qualname: str) -> tuple[str, str]:
    namespace, separator, name = qualname.partition("::")
    if not (separator and namespace.isidentifier() and name):
        raise ValueError(f'Expected a name of the form "namespace::name", but got {qualname!r}')
    return namespace, name


def _keys(types: _DeviceTypes) -> list[str]:
    names = ["default"] if types is None else [types] if isinstance(types, str) else types
    return [{"cpu": "CPU", "cuda": "CUDA", "default": EXPLICIT}.get(name, name) for name in names]


def define(qualname: str, schema: str, *, lib: Library | None = None) -> None:
    """Declare ``"namespace::name"`` with a schema such as ``"(Tensor x) -> Tensor"``."""
    namespace, name = _split_name(qualname)
    if lib is None:
        registry.define(Operator(namespace, parse(name + schema)))
    else:
        lib.define(name + schema)


def impl(
    qualname: str | Library, types: Any, func: Any = None, *, lib: Library | None = None
) -> Any:
    """Give an operator a kernel for ``"cpu"``, ``"cuda"``, ``"default"`` or a dispatch key.

    Without ``func`` it is a decorator, also in the older form ``impl(library, name, key)``.
    """
    if isinstance(qualname, Library):
        return impl(
            f"{qualname.ns}::{types}", func or qualname.dispatch_key or IMPLICIT, lib=qualname
        )
    name = qualname

    def register(kernel: Kernel) -> Kernel:
        for key in _keys(types):
            if lib is None:
                _operator(name)._register(key, kernel)
            else:
                lib.impl(name, kernel, key)
        return kernel

    return register if func is None else register(func)


def register_kernel(op: Any, device_types: _DeviceTypes, func: Kernel | None = None) -> Any:
    """Give ``op`` a kernel for some device types, or for all. Without ``func`` it decorates."""

    def register(kernel: Kernel) -> Kernel:
        for key in _keys(device_types):
            _operator(op)._register(key, kernel, replace=True)
        return kernel

    return register if func is None else register(func)


def register_autograd(op: Any, backward: Kernel, *, setup_context: Kernel | None = None) -> None:
    """Give ``op`` a ``backward(ctx, *grads)``, and a ``setup_context(ctx, inputs, output)``."""
    _operator(op)._register_autograd(backward, setup_context)


class CustomOpDef:
    """An operator that ``custom_op`` made. Call it like the function."""

    def __init__(self, operator: Operator, function: Kernel) -> None:
        self._operator = operator
        functools.update_wrapper(self, function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._operator(*args, **kwargs)

    def register_kernel(self, device_types: _DeviceTypes, fn: Kernel | None = None) -> Any:
        """See ``library.register_kernel``."""
        return register_kernel(self, device_types, fn)

    def register_autograd(self, backward: Kernel, *, setup_context: Kernel | None = None) -> None:
        """See ``library.register_autograd``."""
        register_autograd(self, backward, setup_context=setup_context)


def custom_op(
    name: str,
    fn: Kernel | None = None,
    /,
    *,
    mutates_args: Iterable[str] | str,
    device_types: _DeviceTypes = None,
    schema: str | None = None,
) -> Any:
    """Make a function the operator ``"namespace::name"``, which autograd does not look into.

    ``mutates_args`` names the arguments that it changes. Backward through it is an error until
    ``register_autograd`` is called.
    """
    namespace, short_name = _split_name(name)

    def declare(function: Kernel) -> CustomOpDef:
        declared = inferred = infer(short_name, function, mutates_args)
        if schema is not None:
            declared = parse(short_name + schema)
            if set(declared.writes) != set(inferred.writes):
                raise ValueError(
                    f"{name}: the schema mutates {declared.writes}, but mutates_args is"
                    f" {inferred.writes}"
                )
        operator = Operator(namespace, declared, needs_autograd=True)
        registry.define(operator, replace=True)
        register_kernel(operator, device_types, function)
        return CustomOpDef(operator, function)

    return declare if fn is None else declare(fn)
