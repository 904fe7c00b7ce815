"""``matmul.allow_tf32`` is another spelling of ``set_float32_matmul_precision("high")``."""

from .._ops.linalg import precision as _precision

__all__ = ["matmul"]


class _Matmul:
    __slots__ = ()  # so that setting any other flag raises

    @property
    def allow_tf32(self) -> bool:
        return _precision.get_float32_matmul_precision() != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        _precision.set_float32_matmul_precision("high" if allowed else "highest")


matmul = _Matmul()
