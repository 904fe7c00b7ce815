"""The update of each optimizer, as one primitive over many tensors of one dtype and device."""

from __future__ import annotations

import functools

from ..._backends.cpu import optimizers as on_cpu
from ..._backends.cuda import optimizers as on_cuda
from ..._backends.types import Array
from ..._core.primitive import Primitive
from ..._core.structured import primitive
from ..._core.tensor import Tensor

SETTINGS = 8  # the length of an update's settings


def _declare(rule: str) -> Primitive[Tensor]:
    """The primitive for a rule of ``kernels/update_rules.cuh``."""

    def update_(
        params: list[Array],
        grads: list[Array],
        states: list[Array],
        steps: list[Array],
        settings: list[Array],
        variant: tuple[bool, ...],
        maximize: bool,
    ) -> None:
        """Count one step and apply it. ``states`` has those of the first parameter, and so on.

        ``steps`` are float32 scalars, or none for SGD. Each parameter's ``settings`` hold lr,
        weight_decay and the rule's own numbers, in the type in which it is computed. Both are
        tensors so that a recorded step can be replayed with other values. ``variant`` is the
        rule's flags.
        """
        on_cpu.update_(rule, params, grads, states, steps, settings, variant, maximize)

    update_.__name__ = f"{rule.lower()}_"
    cuda = functools.partial(on_cuda.update_, rule)
    return primitive(cuda=cuda, writes=("params", "states", "steps"))(update_)


RULES = ("SGD", "Adam", "RMSprop", "Adagrad", "Adadelta")
sgd_, adam_, rmsprop_, adagrad_, adadelta_ = map(_declare, RULES)
