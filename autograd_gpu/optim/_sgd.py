"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.tensor import Tensor
from .._ops.optimizers.updates import sgd_
from ._first_order import FirstOrder, Group, Setting, Update, check_not_negative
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

    _rule = sgd_
    _complemented = (3,)
    _counts_steps = False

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

    def _options(self, group: Group) -> Sequence[Setting]:
        return group["lr"], group["weight_decay"], group["momentum"], group["dampening"]

    def _updates(self, group: Group, params: list[Tensor]) -> list[Update]:
        if not group["momentum"]:
            return [Update(params, (), (False, False, False))]
        by_age: dict[bool, list[Tensor]] = {}  # the first gradient is not damped
        for param in params:
            is_first = self.state.get(param, {}).get("momentum_buffer") is None
            by_age.setdefault(is_first, []).append(param)
        return [
            Update(alike, ("momentum_buffer",), (True, group["nesterov"], first))
            for first, alike in by_age.items()
        ]
