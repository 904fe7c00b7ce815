// The widest vectors of this machine, as GCC's and Clang's vector types. Operators work lane by
// lane, with a scalar on either side; `a < b ? a : b` selects; `v[lane]` is an element.

#pragma once

#define INLINE inline __attribute__((always_inline))

#if defined(__AVX512F__)
constexpr int VECTOR_BYTES = 64, VECTOR_REGISTERS = 32;
#elif defined(__AVX__)
constexpr int VECTOR_BYTES = 32, VECTOR_REGISTERS = 16;
#elif defined(__aarch64__)
constexpr int VECTOR_BYTES = 16, VECTOR_REGISTERS = 32;
#else
constexpr int VECTOR_BYTES = 16, VECTOR_REGISTERS = 16;
#endif

template <typename T>
struct VectorOf {
  typedef T type __attribute__((vector_size(VECTOR_BYTES)));
  typedef T unaligned __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T))));
};
template <typename T>
using Vec = typename VectorOf<T>::type;
template <typename T>
constexpr int LANES = VECTOR_BYTES / sizeof(T);

template <typename T>
INLINE Vec<T> load(const T* address) {
  return *reinterpret_cast<const typename VectorOf<T>::unaligned*>(address);
}

template <typename T>
INLINE void store(T* address, Vec<T> values) {
  *reinterpret_cast<typename VectorOf<T>::unaligned*>(address) = values;
}

template <typename T>
INLINE Vec<T> broadcast(T value) {
  return value - Vec<T>{};  // adding zero would lose the sign of -0
}

// Combines halves until one lane is left.
template <typename V, typename Combine>
INLINE auto fold_lanes(V values, Combine combine) {
  using T = decltype(+values[0]);
  if constexpr (sizeof(V) == 2 * sizeof(T)) {
    return combine(values[0], values[1]);
  } else {
    typedef T Half __attribute__((vector_size(sizeof(V) / 2)));
    union {
      V whole;
      Half halves[2];
    } parts{values};
    return fold_lanes(combine(parts.halves[0], parts.halves[1]), combine);
  }
}

template <typename V>
INLINE auto sum_lanes(V values) {
  return fold_lanes(values, [](auto a, auto b) { return a + b; });
}

// A NaN may be lost.
template <typename V>
INLINE auto max_lanes(V values) {
  return fold_lanes(values, [](auto a, auto b) { return a > b ? a : b; });
}

template <typename T>
INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
INLINE T larger(T a, T b) {
  return a > b ? a : b;
}

// Whether a mean is so far from zero that its rounding error would show in the deviations from it.
template <typename T>
INLINE bool is_swamped(T mean, T variance) {
  constexpr T STANDARD_DEVIATIONS = 16;
  return mean * mean > STANDARD_DEVIATIONS * STANDARD_DEVIATIONS * variance;
}
