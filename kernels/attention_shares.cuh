// The gradient of the queries, summed from the shares of the blocks that hold keys. Tensor cores
// only. The shares of a step are added atomically, in the order in which they lie in registers:
// whatever the width of an atomic, a warp then adds to one run of memory.
#include "atomics.cuh"
#include "attention_mma.cuh"

// The STEP x D sums of one step. A thread has its part of PIECES pieces of 16 x 16.
template <int D, int STEP>
struct QuerySums {
  static constexpr int ACROSS = D / 16, PIECES = STEP / 16 * ACROSS / WARPS;
  static constexpr int COUNT = 8 * PIECES, WIDTH = ADDS_VECTORS ? 4 : 1;
  static_assert(WARPS % ACROSS == 0, "a warp keeps to 16 features");
  float values[COUNT];  // of each piece: four columns of one row, then of the row eight below

  static __device__ int first_query(int piece) {
    return 16 * (warp_id() / ACROSS * PIECES + piece);
  }
  static __device__ int first_feature() { return 16 * (warp_id() % ACROSS); }
  static __device__ int query(int n) { return first_query(n / 8) + lane_id() / 4 + n / 4 % 2 * 8; }
  static __device__ int feature(int n) {
    return first_feature() + lane_id() % 4 * 2 + n / 2 % 2 * 8 + n % 2;
  }

  // Where values[n] and the WIDTH - 1 after it lie, among the sums of all steps.
  static __device__ long long place(long long step, int n) {
    return step * STEP * D + n * THREADS + threadIdx.x * WIDTH;
  }
};

// The gradients of a step's scores, with a row for each key, in shared memory.
template <typename T, int D, int ROWS, int STEP>
struct alignas(16) Slopes {
  using Cores = TensorCores<T, D, ROWS, STEP>;
  using Sums = QuerySums<D, STEP>;
  static constexpr int SPACING = PITCH<T, STEP>;
  T entries[ROWS * SPACING];

  // Rows past the block's `keys` may hold anything, so they become zeros.
  __device__ __forceinline__ void set(const typename Cores::Scores& slopes, int keys) {
#pragma unroll
    for (int i = 0; i < Cores::MY_ROWS; ++i)
#pragma unroll
      for (int j = 0; j < Cores::MY_COLUMNS; j += 2)
        *reinterpret_cast<unsigned*>(entries + Cores::row(i) * SPACING + Cores::column(j)) =
            Cores::row(i) < keys ? rounded_pair<T>(slopes[i][j], slopes[i][j + 1]) : 0;
  }

  // Adds slopes^T key to the sums of `step`. Only the warps with one of the first `keys` rows need
  // have set theirs, and a barrier must come in between.
  __device__ __forceinline__ void share(float* all_sums, long long step, const T* key,
                                        int keys) const {
    const int lane = lane_id();
    const unsigned left = shared_address(entries + (lane / 16 * 8 + lane % 8) * SPACING +
                                         Sums::first_query(0) + (lane & 8));
    const unsigned right =
        shared_address(key) + Cores::offset(lane % 16, Sums::first_feature() + lane / 16 * 8);
    Sums sums = {};
#pragma unroll
    for (int row = 0; row < ROWS; row += 16) {
      if (row % Cores::WARP_ROWS == 0 && for_warp(row >= keys)) break;
      const auto b = load_fragment<true>(right + Cores::offset(row, 0));
#pragma unroll
      for (int piece = 0; piece < Sums::PIECES; ++piece) {
        const auto a = load_fragment<true>(left + (row * SPACING + 16 * piece) * sizeof(T));
        add_product<T>(sums.values + 8 * piece, sums.values + 8 * piece + 4, a, b);
      }
    }
#pragma unroll
    for (int n = 0; n < Sums::COUNT; n += Sums::WIDTH) {
      Pack<float, Sums::WIDTH> terms;
#pragma unroll
      for (int k = 0; k < Sums::WIDTH; ++k) terms[k] = sums.values[n + k];
      add_atomically(all_sums + Sums::place(step, n), terms);
    }
  }
};
