// Helpers for kernels that work on the rows of contiguous (rows, columns) arrays.
//
// A team of blockDim.x threads shares a row: a power of two below a warp, or whole warps. A block
// has blockDim.y teams, and is whole warps. Sums use no atomics, so runs repeat bit for bit.
#include "types.cuh"

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

__device__ inline long long this_row() { return (long long)blockIdx.x * blockDim.y + threadIdx.y; }
__device__ inline int thread_in_block() { return threadIdx.y * blockDim.x + threadIdx.x; }

template <typename T, int WIDTH, typename Value>
__device__ Pack<T, WIDTH> make_pack(Value value) {
  Pack<T, WIDTH> pack;
  if constexpr (IS_AMPERE_OR_LATER && is_half<T> && WIDTH % 2 == 0 &&
                is_same<decltype(value(0)), float>) {
    unsigned pairs[WIDTH / 2];
#pragma unroll
    for (int k = 0; k < WIDTH / 2; ++k) pairs[k] = rounded_pair<T>(value(2 * k), value(2 * k + 1));
    memcpy(&pack, pairs, sizeof pack);
  } else {
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) pack[lane] = convert<T>(value(lane));
  }
  return pack;
}

template <typename T, int WIDTH>
__device__ Pack<T, WIDTH> operator+(const Pack<T, WIDTH>& a, const Pack<T, WIDTH>& b) {
  return make_pack<T, WIDTH>([&](int lane) { return a[lane] + b[lane]; });
}

template <typename T>
__device__ T from_lane(T value, int source) {
  return __shfl_sync(ALL_LANES, value, source);
}
template <typename T, int WIDTH>
__device__ Pack<T, WIDTH> from_lane(const Pack<T, WIDTH>& value, int source) {
  return make_pack<T, WIDTH>([&](int lane) { return from_lane(value[lane], source); });
}

// Combines one value from each of `team` consecutive threads, and gives all of them the result.
// Whole warps must call it, and the whole block if a team is more than a warp.
template <typename T, typename Combine>
__device__ T team_combine(int team, T value, Combine combine) {
  const int lane = thread_in_block() % WARP, warp = thread_in_block() / WARP;
#pragma unroll
  for (int distance = WARP / 2; distance; distance /= 2)
    if (distance < team) value = combine(value, from_lane(value, lane ^ distance));
  if (team <= WARP) return value;
  __shared__ T of_warp[WARP];
  __syncthreads();  // an earlier call may still be reading
  if (lane == 0) of_warp[warp] = value;
  __syncthreads();
  const int warps = team / WARP;
  value = of_warp[warp - warp % warps + min(lane, warps - 1)];
  for (int distance = 1; distance < warps; distance *= 2) {
    const T next = from_lane(value, lane + distance);
    if (lane + distance < warps) value = combine(value, next);
  }
  return from_lane(value, 0);
}

template <typename T, typename Combine>
__device__ T row_combine(T value, Combine combine) {
  return team_combine(blockDim.x, value, combine);
}

template <typename T>
__device__ T row_sum(T value) {
  return row_combine(value, [](T a, T b) { return a + b; });
}

// Combines the teams' values into team 0's. `shared` has `count` planes of one value for each
// thread of the block, all of which must call this.
template <typename T, typename Combine>
__device__ void combine_teams(T* shared, int count, Combine combine) {
  const int threads = blockDim.x * blockDim.y;
  for (int teams = blockDim.y; teams > 1; teams = (teams + 1) / 2) {
    __syncthreads();
    const int distance = (teams + 1) / 2;
    if (threadIdx.y + distance >= teams) continue;
    for (int at = thread_in_block(); at < count * threads; at += threads)
      shared[at] = combine(shared[at], shared[at + distance * blockDim.x]);
  }
  __syncthreads();
}

// Combines one value from each thread with this threadIdx.x, in a block of at most THREADS. The
// whole block must call it, and all get their result.
template <int THREADS, typename T, typename Combine>
__device__ T column_combine(T value, Combine combine) {
  __shared__ T of_thread[THREADS];
  __syncthreads();  // an earlier call may still be reading
  of_thread[thread_in_block()] = value;
  combine_teams(of_thread, 1, combine);
  return of_thread[threadIdx.x];
}

template <int THREADS, typename T>
__device__ T column_sum(T value) {
  return column_combine<THREADS>(value, [](const T& a, const T& b) { return a + b; });
}

// The block's dynamic shared memory, from byte `offset` on.
template <typename T>
__device__ T* dynamic_shared(int offset = 0) {
  extern __shared__ __align__(32) char dynamic_bytes[];
  return reinterpret_cast<T*>(dynamic_bytes + offset);
}

// Calls visit(column) for the first column of each pack that belongs to this thread.
template <int WIDTH, typename Visit>
__device__ void for_each_column(long long columns, Visit visit) {
  for (long long column = threadIdx.x * WIDTH; column < columns; column += blockDim.x * WIDTH)
    visit(column);
}

template <typename First, typename Second>
struct Pair {
  First first;
  Second second;
};

template <typename First, typename Second>
__device__ Pair<First, Second> pair(const First& first, const Second& second) {
  return {first, second};
}

// Calls use(read(at), at) for each `step` from `first` to below `end`, with LOADS reads in flight.
// In a loop that is merely unrolled, each read would wait for the last one's use.
// CLEARED frees their registers between turns, but makes reads that branch wait for each other.
template <int LOADS = 4, bool CLEARED = false, typename Index, typename Read, typename Use>
__device__ void for_each_loaded(Index first, Index end, int step, Read read, Use use) {
#pragma unroll 1
  for (; first < end; first += LOADS * step) {
    decltype(read(first)) loaded[LOADS];
#pragma unroll
    for (int turn = 0; turn < LOADS; ++turn) {
      if constexpr (CLEARED) loaded[turn] = {};
      if (const Index at = first + turn * step; at < end) loaded[turn] = read(at);
    }
#pragma unroll
    for (int turn = 0; turn < LOADS; ++turn)
      if (const Index at = first + turn * step; at < end) use(loaded[turn], at);
  }
}

template <typename T, int WIDTH>
__device__ Pack<accumulator_t<T>, WIDTH> widen_pack(const Pack<T, WIDTH>& stored) {
  return make_pack<accumulator_t<T>, WIDTH>([&](int lane) { return stored[lane]; });
}

template <int WIDTH, typename T>
__device__ Pack<accumulator_t<T>, WIDTH> load_wide(const T* address) {
  return widen_pack(load_pack<WIDTH>(address));
}

// Stores value(0), ..., value(WIDTH - 1).
template <int WIDTH, typename T, typename Value>
__device__ void store_each(T* address, Value value) {
  store_pack(address, make_pack<T, WIDTH>(value));
}
