"""How a tensor is printed."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._backends.cpu.arrays import widen
from ..._core import dtypes
from ..._core.tensor import Tensor
from .host import read

__all__: list[str] = []


def _describe(self: Tensor) -> str:
    text = np.array2string(widen(read(self)), separator=", ", precision=4, prefix="tensor(")
    details: list[Any] = [text]
    if self.is_cuda:
        details.append(f"device='{self.device}'")
    if self.dtype not in (dtypes.get_default_dtype(), dtypes.int64, dtypes.bool_):
        details.append(f"dtype={self.dtype}")
    if self.grad_fn is not None:
        details.append(f"grad_fn=<{type(self.grad_fn).__name__}>")
    elif self.requires_grad:
        details.append("requires_grad=True")
    return f"tensor({', '.join(details)})"


class Methods:
    __repr__ = _describe
