// Adding slices of a half type to a target, in float32 and with one rounding. Atomics on halves
// would round each term, and a float32 copy of the target costs its whole size.
//
// Of the slices that start at one offset, one is the owner. If it is alone it just adds itself.
// Otherwise they meet in the owner's part of `sums`, and the rest of that is never touched.
#include "atomics.cuh"
#include "layout.cuh"
#include "rows.cuh"

// `table` is a hash table of zeros, whose capacity is a power of two. An entry is an owner plus
// one. The owner is -1 for a slice with a bad index, and for those at the offset `skipped`.
__global__ void find_owners(int* __restrict__ owners, int* __restrict__ is_shared, int* table,
                            int capacity, const long long* __restrict__ offsets, int slices,
                            long long skipped) {
  for_each_item<int>(slices, [&](int slice) {
    const long long offset = offsets[slice] == skipped ? -1 : offsets[slice];
    int owner = -1;
    // Multiplying by the golden ratio spreads multiples of any stride over the highest bits.
    const unsigned hash = offset * 0x9E3779B97F4A7C15ULL >> 32;
    for (int at = __umulhi(hash, capacity); offset >= 0; at = (at + 1) & (capacity - 1)) {
      const int found = atomicCAS(table + at, 0, slice + 1);
      owner = found ? found - 1 : slice;
      if (!found || offsets[owner] == offset) break;
    }
    owners[slice] = owner;
    if (owner >= 0 && owner != slice) is_shared[owner] = true;
  });
}

// A launch for each: owners begin their sums, the others join them, and owners round them.
enum Step { BEGIN, JOIN, END };

// `layout` gives the place in `values`, the slice, and the place within it: in the target, and if
// it were contiguous. A slice has `packs` items.
template <typename T, typename Index, int RANK, int WIDTH, Step STEP>
__global__ void add_halves(T* __restrict__ target, float* __restrict__ sums,
                           const T* __restrict__ values, const long long* __restrict__ offsets,
                           const int* __restrict__ owners, const int* __restrict__ is_shared,
                           Layout<RANK, 4> layout, long long slices, long long packs) {
  // A pack's sums lie in parts of one atomic each, beside the same part of its neighbours.
  constexpr int PART = ADDS_VECTORS && WIDTH >= 4 ? 4 : 1;
  for_each_element<Index>(layout, [&](const Index* at) {
    const int slice = at[1], owner = owners[slice];
    if (owner < 0 || (owner == slice) == (STEP == JOIN)) return;
    const bool is_alone = STEP != JOIN && !is_shared[slice];
    if (STEP == END && is_alone) return;
    Pack<float, WIDTH> total = {};
    if constexpr (STEP != END) total = load_wide<WIDTH>(values + at[0]);
    T* const place = target + offsets[slice] + at[2];
    if constexpr (STEP == BEGIN) total = total + load_wide<WIDTH>(place);
#pragma unroll
    for (int first = 0; first < WIDTH && !is_alone; first += PART) {
      float* const sum = sums + first * slices * packs + (owner * packs + at[3] / WIDTH) * PART;
      auto part = make_pack<float, PART>([&](int lane) { return total[first + lane]; });
      if constexpr (STEP == BEGIN) store_global(sum, part);
      if constexpr (STEP == JOIN) add_atomically(sum, part);
      if constexpr (STEP == END) part = load_pack<PART>(sum);
#pragma unroll
      for (int lane = 0; lane < PART; ++lane) total[first + lane] = part[lane];
    }
    if (STEP == END || is_alone)
      store_global(place, make_pack<T, WIDTH>([&](int lane) { return total[lane]; }));
  });
}
