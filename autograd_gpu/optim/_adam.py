"""Adam and AdamW."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core.tensor import Tensor
from .._ops.optimizers.updates import adam_
from ._first_order import FirstOrder, Group, Setting, Update, check_not_negative
from .optimizer import ParamsT


class Adam(FirstOrder):
    """Steps along the running mean of the gradient, divided by its running root mean square.

    The update is fused and capturable whether or not that is asked for: on a GPU, one launch
    counts the steps and each further one updates up to 72 tensors. Three or more groups share
    those launches. ``foreach=False`` updates one tensor at a time.

    >>> x = torch.ones(2, requires_grad=True)
    >>> optimizer = torch.optim.Adam([x], lr=0.25)
    >>> x.square().sum().backward()
    >>> optimizer.step()
    >>> x
    tensor([0.7500, 0.7500], requires_grad=True)
    """

    _rule = adam_
    _complemented = (2, 3)

    def __init__(
        self,
        params: ParamsT,
        lr: Setting = 1e-3,
        betas: tuple[Setting, Setting] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        check_not_negative(lr=lr, eps=eps, weight_decay=weight_decay)
        if len(betas) != 2:
            raise ValueError(f"betas must be a pair, not {betas}")
        for index, beta in enumerate(betas):
            if not 0 <= beta < 1:
                raise ValueError(f"Invalid beta parameter at index {index}: {beta}")
        defaults = {
            "lr": lr,
            "betas": tuple(betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _options(self, group: Group) -> Sequence[Setting]:
        return group["lr"], group["weight_decay"], *group["betas"], group["eps"]

    def _updates(self, group: Group, params: list[Tensor]) -> list[Update]:
        amsgrad, decoupled = group["amsgrad"], group["decoupled_weight_decay"]
        names = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 3 if amsgrad else 2]
        return [Update(params, names, (amsgrad, decoupled))]


class AdamW(Adam):
    """``Adam`` whose weight decay shrinks the parameters, and does not pass through the means."""

    def __init__(
        self,
        params: ParamsT,
        lr: Setting = 1e-3,
        betas: tuple[Setting, Setting] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            *(params, lr, betas, eps, weight_decay, amsgrad),
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True
