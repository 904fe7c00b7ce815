"""The ``fp32_precision`` flags. One that is ``"none"`` follows the next more general.

That of ``cudnn`` stands between those of ``matmul`` and ``backends``, as it does in PyTorch.
"""

from types import ModuleType

from .._backends import precision as setting
from .._ops.linalg.precision import get_float32_matmul_precision, set_float32_matmul_precision


def _check(value: str, *allowed: str) -> None:
    if value not in allowed:
        raise RuntimeError(f"fp32_precision must be one of {allowed}, not {value!r}")


def _default() -> str:
    general, for_gpus = setting.defaults["backends"], setting.defaults["cudnn"]
    return for_gpus if for_gpus != "none" or general == "bf16" else general


def _follow_default() -> None:
    setting.of_float32 = "high" if _default() == "tf32" else "highest"
    setting.is_chosen = False


def _set_default(name: str, value: str) -> None:
    setting.defaults[name] = value
    if not setting.is_chosen:
        _follow_default()


class Backends(ModuleType):
    @property
    def fp32_precision(self) -> str:
        return setting.defaults["backends"]

    @fp32_precision.setter
    def fp32_precision(self, value: str) -> None:
        _check(value, "none", "ieee", "tf32", "bf16")  # the last permits nothing on a GPU
        _set_default("backends", value)


class Cudnn(ModuleType):
    @property
    def fp32_precision(self) -> str:
        return _default()

    @fp32_precision.setter
    def fp32_precision(self, value: str) -> None:
        _check(value, "none", "ieee", "tf32")
        _set_default("cudnn", value)


class Matmul:
    __slots__ = ()  # so that setting any other flag raises

    @property
    def allow_tf32(self) -> bool:
        return get_float32_matmul_precision() != "highest"

    @allow_tf32.setter
    def allow_tf32(self, allowed: bool) -> None:
        set_float32_matmul_precision("high" if allowed else "highest")

    @property
    def fp32_precision(self) -> str:
        if self.allow_tf32:
            return "tf32"
        return "ieee" if setting.is_chosen or _default() == "ieee" else "none"

    @fp32_precision.setter
    def fp32_precision(self, value: str) -> None:
        _check(value, "none", "ieee", "tf32")
        if value == "none":
            _follow_default()
        else:
            self.allow_tf32 = value == "tf32"
