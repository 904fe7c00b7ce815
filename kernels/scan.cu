// Running reductions along the middle of contiguous (outer, length, inner) arrays.
#include "layout.cuh"
#include "reducers.cuh"

constexpr int MAX_THREADS = 256;

__device__ inline long long start_of(long long line, long long length, long long inner) {
  return line / inner * length * inner + line % inner;
}

// One thread per line. Neighbouring threads read neighbouring elements when inner > 1.
template <typename Reducer, typename In, typename Out>
__global__ void scan_by_threads(Out* __restrict__ out, const In* __restrict__ input,
                                long long lines, long long length, long long inner) {
  for_each_item(lines, [&](long long line) {
    auto state = Reducer::identity();
    long long at = start_of(line, length, inner);
    for (long long position = 0; position < length; ++position, at += inner) {
      state = Reducer::combine(state, Reducer::lift(input[at], position));
      out[at] = convert<Out>(Reducer::finish(state, 1));
    }
  });
}

// A barrier. Returns `carried` combined with the states of all threads up to this one, and adds
// those of the whole block to `carried`.
template <typename Reducer, typename State>
__device__ State scan_block(State state, State& carried) {
  __shared__ State states[MAX_THREADS];
  for (int distance = 1;; distance *= 2) {
    __syncthreads();
    states[threadIdx.x] = state;
    __syncthreads();
    if (distance >= blockDim.x) break;
    if (threadIdx.x >= distance) state = Reducer::combine(states[threadIdx.x - distance], state);
  }
  state = Reducer::combine(carried, state);
  carried = Reducer::combine(carried, states[blockDim.x - 1]);
  return state;
}

// One block per segment of a line: the grid is (lines, segments), with segments <= blockDim.x.
// Several segments take two launches. The first, with a null `out`, writes the total of each.
template <typename Reducer, typename In, typename Out>
__global__ void scan_by_blocks(Out* __restrict__ out, void* __restrict__ totals,
                               const In* __restrict__ input, long long length, long long inner,
                               long long segment) {
  const auto identity = Reducer::identity();
  auto carried = identity;
  auto* total = static_cast<decltype(carried)*>(totals) + (long long)blockIdx.x * gridDim.y;
  if (out && blockIdx.y)
    scan_block<Reducer>(threadIdx.x < blockIdx.y ? total[threadIdx.x] : identity, carried);
  const long long line = start_of(blockIdx.x, length, inner);
  const long long end = min((blockIdx.y + 1) * segment, length);
  for (long long start = blockIdx.y * segment; start < end; start += blockDim.x) {
    const long long position = start + threadIdx.x, at = line + position * inner;
    const auto state = scan_block<Reducer>(
        position < end ? Reducer::lift(input[at], position) : identity, carried);
    if (out && position < end) out[at] = convert<Out>(Reducer::finish(state, 1));
  }
  if (!out && !threadIdx.x) total[blockIdx.y] = carried;
}
