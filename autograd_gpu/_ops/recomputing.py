"""The gradient of a composite that has kept nothing but its inputs."""

from collections.abc import Callable, Sequence

from .._core.modes import Mode, switched
from .._core.state import local
from .._core.tensor import Tensor
from ..autograd import grad as differentiate


def recording() -> Mode:
    """Whatever the modes that a backward was called in."""
    return switched(grad_enabled=True, inference=False, autocast_cpu=None, autocast_cuda=None)


def gradients_through(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], needs: Sequence[bool], grad: Tensor
) -> list[Tensor | None]:
    """Run ``function(*inputs)`` again, and then its backward. It is differentiable in grad mode."""
    is_recorded = local.state.grad_enabled
    with recording():
        # Views, since one input may be in the history of another.
        own = [each.view_as(each) for each in inputs]
        wanted = [each for each, is_needed in zip(own, needs, strict=True) if is_needed]
        found = iter(differentiate(function(*own), wanted, grad, create_graph=is_recorded))
    return [next(found) if is_needed else None for is_needed in needs]
