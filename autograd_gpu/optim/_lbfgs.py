"""The limited-memory BFGS method."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core.modes import enable_grad, no_grad
from .._core.tensor import Tensor
from .._ops.declare import ONLY_FLOATING, Returns, Value, pointwise
from .._ops.optimizers.gradients import as_real
from .._ops.shapes.joining import cat
from .._ops.tensors.creation import zeros_like
from ._first_order import Group, Setting, check_not_negative
from ._line_search import Point, StrongWolfe
from .optimizer import Optimizer, ParamsT


@pointwise(Returns.FIRST, ONLY_FLOATING)
def accumulate(total: Value, term: Value, weight: Value) -> Value:
    return total + weight * term


_LEAST_CURVATURE = 1e-10


def _largest(vector: Tensor) -> float:
    return float(vector.abs().max())


def _remember(state: dict[str, Any], grad: Tensor, history_size: int) -> None:
    """Note how the last move changed the gradient, if it showed positive curvature."""
    change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
    curvature = change.dot(move)
    if float(curvature) > _LEAST_CURVATURE:
        for name, value in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            state[name] = [*state[name], value][-history_size:]
        state["H_diag"] = curvature / change.dot(change)


def _direction(state: dict[str, Any], grad: Tensor) -> Tensor:
    """Minus the gradient, times the estimate of the inverse Hessian: the two-loop recursion."""
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True))
    direction, weights = -grad, []
    for change, move, scale in reversed(history):
        weights.append(move.dot(direction) * scale)
        accumulate.inplace(direction, change, -weights[-1])
    direction *= state["H_diag"]
    for change, move, scale in history:
        accumulate.inplace(direction, move, weights.pop() - change.dot(direction) * scale)
    return direction


class LBFGS(Optimizer):
    """A quasi-Newton method for smooth objectives. ``step`` needs a closure, and calls it often.

    It takes one group of parameters on one device, and keeps ``2 * history_size`` copies of them.
    ``line_search_fn`` is None or ``"strong_wolfe"``.

    >>> x = torch.zeros(2, requires_grad=True)
    >>> optimizer = torch.optim.LBFGS([x], line_search_fn="strong_wolfe")
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = (x - 3).square().sum()
    ...     loss.backward()
    ...     return loss
    >>> first_loss = optimizer.step(closure)
    >>> torch.allclose(x, torch.tensor(3.0))
    True
    """

    _never_replayed = ("state",)  # only its step uses that, and no plan can hold its step

    def __init__(
        self,
        params: ParamsT,
        lr: Setting = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        check_not_negative(lr=lr)
        if history_size < 1:
            raise ValueError(f"Invalid history_size value: {history_size}")
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS doesn't support per-parameter options (parameter groups)")
        super().add_param_group(param_group)

    @property
    def _params(self) -> list[Tensor]:
        return list(self.param_groups[0]["params"])

    def _flat_grad(self) -> Tensor:
        grads = [zeros_like(each) if each._grad is None else each._grad for each in self._params]
        return cat([as_real(grad).reshape(-1) for grad in grads])

    def _move(self, direction: Tensor, distance: float) -> None:
        params = list(map(as_real, self._params))
        parts = direction.split([param.numel() for param in params])
        for param, part in zip(params, parts, strict=True):
            param.add_(part.view(param.shape), alpha=distance)

    def _search(
        self, closure: Callable[[], Any], origin: Point, direction: Tensor, budget: int
    ) -> StrongWolfe:
        start = [param.clone() for param in self._params]

        def evaluate(distance: float) -> Point:
            self._move(direction, distance)
            loss, grad = float(closure()), self._flat_grad()
            for param, saved in zip(self._params, start, strict=True):
                param.copy_(saved)
            return Point(distance, loss, float(grad.dot(direction)), grad)

        return StrongWolfe(evaluate, origin, budget, 1e-9 / _largest(direction))

    @no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Take up to ``max_iter`` iterations, and return the loss from before the first."""
        group, closure = self.param_groups[0], enable_grad()(closure)
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f"only 'strong_wolfe' is supported, not {group['line_search_fn']!r}")
        state = self.state[self._params[0]]
        if "n_iter" not in state:
            state.update(func_evals=0, n_iter=0)
        last_evaluation = state["func_evals"] + group["max_eval"]
        first_loss = closure()
        state["func_evals"] += 1
        loss, grad = float(first_loss), self._flat_grad()
        for left in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                break
            direction, distance = self._propose(state, loss, grad)
            slope = float(grad.dot(direction))
            if slope > -group["tolerance_change"]:
                break
            if group["line_search_fn"] is None:
                self._move(direction, distance)
                if left:
                    loss, grad = float(closure()), self._flat_grad()
                    state["func_evals"] += 1
            else:
                budget = last_evaluation - state["func_evals"]
                line = self._search(closure, Point(0, loss, slope, grad), direction, budget)
                distance, loss, _, grad = line.search(distance)
                self._move(direction, distance)
                state["t"] = distance
                state["func_evals"] += line.evaluations
            if (
                state["func_evals"] >= last_evaluation
                or _largest(direction) * distance <= group["tolerance_change"]
                or abs(loss - state["prev_loss"]) < group["tolerance_change"]
            ):
                break
        return first_loss

    def _propose(self, state: dict[str, Any], loss: float, grad: Tensor) -> tuple[Tensor, float]:
        """Begin an iteration: choose a direction, and a distance to try."""
        group = self.param_groups[0]
        distance = float(group["lr"])
        if state["n_iter"]:
            _remember(state, grad, group["history_size"])
        else:
            state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
            distance /= max(1.0, float(grad.abs().sum()))
        state["n_iter"] += 1
        state.update(d=_direction(state, grad), t=distance, prev_flat_grad=grad, prev_loss=loss)
        return state["d"], distance
