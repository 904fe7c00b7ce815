"""Dividing a dataset among ranks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sized

from ..._ops.random.discrete import randperm
from ..._ops.random.generator import Generator
from .sampler import Sampler, _batch_count, _check_positive

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """This rank's share of the indices. All shares have one length.

    To that end a few indices repeat, or with ``drop_last`` are left out. ``num_replicas`` and
    ``rank`` default to those of the default process group. ``seed`` must be the same on all ranks.

    >>> list(torch.utils.data.DistributedSampler(range(5), 2, rank=1, shuffle=False))
    [1, 3, 0]
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None or rank is None:
            from ...distributed import get_rank, get_world_size  # importing it sets sys.excepthook

            num_replicas = get_world_size() if num_replicas is None else num_replicas
            rank = get_rank() if rank is None else rank
        _check_positive("num_replicas", num_replicas)
        if not 0 <= rank < num_replicas:
            raise ValueError(
                f"Invalid rank {rank}, rank should be in the interval [0, {num_replicas - 1}]"
            )
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last = shuffle, seed, drop_last
        self.epoch = 0
        self.num_samples = _batch_count(len(dataset), num_replicas, drop_last)
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Choose the shuffle. Call it before each epoch, or all will have the same order."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order = range(len(self.dataset))
        if self.shuffle:
            generator = Generator().manual_seed(self.seed + self.epoch)
            order = randperm(len(order), generator=generator).tolist()
        repeated = itertools.cycle(order)
        return itertools.islice(repeated, self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples
