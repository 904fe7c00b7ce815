// Reductions over any dimensions of a strided array, in one launch. Values are combined in a fixed
// order, so runs repeat bit for bit.
//
// A block is (inner lanes, teams, outer lanes): powers of two, and whole warps in all. The lanes of
// a team share its outputs. The caller chooses the three so that a warp lies along memory. With few
// outputs the blocks along the grid's y share them too: each leaves its partial State in memory,
// and the last one to arrive combines those.
#include "layout.cuh"
#include "reducers.cuh"

constexpr int MAX_THREADS = 256, MAX_STAGED = 2048;

template <typename State>
__device__ State from_lane_xor(State state, int bit) {
  unsigned words[(sizeof(State) + 3) / 4] = {};
  memcpy(words, &state, sizeof state);
#pragma unroll
  for (unsigned& word : words) word = __shfl_xor_sync(0xffffffff, word, bit);
  memcpy(&state, words, sizeof state);
  return state;
}

struct Team {
  const int lane = threadIdx.z * blockDim.x + threadIdx.x, lanes = blockDim.z * blockDim.x;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;

  // A barrier: every thread of the block must call it. Lane 0 gets the results.
  template <typename Reducer, int COUNT>
  __device__ void combine(typename Reducer::State (&states)[COUNT]) const {
    // The bits of `thread` in which the lanes of a team differ.
    const int bits = (blockDim.x - 1) | (blockDim.z - 1) * blockDim.y * blockDim.x;
#pragma unroll 1
    for (int bit = 1; bit < 32; bit *= 2) {
      if (!(bits & bit)) continue;
#pragma unroll
      for (auto& state : states) state = Reducer::combine(state, from_lane_xor(state, bit));
    }
    if (bits < 32) return;
    __shared__ typename Reducer::State of_warps[COUNT][MAX_THREADS];
    if (lane && !(thread & bits & 31)) {
#pragma unroll
      for (int k = 0; k < COUNT; ++k) of_warps[k][thread] = states[k];
    }
    __syncthreads();
#pragma unroll 1
    for (int other = 32; !lane && other <= bits; other += 32) {
      if (other & ~bits) continue;
#pragma unroll
      for (int k = 0; k < COUNT; ++k)
        states[k] = Reducer::combine(states[k], of_warps[k][thread + other]);
    }
  }
};

// Takes in every `step`-th load of the elements that start at `input`, from number `load`.
// `reduced` has the strides of the input, and those by which positions are counted.
template <typename Reducer, int ALONG, int ACROSS, typename In, typename Index, int RANK>
__device__ void take_in(typename Reducer::State (&states)[ACROSS], const In* input,
                        const Layout<RANK, 2>& reduced, Index load, Index step) {
  constexpr int WIDTH = ALONG * ACROSS, IN_FLIGHT = WIDTH > 1 ? 4 : 2;
  const auto take = [&](const Pack<In, WIDTH>& pack, Index position) {
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) {
      const auto own = Reducer::lift(pack[k], position + k % ALONG * Index(reduced.stride[1][0]));
      states[k % ACROSS] = Reducer::combine(states[k % ACROSS], own);
    }
  };
  const Index count = reduced.count();
  const Index head = min(count, Index((0 - (unsigned long long)input) / sizeof(In) % ALONG));
  const Index loads = (count - head) / ALONG;
  if constexpr (ALONG > 1)  // the elements before the first aligned one, and after the last pack
#pragma unroll 1
    for (Index odd = load; odd < count - loads * ALONG; odd += step) {
      const Index position = odd < head ? odd : odd + loads * ALONG;
      states[0] = Reducer::combine(states[0], Reducer::lift(input[position], position));
    }
  if (reduced.rank == 1) {
    const Index stride = reduced.stride[0][0];
#pragma unroll 1
    for (; load + (IN_FLIGHT - 1) * step < loads; load += IN_FLIGHT * step) {
      Pack<In, WIDTH> packs[IN_FLIGHT];
#pragma unroll
      for (int k = 0; k < IN_FLIGHT; ++k)
        packs[k] = load_pack<WIDTH>(input + (head + (load + k * step) * ALONG) * stride);
#pragma unroll
      for (int k = 0; k < IN_FLIGHT; ++k) take(packs[k], head + (load + k * step) * ALONG);
    }
  }
