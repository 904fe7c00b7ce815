// Running reductions along the middle of contiguous (outer, length, inner) arrays. A REVERSED one
// runs from the end of each line to its start. Values are combined in a fixed order.
#include "exchange.cuh"
#include "layout.cuh"
#include "reducers.cuh"
#include "rows.cuh"

constexpr int MAX_THREADS = 256;

__device__ inline long long start_of(long long line, long long length, long long inner) {
  return line / inner * length * inner + line % inner;
}

// One thread per line. Neighbouring threads read neighbouring elements when inner > 1.
template <typename Reducer, typename In, typename Out, bool REVERSED>
__global__ void scan_by_threads(Out* __restrict__ out, const In* __restrict__ input,
                                long long lines, long long length, long long inner) {
  for_each_item(lines, [&](long long line) {
    auto state = Reducer::identity();
    const long long step = REVERSED ? -inner : inner;
    const long long first = start_of(line, length, inner) + (REVERSED ? (length - 1) * inner : 0);
    for_each_loaded(
        0LL, length, 1LL, [&](long long position) { return input[first + position * step]; },
        [&](In element, long long position) {
          state = Reducer::combine(state, Reducer::lift(element, position));
          out[first + position * step] = convert<Out>(Reducer::finish(state, 1));
        });
  });
}

template <typename State>
__device__ State from_earlier_lane(State state, int distance) {
  return shuffled(state, [&](unsigned word) { return __shfl_up_sync(ALL_LANES, word, distance); });
}

// A barrier. Returns `carried` combined with the states of all threads before this one, and adds
// those of the whole block to `carried`.
template <typename Reducer, typename State>
__device__ State scan_block(State state, State& carried) {
  __shared__ State of_warps[MAX_THREADS / WARP];
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const State earlier = from_earlier_lane(state, distance);
    if (lane >= distance) state = Reducer::combine(earlier, state);
  }
  __syncthreads();  // an earlier call may still be reading
  if (lane == WARP - 1) of_warps[warp] = state;
  __syncthreads();
  State before = Reducer::identity(), total = of_warps[0];
#pragma unroll 1
  for (int other = 1; other < blockDim.x / WARP; ++other) {
    if (other == warp) before = total;
    total = Reducer::combine(total, of_warps[other]);
  }
  const State earlier = from_earlier_lane(state, 1);
  before = Reducer::combine(carried, lane ? Reducer::combine(before, earlier) : before);
  carried = Reducer::combine(carried, total);
  return before;
}

// One block of whole warps per segment of a line: the grid is (lines, segments), with segments <=
// blockDim.x. Several take two launches. The first, with a null `out`, writes the total of each.
// If WIDTH > 1, `inner` is 1 and both arrays are aligned; a line may start and end within a pack.
template <typename Reducer, typename In, typename Out, bool REVERSED, int WIDTH>
__global__ void __launch_bounds__(MAX_THREADS)
    scan_by_blocks(Out* __restrict__ out, void* __restrict__ totals, const In* __restrict__ input,
                   long long length, long long inner, long long segment) {
  using State = typename Reducer::State;
  State carried = Reducer::identity();
  State* const total = static_cast<State*>(totals) + (long long)blockIdx.x * gridDim.y;
  if (out && blockIdx.y)
    scan_block<Reducer>(threadIdx.x < blockIdx.y ? total[threadIdx.x] : carried, carried);

  // A position counts in the order of the scan.
  const long long stride = WIDTH > 1 ? 1 : inner, step = REVERSED ? -stride : stride;
  const long long origin =
      start_of(blockIdx.x, length, stride) + (REVERSED ? (length - 1) * stride : 0);
  const long long begin = blockIdx.y * segment, end = min(begin + segment, length);
  const auto place = [&](long long position) { return origin + position * step; };
  const auto lane_of = [](int k) { return REVERSED ? WIDTH - 1 - k : k; };
  const auto holds = [&](long long position) { return position >= begin && position < end; };
  const auto is_whole = [&](long long first) { return first >= begin && first + WIDTH <= end; };
  const auto load = [&](long long first) {
    if (is_whole(first)) return load_pack<WIDTH>(input + place(first + lane_of(0)));
    Pack<In, WIDTH> pack = {};
#pragma unroll
    for (int k = 0; k < WIDTH; ++k)
      if (holds(first + k)) pack[lane_of(k)] = input[place(first + k)];
    return pack;
  };

  const int own = threadIdx.x * WIDTH, tile = blockDim.x * WIDTH;
  long long start = begin - lane_of(place(begin) & (WIDTH - 1));
  for (auto next = load(start + own); start < end; start += tile) {
    const long long first = start + own;
    const auto pack = next;
    next = load(first + tile);  // in flight during the barriers
    State states[WIDTH], state = Reducer::identity();
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) {
      if (is_whole(first) || holds(first + k))
        state = Reducer::combine(state, Reducer::lift(pack[lane_of(k)], first + k));
      states[k] = state;
    }
    const State before = scan_block<Reducer>(state, carried);
    if (!out) continue;
    const auto results = make_pack<Out, WIDTH>([&](int lane) {
      return Reducer::finish(Reducer::combine(before, states[lane_of(lane)]), 1);
    });
    if (is_whole(first)) {
      store_global(out + place(first + lane_of(0)), results);
      continue;
    }
#pragma unroll
    for (int k = 0; k < WIDTH; ++k)
      if (holds(first + k)) out[place(first + k)] = results[lane_of(k)];
  }
  if (!out && !threadIdx.x) total[blockIdx.y] = carried;
}
