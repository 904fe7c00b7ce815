"""What ``compile`` returns."""

from __future__ import annotations

import functools
import sys
import textwrap
import types
from collections.abc import Callable
from typing import Any

from .._core.state import Opaque
from ..nn.modules.module import Module
from .executor import Executor, Options
from .notices import CompileError

_WARM_UP = (
    6  # calls: to set things up, to settle the grads, and to record twice, with some to spare
)


class Text(str):
    """Shows itself at the prompt as ``print`` would."""

    def __repr__(self) -> str:
        return str(self)


class Compiled(Opaque):
    """A compiled function or module. Call it as you would the original."""

    __slots__ = ()
    _executor: Executor

    def __init_subclass__(cls) -> None:
        """The class of a twin is not announced to its module's, which may keep a registry."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._executor(*args, **kwargs)

    def graph_for(self, /, *args: Any, **kwargs: Any) -> str:
        """The typed graph that a call with these arguments replays, with its fusion groups.

        If there is none yet, the function is called until there is.
        """
        executor = self._executor
        for _ in range(_WARM_UP):
            case = executor.cases.get(executor.inputs(args, kwargs).key)
            if case is not None and case.plan is not None:
                later = case.plan.backward.cases.values() if case.plan.backward else ()
                backwards = [f"backward: {each.plan.as_text()}" for each in later if each.plan]
                return Text("\n".join([case.plan.as_text(), *backwards]))
            executor(*args, **kwargs)
        raise CompileError(f"graph_for: this call has no graph.\n{self.explain()}")

    def explain(self) -> str:
        """What has been compiled, recompiled or left eager so far, and why."""
        return Text("\n".join(_explanation(self._executor)))


def _explanation(executor: Executor) -> list[str]:
    cases = [case for case in executor.cases.values() if case.plan is not None]
    replays = sum(case.replays for case in cases)
    lines = [f"{executor.name}: {executor.calls} calls, {replays} replayed, {len(cases)} plan(s)"]
    for number, case in enumerate(cases, 1):
        assert case.plan is not None
        lines.append(
            f"  plan {number}: compiled in {case.seconds:.2f} s, replayed {case.replays} times"
        )
        lines += [f"    recompiled because {case.cause}"] * bool(case.cause)
        lines.append(f"    {case.plan.runner.summary}")
        if case.plan.backward is not None and case.plan.backward.calls:
            lines += [textwrap.indent(line, "    ") for line in _explanation(case.plan.backward)]
    return lines + [
        f"  {count} eager call(s): {reason}" for reason, count in executor.eager.items()
    ]


class CompiledFunction(Compiled):
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        name = getattr(function, "__name__", type(function).__name__)
        self._executor, self._options = Executor(function, name, options), options

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _BoundMethod(self, instance)

    def __reduce__(self) -> tuple[Any, ...] | str:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name  # under which the original can no longer be found
        return CompiledFunction, (self.__wrapped__, self._options)


class _BoundMethod(Opaque):
    def __init__(self, function: CompiledFunction, instance: object) -> None:
        self.__wrapped__ = types.MethodType(function, instance)
        self.graph_for = functools.partial(function.graph_for, instance)
        self.explain = function.explain

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


def _original(twin: Compiled) -> Any:
    return twin._executor.function


def compiled_module(module: Module, options: Options) -> Any:
    """A twin that shares all attributes, so that its ``state_dict`` has the same keys."""
    module = getattr(module, "_orig_mod", module)
    cls = type(module)
    # Only the garbage collector frees a class, so the module is held by the instance.
    members = {
        "__module__": cls.__module__,
        "__slots__": ("_executor",),
        "__new__": lambda _, *args, **kwargs: cls(*args, **kwargs),  # as when it is sliced
        "_orig_mod": property(_original),
        "__wrapped__": property(_original),
        "__reduce_ex__": lambda self, protocol: (compiled_module, (_original(self), options)),
    }
    twin: Any = object.__new__(type(cls.__name__, (Compiled, cls), members))
    object.__setattr__(twin, "__dict__", vars(module))
    object.__setattr__(twin, "_executor", Executor(module, cls.__name__, options))
    return twin
