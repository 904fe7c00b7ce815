"""Cross-entropy of the rows of a matrix of logits."""

from ..rounding import round_up
from ..types import Array, accumulator_type
from . import faults
from .chip import WARP
from .launcher import THREADS, Kernel
from .memory import empty
from .pointwise import contiguous
from .recipes import planned_once
from .row_inputs import as_rows
from .rows import Work, only_map, summarize_and_map

_forward = Kernel.from_file("cross_entropy.cu", "cross_entropy_forward")
_total = Kernel.from_file("cross_entropy.cu", "cross_entropy_total")
_backward = Kernel.from_file("cross_entropy.cu", "cross_entropy_backward")
BAD_TARGET = faults.register("cross_entropy: Target {index} is out of bounds for {size} classes")
_TOTAL_THREADS = 1024


def add_tallies(loss: Array, divisor: Array, tallies: Array, reduction: str) -> None:
    """Each row of ``tallies`` is a sum of losses, and how much those count in a mean."""
    threads = min(round_up(len(tallies) or 1, WARP), _TOTAL_THREADS)
    _total[loss.dtype]((1,), (threads,), loss, divisor, tallies, len(tallies), reduction == "mean")


@planned_once
def forward(
    input: Array, target: Array, ignore_index: int, smoothing: float, reduction: str
) -> tuple[Array, ...]:
    (input,), starts, packing = as_rows([input])
    (count, columns), wide = input.shape, accumulator_type(input.dtype)
    work = Work(count, columns, packing, 0, THREADS)
    plan = summarize_and_map(work, input.data.device_id)
    blocks, reduces = plan.passes[-1].grid[0], reduction != "none"
    loss, tallies = empty(() if reduces else (count,), wide), None
    if reduces:
        tallies = empty((blocks, 2), wide)
    statistics = empty((count,), wide), empty((count,), wide), empty((), wide)
    kernel, summaries = _forward[(input.dtype, *plan.template)], plan.summaries()
    arguments = (
        loss,
        tallies,
        *statistics,
        input,
        *starts,
        contiguous(target),
        ignore_index,
        smoothing,
    )
    for grid, block, rows, shared_bytes, _ in plan.passes:
        kernel(grid, block, *arguments, BAD_TARGET, summaries, rows, shared_bytes=shared_bytes)
    if tallies is not None:
        add_tallies(loss, statistics[2], tallies, reduction)
    return loss, *statistics


@planned_once
def backward(
    grad: Array,
    input: Array,
    target: Array,
    largest: Array,
    log_sum: Array,
    divisor: Array,
    ignore_index: int,
    smoothing: float,
) -> Array:
    (count, columns), out = input.shape, empty(input.shape, input.dtype)
    if out.size:
        (input,), starts, packing = as_rows([input])
        arrays = input, *starts, *map(contiguous, (target, largest, log_sum))
        work = Work(count, columns, packing, 0, THREADS)
        plan = only_map(work, out.data.device_id)
        ((grid, block, rows, shared_bytes, _),) = plan.passes
        stride = grad.strides[0] // grad.itemsize if grad.ndim else 0
        arguments = out, grad, stride, divisor, *arrays, ignore_index, smoothing, rows
        _backward[(input.dtype, *plan.template)](grid, block, *arguments, shared_bytes=shared_bytes)
    return out
