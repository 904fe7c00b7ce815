// Tiles of attention's operands in shared memory, and how they get there.
//
// A tile has D columns, with zeros past the matrix's last row and column. Its rows lie an odd
// number of 16-byte chunks apart, so the same chunk of eight neighbouring rows covers every bank.
#include "async_copies.cuh"

constexpr int WARPS = 4, THREADS = 32 * WARPS;
constexpr int STAGES = IS_AMPERE_OR_LATER ? 2 : 1;  // a second buffer only helps cp.async

template <typename T>
constexpr int CHUNK = 16 / sizeof(T);
template <typename T, int D>
constexpr int PITCH = D + CHUNK<T>;

__device__ constexpr int common_power_of_two(int a, int b) { return (a | b) & -(a | b); }

// One head of an operand. Its rows are contiguous, aligned, and made of whole chunks.
template <typename T>
struct Matrix {
  T* data;
  int row_bytes, rows, columns;

  __device__ bool holds(int row, int column) const { return row < rows && column < columns; }
  __device__ T* at(int row, int column) const {
    return (T*)((const char*)(data + column) + (long long)row * row_bytes);
  }
  // The part from an element on.
  __device__ Matrix from(int row, int column) const {
    return {at(row, column), row_bytes, rows - row, columns - column};
  }
};

__device__ inline int lane_id() { return threadIdx.x % 32; }
__device__ inline int warp_id() { return threadIdx.x / 32; }
// For a condition on which the lanes agree. The vote tells the compiler so.
__device__ inline bool for_warp(bool condition) { return __all_sync(0xffffffff, condition); }

// Calls visit(in_tile, in_matrix, is_present) for this thread's chunks of the tile that starts at
// `first_row`, which TEAM threads share. Eight neighbours cover the banks once: they take eight
// chunks of one row, or fewer each of rows that are APART.
template <int ROWS, int COLUMNS, int SPACING, int TEAM, typename T, typename Stored, typename Visit>
__device__ __forceinline__ void for_each_chunk(T* tile, Matrix<Stored> matrix, int first_row,
                                               Visit visit) {
  constexpr int COUNT = common_power_of_two(COLUMNS, CHUNK<T>);
  constexpr int ACROSS = common_power_of_two(COLUMNS / COUNT, 8), DOWN = TEAM / ACROSS;
  constexpr int APART = ACROSS / common_power_of_two(SPACING / COUNT, ACROSS);
  constexpr int TOGETHER = 8 / ACROSS, SPAN = TOGETHER * APART;
  const unsigned turn = threadIdx.x % TEAM / ACROSS, column = threadIdx.x % ACROSS * COUNT;
  const int row =
      TOGETHER == 1 ? turn : turn / SPAN * SPAN + turn % TOGETHER * APART + turn % SPAN / TOGETHER;
  const auto mine = matrix.from(row, column);  // the rest is the same for all threads
  tile += row * SPACING + column;
#pragma unroll
  for (int down = 0; down < ROWS; down += DOWN)
#pragma unroll
    for (int across = 0; across < COLUMNS; across += ACROSS * COUNT)
      if (ROWS % DOWN == 0 || row + down < ROWS)
        visit(tile + down * SPACING + across, mine.at(first_row + down, 0) + across,
              mine.holds(first_row + down, across));
}

template <int ROWS, int COLUMNS, int SPACING, typename T>
__device__ __forceinline__ void start_tile(T* tile, Matrix<const T> matrix, int first_row) {
  const auto copy = [](T* to, const T* from, bool is_present) {
    start_copy<common_power_of_two(COLUMNS, CHUNK<T>)>(to, from, is_present);
  };
  for_each_chunk<ROWS, COLUMNS, SPACING, THREADS>(tile, matrix, first_row, copy);
}

template <int ROWS, int D, typename T>
__device__ __forceinline__ void start_tile(T* tile, Matrix<const T> matrix, int first_row) {
  start_tile<ROWS, D, PITCH<T, D>>(tile, matrix, first_row);
}

// Copies a tile to its rows of `matrix`, with TEAM threads.
template <int ROWS, int D, int TEAM, typename T>
__device__ __forceinline__ void write_tile(const T* tile, Matrix<T> matrix, int first_row) {
  const auto write = [](const T* from, T* to, bool is_present) {
    using Chunk = Pack<unsigned, 4>;
    const Chunk chunk = *reinterpret_cast<const Chunk*>(from);
    if (is_present) *reinterpret_cast<Chunk*>(to) = chunk;
  };
  for_each_chunk<ROWS, D, PITCH<T, D>, TEAM>(tile, matrix, first_row, write);
}

// This lane's part of the dot product of a row of two matrices, which LANES lanes share.
template <int LANES, int D, typename T>
__device__ __forceinline__ accumulator_t<T> part_of_dot(Matrix<const T> a, Matrix<const T> b,
                                                        int row) {
  accumulator_t<T> sum = 0;
#pragma unroll
  for (int first = 0; first < D; first += LANES * CHUNK<T>) {
    const int column = first + lane_id() % LANES * CHUNK<T>;
    const int nearest = min(column, a.columns - CHUNK<T>);  // with no branch, the loads overlap
    const auto x = load_pack<CHUNK<T>>(a.at(row, nearest));
    const auto y = load_pack<CHUNK<T>>(b.at(row, nearest));
    accumulator_t<T> part = 0;
#pragma unroll
    for (int n = 0; n < CHUNK<T>; ++n) part += widen(x[n]) * widen(y[n]);
    sum += column == nearest ? part : 0;
  }
  return sum;
}

// Calls use(step, stage) for each step, while start(step, stage) fetches the tiles of the next.
// The tiles of step 0 must be in stage 0 already. Ends with a barrier.
template <typename Start, typename Use>
__device__ __forceinline__ void for_each_step(int steps, Start start, Use use) {
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    if (STAGES == 2 && step + 1 < steps) start(step + 1, ~step & 1);
    use(step, step & (STAGES - 1));
    if constexpr (STAGES == 1) {
      __syncthreads();
      if (step + 1 < steps) start(step + 1, 0);
    }
    finish_copies();
  }
}
