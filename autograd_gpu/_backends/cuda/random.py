"""Random numbers: the twin of ``cpu.random``."""

from ..cpu.random import PRECISION, blocks_for, word_bytes
from ..rounding import ceil_div
from ..types import BOOL, FLOAT32, FLOAT64, Array, ArrayType, Shape
from .launcher import Kernel, cover
from .memory import empty
from .pointwise import aligned
from .recipes import planned_once
from .rehearsal import perform
from .turns import Turn

_draw = Kernel.from_file("philox.cu", "philox_draw")
_dropout = Kernel.from_file("philox.cu", "philox_dropout")
_advance = Kernel.from_file("philox.cu", "philox_advance")


def take_turn(state: Array) -> None:
    device = state.data.device_id
    perform(lambda at: Turn(device, *at)(), state)


@planned_once
def draw(state: Array, shape: Shape, dtype: ArrayType, distribution: str, p: float) -> Array:
    out = empty(shape, dtype)
    blocks, real = blocks_for(out.size, dtype), FLOAT64 if word_bytes(dtype) == 8 else FLOAT32
    kernel = _draw[dtype, real, distribution.upper(), PRECISION[dtype]]
    chance, largest = (0, p) if distribution == "integer" else (p, 0)
    threads = ceil_div(blocks, 2) if dtype.itemsize == 1 else blocks
    take_turn(state)
    kernel(*cover(threads), out, out.size, state, chance, largest)
    _advance((1,), (1,), state, blocks)
    return out


@planned_once
def native_dropout(input: Array, state: Array, p: float, scale: float) -> tuple[Array, Array]:
    input = aligned(input)
    out, mask = empty(input.shape, input.dtype), empty(input.shape, BOOL)
    blocks = blocks_for(input.size, BOOL)
    take_turn(state)
    _dropout[input.dtype](
        *cover(ceil_div(blocks, 2)), out, mask, input, input.size, state, p, scale
    )
    _advance((1,), (1,), state, blocks)
    return out, mask
