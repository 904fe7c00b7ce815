"""Apple's GPUs, which programs ask about when they choose a device."""

__all__ = ["is_available"]


def is_available() -> bool:
    """False: the only GPUs here are CUDA's."""
    return False
