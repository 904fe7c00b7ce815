// Running reductions along the middle of contiguous (outer, length, inner) arrays. A REVERSED one
// runs from the end of each line to its start. Values are combined in a fixed order.
#include "exchange.cuh"
#include "layout.cuh"
#include "rows.cuh"
#include "scanners.cuh"

constexpr int MAX_THREADS = 256;

__device__ inline long long start_of(long long line, long long length, long long inner) {
  return line / inner * length * inner + line % inner;
}

// Those that the Scanner does not have are never loaded, and take no registers.
template <typename In, typename Other, int WIDTH>
struct Operands {
  Pack<In, WIDTH> input;
  Pack<Other, WIDTH> second, third;
};

template <typename T, int WIDTH>
__device__ Pack<T, WIDTH> ones() {
  return make_pack<T, WIDTH>([](int) { return convert<T>(1); });
}

// A thread takes WIDTH neighbouring lines, which make aligned packs.
template <typename Scanner, typename In, typename Other, typename Out, bool REVERSED, int WIDTH>
__global__ void scan_by_threads(Out* __restrict__ out, const In* __restrict__ input,
                                const Other* __restrict__ second, const Other* __restrict__ third,
                                long long lines, long long length, long long inner) {
  for_each_item(lines / WIDTH, [&](long long item) {
    typename Scanner::State states[WIDTH];
#pragma unroll
    for (auto& state : states) state = Scanner::identity();
    const long long line = item * WIDTH, step = REVERSED ? -inner : inner;
    const long long first = start_of(line, length, inner) + (REVERSED ? (length - 1) * inner : 0);
    const auto load = [&](long long position) {
      const long long at = first + position * step;
      Operands<In, Other, WIDTH> given{load_pack<WIDTH>(input + at), {}, ones<Other, WIDTH>()};
      if (Scanner::HAS_SECOND) given.second = load_pack<WIDTH>(second + at);
      if (Scanner::HAS_THIRD && position + 1 < length)
        given.third = load_pack<WIDTH>(third + at + step);
      return given;
    };
    for_each_loaded(0LL, length, 1LL, load, [&](const auto& given, long long position) {
      decltype(Scanner::result(states[0], states[0], Other(), Other())) results[WIDTH];
#pragma unroll
      for (int k = 0; k < WIDTH; ++k) {
        const auto before = states[k];
        states[k] =
            Scanner::combine(before, Scanner::lift(given.input[k], given.second[k], position));
        results[k] = Scanner::result(before, states[k], given.second[k], given.third[k]);
      }
      store_global(out + first + position * step,
                   make_pack<Out, WIDTH>([&](int lane) { return results[lane]; }));
    });
  });
}

template <typename State>
__device__ State from_earlier_lane(State state, int distance) {
  return shuffled(state, [&](unsigned word) { return __shfl_up_sync(ALL_LANES, word, distance); });
}

// A barrier. Returns `carried` combined with the states of all threads before this one, and adds
// those of the whole block to `carried`.
template <typename Scanner, typename State>
__device__ State scan_block(State state, State& carried) {
  __shared__ State of_warps[MAX_THREADS / WARP];
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const State earlier = from_earlier_lane(state, distance);
    if (lane >= distance) state = Scanner::combine(earlier, state);
  }
  __syncthreads();  // an earlier call may still be reading
  if (lane == WARP - 1) of_warps[warp] = state;
  __syncthreads();
  State before = Scanner::identity(), total = of_warps[0];
#pragma unroll 1
  for (int other = 1; other < blockDim.x / WARP; ++other) {
    if (other == warp) before = total;
    total = Scanner::combine(total, of_warps[other]);
  }
  const State earlier = from_earlier_lane(state, 1);
  before = Scanner::combine(carried, lane ? Scanner::combine(before, earlier) : before);
  carried = Scanner::combine(carried, total);
  return before;
}

