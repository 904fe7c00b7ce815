"""Matrix products on operands of every layout, and what they cost."""

import itertools

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu.nn import functional as F
from support.checks import only_our_kernels, same, to_numpy

# Each makes a (..., rows, columns) view of a larger square matrix.
LAYOUTS = {
    "dense": lambda room, m, n: room[..., :m, :n].contiguous(),
    "dense, transposed": lambda room, m, n: room[..., :n, :m].contiguous().mT,
    "padded": lambda room, m, n: room[..., 1 : m + 1, 2 : n + 2],
    "padded, transposed": lambda room, m, n: room[..., 1 : n + 1, 2 : m + 2].mT,
    "stepped": lambda room, m, n: room[..., : 2 * m : 2, : 2 * n : 2],
    "one row repeated": lambda room, m, n: room[..., :1, :n].expand(*room.shape[:-2], m, n),
    "one column repeated": lambda room, m, n: room[..., :m, :1].expand(*room.shape[:-2], m, n),
    "overlapping": lambda room, m, n: room.as_strided(
        (*room.shape[:-2], m, n), (*room.stride()[:-2], 1, 1)
    ),
}
SIZES = [(2, 3, 4), (1, 3, 2), (3, 1, 2), (2, 3, 1), (1, 1, 1), (2, 0, 3), (0, 2, 3), (2, 3, 0)]


def random(*shape, device):
    return torch.randn(*shape, dtype=torch.float64).to(device)


@pytest.mark.parametrize(("left_batch", "right_batch"), [((), ()), ((2,), (2,)), ((), (2,))])
def test_every_pair_of_layouts(device, left_batch, right_batch):
    left, right = (
        random(*left_batch, 8, 8, device=device),
        random(*right_batch, 8, 8, device=device),
    )
    with only_our_kernels():
        for (m, k, n), (first, second) in itertools.product(
            SIZES, itertools.product(LAYOUTS, repeat=2)
        ):
            a, b = LAYOUTS[first](left, m, k), LAYOUTS[second](right, k, n)
            expected = to_numpy(a) @ to_numpy(b)
            np.testing.assert_allclose(
                to_numpy(a @ b), expected, atol=1e-12, err_msg=f"{first}; {second}; {m, k, n}"
            )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_linear_and_its_gradients_in_every_layout(device, layout):
    for m, k, n in SIZES:
        x, w = (
            LAYOUTS[layout](random(*batch, 8, 8, device=device), rows, k).requires_grad_()
            for batch, rows in (((2,), m), ((), n))
        )
        bias = random(2 * n, device=device)[::2].requires_grad_()
        grad = LAYOUTS[layout](random(2, 8, 8, device=device), m, n)
        result = F.linear(x, w, bias)
        grads = torch.autograd.grad(result, (x, w, bias), grad)
        x, w, bias, grad = map(to_numpy, (x, w, bias, grad))
        same(result, x @ w.T + bias)
        expected = grad @ w, (grad.mT @ x).sum(0), grad.sum((0, 1))
        for got, want in zip(grads, expected, strict=True):
            same(got, want)


def test_an_addend_scaled_by_zero_is_not_read(device):
    nan, ones = torch.full((2, 2), np.nan, device=device), torch.ones(2, 2, device=device)
    same(torch.addmm(nan, ones, ones, beta=0), 2 * ones)
    same(torch.baddbmm(nan, ones[None], ones[None], beta=0), 2 * ones[None])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_sums_in_float32(device, dtype):
    ones = torch.ones(4096, dtype=dtype, device=device)
    assert (ones @ ones).item() == 4096
    assert (ones * 512).norm().item() == 512 * 64


def test_integer_products_wrap(device):
    large = torch.full((1, 2), 2**62 + 1, device=device)
    assert (large @ torch.full((2, 1), 2, device=device)).item() == 4


def test_a_product_can_be_changed_in_place(device):
    a = random(2, 2, 3, device=device).requires_grad_()
    (a @ a.new_ones(3)).mul_(2).sum().backward()
    same(a.grad, np.full(a.shape, 2.0))


def test_autocast_lowers_products(device):
    a = torch.ones(2, 2, device=device)
    with torch.autocast(device, torch.bfloat16):
        results = (
            a @ a,
            F.linear(a, a, a[0]),
            a.baddbmm(a[None], a[None]),
            torch.einsum("ij,jk", a, a),
        )
    assert {each.dtype for each in results} == {torch.bfloat16}


@pytest.mark.simulator
def test_a_linear_layer_copies_no_matrix():
    x, w = (torch.ones(*shape, device="cuda", requires_grad=True) for shape in ((2, 3, 4), (5, 4)))
    grad = torch.ones(2, 3, 5, device="cuda")
    with cudasim.profile() as counts:
        F.linear(x, w).backward(grad)
    assert {name: each.launches for name, each in counts.kernels.items()} == {"cublas_gemm": 3}


@pytest.mark.simulator
def test_einsum_multiplies_in_a_cheap_order():
    matrix, vector = torch.ones(30, 30, device="cuda"), torch.ones(30, device="cuda")
    with cudasim.profile() as counts:
        result = torch.einsum("ij,jk,kl,l", matrix, matrix, matrix, vector)
    same(result, np.full(30, 30.0**3))
    assert counts.kernels["cublas_gemm"].matrix_flops == 3 * 2 * 30**2


@pytest.mark.two_gpus
def test_operands_on_the_second_gpu():
    a = 2 * torch.eye(2, device="cuda:1")
    same(a @ a.inverse(), np.eye(2))
    same(torch.linalg.svdvals(a), [2.0, 2.0])
    with pytest.raises(RuntimeError, match="same device"):
        a @ a.to("cuda:0")
