// The positions at which an aligned mask is true, in order. A warp takes a chunk of it at a time,
// in a grid-stride loop of whole warps. Between the two kernels, the chunks' counts are added up.
#include "layout.cuh"
#include "rows.cuh"

constexpr int PER_LANE = 16, CHUNK = PER_LANE * WARP;

// Calls visit(chunk, bits), with a bit for each of this lane's elements.
template <typename Visit>
__device__ void for_each_chunk(const bool* mask, long long size, Visit visit) {
  for_each_item((size + CHUNK - 1) / CHUNK * WARP, [&](long long item) {
    const auto* bytes = reinterpret_cast<const unsigned char*>(mask);  // a view may hold any value
    const auto pack = load_below<PER_LANE>(size, bytes, item * PER_LANE);
    unsigned bits = 0;
#pragma unroll
    for (int k = 0; k < PER_LANE; ++k) bits |= unsigned(pack[k] != 0) << k;
    visit(item / WARP, bits);
  });
}

__global__ void count_true(long long* __restrict__ counts, const bool* __restrict__ mask,
                           long long size) {
  for_each_chunk(mask, size, [&](long long chunk, unsigned bits) {
    const int count = team_combine(WARP, __popc(bits), [](int a, int b) { return a + b; });
    if (threadIdx.x % WARP == 0) counts[chunk] = count;
  });
}

// `ends` are the running sums of the counts. Neighbouring lanes write neighbouring positions.
__global__ void list_true(long long* __restrict__ positions, const long long* __restrict__ ends,
                          const bool* __restrict__ mask, long long size) {
  const int lane = threadIdx.x % WARP;
  for_each_chunk(mask, size, [&](long long chunk, unsigned bits) {
    long long* next = positions + (chunk ? ends[chunk - 1] : 0);
#pragma unroll
    for (int owner = 0; owner < WARP; owner += 2) {
      const unsigned row = from_lane(bits, owner) | from_lane(bits, owner + 1) << PER_LANE;
      if (row >> lane & 1)
        next[__popc(row & ((1u << lane) - 1))] = chunk * CHUNK + owner * PER_LANE + lane;
      next += __popc(row);
    }
  });
}
