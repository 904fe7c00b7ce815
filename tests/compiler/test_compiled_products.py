"""Compiled matrix products: the C++ kernels, and the passes that give them less to do."""

import itertools
import platform
import random
import re

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu._compiler.cpu import library
from autograd_gpu.nn import functional as F
from support.checks import to_numpy
from support.compiling import replayed


def whole_numbers(*shape, dtype=torch.float32, device="cpu", requires_grad=False):
    """Sums of their products are exact, whatever the order."""
    return torch.randint(-2, 3, shape).to(device, dtype).requires_grad_(requires_grad)


def check(function, *args):
    """Replay ``function``, compare it with eager mode, and return its graph."""
    compiled = torch.compile(function, fullgraph=True)
    graph = compiled.graph_for(*args)
    for got, expected in zip(replayed(compiled, *args), function(*args), strict=True):
        assert (got.dtype, got.stride()) == (expected.dtype, expected.stride())
        np.testing.assert_array_equal(to_numpy(got.double()), to_numpy(expected.double()))
    return graph


def count_products(graph):
    return len(re.findall(r"\b(product|\w*mm\w*)\(", graph))


def layouts(matrix):
    *batch, rows, columns = matrix.shape
    stepped = matrix.new_zeros(*batch, 2 * rows, 3 * columns)[..., 1::2, 1::3].copy_(matrix)
    return [matrix, matrix.mT.contiguous().mT, stepped, matrix[..., :1, :].expand(matrix.shape)]


def check_sizes_and_layouts(dtype):
    # Each kind of edge tile, several blocks of each dimension, and narrow and thin products.
    sizes = [(1, 1, 1), (1, 70, 33), (7, 1, 64), (8, 17, 48), (17, 300, 150), (53, 9, 19)]
    sizes += [
        (67, 130, 2),
        (3, 40, 128),
        (100, 64, 96),
        (4, 600, 400),
        (110, 260, 400),
        (31, 500, 70),
    ]
    problems = [
        [whole_numbers(*shape, dtype=dtype) for shape in ((n,), (m, k), (k, n))]
        for m, k, n in sizes
    ]
    triples = [
        (bias, *pair)
        for bias, left, right in problems
        for pair in itertools.product(layouts(left), layouts(right))
    ]
    far_apart = whole_numbers(20, 1030, dtype=dtype).t()[:70]
    triples.append((far_apart[0, :1].expand(70, 1), far_apart, whole_numbers(20, 64, dtype=dtype)))
    graph = check(lambda triples: [torch.addmm(*each) for each in triples], triples)
    assert "addmm(" not in graph


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_size_and_layout(dtype):
    check_sizes_and_layouts(dtype)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86")
@pytest.mark.parametrize("flag", ["-mno-avx512f", "-mno-avx"])
def test_narrower_vectors(flag, monkeypatch):
    monkeypatch.setenv("CXX", f"c++ {flag}")
    monkeypatch.setattr(library, "_addresses", {})
    check_sizes_and_layouts(torch.float32)


def test_batches_that_are_permuted_broadcast_and_scaled():
    def products(a, b, addend):
        heads = a.transpose(1, 2)
        scaled = torch.baddbmm(addend, heads[0], b[0], beta=2, alpha=-3)
        ignored = torch.baddbmm(addend * np.nan, heads[0], b[0], beta=0)
        return heads @ b, heads @ b[:, :1], heads @ b[0, 0], heads @ heads.mT, scaled, ignored

    check(products, whole_numbers(2, 9, 3, 5), whole_numbers(2, 3, 5, 32), whole_numbers(9, 1))


def test_nan_and_infinity_stay_in_their_row_and_column():
    left, right = whole_numbers(7, 20), whole_numbers(20, 21)
    left[0, 3], right[5, 20] = np.nan, np.inf
    check(lambda a, b: [a @ b, a @ b[:, 20:]], left, right)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64])
def test_other_dtypes(dtype):
    operands = [whole_numbers(*shape, dtype=dtype) for shape in ((5, 6), (7, 6), (7,))]
    check(lambda *args: [F.linear(*args)], *operands)


