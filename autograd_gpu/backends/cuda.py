"""``matmul.allow_tf32`` and ``matmul.fp32_precision = "tf32"`` are other spellings of
``set_float32_matmul_precision("high")``.
"""

from . import _precision

__all__ = ["matmul"]

matmul = _precision.Matmul()
