"""Adagrad."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.tensor import Tensor
from .._ops.optimizers.gradients import as_real
from .._ops.optimizers.updates import adagrad_
from .._ops.tensors.creation import empty_like
from ._first_order import FirstOrder, Group, Setting, Update, check_not_negative, step_count
from .optimizer import ParamsT


class Adagrad(FirstOrder):
    """Divides the gradient by the root of the sum of its squares over all steps so far."""

    _rule = adagrad_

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
            self.state[param] = {"step": step_count(param), "sum": empty_like(param)}
            as_real(self.state[param]["sum"]).fill_(param_group["initial_accumulator_value"])

    def _options(self, group: Group) -> Sequence[Setting]:
        return group["lr"], group["weight_decay"], group["lr_decay"], group["eps"]

    def _updates(self, group: Group, params: list[Tensor]) -> list[Update]:
        return [Update(params, ("sum",))]
