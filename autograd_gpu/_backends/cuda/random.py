"""Random numbers: the twin of ``cpu.random``."""

from typing import NamedTuple

from ..cpu.random import PRECISION, blocks_for, word_bytes
from ..rounding import ceil_div
from ..types import BOOL, FLOAT32, FLOAT64, Array, ArrayType, Shape, accumulator_type, as_scalar
from . import capture, faults
from .arguments import VECTOR_BYTES
from .launcher import Kernel, cover
from .memory import empty
from .pointwise import aligned, assign
from .recipes import planned_once
from .rehearsal import perform, under_lock
from .turns import Turn

_draw = Kernel.from_file("philox.cu", "philox_draw")
_flips = Kernel.from_file("philox.cu", "philox_flips")
_speeds = Kernel.from_file("philox.cu", "philox_speeds")
_dropout = Kernel.from_file("philox.cu", "philox_dropout")
_advance = Kernel.from_file("philox.cu", "philox_advance")


class Law(NamedTuple):
    """A distribution, from a uniform ``u``, a normal ``z`` or an exponential ``e``.

    UNIFORM and NORMAL are ``u`` and ``z``. BETWEEN is ``min(2 * (u * scale + shift), top)``,
    SCALED_NORMAL ``z * scale + shift``, EXPONENTIAL ``e / scale`` and BERNOULLI ``u < top``.
    INTEGER is ``lowest`` and up to ``span`` more.
    """

    distribution: str
    scale: float = 1.0
    shift: float = 0.0
    top: float = 0.0
    lowest: int = 0
    span: int = 0


def take_turn(state: Array) -> None:
    device = state.data.device_id
    perform(lambda at: Turn(device, *at)(), state)


def restore(state: Array, new_state: Array) -> None:
    with under_lock(capture.turn_locks[state.data.device_id]):
        take_turn(state)
        assign(state, new_state)


def _launch(kernel: Kernel, stored: Array, real: ArrayType, state: Array, *args: object) -> None:
    """Draw a ``real`` for each element of ``stored``, and move the state past those.

    A thread takes a Philox block, or as many as fill one of its stores.
    """
    blocks, each = blocks_for(stored.size, real), blocks_for(VECTOR_BYTES // stored.itemsize, real)
    with under_lock(capture.turn_locks[state.data.device_id]):
        take_turn(state)
        kernel(*cover(ceil_div(blocks, each)), *args)
        _advance((1,), (1,), state, blocks)


def _fill(out: Array, state: Array, law: Law, real: ArrayType) -> Array:
    """``real`` has as many bits as each element takes from the generator."""
    precision = PRECISION[out.dtype] if law.distribution == "UNIFORM" else 0
    numbers = [as_scalar(each, real) for each in (law.scale, law.shift, law.top)]
    kernel = _draw[out.dtype, real, law.distribution, precision]
    _launch(kernel, out, real, state, out, out.size, state, *numbers, law.lowest, law.span)
    return out


@planned_once
def draw(state: Array, shape: Shape, dtype: ArrayType, distribution: str, p: float) -> Array:
    law = (
        Law("INTEGER", span=int(p))
        if distribution == "integer"
        else Law(distribution.upper(), top=p)
    )
    return _fill(empty(shape, dtype), state, law, FLOAT64 if word_bytes(dtype) == 8 else FLOAT32)


@planned_once
def _overwrite(input: Array, state: Array, law: Law) -> Array:
    fixed = {"INTEGER": FLOAT64, "BERNOULLI": FLOAT32}
    return _fill(input, state, law, fixed.get(law.distribution, accumulator_type(input.dtype)))


def draw_into(input: Array, state: Array, law: Law) -> None:
    """In row-major order, whatever the layout. BERNOULLI needs elements of at most 4 bytes."""
    if input.flags.c_contiguous and not input.data.ptr % VECTOR_BYTES:
        _overwrite(input, state, law)
    else:
        assign(input, _overwrite(empty(input.shape, input.dtype), state, law))


def _draw_for_each(kernel: Kernel, out: Array, given: Array, state: Array, message: str) -> Array:
    given, real = aligned(given), accumulator_type(given.dtype)
    fault = faults.register(message, RuntimeError)
    _launch(kernel[given.dtype], out, real, state, out, given, out.size, state, fault)
    return out


@planned_once
def flips(chances: Array, state: Array, message: str) -> Array:
    """Ones and zeros. A chance outside [0, 1] is a fault, with that message."""
    return _draw_for_each(_flips, empty(chances.shape, chances.dtype), chances, state, message)


@planned_once
def speeds(weights: Array, state: Array, message: str) -> Array:
    """The log of each weight over an exponential time. It must be finite and not negative."""
    out = empty(weights.shape, accumulator_type(weights.dtype))
    return _draw_for_each(_speeds, out, weights, state, message)


@planned_once
def native_dropout(input: Array, state: Array, p: float, scale: float) -> tuple[Array, Array]:
    input = aligned(input)
    out, mask = empty(input.shape, input.dtype), empty(input.shape, BOOL)
    args = out, mask, input, input.size, state, p, scale
    _launch(_dropout[input.dtype], mask, FLOAT32, state, *args)
    return out, mask
