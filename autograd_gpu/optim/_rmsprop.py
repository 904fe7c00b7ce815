"""RMSprop."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.tensor import Tensor
from .._ops.optimizers.updates import rmsprop_
from ._first_order import FirstOrder, Group, Setting, Update, check_not_negative
from .optimizer import ParamsT


class RMSprop(FirstOrder):
    """Divides the gradient by its running root mean square, or if ``centered`` its deviation."""

    _rule = rmsprop_
    _complemented = (2,)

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

    def _options(self, group: Group) -> Sequence[Setting]:
        return group["lr"], group["weight_decay"], group["alpha"], group["eps"], group["momentum"]

    def _updates(self, group: Group, params: list[Tensor]) -> list[Update]:
        centered, has_momentum = bool(group["centered"]), bool(group["momentum"])
        names = ["square_avg"] + ["grad_avg"] * centered + ["momentum_buffer"] * has_momentum
        return [Update(params, names, (centered, has_momentum))]
