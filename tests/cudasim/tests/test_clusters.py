"""The blocks of a cluster run together, and meet at its barrier."""

import pytest

import cudasim

if not cudasim.is_installed():
    pytest.skip("the simulator is not installed", allow_module_level=True)

import cupy as cp

from cudasim.tests.launch import CudaError, needs

pytestmark = needs(90)

ARRIVE, WAIT = 'asm volatile("barrier.cluster.arrive;");', 'asm volatile("barrier.cluster.wait;");'
SUM_OF_CLUSTER = """
extern "C" __global__ void __cluster_dims__(1, BLOCKS, 1) k(float* y, float* parts, float* x) {
    __shared__ float own;
    const int block = blockIdx.x * gridDim.y + blockIdx.y;
    if (!threadIdx.x) own = x[block];
    __syncthreads();
    if (threadIdx.x == 40) parts[block] = own;
    asm volatile("" ::: "memory");
    BARRIER
    asm volatile("" ::: "memory");
    float sum = own;
    for (int n = 0; n < BLOCKS; ++n) sum += parts[block - blockIdx.y % BLOCKS + n];
    y[block] = sum;
}
"""


def sums(barrier=ARRIVE + WAIT, blocks=4, grid=(3, 8)):
    source = f"#define BLOCKS {blocks}\n#define BARRIER {barrier}\n{SUM_OF_CLUSTER}"
    x = cp.arange(grid[0] * grid[1], dtype="f")
    y, parts = cp.empty_like(x), cp.empty_like(x)
    cp.RawKernel(source, "k")(grid, (64,), (y, parts, x))
    return (y - x).get()


def test_blocks_see_each_others_stores_and_keep_their_own_shared_memory():
    assert sums().tolist() == [16 * (block // 4) + 6 for block in range(24)]


def test_a_barrier_of_the_block_does_not_order_the_cluster():
    with pytest.raises(CudaError, match=r"race on global memory.*another block"):
        sums(barrier="__syncthreads();")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": (3, 6)}, "not whole clusters"),
        ({"blocks": 16, "grid": (1, 16)}, "at most 8"),
        ({"barrier": ""}, "race on global memory"),
        ({"barrier": WAIT}, "not simulated"),
        ({"barrier": f"{ARRIVE} y[block] = 0; {WAIT}"}, "not simulated"),
        ({"barrier": ARRIVE.replace("arrive", "arrive.relaxed") + WAIT}, "not simulated"),
        ({"barrier": f"if (threadIdx.x < 32) {{ {ARRIVE} {WAIT} }} __syncthreads();"}, "different"),
    ],
)
def test_a_misused_cluster_is_reported(options, message):
    with pytest.raises(CudaError, match=message):
        sums(**options)
