"""Adadelta."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.tensor import Tensor
from .._ops.optimizers.descent import blend_square, descend, times_ratio_of_roots
from ._first_order import (
    FirstOrder,
    Group,
    Setting,
    Settings,
    as_real,
    check_not_negative,
    count_step,
    descent_gradient,
    zeroed_state,
)
from .optimizer import ParamsT


class Adadelta(FirstOrder):
    """Scales the gradient by the running root mean square of the steps over that of itself."""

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

    def _numbers(self, group: Group) -> Sequence[Setting]:
        return group["lr"], group["rho"], 1 - group["rho"], group["eps"], group["weight_decay"]

    def _update(self, group: Group, params: list[Tensor], settings: Settings) -> None:
        lr, kept, added, eps, weight_decay = settings.scalars
        for param in params:
            state = self.state[param]
            count_step(state, param)
            grad = descent_gradient(param, group, weight_decay)
            of_grads = zeroed_state(state, "square_avg", param)
            of_steps = zeroed_state(state, "acc_delta", param)
            blend_square.inplace(of_grads, grad, kept, added)
            direction = times_ratio_of_roots(grad, of_steps, of_grads, eps)
            blend_square.inplace(of_steps, direction, kept, added)
            descend.inplace(as_real(param), direction, lr)
