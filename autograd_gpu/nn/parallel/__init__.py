"""Training one model on several ranks."""

from ._data_parallel import DistributedDataParallel

__all__ = ["DistributedDataParallel"]
