"""An interpreter for the part of pickle that builds plain data.

Python's own unpickler is not used even with a list of allowed names, because a file could still
set attributes on the allowed objects, or make it allocate any amount of memory.
"""

from __future__ import annotations

import collections
import pickle
import pickletools
from collections.abc import Callable, Iterable
from typing import Any

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("BINSTRING", "SHORT_BINSTRING", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY: dict[str, type] = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_ARITIES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}


class Forbidden(pickle.UnpicklingError):
    """The pickle needs more than plain data."""


def as_keys(values: Iterable[Any]) -> list[Any]:
    """``values``, if they are cheap to hash. Tuples that share their parts can take for ever."""
    keys = list(values)
    for key in keys:
        parts = [key]
        for part in parts:
            parts += part if isinstance(part, tuple) else ()
            if len(parts) > 256:
                raise ValueError("a key is too large")
    return keys


def unpickle(
    file: Any, find: Callable[[str, str], Any], find_persistent: Callable[[Any], Any]
) -> Any:
    """Read one pickle. It can call nothing but what ``find(module, name)`` returns."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def operands(name: str) -> list[Any]:
        start = len(stack) - _ARITIES[name] if name in _ARITIES else marks.pop()
        taken, stack[start:] = stack[start:], []
        return taken

    argument: Any
    for opcode, argument, _ in pickletools.genops(file):
        match name := opcode.name:
            case _ if name in _LITERALS:
                stack.append(argument)
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case _ if name in _EMPTY:
                stack.append(_EMPTY[name]())
            case "MARK":
                marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(operands(name)))
            case "FROZENSET":
                stack.append(frozenset(as_keys(operands(name))))
            case "APPEND" | "APPENDS":
                items = operands(name)
                list.extend(stack[-1], items)
            case "ADDITEMS":
                items = operands(name)
                set.update(stack[-1], as_keys(items))
            case "SETITEM" | "SETITEMS":
                items = operands(name)
                if not isinstance(stack[-1], dict):
                    raise Forbidden(f"it sets items of a {type(stack[-1]).__name__}")
                for key, value in zip(as_keys(items[::2]), items[1::2], strict=True):
                    stack[-1][key] = value
            case "GLOBAL":
                stack.append(find(*argument.split(" ")))
            case "STACK_GLOBAL":
                stack[-2:] = [find(*map(str.__str__, stack[-2:]))]
            case "REDUCE":
                stack[-2:] = [stack[-2](*tuple.__iter__(stack[-1]))]
            case "BINPERSID":
                stack[-1] = find_persistent(stack[-1])
            case "BUILD" if type(stack[-2]) is collections.OrderedDict:
                stack.pop()  # a state dict's `_metadata`: the versions of PyTorch's modules
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise Forbidden(f"it uses the pickle instruction {name}")
    return stack[-1]
