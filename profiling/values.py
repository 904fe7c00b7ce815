"""Random tensors that are the same in either library, and quick to make at any size."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

PERIOD = 262_139  # a prime, so that no two rows of a real shape are alike


def normal(
    torch: Any, rng: np.random.Generator, shape: Sequence[int], dtype: Any, device: str
) -> Any:
    """Standard normal values. Past ``PERIOD`` they repeat, which the device does by itself."""
    count = math.prod(shape)
    values = torch.from_numpy(rng.standard_normal(min(count, PERIOD), np.float32))
    values = values.to(dtype).to(device)
    if count > PERIOD:
        values = values.repeat(-(-count // PERIOD))[:count].clone()
    return values.view(tuple(shape)).detach()
