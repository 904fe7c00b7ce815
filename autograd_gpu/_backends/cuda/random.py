"""Random numbers: the twin of ``cpu.random``."""

from ..cpu.random import PRECISION, blocks_for, word_bytes
from ..types import FLOAT32, FLOAT64, Array, ArrayType, Shape
from .launcher import Kernel, cover
from .memory import empty

_draw = Kernel.from_file("philox.cu", "philox_draw")
_advance = Kernel.from_file("philox.cu", "philox_advance")


def draw(state: Array, shape: Shape, dtype: ArrayType, distribution: str, p: float) -> Array:
    out = empty(shape, dtype)
    blocks, real = blocks_for(out.size, dtype), FLOAT64 if word_bytes(dtype) == 8 else FLOAT32
    kernel = _draw[dtype, real, distribution.upper(), PRECISION[dtype]]
    chance, largest = (0, p) if distribution == "integer" else (p, 0)
    kernel(*cover(blocks), out, out.size, state, chance, largest)
    _advance((1,), (1,), state, blocks)
    return out
