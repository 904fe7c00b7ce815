// Vectors of any width, for rows that are shorter than the widest.
#pragma once
#include "vector.h"

template <typename T, int COUNT>
struct LanesOf {
  typedef T type __attribute__((vector_size(sizeof(T) * COUNT)));
};
template <typename T, int COUNT>
using Lanes = typename LanesOf<T, COUNT>::type;

template <int COUNT, typename T>
INLINE Lanes<T, COUNT> load_lanes(const T* address) {
  Lanes<T, COUNT> values;
  __builtin_memcpy(&values, address, sizeof(values));
  return values;
}

template <typename T, typename V>
INLINE void store_lanes(T* address, V values) {
  __builtin_memcpy(address, &values, sizeof(values));
}

// Every other lane of `a`, from lane A, and then every other lane of `b`, from lane B.
template <int A, int B, int... LANE, typename V>
INLINE V every_other(V a, V b) {
  constexpr int COUNT = sizeof(V) / sizeof(a[0]);
  if constexpr (sizeof...(LANE) < COUNT) {
    return every_other<A, B, LANE..., sizeof...(LANE)>(a, b);
  } else {
#ifdef __clang__
    return __builtin_shufflevector(a, b, (2 * LANE + (2 * LANE < COUNT ? A : B))...);
#else
    return __builtin_shuffle(a, b, decltype(a < b){(2 * LANE + (2 * LANE < COUNT ? A : B))...});
#endif
  }
}

// The sums of the lanes of each of COUNT vectors, in order. COUNT is a vector's number of lanes.
template <int COUNT, typename V>
INLINE V sum_each(const V* vectors) {
  if constexpr (COUNT == 1) {
    return vectors[0];
  } else {
    const V a = sum_each<COUNT / 2>(vectors), b = sum_each<COUNT / 2>(vectors + COUNT / 2);
    return every_other<0, 0>(a, b) + every_other<1, 1>(a, b);
  }
}