def test_a_weight_is_packed_once_until_it_changes():
    def twice(x, weight, changes):
        weight = weight * 2
        first = F.linear(x, weight)
        if changes:
            weight[0] = 1
        return [F.linear(first, weight)]

    def launches(changes):
        args = whole_numbers(64, 32), whole_numbers(32, 32), changes
        check(twice, *args)
        compiled = torch.compile(twice, fullgraph=True)
        compiled.graph_for(*args)
        return int(re.search(r"(\d+) launches", compiled.explain())[1])

    assert (launches(False), launches(True)) == (4, 6)


def test_a_weights_gradient_over_time_steps_is_one_product(device):
    def unrolled(inputs, weight):
        hidden = inputs[0]
        for x in inputs:
            hidden = F.linear(torch.cat([x, hidden], 1), weight).clamp(-2, 2)
        return torch.autograd.grad(hidden.sum(), weight)

    weight = whole_numbers(16, 32, device=device, requires_grad=True)
    graph = check(unrolled, whole_numbers(5, 2, 16, device=device), weight)
    assert count_products(graph) == 5 + 4 + 1


def test_a_sum_of_products_sees_its_factors_as_they_were(device):
    def total(a, b):
        a = a + 1
        result = a @ b
        a.mul_(2)
        result = result + a @ b
        other = a @ b.flip(0)
        a.sub_(1)
        return result + b[0] + other, a

    check(total, whole_numbers(16, 2, device=device), whole_numbers(2, 16, device=device))


def test_a_product_is_accumulated_into_what_it_is_added_to(device):
    def sums(a, b, c):
        total = c.clone()
        total[1:] += a[1:] @ b
        total.addmm_(total.clone(), b[:4])
        return total, (a @ b + a.flip(0) @ b) + a @ b.flip(0)

    a, b, c = (whole_numbers(*shape, device=device) for shape in ((3, 8), (8, 4), (3, 4)))
    check(sums, a, b, c)
    assert "FusionGroup" not in check(lambda a, b, d: [a @ b + d @ b], a, b, -a)

    compiled = torch.compile(lambda: c.add_(a @ b), fullgraph=True)
    assert "FusionGroup" not in compiled.graph_for()
    expected = c + a @ b
    assert torch.equal(compiled(), expected)


def test_a_sum_that_is_changed_later_is_accumulated_too(device):
    def clipped(a, b):
        total = a @ b + a.flip(0) @ b
        total[0] = 0
        return [total]

    a, b = whole_numbers(3, 8, device=device), whole_numbers(8, 4, device=device)
    assert "(add" not in check(clipped, a, b)


def test_large_factors_do_not_wait_for_the_other_term(device):
    def function(a, b, c):
        return [a.cumsum(0) @ b + c.cumsum(0)]

    a, b, c = (whole_numbers(*shape, device=device) for shape in ((3, 64), (64, 4), (3, 4)))
    text = check(function, a, b, c)
    assert "(add)" in text.partition("cumsum(args[2]")[2]


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("dtype", "is_deterministic", "accumulates"),
    [
        (torch.float32, False, True),
        (torch.float64, False, True),
        (torch.float32, True, False),
        (torch.bfloat16, False, False),
    ],
)
def test_an_embeddings_gradient_goes_into_that_of_a_tied_weight(
    dtype, is_deterministic, accumulates
):
    def gradient(weight, ids, grad):
        return torch.autograd.grad(F.embedding(ids, weight, padding_idx=2) @ weight.T, weight, grad)

    weight = whole_numbers(6, 4, dtype=dtype, device="cuda", requires_grad=True)
    ids, grad = torch.tensor([5, 2, 0, 5], device="cuda"), whole_numbers(4, 6).to(weight)
    torch.use_deterministic_algorithms(is_deterministic)
    try:
        assert ("accumulate_embedding" in check(gradient, weight, ids, grad)) == accumulates
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.cuda
def test_an_embeddings_gradient_is_added_to_grad_row_by_row():
    weight = whole_numbers(6, 4, device="cuda", requires_grad=True)
    weight.grad, ids = torch.ones_like(weight), torch.tensor([[5, 2], [5, 1]], device="cuda")
    step = torch.compile(lambda: F.embedding(ids.T, weight).sum().backward(), fullgraph=True)
    assert "float32[6, 4] cuda:0 =" not in step.graph_for()
    weight.grad.fill_(1)
    replayed(step)
    assert weight.grad.T.tolist() == [[1, 2, 2, 1, 1, 3]] * 4


