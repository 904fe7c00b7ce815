"""Passes that give matrix products less to do, on any device. They run before loops are fused."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._backends import determinism
from .._backends.cpu.arrays import widen
from .._backends.cpu.matmul import multiply
from .._backends.cuda import blas, embedding
from .._backends.types import FLOAT32, Array
from .._core.devices import CPU
from .._core.dtypes import bfloat16, float16, float32, float64
from .._core.primitive import Primitive
from .._core.structured import gpu_primitive, primitive
from .ir import Buffer, Call, Graph, Op, Ref
from .loops import Loop, copy_loop
from .simplify import Moves, drop_unused, forward_copies
from .uses import Uses

_JOINED_PER_RESULT = 2  # elements of joined factors, for each of their product: this bounds memory


@primitive(cuda=lambda left, right: blas.product(left, right, FLOAT32))
def _mm_to_float(left: Array, right: Array) -> Array:
    return multiply(widen(left), widen(right))


@primitive(cuda=lambda total, left, right: blas.gemm(total, left, right, 1, 1), writes=("total",))
def _accumulate_mm(total: Array, left: Array, right: Array) -> None:
    np.add(total, multiply(widen(left), widen(right)), out=total, casting="unsafe")


@gpu_primitive("accumulate_embedding", writes=("total",))
def _accumulate_embedding(total: Array, grad: Array, indices: Array, _: int, padding: int) -> None:
    embedding.add_rows(total, grad, indices, padding)


def is_real(call: Call) -> bool:
    """Whether all its arrays hold floating-point numbers, and none is empty."""
    return all(ref.size and ref.dtype.is_floating_point for ref in call.reads + call.writes)


def _products(ops: list[Op]) -> Iterator[tuple[int, Call]]:
    for position, op in enumerate(ops):
        if isinstance(op, Call) and op.name in ("mm", "mm_to_float") and is_real(op):
            yield position, op


def _is_flat(loop: Loop, size: int) -> bool:
    """Whether ``loop`` has one result, and walks ``size`` adjacent elements of each array."""
    refs = loop.reads + loop.writes
    return len(loop.stores) == 1 and all(ref.size == size and ref.is_contiguous for ref in refs)


def _is_addition(op: Op, term: Ref) -> bool:
    """Whether ``op`` only adds all of ``term`` to another array of its dtype and layout."""
    if not (isinstance(op, Loop) and len(op.reads) == 2 and _is_flat(op, term.size)):
        return False
    if op.reads[0].buffer is op.reads[1].buffer:
        return False
    steps = [value for value in op.values if value.function not in ("load", "convert")]
    wide = {term.dtype, float32} if term.dtype in (float16, bfloat16) else {term.dtype}
    return (
        [value.function for value in steps] == ["add"]
        and all(value.dtype in wide for value in op.values)
        and all(ref.dtype is term.dtype for ref in op.reads + op.writes)
    )


def widen_results(graph: Graph) -> Graph:
    """A half product that is only cast to float32, as a weight's gradient is, writes float32."""
    uses, ops = Uses(graph), dict(enumerate(graph.ops))
    for position, call in _products(uses.ops):
        (half,) = call.results
        reader = uses.only_reader(half.buffer)
        if reader is None or half.dtype not in (float16, bfloat16):
            continue
        cast = graph.ops[reader]
        if not (isinstance(cast, Loop) and len(cast.values) == 2 and _is_flat(cast, half.size)):
            continue
        source, target = cast.reads[0], cast.writes[0]
        is_cast = cast.values[1].function == "convert" and source.dtype is half.dtype
        if is_cast and target.dtype is float32 and uses.is_new_at(target, reader):
            result = target.restride(half.shape, half.strides)
            ops[position] = dataclasses.replace(call, primitive=_mm_to_float, results=(result,))
            del ops[reader]
    return graph.with_ops(list(ops.values()))


