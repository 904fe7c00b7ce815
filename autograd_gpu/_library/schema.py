"""Operator schemas, such as ``scale.out(Tensor(a!) x, float by=1.0, *, int[] dims=[0]) -> ()``."""

from __future__ import annotations

import ast
import inspect
import re
import typing
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._core.tensor import Tensor

_SCHEMA = re.compile(r"\s*(?:(\w+)::)?(\w+)(?:\.(\w+))?\s*\((.*?)\)\s*->\s*(\S.*)", re.DOTALL)
_ARGUMENT = re.compile(
    r"\s*(\w+)(\([^)]*\))?((?:\[\d*\]|\?)*)\s+(\w+)\s*(?:=\s*(.+?))?\s*", re.DOTALL
)
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "Tensor": (Tensor,),
    "int": (int,),
    "SymInt": (int,),
    "float": (int, float),
    "bool": (bool,),
    "str": (str,),
    "Scalar": (int, float, complex),
}


class Schema(NamedTuple):
    name: str
    overload: str
    signature: inspect.Signature  # each annotation is a type as a schema spells it, or empty
    writes: tuple[str, ...]

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """All arguments in order, with defaults. Raises TypeError if they do not fit."""
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            declared = self.signature.parameters[name].annotation
            if isinstance(declared, str) and not _fits(value, declared):
                raise TypeError(
                    f"Expected a value of type '{declared}' for argument '{name}' but instead found"
                    f" type '{type(value).__name__}'"
                )
        return tuple(bound.arguments.values())

    def call(self, kernel: Callable[..., Any], values: Iterable[Any]) -> Any:
        args, kwargs = self.split(values)
        return kernel(*args, **kwargs)

    def split(self, values: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword-only arguments among what ``bind`` gave."""
        pairs = list(zip(self.signature.parameters.values(), values, strict=True))
        named = {each.name: value for each, value in pairs if each.kind is each.KEYWORD_ONLY}
        return tuple(value for each, value in pairs if each.name not in named), named


def _fits(value: Any, declared: str) -> bool:
    if declared.endswith("?"):
        return value is None or _fits(value, declared[:-1])
    if declared.endswith("]"):
        item = declared[: declared.rindex("[")]
        return isinstance(value, list | tuple) and all(_fits(each, item) for each in value)
    return isinstance(value, _PYTHON_TYPES.get(declared, object))


def parse(text: str) -> Schema:
    match = _SCHEMA.fullmatch(text)
    if match is None:
        raise RuntimeError(
            f"cannot parse the schema {text!r}: expected `name(Type argument, ...) -> Type`"
        )
    parameters, writes = [], []
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    for piece in re.findall(
        r"""(?:\[[^\]]*\]|\([^)]*\)|"[^"]*"|'[^']*'|[^,])+""", match[4].strip()
    ):
        if piece.strip() == "*":
            kind = inspect.Parameter.KEYWORD_ONLY
            continue
        try:
            base, aliasing, suffixes, name, default = _ARGUMENT.fullmatch(piece).groups()  # type: ignore[union-attr]
            value = inspect.Parameter.empty if default is None else ast.literal_eval(default)
        except (AttributeError, SyntaxError, ValueError):
            raise RuntimeError(
                f"cannot parse the argument {piece.strip()!r} of the schema {text!r}"
            ) from None
        parameters.append(inspect.Parameter(name, kind, default=value, annotation=base + suffixes))
        writes += [name] if "!" in (aliasing or "") else []
    return Schema(match[2], match[3] or "default", inspect.Signature(parameters), tuple(writes))


def infer(name: str, function: Callable[..., Any], mutates_args: Iterable[str] | str) -> Schema:
    """The schema of a Python function. Arguments annotated as Tensor are checked to be so."""
    signature = inspect.signature(function)
    try:
        hints = typing.get_type_hints(function)
    except NameError:  # the annotations name something local
        hints = {}
    parameters = []
    for each in signature.parameters.values():
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise ValueError(
                f"custom_op {name}: we do not support *args or **kwargs, but got {each}"
            )
        parameters.append(
            each.replace(annotation="Tensor" if hints.get(each.name) is Tensor else each.empty)
        )
    writes = tuple(signature.parameters if mutates_args == "unknown" else mutates_args)
    if unknown := set(writes) - signature.parameters.keys():
        raise ValueError(
            f"custom_op {name}: {sorted(unknown)} in mutates_args were not found in the signature"
        )
    return Schema(name, "default", inspect.Signature(parameters), writes)
