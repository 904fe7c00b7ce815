"""Adagrad."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.tensor import Tensor
from .._ops.optimizers.descent import blend_square, descend_with_decaying_rate, over_root
from ._first_order import (
    FirstOrder,
    Group,
    Setting,
    Settings,
    as_real,
    check_not_negative,
    descent_gradient,
    step_count,
    zeroed_state,
)
from .optimizer import ParamsT


class Adagrad(FirstOrder):
    """Divides the gradient by the root of the sum of its squares over all steps so far."""

    def __init__(
        self,
        params: ParamsT,
        lr: Setting = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        numbers = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
        }
        check_not_negative(**numbers)
        flags = {
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, numbers | flags)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        for param in param_group["params"]:
            state = self.state[param] = {"step": step_count(param)}
            zeroed_state(state, "sum", param).fill_(param_group["initial_accumulator_value"])

    def _numbers(self, group: Group) -> Sequence[Setting]:
        return group["lr"], group["lr_decay"], group["eps"], group["weight_decay"]

    def _update(self, group: Group, params: list[Tensor], settings: Settings) -> None:
        lr, lr_decay, eps, weight_decay = settings.scalars
        for param in params:
            state = self.state[param]
            grad = descent_gradient(param, group, weight_decay)
            squares = blend_square.inplace(as_real(state["sum"]), grad, 1, 1)
            direction, count = over_root(grad, squares, eps), state["step"].add_(1)
            descend_with_decaying_rate.inplace(as_real(param), direction, lr, lr_decay, count)
