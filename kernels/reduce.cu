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

// One load reads ALONG neighbours that belong to one output, or one element each for ACROSS
// neighbouring outputs. At most one of the two exceeds 1, and then the loads must be aligned.
template <typename Reducer, typename In, typename Out, typename Index, int RANK, int ALONG,
          int ACROSS>
__global__ void reduce(Out* __restrict__ out, void* __restrict__ partials,
                       const In* __restrict__ input, Layout<RANK, 1> kept, Layout<RANK, 1> reduced,
                       bool along_x, double divisor) {
  using State = typename Reducer::State;
  const Team team(along_x);
  const long long first_output = team.output * ACROSS;
  const bool active = first_output < kept.count();
  State states[ACROSS];
#pragma unroll
  for (int k = 0; k < ACROSS; ++k) states[k] = Reducer::identity();
  if (active) {
    Index start[1] = {};
    kept.advance(start, Index(first_output));
    const Index count = reduced.count(), step = gridDim.y * team.lanes * ALONG;
    const auto address = [&](Index position) {
      Index offset[1] = {start[0]};
      reduced.advance(offset, position);
      return input + offset[0];
    };
    Index position = (blockIdx.y * team.lanes + team.lane) * ALONG;
    for (; position + ALONG <= count; position += step) {
      const auto pack = load_pack<ALONG * ACROSS>(address(position));
#pragma unroll
      for (int k = 0; k < ALONG * ACROSS; ++k)
        states[k % ACROSS] =
            Reducer::combine(states[k % ACROSS], Reducer::lift(pack[k], position + k % ALONG));
    }
    if constexpr (ALONG > 1)  // one thread has stopped at the ragged end
      for (; position < count; ++position)
        states[0] = Reducer::combine(states[0], Reducer::lift(*address(position), position));
  }
#pragma unroll
  for (int k = 0; k < ACROSS; ++k) {
    if (k) __syncthreads();  // the last round may still be reading
    const State state = team.combine<Reducer>(states[k]);
    if (!active || team.lane) continue;
    if (gridDim.y == 1)
      out[first_output + k] = convert<Out>(Reducer::finish(state, divisor));
    else
      static_cast<State*>(partials)[(first_output + k) * gridDim.y + blockIdx.y] = state;
  }
}

template <typename Reducer, typename Out>
__global__ void reduce_partials(Out* __restrict__ out, const void* __restrict__ partials,
                                long long outputs, int splits, double divisor) {
  const Team team(true);
  auto state = Reducer::identity();
  const auto* states = static_cast<const decltype(state)*>(partials) + team.output * splits;
  if (team.output < outputs)
    for (int split = team.lane; split < splits; split += team.lanes)
      state = Reducer::combine(state, states[split]);
  state = team.combine<Reducer>(state);
  if (team.output < outputs && !team.lane)
    out[team.output] = convert<Out>(Reducer::finish(state, divisor));
}