#pragma unroll 1
  for (; load < loads; load += step) {
    Index at[2] = {};
    reduced.advance(at, head + load * ALONG);
    take(load_pack<WIDTH>(input + at[0]), at[1]);
  }
}

// Short rows of an odd length start anywhere in a sector, but those of a block, together, are one
// aligned run. This copies it to shared memory, and returns the team's row. A barrier.
template <typename In>
__device__ const In* staged_row(const In* input, long long rows, int length, const Team& team) {
  constexpr int WIDTH = 16 / sizeof(In);
  __shared__ alignas(16) In tile[MAX_STAGED];
  const long long first = (long long)blockIdx.x * blockDim.y;
  const int count = min(rows - first, (long long)blockDim.y) * length,
            whole = count / WIDTH * WIDTH;
  input += first * length;
  for (int at = team.thread * WIDTH; at < whole; at += MAX_THREADS * WIDTH)
    store_pack(tile + at, load_pack<WIDTH>(input + at));
  if (const int at = whole + team.thread; at < count) tile[at] = input[at];
  __syncthreads();
  return tile + threadIdx.y * length;
}

// One load reads ALONG neighbours that belong to one output, or one element each for ACROSS
// neighbouring outputs; at most one of the two exceeds 1. Such loads must be aligned, unless an
// output's elements are one contiguous run. `arrivals` has a zero for each block along x.
template <typename Reducer, typename Real, typename In, typename Out, typename Index, int RANK,
          bool STAGED, int ALONG, int ACROSS>
__global__ void reduce(Out* __restrict__ out, void* partials, unsigned* arrivals,
                       const In* __restrict__ input, Layout<RANK, 1> kept, Layout<RANK, 2> reduced,
                       Real divisor) {
  using State = typename Reducer::State;
  const Team team{};
  const long long first_output = ((long long)blockIdx.x * blockDim.y + threadIdx.y) * ACROSS;
  const bool active = first_output < kept.count();
  State states[ACROSS];
#pragma unroll
  for (State& state : states) state = Reducer::identity();
  const In* own = input;
  Index start[1] = {};
  if constexpr (STAGED)
    own = staged_row(input, kept.count(), reduced.count(), team);
  else
    kept.advance(start, Index(first_output));
  if (active)
    take_in<Reducer, ALONG>(states, own + start[0], reduced,
                            Index(blockIdx.y * team.lanes + team.lane),
                            Index(gridDim.y * team.lanes));
  constexpr int FITTING = sizeof(State) < 16 ? 16 / sizeof(State) : 1;
  constexpr int RUN = ACROSS < FITTING ? ACROSS : FITTING;  // states that one access moves
  const auto partial = [&](int split, int k) {
    const long long block = (long long)blockIdx.x * gridDim.y + split;
    return static_cast<State*>(partials) + (block * ACROSS + k) * blockDim.y + threadIdx.y * RUN;
  };
#pragma unroll 1
  for (bool whole = gridDim.y == 1;; whole = true) {
    team.combine<Reducer>(states);
    if (whole) break;
#pragma unroll
    for (int k = 0; k < ACROSS; k += RUN) {
      Pack<State, RUN> run;
#pragma unroll
      for (int n = 0; n < RUN; ++n) run[n] = states[k + n], states[k + n] = Reducer::identity();
      if (!team.lane) store_global(partial(blockIdx.y, k), run);
    }
    __threadfence();  // the partial is visible before the arrival is
    __syncthreads();
    if (!__syncthreads_or(!team.thread && atomicAdd(arrivals + blockIdx.x, 1) == gridDim.y - 1))
      return;
    __threadfence();
#pragma unroll 1
    for (int split = team.lane; split < gridDim.y; split += team.lanes) {
#pragma unroll
      for (int k = 0; k < ACROSS; k += RUN) {
        const auto run = load_pack<RUN>(partial(split, k));
#pragma unroll
        for (int n = 0; n < RUN; ++n) states[k + n] = Reducer::combine(states[k + n], run[n]);
      }
    }
  }
  if (!active || team.lane) return;
  Pack<Out, ACROSS> results;
#pragma unroll
  for (int k = 0; k < ACROSS; ++k) results[k] = convert<Out>(Reducer::finish(states[k], divisor));
  store_pack(out + first_output, results);
}
