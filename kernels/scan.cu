// Running sums and products along the middle of contiguous (outer, length, inner) arrays.
#include "layout.cuh"
#include "reducers.cuh"

constexpr int MAX_THREADS = 256;

// One thread per line. Neighbouring threads read neighbouring elements when inner > 1.
template <typename Reducer, typename T>
__global__ void scan_columns(T* __restrict__ out, const T* __restrict__ input, long long lines,
                             long long length, long long inner) {
  for_each_item(lines, [&](long long line) {
    auto state = Reducer::identity();
    long long at = line / inner * length * inner + line % inner;
    for (long long position = 0; position < length; ++position, at += inner) {
      state = Reducer::combine(state, Reducer::lift(input[at], position));
      out[at] = convert<T>(state);
    }
  });
}

// One block per line, for inner == 1. It scans a chunk in shared memory and carries the total on.
template <typename Reducer, typename T>
__global__ void scan_rows(T* __restrict__ out, const T* __restrict__ input, long long length) {
  __shared__ typename Reducer::State states[MAX_THREADS];
  input += blockIdx.x * length, out += blockIdx.x * length;
  auto carried = Reducer::identity();
  for (long long start = 0; start < length; start += blockDim.x) {
    const long long position = start + threadIdx.x;
    auto state = position < length ? Reducer::lift(input[position], position) : Reducer::identity();
    for (int distance = 1;; distance *= 2) {
      __syncthreads();
      states[threadIdx.x] = state;
      __syncthreads();
      if (distance >= blockDim.x) break;
      if (threadIdx.x >= distance) state = Reducer::combine(states[threadIdx.x - distance], state);
    }
    if (position < length) out[position] = convert<T>(Reducer::combine(carried, state));
    carried = Reducer::combine(carried, states[blockDim.x - 1]);
  }
}
