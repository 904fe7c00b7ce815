"""Sharing memory and gradients with CuPy, NumPy and DLPack."""
