"""Compiled softmax, cross-entropy, layer norm and embedding."""

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu.nn import functional as F
from support.checks import raises
from support.compiling import assert_replays_like_eager, replayed

TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-12, torch.bfloat16: 1e-2}
# Part of a vector, whole vectors, more rows than a run or a share, more than one chain of sums.
CASES = [(shape, torch.float32) for shape in [(5, 2), (37, 10), (300, 32), (2, 4999)]]
CASES += [((37, 19), torch.float64), ((37, 19), torch.bfloat16)]


def drawn(*shape, dtype=torch.float32):
    return (torch.randn(*shape) * 3 + 2).to(dtype).requires_grad_()


@pytest.mark.parametrize(("shape", "dtype"), CASES, ids=str)
def test_softmax(shape, dtype):
    def function(x):
        return x.softmax(1), x.log_softmax(1), x.softmax(0), x.T.log_softmax(0, torch.float32)

    tolerance = max(TOLERANCES[dtype], 1e-5)
    assert_replays_like_eager(function, drawn(*shape, dtype=dtype), tolerance=tolerance)


def test_softmax_of_a_middle_dimension():
    assert_replays_like_eager(lambda x: x.softmax(1), drawn(3, 5, 2, 9))


def test_special_values_stay_in_their_lines():
    x = torch.tensor([[0, -np.inf], [-np.inf, -np.inf], [np.nan, 0], [np.inf, 0], [-200, 0]])

    def function(x, labels):
        losses = F.cross_entropy(x, labels, reduction="none")
        return x.softmax(1), x.log_softmax(1), x.T.softmax(0), F.layer_norm(x, [2]), losses

    assert_replays_like_eager(function, x, torch.zeros(5, dtype=torch.int64))


@pytest.mark.parametrize(("shape", "dtype"), CASES, ids=str)
def test_cross_entropy(shape, dtype):
    def function(x, labels):
        return (
            F.cross_entropy(x, labels),
            F.cross_entropy(x, labels, reduction="none", label_smoothing=0.2),
            F.cross_entropy(x, labels, reduction="sum"),
        )

    labels = torch.randint(0, shape[1], shape[:1])
    labels[1] = -100
    x = drawn(*shape, dtype=dtype)
    assert_replays_like_eager(function, x, labels, tolerance=TOLERANCES[dtype])


def test_cross_entropy_with_probabilities_weights_or_classes_in_the_middle():
    def function(x, chances, labels, weight):
        return (
            F.cross_entropy(x, chances, label_smoothing=0.1),
            F.cross_entropy(x, labels, reduction="none"),
            F.cross_entropy(x[..., 0], labels[:, 0], weight, reduction="sum", label_smoothing=0.2),
        )

    labels = torch.tensor([[0, 18], [-100, 7], [3, 3]])
    assert_replays_like_eager(
        function, drawn(3, 19, 2), torch.rand(3, 19, 2), labels, torch.rand(19)
    )


@pytest.mark.parametrize(("shape", "dtype"), CASES[1:], ids=str)
def test_layer_norm(shape, dtype):
    def function(x, weight, bias):
        return (
            F.layer_norm(x, shape[1:], weight, bias),
            F.layer_norm(x.detach(), shape[1:], None, bias),
            F.layer_norm(x, shape),
            F.rms_norm(x, shape[1:], weight),
        )

    inputs = [drawn(*own, dtype=dtype) for own in (shape, shape[1:], shape[1:])]
    assert_replays_like_eager(function, *inputs, tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize(
    ("dtype", "id_type"), [(torch.float32, torch.int64), (torch.bfloat16, torch.int32)]
)
def test_embedding(dtype, id_type):
    ids, table = torch.randint(0, 40, (30, 50)).to(id_type), drawn(50, 131, dtype=dtype)
    assert_replays_like_eager(
        lambda ids, table: F.embedding(ids.T, table, padding_idx=7),
        *(ids, table),
        tolerance=TOLERANCES[dtype],
    )


@pytest.mark.parametrize("bad", [-1, 4])
@pytest.mark.parametrize(
    ("function", "phrase"),
    [
        (lambda x, ids: F.embedding(ids, x), "embedding: index out of range in self: got {}"),
        (lambda x, ids: F.cross_entropy(x, ids), "cross_entropy: Target {} is out of bounds"),
    ],
    ids=["embedding", "cross_entropy"],
)
def test_a_bad_index_raises_as_in_eager_mode(function, phrase, bad):
    x, good = drawn(4, 4), torch.tensor([0, 3, 1, 1])
    compiled = assert_replays_like_eager(function, x, good)
    with raises(phrase.format(bad), IndexError):
        compiled(x, torch.tensor([0, 3, bad, 1]))
    replayed(compiled, x, good)


def test_positions_may_be_counted_inside():
    def function(table):
        fractions = torch.arange(-1, 1, 0.1, dtype=torch.float64), torch.arange(0.5, 9, 2)
        return F.embedding(torch.arange(7, 0, -2), table), fractions

    assert_replays_like_eager(function, drawn(8, 3), tolerance=0)
