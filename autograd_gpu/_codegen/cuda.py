"""Prints a scalar formula as a CUDA kernel. ``kernels/pointwise.cuh`` holds the loop."""

import math
from typing import NamedTuple

from .formula import Atom, Formula


class Operand(NamedTuple):
    c_type: str
    is_array: bool  # otherwise a number passed by value


class Loop(NamedTuple):
    width: int  # elements per memory access
    index_type: str
    layout_type: str


def _expression(atom: Atom, c_type: str) -> str:
    if isinstance(atom, str):
        return f"convert<{c_type}>({atom}_)"
    if isinstance(atom, complex):
        return f"{c_type}({_literal(atom.real)}, {_literal(atom.imag)})"
    return f"convert<{c_type}>({_literal(atom)})"


def _literal(number: float) -> str:
    if isinstance(number, int):
        return f"{number:d}LL"
    if math.isnan(number):
        return "not_a_number<float>()"
    if math.isinf(number):
        return f"{'-' if number < 0 else ''}infinity<float>()"
    return repr(number)


def statements(formula: Formula) -> list[str]:
    """The steps of ``formula`` in the type ``T``. A trailing underscore avoids C++'s own names."""
    lines = []
    for step in formula.program.steps:
        arguments = ", ".join(
            _expression(atom, "bool" if step.takes_boolean(position) else "T")
            for position, atom in enumerate(step.arguments)
        )
        lines.append(f"const auto {step.target}_ = scalar::{step.function}({arguments});")
    return lines


def kernel_name(formula: Formula) -> str:
    return f"pointwise_{formula.name}"


def kernel_source(
    formula: Formula, operands: list[Operand], compute_type: str, result_type: str, loop: Loop
) -> str:
    """A kernel with the parameters ``(out, *operands, layout)``; ``out`` may be an operand too."""
    parameters, elements = [f"{result_type}* out"], []
    loads: list[str] = []
    for name, (c_type, is_array) in zip(formula.parameters, operands, strict=True):
        if is_array:
            parameters.append(f"const {c_type}* {name}_data")
            loads.append(f"const auto {name}_pack = place.load({name}_data, {len(loads) + 1});")
            elements.append(f"const auto {name}_ = {name}_pack[lane];")
        else:
            parameters.append(f"{c_type} {name}_")
    result = _expression(formula.program.result, result_type)
    body = "\n      ".join([*elements, *statements(formula), f"results[lane] = {result};"])
    prologue = "\n    ".join([*loads, f"Pack<{result_type}, {loop.width}> results;"])
    return f"""\
#include "pointwise.cuh"

extern "C" __global__ void {kernel_name(formula)}(
    {", ".join(parameters)}, {loop.layout_type} layout) {{
  using T = {compute_type};
  for_each_pack<{loop.width}, {loop.index_type}>(layout, [&](const auto& place) {{
    {prologue}
#pragma unroll
    for (int lane = 0; lane < {loop.width}; ++lane) {{
      {body}
    }}
    place.store(out, results);
  }});
}}
"""
