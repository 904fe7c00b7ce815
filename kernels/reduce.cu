// Reductions over any dimensions of a strided array, in one launch. Values are combined in a fixed
// order, so runs repeat bit for bit.
//
// A block is (inner lanes, teams, outer lanes): powers of two, and whole warps in all. The lanes of
// a team share its outputs. The caller chooses the three so that a warp lies along memory. With few
// outputs the blocks along the grid's y share them too: each leaves its partial State in memory,
// and the last one to arrive combines those. TILED teams may have few lanes, so
// there the last of each group does so first.
#include "reduce_tiles.cuh"

enum Access { DIRECT, TILED, SHIFTED };
constexpr int PARTIALS_PER_LANE = 16;  // in a group

template <typename State>
__device__ State from_lane_xor(State state, int bit, unsigned members = ALL_LANES) {
  return shuffled(state, [&](unsigned word) { return __shfl_xor_sync(members, word, bit); });
}

// Stores the packs of two neighbouring teams, which swap pieces so that each store fills sectors.
template <typename Out, int COUNT>
__device__ void store_in_pairs(Out* out, const Pack<Out, COUNT>& pack, unsigned members) {
  constexpr int PIECES = sizeof pack / 16;
  const auto pieces = same_bits<Pack<Pack<unsigned, 4>, PIECES>>(pack);
  const bool is_second = threadIdx.y % 2;
  unsigned* const words = reinterpret_cast<unsigned*>(out) + 4 * is_second;
#pragma unroll
  for (int k = 0; k < PIECES; k += 2) {
    auto low = pieces[k], high = pieces[k + 1];
    const auto received = from_lane_xor(is_second ? low : high, 1, members);
    if (is_second)
      low = received;
    else
      high = received;
    store_global(words + 4 * k, low), store_global(words + 4 * (PIECES + k), high);
  }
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
template <typename In, int WIDTH>
struct AlignedReader {
  using Loaded = Stored<In, WIDTH>;
  const In* first;

  template <typename Index>
  __device__ Loaded fetch(Index at) const {
    return *reinterpret_cast<const Loaded*>(first + at);
  }
  template <typename Index>
  __device__ Loaded finish(const Loaded& fetched, Index) const {
    return fetched;
  }
};

// A warp lies along a row that may start anywhere. Each thread loads the aligned pack in which its
// own begins, and gets the rest from its neighbour. So the last of a warp has no pack of its own.
template <typename In, int WIDTH, typename Index>
struct ShiftedReader {
  using Loaded = Stored<In, WIDTH>;
  Packs<In, WIDTH, Index> packs;
  Index first;
  bool is_needed;

  __device__ Loaded fetch(Index at) const {
    return is_needed ? packs.load((first + at) & ~Index(WIDTH - 1)) : Loaded{};
  }
  __device__ Loaded finish(const Loaded& fetched, Index at) const {
    return spliced<In>(fetched, from_next_thread(fetched), (first + at) & (WIDTH - 1));
  }
};

// Takes in every `step`-th load of the reader's elements, from number `load`.
// `reduced` has the strides of the input, and those by which positions are counted.
template <typename Reducer, typename In, int ALONG, int ACROSS, typename Index, int RANK,
          typename Reader, typename Real>
__device__ void take_in(typename Reducer::State (&states)[ACROSS], Reader reader,
                        const Layout<RANK, 2>& reduced, Index load, Index step, Real divisor) {
  using Loaded = typename Reader::Loaded;
  constexpr int IN_FLIGHT = ALONG * ACROSS > 1 ? 4 : 2;
  const auto take = [&](const auto& packs, Index first) {
    constexpr int COUNT = sizeof packs / sizeof(Loaded) * ALONG;
    const auto position = [&](unsigned k) {
      return first + k / ALONG * step * ALONG + k % ALONG * Index(reduced.stride[1][0]);
    };
#pragma unroll
    for (int output = 0; output < ACROSS; ++output) {
      In batch[COUNT];
#pragma unroll
      for (int k = 0; k < COUNT; ++k) batch[k] = packs[k / ALONG][k % ALONG + output];
      absorb<Reducer>(states[output], batch, position, divisor);
    }
  };
  const Index count = reduced.count();
  Index head = 0, loads = count;
  if constexpr (ALONG > 1) {  // the elements before the first aligned one, and after the last pack
    head = min(count, Index((0 - (unsigned long long)reader.first) / sizeof(In) % ALONG));
    loads = (count - head) / ALONG;
#pragma unroll 1
    for (Index odd = load; odd < count - loads * ALONG; odd += step) {
      const Index position = odd < head ? odd : odd + loads * ALONG;
      const In element[] = {reader.first[position]};
      absorb<Reducer>(states[0], element, [&](unsigned) { return position; }, divisor);
    }
  }
  if (reduced.rank == 1) {
    const Index stride = reduced.stride[0][0];
#pragma unroll 1
    for (; load + (IN_FLIGHT - 1) * step < loads; load += IN_FLIGHT * step) {
      const auto position = [&](int k) { return head + (load + k * step) * ALONG; };
      Loaded packs[IN_FLIGHT];
#pragma unroll
      for (int k = 0; k < IN_FLIGHT; ++k) packs[k] = reader.fetch(position(k) * stride);
#pragma unroll
      for (int k = 0; k < IN_FLIGHT; ++k) packs[k] = reader.finish(packs[k], position(k) * stride);
      take(packs, position(0));
    }
  }
#pragma unroll 1  // the rest, and all of a layout with several dimensions
  for (; load < loads; load += 2 * step) {
    Index at[2][2] = {};
    Loaded packs[2] = {};
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      if (k && load + step >= loads) break;
      reduced.advance(at[k], head + (load + k * step) * ALONG);
      packs[k] = reader.fetch(at[k][0]);
    }
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      if (k && load + step >= loads) break;
      const Loaded pack[] = {reader.finish(packs[k], at[k][0])};
      take(pack, at[k][1]);
    }
  }
}

