// Attention's tile products on tensor cores, for half types. `attention.cu` describes the members.
//
// A thread's scores and sums are the pieces of `tensor_cores.cuh`. Two of them side by side are
// laid out like a left operand, so weights go from one product to the next in registers.
#include "attention_tiles.cuh"
#include "tensor_cores.cuh"

template <typename T, int D, int ROWS, int STEP>
struct TensorCores {
  static constexpr int WARP_ROWS = ROWS / WARPS, PIECES = WARP_ROWS / 16, ROW_LANES = 4,
                       ADJACENT = 2;
  static constexpr int MY_ROWS = 2 * PIECES, MY_COLUMNS = STEP / 4, MY_FEATURES = D / 4;
  static constexpr int SPACING = PITCH<T, D>;
  using Scores = float[MY_ROWS][MY_COLUMNS];
  using Sums = float[MY_ROWS][MY_FEATURES];

  static __device__ int row(int i) { return warp_id() * WARP_ROWS + lane_id() / 4 + 8 * i; }
  static __device__ int column(int j) { return lane_id() % 4 * 2 + (j / 2 * 8 + j % 2); }

  static __device__ unsigned offset(int row, int column) {
    return (row * SPACING + column) * sizeof(T);
  }

  // It stays in registers if that takes no more than REGISTERS of them.
  template <int REGISTERS>
  struct Held {
    static constexpr bool IS_RESIDENT = PIECES * D / 4 <= REGISTERS;
    unsigned address;
    Fragment resident[PIECES][D / 16];

    __device__ __forceinline__ explicit Held(const T* tile)
        : address(shared_address(tile) +
                  offset(warp_id() * WARP_ROWS + lane_id() % 16, lane_id() / 16 * 8)) {
      if constexpr (IS_RESIDENT)
#pragma unroll
        for (int at = 0; at < PIECES * D / 16; ++at)
          resident[at % PIECES][at / PIECES] = fetch(at % PIECES, at / PIECES);
    }
    __device__ __forceinline__ Fragment fetch(int piece, int depth) const {
      return load_fragment<false>(address + offset(16 * piece, 16 * depth));
    }
    __device__ __forceinline__ Fragment get(int piece, int depth) const {
      return IS_RESIDENT ? resident[piece][depth] : fetch(piece, depth);
    }
  };

  template <typename Left>
  static __device__ __forceinline__ void add_scores(Scores& scores, const Left& held,
                                                    const T* tile) {
    const unsigned address =
        shared_address(tile) + offset(lane_id() / 16 * 8 + lane_id() % 8, lane_id() & 8);
#pragma unroll
    for (int depth = 0; depth < D / 16; ++depth) {
      Fragment a[PIECES];
#pragma unroll
      for (int piece = 0; piece < PIECES; ++piece) a[piece] = held.get(piece, depth);
#pragma unroll
      for (int n = 0; n < STEP / 16; ++n) {
        const Fragment b = load_fragment<false>(address + offset(16 * n, 16 * depth));
#pragma unroll
        for (int piece = 0; piece < PIECES; ++piece)
          add_product<T>(scores[2 * piece] + 4 * n, scores[2 * piece + 1] + 4 * n, a[piece], b);
      }
    }
  }

  static __device__ __forceinline__ void add_weighted(Sums& sums, const Scores& weights,
                                                      const T* tile, float*) {
    const unsigned address = shared_address(tile) + offset(lane_id() % 16, lane_id() / 16 * 8);
#pragma unroll
    for (int depth = 0; depth < STEP / 16; ++depth) {
      Fragment a[PIECES];
#pragma unroll
      for (int piece = 0; piece < PIECES; ++piece)
#pragma unroll
        for (int part = 0; part < 4; ++part) {
          const float* pair = weights[2 * piece + part % 2] + 4 * depth + part / 2 * 2;
          a[piece][part] = rounded_pair<T>(pair[0], pair[1]);
        }
#pragma unroll
      for (int n = 0; n < D / 16; ++n) {
        const Fragment b = load_fragment<true>(address + offset(16 * depth, 16 * n));
#pragma unroll
        for (int piece = 0; piece < PIECES; ++piece)
          add_product<T>(sums[2 * piece] + 4 * n, sums[2 * piece + 1] + 4 * n, a[piece], b);
      }
    }
  }

  static __device__ __forceinline__ void store(Matrix<float> out, int first_row, const Sums& sums,
                                               T*) {
#pragma unroll
    for (int i = 0; i < MY_ROWS; ++i)
#pragma unroll
      for (int j = 0; j < MY_FEATURES; j += 2)
        if (out.holds(first_row + row(i), column(j)))
          store_pack(out.at(first_row + row(i), column(j)),
                     Pack<float, 2>{sums[i][j], sums[i][j + 1]});
  }

  // The detour through shared memory turns 4-byte stores into 16-byte ones.
  static __device__ __forceinline__ void store(Matrix<T> out, int first_row, const Sums& sums,
                                               T* spare) {
#pragma unroll
    for (int i = 0; i < MY_ROWS; ++i)
#pragma unroll
      for (int j = 0; j < MY_FEATURES; j += 2)
        *reinterpret_cast<unsigned*>(spare + row(i) * SPACING + column(j)) =
            rounded_pair<T>(sums[i][j], sums[i][j + 1]);
    __syncwarp();
    const int own = warp_id() * WARP_ROWS;
    write_tile<WARP_ROWS, D, 32>(spare + own * SPACING, out, first_row + own);
  }
};
