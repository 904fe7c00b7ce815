"""Making batches from a dataset, in whichever process has it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..._ops.tensors.creation import tensor
from ._collate import default_collate
from .dataset import IterableDataset, TensorDataset, _samples_at
from .sampler import _in_batches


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

    def fetch(self, indices: Any) -> Any:
        """The batch at ``indices``. An iterable dataset gives its next, or raises StopIteration."""
        if isinstance(self.dataset, IterableDataset):
            return self.collate(next(self._samples()))
        try:
            return self._at(indices)
        except StopIteration as error:  # it would end the pass in silence
            raise RuntimeError("the dataset or collate_fn raised StopIteration") from error

    def _samples(self) -> Iterator[Any]:
        if self._stream is None:
            self._stream = iter(self.dataset)
            if self.batch_size is not None:
                self._stream = _in_batches(self._stream, self.batch_size, self.drop_last)
        return self._stream

    def _at(self, indices: Any) -> Any:
        if not self.batched:
            return self.collate(self.dataset[indices])
        plain = type(self.dataset) is TensorDataset and self.collate is default_collate
        if plain and set(map(type, indices)) == {int}:  # one gather, not a view for each sample
            return [rows.contiguous() for rows in self.dataset[tensor(indices)]]
        return self.collate(_samples_at(self.dataset, indices))
