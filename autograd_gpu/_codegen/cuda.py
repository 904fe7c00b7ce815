"""Prints scalar formulas as CUDA. ``kernels/pointwise.cuh`` and ``tiles.cuh`` hold the loops."""

import enum
import math
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple, Protocol

from .formula import Atom, Formula


class Access(enum.Enum):
    """How a loop reaches an array."""

    PACKED = enum.auto()
    REPEATED = enum.auto()  # one element serves a whole pack
    SHIFTED = enum.auto()  # an input whose packs are not aligned
    STAGED = enum.auto()  # an input that goes through shared memory, such as a transposed one


class TileWalk(NamedTuple):
    """How threads take an array's part of a tile: the ``Walk`` of ``kernels/tiles.cuh``."""

    order: tuple[int, ...]
    depth: int = 1
    width: int = 1
    is_shifted: bool = False

    def __str__(self) -> str:
        return f"Walk<{ints(self.order)}, {self.depth}, {self.width}, {self.is_shifted:d}>"


class Tile(NamedTuple):
    edges: tuple[int, ...]  # innermost first, with the halo
    halo: tuple[int, ...]
    results: TileWalk
    fetches: tuple[TileWalk, ...]  # one for each staged array


class Loop(NamedTuple):
    """All that a kernel's text depends on in the layouts of its arrays, of which results lead."""

    width: int  # elements in a pack, which one thread takes
    index_type: str
    rank: int  # of the Layout; 0 for contiguous arrays, which need only a count
    accesses: tuple[Access, ...]
    hoisted: frozenset[int] = frozenset()  # the arrays that stay the same along a sweep
    tile: Tile | None = None
    run: int | None = None  # elements per access to the widest array, if not the whole pack
    wraps: bool = False  # whether a pack may go on into the next row

    @property
    def header(self) -> str:
        return "pointwise.cuh" if self.tile is None else "tiles.cuh"

    @property
    def parameters(self) -> list[str]:
        arrays = len(self.accesses)
        extent = f"Layout<{self.rank}, {arrays}> layout" if self.rank else "long long count"
        return [extent, f"Layout<1, {arrays}> sweep"] if self.hoisted else [extent]

    def lines(self, body: "Body") -> list[str]:
        return _loop_lines(body, self)


class Operand(NamedTuple):
    """A result or an input. In a formula's text, an element of it is ``name`` and an underscore."""

    name: str
    c_type: str
    is_array: bool = True  # otherwise a number passed by value


class Body(NamedTuple):
    """What a loop does with each element."""

    results: tuple[Operand, ...]
    inputs: tuple[Operand, ...]
    statements: tuple[str, ...]
    values: tuple[str, ...]  # an expression for each result

    @property
    def arrays(self) -> list[Operand]:
        return [*self.results, *(each for each in self.inputs if each.is_array)]

    @property
    def parameters(self) -> list[str]:
        """No pointer is ``__restrict__``, since a result may be an input too."""
        return [f"{each.c_type}* {each.name}_data" for each in self.results] + [
            f"const {c_type}* {name}_data" if is_array else f"{c_type} {name}_"
            for name, c_type, is_array in self.inputs
        ]


class AnyLoop(Hashable, Protocol):
    @property
    def header(self) -> str: ...

    @property
    def parameters(self) -> list[str]: ...

    def lines(self, body: Body) -> list[str]:
        """The whole loop, given the parameters of both and a ``share`` of the grid."""


def expression(atom: Atom, c_type: str) -> str:
    if isinstance(atom, str):
        return f"convert<{c_type}>({atom}_)"
    if isinstance(atom, complex):
        return f"{c_type}({literal(atom.real)}, {literal(atom.imag)})"
    return f"convert<{c_type}>({literal(atom)})"


def literal(number: float) -> str:
    if isinstance(number, int):  # the lowest would be the negation of a number that is too large
        return f"({number + 1}LL - 1)" if number == -(2**63) else f"{number:d}LL"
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
            expression(atom, "bool" if step.takes_boolean(position) else "T")
            for position, atom in enumerate(step.arguments)
        )
        lines.append(f"const auto {step.target}_ = scalar::{step.function}({arguments});")
    return lines


def total_name(position: int) -> str:
    """If an input has this name, the formula at ``position`` is added to it."""
    return f"_total{position}"


def formulas_body(
    formulas: Sequence[Formula],
    inputs: Sequence[Operand],
    compute: str,
    types: Sequence[str],
    summed: Collection[int] = (),
) -> Body:
    """One result for each formula. Each has a scope of its own, since their steps share names.

    The terms of those that are ``summed`` are not rounded to their ``types``.
    """
    lines, names = [f"using T = {compute};"], [f"_out{at}" for at in range(len(formulas))]
    for at, (name, formula) in enumerate(zip(names, formulas, strict=True)):
        result = compute if at in summed else types[at]
        value = expression(formula.program.result, result)
        if any(each.name == total_name(at) for each in inputs):
            value = f"add_unfused({total_name(at)}_, {value})"
        lines += f"{result} {name}_;", *block("{", [*statements(formula), f"{name}_ = {value};"])
    results = tuple(map(Operand, names, types))
    return Body(results, tuple(inputs), tuple(lines), tuple([f"{name}_" for name in names]))


