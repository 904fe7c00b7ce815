"""Einstein summation, as a sequence of matrix products."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import string
from collections.abc import Collection, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

from ..._core import autocast
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import check_tensors
from ..declare import returns_own
from .matmul import matmul
from .unmerged import unmerged_product

_LETTERS = string.ascii_uppercase + string.ascii_lowercase

# One for each dimension: a letter's position in _LETTERS, or, under an ellipsis, the dimension's
# negative position within it.
Labels: TypeAlias = tuple[int, ...]


class _Term(NamedTuple):
    tensor: Tensor
    labels: Labels


def _letters(subscripts: str) -> Labels:
    for letter in subscripts:
        if letter == ".":
            raise RuntimeError("einsum(): found '.' that is not part of a single ellipsis")
        if letter not in _LETTERS:
            raise RuntimeError(f"einsum(): invalid subscript {letter!r}; it must be in [a-zA-Z]")
    return tuple(map(_LETTERS.index, subscripts))


def _operand_labels(subscripts: str, ndim: int, position: int) -> Labels:
    head, ellipsis, tail = subscripts.partition("...")
    before, after = _letters(head), _letters(tail)
    hidden = ndim - len(before) - len(after)
    if hidden < 0 or (hidden and not ellipsis):
        raise RuntimeError(
            f"einsum(): the number of subscripts in the equation ({ndim - hidden}) does not match "
            f"the number of dimensions ({ndim}) for operand {position}"
        )
    return (*before, *range(-hidden, 0), *after)


@functools.lru_cache(maxsize=256)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """The labels of each operand, and those of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    groups = left.split(",")
    if len(groups) != len(ranks):
        raise RuntimeError(
            f"einsum(): {'more' if len(ranks) > len(groups) else 'fewer'} operands were provided "
            f"than specified in the equation {equation!r}"
        )
    inputs = tuple(map(_operand_labels, groups, ranks, itertools.count()))
    uses = collections.Counter(itertools.chain(*inputs))
    if not arrow:
        return inputs, tuple(sorted(label for label in uses if label < 0 or uses[label] == 1))
    head, ellipsis, tail = right.partition("...")
    hidden = sorted(label for label in uses if label < 0 and ellipsis)
    output = (*_letters(head), *hidden, *_letters(tail))
    for label in output:
        if label not in uses or output.count(label) > 1:
            problem = (
                "appears more than once in the output"
                if label in uses
                else "does not appear in the equation for any input operand"
            )
            raise RuntimeError(f"einsum(): output subscript {_LETTERS[label]} {problem}")
    return inputs, output


def _describe(label: int) -> str:
    return f"subscript {_LETTERS[label]}" if label >= 0 else f"dimension {label} of the ellipsis"


def _sizes(terms: Sequence[_Term]) -> dict[int, int]:
    """The size that goes with each label, after broadcasting."""
    sizes: dict[int, int] = {}
    for position, (tensor, labels) in enumerate(terms):
        for label, size in zip(labels, tensor.shape, strict=True):
            if size != tensor.shape[labels.index(label)]:
                raise RuntimeError(
                    f"einsum(): {_describe(label)} is repeated for operand {position} but the "
                    f"sizes don't match in {list(tensor.shape)}"
                )
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise RuntimeError(
                    f"einsum(): {_describe(label)} has size {size} for operand {position} which "
                    f"does not broadcast with previously seen size {sizes[label]}"
                )
    return sizes


def _without(labels: Labels, unwanted: Collection[int]) -> Labels:
    return tuple([label for label in labels if label not in unwanted])


def _simplified(term: _Term, sizes: dict[int, int]) -> _Term:
    """Take the diagonal of each repeated label, and drop the dimensions that only broadcast."""
    tensor, labels = term
    while len(set(labels)) < len(labels):
        label = max(labels, key=labels.count)
        first, second, *_ = (dim for dim, each in enumerate(labels) if each == label)
        tensor = tensor.diagonal(0, first, second)
        labels = (*labels[:first], *labels[first + 1 : second], *labels[second + 1 :], label)
    spread = [dim for dim, label in enumerate(labels) if tensor.shape[dim] != sizes[label]]
    if not spread:
        return _Term(tensor, labels)
    return _Term(tensor.squeeze(spread), _without(labels, [labels[dim] for dim in spread]))


def _summed(term: _Term, kept: Collection[int]) -> _Term:
    dims = [dim for dim, label in enumerate(term.labels) if label not in kept]
    if not dims:
        return term
    return _Term(term.tensor.sum(dims), tuple([each for each in term.labels if each in kept]))


def _ordered(term: _Term, labels: Labels) -> Tensor:
    order = [term.labels.index(label) for label in labels]
    return term.tensor if labels == term.labels else term.tensor.permute(order)


