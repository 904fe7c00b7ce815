"""Runs a graph on a GPU: fused kernels, replayed as a CUDA graph."""
