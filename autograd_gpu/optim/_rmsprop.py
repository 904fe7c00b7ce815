"""RMSprop."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.tensor import Tensor
from .._ops.optimizers.descent import blend, blend_square, descend, over_deviation, over_root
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


class RMSprop(FirstOrder):
    """Divides the gradient by its running root mean square, or if ``centered`` its deviation."""

    def __init__(
        self,
        params: ParamsT,
        lr: Setting = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        check_not_negative(
            lr=lr, eps=eps, momentum=momentum, weight_decay=weight_decay, alpha=alpha
        )
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _numbers(self, group: Group) -> Sequence[Setting]:
        alpha = group["alpha"]
        return group["lr"], alpha, 1 - alpha, group["eps"], group["weight_decay"], group["momentum"]

    def _update(self, group: Group, params: list[Tensor], settings: Settings) -> None:
        lr, kept, added, eps, weight_decay, momentum = settings.scalars
        for param in params:
            state = self.state[param]
            count_step(state, param)
            grad = descent_gradient(param, group, weight_decay)
            square = blend_square.inplace(
                zeroed_state(state, "square_avg", param), grad, kept, added
            )
            if group["centered"]:
                mean = blend.inplace(zeroed_state(state, "grad_avg", param), grad, kept, added)
                direction = over_deviation(grad, square, mean, eps)
            else:
                direction = over_root(grad, square, eps)
            if group["momentum"]:
                velocity = zeroed_state(state, "momentum_buffer", param)
                direction = blend.inplace(velocity, direction, momentum, 1)
            descend.inplace(as_real(param), direction, lr)
