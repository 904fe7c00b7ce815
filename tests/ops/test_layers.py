"""What the records of activations, losses, dropout and embedding cannot show."""

import math

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu.nn import functional as F
from support.checks import raises, same


@pytest.mark.parametrize(
    "name",
    [
        "relu",
        "relu6",
        "leaky_relu",
        "hardtanh",
        "hardsigmoid",
        "hardswish",
        "elu",
        "selu",
        "celu",
        "silu",
        "mish",
    ],
)
def test_activations_in_place(name):
    x, function = torch.linspace(-7, 7, 12, requires_grad=True), getattr(F, name)
    expected = function(x)
    (slopes,) = torch.autograd.grad(expected.sum(), x)
    forms = [lambda y: function(y, inplace=True), getattr(F, f"{name}_", None)]
    for form in filter(None, forms):
        y = x.clone()
        assert form(y) is y
        same(y, expected)
        same(torch.autograd.grad(y.sum(), x)[0], slopes)


@pytest.mark.parametrize(
    ("name", "shape", "leading"),
    [
        ("dropout", (20, 20), 2),
        ("dropout1d", (20, 20, 3), 2),
        ("dropout1d", (400, 3), 1),
        ("dropout2d", (20, 20, 2, 2), 2),
        ("dropout3d", (20, 20, 2, 1, 2), 2),
        ("dropout3d", (400, 2, 1, 2), 1),
    ],
)
def test_dropout_keeps_or_drops_whole_channels(name, shape, leading, device):
    x = torch.ones(shape, device=device, requires_grad=True)
    y = getattr(F, name)(x, 0.75)
    channels = y.detach().cpu().reshape(math.prod(shape[:leading]), -1)
    assert (channels == channels[:, :1]).all()
    assert set(channels[:, 0].tolist()) == {0, 4}
    assert 70 < channels[:, 0].count_nonzero() < 130
    y.sum().backward()
    same(x.grad, y)


def test_channel_dropout_objects_to_other_ranks():
    with raises("Expected a 2D or 3D input"):
        F.dropout1d(torch.ones(2))
    with pytest.warns(UserWarning, match="Use dropout1d"):
        F.dropout2d(torch.ones(2, 2, 2))
    with pytest.warns(UserWarning, match="Expected a 4D or 5D input"):
        F.dropout3d(torch.ones(2, 2))


def test_attention_drops_weights():
    zeros = torch.zeros(16, 1)
    weights = F.scaled_dot_product_attention(zeros, zeros, torch.eye(16), dropout_p=0.5)
    assert set(weights.flatten().tolist()) == {0, 1 / 8}


def test_embedding_shrinks_only_the_long_rows_that_it_reads(device):
    weight = torch.tensor([[3.0, 5], [0.5, 0.5], [6, 2]], device=device, requires_grad=True)
    rows = F.embedding(torch.tensor([0, 1, 0], device=device), weight, max_norm=2, norm_type=1)
    same(weight, [[0.75, 1.25], [0.5, 0.5], [6, 2]], rtol=1e-6)
    same(rows, weight[[0, 1, 0]])
    rows.sum().backward()
    same(weight.grad, [[2, 2], [1, 1], [0, 0]])


def test_embedding_gradient_by_frequency_and_without_padding(device):
    weight = torch.zeros(4, 1, device=device, requires_grad=True)
    ids = torch.tensor([0, 1, 0, 3], device=device)
    rows = F.embedding(ids, weight, padding_idx=-1, scale_grad_by_freq=True)
    rows.backward(torch.tensor([[1.0], [2], [4], [8]], device=device))
    same(weight.grad, [[2.5], [2], [0], [0]])


def test_sparse_embedding_is_refused():
    with raises("sparse=True is not supported", NotImplementedError):
        F.embedding(torch.tensor([0]), torch.ones(1, 1), sparse=True)


@pytest.mark.parametrize(
    ("flags", "reduction"),
    [({"size_average": False}, "sum"), ({"reduce": False}, "none"), ({"reduce": True}, "mean")],
)
def test_deprecated_flags_choose_the_reduction(flags, reduction):
    x, labels = torch.rand(2, 3), torch.tensor([0, 2])
    for loss, target in (F.cross_entropy, labels), (F.nll_loss, labels), (F.mse_loss, 1 - x):
        with pytest.warns(UserWarning, match=f"reduction='{reduction}'"):
            same(loss(x, target, **flags), loss(x, target, reduction=reduction))


def test_losses_warn_of_likely_mistakes():
    with pytest.warns(UserWarning, match="different to the input size"):
        assert F.mse_loss(torch.ones(2, 1), torch.zeros(2), reduction="sum") == 4
    with pytest.warns(UserWarning, match="batchmean"):
        assert F.kl_div(-torch.ones(1, 2), torch.tensor([[1.0, 0]])) == 0.5


def test_a_weighted_mean_divides_by_the_weights():
    x, weight = torch.tensor([1.0, -5]), torch.tensor([3.0, 1])
    assert F.l1_loss(x, torch.zeros(2), weight=weight) == 2


def test_certain_and_wrong_probabilities_cost_a_hundred(device):
    x = torch.tensor([0.0, 1, 0, 1], device=device, requires_grad=True)
    losses = F.binary_cross_entropy(
        x, torch.tensor([1.0, 0, 0, 1], device=device), reduction="none"
    )
    same(losses, [100, 100, 0, 0])
    losses.sum().backward()
    same(x.grad, [-1e12, 1e12, 0, 0], rtol=1e-6)


def test_an_ignored_label_hides_an_infinite_loss(device):
    logs = torch.tensor([[-math.inf, 0], [-1, -2]], device=device)
    assert F.nll_loss(logs, torch.tensor([-100, 1], device=device)) == 2


def test_zero_vectors_have_no_direction_even_in_float16():
    zeros = torch.zeros(1, 2, dtype=torch.float16)
    same(F.normalize(zeros), [[0, 0]])
    same(F.cosine_similarity(zeros, zeros + 1), [0])


def test_autocast_computes_losses_in_float32(device):
    x = torch.full((2, 2), 0.5, dtype=torch.bfloat16, device=device)
    with torch.autocast(device, torch.bfloat16):
        losses = (
            F.mse_loss(x, x),
            F.binary_cross_entropy_with_logits(x, x),
            F.nll_loss(x, x[0].long()),
        )
    assert {each.dtype for each in losses} == {torch.float32}


@pytest.mark.cuda
def test_cuda_autocast_refuses_binary_cross_entropy():
    x = torch.ones(1, device="cuda")
    with torch.autocast("cuda"), raises("unsafe to autocast"):
        F.binary_cross_entropy(x, x)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda x, labels: F.nll_loss(x, labels), IndexError),
        (lambda x, labels: F.one_hot(labels, 2), RuntimeError),
        (lambda x, labels: F.binary_cross_entropy(x, x), RuntimeError),
        (lambda x, labels: F.embedding(labels, x, max_norm=9), IndexError),
    ],
)
def test_bad_values_on_cuda_are_reported_without_a_wait(call, kind):
    x, labels = torch.full((2, 2), 2.0, device="cuda"), torch.tensor([0, -1], device="cuda")
    with cudasim.profile() as counts:
        call(x, labels)
    assert counts.host_syncs == 0
    with raises("found on cuda:0", kind):
        torch.cuda.synchronize()
    same(x, [[2, 2], [2, 2]])
