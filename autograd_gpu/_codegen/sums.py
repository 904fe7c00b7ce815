"""Prints a CUDA loop that sums some of its results. ``kernels/sums.cuh`` holds the loop."""

from typing import NamedTuple

from .cuda import Access, Body, lanes, load, visit


class Sum(NamedTuple):
    c_type: str  # of its terms
    is_packed: bool  # whether the rows of its array are aligned runs
    is_divided: bool


class SummingLoop(NamedTuple):
    """Like ``Loop``: all that a kernel's text depends on in the layouts of its arrays."""

    width: int
    run: int
    is_inner: bool  # whether the innermost dimension is summed
    index_type: str
    rank: int
    sums: tuple[Sum | None, ...]  # for each result
    accesses: tuple[Access, ...]  # for each input

    @property
    def header(self) -> str:
        return "sums.cuh"

    @property
    def _arrays(self) -> int:
        return len(self.sums) + len(self.accesses)

    @property
    def parameters(self) -> list[str]:
        layout = f"Layout<{self.rank}, {self._arrays}>"
        numbers = ["team", "parts"]
        for at, each in enumerate(self.sums):
            numbers += [f"lane_stride{at}", f"part_stride{at}", f"divisor{at}"] if each else []
        return [f"{layout} kept", f"{layout} summed", *(f"long long {each}" for each in numbers)]

    def lines(self, body: Body) -> list[str]:
        before, inside, writes, stores, after = [], [], [], [], []
        for at, (total, (name, c_type, _)) in enumerate(zip(self.sums, body.results, strict=True)):
            if total is None:
                inside.append(f"Pack<{c_type}, LANES> {name}_pack;")
                writes.append(f"{name}_pack[lane] = {body.values[at]};")
                stores.append(f"place.store({name}_data, {at}, {name}_pack);")
                continue
            wide = total.c_type
            before.append(f"Pack<{wide}, LANES> {name}_sum = {{}};")
            writes.append(f"{name}_sum[lane] = {name}_sum[lane] + {body.values[at]};")
            finish = f"total / convert<{wide}>(divisor{at})" if total.is_divided else "total"
            after.append(
                f"sums.store<{total.is_packed:d}>({name}_data, {at}, lane_stride{at}, "
                f"part_stride{at}, {name}_sum, [&]({wide} total) {{ return {finish}; }});"
            )
        for at, access in enumerate(self.accesses, len(self.sums)):
            inside.append(load(body.arrays[at].name, at, access))
        template = self.run, int(self.is_inner), self.index_type, self.rank, self._arrays
        summation = f"Summation<LANES, {', '.join(map(str, template))}>"
        return [
            f"constexpr int LANES = {self.width};",
            *before,
            f"const {summation} sums(share, kept, summed, team, parts);",
            *visit("sums.for_each_pack(", [*inside, *lanes(body, writes), *stores]),
            *after,
        ]
