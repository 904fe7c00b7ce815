"""Shows a graph as text."""

from __future__ import annotations

from typing import Any

from .._core.devices import CPU
from .ir import Buffer, Call, Graph, Op, Ref
from .loops import Loop


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Buffer, str] = {}
        self._count = 0

    def ref(self, ref: Ref) -> str:
        if ref.buffer not in self.names:
            self.names[ref.buffer], self._count = f"%{self._count}", self._count + 1
        text = f"{self.names[ref.buffer]}: {ref.dtype._name}{list(ref.shape)}"
        if not ref.is_contiguous:
            text += f" strides {list(ref.strides)}"
        if ref.offset:
            text += f" from {ref.offset // ref.dtype.itemsize}"
        return text if ref.buffer.device is CPU else f"{text} {ref.buffer.device}"

    def argument(self, value: Any) -> str:
        if isinstance(value, Ref):
            return self.ref(value)
        return f"[{self.several(value)}]" if type(value) is list else repr(value)

    def several(self, values: Any) -> str:
        return ", ".join(map(self.argument, values))

    def loop(self, loop: Loop) -> list[str]:
        lines = [f"FusionGroup {list(loop.shape)} ({', '.join(loop.sources)}):"]
        names = [
            str(value.number) if value.bits else f"v{at}" for at, value in enumerate(loop.values)
        ]
        for name, value in zip(names, loop.values, strict=True):
            if value.ref is not None:
                lines.append(f"  {name} = load({self.ref(value.ref)})")
            elif not value.bits:
                function = value.dtype._name if value.function == "convert" else value.function
                lines.append(
                    f"  {name} = {function}({', '.join(names[at] for at in value.operands)})"
                )
        for store in loop.stores:
            stored = names[store.value]
            if store.summed:
                stored = (
                    f"{'sum' if store.divisor == 1 else 'mean'}({stored}, {list(store.summed)})"
                )
            lines.append(f"  {self.ref(store.ref)} = {stored}")
        return lines

    def op(self, op: Op) -> list[str]:
        if isinstance(op, Loop):
            return self.loop(op)
        args, results = (op.args, op.results) if isinstance(op, Call) else (op.reads, op.writes)
        call = f"{op.name}({self.several(args)})"
        lines = [f"{self.several(results)} = {call}" if results else call]
        epilogue = getattr(op, "epilogue", None)
        return lines + [f"  {line}" for line in (self.loop(epilogue) if epilogue else ())]


def as_text(graph: Graph, input_names: list[str]) -> str:
    printer = _Printer()
    printer.names.update(zip(graph.inputs, input_names, strict=True))
    lines = [line for op in graph.ops for line in printer.op(op)]
    return "\n".join([*lines, f"return {printer.several(graph.outputs)}".rstrip()])
