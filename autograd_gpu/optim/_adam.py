"""Adam and AdamW."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core.tensor import Tensor
from .._ops.optimizers.adam import adam_
from .._ops.tensors.creation import zeros_like
from ._first_order import (
    FirstOrder,
    Group,
    Setting,
    Settings,
    as_real,
    check_not_negative,
    step_count,
)
from .optimizer import ParamsT


class Adam(FirstOrder):
    """Steps along the running mean of the gradient, divided by its running root mean square.

    The update is fused and capturable whether or not that is asked for: on a GPU, up to 60
    tensors take two launches. ``foreach=False`` updates one tensor at a time.

    >>> x = torch.ones(2, requires_grad=True)
    >>> optimizer = torch.optim.Adam([x], lr=0.25)
    >>> x.square().sum().backward()
    >>> optimizer.step()
    >>> x
    tensor([0.7500, 0.7500], requires_grad=True)
    """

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

    def _numbers(self, group: Group) -> Sequence[Setting]:
        return group["lr"], *group["betas"], group["eps"], group["weight_decay"]

    def _update(self, group: Group, params: list[Tensor], settings: Settings) -> None:
        names = ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * bool(group["amsgrad"])
        states = [self.state[param] for param in params]
        for param, state in zip(params, states, strict=True):
            if "step" not in state:
                state["step"] = step_count(param)
            for name in names:
                if name not in state:
                    state[name] = zeros_like(param)
        means, squares, *maxima = ([state[name] for state in states] for name in names)
        grads = [param._grad for param in params]
        columns: list[list[Any]] = [params, grads, means, squares, maxima[0] if maxima else []]
        _check_alike(columns)
        if params[0]._dtype.is_complex:
            columns = [list(map(as_real, column)) for column in columns]
        steps = [state["step"] for state in states]
        flags = bool(group["decoupled_weight_decay"]), bool(group["maximize"])
        adam_(*columns, steps, settings.vector, *flags)


def _check_alike(columns: list[list[Tensor]]) -> None:
    """The kernel sees only addresses, and a checkpoint or ``.data =`` can break its assumptions."""
    for column in columns[1:]:
        for param, other in zip(columns[0], column, strict=False):
            if other._dtype is not param._dtype or other._array.shape != param._array.shape:
                raise RuntimeError(
                    f"Adam: a parameter of {param.dtype} and shape {list(param.shape)} has a "
                    f"gradient or state of {other.dtype} and shape {list(other.shape)}"
                )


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