def block(head: str, lines: Sequence[str], tail: str = "}") -> list[str]:
    return [head, *(f"  {line}" for line in lines), tail]


def ints(values: Sequence[int]) -> str:
    return f"Ints<{', '.join(map(str, values))}>"


def visit(loop: str, lines: Sequence[str], variable: str = "place") -> list[str]:
    return block(f"{loop}[&](const auto& {variable}) {{", lines, "});")


def load(name: str, index: int, access: Access) -> str:
    source = {
        Access.PACKED: f"load({name}_data, {index})",
        Access.REPEATED: f"load_repeated({name}_data, {index})",
        Access.SHIFTED: f"load_shifted({name}_data, {index})",
        Access.STAGED: f"load({name}_stage)",
    }
    return f"const auto {name}_pack = place.{source[access]};"


def lanes(body: Body, writes: Sequence[str]) -> list[str]:
    """Compute each lane of the packs that are loaded, and end it with ``writes``."""
    elements = [
        f"const auto {name}_ = {name}_pack[lane];" for name, _, is_array in body.inputs if is_array
    ]
    lines = [*elements, *body.statements, *writes]
    return ["#pragma unroll", *block("for (int lane = 0; lane < LANES; ++lane) {", lines)]


def _pack_lines(body: Body, loop: Loop) -> list[str]:
    """Load, compute and store the pack at ``place``."""
    lines, writes, stores = ["constexpr int LANES = Plain<decltype(place)>::LANES;"], [], []
    for index, ((name, c_type, _), access) in enumerate(
        zip(body.arrays, loop.accesses, strict=True)
    ):
        if index < len(body.results):
            lines.append(f"Pack<{c_type}, LANES> {name}_pack;")
            writes.append(f"{name}_pack[lane] = {body.values[index]};")
            stores.append(f"place.store({name}_data, {index}, {name}_pack);")
        elif index not in loop.hoisted:
            lines.append(load(name, index, access))
    return [*lines, *lanes(body, writes), *stores]


def _tile_lines(body: Body, loop: Loop, tile: Tile) -> list[str]:
    stages, fetches = [], []
    staged = [at for at, access in enumerate(loop.accesses) if access is Access.STAGED]
    for at, walk in zip(staged, tile.fetches, strict=True):
        name, c_type, _ = body.arrays[at]
        stages.append(f"__shared__ Stage<{c_type}, {math.prod(tile.edges)}> {name}_stage;")
        fetches.append(f"tile.template fetch<{walk}>({name}_stage, {name}_data, {at});")
    packs = f"tile.template for_each_pack<{tile.results}>({body.results[0].name}_data, "
    lines = [*fetches, "__syncthreads();", *visit(packs, _pack_lines(body, loop))]
    template = f"{ints(tile.edges)}, {ints(tile.halo)}, {loop.index_type}"
    return [*stages, *visit(f"for_each_tile<{template}>(share, layout, ", lines, "tile")]


def _loop_lines(body: Body, loop: Loop) -> list[str]:
    if loop.tile is not None:
        return _tile_lines(body, loop, loop.tile)
    lines = _pack_lines(body, loop)
    if loop.hoisted:
        once = [load(body.arrays[at].name, at, loop.accesses[at]) for at in sorted(loop.hoisted)]
        lines = [*once, *visit("for_each_step(sweep, place, ", lines)]
    if loop.wraps:
        return visit(
            f"for_each_wrapping_pack<{loop.width}, {loop.index_type}>(share, layout, ", lines
        )
    packs = f"pack<{loop.width}, {loop.run or loop.width}, {loop.index_type}"
    if loop.rank:
        return visit(f"for_each_{packs}>(share, layout, ", lines)
    scalars = sum(1 << at for at, each in enumerate(loop.accesses) if each is Access.REPEATED)
    return visit(
        f"for_each_flat_{packs}, {len(loop.accesses)}, {scalars}ull>(share, count, ", lines
    )


def function(head: str, parameters: Sequence[str], lines: Sequence[str]) -> str:
    return "\n".join([*block(f"{head}({', '.join(parameters)}) {{", lines), ""])


def kernel_source(name: str, body: Body, loop: AnyLoop) -> str:
    """A kernel with the parameters of the body, and then those of the loop."""
    lines = ["const Share share = whole_grid();", *loop.lines(body)]
    head = f'#include "{loop.header}"\n\nextern "C" __global__ void {name}'
    return function(head, [*body.parameters, *loop.parameters], lines)
