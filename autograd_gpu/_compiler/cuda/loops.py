"""Prints a loop as CUDA. Sizes and strides are arguments, so equal formulas share a kernel."""

from __future__ import annotations

import math

from ..._backends.cuda.arguments import C_TYPES, VECTOR_BYTES
from ..._backends.cuda.launcher import MAX_BLOCKS, THREADS
from ..._backends.cuda.packs import Strided
from ..._backends.cuda.traversal import traverse
from ..._backends.rounding import ceil_div
from ..._codegen import cuda as printer
from ..expressions import expression
from ..fusion import cost
from ..ir import Ref
from ..loops import Loop
from .launches import Code, Job

_LONG = 24  # instructions
_FEW = 1 << 15  # elements


def c_type(ref: Ref) -> str:
    return C_TYPES[ref.dtype._numpy]


def strided(ref: Ref) -> Strided:
    """The runner aligns every buffer."""
    return Strided(ref.dtype.itemsize, ref.strides, ref.offset % VECTOR_BYTES)


def body_of(loop: Loop) -> printer.Body:
    """The results are the loop's ``writes``, and the inputs its ``reads``."""
    inputs, statements = list[printer.Operand](), []
    for position, value in enumerate(loop.values):
        if value.ref is None:
            text = expression(value)
        else:
            text = f"in{len(inputs)}_"
            inputs.append(printer.Operand(text[:-1], c_type(value.ref)))
        statements.append(f"const auto v{position} = {text};")
    return printer.Body(
        tuple([printer.Operand(f"out{at}", c_type(ref)) for at, ref in enumerate(loop.writes)]),
        tuple(inputs),
        tuple(statements),
        tuple([f"v{store.value}" for store in loop.stores]),
    )


def pointwise_job(loop: Loop) -> Job:
    """For a loop that sums nothing."""
    body, arrays = body_of(loop), [*map(strided, loop.writes + loop.reads)]
    # A long formula on few elements is better spread over more threads, and compiles much faster.
    packs = cost(loop) < _LONG or math.prod(loop.shape) > _FEW
    walk = traverse(loop.shape, arrays, len(loop.writes), packs)
    code = Code.of(body, walk.loop)
    (blocks,), (threads,) = walk.extents
    return Job(
        *(loop.name, code, tuple(loop.writes), tuple(loop.reads), walk.arguments),
        min(ceil_div(walk.items, THREADS), MAX_BLOCKS),
        (blocks, threads),
    )
