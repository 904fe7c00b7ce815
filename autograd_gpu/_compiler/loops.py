"""Loops: what pointwise ops, copies and sums become, alone or fused."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from .._backends import layout
from .._backends.cpu.arrays import silent
from .._backends.types import Number, Shape, as_scalar
from .._codegen.formula import PREDICATES
from .._core.devices import Device
from .._core.dtypes import DType, accumulator, bool_
from .ir import Op, Ref, Remap

_FOLDED = frozenset({"add", "subtract", "multiply", "divide", "negative", "equal", "not_equal"})


class Value(NamedTuple):
    """One step of a loop's body. ``operands`` are the positions of earlier steps."""

    function: str  # "load", "constant", "convert", or a function of kernels/scalar.cuh
    dtype: DType
    operands: tuple[int, ...] = ()
    ref: Ref | None = None  # of a load
    bits: bytes = b""  # of a constant

    @property
    def number(self) -> Any:
        return np.frombuffer(self.bits, self.dtype._numpy)[0]


class Store(NamedTuple):
    """Writes a value. If ``ref`` has strides of zero, it gets the sum along those dimensions."""

    ref: Ref
    value: int
    divisor: int = 1  # of the sum, before it is converted to the dtype of ``ref``

    @property
    def summed(self) -> tuple[int, ...]:
        steps = enumerate(zip(self.ref.shape, self.ref.strides, strict=True))
        return tuple([dim for dim, (size, stride) in steps if size > 1 and not stride])


@dataclass(eq=False)
class Loop(Op):
    """For each index of ``shape``: do all the loads, compute, then do all the stores.

    Every Ref has that shape, which is not empty. What is stored overlaps no other Ref, unless that
    is an identical load, so indices may run in any order. All sums are over the same dimensions.
    """

    shape: Shape
    values: tuple[Value, ...]
    stores: tuple[Store, ...]
    sources: tuple[str, ...]  # the names of the primitives that it stands for

    @property
    def name(self) -> str:
        names = list(dict.fromkeys(self.sources))
        return "_".join(["fused"] * (len(self.sources) > 1) + [n.strip("_") for n in names[:5]])

    @functools.cached_property
    def reads(self) -> list[Ref]:
        return [value.ref for value in self.values if value.ref is not None]

    @functools.cached_property
    def writes(self) -> list[Ref]:
        return [store.ref for store in self.stores]

    @property
    def device(self) -> Device:
        return self.stores[0].ref.buffer.device

    @functools.cached_property
    def summed(self) -> tuple[int, ...]:
        return next(filter(None, (store.summed for store in self.stores)), ())

    def remap(self, function: Remap) -> Self:
        values = [v if v.ref is None else v._replace(ref=function(v.ref)) for v in self.values]
        stores = [store._replace(ref=function(store.ref)) for store in self.stores]
        return dataclasses.replace(
            self, shape=stores[0].ref.shape, values=tuple(values), stores=tuple(stores)
        )

    def key(self) -> Hashable:
        return self.values, self.stores

    def keeping(self, stores: Sequence[Store]) -> Loop:
        """This loop with other stores, and only the values that they need."""
        needed = {store.value for store in stores}
        for position in reversed(range(len(self.values))):
            if position in needed:
                needed.update(self.values[position].operands)
        moved = {old: new for new, old in enumerate(sorted(needed))}
        values = [self.values[old] for old in moved]
        return dataclasses.replace(
            self,
            values=tuple(
                [v._replace(operands=tuple(map(moved.__getitem__, v.operands))) for v in values]
            ),
            stores=tuple([store._replace(value=moved[store.value]) for store in stores]),
        )

    def normalized(self) -> Loop:
        """With as few dimensions as can be, in the order in which its main array lies in memory."""
        refs = list(dict.fromkeys(self.writes + self.reads))
        main = next((ref for ref in refs if not layout.is_expanded(ref.shape, ref.strides)), None)
        order = sorted(range(len(self.shape)), key=lambda dim: -main.strides[dim] if main else 0)
        turned = [ref.permute(*order) for ref in refs]
        shape, strides = layout.coalesce(turned[0].shape, [ref.strides for ref in turned])
        merged = {ref: ref.restride(shape, own) for ref, own in zip(refs, strides, strict=True)}
        return self.remap(merged.__getitem__)

    def split(self, shape: Shape) -> Loop:
        """The same loop over ``shape``, which divides some of its dimensions into several."""

        def view(ref: Ref) -> Ref:
            viewed = ref.view(shape)
            assert viewed is not None
            return viewed

        return self if shape == self.shape else self.remap(view)

    def cut(self, dim: int, index: int) -> list[Loop]:
        """The loop over the indices before that one, and over the rest. ``dim`` is not summed."""
        parts = (0, index), (index, self.shape[dim] - index)
        return [self.remap(operator.methodcaller("narrow", dim, *part)) for part in parts]

    def with_partial_sums(self, dims: Collection[int]) -> list[Loop]:
        """This loop with a sum for each index of ``dims``, and then the loops that add those."""
        inner = [dim for dim in self.summed if dim not in dims]
        if len(inner) == len(self.summed):
            return [self]
        shape = layout.kept_shape(self.shape, inner)
        stores, finals = [], []
        for store in self.stores:
            if store.summed:
                partial, body = Ref.new(shape, self.values[store.value].dtype, self.device), Body()
                total = store.ref.restride(shape, store.ref.strides)
                last = Store(total, body.load(partial), store.divisor)
                finals.append(body.finish([last], ["sum"], self.region))
                store = Store(partial.expand(self.shape), store.value)
            stores.append(store)
        return [self.keeping(stores), *finals]


