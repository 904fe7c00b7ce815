"""One step of each kind of recurrent unit, and running it along sequences."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._core import autocast
from ..._core.tensor import Tensor
from ..._ops.linalg.matmul import linear
from ..._ops.shapes.joining import cat
from ...autograd.function import Function
from .. import init
from .module import Module

State = tuple[Tensor, ...]  # the hidden state, and for an LSTM the cell state
# From the affine maps of the input and of the hidden state, and the state, to the next state.
Step = Callable[[Tensor, Tensor, State], State]


def _tanh_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return ((from_input + from_hidden).tanh(),)


def _relu_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return ((from_input + from_hidden).relu(),)


def _lstm_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    admit, keep, candidate, emit = (from_input + from_hidden).chunk(4, -1)
    cell = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def _gru_step(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    sizes = [2 * state[0].shape[-1], state[0].shape[-1]]
    input_gates, input_candidate = from_input.split(sizes, -1)
    hidden_gates, hidden_candidate = from_hidden.split(sizes, -1)
    reset, keep = (input_gates + hidden_gates).sigmoid().chunk(2, -1)
    candidate = (input_candidate + reset * hidden_candidate).tanh()
    return (candidate + keep * (state[0] - candidate),)


STEPS: dict[str, Step] = {
    "RNN_TANH": _tanh_step,
    "RNN_RELU": _relu_step,
    "LSTM": _lstm_step,
    "GRU": _gru_step,
}
GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "LSTM": 4, "GRU": 3}


def simple_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"Unknown nonlinearity {nonlinearity!r}. Select from 'tanh' or 'relu'.")
    return f"RNN_{nonlinearity.upper()}"


def draw_parameters(module: Module, hidden_size: int) -> None:
    bound = 1 / math.sqrt(hidden_size) if hidden_size else 0
    for parameter in module.parameters():
        init.uniform_(parameter, -bound, bound)


def initial_state(
    name: str, given: Tensor | State | None, shapes: Sequence[tuple[int, ...]], input: Tensor
) -> State:
    """The state that the caller gave, checked, or zeros."""
    if given is None:
        return tuple(input.new_zeros(shape) for shape in shapes)
    state = (given,) if isinstance(given, Tensor) else tuple(given)
    if len(state) != len(shapes):
        raise RuntimeError(f"{name}: Expected {len(shapes)} state tensors, got {len(state)}")
    for index, (part, shape) in enumerate(zip(state, shapes, strict=True)):
        if part.shape != shape:
            which = f"hidden[{index}]" if len(shapes) > 1 else "hidden"
            raise RuntimeError(f"{name}: Expected {which} size {shape}, got {list(part.shape)}")
    return state


def check_input(name: str, input: Tensor, ranks: tuple[int, ...], input_size: int) -> None:
    if input.ndim not in ranks:
        expected = " or ".join(f"{rank}D" for rank in ranks)
        raise ValueError(f"{name}: Expected input to be {expected}, got {input.ndim}D instead")
    if input.shape[-1] != input_size:
        raise RuntimeError(
            f"{name}: input.size(-1) must be equal to input_size. Expected {input_size}, got"
            f" {input.shape[-1]}"
        )


class _Rounded(Function):
    """One use of a shared cast of ``weight``. The uses' gradients add up in the weight's dtype."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, rounded: Tensor) -> Tensor:
        ctx.dtype = rounded.dtype
        return rounded.detach()

    @staticmethod
    def backward(_ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, _: Tensor | None) -> Tensor:
        return tangent.to(ctx.dtype)


def _repeated_linear(weight: Tensor, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """Under autocast, ``linear`` would save another cast of the weight at each step."""
    (rounded,) = autocast.lowered(weight.detach())
    if rounded.dtype is weight.dtype:
        return lambda input: linear(input, weight, bias)
    return lambda input: linear(input, _Rounded.apply(weight, rounded), bias)


def sweep(
    step: Step,
    weights: dict[str, Tensor],
    data: Tensor,
    batch_sizes: list[int],
    state: State,
    reverse: bool,
) -> tuple[Tensor, State]:
    """Run one layer in one direction over packed ``data``. Returns its outputs and last state."""
    from_inputs = linear(data, weights["weight_ih"], weights.get("bias_ih")).split(batch_sizes)
    order = slice(None, None, -1 if reverse else 1)
    recur = _repeated_linear(weights["weight_hh"], weights.get("bias_hh"))
    project = _repeated_linear(weights["weight_hr"]) if "weight_hr" in weights else None
    outputs = []
    for from_input in from_inputs[order]:
        running = len(from_input)  # the other sequences keep their state
        is_partial = running < batch_sizes[0]
        active = tuple(part[:running] for part in state) if is_partial else state
        active = step(from_input, recur(active[0]), active)
        if project is not None:
            active = project(active[0]), *active[1:]
        outputs.append(active[0])
        if is_partial:
            active = tuple(
                cat([new, old[running:]]) for new, old in zip(active, state, strict=True)
            )
        state = active
    return cat(outputs[order]), state
