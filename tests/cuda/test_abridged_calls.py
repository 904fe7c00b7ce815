"""An abridged op must give the results, launches and graph of a plain call."""

import contextlib

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu.nn import functional as F
from support.abridging import (
    BIAS,
    IMAGES,
    ROWS,
    WEIGHT,
    both_ways,
    described,
    is_abridged,
    labels,
    leaves_of,
)
from support.checks import no_gc

pytestmark = pytest.mark.cuda


def packed_attention(x):
    query, key, value = x.view(2, 9, 3, 2, 8).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(query, key, value, is_causal=True)


def running_norm(norm):
    def function(x, w):
        mean, variance = torch.zeros(4, device="cuda"), torch.ones(4, device="cuda")
        function.written = mean, variance
        return norm(x, mean, variance, w, w, True)

    return function


OPS = {
    "linear": (F.linear, ROWS, WEIGHT, BIAS),
    "linear by keywords": (lambda x, w: F.linear(x, weight=w), ROWS, WEIGHT),
    "wide linear": (F.linear, (2, 32), (256, 32)),
    "square": (lambda x: x.mm(x), (8, 8)),
    "broadcast product": (torch.matmul, (2, 3, 5, 8), (3, 8, 4)),
    "addmm": (lambda b, x, w: torch.addmm(b, x, w, beta=2), (5, 16), (5, 8), (8, 16)),
    "einsum": (lambda x, w: torch.einsum("bic,oc->boi", x, w), ROWS, WEIGHT),
    "layer norm": (lambda x, w, b: F.layer_norm(x, [8], w, b), ROWS, (8,), (8,)),
    "batch norm": (running_norm(F.batch_norm), IMAGES, (4,)),
    "instance norm": (running_norm(F.instance_norm), IMAGES, (4,)),
    "group norm": (lambda x, w: F.group_norm(x, 2, w), IMAGES, (4,)),
    "attention": (packed_attention, (2, 9, 48)),
    "attention with dropout": (
        lambda x, y: F.scaled_dot_product_attention(x, y, y, dropout_p=0.5),
        *[(2, 2, 9, 8)] * 2,
    ),
    "convolution": (lambda x, w, b: F.conv2d(x, w, b, 1, (1, 1)), IMAGES, (3, 4, 3, 3), (3,)),
    "pooling": (lambda x: F.max_pool2d(x, 2), IMAGES),
    "embedding": (lambda w: F.embedding(labels(5, 16), w), WEIGHT),
    "softmax": (lambda x: x.softmax(-1), ROWS),
    "cross-entropy": (lambda x: F.cross_entropy(x, labels(16, 8)), WEIGHT),
    "weighted cross-entropy": (
        lambda x: F.cross_entropy(x, labels(16, 8), labels(8, 3).float()),
        WEIGHT,
    ),
    "likelihood": (lambda x: F.nll_loss(x, labels(16, 8)), WEIGHT),
    "squared error": (F.mse_loss, ROWS, ROWS),
    "normalize": (lambda x: F.normalize(x, dim=-1), ROWS),
    "cosine": (F.cosine_similarity, ROWS, (8,)),
    "reflection": (lambda x: F.pad(x, (2, 1), "reflect"), ROWS),
    "sum": (lambda x: x.sum(1), ROWS),
    "std": (lambda x: x.std(1), ROWS),
    "flip": (lambda x: x.flip(0, 2), ROWS),
    "pixel shuffle": (lambda x: F.pixel_shuffle(x, 2), IMAGES),
    "amax": (lambda x: x.amax(1), ROWS),
    "logsumexp": (lambda x: x.logsumexp(1), ROWS),
    "norm": (lambda x: x.norm(dim=1), ROWS),
    "pad": (lambda x: F.pad(x, (2, -1), value=3.0), ROWS),
    "interpolate": (lambda x: F.interpolate(x, scale_factor=2), IMAGES),
    "glu": (F.glu, ROWS),
    "tril": (torch.tril, ROWS),
    "repeat": (lambda x: x.repeat(2, 1, 3), ROWS),
    "dropout": (F.dropout, ROWS),
    "where": (lambda x, y: torch.where(x > 0, x, y), ROWS, (8,)),
}


def graph_of(node):
    """With each node's place in the order of creation, and what it has saved."""
    if node is None or not node.next_functions:
        return node and node.name()
    saved = {name: getattr(node, name) for name in dir(node) if name.startswith("_saved_")}
    for name, value in saved.items():
        if isinstance(value, torch.Tensor):
            saved[name] = described(value), value.grad_fn and value.grad_fn.name()
    below = [(graph_of(each), index) for each, index in node.next_functions]
    ranks = [each._sequence_nr() < node._sequence_nr() for each, _ in node.next_functions if each]
    return node.name(), saved, ranks, below


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", OPS)
def test_the_same_results_launches_and_peak_memory(name, autocast):
    function, *shapes = OPS[name]
    abridgements = []

    def scenario():
        leaves, start = leaves_of(*shapes), torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        with cudasim.profile() if cudasim.is_installed() else contextlib.nullcontext() as counts:
            with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
                result = function(*leaves)
            (result * torch.randn_like(result)).sum().backward()
        peak = torch.cuda.max_memory_allocated() - start
        abridgements.append(is_abridged(result))
        tensors = result, *[each.grad for each in leaves], *getattr(function, "written", ())
        launches = counts and {name: each.launches for name, each in counts.kernels.items()}
        return [*map(described, tensors)], result._is_view(), launches, peak

    with no_gc():
        both_ways(scenario)
    assert abridgements == [True, True, False]


@pytest.mark.parametrize("name", OPS)
def test_the_same_graph(name):
    function, *shapes = OPS[name]

    def scenario():
        with torch.autocast("cuda", torch.bfloat16):
            return graph_of(function(*leaves_of(*shapes)).grad_fn)

    both_ways(scenario)


@pytest.mark.parametrize("name", ["linear", "square", "einsum", "layer norm", "softmax"])
def test_second_derivatives(name):
    function, *shapes = OPS[name]

    def scenario():
        leaves = leaves_of(*shapes)
        grads = torch.autograd.grad(function(*leaves).pow(2).sum(), leaves, create_graph=True)
        return [*map(described, torch.autograd.grad(grads[0].pow(2).sum(), leaves))]

    both_ways(scenario)
