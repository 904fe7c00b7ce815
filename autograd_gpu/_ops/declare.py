"""Declaring pointwise ops, in-place methods and operators. See ``docs/architecture.md``."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from .._codegen.formula import Formula, Value
from .._core import autocast
from .._core.dtypes import Kind
from .._core.fastpath import FastPointwise, python_operator
from .._core.pointwise import ALL_KINDS, REAL, Returns, check_fits
from .._core.primitive import tensors_in
from .._core.promotion import Operand
from .._core.state import local
from .._core.tensor import Tensor
from .._core.views import as_own, check_writable

__all__ = [
    "ALL_KINDS",
    "INTEGRAL",
    "NUMERIC",
    "ONLY_FLOATING",
    "REAL",
    "Returns",
    "Value",
    "binary",
    "inplace",
    "operator",
    "pointwise",
    "returns_own",
    "set_aside",
    "unary",
]

_P = ParamSpec("_P")
_Result = TypeVar("_Result")
Scalar = Callable[..., Value]
INTEGRAL = frozenset({Kind.BOOL, Kind.INTEGER})
NUMERIC = ALL_KINDS - {Kind.BOOL}
ONLY_FLOATING = frozenset({Kind.FLOATING})


def pointwise(
    returns: Returns = Returns.COMMON,
    kinds: frozenset[Kind] = REAL,
    *,
    node: str | None = None,
    **derivatives: Scalar,
) -> Callable[[Scalar], FastPointwise]:
    """Make a primitive of a scalar formula. Each keyword gives the gradient formula of an input.

    A public function in front of it calls ``op.call(...)``, and a method ``op.inplace(...)``.
    """

    def declare(function: Scalar) -> FastPointwise:
        op = FastPointwise(Formula(function.__name__.strip("_"), function), returns, kinds, node)
        for name in sorted(derivatives, key=op.parameters.index):
            op.add_derivative(name, derivatives[name])
        op.call = op.shortcut()
        return op

    return declare


def _public(op: FastPointwise, function: Scalar) -> Any:
    call: Any = op.call
    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(call, attribute, getattr(function, attribute))
    call._primitive = op
    return call


def unary(
    returns: Returns = Returns.COMMON, kinds: frozenset[Kind] = REAL, **derivatives: Any
) -> Callable[[Scalar], Callable[[Tensor], Tensor]]:
    """Like ``pointwise``, for an op whose public form is just ``op(input)``."""
    return lambda function: _public(pointwise(returns, kinds, **derivatives)(function), function)


def binary(
    returns: Returns = Returns.COMMON, kinds: frozenset[Kind] = REAL, **derivatives: Any
) -> Callable[[Scalar], Callable[[Operand, Operand], Tensor]]:
    """Like ``pointwise``, for an op whose public form is just ``op(input, other)``."""
    return lambda function: _public(pointwise(returns, kinds, **derivatives)(function), function)


def inplace(
    function: Callable[Concatenate[Tensor, _P], Tensor],
) -> Callable[Concatenate[Tensor, _P], Tensor]:
    """The in-place method of an op: one kernel for ``unary`` and ``binary`` ones, else a copy."""
    primitive: FastPointwise | None = getattr(function, "_primitive", None)
    name = f"{function.__name__}_"

    @functools.wraps(function, updated=())  # or operator() would take it for the plain op
    def method(self: Tensor, /, *args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        if primitive is not None and not kwargs and len(args) == len(primitive.parameters) - 1:
            return primitive.inplace(self, *args)  # type: ignore[arg-type]
        recording = local.state.grad_enabled
        check_writable(name, self, recording and self.requires_grad)
        # Backward may need the old values of any argument that is about to be overwritten.
        kept: list[Any] = [
            (
                each.clone()
                if recording and isinstance(each, Tensor) and each._storage is self._storage
                else each
            )
            for each in (self, *args)
        ]
        result = autocast.for_writing(function, [*kept, *kwargs.values()])(
            kept[0], *kept[1:], **kwargs
        )
        check_fits(name, self, result._dtype, result._array.shape, result._device)
        return self.copy_(result)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"The in-place form of ``{function.__name__}``."
    return method


def returns_own(function: Callable[_P, _Result]) -> Callable[_P, _Result]:
    """Apply ``as_own`` to any result of a composite op that is a view of one of its temporaries."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        def own(result: Any) -> Any:
            if not isinstance(result, Tensor) or result._view is None:
                return result
            given = tensors_in((args, tuple(kwargs.values())))
            return (
                result
                if any(each._storage is result._storage for each in given)
                else as_own(result)
            )

        results: Any = function(*args, **kwargs)
        return tuple(map(own, results)) if type(results) is tuple else own(results)

    return call


def set_aside(saved: Tensor, *others: Tensor | None) -> Tensor:
    """A copy of ``saved``, if an op on it and ``others`` will have a backward.

    It may then be changed in place, as it may if autocast has given the op a wider copy.
    """
    has_backward = any(each is not None and each.requires_grad for each in (saved, *others))
    return saved.clone() if has_backward and local.state.grad_enabled else saved


def operator(
    function: Callable[..., Tensor], reflected: bool = False
) -> Callable[[Tensor, Any], Tensor]:
    """A Python operator made of a function of two operands, or of a pointwise primitive."""
    op = getattr(function, "_primitive", function)
    call = (
        op.shortcut(as_operator=True)
        if isinstance(op, FastPointwise)
        else python_operator(function)
    )
    return (lambda self, other: call(other, self)) if reflected else call
