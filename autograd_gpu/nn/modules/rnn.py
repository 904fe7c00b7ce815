"""Recurrent networks."""

from __future__ import annotations

import warnings
from typing import Any

from ..._core.devices import DeviceLike
from ..._core.dtypes import DType
from ..._core.tensor import Tensor
from ..._ops.shapes.joining import cat, stack
from ..._ops.tensors.creation import empty
from .. import functional as F
from ..parameter import Parameter
from ..utils.rnn import PackedSequence
from ._recurrence import (
    GATES,
    STEPS,
    State,
    check_input,
    draw_parameters,
    initial_state,
    simple_mode,
    sweep,
)
from .module import Module, changed_settings

__all__ = ["GRU", "LSTM", "RNN", "RNNBase"]


def _reordered(state: State, order: Tensor | None) -> State:
    return state if order is None else tuple(part[:, order] for part in state)


class RNNBase(Module):
    """What ``RNN``, ``LSTM`` and ``GRU`` share.

    The input is ``(steps, batch, input_size)``, has its batch first if ``batch_first``, has no
    batch, or is a ``PackedSequence``. A state is ``(layers * directions, batch, size)``, and zero
    by default. The result is the last layer's output at each step, and the final state.
    ``dropout`` applies between layers.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.num_layers, self.bias, self.batch_first = num_layers, bias, batch_first
        self.dropout, self.bidirectional, self.proj_size = float(dropout), bidirectional, proj_size
        self._check_settings()
        for layer in range(num_layers):
            for suffix in self._suffixes(layer):
                for name, shape in self._shapes(layer).items():
                    parameter = Parameter(empty(shape, device=device, dtype=dtype))
                    self.register_parameter(name + suffix, parameter)
        self.reset_parameters()

    def _check_settings(self) -> None:
        if self.mode not in STEPS:
            raise ValueError(f"Unrecognized RNN mode: {self.mode}")
        for name in ("input_size", "hidden_size", "num_layers"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} must be greater than zero, not {getattr(self, name)}")
        if self.proj_size and self.mode != "LSTM":
            raise ValueError("proj_size argument is only supported for LSTM, not RNN or GRU")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(
                f"proj_size has to be smaller than hidden_size and not negative: {self.proj_size}"
            )
        if not 0 <= self.dropout <= 1:
            raise ValueError(f"dropout should be a number in range [0, 1], not {self.dropout}")
        if self.dropout and self.num_layers == 1:
            warnings.warn(
                "dropout applies between layers, so non-zero dropout expects num_layers greater"
                " than 1",
                stacklevel=4,
            )

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def _shapes(self, layer: int) -> dict[str, tuple[int, ...]]:
        """The parameters of one direction of a layer."""
        rows, outputs = GATES[self.mode] * self.hidden_size, self.proj_size or self.hidden_size
        inputs = outputs * len(self._suffixes(layer)) if layer else self.input_size
        shapes: dict[str, tuple[int, ...]] = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, outputs),
        }
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden_size)
        return shapes

    @property
    def all_weights(self) -> list[list[Parameter]]:
        """The parameters of each direction of each layer."""
        return [
            [getattr(self, name + suffix) for name in self._shapes(layer)]
            for layer in range(self.num_layers)
            for suffix in self._suffixes(layer)
        ]

    def reset_parameters(self) -> None:
        """Draw the parameters uniformly from within one over the root of the hidden size."""
        draw_parameters(self, self.hidden_size)

    def flatten_parameters(self) -> None:
        """Nothing to do: only cuDNN needs the weights in one block."""

    def _initial_state(
        self, hx: Tensor | State | None, batch: tuple[int, ...], data: Tensor
    ) -> State:
        sizes = [self.proj_size or self.hidden_size] + [self.hidden_size] * (self.mode == "LSTM")
        count = self.num_layers * len(self._suffixes(0))
        return initial_state(self._get_name(), hx, [(count, *batch, size) for size in sizes], data)

    def _run(self, data: Tensor, batch_sizes: list[int], state: State) -> tuple[Tensor, State]:
        starts, ends = zip(*[part.unbind() for part in state], strict=True), []
        for layer in range(self.num_layers):
            if layer:
                data = F.dropout(data, self.dropout, self.training)
            outputs = []
            for reverse, suffix in enumerate(self._suffixes(layer)):
                weights = {name: getattr(self, name + suffix) for name in self._shapes(layer)}
                output, end = sweep(
                    STEPS[self.mode], weights, data, batch_sizes, next(starts), bool(reverse)
                )
                outputs.append(output)
                ends.append(end)
            data = cat(outputs, 1) if self.bidirectional else outputs[0]
        return data, tuple(stack(parts) for parts in zip(*ends, strict=True))

    def _run_packed(self, input: PackedSequence, hx: Tensor | State | None) -> tuple[Any, State]:
        check_input(self._get_name(), input.data, (2,), self.input_size)
        sizes = input.batch_sizes.tolist()
        state = self._initial_state(hx, (sizes[0],), input.data)
        data, state = self._run(input.data, sizes, _reordered(state, input.sorted_indices))
        return input._replace(data=data), _reordered(state, input.unsorted_indices)

    def _run_padded(self, input: Tensor, hx: Tensor | State | None) -> tuple[Any, State]:
        check_input(self._get_name(), input, (2, 3), self.input_size)
        swapped = self.batch_first and input.ndim == 3
        input = input.transpose(0, 1) if swapped else input
        if not len(input):
            raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
        state = self._initial_state(hx, input.shape[1:-1], input)
        if input.ndim == 2:
            output, state = self._run(
                input, [1] * len(input), tuple(part[:, None] for part in state)
            )
            return output, tuple(part[:, 0] for part in state)
        steps, batch = input.shape[:2]
        output, state = self._run(input.flatten(0, 1), [batch] * steps, state)
        output = output.unflatten(0, (steps, batch))
        return output.transpose(0, 1) if swapped else output, state

    def forward(
        self, input: Tensor | PackedSequence, hx: Tensor | State | None = None
    ) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            output, state = self._run_packed(input, hx)
        else:
            output, state = self._run_padded(input, hx)
        return output, state if self.mode == "LSTM" else state[0]

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}" + changed_settings(
            self,
            proj_size=0,
            num_layers=1,
            bias=True,
            batch_first=False,
            dropout=0,
            bidirectional=False,
        )


class RNN(RNNBase):
    """Elman's network: ``hidden = tanh(W_ih input + b_ih + W_hh hidden + b_hh)``, or ``relu``.

    The other arguments are those of ``RNNBase``, from ``bias`` on.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        mode = simple_mode(nonlinearity)
        super().__init__(mode, input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory. Its state is ``(hidden, cell)``; its arguments are ``RNNBase``'s.

    The weights hold the input, forget, candidate and output gates in that order. ``proj_size``
    projects the hidden state to that size after each step.

    >>> output, (hidden, cell) = nn.LSTM(3, 4, num_layers=2)(torch.ones(5, 1, 3))
    >>> tuple(output.shape), tuple(hidden.shape)
    ((5, 1, 4), (2, 1, 4))
    """

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *args, **kwargs)


class GRU(RNNBase):
    """Gated recurrent units. The arguments are ``RNNBase``'s.

    The weights hold the reset, update and candidate gates in that order.
    """

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *args, **kwargs)
