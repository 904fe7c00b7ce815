"""The stand-in for cuBLAS's GEMM."""

import pytest

import cudasim

if not cudasim.is_installed():
    pytest.skip("the simulator is not installed", allow_module_level=True)

import cupy as cp
import cupy.cublas
import numpy as np
from nvmath.bindings import cublas

from cudasim.tests.launch import (
    kernel,
)

Compute = cublas.ComputeType


@pytest.fixture
def handle():
    created = cublas.create()
    yield created
    cublas.destroy(created)


def gemm(handle, a, b, c, compute):
    """c = a b, for square, column-major float32 matrices."""
    n, scales = len(c), np.array([1, 0], "f")
    one, zero = scales.ctypes.data, scales.ctypes.data + 4
    a, b, c = [(matrix.data.ptr, cp.cuda.runtime.CUDA_R_32F, n) for matrix in (a, b, c)]
    cublas.gemm_ex(handle, 0, 0, n, n, n, one, *a, *b, zero, *c, compute, cublas.GemmAlgo.DEFAULT)


def test_gemm_sums_in_single_precision():
    a = cp.asarray(np.array([[1e8, 1, -1e8]] * 2, "f"))
    assert (a @ cp.ones((3, 2), "f")).get()[0, 0] == 0


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_gemm_scales_and_conjugates(rng, dtype):
    a, b, c = (rng.normal(size=(3, 4, 4)) + 1j * rng.normal(size=(3, 4, 4))).astype(dtype)
    left, right, out = (cp.asarray(np.asfortranarray(each)) for each in (a, b, c))
    cupy.cublas.gemm("H", "T", left, right, out, alpha=2 - 1j, beta=0.5j)
    np.testing.assert_allclose(out.get(), (2 - 1j) * a.conj().T @ b.T + 0.5j * c, rtol=1e-5)


def test_gemm_modes_and_aliasing(handle):
    a, c = cp.full((1, 1), 1 + 2**-12, "f"), cp.empty((1, 1), "f")

    def square(out, compute):
        gemm(handle, a, a, out, compute)
        return out.item()

    assert square(c, Compute.COMPUTE_32F) > 1
    assert square(c, Compute.COMPUTE_32F_FAST_16F) == square(c, Compute.COMPUTE_32F_FAST_16BF) == 1
    cublas.set_math_mode(handle, 3 | 16)  # TF32, and no reductions in reduced precision
    assert square(c, Compute.COMPUTE_32F) == 1
    with pytest.raises(cublas.cuBLASError):
        square(a, Compute.COMPUTE_32F)


def test_graph_replays_kernels_and_cublas(rng, new_stream, handle):
    a, b = cp.asarray(rng.normal(size=(2, 5, 5)).astype("f"))
    c = cp.empty((5, 5), "f")
    stream = new_stream()
    cublas.set_stream(handle, stream.ptr)
    double = kernel("float* x", "x[threadIdx.x] *= 2;")
    with stream:
        stream.begin_capture()
        double((1,), (25,), (a,))
        gemm(handle, b, a, c, Compute.COMPUTE_32F)
        graph = stream.end_capture()
    expected = 4 * a.get() @ b.get()
    with cudasim.profile() as counts:
        graph.launch(stream)
        graph.launch(stream)
    np.testing.assert_allclose(c.get(), expected, rtol=1e-5, atol=1e-5)
    assert (counts.launches, counts.graph_launches, counts.kernels["cublas_gemm"].launches) == (
        0,
        2,
        2,
    )