def _merged(tensor: Tensor, groups: Sequence[Labels], sizes: dict[int, int]) -> Tensor:
    """The tensor with one dimension for each group of labels."""
    shape = tuple([math.prod([sizes[label] for label in group]) for group in groups])
    return tensor if tensor.shape == shape else tensor.reshape(shape)


def _contract(left: _Term, right: _Term, kept: set[int], sizes: dict[int, int]) -> _Term:
    """Multiply two terms, and sum over the labels that are not ``kept``."""
    left, right = _summed(left, kept.union(right.labels)), _summed(right, kept.union(left.labels))
    rows, columns = _without(left.labels, right.labels), _without(right.labels, left.labels)
    inner = _without(left.labels, kept)
    batch = _without(left.labels, rows + inner)
    labels, leading = batch + rows + columns, [batch] if batch else []
    a, b = _ordered(left, batch + rows + inner), _ordered(right, batch + inner + columns)
    height, depth, width = (math.prod(map(sizes.__getitem__, of)) for of in (rows, inner, columns))
    # Merging could take a copy. These results are contiguous whether or not it is done.
    if depth == 1 and (height == 1) == (width == 1):
        a = a.view([1 if label in columns else sizes[label] for label in labels])
        b = b.view([1 if label in rows else sizes[label] for label in labels])
        return _Term((a * b).contiguous(), labels)
    if depth != 1 and a.is_cuda:
        a, b = autocast.lowered(a, b)
        if (product := unmerged_product(a, b, len(batch), len(inner))) is not None:
            return _Term(product, labels)
        leading = [(label,) for label in batch]  # merging them could take a copy
    a, b = _merged(a, [*leading, rows, inner], sizes), _merged(b, [*leading, inner, columns], sizes)
    product = a * b if depth == 1 else matmul(a, b)
    return _Term(product.reshape([sizes[label] for label in labels]), labels)


def _contract_cheapest(terms: list[_Term], output: Labels, sizes: dict[int, int]) -> list[_Term]:
    """Replace by their product the two terms that take the fewest multiplications."""

    def others(pair: tuple[int, int]) -> list[_Term]:
        return [term for position, term in enumerate(terms) if position not in pair]

    def kept(pair: tuple[int, int]) -> set[int]:
        return set(output).union(*(term.labels for term in others(pair)))

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        left, right = set(terms[pair[0]].labels), set(terms[pair[1]].labels)
        # An outer product may be cheap, but it makes every later product dearer.
        return left.isdisjoint(right), math.prod([sizes[each] for each in left | right])

    pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
    return [_contract(terms[pair[0]], terms[pair[1]], kept(pair), sizes), *others(pair)]


def _spelled(sublist: Sequence[int | EllipsisType]) -> str:
    for each in sublist:
        if each is not ... and not (isinstance(each, int) and 0 <= each < len(_LETTERS)):
            raise ValueError(
                f"einsum(): subscript {each!r} in subscript list is not within the valid range"
                f" [0, {len(_LETTERS)})"
            )
    return "".join(_LETTERS[each] if isinstance(each, int) else "..." for each in sublist)


def _read_arguments(args: tuple[Any, ...]) -> tuple[str, Sequence[Tensor]]:
    if len(args) < 2:
        raise ValueError(
            "einsum(): must specify the equation string and at least one operand, or at least one "
            "operand and its subscripts list"
        )
    if isinstance(args[0], str):
        listed = len(args) == 2 and isinstance(args[1], list | tuple)
        return args[0], args[1] if listed else args[1:]
    inputs = ",".join(map(_spelled, args[1::2]))
    return (
        (f"{inputs}->{_spelled(args[-1])}", args[:-1:2]) if len(args) % 2 else (inputs, args[::2])
    )


@abridged
@returns_own
def einsum(*args: Any) -> Tensor:
    """Multiply the operands and sum over the subscripts that the result lacks.

    The arguments are an equation and the operands; or each operand followed by a list of integer
    subscripts, and optionally the result's list. Three or more operands are multiplied in
    pairs, the cheapest first.

    >>> torch.einsum("ij,j->i", torch.ones(2, 3), torch.ones(3)).tolist()
    [3.0, 3.0]
    """
    equation, operands = _read_arguments(args)
    check_tensors("einsum", *operands)
    inputs, output = _parse(equation, tuple([each.ndim for each in operands]))
    terms = list(map(_Term, operands, inputs))
    sizes = _sizes(terms)
    terms = [_simplified(term, sizes) for term in terms]
    while len(terms) > 1:
        terms = _contract_cheapest(terms, output, sizes)
    tensor, labels = _summed(terms[0], output)
    return tensor.permute([labels.index(label) for label in output])
