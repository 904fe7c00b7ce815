"""Batches of sequences of different lengths, padded or packed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ..._backends.types import Array
from ..._core.tensor import Tensor
from ..._ops.shapes.joining import cat, stack
from ..._ops.tensors.creation import arange, from_numpy

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """Sequences without padding, for a recurrent layer.

    ``data`` holds the first step of each sequence, longest sequence first, then the second steps,
    and so on. ``batch_sizes``, which stays on the CPU, counts the sequences at each step.
    ``sorted_indices`` and ``unsorted_indices`` lead to that order and back, unless it was given.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if not batch_sizes.is_cpu:
            raise ValueError(f"batch_sizes should always be on CPU, not {batch_sizes.device}")
        if unsorted_indices is None and sorted_indices is not None:
            positions = arange(len(sorted_indices), device=sorted_indices.device)
            unsorted_indices = positions.scatter(0, sorted_indices, positions)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Apply ``Tensor.to`` to the data. The indices follow it to its device."""
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        options = {"device": data.device, "non_blocking": kwargs.get("non_blocking", False)}
        orders = (None if order is None else order.to(**options) for order in self[2:])
        return type(self)(data, self.batch_sizes, *orders)

    def cpu(self) -> Self:
        """``to("cpu")``."""
        return self.to("cpu")

    def cuda(self, device: Any = "cuda") -> Self:
        """``to(device)``, by default the current GPU."""
        return self.to(device)

    @property
    def is_cuda(self) -> bool:
        """Whether the data is on a GPU."""
        return self.data.is_cuda


def _indices(values: Array, like: Tensor) -> Tensor:
    return from_numpy(np.ascontiguousarray(values, np.int64)).to(like.device, non_blocking=True)


def _read_lengths(lengths: Tensor | Sequence[int], steps: int, batch: int) -> Array:
    if isinstance(lengths, Tensor) and not lengths.is_cpu:
        raise RuntimeError(
            f"'lengths' argument should be a 1D CPU int64 tensor, but it is on {lengths.device}"
        )
    values = np.array(lengths.tolist() if isinstance(lengths, Tensor) else lengths, np.int64)
    if not batch:
        raise RuntimeError("Cannot pack empty tensors.")
    if values.shape != (batch,):
        raise RuntimeError(
            f"Expected `len(lengths)` to be equal to batch_size, but got {values.tolist()}"
            f" (batch_size={batch})"
        )
    if values.min() <= 0 or values.max() > steps:
        raise RuntimeError(
            f"Length of all samples has to be greater than 0 and at most the {steps} steps of the"
            f" input, but got {values.tolist()}"
        )
    return values


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Pack the first ``lengths`` steps of each sequence in ``input``, which is ``(T, B, ...)``.

    With ``enforce_sorted`` the longest sequence must come first.

    >>> nn.utils.rnn.pack_padded_sequence(torch.tensor([[1, 2], [3, 0]]), [2, 1]).data
    tensor([1, 2, 3])
    """
    input = input.transpose(0, 1) if batch_first else input
    sizes = _read_lengths(lengths, *input.shape[:2])
    if enforce_sorted and (np.diff(sizes) > 0).any():
        raise RuntimeError(
            "`lengths` array must be sorted in decreasing order when `enforce_sorted` is True, but"
            f" got {sizes.tolist()}. Pass `enforce_sorted=False` to have them sorted."
        )
    order = np.argsort(-sizes, kind="stable")
    steps, ranks = np.nonzero(np.arange(sizes.max())[:, None] < sizes[order])
    data = input[_indices(steps, input), _indices(order[ranks], input)]
    batch_sizes = from_numpy(np.bincount(steps).astype(np.int64))
    return PackedSequence(data, batch_sizes, None if enforce_sorted else _indices(order, input))


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undo ``pack_padded_sequence``. Returns the padded batch and, on the CPU, the lengths."""
    data, sizes = sequence.data, sequence.batch_sizes.numpy()
    if total_length is not None and total_length < len(sizes):
        raise ValueError(
            "Expected total_length to be at least the length of the longest sequence in input, but"
            f" got total_length={total_length} and max sequence length being {len(sizes)}"
        )
    steps, ranks = np.nonzero(np.arange(sizes[0]) < sizes[:, None])
    lengths, columns = from_numpy(np.bincount(ranks).astype(np.int64)), _indices(ranks, data)
    if sequence.sorted_indices is not None and sequence.unsorted_indices is not None:
        columns = sequence.sorted_indices[columns]
        lengths = lengths[sequence.unsorted_indices.cpu()]
    padded = data.new_full(
        (total_length or len(sizes), len(lengths), *data.shape[1:]), padding_value
    )
    padded[_indices(steps, data), columns] = data
    padded = padded.transpose(0, 1) if batch_first else padded
    # Programs call `view` on the result, so it is contiguous where PyTorch's is.
    return padded if sequence.sorted_indices is None else padded.contiguous(), lengths


def pad_sequence(
    sequences: Tensor | Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack ``sequences`` to ``(T, B, ...)``, padding each to the length of the longest."""
    listed = list(sequences)
    if not listed:
        raise RuntimeError("pad_sequence: received an empty list of sequences")
    if padding_side not in ("left", "right"):
        raise RuntimeError(
            f"Expected padding_side to be one of left or right, but got {padding_side}."
        )
    longest = max(map(len, listed))
    filler = listed[0].new_full((), padding_value)

    def padded(sequence: Tensor) -> Tensor:
        padding = filler.expand(longest - len(sequence), *sequence.shape[1:])
        return cat([sequence, padding] if padding_side == "right" else [padding, sequence])

    return stack([padded(each) for each in listed], 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    """Undo ``pad_sequence``."""
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    return [each[:length] for each, length in zip(sequences, lengths.tolist(), strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences."""
    lengths = [len(each) for each in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undo ``pack_sequence``."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
