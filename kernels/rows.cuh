// Helpers for kernels that work on the rows of contiguous (rows, columns) arrays.
//
// blockDim.x threads share a row. That is one warp, with blockDim.y rows to a block, or several
// warps and a single row. Sums use no atomics, so runs repeat bit for bit.
#include "types.cuh"

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

__device__ inline long long this_row() { return (long long)blockIdx.x * blockDim.y + threadIdx.y; }

// Combines one value from each thread of the row. All of them must call it, and all get the result.
template <typename T, typename Combine>
__device__ T row_combine(T value, Combine combine) {
#pragma unroll
  for (int distance = WARP / 2; distance; distance /= 2)
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  if (blockDim.x == WARP) return value;
  __shared__ T of_warp[WARP];
  __syncthreads();  // an earlier call may still be reading
  if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < blockDim.x / WARP; ++warp) value = combine(value, of_warp[warp]);
  return value;
}

template <typename T>
__device__ T row_sum(T value) {
  return row_combine(value, [](T a, T b) { return a + b; });
}

// Calls visit(column) for the first column of each pack that belongs to this thread.
template <int WIDTH, typename Visit>
__device__ void for_each_column(long long columns, Visit visit) {
  for (long long column = threadIdx.x * WIDTH; column < columns; column += blockDim.x * WIDTH)
    visit(column);
}

template <int WIDTH, typename T>
__device__ Pack<accumulator_t<T>, WIDTH> load_wide(const T* address) {
  const auto stored = load_pack<WIDTH>(address);
  Pack<accumulator_t<T>, WIDTH> wide;
#pragma unroll
  for (int lane = 0; lane < WIDTH; ++lane) wide[lane] = widen(stored[lane]);
  return wide;
}

// Stores value(0), ..., value(WIDTH - 1).
template <int WIDTH, typename T, typename Value>
__device__ void store_each(T* address, Value value) {
  Pack<T, WIDTH> pack;
#pragma unroll
  for (int lane = 0; lane < WIDTH; ++lane) pack[lane] = convert<T>(value(lane));
  store_pack(address, pack);
}

// The sum of term(x) over the elements x of a row.
template <int WIDTH, typename T, typename Term>
__device__ accumulator_t<T> sum_over_row(const T* row, long long columns, Term term) {
  accumulator_t<T> sum = 0;
  for_each_column<WIDTH>(columns, [&](long long column) {
    const auto x = load_wide<WIDTH>(row + column);
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) sum += term(x[lane]);
  });
  return row_sum(sum);
}

// A row's largest element, and the sum of exp(x - largest): together, log-sum-exp without overflow.
template <typename Real>
struct Exponentials {
  Real largest, sum;
};

template <int WIDTH, typename T>
__device__ Exponentials<accumulator_t<T>> exponentials(const T* row, long long columns) {
  using Real = accumulator_t<T>;
  Real largest = -infinity<Real>();
  for_each_column<WIDTH>(columns, [&](long long column) {
    const auto x = load_wide<WIDTH>(row + column);
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) largest = fmax(largest, x[lane]);
  });
  largest = row_combine(largest, [](Real a, Real b) { return fmax(a, b); });
  return {largest, sum_over_row<WIDTH>(row, columns, [&](Real x) { return exp(x - largest); })};
}
