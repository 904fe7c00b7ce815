"""Races on global memory, between the threads of one launch."""

from contextlib import nullcontext

import pytest

import cudasim

if not cudasim.is_installed():
    pytest.skip("the simulator is not installed", allow_module_level=True)

import cupy as cp

from cudasim.tests.launch import CudaError, kernel, run

PRELUDE = """
#define ME (blockIdx.x * blockDim.x + threadIdx.x)
#define APART asm volatile("" ::: "memory");
"""


def launch(body, blocks=2, threads=64):
    x, y = cp.zeros(256, "i"), cp.zeros(256, "i")
    run(kernel("int* x, int* y", body, PRELUDE), blocks, threads, x, y)
    return y.get()


def expecting(message):
    return pytest.raises(CudaError, match=message) if message else nullcontext()


@pytest.mark.parametrize(
    "order",
    ["x[ME] = 1; APART {1} y[ME] = x[ME ^ {0}];", "y[ME] = x[ME ^ {0}]; APART {1} x[ME] = 1;"],
)
@pytest.mark.parametrize(
    ("distance", "barrier", "message"),
    [
        (0, "", None),
        (1, "", "another lane"),
        (1, "__syncwarp();", None),
        (32, "__syncwarp();", "another warp"),
        (32, "__syncthreads();", None),
        (64, "__syncthreads();", "another block"),
        (64, "__threadfence(); __syncthreads();", "another block"),
    ],
)
def test_a_write_and_a_read_need_a_barrier_that_both_pass(order, distance, barrier, message):
    with expecting(message):
        launch(order.format(distance, barrier))


@pytest.mark.parametrize("block", range(3))
@pytest.mark.parametrize(
    "body",
    [
        "if (ME == {}) *x = 5; __syncthreads(); atomicAdd(x, 1);",
        "atomicAdd(x, 1); __syncthreads(); if (ME == {}) *y = *x;",
        "*x = 1; __syncthreads(); if (ME == {}) *x = 2;",
    ],
)
def test_a_blocks_own_access_does_not_hide_those_of_others(body, block):
    with expecting("another block"):
        launch(body.format(64 * block), blocks=3)


@pytest.mark.parametrize("writer", [0, 31, 32, 63, 64, 127])
def test_a_write_by_any_of_many_readers_is_a_race(writer):
    with expecting("race on global memory"):
        launch(f"y[ME] = *x; APART if (ME == {writer}) *x = 1;")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("*x = 7;", None),
        ("*x = ME;", "written by another lane"),
        ("*(volatile int*)x = ME;", None),
        ("atomicAdd(x, 1);", None),
        ("atomicAdd(x, 1); if (!ME) *y = *x;", "race on global memory"),
        ("((char*)x)[ME] = ME;", None),
        ("if (ME == 64) *(int4*)x = {1, 1, 1, 1}; if (!ME) ((char*)x)[16] = 2;", None),
        ("if (ME == 64) *(int4*)x = {1, 1, 1, 1}; if (!ME) ((char*)x)[15] = 2;", "another block"),
        ("if (!ME) *(int4*)x = {1, 1, 1, 1}; if (ME == 64) ((char*)x)[15] = 2;", "another block"),
        ("y[ME] = __ldg(x + ME); APART x[ME] = 1;", None),
        ("x[ME] = 1; __syncthreads(); y[ME] = __ldg(x + (ME ^ 1));", "read-only cache"),
    ],
)
def test_which_accesses_to_one_place_race(body, message):
    with expecting(message):
        launch(body)


LAST_BLOCK_ADDS = """
    if (threadIdx.x == 40) x[1 + blockIdx.x] = blockIdx.x;
    APART {release}
    if (!__syncthreads_or(!threadIdx.x && atomicAdd(x, 1) == gridDim.x - 1)) return;
    {acquire} APART
    if (threadIdx.x < gridDim.x) atomicAdd(y, x[1 + threadIdx.x]);
"""


@pytest.mark.parametrize(
    ("release", "acquire", "is_ordered"),
    [
        ("__threadfence(); __syncthreads();", "__threadfence();", True),
        ("__syncthreads(); if (!threadIdx.x) __threadfence();", "__threadfence();", True),
        ("__syncthreads();", "__threadfence();", False),
        ("__threadfence();", "__threadfence();", False),
        ("__threadfence_block(); __syncthreads();", "__threadfence();", False),
        ("if (!threadIdx.x) __threadfence(); __syncthreads();", "__threadfence();", False),
        ("__threadfence(); __syncthreads();", "", False),
    ],
)
def test_the_last_block_sees_only_what_was_fenced_on_both_sides(release, acquire, is_ordered):
    with expecting(None if is_ordered else "written by another block"):
        assert launch(LAST_BLOCK_ADDS.format(release=release, acquire=acquire), blocks=5)[0] == 10


@pytest.mark.parametrize(
    ("store", "load", "is_ordered"),
    [("release", "acquire", True), ("relaxed", "acquire", False), ("release", "relaxed", False)],
)
def test_order_passes_along_a_chain_of_blocks(store, load, is_ordered):
    body = f"""
        if (!ME) x[100] = 5;
        for (int seen = !ME; !seen;)
            asm volatile("ld.{load}.gpu.b32 %0, [%1];" : "=r"(seen) : "l"(x + ME) : "memory");
        if (ME == 3) *y = x[100];
        asm volatile("st.{store}.gpu.b32 [%0], %1;" :: "l"(x + ME + 1), "r"(1) : "memory");
    """
    with expecting(None if is_ordered else "written by another block"):
        assert launch(body, blocks=4, threads=1)[0] == 5
