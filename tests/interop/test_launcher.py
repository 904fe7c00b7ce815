"""The checked launcher, through its public form."""

import cupy
import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda import launcher
from autograd_gpu._backends.cuda.arguments import Struct, converter
from autograd_gpu._backends.cuda.declarations import declared_parameters
from autograd_gpu.kernels import Kernel
from support.checks import raises, same

pytestmark = pytest.mark.cuda

scale = Kernel(
    r"""
    typedef float real;
    // __global__ void scale(int a_decoy_in_a_comment) {
    extern "C" __global__ void scale(real* out, const real* x, real factor, size_t count);
    extern "C" __global__ void __launch_bounds__((2 * 128), 1) scale(
        real *__restrict__ out,       // the result (one for each element), not a sum
        const float* __restrict__ x,  /* read only, and
                                         contiguous */
        const real factor, size_t count) {
      const size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
      if (i < count) out[i] = x ? factor * x[i] : factor;
    }
    """,
    "scale",
)


@pytest.fixture
def x():
    return torch.arange(6.0, device="cuda")


def test_tensors_arrays_and_python_numbers(x):
    out = torch.empty_like(x)
    scale((1,), (32,), (out, x.cupy(), 2, 6))
    same(out, 2 * x)
    scale(2, 3, [out.cupy(), None, 0.5, np.int8(6)])
    same(out, [0.5] * 6)


def test_for_each_covers_a_ragged_count():
    out = torch.zeros(300, device="cuda")
    scale.for_each(257, (out, None, 1, 257))
    assert out.sum().item() == 257


@pytest.mark.parametrize(
    ("change", "kind", "phrase"),
    [
        (lambda a: a[:3], TypeError, "takes 4 arguments ['out', 'x', 'factor', 'count'], got 3"),
        (lambda a: a[0], TypeError, "args must be a tuple"),
        (lambda a: [a[0].double(), *a[1:]], TypeError, "'out': expected an array of float32"),
        (lambda a: [a[0].cpu(), *a[1:]], TypeError, "'out': expected a CUDA tensor"),
        (lambda a: [np.ones(6), *a[1:]], TypeError, "'out': expected a CuPy array, got ndarray"),
        (lambda a: [a[0][::2], *a[1:]], ValueError, "is not contiguous"),
        (lambda a: [a[0].cupy().reshape(2, 3).T, *a[1:]], ValueError, "is not contiguous"),
        (lambda a: [a[0].requires_grad_(), *a[1:]], RuntimeError, "a kernel has no gradient"),
        (lambda a: [*a[:2], a[1][0], 6], TypeError, "'factor': a const float is passed by value"),
        (lambda a: [*a[:2], None, 6], TypeError, "'factor': expected a number"),
        (lambda a: [*a[:2], 1j, 6], TypeError, "'factor': expected a number"),
        (lambda a: [*a[:3], 6.0], TypeError, "'count'"),
        (lambda a: [*a[:3], -1], OverflowError, "'count'"),
    ],
)
def test_bad_arguments(x, change, kind, phrase):
    with raises(phrase, kind):
        scale(1, 32, change([torch.empty_like(x), x, 2.0, 6]))


def test_bad_extents(x):
    args = x, None, 1, 6
    with raises("exceeds"):
        scale((1, 65536), 32, args)
    for grid, block in ((-1, 32), (1, 0), ((1, 1, 1, 1), 32), ((), 32)):
        with raises("one to three sizes", ValueError):
            scale(grid, block, args)


@pytest.mark.simulator
def test_an_empty_grid_launches_nothing(x):
    with cudasim.profile() as counts:
        scale.for_each(0, (x[:0], x[:0], 1, 0))
        scale((4, 0), 32, (x, None, 1, 6))
    assert counts.launches == 0


@pytest.mark.two_gpus
def test_it_runs_on_the_device_of_its_arrays(x):
    out = torch.empty(6, device="cuda:1")
    scale(1, 32, (out, None, 3, 6))
    same(out, [3] * 6)
    assert torch.cuda.current_device() == 0
    with raises("'x': expected an array on cuda:1, got cuda:0", TypeError):
        scale(1, 32, (out, x, 3, 6))


