// Attention's tile products without tensor cores. `attention.cu` describes the members.
//
// A warp is four rows of eight lanes. A thread has every fourth of the warp's rows, every eighth
// column of the scores, and every eighth pack of the sums.
#include "attention_tiles.cuh"

template <typename T, int D, int ROWS, int STEP>
struct PlainCores {
  using Real = accumulator_t<T>;
  static constexpr int WARP_ROWS = ROWS / WARPS, ROW_LANES = 8, ADJACENT = 1, WIDTH = CHUNK<Real>;
  static constexpr int MY_ROWS = WARP_ROWS / 4, MY_COLUMNS = STEP / 8, MY_FEATURES = D / 8;
  static constexpr int SPACING = PITCH<T, D>;
  static constexpr int EXCHANGE_SPACING = STEP | 8;  // a warp's four rows fall in different banks
  using Scores = Real[MY_ROWS][MY_COLUMNS];
  using Sums = Real[MY_ROWS][MY_FEATURES];

  static __device__ int row(int i) { return warp_id() * WARP_ROWS + lane_id() / 8 + 4 * i; }
  static __device__ int column(int j) { return lane_id() % 8 + 8 * j; }
  static __device__ int feature(int j) { return lane_id() % 8 * WIDTH + 8 * j; }

  static __device__ __forceinline__ Pack<Real, WIDTH> load(const T* address) {
    const auto stored = load_pack<WIDTH>(address);
    Pack<Real, WIDTH> wide;
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) wide[k] = widen(stored[k]);
    return wide;
  }

  template <int>
  struct Held {
    const T* tile;
    __device__ explicit Held(const T* tile) : tile(tile) {}
  };

  template <typename Left>
  static __device__ __forceinline__ void add_scores(Scores& scores, const Left& held,
                                                    const T* tile) {
#pragma unroll 2
    for (int depth = 0; depth < D; depth += WIDTH) {
      Pack<Real, WIDTH> b[MY_COLUMNS];
#pragma unroll
      for (int j = 0; j < MY_COLUMNS; ++j) b[j] = load(tile + column(j) * SPACING + depth);
#pragma unroll
      for (int i = 0; i < MY_ROWS; ++i) {
        const auto a = load(held.tile + row(i) * SPACING + depth);
#pragma unroll
        for (int k = 0; k < WIDTH; ++k)
#pragma unroll
          for (int j = 0; j < MY_COLUMNS; ++j) scores[i][j] = fma(a[k], b[j][k], scores[i][j]);
      }
    }
  }

  static __device__ __forceinline__ void add_weighted(Sums& sums, const Scores& weights,
                                                      const T* tile, Real* exchange) {
    __syncwarp();  // an earlier call may still be reading
#pragma unroll
    for (int i = 0; i < MY_ROWS; ++i)
#pragma unroll
      for (int j = 0; j < MY_COLUMNS; ++j)
        exchange[row(i) * EXCHANGE_SPACING + column(j)] = weights[i][j];
    __syncwarp();
#pragma unroll 1
    for (int depth = 0; depth < STEP; depth += WIDTH) {
      Pack<Real, WIDTH> a[MY_ROWS];
#pragma unroll
      for (int i = 0; i < MY_ROWS; ++i)
        a[i] = load_pack<WIDTH>(exchange + row(i) * EXCHANGE_SPACING + depth);
#pragma unroll
      for (int k = 0; k < WIDTH; ++k)
#pragma unroll
        for (int j = 0; j < MY_FEATURES; j += WIDTH) {
          const auto b = load(tile + (depth + k) * SPACING + feature(j));
#pragma unroll
          for (int i = 0; i < MY_ROWS; ++i)
#pragma unroll
            for (int n = 0; n < WIDTH; ++n) sums[i][j + n] = fma(a[i][k], b[n], sums[i][j + n]);
        }
    }
  }

  template <typename Out>
  static __device__ __forceinline__ void store(Matrix<Out> out, int first_row, const Sums& sums,
                                               T*) {
#pragma unroll
    for (int i = 0; i < MY_ROWS; ++i)
#pragma unroll
      for (int j = 0; j < MY_FEATURES; j += WIDTH) {
        Pack<Out, WIDTH> pack;
#pragma unroll
        for (int n = 0; n < WIDTH; ++n) pack[n] = convert<Out>(sums[i][j + n]);
        if (out.holds(first_row + row(i), feature(j)))
          store_pack(out.at(first_row + row(i), feature(j)), pack);
      }
  }
};
