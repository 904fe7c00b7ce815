"""The interpreter computes what the hardware computes."""

import pytest

import cudasim

if not cudasim.is_installed():
    pytest.skip("the simulator is not installed", allow_module_level=True)

import cupy as cp
import ml_dtypes
import numpy as np

from cudasim.tests.launch import (
    kernel,
    needs,
    run,
)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_math_library_matches_numpy(rng, dtype):
    x = np.concatenate([rng.normal(size=200) * 3, [1e6, 1e15, 0, np.inf, np.nan]]).astype(dtype)
    names = ["exp", "log", "sin", "tanh", "log1p", "sqrt"]
    body = "".join(
        f"y[{n} * blockDim.x + threadIdx.x] = {f}(x[threadIdx.x]);" for n, f in enumerate(names)
    )
    c_type = "float" if dtype is np.float32 else "double"
    y = cp.empty((len(names), x.size), dtype)
    run(kernel(f"{c_type}* y, const {c_type}* x", body), 1, x.size, y, cp.asarray(x))
    with np.errstate(all="ignore"):
        expected = [getattr(np, name)(x) for name in names]
    np.testing.assert_allclose(y.get(), expected, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("kind", "c_type"), [("i", "int"), ("u", "unsigned")])
def test_packed_dot_products(rng, kind, c_type):
    x = rng.integers(0, 256, 8, np.uint8).view(f"{kind}4")
    names = ["__dp4a", "__dp2a_lo", "__dp2a_hi"]
    body = "".join(f"y[{n}] = {name}(x[0], x[1], {c_type}(5));" for n, name in enumerate(names))
    y = cp.empty(3, x.dtype)
    run(kernel(f"{c_type}* y, const {c_type}* x", body), 1, 1, y, cp.asarray(x))
    halves, (a, b) = x.view(f"{kind}2")[:2], x.view(f"{kind}1").reshape(2, 4).astype(int)
    assert y.tolist() == [a @ b + 5, halves @ b[:2] + 5, halves @ b[2:] + 5]


@pytest.mark.parametrize(
    ("dtype", "c_type"), [(np.float16, "half"), (ml_dtypes.bfloat16, "nv_bfloat16")]
)
def test_narrow_floats_round_to_nearest_even(rng, dtype, c_type):
    x = (rng.normal(size=1024) * 10.0 ** rng.integers(-9, 7, 1024)).astype(np.float32)
    y = cp.empty(1024, np.uint16)
    headers = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>"
    convert = kernel(f"{c_type}* y, float* x", "y[threadIdx.x] = x[threadIdx.x];", headers)
    run(convert, 1, 1024, y, cp.asarray(x))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(y.get(), x.astype(dtype).view(np.uint16))


def test_fast_intrinsics_are_not_exact():
    body = """y[0] = __sinf(x[0]); y[1] = __fdividef(x[1], x[1]); y[2] = __log2f(x[2]);
              asm("tanh.approx.f32 %0, %1;" : "=f"(y[3]) : "f"(x[2]));"""
    x, y = np.array([10000, 2e38, 1.00001], "f"), cp.empty(4, "f")
    run(kernel("float* y, float* x", body), 1, 1, y, cp.asarray(x))
    errors = abs(y.get() / [np.sin(x[0]), 1, np.log2(x[2]), np.tanh(x[2])] - 1)
    assert (errors > 5e-7).all()
    assert (errors[[0, 2, 3]] < 1e-2).all()
    assert y[1] == 0


@needs(80)
def test_tensor_core_tile(rng):
    body = r"""
        __shared__ __align__(16) unsigned short sa[16][16], sb[16][8];
        int l = threadIdx.x;
        unsigned pa = __cvta_generic_to_shared(&sa[l % 16][l / 16 * 8]);
        unsigned pb = __cvta_generic_to_shared(&sb[l % 16][0]);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
            :: "r"(pa), "l"(a + l % 16 * 16 + l / 16 * 8));
        if (l < 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
            :: "r"(pb), "l"(b + l * 8));
        asm volatile("cp.async.commit_group;");
        if (wait) asm volatile("cp.async.wait_group 0;");
        __syncthreads();
        unsigned A[4], B[2];
        float d[4] = {};
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
            : "=r"(A[0]), "=r"(A[1]), "=r"(A[2]), "=r"(A[3]) : "r"(pa));
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
            : "=r"(B[0]), "=r"(B[1]) : "r"(pb));
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
            "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(A[0]), "r"(A[1]), "r"(A[2]), "r"(A[3]), "r"(B[0]), "r"(B[1]));
        for (int r = 0; r < 4; ++r) c[(l / 4 + r / 2 * 8) * 8 + l % 4 * 2 + r % 2] = d[r];
    """
    tile = kernel("float* c, unsigned short* a, unsigned short* b, int wait", body)
    a, b = rng.normal(size=(16, 16)).astype("e"), rng.normal(size=(16, 8)).astype("e")
    c = cp.empty((16, 8), "f")
    run(tile, 1, 32, c, cp.asarray(a), cp.asarray(b), np.int32(1))
    np.testing.assert_allclose(c.get(), a.astype("d") @ b.astype("d"), atol=1e-5)
    run(tile, 1, 32, c, cp.asarray(a), cp.asarray(b), np.int32(0))
    assert np.isnan(c.get()).all()


