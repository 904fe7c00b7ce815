"""Faulty kernels and launches are caught, and their correct neighbours are not."""

import pytest

import cudasim

if not cudasim.is_installed():
    pytest.skip("the simulator is not installed", allow_module_level=True)

import cupy as cp

from cudasim.tests.launch import (
    CAPABILITY,
    CudaError,
    kernel,
    needs,
    run,
)

BLOCK_SUM = """
    __shared__ float partial[32];
    float v = x[threadIdx.x];
    for (int d = 16; d; d /= 2) v += __shfl_xor_sync(~0u, v, d);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = v;
    BARRIER;
    if (threadIdx.x == 0) { for (int w = 1; w < blockDim.x / 32; ++w) v += partial[w]; *y = v; }
"""


def test_block_reduction():
    x, y = cp.arange(256, dtype="f"), cp.empty(1, "f")
    run(kernel("float* y, float* x", BLOCK_SUM, "#define BARRIER __syncthreads()"), 1, 256, y, x)
    assert y.item() == 255 * 128


def test_missing_barrier_is_reported():
    x, y = cp.arange(256, dtype="f"), cp.empty(1, "f")
    with pytest.raises(CudaError, match="race on shared memory"):
        run(kernel("float* y, float* x", BLOCK_SUM, "#define BARRIER"), 1, 256, y, x)


SWAPS = """
    __shared__ volatile int s[32];
    const int lane = threadIdx.x;
    s[lane] = lane;
    %s;
    x[lane] = s[lane ^ 17];
    %s;
    s[lane] = -1;
"""
HALVES = "__syncwarp(0xffffu << (lane & 16))"


@pytest.mark.parametrize(
    "sync",
    [
        "__syncwarp()",
        "__syncthreads()",
        "if (lane & 1) { x[lane] = 0; __syncwarp(); } else { __syncwarp(); x[lane] = 1; }",
        f"{HALVES}; __syncwarp(0x10001u << lane % 16)",  # by way of a third lane
    ],
)
def test_lanes_may_swap_values_between_barriers(sync):
    x = cp.zeros(32, "i")
    run(kernel("volatile int* x", SWAPS % (sync, "__syncwarp()")), 1, 32, x)
    assert x.tolist() == [lane ^ 17 for lane in range(32)]


@pytest.mark.parametrize(
    "syncs",
    [
        ("", "__syncwarp()"),
        ("__syncwarp()", ""),
        (HALVES, "__syncwarp()"),
        ("x[lane] = __shfl_sync(~0u, lane, 0)", "__syncwarp()"),
    ],
)
def test_missing_barrier_within_a_warp_is_reported(syncs):
    with pytest.raises(CudaError, match=r"a __syncwarp\(\) is missing"):
        run(kernel("volatile int* x", SWAPS % syncs), 1, 32, cp.zeros(32, "i"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x[threadIdx.x + 1] = 0;", "past the end"),
        ("((float4*)(x + 1))[0] = ((float4*)x)[2];", "not aligned"),
        ("__shared__ volatile float s[64]; s[threadIdx.x] = 1;", "shared memory offset"),
        ("__shared__ volatile float s[128], t[128]; s[threadIdx.x + 1] = *t;", "outside its"),
        ("__shared__ volatile float s[128], t[128]; t[threadIdx.x + 1] = *s;", "outside its"),
        (
            "if (threadIdx.x < 40) { *x = 1; __syncthreads(); } else { __syncthreads_or(1); }",
            "different barriers",
        ),
        ("assert(threadIdx.x < 5);", "device-side assert"),
    ],
)
def test_kernel_faults_are_reported(body, message):
    with pytest.raises(CudaError, match=message):
        run(kernel("float* x", body), 1, 128, cp.zeros(128, "f"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "__shared__ int s; if (!threadIdx.x) s = 0; x[threadIdx.x] = atomicAdd(&s, 1);",
            "race on shared memory",
        ),
        ("__shared__ volatile int s; s = threadIdx.x / 32;", "race on shared memory"),
        ("if (threadIdx.x & 1) __syncwarp(); else *x = __shfl_sync(~0u, *x, 0);", "never reach"),
        pytest.param("*x = __vadd2(x[1], x[2]);", "not simulated", marks=needs(90)),
        pytest.param("*x = __vimax_s32_relu(x[1], x[2]);", "not simulated", marks=needs(90)),
    ],
)
def test_doubtful_kernels_do_not_pass(body, message):
    with pytest.raises(CudaError, match=message):
        run(kernel("int* x", body), 1, 128, cp.zeros(128, "i"))


@pytest.mark.parametrize(("grid", "block"), [(4, 32), (1, 128)])
def test_the_first_thread_does_not_run_first(grid, block):
    y = cp.zeros(1, "i")
    run(
        kernel("int* y", "if (!blockIdx.x && !threadIdx.x) atomicExch(y, 0); atomicAdd(y, 1);"),
        grid,
        block,
        y,
    )
    assert y.item() < 128


def test_a_block_may_wait_for_the_one_before():
    y = cp.zeros(1, "i")
    run(kernel("volatile int* y", "while (*y != blockIdx.x); *y = blockIdx.x + 1;"), 4, 1, y)
    assert y.item() == 4


def test_launch_limits():
    x = cp.zeros(1, "f")
    dynamic = kernel(
        "float* x", "extern __shared__ float s[]; s[15000] = 2; __syncthreads(); *x = s[15000];"
    )
    with pytest.raises(CudaError, match="dynamic shared memory"):
        run(dynamic, 1, 1, x, shared_mem=64 << 10)
    dynamic.max_dynamic_shared_size_bytes = 64 << 10
    try:
        run(dynamic, 1, 1, x, shared_mem=64 << 10)
    finally:
        dynamic.max_dynamic_shared_size_bytes = 48 << 10  # CuPy keeps the kernel loaded
    assert x.item() == 2
    with pytest.raises(CudaError, match="out of range"):
        dynamic((1, 65536), (1,), (x,))
    hungry = """float v[120];
                for (int i = 0; i < 120; ++i) v[i] = x[i];
                for (int i = 0; i < 120; ++i) x[i] = v[119 - i];"""
    with pytest.raises(CudaError, match="registers each"):
        run(kernel("volatile float* x", hungry), 1, 1024, cp.zeros(120, "f"))


def test_limits_follow_the_capability():
    limits = cp.cuda.Device().attributes
    expected = {75: (64, 1024), 80: (163, 2048), 90: (227, 2048)}.get(CAPABILITY, (99, 1536))
    assert (
        limits["MaxSharedMemoryPerBlockOptin"] >> 10,
        limits["MaxThreadsPerMultiProcessor"],
    ) == expected
