"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.tensor import Tensor
from .._ops.optimizers.descent import accumulate, blend, descend
from ._first_order import (
    FirstOrder,
    Group,
    Setting,
    Settings,
    as_real,
    check_not_negative,
    descent_gradient,
    zeroed_state,
)
from .optimizer import ParamsT


class SGD(FirstOrder):
    """Steps against the gradient, or with ``momentum`` against a decaying sum of gradients.

    >>> x = torch.ones(2, requires_grad=True)
    >>> optimizer = torch.optim.SGD([x], lr=0.25)
    >>> x.square().sum().backward()
    >>> optimizer.step()
    >>> x
    tensor([0.5000, 0.5000], requires_grad=True)
    """

    def __init__(
        self,
        params: ParamsT,
        lr: Setting = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: Setting = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        check_not_negative(lr=lr, momentum=momentum, weight_decay=weight_decay)
        if nesterov and (not momentum or dampening):
            raise ValueError("Nesterov momentum requires a momentum and zero dampening")
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _numbers(self, group: Group) -> Sequence[Setting]:
        return group["lr"], group["momentum"], 1 - group["dampening"], group["weight_decay"]

    def _update(self, group: Group, params: list[Tensor], settings: Settings) -> None:
        lr, momentum, undamped, weight_decay = settings.scalars
        for param in params:
            direction = grad = descent_gradient(param, group, weight_decay)
            if group["momentum"]:
                state = self.state[param]
                if state.get("momentum_buffer") is None:  # the first gradient is not damped
                    state.pop("momentum_buffer", None)
                    velocity = zeroed_state(state, "momentum_buffer", param).copy_(grad)
                else:
                    velocity = as_real(state["momentum_buffer"])
                    blend.inplace(velocity, grad, momentum, undamped)
                direction = accumulate(grad, velocity, momentum) if group["nesterov"] else velocity
            descend.inplace(as_real(param), direction, lr)
