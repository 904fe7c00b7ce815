"""Adadelta."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.tensor import Tensor
from .._ops.optimizers.updates import adadelta_
from ._first_order import FirstOrder, Group, Setting, Update, check_not_negative
from .optimizer import ParamsT


class Adadelta(FirstOrder):
    """Scales the gradient by the running root mean square of the steps over that of itself."""

    _rule = adadelta_
    _complemented = (2,)

    def __init__(
        self,
        params: ParamsT,
        lr: Setting = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        numbers = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        check_not_negative(**numbers)
        if rho > 1:
            raise ValueError(f"Invalid rho value: {rho}")
        flags = {
            "maximize": maximize,
            "capturable": capturable,
            "foreach": foreach,
            "differentiable": differentiable,
        }
        super().__init__(params, numbers | flags)

    def _options(self, group: Group) -> Sequence[Setting]:
        return group["lr"], group["weight_decay"], group["rho"], group["eps"]

    def _updates(self, group: Group, params: list[Tensor]) -> list[Update]:
        return [Update(params, ("square_avg", "acc_delta"))]
