// What a reduction computes: a State, made from each element, combined in any order, then finished.
// `divisor` is the number of elements, less any correction.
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
  template <typename Real>
  __device__ static T finish(T state, Real) {
    return state;
  }
};

template <typename T>
struct Sum : OfValues<T> {
  __device__ static T identity() { return T(0); }
  __device__ static T combine(T a, T b) { return a + b; }
};

template <typename T>
struct Mean : Sum<T> {
  template <typename Real>
  __device__ static T finish(T sum, Real divisor) {
    return sum / convert<T>(divisor);
  }
};

template <typename T>
struct EuclideanNorm : Sum<T> {
  template <typename In>
  __device__ static T lift(In element, long long) {
    return scalar::square(convert<T>(element));
  }
  template <typename Real>
  __device__ static T finish(T sum, Real) {
    return sqrt(sum);
  }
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

// The position of the extreme value. NaN wins, and a tie goes to the first position or the LAST.
template <typename T, typename Extreme, bool LAST>
struct PositionOf {
  struct alignas(16) State {
    T value;
    long long position;
  };
  __device__ static State identity() {
    return {Extreme::identity(), LAST ? -1 : highest<long long>()};
  }
  template <typename In>
  __device__ static State lift(In element, long long position) {
    return {convert<T>(element), position};
  }
  __device__ static State combine(State a, State b) {
    if (a.value == b.value || (a.value != a.value && b.value != b.value))
      return (a.position < b.position) != LAST ? a : b;
    return a.value != a.value || Extreme::combine(a.value, b.value) == a.value ? a : b;
  }
  template <typename Real>
  __device__ static long long finish(State state, Real) {
    return state.position;
  }
};

template <typename T>
using ArgMax = PositionOf<T, Max<T>, false>;
template <typename T>
using ArgMin = PositionOf<T, Min<T>, false>;
template <typename T>
using ArgLastMax = PositionOf<T, Max<T>, true>;
template <typename T>
using ArgLastMin = PositionOf<T, Min<T>, true>;

// Welford's method: `squares` are measured from the mean so far, so a large mean cancels nothing.
template <typename T>
struct Variance {
  struct alignas(16) State {
    T count, mean, squares;
  };
  __device__ static State identity() { return {0, 0, 0}; }
  template <typename In>
  __device__ static State lift(In element, long long) {
    const T x = convert<T>(element);
    return {1, x, x - x};  // NaN for an infinity
  }
  __device__ static State combine(State a, State b) {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    const T count = a.count + b.count, gap = b.mean - a.mean, shift = gap * (b.count / count);
    return {count, a.mean + shift, a.squares + b.squares + gap * shift * a.count};
  }
  template <typename Real>
  __device__ static T finish(State state, Real divisor) {
    return state.squares / T(divisor);
  }
};

template <typename T>
struct Deviation : Variance<T> {
  template <typename Real>
  __device__ static T finish(typename Variance<T>::State state, Real divisor) {
    return sqrt(Variance<T>::finish(state, divisor));
  }
};

template <typename T>
struct LogSumExp {
  struct alignas(2 * sizeof(T)) State {
    T largest, sum;  // of exp(x - largest)
  };
  __device__ static State identity() { return {lowest<T>(), 0}; }
  template <typename In>
  __device__ static State lift(In element, long long) {
    return {convert<T>(element), 1};
  }
  __device__ static State combine(State a, State b) {
    const State high = a.largest < b.largest ? b : a, low = a.largest < b.largest ? a : b;
    const T gap = low.largest == high.largest ? 0 : low.largest - high.largest;  // not inf - inf
    return {high.largest, high.sum + low.sum * exp(gap)};
  }
  template <typename Real>
  __device__ static T finish(State state, Real) {
    return state.largest + log(state.sum);
  }
};

// h = factor * h + term, from h = 0, for elements (factor, term). Only for scans: order matters.
template <typename T>
struct Recurrence {
  struct State {
    T factor, term;
  };
  __device__ static State identity() { return {T(1), T(0)}; }
  template <typename In>
  __device__ static State lift(In element, long long) {
    return {convert<T>(element[0]), convert<T>(element[1])};
  }
  __device__ static State combine(State a, State b) {
    // A product of factors may overflow where the recurrence itself only scales a zero.
    return {a.factor * b.factor, a.term == T(0) ? b.term : a.term * b.factor + b.term};
  }
  template <typename Real>
  __device__ static T finish(State state, Real) {
    return state.term;
  }
};
