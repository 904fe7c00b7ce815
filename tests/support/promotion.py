"""What the promotion tests and their comparison with PyTorch have in common."""

import math

import numpy as np

SHORT_NAMES = {
    "b": "bool", "u8": "uint8", "i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64",
    "f16": "float16", "bf": "bfloat16", "f32": "float32", "f64": "float64",
    "c64": "complex64", "c128": "complex128",
}  # fmt: skip
SPECIAL_VALUES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, math.inf, -math.inf, math.nan]

UNARY = [
    *("neg", "abs", "sign", "signbit", "angle", "sqrt", "rsqrt", "reciprocal", "square"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sigmoid", "logit"),
    *(
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
    ),
    *("floor", "ceil", "trunc", "round", "frac", "erf", "erfc", "erfinv", "lgamma", "digamma"),
    *("nan_to_num", "isnan", "isinf", "isfinite", "logical_not"),
]
BINARY = [
    *("add", "sub", "mul", "div", "floor_divide", "remainder", "fmod", "pow", "atan2", "hypot"),
    *("logaddexp", "xlogy", "copysign", "maximum", "minimum", "fmax", "fmin", "clamp_min"),
    *("clamp_max", "eq", "ne", "lt", "le", "gt", "ge"),
]
# For these, the sign of a zero result is left open by IEEE 754, or differs between libraries.
ANY_ZERO = {"maximum", "minimum", "fmax", "fmin", "clamp_min", "clamp_max", "remainder", "erfinv"}


def on_special_values(lib, name, device="cpu"):
    """The op on each special value, or on each pair of them, in float32."""
    values = lib.tensor(SPECIAL_VALUES, device=device)
    operands = (values,) if name in UNARY else (values[:, None], values)
    return getattr(lib, name)(*operands).cpu().numpy()


def assert_same_special_values(name, actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-6, strict=True)
    if name not in ANY_ZERO:
        zero = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zero]), np.signbit(expected[zero]))
