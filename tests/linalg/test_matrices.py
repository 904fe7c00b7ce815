"""Solvers and decompositions on matrices that are large, singular or degenerate."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.linalg

import autograd_gpu as torch
import cudasim
from autograd_gpu import linalg
from support.checks import only_our_kernels, raises, same, to_numpy

SPLIT_TWICE = 70  # the CUDA solvers halve a matrix until it has at most 32 columns


def random(*shape, dtype="float64"):
    real, imag = np.random.default_rng(0).normal(size=(2, *shape))
    return real + 1j * imag if dtype == "complex128" else real


def tensor(array, device="cpu", **options):
    return torch.tensor(np.asarray(array) * 1.0, device=device, **options)


@pytest.mark.parametrize(("dtype", "batch"), [("float64", (2,)), ("complex128", ())])
def test_matrices_too_large_for_one_kernel(device, dtype, batch):
    a, b = (
        random(*batch, SPLIT_TWICE, SPLIT_TWICE, dtype=dtype),
        random(SPLIT_TWICE, 2, dtype=dtype),
    )
    positive = a @ a.conj().mT + np.eye(SPLIT_TWICE)
    with only_our_kernels():
        same(linalg.solve(tensor(a, device), tensor(b, device)), np.linalg.solve(a, b))
        same(linalg.det(tensor(a, device)), np.linalg.det(a))
        factor = linalg.cholesky(tensor(positive, device))
        same(factor, np.linalg.cholesky(positive))
        same(tensor(b, device).cholesky_solve(factor), np.linalg.solve(positive, b))


@pytest.mark.parametrize("bad", [-1, 0, np.nan])
@pytest.mark.parametrize("size", [3, 40])
def test_cholesky_says_which_minor_failed(device, size, bad):
    a = np.stack([np.eye(size)] * 2)
    a[1, -2, -2] = a[1, -1, -1] = bad
    factor, info = linalg.cholesky_ex(tensor(a, device))
    assert (info.dtype, info.tolist()) == (torch.int32, [0, size - 1])
    same(factor[0], a[0])
    with raises(f"leading minor of order {size - 1} is not", linalg.LinAlgError):
        linalg.cholesky(tensor(a[1], device))


@pytest.mark.parametrize("upper", [False, True])
def test_only_one_triangle_is_read(device, upper):
    a = random(3, 3, dtype="complex128")
    a = a @ a.conj().T
    unread = np.tri(3, k=-1) if upper else np.tri(3, k=-1).T
    half = tensor(np.where(unread, 99, a), device)
    same(linalg.cholesky(half, upper=upper), np.linalg.cholesky(a, upper=upper))
    same(linalg.eigvalsh(half, "u" if upper else "l"), np.linalg.eigvalsh(a))


def test_a_singular_matrix_is_named(device):
    a = tensor([[np.eye(2), np.eye(2)], [np.ones((2, 2)), np.zeros((2, 2))]], device)
    with raises("(Batch element 2): The diagonal element 2 is zero", linalg.LinAlgError) as caught:
        linalg.inv(a)
    assert type(pickle.loads(pickle.dumps(caught.value))) is linalg.LinAlgError
    same(a.det(), [[1.0, 1], [0, 0]])
    same(a.slogdet().sign, [[1.0, 1], [0, 0]])
    same(a.logdet(), [[0, 0], [-np.inf, -np.inf]])


def test_the_logarithm_of_a_determinant_does_not_overflow(device):
    a = -1e20 * torch.eye(3, device=device)
    same(torch.stack(a.slogdet()), [-1, 60 * np.log(10)], rtol=1e-6)
    assert a.logdet().isnan()


def leibniz_det(a):
    """A polynomial, so its derivatives hold everywhere."""
    rows = list(range(len(a)))
    return sum(
        round(np.linalg.det(np.eye(len(a))[list(order)])) * a[rows, list(order)].prod()
        for order in itertools.permutations(rows)
    )


def derivatives(function, a):
    x = tensor(a, requires_grad=True)
    (first,) = torch.autograd.grad(function(x).real, x, create_graph=True)
    direction = tensor(random(*a.shape, dtype=a.dtype))
    return first, *torch.autograd.grad(first, x, direction, materialize_grads=True)


SINGULAR = {
    "an exact zero pivot": np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]]),
    "a pivot of rounding error": np.arange(1, 10).reshape(3, 3) / 10,
    "every pivot zero": np.eye(4, k=1),
    "rank one": np.outer([1.0, 2, 3], [1, -1, 2]),
    "complex": random(3, 2, dtype="complex128") @ random(2, 3, dtype="complex128"),
    "zero": np.zeros((2, 2)),
}


@pytest.mark.parametrize("kind", SINGULAR)
def test_derivatives_of_a_singular_determinant(kind):
    expected = derivatives(leibniz_det, SINGULAR[kind])
    for got, want in zip(derivatives(torch.det, SINGULAR[kind]), expected, strict=True):
        same(got, want)


def test_a_singular_determinant_in_a_batch(device):
    a = tensor([[[1, 2], [2, 4]], [[1, 2], [3, 4]]], device, requires_grad=True)
    a.det().sum().backward()
    same(a.grad, [[[4.0, -2], [-2, 1]], [[4, -3], [-2, 1]]])
    zero = tensor([[0]], device, requires_grad=True)
    same(torch.autograd.grad(zero.det(), zero)[0], [[1.0]])


@pytest.mark.parametrize(
    "function",
    [
        linalg.eigvalsh,
        linalg.svdvals,
        lambda a: linalg.eigh(a).eigenvalues,
        lambda a: linalg.svd(a).S,
        lambda a: -linalg.pinv(a).trace(),
    ],
)
def test_repeated_values_have_a_finite_gradient(function):
    a = tensor(np.eye(3), requires_grad=True)
    function(a).sum().backward()
    same(a.grad, np.eye(3))


def test_tolerances_of_the_pseudo_inverse(device):
    a = tensor([np.diag([4, 1, 1e-17])] * 2, device)

    def inverted(*args, **options):
        return (
            to_numpy(linalg.pinv(a, *args, **options))
            .diagonal(0, 1, 2)
            .astype(bool)
            .sum(1)
            .tolist()
        )

    assert inverted() == [2, 2]
    assert inverted(0.5) == inverted(rtol=0.5) == inverted(atol=2) == [1, 1]
    assert inverted(atol=1e-20) == inverted(rtol=0) == [3, 3]
    assert inverted(rtol=tensor([0.5, 0.1], device)) == [1, 2]
    with raises("either rcond, or atol and rtol", TypeError):
        linalg.pinv(a, 0.5, atol=1)


def test_modes_of_qr(device):
    a = tensor(random(3, 2), device, requires_grad=True)
    Q, R = linalg.qr(a, "complete")
    same(Q @ R, a)
    same(Q @ Q.T, np.eye(3))
    only = linalg.qr(a, "r")
    assert only.Q.shape == (0,)
    same(only.R, R[:2])
    with raises("not differentiable when mode='complete' and nrows > ncols"):
        R.sum().backward()


def test_svd_takes_no_driver():
    with raises("driver='gesvd' is not supported", NotImplementedError):
        linalg.svd(torch.eye(2), driver="gesvd")


def test_matrix_exp_scales_each_matrix_by_itself(device):
    a = np.array([[[0, 300], [-300, 0]], [[1e-3, 2e-3], [0, 0]], [[np.nan, 0], [0, 0]]])
    result = tensor(a, device).matrix_exp()
    same(result[:2], scipy.linalg.expm(a[:2]))
    assert result[2].isnan().any()


def test_matrix_exp_computes_half_precision_in_float32():
    a = tensor(random(3, 3), dtype=torch.float16)
    same(a.matrix_exp(), scipy.linalg.expm(to_numpy(a)), rtol=1e-3)


@pytest.mark.parametrize(
    "function", [linalg.inv, linalg.pinv, linalg.matrix_exp, lambda a: torch.cdist(a.tile(9, 1), a)]
)
def test_autocast_costs_no_precision(device, function):
    a = tensor(random(3, 3), device, dtype=torch.float32)
    with torch.autocast(device):
        result = function(a)
    assert result.dtype is torch.float32
    same(result, function(a))


@pytest.mark.simulator
def test_unchecked_solvers_never_wait():
    a = (2 * torch.eye(3, dtype=torch.float64, device="cuda")).requires_grad_()
    with cudasim.profile() as counts:
        factor = linalg.cholesky_ex(a).L
        loss = (
            a.cholesky_solve(factor) + linalg.solve_triangular(factor, a, upper=False) + a.logdet()
        )
        loss.sum().backward()
    assert (counts.host_syncs, counts.device_to_host_bytes) == (0, 0)


@pytest.mark.cuda
def test_a_factorization_can_be_captured():
    import cupy

    a = tensor(4 * np.eye(40), "cuda")
    linalg.cholesky_ex(a)  # loads the kernels and cuBLAS
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        factor = linalg.cholesky_ex(a).L
        graph = stream.end_capture()
        a.mul_(4)
        graph.launch()
        same(factor, 4 * np.eye(40))


@pytest.mark.cuda
def test_a_missing_cusolver_is_explained(monkeypatch):
    def missing(*args):
        raise ImportError("libcusolver.so: cannot open shared object file")

    monkeypatch.setattr("cupy.linalg.eigh", missing)
    with pytest.raises(RuntimeError, match=r"cuSOLVER did not load .*`pip install"):
        linalg.eigh(torch.eye(2, device="cuda"))


@pytest.mark.parametrize("function", [torch.linalg.svd, torch.linalg.svdvals])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_svd_refuses_non_finite_input_without_relying_on_the_solver(device, function, bad):
    matrices = torch.tensor([[[1.0, 0], [0, 1]], [[1, bad], [0, 1]]], device=device)
    with raises("it holds an infinity or NaN", torch.linalg.LinAlgError):
        function(matrices)
