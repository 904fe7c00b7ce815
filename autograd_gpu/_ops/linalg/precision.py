"""How precisely float32 matrices are multiplied."""

from ..._backends import precision as setting

__all__ = ["get_float32_matmul_precision", "set_float32_matmul_precision"]


def set_float32_matmul_precision(precision: str) -> None:
    """With ``"high"`` or ``"medium"``, float32 products and convolutions on a GPU may use TF32.

    That rounds their inputs to 11 bits and runs on tensor cores. The default is ``"highest"``.
    """
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"precision must be 'highest', 'high' or 'medium', not {precision!r}")
    setting.of_float32, setting.is_chosen = precision, True


def get_float32_matmul_precision() -> str:
    """What ``set_float32_matmul_precision`` last chose."""
    return setting.of_float32
