"""The DataLoader."""

from __future__ import annotations

import itertools
import multiprocessing
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from ..._backends.cuda import runtime
from ..._core.record import USER_RANGE, recorded
from ..._ops.random.generator import Generator
from ._collate import default_collate, default_convert, pinned
from ._fetching import Fetcher
from ._pool import Pool
from .dataset import IterableDataset
from .sampler import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    _batch_count,
    _check_positive,
    _draw_seed,
)

__all__ = ["DataLoader", "default_collate", "default_convert"]

_Sample = TypeVar("_Sample", covariant=True)
_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers")


class DataLoader(Generic[_Sample]):
    """Iterates over a dataset in batches, which ``collate_fn`` makes from lists of samples.

    With ``num_workers``, that many processes each prepare ``prefetch_factor`` batches ahead. Each
    seeds this package, NumPy and ``random`` differently, and should make only CPU tensors.
    ``batch_size=None`` yields samples one by one.

    ``pin_memory`` copies each batch to pinned memory, on the calling thread. ``Tensor.to`` gains
    nothing from it: its uploads never make the host wait, whatever the memory.

    >>> dataset = torch.utils.data.TensorDataset(torch.arange(5))
    >>> list(torch.utils.data.DataLoader(dataset, batch_size=3))
    [[tensor([0, 1, 2])], [tensor([3, 4])]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        in_order: bool = True,
    ) -> None:
        _check_workers(
            num_workers,
            timeout=timeout or None,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers or None,
            multiprocessing_context=multiprocessing_context,
        )
        streams = isinstance(dataset, IterableDataset)
        if streams and (shuffle or sampler is not None or batch_sampler is not None):
            raise ValueError(
                "DataLoader with IterableDataset: expected unspecified shuffle, sampler and "
                "batch_sampler options, since the dataset decides the order"
            )
        if sampler is not None and shuffle:
            raise ValueError("sampler option is mutually exclusive with shuffle")
        if batch_sampler is not None:
            if batch_size != 1 or shuffle or sampler is not None or drop_last:
                raise ValueError(
                    "batch_sampler option is mutually exclusive with batch_size, shuffle, sampler, "
                    "and drop_last"
                )
            batch_size = None
        elif batch_size is not None:
            _check_positive("batch_size", batch_size)
        elif drop_last:
            raise ValueError(
                "batch_size=None option disables auto-batching and is mutually exclusive with"
                " drop_last"
            )
        self.dataset: Any = dataset
        if sampler is None and not streams:
            sampler = (
                RandomSampler(self.dataset, generator=generator)
                if shuffle
                else SequentialSampler(self.dataset)
            )
        if sampler is not None and batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self.batch_size, self.drop_last = batch_size, drop_last
        self._batched = batch_size is not None or batch_sampler is not None
        self.collate_fn = collate_fn or (default_collate if self._batched else default_convert)
        self.num_workers, self.worker_init_fn = num_workers, worker_init_fn
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.persistent_workers, self.in_order, self.timeout = persistent_workers, in_order, timeout
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        self.multiprocessing_context = multiprocessing_context
        self.pin_memory, self.generator = pin_memory, generator
        self._pool: Pool | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_pool" in vars(self):  # the samplers were made from these
            raise ValueError(
                f"{name} attribute should not be set after {type(self).__name__} is initialized"
            )
        super().__setattr__(name, value)

    @property
    def _indices(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if self._indices is not None:
            return len(self._indices)
        return _batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        seed = _draw_seed(self.generator)  # also without workers, so that they change no shuffle
        requests = itertools.repeat(None) if self._indices is None else iter(self._indices)
        fetcher = Fetcher(
            self.dataset, self.collate_fn, self._batched, self.batch_size, self.drop_last
        )
        if not self.num_workers:
            fetcher.open()
            return _Pass(self, lambda: fetcher.fetch(next(requests)))
        # Workers serve one pass at a time, so a pass that overlaps another gets its own.
        persists = self.persistent_workers and not (self._pool and self._pool.readers)
        pool = self._pool if persists else None
        if pool is None or not pool.close.alive:
            context = self.multiprocessing_context or multiprocessing
            pool = Pool(context, self.num_workers, fetcher, seed, self.worker_init_fn)
        pool.begin(requests, self.prefetch_factor or 2)
        finish = pool.readers.clear if persists else pool.close
        current = _Pass(self, lambda: pool.take(self.in_order, self.timeout), finish)
        pool.readers.add(current)
        if persists:
            self._pool = pool
        return current


class _Pass(Iterator[Any]):
    """One pass over a loader. Unlike a generator, it can go on after a batch has failed."""

    def __init__(
        self,
        loader: DataLoader[Any],
        take: Callable[[], Any],
        finish: Callable[[], object] = lambda: None,
    ) -> None:
        self._loader, self._take, self._finish = loader, take, finish
        self._finished = False
        self._pins = loader.pin_memory and runtime.device_count() > 0
        if loader.pin_memory and not self._pins:
            warnings.warn("pin_memory is set, but no accelerator is found to use it.", stacklevel=3)

    def __next__(self) -> Any:
        if self._finished:  # its workers may be serving another pass by now
            raise StopIteration
        return recorded("enumerate(DataLoader)", USER_RANGE, -1, (), self._next_batch)

    def _next_batch(self) -> Any:
        try:
            batch = self._take()
        except StopIteration:
            self._finished = True
            self._finish()
            raise
        return pinned(batch) if self._pins else batch

    def __len__(self) -> int:
        return len(self._loader)


def _check_workers(num_workers: int, **options: Any) -> None:
    if num_workers < 0:
        raise ValueError(f"num_workers option should be non-negative, not {num_workers}")
    for name, value in options.items():
        if name in ("timeout", "prefetch_factor") and value is not None and value <= 0:
            raise ValueError(f"{name} option should be positive, not {value}")
        if value is not None and not num_workers:
            raise ValueError(f"{name} option needs num_workers > 0")
