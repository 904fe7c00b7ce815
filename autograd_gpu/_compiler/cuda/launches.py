"""Generated kernels as ops. One launch does one job, or several that are independent."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._backends.cuda.arguments import Struct
from ..._backends.cuda.launcher import THREADS, Extent, Kernel
from ..._backends.types import Array
from ..._codegen import cuda as printer
from ..ir import Op, Ref

TABLE_WORDS = 500  # a kernel's parameters may take 4 KB


class Code(NamedTuple):
    """A loop's text, which uses its parameters and a ``share`` of the grid. Sizes are not in it."""

    header: str
    parameters: tuple[str, ...]
    lines: tuple[str, ...]

    @staticmethod
    def of(body: printer.Body, loop: printer.AnyLoop) -> Code:
        return Code(loop.header, (*body.parameters, *loop.parameters), tuple(loop.lines(body)))


class Job(NamedTuple):
    name: str
    code: Code
    writes: tuple[Ref, ...]  # the first arguments
    reads: tuple[Ref, ...]  # the next ones
    rest: tuple[int | Struct, ...]
    blocks: int  # of THREADS threads
    alone: tuple[int, int]  # the blocks, and their threads, when it has a launch to itself

    @property
    def words(self) -> int:
        """The room that it takes in a table."""
        return 3 + len(self.writes) + len(self.reads) + len(as_words(self.rest))


def as_words(values: Sequence[int | Struct]) -> list[int]:
    return [
        word for each in values for word in (each.words if isinstance(each, Struct) else (each,))
    ]


_single_kernels: dict[Code, Kernel] = {}


def _single_kernel(name: str, code: Code) -> Kernel:
    """It has no launch bounds: with them, the assembler spills some loops to fit another block."""
    if code not in _single_kernels:
        head = f'extern "C" __global__ void {name}'
        lines = ["const Share share = whole_grid();", *code.lines]
        source = f'#include "{code.header}"\n\n{printer.function(head, code.parameters, lines)}'
        _single_kernels[code] = Kernel(source, name)
    return _single_kernels[code]


def _case(kind: int, code: Code) -> list[str]:
    """Each parameter becomes a reference to its words in the table."""
    lines, position = [], "job + 1"
    for parameter in code.parameters:
        c_type, _, name = parameter.rpartition(" ")
        lines.append(f"const auto& {name} = argument<{c_type}>({position});")
        position = f"reinterpret_cast<const long long*>(&{name} + 1)"
    return printer.block(f"case {kind}: {{", [*lines, *code.lines, "break;"])


@functools.cache
def batch_kernel(name: str, codes: tuple[Code, ...]) -> Kernel:
    headers = sorted({"jobs.cuh", *(code.header for code in codes)})
    cases = [line for kind, code in enumerate(codes) for line in _case(kind, code)]
    text = printer.function(
        f'extern "C" __global__ void {name}',
        [f"const __grid_constant__ Jobs<{TABLE_WORDS}> jobs"],
        [
            "Share share;",
            "const long long* job = jobs.find(share);",
            *printer.block("switch (int(*job)) {", cases),
        ],
    )
    return Kernel("".join(f'#include "{header}"\n' for header in headers) + text, name)


def job_table(jobs: Sequence[tuple[int, Sequence[int]]]) -> tuple[Extent, Extent, Struct]:
    """How to launch a kernel of ``kernels/jobs.cuh``, given each job's blocks and words."""
    index, body, blocks = [len(jobs)], list[int](), 0
    for own_blocks, words in jobs:
        blocks += own_blocks
        index += blocks, 1 + 2 * len(jobs) + len(body)
        body += words
    return (blocks,), (THREADS,), Struct.of(f"Jobs<{TABLE_WORDS}>", index + body, TABLE_WORDS)


@dataclass(eq=False)
class Launch(Op):
    jobs: tuple[Job, ...]

    @property
    def name(self) -> str:
        names = list(dict.fromkeys(job.name for job in self.jobs))
        return names[0] if len(self.jobs) == 1 else f"many_{'_and_'.join(sorted(names)[:3])}"

    @functools.cached_property
    def reads(self) -> list[Ref]:
        return [ref for job in self.jobs for ref in job.reads]

    @functools.cached_property
    def writes(self) -> list[Ref]:
        return [ref for job in self.jobs for ref in job.writes]

    @functools.cached_property
    def codes(self) -> tuple[Code, ...]:
        return tuple(sorted({job.code for job in self.jobs}))

    @functools.cached_property
    def kernel(self) -> Kernel:
        if len(self.jobs) == 1:
            return _single_kernel(f"loop_{self.name}", self.codes[0])
        return batch_kernel(self.name, self.codes)

    def issue(self, locate: Callable[[Ref], Array]) -> None:
        """Queue it on the current stream. ``locate`` gives the array that a Ref is."""
        arrays: list[list[Any]] = [[*map(locate, job.writes + job.reads)] for job in self.jobs]
        if len(self.jobs) == 1:
            blocks, threads = self.jobs[0].alone
            self.kernel((blocks,), (threads,), *arrays[0], *self.jobs[0].rest)
            return
        table = []
        for job, own in zip(self.jobs, arrays, strict=True):
            addresses = [array.data.ptr for array in own]
            table.append(
                (job.blocks, [self.codes.index(job.code), *addresses, *as_words(job.rest)])
            )
        self.kernel(*job_table(table))
