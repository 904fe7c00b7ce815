// Walking along one dimension of an array, a vector at a time.
#pragma once
#include "math.h"

#define INLINE_LAMBDA __attribute__((always_inline))

// The first `count` lanes, and `outside` in the others.
template <typename T>
INLINE Vec<T> load_first(const T* address, int count, T outside = 0) {
  if (__builtin_constant_p(count) && count == LANES<T>) return load(address);
  Vec<T> values = broadcast(outside);
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4)
    return __builtin_ia32_loadups512_mask(address, values, (1 << count) - 1);
#endif
  if (count == LANES<T>) return load(address);
  for (int lane = 0; lane < count; ++lane) values[lane] = address[lane];
  return values;
}

template <typename T>
INLINE void store_first(T* address, int count, Vec<T> values) {
  if (__builtin_constant_p(count) && count == LANES<T>) return store(address, values);
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4)
    return __builtin_ia32_storeups512_mask(address, values, (1 << count) - 1);
#endif
  if (count == LANES<T>) return store(address, values);
  for (int lane = 0; lane < count; ++lane) address[lane] = values[lane];
}

constexpr long LONGEST_CHAIN = 256;  // of additions, each of which rounds
constexpr long LONGEST_RUN = 16;

// One row of an (outer, length) array. Its sum and maximum come back in every lane.
template <typename T>
struct Row {
  long start, length;

  INLINE Row(long task, long length, long = 1) : start(task * length), length(length) {}

  // Calls visit(at, count) for the offset of each vector, and the number of its lanes in use.
  template <typename Visit>
  INLINE void each(Visit visit) const {
    const long whole = start + length / LANES<T> * LANES<T>;
    for (long at = start; at < whole; at += LANES<T>) visit(at, LANES<T>);
    if (length % LANES<T>) visit(whole, length % LANES<T>);
  }

  template <typename Term>
  INLINE Vec<T> sum(Term term) const {
    const long whole = start + length / LANES<T> * LANES<T>;
    Vec<T> sum = {};
    for (long at = start; at < whole;) {
      Vec<T> chain = {};
      const long stop = smaller(at + LONGEST_CHAIN * LANES<T>, whole);
      for (; at < stop; at += LANES<T>) chain += term(at, LANES<T>);
      sum += chain;
    }
    if (length % LANES<T>) sum += term(whole, length % LANES<T>);
    return broadcast(sum_lanes(sum));
  }
  static INLINE Vec<T> largest(Vec<T> values) { return broadcast(max_lanes(values)); }
  static INLINE Vec<T> logarithm(Vec<T> values) { return broadcast(log(values[0])); }

  // Each step of a kernel waits for a sum across lanes. So a kernel takes a run of short rows
  // through one step at a time, which the processor can overlap. This many stay in its first cache.
  static INLINE long run(long length) { return larger(smaller(2048 / length, LONGEST_RUN), 1L); }
};

// Neighbouring lines down the middle of an (outer, length, inner) array, one in each lane. A task
// is COLUMN_BYTES wide on any machine, so a narrower vector takes several of these to a task.
constexpr int COLUMN_BYTES = 64;

template <typename T>
struct Columns {
  long start, length, inner;
  int count;

  // `index` counts vectors, with a whole number of tasks to each outer index.
  INLINE Columns(long index, long length, long inner) : length(length), inner(inner) {
    constexpr long WIDTH = COLUMN_BYTES / sizeof(T);
    const long across = (inner + WIDTH - 1) / WIDTH * (WIDTH / LANES<T>);
    const long first = index % across * LANES<T>;
    start = index / across * length * inner + first;
    count = smaller<long>(inner - first, LANES<T>);
  }

  template <typename Visit>
  INLINE void each(Visit visit) const {
    for (long step = 0; step < length && count > 0; ++step) visit(start + step * inner, count);
  }

  template <typename Term>
  INLINE Vec<T> sum(Term term) const {
    Vec<T> sum = {};
    for (long step = 0; step < length && count > 0;) {
      Vec<T> chain = {};
      const long stop = smaller(step + LONGEST_CHAIN, length);
      for (; step < stop; ++step) chain += term(start + step * inner, count);
      sum += chain;
    }
    return sum;
  }
  static INLINE long run(long) { return 1; }
  static INLINE Vec<T> largest(Vec<T> values) { return values; }
  static INLINE Vec<T> logarithm(Vec<T> values) {
    for (int lane = 0; lane < LANES<T>; ++lane) values[lane] = log(values[lane]);
    return values;
  }
};

template <typename Line>
constexpr long LINES_PER_TASK = 1;
template <typename T>
constexpr long LINES_PER_TASK<Columns<T>> = COLUMN_BYTES / VECTOR_BYTES;
