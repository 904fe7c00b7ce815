"""Drawing the autograd graph."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Iterator, Mapping

from .._core.history import AccumulateGrad, gradient_edge
from .._core.node import Edge, Node
from .._core.origin import NOWHERE
from .._core.record import MODULE, Callback
from .._core.tensor import Tensor
from ._callbacks import on_this_thread
from ._text import printable, short_source

_Path = tuple[str, ...]
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


@contextlib.contextmanager
def record_origins() -> Iterator[None]:
    """Let the nodes made in a block remember their module and line, for ``make_dot`` to show."""
    with on_this_thread(Callback(needs_source=True, scopes=(MODULE,), is_passive=True)):
        yield


def _quoted(*lines: str) -> str:
    return '"' + "\\n".join(printable(line).translate(_ESCAPES) for line in lines if line) + '"'


def _looks(tensor: Tensor) -> str:
    return f"{list(tensor.shape)} {str(tensor.dtype).rpartition('.')[2]} {tensor.device}"


def _statement(node: Node, number: int, names: dict[int, str]) -> str:
    if isinstance(node, AccumulateGrad):
        label = _quoted(names.get(id(node.variable), "leaf"), _looks(node.variable))
        return f"n{number} [label={label}, fillcolor=lightblue];"
    stack = (node._origin or NOWHERE).stack
    return f"n{number} [label={_quoted(node.name(), short_source(stack[0]) if stack else '')}];"


def _clustered(groups: dict[_Path, list[str]]) -> Iterator[str]:
    """Each module's statements in a box, inside that of the module that called it."""
    current: _Path = ()
    count = 0
    for path in [*sorted(groups), ()]:
        while current != path[: len(current)]:
            current = current[:-1]
            yield "  " * len(current) + "}"
        for name in path[len(current) :]:
            count += 1
            yield "  " * len(current) + f"subgraph cluster_{count} {{ label={_quoted(name)};"
            current += (name,)
        yield from ("  " * len(path) + line for line in groups.pop(path, ()))


def make_dot(
    outputs: Tensor | Iterable[Tensor],
    params: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] = (),
) -> str:
    """The autograd graph behind ``outputs``, as Graphviz's DOT. ``params`` names its leaves.

    Nodes made under ``record_origins``, or any profiler, are grouped by module.

    >>> model = nn.Linear(3, 1)
    >>> with torch.profiler.record_origins():
    ...     loss = model(torch.ones(2, 3)).sum()
    >>> "AddmmBackward0" in torch.profiler.make_dot(loss, model.named_parameters())
    True
    """
    names = {id(tensor): str(name) for name, tensor in dict(params).items()}
    numbers: dict[Node, int] = {}
    pending: list[tuple[Edge, str, _Path]] = []  # with what each leads to, and where that is
    groups: dict[_Path, list[str]] = collections.defaultdict(list)
    for position, output in enumerate([outputs] if isinstance(outputs, Tensor) else outputs):
        if not isinstance(output, Tensor):
            raise TypeError(
                f"make_dot: output {position} is a {type(output).__name__}, not a Tensor"
            )
        if (root := gradient_edge(output)) is None:
            raise RuntimeError(
                f"make_dot: output {position} does not require grad, so it has no graph"
            )
        label = _quoted(names.get(id(output), "output"), _looks(output))
        groups[()].append(f"out{position} [label={label}, fillcolor=palegreen];")
        pending.append((root, f"out{position}", ()))
    arrows = []
    while pending:
        edge, consumer, nearby = pending.pop()
        node = edge.node
        if node not in numbers:
            node._expand()
            number = numbers[node] = len(numbers)
            path = nearby if isinstance(node, AccumulateGrad) else (node._origin or NOWHERE).modules
            groups[path].append(_statement(node, number, names))
            pending += [(each, f"n{number}", path) for each in node._edges if each is not None]
        shape = "" if isinstance(node, AccumulateGrad) else f' [label=" {list(edge.shape)}"]'
        arrows.append(f"n{numbers[node]} -> {consumer}{shape};")
    style = [
        'graph [fontname="sans-serif", fontsize=10, labeljust=l, color=gray];',
        'node [fontname="sans-serif", fontsize=10, shape=box, style=filled, fillcolor=whitesmoke];',
        'edge [fontname="sans-serif", fontsize=8];',
    ]
    body = [*style, *_clustered(groups), *arrows]
    return "\n".join(["digraph autograd {", *(f"  {line}" for line in body), "}\n"])
