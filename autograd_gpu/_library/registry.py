"""Finding operators by name."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from .._core.primitive import NAMES, Primitive
from .._core.tensor import Tensor
from .operator import Operator

# Our primitives that PyTorch knows under another name.
_ATEN_NAMES = {
    "add_scaled": "add",
    "attention": "_scaled_dot_product_flash_attention",
    "cube": "pow",
    "dropout": "native_dropout",
    "gelu_tanh": "gelu",
    "layer_norm": "native_layer_norm",
    "log_softmax": "_log_softmax",
    "softmax": "_softmax",
    "square": "pow",
    "to_copy": "_to_copy",
    "true_divide": "div",
}
# PyTorch has an op for each of its attention kernels, and a policy may list any of them.
_ATEN_NAMES |= dict.fromkeys(
    (
        "_scaled_dot_product_cudnn_attention",
        "_scaled_dot_product_efficient_attention",
        "_scaled_dot_product_flash_attention_for_cpu",
    ),
    _ATEN_NAMES["attention"],
)


class Overloads:
    """The overloads of one operator, as attributes. A call goes to the first that fits."""

    def __init__(self, qualified_name: str) -> None:
        self._name = qualified_name
        self._overloads: dict[str, Operator] = {}

    def __getattr__(self, overload: str) -> Operator:
        if overload.startswith("_") or overload not in self._overloads:
            raise AttributeError(f"the operator has no overload named {overload!r}")
        return self._overloads[overload]

    def overloads(self) -> list[str]:
        return list(self._overloads)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        problems = []
        for operator in self._overloads.values():
            try:
                values = operator._schema.bind(args, kwargs)
            except TypeError as error:
                problems.append(f"{operator.name()}(): {error}")
            else:
                return operator._dispatch(values)
        raise RuntimeError("\n".join(problems) or f"{self._name} is no longer defined")

    def __repr__(self) -> str:
        return self._name.replace("::", ".")


_defined: dict[str, Overloads] = {}


def define(operator: Operator, replace: bool = False) -> None:
    name, overload = f"{operator.namespace}::{operator._schema.name}", operator._schema.overload
    if operator.namespace == "aten":
        raise RuntimeError(f"cannot define {name}: the namespace aten holds the built-in operators")
    overloads = _defined.setdefault(name, Overloads(name))._overloads
    if overload in overloads and not replace:
        raise RuntimeError(f"Tried to register the operator {operator.name()} multiple times")
    overloads[overload] = operator


def undefine(operator: Operator) -> None:
    name = f"{operator.namespace}::{operator._schema.name}"
    overloads = _defined[name]._overloads
    if overloads.get(operator._schema.overload) is operator:
        del overloads[operator._schema.overload]
    if not overloads:
        del _defined[name]


def find(qualified_name: str) -> Operator:
    """The operator ``namespace::name`` or ``namespace::name.overload``."""
    name, _, overload = qualified_name.partition(".")
    operator = _defined[name]._overloads.get(overload or "default") if name in _defined else None
    if operator is None:
        raise RuntimeError(f"operator {qualified_name} does not exist: define it first")
    return operator


class BuiltIn:
    """A built-in op under PyTorch's name. Any overload of it, such as ``.default``, is itself."""

    namespace = "aten"

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, overload: str) -> BuiltIn:
        if overload.startswith("_"):
            raise AttributeError(overload)
        return self

    def name(self) -> str:
        return f"aten::{self.__name__}"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = _public_function(self.__name__)
        if function is None:
            raise NotImplementedError(f"{self} can be named in a checkpoint policy, but not called")
        return function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"aten.{self.__name__}.default"


def _public_function(name: str) -> Any:
    package = importlib.import_module(__name__.partition(".")[0])
    found = [getattr(owner, name, None) for owner in (package, Tensor, package.nn.functional)]
    return next(filter(callable, found), None) if not name.startswith("_") else None


_built_in = functools.cache(BuiltIn)


def operator_of(primitive: Primitive[Any]) -> Operator | BuiltIn:
    """The object by which users name ``primitive``."""
    operator: Operator | None = getattr(primitive, "operator", None)
    return operator or _built_in(_ATEN_NAMES.get(primitive.name, primitive.name))


class Namespace:
    """The operators of one namespace, as attributes."""

    def __init__(self, name: str) -> None:
        self._namespace = name

    def __getattr__(self, name: str) -> Overloads | BuiltIn:
        if name.startswith("__"):
            raise AttributeError(name)
        if self._namespace == "aten":
            if _public_function(name) or name in {*NAMES, *_ATEN_NAMES, *_ATEN_NAMES.values()}:
                return _built_in(_ATEN_NAMES.get(name, name))
        elif overloads := _defined.get(f"{self._namespace}::{name}"):
            return overloads
        raise AttributeError(
            f"the operator namespace {self._namespace!r} has no attribute {name!r}"
        )
