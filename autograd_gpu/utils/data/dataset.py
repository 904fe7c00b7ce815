"""Datasets, and ways to join and split them."""

from __future__ import annotations

import bisect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from ..._core.tensor import Tensor
from ..._ops.random.discrete import randperm
from ..._ops.random.generator import Generator

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]

_Sample = TypeVar("_Sample", covariant=True)


class Dataset(Generic[_Sample]):
    """Samples by index. A subclass defines ``__getitem__``, and usually ``__len__``.

    If it also defines ``__getitems__(indices)``, a loader gets each batch's samples in one call.
    """

    def __getitem__(self, index: Any) -> _Sample:
        raise NotImplementedError("Subclasses of Dataset should implement __getitem__.")

    def __add__(self, other: Dataset[_Sample]) -> Dataset[_Sample]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_Sample], Iterable[_Sample]):
    """A stream of samples. A subclass defines ``__iter__``.

    Each worker of a loader iterates over its own copy. ``get_worker_info`` lets them share it out.
    """

    def __add__(self, other: Dataset[_Sample]) -> Dataset[_Sample]:
        return ChainDataset([self, other])


def _samples_at(dataset: Any, indices: Iterable[Any]) -> Any:
    batched = getattr(dataset, "__getitems__", None)
    return batched(indices) if batched else [dataset[index] for index in indices]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Each sample is a tuple with one row of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        lengths = [len(tensor) for tensor in tensors]
        if len(set(lengths)) > 1:
            raise AssertionError(f"Size mismatch between tensors: their lengths are {lengths}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[_Sample]):
    """The samples of ``dataset`` at ``indices``."""

    def __init__(self, dataset: Dataset[_Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> _Sample:
        if isinstance(index, list):
            return self.dataset[[self.indices[each] for each in index]]
        return self.dataset[self.indices[index]]

    def __getitems__(self, indices: Sequence[int]) -> Any:
        if type(self).__getitem__ is not Subset.__getitem__:  # it may transform the samples
            return [self[index] for index in indices]
        return _samples_at(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[_Sample]):
    """Several datasets, one after another."""

    def __init__(self, datasets: Iterable[Dataset[_Sample]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets:
            raise AssertionError("datasets should not be an empty iterable")
        if any(isinstance(each, IterableDataset) for each in self.datasets):
            raise AssertionError("ConcatDataset does not support IterableDataset: use ChainDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> _Sample:
        if not -len(self) <= index < len(self):
            kind = ValueError if index < 0 else IndexError
            raise kind(f"index {index} is out of range for a dataset of length {len(self)}")
        index = index % len(self)
        part = bisect.bisect_right(self.cumulative_sizes, index)
        sample: _Sample = self.datasets[part][
            index - (self.cumulative_sizes[part - 1] if part else 0)
        ]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[_Sample]):
    """Several iterable datasets, one after another."""

    def __init__(self, datasets: Iterable[Dataset[_Sample]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not all(isinstance(each, IterableDataset) for each in self.datasets):
            raise AssertionError("ChainDataset only supports IterableDataset")

    def __iter__(self) -> Iterator[_Sample]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Deal the samples at random into subsets of the given lengths, or fractions that sum to one.

    >>> [len(part) for part in torch.utils.data.random_split(range(10), [0.75, 0.25])]
    [8, 2]
    """
    total = len(dataset)
    if min(lengths, default=0) < 0:
        raise ValueError(f"random_split: lengths must not be negative, got {list(lengths)}")
    if math.isclose(sum(lengths), 1):
        floors = [math.floor(total * fraction) for fraction in lengths]
        each, extra = divmod(total - sum(floors), len(floors))
        lengths = [length + each + (index < extra) for index, length in enumerate(floors)]
        if 0 in lengths:
            warnings.warn(f"Length of split at index {lengths.index(0)} is 0.", stacklevel=2)
    if sum(lengths) != total or any(length % 1 for length in lengths):
        raise ValueError(
            "Sum of input lengths does not equal the length of the input dataset! Expected whole "
            f"numbers that sum to {total}, or fractions that sum to 1, but got {list(lengths)}"
        )
    order = iter(randperm(total, generator=generator).tolist())
    return [Subset(dataset, list(itertools.islice(order, int(length)))) for length in lengths]