// One load reads ALONG neighbours that belong to one output, or one element each for ACROSS
// neighbouring outputs; at most one of the two exceeds 1. Such loads must be aligned, unless an
// output's elements are one contiguous run, or they are SHIFTED: then a block has 32 teams.
// TILED loads of ALONG elements may belong to any outputs. For each block along x, `arrivals` has a
// zero for each group of partials in each round. Unless it is void, `second` is laid out like
// `out`.
template <typename Reducer, typename Real, typename In, typename Out, typename Second,
          typename Index, int RANK, Access ACCESS, int ALONG, int ACROSS>
__global__ void reduce(Out* __restrict__ out, Second* __restrict__ second, void* partials,
                       unsigned* arrivals, const In* __restrict__ input, Layout<RANK, 1> kept,
                       Layout<RANK, 2> reduced, Tiling tiling, Real divisor) {
  using State = typename Reducer::State;
  const Team team{};
  long long first_output = ((long long)blockIdx.x * blockDim.y + threadIdx.y) * ACROSS;
  int outputs = first_output < kept.count() ? ACROSS : 0;
  State states[ACROSS];
#pragma unroll
  for (State& state : states) state = Reducer::identity();
  const Index load = blockIdx.y * team.lanes + team.lane, step = gridDim.y * team.lanes;
  Index start[1] = {};
  if constexpr (ACCESS == TILED) {
    const Index line = blockIdx.x / unsigned(tiling.blocks_per_line);
    const Index before = (blockIdx.x - line * Index(tiling.blocks_per_line)) * tiling.outputs;
    const Index first = line * Index(tiling.outputs_per_line) + before;
    const int count = min(Index(tiling.outputs), Index(tiling.outputs_per_line) - before);
    // Teams take turns from an aligned output, so that their stores fill sectors.
    const int own = (threadIdx.y - first) & (blockDim.y - 1);
    first_output = first + own, outputs = own < count;
    const Packs<In, ALONG, Index> packs(input, tiling.span);
    take_in_tiles<Reducer>(states[0], packs, kept, reduced, tiling, first, count, own, divisor,
                           [&] {
                             out[first_output] = convert<Out>(Reducer::finish(states[0], divisor));
                             if constexpr (!is_same<Second, void>)
                               second[first_output] = convert<Second>(Reducer::second(states[0]));
                             states[0] = Reducer::identity(), first_output += blockDim.y;
                           });
  } else if constexpr (ACCESS == SHIFTED) {
    constexpr int PER_WARP = (WARP - 1) * ACROSS;
    const Index columns = kept.size[0], warps = (columns - 1) / PER_WARP + 1;
    const Index row = blockIdx.x / warps;
    const Index column = (blockIdx.x - row * warps) * PER_WARP + threadIdx.y * ACROSS;
    kept.template advance<1>(start, row);
    const Packs<In, ACROSS, Index> packs(input, tiling.span);
    const ShiftedReader<In, ACROSS, Index> reader{packs, packs.begin + start[0] + column,
                                                  column < columns + ACROSS - 1};
    take_in<Reducer, In, ALONG>(states, reader, reduced, load, step, divisor);
    first_output = row * columns + column;
    if (threadIdx.y == WARP - 1 || column >= columns)
      outputs = 0;
    else
      outputs = min(columns - column, Index(ACROSS));
  } else if (outputs) {
    kept.advance(start, Index(first_output));
    const AlignedReader<In, ALONG * ACROSS> reader{input + start[0]};
    take_in<Reducer, In, ALONG>(states, reader, reduced, load, step, divisor);
  }
  constexpr int FITTING = sizeof(State) < 16 ? 16 / sizeof(State) : 1;
  constexpr int RUN = ACROSS < FITTING ? ACROSS : FITTING;  // states that one access moves
  const auto partial = [&](int split, int k) {
    const long long block = (long long)blockIdx.x * gridDim.y + split;
    return static_cast<State*>(partials) + (block * ACROSS + k) * blockDim.y + threadIdx.y * RUN;
  };
  constexpr bool IN_GROUPS = ACCESS == TILED;
#pragma unroll 1
  for (unsigned covered = 1;;) {  // the blocks whose elements are in `states`: a power of two
    team.combine<Reducer>(states);
    if (covered >= gridDim.y) break;
    // Partials lie `gap` apart, since a group's total takes the place of its first.
    const unsigned gap = IN_GROUPS ? covered : 1;
    covered = IN_GROUPS ? gap * team.lanes * PARTIALS_PER_LANE : gridDim.y;
    const unsigned first = IN_GROUPS ? blockIdx.y & -covered : 0;
    const unsigned end = min(first + covered, gridDim.y);
    const bool is_idle = IN_GROUPS && !outputs;
#pragma unroll
    for (int k = 0; k < ACROSS; k += RUN) {
      Pack<State, RUN> run;
#pragma unroll
      for (int n = 0; n < RUN; ++n) run[n] = states[k + n], states[k + n] = Reducer::identity();
      if (!team.lane && !is_idle) store_global(partial(blockIdx.y & -gap, k), run);
    }
    unsigned* const arrived = arrivals + first / covered * gridDim.x + blockIdx.x;
    if (IN_GROUPS) arrivals += ((gridDim.y - 1) / covered + 1) * gridDim.x;
    __threadfence();  // the partial is visible before the arrival is
    __syncthreads();
    if (!__syncthreads_or(!team.thread && first + atomicAdd(arrived, gap) + gap >= end)) return;
    __threadfence();
#pragma unroll(IN_GROUPS ? 4 : 1)
    for (int split = first + team.lane * gap; split < end && !is_idle; split += team.lanes * gap) {
#pragma unroll
      for (int k = 0; k < ACROSS; k += RUN) {
        const auto run = load_pack<RUN>(partial(split, k));
#pragma unroll
        for (int n = 0; n < RUN; ++n) states[k + n] = Reducer::combine(states[k + n], run[n]);
      }
    }
  }
  const auto store = [&](auto* to, auto finish) {
    Pack<decltype(finish(states[0])), ACROSS> results;
#pragma unroll
    for (int k = 0; k < ACROSS; ++k) results[k] = finish(states[k]);
    if constexpr (ACCESS == DIRECT && ACROSS > 1 && sizeof results > 16) {
      const bool is_paired = !team.lane && blockDim.y > 1 && (first_output | ACROSS) < kept.count();
      const unsigned members = __ballot_sync(ALL_LANES, is_paired);
      if (is_paired) return store_in_pairs(to + (first_output & ~ACROSS), results, members);
    }
    if (!outputs || team.lane) return;
    if (ACCESS != SHIFTED || (outputs == ACROSS && first_output % ACROSS == 0))
      return store_pack(to + first_output, results);
#pragma unroll
    for (int k = 0; k < ACROSS; ++k)
      if (k < outputs) to[first_output + k] = results[k];
  };
  store(out, [&](State state) { return convert<Out>(Reducer::finish(state, divisor)); });
  if constexpr (!is_same<Second, void>)
    store(second, [](State state) { return convert<Second>(Reducer::second(state)); });
}
