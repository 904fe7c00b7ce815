"""cuDNN is not used, so its flags have no effect, as in a PyTorch that is built without it.

Convolutions are always deterministic, and use TF32 when matrix products do.
"""

__all__ = ["allow_tf32", "benchmark", "deterministic", "enabled", "is_available"]

enabled = allow_tf32 = True
benchmark = deterministic = False


def is_available() -> bool:
    """False: convolutions are our own kernels and cuBLAS."""
    return False
