"""NumPy's and CuPy's ufuncs, and Python's operators between tensors and arrays, as tensor ops."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backends.cuda.runtime import cupy
from .._backends.types import BFLOAT16
from .._core.dtypes import DType, bool_
from .._core.promotion import Operand
from .._core.tensor import Tensor
from .operands import (
    Converter,
    check_out,
    dtype_of,
    is_array,
    on_arrays,
    result_dtype,
    spared,
    store,
    torch,
)

# Each table maps the name of a ufunc to that of our op. These ops take Python numbers too.
_OPERATORS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "true_divide",
    "floor_divide": "floor_divide",
    "remainder": "remainder",
    "power": "pow",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "matmul": "matmul",
    **{name: name for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
}
_OPS = {
    **_OPERATORS,
    "negative": "neg",
    "positive": "clone",
    "absolute": "abs",
    "fabs": "abs",
    "rint": "round",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arctan2": "atan2",
    "arcsinh": "asinh",
    "arccosh": "acosh",
    "arctanh": "atanh",
    "float_power": "pow",
    "expit": "sigmoid",
    "gammaln": "lgamma",
    "invert": "bitwise_not",
    **{name: name for name in ("sqrt", "square", "reciprocal", "fmod", "floor", "ceil", "trunc")},
    **{name: name for name in ("exp", "expm1", "log", "log2", "log10", "log1p", "logaddexp")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot")},
    **{name: name for name in ("maximum", "minimum", "isnan", "isinf", "isfinite", "where")},
    **{name: name for name in ("logical_and", "logical_or", "logical_xor", "logical_not")},
    **{name: name for name in ("erf", "erfc", "logit", "xlogy", "digamma")},
}


def _sign(x: Tensor) -> Tensor:
    return x.sign().where(~x.isnan(), x.detach())


def _copysign(x: Tensor, sign: Tensor) -> Tensor:
    return x.where(_signbit(x) == _signbit(sign), -x)


def _signbit(x: Tensor) -> Tensor:
    x = x.detach()
    return (x < 0) | (1 / x < 0)


def _ignoring_nan(extreme: str) -> Callable[[Tensor, Tensor], Tensor]:
    def choose(a: Tensor, b: Tensor) -> Any:
        return getattr(torch, extreme)(b.where(a.isnan(), a), a.where(b.isnan(), b))

    return choose


_COMPOSED: dict[str, Callable[..., Any]] = {
    "sign": _sign,
    "copysign": _copysign,
    "fmax": _ignoring_nan("maximum"),
    "fmin": _ignoring_nan("minimum"),
    "conjugate": lambda x: x.conj().clone(),
    "exp2": lambda x: 2**x,
    "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3),
    "logaddexp2": lambda a, b: torch.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "ndtr": lambda x: torch.erfc(x * -math.sqrt(0.5)) / 2,
    "divmod": lambda a, b: (a // b, a % b),
}
_SYNONYMS = {"true_divide": "divide", "radians": "deg2rad", "degrees": "rad2deg", "psi": "digamma"}
_BY_OPERATOR = {op: name for name, op in _OPERATORS.items()}
_KEEP_NOTHING = {"add", "subtract", "equal", "not_equal"} | {
    *("less", "less_equal", "greater", "greater_equal")
}
_METHODS: dict[tuple[str, str], Callable[..., Any]] = {
    ("add", "reduce"): np.sum,
    ("multiply", "reduce"): np.prod,
    ("maximum", "reduce"): np.max,
    ("minimum", "reduce"): np.min,
    ("add", "accumulate"): np.cumsum,
    ("multiply", "accumulate"): np.cumprod,
}
_CUPY_PREFIXES = "cupyx_scipy_special_", "cupyx_scipy_", "cupy_"


@functools.cache
def _loop_dtype(name: str, types: tuple[Any, ...]) -> DType:
    """The dtype in which NumPy computes. SciPy's functions go by the rule of one like them."""
    model = getattr(np, name, np.exp if len(types) == 1 else np.arctan2)
    return dtype_of(model.resolve_dtypes((*types, *[None] * model.nout))[0])


def _type_of(value: Operand) -> Any:
    if isinstance(value, Tensor):
        return value._dtype._numpy
    return bool_._numpy if isinstance(value, bool) else type(value)


def _compute(name: str, inputs: Sequence[Any], dtype: Any = None) -> Any:
    if name not in _OPS and name not in _COMPOSED:
        raise NotImplementedError("no op computes it")
    convert = Converter(inputs, may_read=name not in _KEEP_NOTHING)
    flags = [convert.tensor(inputs[0]).bool()] if name == "where" else []
    operands = [convert.operand(each) for each in inputs[len(flags) :]]
    types = tuple(map(_type_of, operands))
    if dtype is not None:
        common = dtype_of(dtype)
    elif flags or any(each is BFLOAT16 for each in types):
        common = result_dtype(operands)
    else:
        common = _loop_dtype(name, types)
    if name == "reciprocal" and not common._differentiable:
        raise NotImplementedError("NumPy's is an integer")
    takes_numbers = name in _OPERATORS and any(isinstance(each, Tensor) for each in operands)
    for position, each in enumerate(operands):
        if isinstance(each, Tensor):
            operands[position] = each.to(common)
        elif not takes_numbers:
            operands[position] = torch.tensor(each, dtype=common)
    return (_COMPOSED.get(name) or getattr(torch, _OPS[name]))(*flags, *operands)


