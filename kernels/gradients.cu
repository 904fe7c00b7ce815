// The norm, clipping, zeroing and unscaling of many tensors at once, with no atomics.
#include "tensor_table.cuh"

// Replaces each element x of this block's chunk with change(x).
template <typename T, typename Change>
__device__ void change_each(const Chunk<1>& chunk, Change change) {
  T* const values = chunk.start<T>(0);
  chunk.for_each_pack<T>([&](auto model, int index) {
    auto pack = load_like(model, values + index);
#pragma unroll
    for (auto& value : pack.values) value = convert<T>(change(widen(value)));
    store_pack(values + index, pack);
  });
}

template <typename T>
__global__ void clip_by_norm(const __grid_constant__ TensorTable<1> table,
                             const accumulator_t<T>* __restrict__ norm, accumulator_t<T> max_norm) {
  const auto factor = max_norm / (*norm + accumulator_t<T>(1e-6));
  if (factor >= 1) return;  // the usual case late in training, and then no gradient is read
  change_each<T>(table.own_chunk(), [&](auto x) { return x * factor; });
}

template <typename T>
__global__ void clip_by_value(const __grid_constant__ TensorTable<1> table,
                              accumulator_t<T> limit) {
  change_each<T>(table.own_chunk(), [&](auto x) {
    x = x < -limit ? -limit : x;
    return x > limit || limit != limit ? limit : x;
  });
}

template <typename T>
__global__ void zero_each(const __grid_constant__ TensorTable<1> table) {
  change_each<T>(table.own_chunk(), [](auto x) { return decltype(x)(0); });
}

// `finite` starts as true.
template <typename T>
__global__ void unscale(const __grid_constant__ TensorTable<1> table,
                        const float* __restrict__ scale, bool* __restrict__ finite) {
  // In two steps if need be: above 2^126, the inverse would be flushed to zero.
  const float part = *scale > 0x1p126f ? 0.25f : 1, inverse = 1 / (*scale * part);
  bool all_finite = true;
  change_each<T>(table.own_chunk(), [&](auto x) {
    x = x * part * inverse;
    all_finite &= isfinite(x);
    return x;
  });
  if (!all_finite) *finite = false;
}

enum Order { ONE, TWO, INFINITE, OTHER };

template <Order ORDER, typename Real>
__device__ Real accumulate(Real total, Real term) {
  if constexpr (ORDER == INFINITE)
    return term > total || term != term ? term : total;  // NaN wins
  else
    return total + term;
}

// A barrier: every thread of the block, which is whole warps, must call it. Thread 0 gets the
// total.
template <Order ORDER, typename Real>
__device__ Real accumulate_block(Real total) {
  __shared__ Real of_warp[32];
#pragma unroll
  for (int distance = 16; distance; distance /= 2)
    total = accumulate<ORDER>(total, __shfl_xor_sync(0xffffffff, total, distance));
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = total;
  __syncthreads();
  if (threadIdx.x == 0)
    for (int warp = 1; warp < blockDim.x / 32; ++warp)
      total = accumulate<ORDER>(total, of_warp[warp]);
  return total;
}

// Each block writes the sum of |x|^order over its chunk, or the largest |x|.
template <typename T, Order ORDER>
__global__ void norm_of_chunks(const __grid_constant__ TensorTable<1> table,
                               accumulator_t<T>* __restrict__ partials, long long first_partial,
                               accumulator_t<T> order) {
  const auto chunk = table.own_chunk();
  accumulator_t<T> total = 0;
  chunk.template for_each_pack<T>([&](auto model, int index) {
    const auto pack = load_like(model, chunk.template start<T>(0) + index);
#pragma unroll
    for (const T value : pack.values) {
      const auto x = fabs(widen(value));
      total = accumulate<ORDER>(total, ORDER == TWO ? x * x : ORDER == OTHER ? pow(x, order) : x);
    }
  });
  total = accumulate_block<ORDER>(total);
  if (threadIdx.x == 0) partials[first_partial + blockIdx.x] = total;
}

// One block.
template <typename Real, Order ORDER>
__global__ void __launch_bounds__(1024)
    finish_norm(Real* __restrict__ norm, const Real* __restrict__ partials, long long count,
                Real order) {
  Real total = 0;
  for (long long index = threadIdx.x; index < count; index += blockDim.x)
    total = accumulate<ORDER>(total, partials[index]);
  total = accumulate_block<ORDER>(total);
  if (threadIdx.x == 0)
    *norm = ORDER == TWO ? sqrt(total) : ORDER == OTHER ? pow(total, 1 / order) : total;
}
