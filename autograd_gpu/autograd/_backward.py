"""``backward`` and ``grad``: checking their arguments and starting the engine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._core.history import gradient_edge
from .._core.node import Edge, Node
from .._core.state import local
from .._core.tensor import Tensor
from ._engine import execute
from ._task import GraphTask


class GradientEdge(NamedTuple):
    """An output of a node. It can stand for a tensor in ``backward`` and ``grad``."""

    node: Node
    output_nr: int


_Ends: TypeAlias = Tensor | GradientEdge | Iterable[Tensor | GradientEdge] | Mapping[Any, Tensor]
_Grads: TypeAlias = Tensor | Sequence[Tensor | None] | None


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    """Where the gradient of ``tensor`` goes now. It stays valid if the tensor changes or dies."""
    edge = gradient_edge(tensor)
    if edge is None:
        raise RuntimeError(
            "It is not possible to get the gradient edge for a Tensor that does not require"
            " gradients"
        )
    return GradientEdge(edge.node, edge.index)


def _as_tuple(what: str, ends: _Ends) -> tuple[Tensor | GradientEdge, ...]:
    if isinstance(ends, (Tensor, GradientEdge)):
        return (ends,)
    items = tuple(ends.values() if isinstance(ends, Mapping) else ends)
    for item in items:
        if not isinstance(item, (Tensor, GradientEdge)):
            raise TypeError(f"{what} must be Tensors or GradientEdges, not {type(item).__name__}")
    return items


def _root(index: int, output: Tensor | GradientEdge, grad: Tensor | None) -> tuple[Edge, Tensor]:
    if not (grad is None or isinstance(grad, Tensor)):
        raise TypeError(f"gradients can be either Tensors or None, but got {type(grad).__name__}")
    edge = (
        gradient_edge(output)
        if isinstance(output, Tensor)
        else output.node._edge_to(output.output_nr)
    )
    if edge is None:
        raise RuntimeError(
            f"element {index} of tensors does not require grad and does not have a grad_fn"
        )
    if grad is None and any(size != 1 for size in edge.shape):
        raise RuntimeError("grad can be implicitly created only for scalar outputs")
    if grad is None:
        if edge.dtype.is_complex:
            raise RuntimeError(
                f"grad can be implicitly created only for real scalar outputs but got {edge.dtype}"
            )
        return edge, Tensor._full(edge.shape, 1, edge.dtype, edge.device)
    if grad.shape != edge.shape:
        raise RuntimeError(
            f"Mismatch in shape: grad_output[{index}] has a shape of {list(grad.shape)} and "
            f"output[{index}] has a shape of {list(edge.shape)}."
        )
    if grad.dtype.is_complex != edge.dtype.is_complex:
        raise RuntimeError(
            "For complex Tensors, both grad_output and output are required to have the same dtype. "
            f"grad_output[{index}] has {grad.dtype} and output[{index}] has {edge.dtype}."
        )
    return edge, grad


def _target(end: Tensor | GradientEdge) -> tuple[Node, int]:
    if isinstance(end, GradientEdge):
        return end.node, end.node._edge_to(end.output_nr).index
    edge = gradient_edge(end)
    if edge is None:
        raise RuntimeError("One of the differentiated Tensors does not require grad")
    return edge.node, edge.index


def _run(
    outputs: _Ends,
    grads: _Grads,
    inputs: Sequence[Tensor | GradientEdge] | None,
    accumulate: bool,
    retain_graph: bool | None,
    create_graph: bool,
) -> list[Tensor | None]:
    outputs = _as_tuple("outputs", outputs)
    given = (
        [None] * len(outputs)
        if grads is None
        else [grads]
        if isinstance(grads, Tensor)
        else list(grads)
    )
    if len(given) != len(outputs):
        raise RuntimeError(f"got {len(outputs)} tensors and {len(given)} gradients")
    if inputs is not None and not inputs:
        raise RuntimeError("`inputs` argument to backward() or grad() cannot be empty.")
    roots = [_root(index, *pair) for index, pair in enumerate(zip(outputs, given, strict=True))]
    task = GraphTask(
        [edge for edge, _ in roots],
        None if inputs is None else [_target(end) for end in inputs],
        accumulate,
        create_graph if retain_graph is None else retain_graph,
        local.state.replace(grad_enabled=bool(create_graph), inference=False),
    )
    execute(task, [grad for _, grad in roots])
    captured, task.captured = task.captured, []
    return captured


def backward(
    tensors: _Ends,
    grad_tensors: _Grads = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: _Ends | None = None,
) -> None:
    """Add the gradient of ``tensors`` to the ``grad`` of each leaf, or only of ``inputs``.

    A tensor with several elements needs an entry in ``grad_tensors``: the vector of the
    vector-Jacobian product. The graph's saved tensors are freed unless ``retain_graph`` is set.
    With ``create_graph`` the gradients have a history of their own.
    """
    targets = None if inputs is None else _as_tuple("inputs", inputs)
    for target in targets or ():
        if isinstance(target, Tensor):
            target.retain_grad()
    _run(tensors, grad_tensors, targets, True, retain_graph, create_graph)


def tensor_backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: _Ends | None = None,
) -> None:
    """Add the gradient of this tensor to the ``grad`` of each leaf; see ``autograd.backward``.

    >>> x = torch.tensor([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad
    tensor([2., 4.])
    """
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


def grad(
    outputs: _Ends,
    inputs: _Ends,
    grad_outputs: _Grads = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
    *,
    zero_grad_unused: bool = False,
) -> Any:
    """Return the gradient of ``outputs`` for each of ``inputs``, and leave ``grad`` alone.

    The result is a tuple, or a dict with the keys of ``inputs`` if that is one.

    An input that the outputs do not depend on is an error, or gives None with ``allow_unused``,
    or zeros with ``materialize_grads`` (also spelled ``zero_grad_unused``). With
    ``is_grads_batched`` the first dimension of ``grad_outputs`` lists several vectors.

    >>> x = torch.tensor(3.0, requires_grad=True)
    >>> (slope,) = torch.autograd.grad(x**3, x, create_graph=True)
    >>> torch.autograd.grad(slope, x)
    (tensor(18.),)
    """
    materialize = materialize_grads or zero_grad_unused
    if not only_inputs:
        raise ValueError("only_inputs=False is not supported: call backward() to fill `grad`")
    if materialize and allow_unused is False:
        raise ValueError(
            "Expected allow_unused to be True or not passed when materialize_grads=True, but got: "
            "allow_unused=False."
        )
    targets = _as_tuple("inputs", inputs)
    if materialize and not all(isinstance(target, Tensor) for target in targets):
        raise RuntimeError(
            "materialize_grads cannot be used when the given input is a GradientEdge"
        )
    if is_grads_batched:
        results = _run_batched(outputs, grad_outputs, targets, retain_graph, create_graph)
    else:
        results = _run(outputs, grad_outputs, targets, False, retain_graph, create_graph)
    for index, (result, target) in enumerate(zip(results, targets, strict=True)):
        if result is None and materialize and isinstance(target, Tensor):
            results[index] = target.new_zeros(target.shape, requires_grad=create_graph)
        elif result is None and not allow_unused:
            raise RuntimeError(
                f"The differentiated Tensor at index {index} appears to not have been used in the "
                "graph. Set allow_unused=True if this is the desired behavior."
            )
    return (
        dict(zip(inputs, results, strict=True)) if isinstance(inputs, Mapping) else tuple(results)
    )


def _run_batched(
    outputs: _Ends,
    grads: _Grads,
    inputs: Sequence[Tensor | GradientEdge],
    retain_graph: bool | None,
    create_graph: bool,
) -> list[Tensor | None]:
    """One pass for each vector, stacked."""
    outputs, batches = (
        _as_tuple("outputs", outputs),
        [grads] if isinstance(grads, Tensor) else grads or (),
    )
    lengths = {len(batch) if batch is not None and batch.ndim else 0 for batch in batches}
    if len(lengths) != 1 or 0 in lengths:
        raise RuntimeError(
            "If `is_grads_batched=True`, each of grad_outputs needs the same, non-empty first"
            " dimension"
        )
    rows, (length,) = [], lengths
    for row in range(length):
        vectors = [None if batch is None else batch[row] for batch in batches]
        keep = retain_graph if row == length - 1 else True
        rows.append(_run(outputs, vectors, inputs, False, keep, create_graph))
    return [
        None if column[0] is None else Tensor._stack(column) for column in zip(*rows, strict=True)
    ]