class Body:
    """Builds the values of a loop. It computes nothing twice, and folds constants."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self._positions: dict[Value, int] = {}

    @staticmethod
    def continuing(loop: Loop) -> Body:
        body = Body()
        body.values = list(loop.values)
        body._positions = dict(zip(loop.values, range(len(loop.values)), strict=True))
        return body

    def _add(self, value: Value) -> int:
        position = self._positions.setdefault(value, len(self.values))
        if position == len(self.values):
            self.values.append(value)
        return position

    def load(self, ref: Ref) -> int:
        return self._add(Value("load", ref.dtype, ref=ref))

    def constant(self, number: Number, dtype: DType) -> int:
        return self._add(Value("constant", dtype, bits=as_scalar(number, dtype._numpy).tobytes()))

    def convert(self, operand: int, dtype: DType) -> int:
        if self.values[operand].dtype is dtype:
            return operand
        return self._add(Value("convert", dtype, (operand,)))

    def apply(self, function: str, *operands: int) -> int:
        values = [self.values[operand] for operand in operands]
        dtype = bool_ if function in PREDICATES else values[-1].dtype
        numbers = [value.number if value.bits else None for value in values]
        if values[-1].dtype.is_floating_point:
            if function in _FOLDED and all(value.bits for value in values):
                return self.constant(silent().run(getattr(np, function), *numbers).item(), dtype)
            if function in ("multiply", "divide", "power") and numbers[1] == 1:
                return operands[0]
            if function == "multiply" and numbers[0] == 1:
                return operands[1]
            if function == "power" and numbers[1] in (2, 3, 4, 0.5, -0.5, -1, -2):
                return self._power(operands[0], float(values[1].number))
        if function == "where" and numbers[0] is not None:
            return operands[1 if numbers[0] else 2]
        return self._add(Value(function, dtype, operands))

    def _power(self, base: int, exponent: float) -> int:
        if exponent < 0:
            return self.apply("reciprocal", self._power(base, -exponent))
        if exponent == 0.5:
            return self.apply("sqrt", base)
        return (
            base if exponent == 1 else self.apply("multiply", self._power(base, exponent - 1), base)
        )

    def absorb(self, loop: Loop, load: Callable[[Ref], int]) -> list[Store]:
        """Add the values of ``loop``, with ``load`` for its loads, and return its stores."""
        moved: list[int] = []
        for value in loop.values:
            operands = [moved[operand] for operand in value.operands]
            if value.ref is not None:
                moved.append(load(value.ref))
            elif value.function == "convert":
                moved.append(self.convert(operands[0], value.dtype))
            else:
                moved.append(
                    self.apply(value.function, *operands) if operands else self._add(value)
                )
        return [store._replace(value=moved[store.value]) for store in loop.stores]

    def finish(self, stores: Sequence[Store], sources: Sequence[str], region: int = 0) -> Loop:
        loop = Loop(stores[0].ref.shape, tuple(self.values), (), tuple(sources), region=region)
        return loop.keeping(stores).normalized()


def copy_loop(target: Ref, source: Ref | Number, name: str = "copy", region: int = 0) -> Loop:
    """Broadcast ``source`` to ``target``, and convert it."""
    body, wide = Body(), accumulator(target.dtype)
    if isinstance(source, Ref):
        value = body.load(source.expand(target.shape))
    else:
        value = body.constant(source, wide)
    return body.finish([Store(target, body.convert(value, target.dtype))], [name], region)