T = np.arange(128)
SHARED = "__shared__ __align__(16) int s[128]; unsigned p = __cvta_generic_to_shared(s);"
PER_THREAD = {
    "lane masks": (75, 'asm("mov.u32 %0, %%lanemask_gt;" : "=r"(v)); v = __popc(v);', 31 - T % 32),
    "bmsk": (75, 'asm("bmsk.clamp.b32 %0, 2, %1;" : "=r"(v) : "r"(t % 8));', (1 << T % 8) - 1 << 2),
    "fns": (75, "v = __fns(0xaaaaaaaa, 4, t % 4 - 1);", np.array([3, -1, 5, 7])[T % 4]),
    "carry after a subtraction": (
        75,
        'asm("sub.cc.u32 %0, %1, 9; addc.u32 %0, 0, 0;" : "=r"(v) : "r"(t));',
        T >= 9,
    ),
    "match.all": (75, "__match_all_sync(~0u, t / 48, &v);", T // 32 != 1),
    "source outside the mask": (
        75,
        "v = __shfl_sync(0xffffu << (t & 16), 1, 0);",
        np.where(T & 16, -1, 1),
    ),
    "same value from all warps": (
        75,
        "*s = 0; __syncthreads(); if (t % 3) *s = 7; __syncthreads(); v = *s;",
        7,
    ),
    "two __syncwarp() meet": (
        75,
        (
            "if (t & 1) { s[t] = t; __syncwarp(); v = s[t - 1]; }"
            "else { s[t] = -t; __syncwarp(); v = s[t + 1] / (t + 1); }"
        ),
        np.where(T & 1, 1 - T, 1),
    ),
    "partners exit": (
        75,
        (
            "v = t; if (t % 32 >= 8) { if (t % 32 < 24) v = __shfl_xor_sync(0xffffff00, v, 1);"
            "else { atomicAdd(y + t, t); return; } } v = __shfl_xor_sync(~0u, v, 1);"
        ),
        np.where(T % 32 < 8, T ^ 1, T),
    ),
    "aligned dynamic shared": (
        75,
        (
            "__shared__ volatile int one; one = 1; extern __shared__ __align__(128) char d[];"
            "volatile unsigned at = __cvta_generic_to_shared(d); v = at % 128;"
        ),
        0,
    ),
    "canonical NaN": (75, "v = __float_as_int(__fdiv_rn(y[t], y[t]));", 0x7FFFFFFF),
    "cp.async ignores its source": (
        80,
        (
            'y[t] = 5; asm volatile("{ .reg .pred q; setp.ne.b32 q, %2, 0;"'
            '"cp.async.ca.shared.global [%0], [%1], 4, q; }"'
            '"cp.async.wait_all;" :: "r"(p + 4 * t), "l"(y + t), "r"(t & 1) : "memory"); v = s[t];'
        ),
        np.where(T & 1, 0, 5),
    ),
    # 16 products of 1 and 2, added to 1 in rows 0 to 7 and to 2 in the others
    "mma with f16 sums": (
        80,
        (
            'int low; asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 "'
            '"{%0,%1}, {%2,%2,%2,%2}, {%3,%3}, {%2,%3};"'
            ': "=r"(low), "=r"(v) : "r"(0x3c003c00), "r"(0x40004000));'
            "v = v & 0xffff0000 | low & 0xffff;"
        ),
        np.array([33, 34], "e").view("i")[0],
    ),
    "movmatrix": (
        75,
        (
            'asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;"'
            ': "=r"(v) : "r"(t % 32 * 0x20002 + 0x10000));'
        ),
        np.tile(np.arange(64, dtype="h").reshape(8, 8).T.ravel().view("i"), 4),
    ),
    "stmatrix": (
        90,
        (
            'asm volatile("stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%0], {%1};"'
            ':: "r"(p + t / 32 * 128 + t % 8 * 16), "r"(t % 32 * 0x20002 + 0x10000) : "memory");'
            "__syncwarp(); v = s[t];"
        ),
        np.tile(np.arange(64, dtype="h").reshape(8, 8).T.ravel().view("i"), 4),
    ),
    "vector atomic": (
        90,
        "atomicAdd((float2*)y + t / 2, make_float2(1, 2)); __syncthreads(); v = ((float*)y)[t];",
        2 + T % 2 * 2,
    ),
}


@pytest.mark.parametrize(
    ("body", "expected"),
    [pytest.param(*case, id=name, marks=needs(sm)) for name, (sm, *case) in PER_THREAD.items()],
)
def test_value_of_each_thread(body, expected):
    y = cp.zeros(128, "i")
    run(
        kernel("int* y", f"{SHARED} int t = threadIdx.x, v; {body} y[t] = v;"),
        1,
        128,
        y,
        shared_mem=16,
    )
    np.testing.assert_array_equal(y.get(), expected)


def test_printf(capfd):
    run(kernel("long long n", r'printf("%d%% %5.2f %s %lld\n", -1, 1.5f, "of", n);'), 1, 1, 1 << 40)
    assert capfd.readouterr().out == f"-1%  1.50 of {1 << 40}\n"
