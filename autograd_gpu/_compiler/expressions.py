"""Prints the values of a loop as C++, for either device."""

from __future__ import annotations

import math

from .._backends.cuda.arguments import C_TYPES
from .loops import Value


def _literal(number: float) -> str:
    if isinstance(number, int):
        return f"{number % 2**64:#x}ULL" if number < 0 else f"{number:d}LL"
    if math.isnan(number):
        return "not_a_number<float>()"
    if math.isinf(number):
        return f"{'-' if number < 0 else ''}infinity<float>()"
    return repr(number)


def expression(value: Value) -> str:
    """A value that is not a load, given that the values before it are ``v0``, ``v1``..."""
    c_type = C_TYPES[value.dtype._numpy]
    if value.bits:
        number = value.number.item()
        parts = (number.real, number.imag) if isinstance(number, complex) else (number,)
        return (
            f"static_cast<{c_type}>({_literal(number)})"
            if len(parts) == 1
            else f"{c_type}({', '.join(map(_literal, parts))})"
        )
    function = f"convert<{c_type}>" if value.function == "convert" else f"scalar::{value.function}"
    return f"{function}({', '.join(f'v{operand}' for operand in value.operands)})"