// One block of whole warps per segment of a line: the grid is (lines, segments), with segments <=
// blockDim.x, of under 2^31 elements. Several take two launches. The first, with a null `out`,
// writes the total of each.
// If WIDTH > 1, `inner` is 1 and the arrays are aligned; a line may start and end within a pack.
template <typename Scanner, typename In, typename Other, typename Out, bool REVERSED, int WIDTH>
__global__ void __launch_bounds__(MAX_THREADS)
    scan_by_blocks(Out* __restrict__ out, void* __restrict__ totals, const In* __restrict__ input,
                   const Other* __restrict__ second, const Other* __restrict__ third,
                   long long length, long long inner, long long segment) {
  using State = typename Scanner::State;
  State carried = Scanner::identity();
  State* const total = static_cast<State*>(totals) + (long long)blockIdx.x * gridDim.y;
  if (out && blockIdx.y)
    scan_block<Scanner>(threadIdx.x < blockIdx.y ? total[threadIdx.x] : carried, carried);

  // A position counts from the start of the segment, in the order of the scan.
  const long long stride = WIDTH > 1 ? 1 : inner, step = REVERSED ? -stride : stride;
  const long long skipped = blockIdx.y * segment;
  const long long origin =
      start_of(blockIdx.x, length, stride) + (REVERSED ? length - 1 - skipped : skipped) * stride;
  const int end = min(segment, length - skipped);
  const auto place = [&](int position) { return origin + position * step; };
  const auto lane_of = [](int k) { return REVERSED ? WIDTH - 1 - k : k; };
  const auto holds = [&](int position) { return position >= 0 && position < end; };
  const auto is_whole = [&](int first) { return first >= 0 && first + WIDTH <= end; };
  // What lies outside [0, limit) is left as it is.
  const auto load_into = [&](auto& pack, const auto* array, int first, int limit) {
    if (first >= 0 && first + WIDTH <= limit) {
      pack = load_pack<WIDTH>(array + place(first + lane_of(0)));
    } else if (first < limit) {
#pragma unroll
      for (int k = 0; k < WIDTH; ++k)
        if (first + k >= 0 && first + k < limit) pack[lane_of(k)] = array[place(first + k)];
    }
  };
  const bool ends_warp = threadIdx.x % WARP == WARP - 1;
  const auto load = [&](int first) {
    // With the element that follows the warp's.
    auto loaded = pair(Operands<In, Other, WIDTH>{{}, {}, ones<Other, WIDTH>()}, convert<Other>(1));
    load_into(loaded.first.input, input, first, end);
    if (Scanner::HAS_SECOND) load_into(loaded.first.second, second, first, end);
    if (const int limit = end + (skipped + end < length); Scanner::HAS_THIRD && out) {
      load_into(loaded.first.third, third, first, limit);
      if (ends_warp && first + WIDTH < limit) loaded.second = third[place(first + WIDTH)];
    }
    return loaded;
  };

  const int own = threadIdx.x * WIDTH, tile = blockDim.x * WIDTH;
  int start = -lane_of(place(0) & (WIDTH - 1));
  for (auto next = load(start + own); start < end; start += tile) {
    const int first = start + own;
    const auto given = next.first;
    Other beyond = next.second;
    next = load(first + tile);  // in flight during the barriers
    State states[WIDTH], state = Scanner::identity();
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) {
      const State lifted =
          Scanner::lift(given.input[lane_of(k)], given.second[lane_of(k)], skipped + first + k);
      if (is_whole(first) || holds(first + k)) state = Scanner::combine(state, lifted);
      states[k] = state;
    }
    const State before = scan_block<Scanner>(state, carried);
    if (!out) continue;
    if constexpr (Scanner::HAS_THIRD)
      if (const Other passed = from_next_thread(given.third[lane_of(0)]); !ends_warp)
        beyond = passed;
    const auto results = make_pack<Out, WIDTH>([&](int lane) {
      const int k = lane_of(lane);
      const bool is_own = Scanner::HAS_THIRD && k + 1 < WIDTH;
      return Scanner::result(k ? Scanner::combine(before, states[k - 1]) : before,
                             Scanner::combine(before, states[k]), given.second[lane],
                             is_own ? given.third[lane_of(k + 1)] : beyond);
    });
    if (first >= end) continue;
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