def test_it_runs_on_the_current_stream():
    with cupy.cuda.Stream(non_blocking=True):
        out = torch.zeros(2, device="cuda")
        scale(1, 32, (out, None, 7, 2))
        same(out, [7, 7])


def test_autograd_notices_a_write_but_not_a_read(x):
    weight, other = torch.ones_like(x, requires_grad=True), torch.empty_like(x)
    loss = (weight * x).sum()
    scale(1, 32, (other, x, 2, 6))
    loss.backward(retain_graph=True)
    scale(1, 32, (x, other, 2, 6))
    with raises("modified by an inplace operation"):
        loss.backward()


def test_templates_namespaces_options_and_structs():
    source = """
    #include <cuda_fp16.h>
    struct Line { float slope; int offset; };
    namespace demo {
    template <typename T, int N>
    __global__ void fill(T out[], Line line) {
      for (int i = 0; i < N; ++i) out[i] = T(line.slope * i + line.offset + EXTRA);
    }
    }
    """
    fill = Kernel(source, "demo::fill", options=["-DEXTRA=10"])
    line = np.array([(0.5, 1)], [("slope", np.float32), ("offset", np.int32)])
    out = torch.empty(3, dtype=torch.float16, device="cuda")
    fill[out.dtype, 3](1, 1, (out, line))
    same(out, [11, 11.5, 12])
    with raises("'line': expected a Line", TypeError):
        fill[np.float16, 3](1, 1, (out, 0.5))
    with raises("takes the template arguments ['T', 'N']", TypeError):
        fill(1, 1, (out, line))


def test_dynamic_shared_memory_above_48_kb():
    source = """
    extern "C" __global__ void through_shared(float* out, int last) {
      extern __shared__ float words[];
      words[last] = 5;
      *out = ((volatile float*)words)[last];
    }
    """
    kernel, out = Kernel(source, "through_shared"), torch.zeros(1, device="cuda")
    kernel(1, 1, (out, 15_000), shared_mem=60_004)
    same(out, [5])
    with raises("exceed this GPU's"):
        kernel(1, 1, (out, 0), shared_mem=2**20)


def test_our_own_kernels_check_structs_and_counts():
    kernel = launcher.Kernel("struct Pair { long long a, b; }; __global__ void f(Pair p) {}", "f")
    kernel((1,), (1,), Struct.of("Pair", (1, 2)))
    with raises("'p': expected a Pair, got Triple", TypeError):
        kernel((1,), (1,), Struct.of("Triple", (1, 2, 3)))
    with raises("takes 1 arguments", TypeError):
        kernel((1,), (1,))


@pytest.mark.parametrize(
    ("declared", "dtype"),
    [
        ("unsigned int", "uint32"),
        ("const signed", "int32"),
        ("long long int", "int64"),
        ("long unsigned long", "uint64"),
        ("short unsigned int", "uint16"),
        ("unsigned char", "uint8"),
        ("cuda::std::int64_t", "int64"),
        ("uint8_t", "uint8"),
        ("ptrdiff_t", "int64"),
        ("half", "float16"),
        ("__nv_bfloat16", "bfloat16"),
        ("complex<double>", "complex128"),
        ("bool", "bool"),
    ],
)
def test_spellings(declared, dtype):
    assert converter(declared, 0)(1).dtype.name == dtype


def test_declarations():
    def read(source):
        return declared_parameters(source, "f", (), follow_aliases=True)

    assert read("__global__ void f(void) {}") == []
    source = (
        "#define REAL double\nusing In = const REAL*;\nvoid __global__ f(In x, int* const y) {}"
    )
    x, y = read(source)
    assert (x.c_type, x.is_writable, y.is_writable) == ("const double*", False, True)
    with raises("defines no `__global__ void f(...)`", ValueError):
        read("__global__ void f2(int x) {}")
    with raises("expected a type and a name", ValueError):
        read("__global__ void f(float*, int n) {}")
