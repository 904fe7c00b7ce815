// Reading and writing along the middle of a contiguous (outer, size, inner) array. The other side
// is (outer, count, inner). With EACH there is a place for each of its elements, and otherwise one
// for each of the `count` slices.
#pragma once
#include "vector.h"

constexpr long TILE = 256;  // as in _compiler/cpu/forms/indexing.py

// Checks one array of indices, and folds it into `places`, which is null for the first. With
// `wraps`, negative ones count from the end. A task is one index.
template <typename Id>
bool fold_index(long begin, long end, long long* folded, const long long* places, const Id* ids,
                long size, bool wraps) {
  const long shift = wraps ? size : 0;
  int is_bad = 0;
#pragma omp simd reduction(| : is_bad)
  for (long at = begin; at < end; ++at) {
    const long id = ids[at] < 0 ? ids[at] + shift : ids[at];
    is_bad |= (id < 0) | (id >= size);
    folded[at] = id;
  }
  for (long at = begin; places && !is_bad && at < end; ++at) folded[at] += places[at] * size;
  return !is_bad;
}

// A task is one row of `inner` elements of the result.
template <typename T, bool EACH>
void take(long begin, long end, T* out, const T* input, const long long* places, long size,
          long count, long inner) {
  for (long outer = begin / count, row = begin; row < end; ++outer) {
    const T* const source = input + outer * size * inner;
    const long long* const own = EACH ? places : places - outer * count;
    const long stop = smaller(end, (outer + 1) * count);
    if (inner == 1)
      for (; row < stop; ++row) out[row] = source[own[row]];
    for (; row < stop; ++row) {
#pragma omp simd
      for (long k = 0; k < inner; ++k)
        out[row * inner + k] = source[own[EACH ? row * inner + k : row] * inner + k];
    }
  }
}

// A task is TILE columns with one outer index, so repeated places are written in order.
template <typename T, bool EACH, bool ADDS>
void put(long begin, long end, T* target, const T* values, const long long* places, long size,
         long count, long inner) {
  const long tiles = (inner + TILE - 1) / TILE;
  for (long task = begin; task < end; ++task) {
    const long outer = task / tiles, start = task % tiles * TILE;
    const long stop = smaller(inner, start + TILE);
    T* const into = target + outer * size * inner;
    const auto write = [&](long slice, long k) {
      const long from = (outer * count + slice) * inner + k;
      T& place = into[places[EACH ? from : slice] * inner + k];
      place = ADDS ? place + values[from] : values[from];
    };
    for (long slice = 0; slice < count; ++slice) {
      if (inner == 1) {
        write(slice, 0);
        continue;
      }
#pragma omp simd
      for (long k = start; k < stop; ++k) write(slice, k);
    }
  }
}
