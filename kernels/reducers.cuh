// What a reduction computes: a State, made from each element, combined in any order, then finished.
#include "scalar.cuh"

template <typename T>
__device__ T highest() {
  if constexpr (is_real<T>)
    return infinity<T>();
  else if constexpr (T(-1) > T(0))
    return T(-1);
  else
    return T((1ULL << (8 * sizeof(T) - 1)) - 1);
}

template <typename T>
__device__ T lowest() {
  if constexpr (is_real<T>)
    return -infinity<T>();
  else if constexpr (T(-1) > T(0))
    return 0;
  else
    return -highest<T>() - 1;
}

template <typename T>
struct OfValues {
  using State = T;
  template <typename In>
  __device__ static T lift(In element, long long) {
    return convert<T>(element);
  }
  __device__ static T finish(T state, long long) { return state; }
};

template <typename T>
struct Sum : OfValues<T> {
  __device__ static T identity() { return T(0); }
  __device__ static T combine(T a, T b) { return a + b; }
};

template <typename T>
struct Mean : Sum<T> {
  __device__ static T finish(T sum, long long count) { return sum / convert<T>(count); }
};

template <typename T>
struct Product : OfValues<T> {
  __device__ static T identity() { return T(1); }
  __device__ static T combine(T a, T b) { return a * b; }
};

template <typename T>
struct Max : OfValues<T> {
  __device__ static T identity() { return lowest<T>(); }
  __device__ static T combine(T a, T b) { return scalar::maximum(a, b); }
};

template <typename T>
struct Min : OfValues<T> {
  __device__ static T identity() { return highest<T>(); }
  __device__ static T combine(T a, T b) { return scalar::minimum(a, b); }
};

// The position of the extreme value. NaN wins, and a tie goes to the earlier position.
template <typename T, typename Extreme>
struct PositionOf {
  struct State {
    T value;
    long long position;
  };
  __device__ static State identity() { return {Extreme::identity(), highest<long long>()}; }
  template <typename In>
  __device__ static State lift(In element, long long position) {
    return {convert<T>(element), position};
  }
  __device__ static State combine(State a, State b) {
    if (a.value == b.value || (a.value != a.value && b.value != b.value))
      return a.position < b.position ? a : b;
    return a.value != a.value || Extreme::combine(a.value, b.value) == a.value ? a : b;
  }
  __device__ static long long finish(State state, long long) { return state.position; }
};

template <typename T>
using ArgMax = PositionOf<T, Max<T>>;
template <typename T>
using ArgMin = PositionOf<T, Min<T>>;
