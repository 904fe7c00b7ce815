"""Views, and what an in-place change does to history.

Note [In-place changes and views]
Each view knows its base, the tensor that is not itself a view, and the steps that lead from there.
Writing to a view changes the history of the base: it gets a CopySlices node, which sends the
written region's gradient to the op that wrote and the rest to the base's old history. Views are
not told. Each sees that the shared version counter has moved when it is next used, and rebuilds
its own history from the base's.
"""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Any, TypeAlias

from .._backends import layout
from .history import gradient_edge, replace_edge
from .node import Edge, Edges, Grads, Node, next_sequence_nr
from .origin import ANOMALY_HINT, user_stack
from .record import current_origin
from .state import ThreadState, local, process
from .tensor import Tensor, alias

if TYPE_CHECKING:
    from .primitive import Primitive


class Ban(enum.Enum):
    """Why a view's history cannot be rebuilt, in the words of the error."""

    NO_GRAD = (
        "A view was created in no_grad mode and {change} inplace with grad mode enabled. Make both "
        "the view and the change inside the no_grad block, or both outside it."
    )
    INFERENCE = (
        "A view was created in inference mode and {change} inplace in normal mode. Make both the "
        "view and the change inside the inference_mode block, or both outside it."
    )
    MULTI_OUTPUT = (
        "Output {index} of {node} is a view and {change} inplace. This view is the output of a "
        "function that returns multiple views, which cannot be changed in place. Use an "
        "out-of-place op, or clone the view."
    )
    CUSTOM_FUNCTION = (
        "Output {index} of {node} is a view and {change} inplace. This view was created inside a "
        "custom Function (or is an input returned as it is), and changing it would bypass the "
        "custom backward. Clone the output of the custom Function."
    )


# Reading a member from an Enum's class is slow.
_NO_GRAD, _INFERENCE, _MULTI_OUTPUT = Ban.NO_GRAD, Ban.INFERENCE, Ban.MULTI_OUTPUT

# One view op: the step before it, the primitive, its arguments after the input, and which result
# of several. A plain tuple is made five times as fast as a named one.
Step: TypeAlias = "tuple[Step | None, Primitive[Any], tuple[Any, ...], int | None]"


def replay(source: Tensor, step: Step | None, after: Step | None = None) -> Tensor:
    """Apply to ``source`` the steps that follow ``after``, up to ``step``."""
    steps = []
    while step is not None and step is not after:
        steps.append(step)
        step = step[0]
    for _, primitive, args, output in reversed(steps):
        result = primitive(source, *args)
        source = result if output is None else result[output]
    return source


class View:
    """What a tensor that is a view knows of its base."""

    __slots__ = ("ban", "base", "replays", "stack", "step", "tangent_owner", "version")
    base: Tensor
    ban: Ban | None
    replays: bool
    step: Step
    stack: list[str] | None
    tangent_owner: Tensor | None  # the nearest view on the way with a forward-mode tangent

    def __init__(
        self,
        parent: Tensor,
        op: Primitive[Any],
        args: tuple[Any, ...],
        output: int | None,
        state: ThreadState,
    ) -> None:
        above = parent._view
        if above is None or parent._requires_grad:  # gradients end at a leaf, view or not
            self.base, self.replays = parent, state.view_replay
            self.ban = self.stack = self.tangent_owner = None
            self.step = None, op, args, output
        else:
            self.base, self.ban, self.replays = (
                above.base,
                above.ban,
                above.replays or state.view_replay,
            )
            self.step = above.step, op, args, output
            self.stack = above.stack
            self.tangent_owner = above.tangent_owner if parent._tangent is None else parent
        self.version = parent._storage.version
        if not state.grad_enabled:
            self.forbid(_INFERENCE if state.inference else _NO_GRAD)
        elif output is not None:
            self.forbid(_MULTI_OUTPUT)

    def forbid(self, ban: Ban) -> None:
        self.ban, self.stack = ban, user_stack() if process.anomaly else None

    def needs_replay(self, tensor: Tensor) -> bool:
        """Whether one ``as_strided`` will not do to get ``tensor`` from the base."""
        return self.replays or self.base._dtype is not tensor._dtype

    def refresh(self, tensor: Tensor) -> None:
        """Bring the history of ``tensor``, whose View this is, up to date with the base's."""
        version, base = tensor._storage.version, self.base
        if version == self.version or (tensor._edge is None and not base.requires_grad):
            return
        self.check_ban(tensor, "its base or another view of its base has been modified")
        state = local.state.unobserved(grad_enabled=True).replace(inference=False)
        if self.needs_replay(tensor):
            rebuilt = state.run(replay, base, self.step)
        else:
            rebuilt = state.run(base.as_strided, *tensor._geometry)
        if rebuilt._edge is not None:
            rebuilt._edge.node._origin = current_origin()
        replace_edge(tensor, rebuilt._edge)
        self.version = version

    def check_ban(self, tensor: Tensor, change: str) -> None:
        if self.ban is None:
            return
        edge = tensor._edge
        node, index = (type(edge.node).__name__, edge.index) if edge else ("a view op", 0)
        message = self.ban.value.format(change=change, node=node, index=index)
        if self.stack is None:
            raise RuntimeError(f"{message} To see where the view was made, {ANOMALY_HINT}.")
        raise RuntimeError(f"{message} The view was made here:\n{''.join(self.stack)}")


