"""Making batches from a dataset, in whichever process has it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..._ops.tensors.creation import tensor
from ._collate import default_collate
from .dataset import IterableDataset, TensorDataset, _samples_at


@dataclass
class Fetcher:
    """Makes the batches of one pass over a dataset."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool
    _stream: Iterator[Any] | None = None

    def restart(self) -> None:
        self._stream = None

    def open(self) -> None:
        """Begin to iterate over an iterable dataset, unless this pass has."""
        if self._stream is None and isinstance(self.dataset, IterableDataset):
            self._stream = iter(self.dataset)

    def fetch(self, indices: Any) -> Any:
        """The batch at ``indices``. An iterable dataset gives its next, or raises StopIteration."""
        if isinstance(self.dataset, IterableDataset):
            return self.collate(self._next_samples())
        try:
            return self._at(indices)
        except StopIteration as error:  # it would end the pass in silence
            raise RuntimeError("the dataset or collate_fn raised StopIteration") from error

    def _next_samples(self) -> Any:
        """Not a generator, which an error in the dataset would end."""
        self.open()
        assert self._stream is not None
        size = self.batch_size or 1
        # Not islice, which would call iter() again: a dataset that is its own iterator may rewind.
        samples = list(map(next, itertools.repeat(self._stream, size)))
        if len(samples) < size:
            self._stream = iter(())  # the dataset's own may start again
            if self.drop_last or not samples:
                raise StopIteration
        return samples if self.batched else samples[0]

    def _at(self, indices: Any) -> Any:
        if not self.batched:
            return self.collate(self.dataset[indices])
        plain = type(self.dataset) is TensorDataset and self.collate is default_collate
        if plain:
            indices = list(indices)
            if set(map(type, indices)) == {int}:  # one gather, not a view for each sample
                return [rows.contiguous() for rows in self.dataset[tensor(indices)]]
        return self.collate(_samples_at(self.dataset, indices))
