"""The switches with which PyTorch programs commonly begin."""

from . import cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]
