"""Prints the values of a loop as C++, for either device."""

from __future__ import annotations

from .._backends.cuda.arguments import C_TYPES
from .._codegen.cuda import literal
from .loops import Value


def expression(value: Value) -> str:
    """A value that is not a load, given that the values before it are ``v0``, ``v1``..."""
    c_type = C_TYPES[value.dtype._numpy]
    if value.bits:
        number = value.number.item()
        if isinstance(number, complex):
            return f"{c_type}({literal(number.real)}, {literal(number.imag)})"
        return f"static_cast<{c_type}>({literal(number)})"
    if value.function in ("multiply", "square") and value.dtype.is_floating_point:
        # An element may be computed in several places. Fused into a sum, it would have two values.
        return f"scalar::multiply_unfused(v{value.operands[0]}, v{value.operands[-1]})"
    function = f"convert<{c_type}>" if value.function == "convert" else f"scalar::{value.function}"
    return f"{function}({', '.join(f'v{operand}' for operand in value.operands)})"
