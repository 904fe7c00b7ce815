// Attention's tile products on tensor cores, for half types. `attention.cu` describes the members.
//
// A thread's scores and sums are the accumulators of mma.m16n8k16: of each 16 x 8 piece it has two
// neighbouring columns in two rows that are eight apart. Two such pieces side by side are laid out
// like the instruction's left operand, so weights go from one product to the next in registers.
#include "attention_tiles.cuh"

template <typename T, int D, int ROWS, int STEP>
struct TensorCores {
  static constexpr int WARP_ROWS = ROWS / WARPS, PIECES = WARP_ROWS / 16, ROW_LANES = 4,
                       ADJACENT = 2;
  static constexpr int MY_ROWS = 2 * PIECES, MY_COLUMNS = STEP / 4, MY_FEATURES = D / 4;
  static constexpr int SPACING = PITCH<T, D>;
  using Scores = float[MY_ROWS][MY_COLUMNS];
  using Sums = float[MY_ROWS][MY_FEATURES];
  using Fragment = Pack<unsigned, 4>;  // of 16 x 16 elements

  static __device__ int row(int i) { return warp_id() * WARP_ROWS + lane_id() / 4 + 8 * i; }
  static __device__ int column(int j) { return lane_id() % 4 * 2 + (j / 2 * 8 + j % 2); }

  template <bool TRANSPOSE>
  static __device__ __forceinline__ Fragment load(unsigned address) {
    Fragment x;
    if constexpr (TRANSPOSE)
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                   : "r"(address));
    else
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                   : "r"(address));
    return x;
  }

  static __device__ unsigned offset(int row, int column) {
    return (row * SPACING + column) * sizeof(T);
  }

  // Adds a 16 x 16 product to the four columns at `upper` and at `lower`.
  static __device__ __forceinline__ void multiply(float* upper, float* lower, const Fragment& a,
                                                  const Fragment& b) {
#define MMA(TYPE)                                                              \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE                   \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
      : "+f"(upper[j]), "+f"(upper[j + 1]), "+f"(lower[j]), "+f"(lower[j + 1]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[j]), "r"(b[j + 1]))
#pragma unroll
    for (int j = 0; j < 4; j += 2) {
      if constexpr (is_same<T, float16>)
        MMA("f16");
      else
        MMA("bf16");
    }
#undef MMA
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
      return load<false>(address + offset(16 * piece, 16 * depth));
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
        const Fragment b = load<false>(address + offset(16 * n, 16 * depth));
#pragma unroll
        for (int piece = 0; piece < PIECES; ++piece)
          multiply(scores[2 * piece] + 4 * n, scores[2 * piece + 1] + 4 * n, a[piece], b);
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
        const Fragment b = load<true>(address + offset(16 * depth, 16 * n));
#pragma unroll
        for (int piece = 0; piece < PIECES; ++piece)
          multiply(sums[2 * piece] + 4 * n, sums[2 * piece + 1] + 4 * n, a[piece], b);
      }
    }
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