def test_a_product_is_not_accumulated_into_its_own_factor(device):
    def grow(a):
        a = a + 1
        return [a.add_(a @ a)]

    check(grow, whole_numbers(8, 8, device=device))
    a = whole_numbers(8, 8, device=device)
    check(lambda a: [a.clone().add_(a @ a)], a)


def test_columns_that_nobody_reads_are_not_computed(device):
    def some(a, b):
        product = a @ b
        return product[1:, 3:5] * 2, product[:, 6].cumsum(0), product.t()[4:7:2] + 1

    graph = check(some, whole_numbers(3, 5, device=device), whole_numbers(5, 9, device=device))
    assert "[5, 4]" in graph and "[5, 9]" not in graph


def test_a_half_product_that_is_only_widened_writes_float32(device):
    def gradient(x, weight):
        with torch.autocast(device, torch.bfloat16):
            y = F.linear(x, weight)
        return torch.autograd.grad(y, weight, y.detach())

    x, weight = torch.ones(257, 1, device=device), torch.ones(2, 1, device=device)
    compiled = torch.compile(gradient, fullgraph=True)
    compiled.graph_for(x, weight.requires_grad_())
    assert gradient(x, weight)[0].tolist() == [[256], [256]]  # all that bfloat16 can hold of 257
    assert compiled(x, weight)[0].tolist() == [[257], [257]]


def test_the_loop_after_a_large_product_is_its_epilogue():
    def layers(x, weight, bias):
        hidden = F.linear(x, weight, bias).relu()
        kept = hidden @ weight
        gated = (x @ weight).view(4, 1280, 64) * x[:1280]
        return hidden, kept, kept.abs().sum(1), gated, gated.sum((0, 1)), (x @ (2 * weight)).sum()

    graph = check(layers, whole_numbers(5120, 64), whole_numbers(64, 64), whole_numbers(64))
    assert graph.count("\n  FusionGroup") >= 3


def random_program(seed, inputs):
    """Thin products and sums of them, with factors and totals changed, shared and cut up."""
    choose = random.Random(seed).choice
    thin, square = [x + 1 for x in inputs[:2]] + [inputs[2]], [inputs[3] * 2]

    def taken():
        value = square.pop(choose([-1, -1, 0]) if len(square) > 1 else 0)
        square.extend([value] * (not square or choose([0, 0, 0, 1])))
        return choose([value, value, value, value.t()])

    for _ in range(14):
        match choose(["product"] * 4 + ["add"] * 4 + ["add_", "change", "cut", "deep"]):
            case "product":
                square.append(choose(thin).t() @ choose(thin))
            case "add":
                square.append(taken() + taken())
            case "add_":
                square.append(taken().add_(choose(thin).t() @ choose(thin)))
            case "change":
                choose(thin[:2]).neg_()
            case "cut":
                thin.append(taken()[3:5].clamp(-2, 2) if choose([0, 1]) else taken()[:, 1:3].t())
                thin[-1] = thin[-1].clamp(-2, 2)
            case "deep":
                square.append(taken().clamp(-2, 2) @ inputs[3])
    return [*square[-2:], thin[-1]]


def test_random_programs_of_products(device):
    def programs(*inputs):
        return [each for seed in seeds for each in random_program(seed, inputs)]

    seeds = range(24 if device == "cpu" else 4)
    check(programs, *[whole_numbers(rows, 12, device=device) for rows in (2, 2, 2, 12)])
