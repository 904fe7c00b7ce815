"""Matrix products on operands of every layout, and what they cost."""

import itertools

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._core.modes import switched
from autograd_gpu._core.primitive import tensors_in
from autograd_gpu.nn import functional as F
from support.checks import only_our_kernels, same, to_numpy
from support.pools import own_pool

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


def launches(counts):
    return {name: each.launches for name, each in counts.kernels.items()}


def unset(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="cuda")


@pytest.mark.parametrize("rows", [2, 16, 17, 64])
@pytest.mark.parametrize("columns", [1024, 1000])
def test_few_rows_times_a_large_matrix(rows, columns):
    left, right = random(rows, 500, device="cpu"), random(500, columns, device="cpu")
    for each in (right, right.t().contiguous().t()):
        result = left @ each
        assert result.is_contiguous()
        np.testing.assert_allclose(result.numpy(), left.numpy() @ right.numpy(), atol=1e-10)


def test_an_outer_product_keeps_nan(device):
    for rows, columns in itertools.product((1, 3), repeat=2):
        zeros, nan = torch.zeros(rows, 1, device=device), torch.full((1, columns), np.nan)
        assert (zeros @ nan.to(device)).isnan().all()
        assert (nan.to(device).t() @ zeros.t()).isnan().all()


@pytest.mark.parametrize("size", [3, 8])  # matrices that do not start on 16 bytes, and that do
@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
def test_batches_that_no_single_stride_walks(device, size, dtype):
    left, right = (
        torch.randint(-4, 4, shape).to(device, dtype)
        for shape in ((2, size, 3, size), (2, 1, size, 2 * size))
    )
    for a, b in itertools.product([left.transpose(1, 2)], [right, right[..., ::2], right[0, 0]]):
        same(a @ b, to_numpy(a) @ to_numpy(b))


@pytest.mark.simulator
def test_permuted_and_broadcast_batches_are_not_copied():
    heads = torch.ones(2, 8, 3, 4, device="cuda").transpose(1, 2)
    for other in (heads.mT, heads[:, :1].mT, heads[0, 0].mT):
        with cudasim.profile() as counts:
            result = heads @ other
        assert launches(counts) == {"matrix_addresses": 1, "cublas_gemm": 1}
        same(result, np.full((2, 3, 8, 8), 4.0))


@pytest.mark.simulator
def test_large_unaligned_batches_take_several_calls_and_no_copy(monkeypatch):
    monkeypatch.setattr("autograd_gpu._backends.cuda.blas._BYTES_PER_CALL", 100)
    heads = torch.randn(2, 5, 3, 7).transpose(1, 2)
    given = heads.transpose(1, 2).cuda().transpose(1, 2)
    with cudasim.profile() as counts:
        result = given @ given.mT
    assert launches(counts) == {"cublas_gemm": 2}
    same(result, heads @ heads.mT, 1e-5, 1e-5)


@pytest.mark.simulator
def test_the_gradient_of_a_sum_is_multiplied_as_one_row():
    with cudasim.profile(execute=False):
        x, w = (unset(*shape).requires_grad_() for shape in ((6000, 4000), (4000, 5000)))
        total = (x @ w).sum()
    with cudasim.profile(execute=False) as counts:
        total.backward()
    assert counts.kernels["cublas_gemm"].matrix_flops == 2 * 4000 * (5000 + 6000)
    x, w = (torch.randn(shape).cuda().requires_grad_() for shape in ((6, 4), (4, 5)))
    (x @ w).sum().backward()
    same(x.grad, w.cpu().sum(1).expand(6, 4), 1e-5, 1e-5)
    same(w.grad, x.cpu().sum(0)[:, None].expand(4, 5), 1e-5, 1e-5)


@pytest.mark.simulator
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_a_bias_costs_no_launch(dtype):
    x, w, bias = (torch.randint(-3, 3, shape).to("cuda", dtype) for shape in ((2, 4), (5, 4), (6,)))
    with cudasim.profile() as counts:
        F.linear(x, w, bias[:5])
    assert launches(counts) == {"cublas_gemm": 1}
    for part in (bias[:5], bias[1:]):  # cuBLASLt may have no kernel for the misaligned one
        same(F.linear(x, w, part).float(), (x @ w.t() + part).float())


@pytest.mark.cuda
def test_a_bias_is_added_although_cublaslt_refuses_its_own_algorithm(monkeypatch):
    from nvmath.bindings.cublasLt import cuBLASLtError

    from autograd_gpu._backends.cuda import blas_bias

    def refuse(*arguments):
        raise cuBLASLtError(15)  # CUBLAS_STATUS_NOT_SUPPORTED

    monkeypatch.setattr(blas_bias.lt, "matmul", refuse)
    x = torch.ones(4, 4, device="cuda")
    same(F.linear(x, x, x[0]), np.full((4, 4), 5.0))


@pytest.mark.cuda
def test_streams_do_not_share_a_workspace(monkeypatch):
    from autograd_gpu._backends.cuda import blas

    given, set_workspace = [], blas.cublas.set_workspace
    monkeypatch.setattr(
        blas.cublas, "set_workspace", lambda *args: given.append(args[1]) or set_workspace(*args)
    )
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    for stream in streams:
        with torch.cuda.stream(stream):
            x = torch.ones(4, 4, device="cuda")
            same(x @ x, np.full((4, 4), 4.0))
    assert len(set(given)) == 2


@pytest.mark.simulator
def test_captured_products_take_their_workspace_from_the_graphs_pool():
    import cupy

    x, stream = torch.ones(4, 4, device="cuda"), cupy.cuda.Stream(non_blocking=True)
    torch.cuda.synchronize()
    with own_pool() as pool, stream:
        x @ x
        pool.malloc(1 << 20)
        with cudasim.profile() as counts:
            stream.begin_capture()
            result = F.linear(x @ x, x, x[0])
            graph = stream.end_capture()
        x.fill_(2)
        graph.launch()
        same(result, np.full((4, 4), 130.0))
    assert counts.mallocs == 0


SHARED = [((24, 20), (3, 20, 2)), ((1, 24, 20), (2, 3, 20, 2)), ((3, 2, 20), (1, 20, 24))]


@pytest.mark.parametrize("shapes", SHARED, ids=str)
def test_a_matrix_that_a_batch_shares_gets_one_gradient(device, shapes):
    left, right = (torch.randn(each, device=device).double().requires_grad_() for each in shapes)
    results = left @ right, (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)
    grad, sizes = torch.randn_like(results[1]), []

    def note(primitive, args, compute):
        result = compute(*args)
        sizes.extend(each.numel() for each in tensors_in(result))
        return result

    with switched(interceptors=(note,)):
        grads = torch.autograd.grad(results[0], (left, right), grad)
    assert max(sizes) == 24 * 20
    assert results[0].is_contiguous()
    same(*results)
    for pair in zip(grads, torch.autograd.grad(results[1], (left, right), grad), strict=True):
        same(*pair)


@pytest.mark.simulator
def test_bilinear_holds_no_outer_product_for_few_outputs():
    x, weight = torch.ones(64, 32, device="cuda"), torch.ones(2, 32, 32, device="cuda")
    F.bilinear(x, x, weight)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    F.bilinear(x, x, weight)
    assert torch.cuda.max_memory_allocated() - before < 64 * 32 * 32