def skip_unread_columns(graph: Graph) -> Graph:
    """Compute only the columns that are read, such as those of one input of a concatenation."""
    uses, ops = Uses(graph), list(graph.ops)
    for position, call in _products(uses.ops):
        (result,) = call.results
        rows, columns = result.shape
        readers, size = uses.readers[result.buffer], result.dtype.itemsize
        refs = [ref for at in readers for ref in ops[at].reads if ref.buffer is result.buffer]
        if not (refs and uses.is_temporary(result.buffer)):
            continue
        if any(ops[at].is_barrier for at in readers):
            continue
        if any(ref.dtype is not result.dtype or not ref.size for ref in refs):
            continue
        starts, ends = zip(*[ref.within(columns * size) for ref in refs], strict=True)
        first, last = min(starts) // size, max(ends) // size
        if last > columns or last - first == columns:
            continue
        narrow = Ref.new((rows, last - first), result.dtype, result.buffer.device)
        current = ops[position]
        assert isinstance(current, Call)
        args = current.args[0], current.args[1].narrow(1, first, last - first)
        ops[position] = dataclasses.replace(current, args=args, results=(narrow,))
        for at in readers:
            ops[at] = _reading_narrow(ops[at], result, narrow, first)
    return graph.with_ops(ops)


def _reading_narrow(op: Op, wide: Ref, narrow: Ref, first: int) -> Op:
    columns, kept = wide.shape[1], narrow.shape[1]

    def moved(ref: Ref) -> Ref:
        if ref.buffer is not wide.buffer:
            return ref
        row, column = divmod(ref.offset // ref.dtype.itemsize, columns)
        strides = [step if step % columns else step // columns * kept for step in ref.strides]
        return narrow.restride(ref.shape, tuple(strides), row * kept + column - first)

    return op.remap(moved)


def _thin_sums(uses: Uses) -> Iterator[list[int]]:
    """Groups of products that end up in one sum, and whose factors are smaller than they are."""
    totals: dict[Buffer, Buffer] = {}

    def total_of(term: Ref) -> Buffer:
        path, buffer = [], term.buffer
        while buffer not in totals and (at := uses.only_reader(buffer)) is not None:
            addition = uses.ops[at]
            if not (_is_addition(addition, term) and addition.writes[0].is_whole):
                break
            if len(uses.writers[addition.writes[0].buffer]) > 1:
                break
            path.append(buffer)
            buffer = addition.writes[0].buffer
        total = totals.get(buffer, buffer)
        totals.update(dict.fromkeys(path, total))
        return total

    sums = collections.defaultdict(list)
    for position, call in _products(uses.ops):
        (left, right), (result,) = call.args, call.results
        if left.size + right.size < result.size:
            key = total_of(result), result.shape, left.dtype
            sums[key].append((position, (left.size + right.size) / result.size))
    for terms in sums.values():
        group: list[int] = []
        held = 0.0
        for position, share in terms:
            if held + share > _JOINED_PER_RESULT:
                yield group
                group, held = [], 0.0
            group.append(position)
            held += share
        yield group


class _Joiner:
    """Puts factors one below the other. Where it can, it has them computed there."""

    def __init__(self, uses: Uses) -> None:
        self._uses, self.moves = uses, Moves()
        self.copies: dict[int, list[Op]] = collections.defaultdict(list)
        self._joined: dict[tuple[Ref, ...], Ref] = {}

    def stack(self, parts: dict[int, Ref]) -> Ref:
        """``parts`` has each matrix under the position of the product that reads it."""
        refs = tuple(parts.values())
        if refs in self._joined:
            return self._joined[refs]
        shape = sum(ref.shape[0] for ref in refs), refs[0].shape[1]
        whole, start, are_moved = Ref.new(shape, refs[0].dtype, refs[0].buffer.device), 0, True
        for position, ref in parts.items():
            place = whole.narrow(0, start, ref.shape[0])
            start += ref.shape[0]
            if ref.is_contiguous and ref.is_whole and self._can_move(ref):
                self.moves[ref.buffer] = whole.buffer, place.offset
            else:
                region, are_moved = self._uses.ops[position].region, False
                self.copies[position].append(copy_loop(place, ref, "cat", region))
        if are_moved:
            self._joined[refs] = whole
        return whole

    def _can_move(self, ref: Ref) -> bool:
        """Only a loop can be told where to write, and nothing may write once it has been read."""
        uses, buffer, readers = self._uses, ref.buffer, self._uses.readers[ref.buffer]
        if buffer in uses.external or buffer in self.moves:
            return False
        if uses.alignments[buffer] > ref.dtype.itemsize:
            return False
        return not any(uses.ops[at].is_barrier for at in readers) and all(
            at < readers[0] and isinstance(uses.ops[at], Loop)
            for at in uses.writers.get(buffer, ())
        )


def join_sums(graph: Graph) -> Graph:
    """A sum of thin products, such as a weight's gradient over time steps, becomes one product."""
    uses = Uses(graph)
    joiner, zeros = _Joiner(uses), set[Buffer]()
    joined: dict[int, Op] = {}
    for group in _thin_sums(uses):
        calls = {at: op for at in group if isinstance(op := graph.ops[at], Call)}
        if len(calls) > 1:
            left = joiner.stack({at: call.args[0].permute(1, 0) for at, call in calls.items()})
            right = joiner.stack({at: call.args[1] for at, call in calls.items()})
            last = group[-1]
            joined[last] = dataclasses.replace(calls[last], args=(left.permute(1, 0), right))
            zeros.update(calls[at].results[0].buffer for at in group[:-1])
    if not joined:
        return graph
    ops: list[Op] = []
    for position, op in enumerate(graph.ops):
        ops += joiner.copies[position]
        terms = [ref for ref in op.reads if ref.buffer not in zeros]
        if not terms and op.reads:
            zeros.add(op.writes[0].buffer)
        elif len(terms) < len(op.reads):
            ops.append(copy_loop(op.writes[0], terms[0], "add", op.region))
        else:
            ops.append(joined.get(position, op))
    moved = [joiner.moves.applied(op) for op in ops]
    return drop_unused(forward_copies(drop_unused(graph.with_ops(moved))))


def _accumulators(uses: Uses) -> Iterator[tuple[int, Call, Primitive[Any]]]:
    """The calls that have a form which adds its result to a first argument, and that form."""
    for position, call in _products(uses.ops):
        yield position, call, _accumulate_mm
    for position, op in enumerate(uses.ops):
        if isinstance(op, Call) and op.name == "embedding_dense_backward":
            has_atomics = CPU not in op.devices and not determinism.is_required()
            if has_atomics and op.results[0].dtype in (float32, float64):
                yield position, op, _accumulate_embedding


def accumulate(graph: Graph) -> Graph:
    """A product, or an embedding's gradient, that is only added to a stored value goes into it."""
    uses, ops = Uses(graph), dict(enumerate(graph.ops))
    moves, totals = Moves(), set()
    added = [
        (reader, position, call, form)
        for position, call, form in _accumulators(uses)
        if (reader := uses.only_reader(call.results[0].buffer)) is not None
    ]
    # The last addition first, so that all the terms of a chain know where its total lies.
    for at, position, call, form in sorted(added, key=lambda each: each[:2], reverse=True):
        (product,), addition = call.results, graph.ops[at]
        if at in totals or not _is_addition(addition, product):
            continue
        (target,) = addition.writes
        (other,) = [ref for ref in addition.reads if ref.buffer is not product.buffer]
        if uses.may_change(call.reads, position, at):
            continue
        if other != target:
            # The sum takes over the other term's memory, unless fusion may spare that any.
            source = uses.writers.get(other.buffer, [at])[0]
            is_stored = isinstance(graph.ops[source], Call)
            is_stored = is_stored or _adds_a_product(uses, source, product)
            is_spare = uses.only_reader(other.buffer) == at and other.is_whole
            if not (is_stored and is_spare and uses.is_new_at(target, at)):
                continue
            if source > position and sum(ref.size for ref in call.reads) > product.size:
                continue  # its factors would be kept until the other term is made
            moves[other.buffer] = moves.get(target.buffer, (target.buffer, 0))
        total = target.restride(product.shape, product.strides)
        ops[at] = Call(form, (total, *call.args), (), region=addition.region)
        totals.add(at)
        del ops[position]
    return graph.with_ops([moves.applied(op) for op in ops.values()])


def _adds_a_product(uses: Uses, position: int, like: Ref) -> bool:
    op = uses.ops[position]
    sources = [uses.ops[at] for ref in op.reads for at in uses.writers.get(ref.buffer, ())]
    return _is_addition(op, like) and any(isinstance(each, Call) for each in sources)


def rewrite_products(graph: Graph) -> Graph:
    if not any(op.name in ("mm", "embedding_dense_backward") for op in graph.ops):
        return graph
    return accumulate(join_sums(skip_unread_columns(widen_results(graph))))
