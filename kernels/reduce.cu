// Reductions over any dimensions of a strided array. No atomics, so runs repeat bit for bit.
//
// A block is (lanes, outputs) if `along_x`, else (outputs, lanes): the caller lays x along memory.
// The lanes, a power of two, share one output. With few outputs the blocks along the grid's y
// share it too; each then writes a partial State, and reduce_partials finishes.
#include "layout.cuh"
#include "reducers.cuh"

constexpr int MAX_THREADS = 256;

struct Team {
  int lane, lanes, spacing;  // spacing: between the threads of neighbouring lanes
  long long output;

  __device__ explicit Team(bool along_x)
      : lane(along_x ? threadIdx.x : threadIdx.y),
        lanes(along_x ? blockDim.x : blockDim.y),
        spacing(along_x ? 1 : blockDim.x),
        output(along_x ? (long long)blockIdx.x * blockDim.y + threadIdx.y
                       : (long long)blockIdx.x * blockDim.x + threadIdx.x) {}

  // A barrier: every thread of the block must call it. Lane 0 gets the result.
  template <typename Reducer>
  __device__ typename Reducer::State combine(typename Reducer::State state) const {
    __shared__ typename Reducer::State states[MAX_THREADS];
    const int thread = threadIdx.y * blockDim.x + threadIdx.x;
    for (int half = lanes / 2; half; half /= 2) {
      if (lane >= half && lane < 2 * half) states[thread] = state;
      __syncthreads();
      if (lane < half) state = Reducer::combine(state, states[thread + half * spacing]);
    }
    return state;
  }
};

template <typename Reducer, typename In, typename Out, typename Index, int RANK>
__global__ void reduce(Out* __restrict__ out, void* __restrict__ partials,
                       const In* __restrict__ input, Layout<RANK, 1> kept, Layout<RANK, 1> reduced,
                       bool along_x) {
  const Team team(along_x);
  const long long count = reduced.count();
  const bool active = team.output < kept.count();
  auto state = Reducer::identity();
  if (active) {
    Index start[1] = {};
    kept.advance(start, Index(team.output));
    for (Index position = blockIdx.y * team.lanes + team.lane; position < Index(count);
         position += gridDim.y * team.lanes) {
      Index offset[1] = {start[0]};
      reduced.advance(offset, position);
      state = Reducer::combine(state, Reducer::lift(input[offset[0]], position));
    }
  }
  state = team.combine<Reducer>(state);
  if (!active || team.lane) return;
  if (gridDim.y == 1)
    out[team.output] = convert<Out>(Reducer::finish(state, count));
  else
    static_cast<decltype(state)*>(partials)[team.output * gridDim.y + blockIdx.y] = state;
}

template <typename Reducer, typename Out>
__global__ void reduce_partials(Out* __restrict__ out, const void* __restrict__ partials,
                                long long outputs, int splits, long long count) {
  const Team team(true);
  auto state = Reducer::identity();
  const auto* states = static_cast<const decltype(state)*>(partials) + team.output * splits;
  if (team.output < outputs)
    for (int split = team.lane; split < splits; split += team.lanes)
      state = Reducer::combine(state, states[split]);
  state = team.combine<Reducer>(state);
  if (team.output < outputs && !team.lane)
    out[team.output] = convert<Out>(Reducer::finish(state, count));
}
