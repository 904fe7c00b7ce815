"""Single steps of recurrent networks. Inputs are ``(batch, input_size)`` or ``(input_size,)``."""

from __future__ import annotations

from typing import Any

from ..._core.devices import DeviceLike
from ..._core.dtypes import DType
from ..._core.tensor import Tensor
from ..._ops.tensors.creation import empty
from .. import functional as F
from ..parameter import Parameter
from ._recurrence import (
    GATES,
    STEPS,
    State,
    check_input,
    draw_parameters,
    initial_state,
    simple_mode,
)
from .module import Module, changed_settings

__all__ = ["GRUCell", "LSTMCell", "RNNCell"]


class _Cell(Module):
    _mode: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        rows = GATES[self._mode] * hidden_size
        self.weight_ih = Parameter(empty(rows, input_size, device=device, dtype=dtype))
        self.weight_hh = Parameter(empty(rows, hidden_size, device=device, dtype=dtype))
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(
                name, Parameter(self.weight_ih.new_empty(rows)) if bias else None
            )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters uniformly from within one over the root of the hidden size."""
        draw_parameters(self, self.hidden_size)

    def forward(self, input: Tensor, hx: Tensor | State | None = None) -> Any:
        name, is_lstm = self._get_name(), self._mode == "LSTM"
        check_input(name, input, (1, 2), self.input_size)
        shapes = [(*input.shape[:-1], self.hidden_size)] * (2 if is_lstm else 1)
        state = initial_state(name, hx, shapes, input)
        from_input = F.linear(input, self.weight_ih, self.bias_ih)
        from_hidden = F.linear(state[0], self.weight_hh, self.bias_hh)
        state = STEPS[self._mode](from_input, from_hidden, state)
        return state if is_lstm else state[0]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}" + changed_settings(self, bias=True)


class RNNCell(_Cell):
    """One step of ``RNN``: takes an input and a hidden state, and returns the next state."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.nonlinearity, self._mode = nonlinearity, simple_mode(nonlinearity)
        super().__init__(input_size, hidden_size, bias, device, dtype)

    def extra_repr(self) -> str:
        return super().extra_repr() + changed_settings(self, nonlinearity="tanh")


class LSTMCell(_Cell):
    """One step of ``LSTM``: takes an input and ``(hidden, cell)``, and returns the next pair."""

    _mode = "LSTM"


class GRUCell(_Cell):
    """One step of ``GRU``: takes an input and a hidden state, and returns the next state."""

    _mode = "GRU"