class CopySlices(Node):
    """The node of a base after a write to one of its views. Inputs: old base, written values."""

    def __init__(self, target: Tensor, view: View, written: Edge) -> None:
        super().__init__((gradient_edge(view.base), written), next_sequence_nr())
        self._origin = written.node._origin
        self._step, self._strides = view.step, view.base.stride()
        shape, strides, offset = target._geometry
        self._region = (
            None if view.needs_replay(target) else (shape, strides, offset - view.base._offset)
        )

    def name(self) -> str:
        return "torch::autograd::CopySlices"

    def _backward(self, grads: Grads, edges: Edges) -> Grads:
        (grad,) = grads
        if grad is None:
            return None, None
        # With the strides of the base, the same view selects the same elements.
        rest = grad.new_empty_strided(grad.shape, self._strides).copy_(grad)
        region = rest.as_strided(*self._region) if self._region else replay(rest, self._step)
        written = None if edges[1] is None else region.clone()
        if edges[0] is None:
            return None, written
        region.zero_()
        return rest, written


def as_own(view: Tensor) -> Tensor:
    """A view of a temporary that nobody else holds, as an ordinary tensor with the same history.

    An op that ends by reshaping its result returns this, so that the rules on views do not apply.
    """
    if view._view is None:
        return view
    result, duals = alias(view), local.state.duals
    result._edge = view._edge
    if duals is not None:
        duals.share(view, result)
    return result


def check_writable(name: str, target: Tensor, recording: bool) -> None:
    """Raise unless the op ``name`` may change ``target``, and its history if ``recording``."""
    if target._storage.inference and not local.state.inference:
        raise RuntimeError(
            f"{name}: Inplace update to inference tensor outside InferenceMode is not allowed. "
            "You can make a clone to get a normal tensor before doing inplace update."
        )
    if not recording:
        return
    view = target._view
    if target._requires_grad:
        what = "a leaf Variable"
    elif view is None:
        return
    else:
        view.check_ban(target, "is being modified")
        if not view.base._requires_grad:
            return
        what = "a view of a leaf Variable"
    raise RuntimeError(
        f"{name}: {what} that requires grad is being used in an in-place operation. "
        "To change its values, do so under no_grad()."
    )


def check_no_overlap(name: str, target: Tensor) -> None:
    array = target._array
    if not array.flags.c_contiguous and layout.is_expanded(array.shape, array.strides):
        raise RuntimeError(
            f"{name}: unsupported operation: more than one element of the written-to tensor refers"
            " to a single memory location. Please clone() the tensor before performing the"
            " operation."
        )


def rebase(target: Tensor, written: Edge) -> None:
    """Record that ``target`` now holds the values whose history is ``written``."""
    view = target._view
    if view is None:
        replace_edge(target, written)
    else:
        replace_edge(view.base, CopySlices(target, view, written)._declare_output(0, view.base))
        view.version = -1
        view.refresh(target)