def where(condition: Any, x: Any, y: Any) -> Any:
    return _compute("where", (condition, x, y))


def _call(name: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    name = _SYNONYMS.get(name, name)
    for key, value in options.items():
        if key not in ("out", "dtype") and not (key == "casting" and value == "same_kind"):
            raise NotImplementedError(f"its argument {key!r} is not supported")
    outs = options.get("out")
    out, *others = (outs if isinstance(outs, tuple) else (outs,)) or (None,)
    if others or (name == "divmod" and out is not None):
        raise NotImplementedError("its argument 'out' is not supported")
    check_out(out)
    result = _compute(name, [spared(each, out) for each in inputs], options.get("dtype"))
    return store(name, result, out)


def _by_method(name: str, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if method == "__call__":
        return _call(name, inputs, options)
    if (name, method) in _METHODS:
        return _METHODS[name, method](*inputs, **{"axis": 0} | options | _single_out(options))
    converted = Converter(inputs).tensor
    if method == "outer":
        first, second = map(converted, inputs)
        return _call(name, (first[(..., *[None] * second.ndim)], second), options)
    if (name, method) == ("add", "at") and isinstance(inputs[0], Tensor):
        target, key, values = inputs
        key = key if isinstance(key, tuple) else (key,)
        if not any(item is None or item is ... or isinstance(item, slice) for item in key):
            indices = [converted(item) for item in key]
            target.index_put_(indices, converted(values).to(target.dtype), accumulate=True)
            return None
    raise NotImplementedError("no op computes it")


def _single_out(options: dict[str, Any]) -> dict[str, Any]:
    return {"out": options["out"][0]} if "out" in options else {}


def _obstacle(name: str, error: NotImplementedError) -> str | None:
    return None if name == "signbit" else str(error)


def numpy_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    name = ufunc.__name__
    for each in inputs:
        known = isinstance(each, Tensor) or is_array(each)
        if not known and hasattr(type(each), "__array_ufunc__"):
            return NotImplemented
    # Anyone can make a ufunc, and call it what they like.
    modules = np, sys.modules.get("scipy.special")
    if not any(getattr(module, name, None) is ufunc for module in modules):
        name = f"{name} (not NumPy's own)"
    plain = method == "__call__" and not options
    if plain and name in _OPERATORS and isinstance(inputs[0], np.generic):
        # This is how `numpy.sqrt(2) * tensor` arrives, and it should promote as in PyTorch.
        return getattr(torch, _OPERATORS[name])(inputs[0].item(), inputs[1])
    try:
        return _by_method(name, method, inputs, options)
    except NotImplementedError as error:
        obstacle = _obstacle(name, error)
    label = f"the ufunc {name}" if method == "__call__" else f"{name}.{method}"
    written = inputs[0] if method == "at" else options.get("out")
    function = getattr(ufunc, method)
    return on_arrays(label, function, inputs, options, written=written, obstacle=obstacle)


class NumpyUfuncHook:
    """``Tensor.__array_ufunc__``, which is None on a CUDA tensor itself.

    NumPy looks it up on the class. CuPy looks on the object, and None makes its operators defer to
    the tensor's. That is the only way in for ``cupy_array @ tensor``.
    """

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        if tensor is None:
            return numpy_ufunc
        return None if tensor.is_cuda else functools.partial(numpy_ufunc, tensor)


def cupy_kernel(self: Tensor, kernel: Any, *args: Any, **options: Any) -> Any:
    """CuPy hands over each ufunc and ElementwiseKernel that gets a tensor."""
    name, outs = kernel.name, args[kernel.nin :]
    prefix = next(filter(name.startswith, _CUPY_PREFIXES), "")
    obstacle: str | None = "nothing is known of its derivative"
    if isinstance(kernel, cupy.ufunc) and len(args) >= kernel.nin:
        name = name.removeprefix(prefix)
        try:
            return _call(name, args[: kernel.nin], {"out": outs, **options})
        except NotImplementedError as error:
            obstacle = _obstacle(name, error)
        name = f"{prefix.replace('_', '.')}{name}"
    written = [outs, options.get("out")]
    return on_arrays(name, kernel, args, options, written=written, obstacle=obstacle)


def operate_with_array(self: Tensor, function: Callable[..., Tensor], left: Any, right: Any) -> Any:
    """A Python operator, given as the op ``function``, whose other operand is no tensor."""
    op = getattr(function, "name", None) or function.__name__
    if not (is_array(left) or is_array(right)):
        return NotImplemented
    name = _BY_OPERATOR.get(op.strip("_"))
    if name is None or op.endswith("_"):
        convert = Converter(self, may_read=name not in _KEEP_NOTHING)
        return function(convert.operand(left), convert.operand(right))
    return numpy_ufunc(self, getattr(np, name), "__call__", left, right)
