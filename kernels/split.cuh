// Packs of eight for kernels that mix half and float arrays, so that both move 16 bytes at a time.
//
// Eight neighbouring floats to a thread would not be coalesced. So of a warp's 256 elements, each
// thread has a run of four in the first half and one in the second. In a half array, a thread moves
// one run of its own and one of its neighbour's, and the two swap. Whole warps must call these,
// each thread with the address that an ordinary pack would have.
#include "exchange.cuh"
#include "stored.cuh"

constexpr int SPLIT_RUN = 4, SPLIT_GAP = WARP * SPLIT_RUN;

template <typename T>
__device__ T* first_access(T* pack) {
  const int lane = threadIdx.x % WARP;
  return pack - lane * SPLIT_RUN + (sizeof(T) == 2 ? lane % 2 * (SPLIT_GAP - SPLIT_RUN) : 0);
}

template <typename T>
struct Unswapped {
  Pack<unsigned, 4> words;
};

template <typename T>
__device__ Stored<T, 8> settled(const Unswapped<T>& loaded) {
  return same_bits<Stored<T, 8>>(transposed<2>(loaded.words));
}

template <typename T>
__device__ auto load_split(const T* pack) {
  const T* const first = first_access(pack);
  if constexpr (is_half<T>) {
    return Unswapped<T>{load_pack<4>(reinterpret_cast<const unsigned*>(first))};
  } else {
    const auto low = load_pack<SPLIT_RUN>(first), high = load_pack<SPLIT_RUN>(first + SPLIT_GAP);
    return make_pack<T, 8>(
        [&](int lane) { return (lane < SPLIT_RUN ? low : high)[lane % SPLIT_RUN]; });
  }
}

template <typename T>
__device__ void store_split(T* pack, const Pack<T, 8>& values) {
  T* const first = first_access(pack);
  if constexpr (is_half<T>) {
    const auto words = same_bits<Pack<unsigned, 4>>(Storage<T, 8>::of(values));
    store_global(reinterpret_cast<unsigned*>(first), transposed<2>(words));
  } else {
#pragma unroll
    for (int run = 0; run < 2; ++run)
      store_global(first + run * SPLIT_GAP, make_pack<T, SPLIT_RUN>([&](int lane) {
                     return values[run * SPLIT_RUN + lane];
                   }));
  }
}

// For the run that starts at element `at` of a row, its place if packs were ordinary ones.
__device__ inline int unsplit(int at) {
  const int within = at % (2 * SPLIT_GAP);
  return at - within + within % SPLIT_GAP * 2 + within / SPLIT_GAP * SPLIT_RUN;
}
