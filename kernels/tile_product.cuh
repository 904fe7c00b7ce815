// A block's ROWS x COLUMNS tile of a product of half types, whose operands are gathered from
// anywhere, 16 bytes at a time. Only for Ampere and later.
//
// A step covers DEPTH of the inner dimension. Its operands are made of slabs: 32 lines of 32
// elements, of which each thread fetches one chunk. A slab's lines are rows of the left operand or
// columns of the right one; or, if that IS_ACROSS, the step's rows within 32 of its columns.
#include "async_copies.cuh"
#include "tensor_cores.cuh"

constexpr int THREADS = 128, DEPTH = 32, CHUNK = 8;
constexpr int SLAB_BYTES = THREADS * 16;

extern __shared__ __align__(128) char stages[];

// Where this thread's chunk lies in each slab.
__device__ inline int my_line() { return threadIdx.x / 4; }
__device__ inline int my_element() { return threadIdx.x % 4 * CHUNK; }

// The chunks of a line are permuted, so that the same one of eight lines covers every bank.
__device__ inline unsigned in_slabs(unsigned line, unsigned element) {
  return line * 64 + (element / CHUNK ^ line / 2 % 4) * 16;
}

template <typename T, int ROWS, int COLUMNS, int STAGES, bool IS_ACROSS>
struct TileProduct {
  static constexpr int LEFT_SLABS = ROWS / 32, RIGHT_SLABS = COLUMNS / 32;
  static constexpr int STAGE_BYTES = (LEFT_SLABS + RIGHT_SLABS) * SLAB_BYTES;
  // A warp takes 64 rows, and its share of the columns.
  static constexpr int WARPS_ACROSS = THREADS / 32 / (ROWS / 64);
  static constexpr int DOWN = 4, ACROSS = COLUMNS / WARPS_ACROSS / 16;  // fragments
  static constexpr int MY_ROWS = 2 * DOWN, MY_COLUMNS = 4 * ACROSS;

  float sums[MY_ROWS][MY_COLUMNS] = {};

  static __device__ int warp_row() { return threadIdx.x / 32 / WARPS_ACROSS * 64; }
  static __device__ int warp_column() { return threadIdx.x / 32 % WARPS_ACROSS * 16 * ACROSS; }
  // Where sums[i][j] lies in the tile.
  static __device__ int row(int i) { return warp_row() + threadIdx.x % 32 / 4 + 8 * i; }
  static __device__ int column(int j) {
    return warp_column() + threadIdx.x % 4 * 2 + (j / 2 * 8 + j % 2);
  }

  // Takes a thread's chunks of one step: where each is, and how many of its bytes are not zeros.
  struct Stage {
    unsigned address;

    __device__ void left(int slab, const T* from, int bytes) const {
      start_chunk<false>(address + slab * SLAB_BYTES, from, bytes);
    }
    __device__ void right(int slab, const T* from, int bytes) const {
      start_chunk<true>(address + (LEFT_SLABS + slab) * SLAB_BYTES, from, bytes);
    }
  };

  // Calls fetch(step, stage) ahead of each step, and so for a few past the last, which should give
  // zeros: a branch would keep the copies from mingling with the products. Ends with a barrier.
  template <typename Fetch>
  __device__ __forceinline__ void add(int steps, Fetch fetch) {
    const auto start = [&](unsigned step) {
      fetch(step, Stage{stage_of(step) + in_slabs(my_line(), my_element())});
      asm volatile("cp.async.commit_group;");
    };
#pragma unroll 1
    for (int step = 0; step < STAGES - 1; ++step) start(step);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
      __syncthreads();  // which also frees the stage of the step before
      add_fragments(stage_of(step), 0);
      start(step + STAGES - 1);
      add_fragments(stage_of(step), 16);
    }
    finish_copies();
  }

 private:
  static __device__ unsigned stage_of(unsigned step) {
    return shared_address(stages) + step % STAGES * STAGE_BYTES;
  }

  static __device__ __forceinline__ Fragment right_fragment(unsigned slabs, int n, int depth) {
    const unsigned lane = threadIdx.x % 32;
    if constexpr (IS_ACROSS) {
      const unsigned column = warp_column() + 16 * n + lane / 16 * 8;
      const unsigned line = column / 32 * 32 + lane % 16;
      return load_fragment<true>(slabs + in_slabs(line, column % 32) + in_slabs(depth, 0));
    } else {
      const unsigned line = warp_column() + lane / 16 * 8 + lane % 8;
      return load_fragment<false>(slabs + in_slabs(line, depth + (lane & 8)) + in_slabs(16 * n, 0));
    }
  }

  __device__ __forceinline__ void add_fragments(unsigned stage, int depth) {
    const unsigned lane = threadIdx.x % 32;
    const unsigned mine = stage + in_slabs(warp_row() + lane % 16, depth + lane / 16 * 8);
    Fragment left[DOWN];
#pragma unroll
    for (int m = 0; m < DOWN; ++m) left[m] = load_fragment<false>(mine + in_slabs(16 * m, 0));
#pragma unroll
    for (int n = 0; n < ACROSS; ++n) {
      const Fragment right = right_fragment(stage + LEFT_SLABS * SLAB_BYTES, n, depth);
#pragma unroll
      for (int m = 0; m < DOWN; ++m)
        add_product<T>(sums[2 * m] + 4 * n, sums[2 * m + 1] + 4 * n, left[m], right);
    }
  }
};
