// Reductions over any dimensions of a strided array, in one launch. Values are combined in a fixed
// order, so runs repeat bit for bit.
//
// A block is (inner lanes, teams, outer lanes): powers of two, and whole warps in all. The lanes of
// a team share its outputs. The caller chooses the three so that a warp lies along memory. With few
// outputs the blocks along the grid's y share them too: each leaves its partial State in memory,
// and the last one to arrive combines those.
#include "exchange.cuh"
#include "layout.cuh"
#include "reducers.cuh"

constexpr int MAX_THREADS = 256, MAX_STAGED = 2048;
enum Access { DIRECT, STAGED, SHIFTED };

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

// A thread's pack, which is aligned, comes from one load.
template <int WIDTH>
struct AlignedReader {
  template <typename In>
  __device__ Pack<In, WIDTH> fetch(const In* address) const {
    return load_pack<WIDTH>(address);
  }
  template <typename In>
  __device__ Pack<In, WIDTH> finish(const Pack<In, WIDTH>& fetched, const In*) const {
    return fetched;
  }
};

// A warp lies along a row that may start anywhere. Each thread loads the aligned pack in which its
// own begins, and gets the rest from its neighbour. So the last of a warp has no pack of its own.
template <int WIDTH>
struct ShiftedReader {
  static constexpr int PER_WARP = 31 * WIDTH;
  int before, left;  // the row's elements before the thread's first, and from it on; WIDTH at most

  template <typename In>
  __device__ static int skipped(const In* address) {
    return (unsigned long long)address / sizeof(In) % WIDTH;
  }
  template <typename In>
  __device__ Pack<In, WIDTH> fetch(const In* address) const {
    const int first = -skipped(address);
    if (first >= -before && first + WIDTH <= left) return load_pack<WIDTH>(address + first);
    Pack<In, WIDTH> pack = {};
#pragma unroll
    for (int k = 0; k < WIDTH; ++k)
      if (first + k >= -before && first + k < left) pack[k] = address[first + k];
    return pack;
  }
  template <typename In>
  __device__ Pack<In, WIDTH> finish(const Pack<In, WIDTH>& fetched, const In* address) const {
    return shifted(fetched, skipped(address));
  }
};

// Takes in every `step`-th load of the elements that start at `input`, from number `load`.
// `reduced` has the strides of the input, and those by which positions are counted.
template <typename Reducer, int ALONG, int ACROSS, typename In, typename Index, int RANK,
          typename Reader>
__device__ void take_in(typename Reducer::State (&states)[ACROSS], const In* input, Reader reader,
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
      const auto position = [&](int k) { return head + (load + k * step) * ALONG; };
      Pack<In, WIDTH> packs[IN_FLIGHT];
#pragma unroll
      for (int k = 0; k < IN_FLIGHT; ++k) packs[k] = reader.fetch(input + position(k) * stride);
#pragma unroll
      for (int k = 0; k < IN_FLIGHT; ++k)
        take(reader.finish(packs[k], input + position(k) * stride), position(k));
    }
  }
#pragma unroll 1
  for (; load < loads; load += step) {
    Index at[2] = {};
    reduced.advance(at, head + load * ALONG);
    take(reader.finish(reader.fetch(input + at[0]), input + at[0]), at[1]);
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
// output's elements are one contiguous run, or they are SHIFTED: then a block has 32 teams.
// `arrivals` has a zero for each block along x.
template <typename Reducer, typename Real, typename In, typename Out, typename Index, int RANK,
          Access ACCESS, int ALONG, int ACROSS>
__global__ void reduce(Out* __restrict__ out, void* partials, unsigned* arrivals,
                       const In* __restrict__ input, Layout<RANK, 1> kept, Layout<RANK, 2> reduced,
                       Real divisor) {
  using State = typename Reducer::State;
  const Team team{};
  long long first_output = ((long long)blockIdx.x * blockDim.y + threadIdx.y) * ACROSS;
  int outputs = first_output < kept.count() ? ACROSS : 0;
  State states[ACROSS];
#pragma unroll
  for (State& state : states) state = Reducer::identity();
  const Index load = blockIdx.y * team.lanes + team.lane, step = gridDim.y * team.lanes;
  Index start[1] = {};
  if constexpr (ACCESS == SHIFTED) {
    using Reader = ShiftedReader<ACROSS>;
    const Index columns = kept.size[0], warps = (columns - 1) / Reader::PER_WARP + 1;
    const Index row = blockIdx.x / warps;
    const long long column = (blockIdx.x - row * warps) * Reader::PER_WARP + threadIdx.y * ACROSS;
    const Reader reader{int(min(column, (long long)ACROSS)),
                        int(min((long long)columns - column, (long long)ACROSS))};
    kept.template advance<1>(start, row);
    take_in<Reducer, ALONG>(states, input + start[0] + column, reader, reduced, load, step);
    first_output = row * columns + column;
    outputs = threadIdx.y * ACROSS < Reader::PER_WARP ? reader.left : 0;
  } else {
    const In* own = input;
    if constexpr (ACCESS == STAGED)
      own = staged_row(input, kept.count(), reduced.count(), team);
    else
      kept.advance(start, Index(first_output));
    if (outputs)
      take_in<Reducer, ALONG>(states, own + start[0], AlignedReader<ALONG * ACROSS>{}, reduced,
                              load, step);
  }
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
  if (outputs <= 0 || team.lane) return;
  Pack<Out, ACROSS> results;
#pragma unroll
  for (int k = 0; k < ACROSS; ++k) results[k] = convert<Out>(Reducer::finish(states[k], divisor));
  if (ACCESS != SHIFTED || (outputs == ACROSS && first_output % ACROSS == 0))
    return store_pack(out + first_output, results);
#pragma unroll
  for (int k = 0; k < ACROSS; ++k)
    if (k < outputs) out[first_output + k] = results[k];
}
