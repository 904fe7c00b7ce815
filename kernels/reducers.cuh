// What a reduction computes: a State, made from each element, combined in any order, then finished.
// `divisor` is the number of elements, less any correction; for a PowerNorm it is the exponent.
// Some can also give a `second` result from the same State.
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

// Adds a thread's batch of elements to its state. `position(k)`, that of element k, grows with k.
// A reducer that ABSORBS has a cheaper way to do so than to combine once for each.
template <typename Reducer, typename In, int COUNT, typename Position, typename Real>
__device__ void absorb(typename Reducer::State& state, const In (&batch)[COUNT], Position position,
                       Real divisor) {
  if constexpr (Reducer::ABSORBS) {
    state = Reducer::absorb(state, batch, position, divisor);
  } else {
#pragma unroll
    for (int k = 0; k < COUNT; ++k)
      state = Reducer::combine(state, Reducer::lift(batch[k], position(k)));
  }
}

template <typename T>
struct OfValues {
  using State = T;
  static constexpr bool ABSORBS = false;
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
struct NonZeros : Sum<T> {
  template <typename In>
  __device__ static T lift(In element, long long) {
    return convert<bool>(element);
  }
};

template <typename T>
struct NanSum : Sum<T> {
  template <typename In>
  __device__ static T lift(In element, long long) {
    return scalar::isnan(convert<T>(element)) ? 0 : convert<T>(element);
  }
};

template <typename T>
struct NanMean {
  struct alignas(2 * sizeof(T)) State {
    T sum, count;
  };
  static constexpr bool ABSORBS = false;
  __device__ static State identity() { return {0, 0}; }
  template <typename In>
  __device__ static State lift(In element, long long) {
    return scalar::isnan(convert<T>(element)) ? identity() : State{convert<T>(element), 1};
  }
  __device__ static State combine(State a, State b) { return {a.sum + b.sum, a.count + b.count}; }
  template <typename Real>
  __device__ static T finish(State state, Real) {
    return state.sum / state.count;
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
struct PowerNorm : Sum<T> {
  static constexpr bool ABSORBS = true;
  template <typename In, int COUNT, typename Position>
  __device__ static T absorb(T sum, const In (&batch)[COUNT], Position, T exponent) {
#pragma unroll
    for (In element : batch) {
      const T size = fabs(convert<T>(element));
      sum += is_half<In> ? __powf(size, exponent) : pow(size, exponent);  // exact enough for halves
    }
    return sum;
  }
  __device__ static T finish(T sum, T exponent) { return pow(sum, 1 / exponent); }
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

template <typename Reducer>
struct OfMagnitudes : Reducer {
  template <typename In>
  __device__ static auto lift(In element, long long position) {
    return fabs(Reducer::lift(element, position));
  }
};

template <typename T>
using SumNorm = OfMagnitudes<Sum<T>>;
template <typename T>
using MaxNorm = OfMagnitudes<Max<T>>;
template <typename T>
using MinNorm = OfMagnitudes<Min<T>>;

// The `second` result counts the elements that equal the extreme, and so share its gradient.
template <typename Extreme>
struct Tied {
  using T = typename Extreme::State;
  struct alignas(2 * sizeof(T)) State {
    T value, ties;
  };
  static constexpr bool ABSORBS = true;
  __device__ static State identity() { return {Extreme::identity(), 0}; }
  __device__ static bool wins(T value, T extreme) { return (value == extreme) | (value != value); }
  __device__ static State combine(State a, State b) {
    const T extreme = Extreme::combine(a.value, b.value);
    return {extreme, (wins(a.value, extreme) ? a.ties : 0) + (wins(b.value, extreme) ? b.ties : 0)};
  }
  template <typename In, int COUNT, typename Position, typename Real>
  __device__ static State absorb(State state, const In (&batch)[COUNT], Position, Real) {
    T extreme = state.value;
#pragma unroll
    for (In element : batch) extreme = Extreme::combine(extreme, Extreme::lift(element, 0));
    T ties = wins(state.value, extreme) ? state.ties : 0;
#pragma unroll
    for (In element : batch)
      if (wins(Extreme::lift(element, 0), extreme)) ++ties;
    return {extreme, ties};
  }
  template <typename Real>
  __device__ static T finish(State state, Real) {
    return state.value;
  }
  __device__ static T second(State state) { return state.ties; }
};

template <typename T>
using TiedMax = Tied<Max<T>>;
template <typename T>
using TiedMin = Tied<Min<T>>;
template <typename T>
using TiedMaxNorm = Tied<MaxNorm<T>>;
template <typename T>
using TiedMinNorm = Tied<MinNorm<T>>;

template <typename T>
struct MinAndMax {
  struct alignas(2 * sizeof(T)) State {
    T low, high;
  };
  static constexpr bool ABSORBS = false;
  __device__ static State identity() { return {highest<T>(), lowest<T>()}; }
  template <typename In>
  __device__ static State lift(In element, long long) {
    return {convert<T>(element), convert<T>(element)};
  }
  __device__ static State combine(State a, State b) {
    return {scalar::minimum(a.low, b.low), scalar::maximum(a.high, b.high)};
  }
  template <typename Real>
  __device__ static T finish(State state, Real) {
    return state.low;
  }
  __device__ static T second(State state) { return state.high; }
};

// The position of the extreme value. NaN wins, and a tie goes to the first position or the LAST.
template <typename T, bool LARGEST, bool LAST, typename Index = long long>
struct PositionOf {
  struct alignas(sizeof(T) > 4 || sizeof(Index) > 4 ? 16 : 8) State {
    T value;
    Index position;
  };
  static constexpr bool ABSORBS = !LAST;
  __device__ static State identity() {
    return {LARGEST ? lowest<T>() : highest<T>(), LAST ? lowest<Index>() : highest<Index>()};
  }
  template <typename In>
  __device__ static State lift(In element, Index position) {
    return {convert<T>(element), position};
  }
  __device__ static bool wins_or_ties(T a, T b) { return (LARGEST ? a >= b : a <= b) | (a != a); }
  __device__ static State combine(State a, State b) {
    const bool has_tie = (a.position < b.position) != LAST;
    const bool wins = wins_or_ties(a.value, b.value) & (has_tie | !wins_or_ties(b.value, a.value));
    return {wins ? a.value : b.value, wins ? a.position : b.position};
  }
  // From the back, so that ties need no comparison of positions.
  template <typename In, int COUNT, typename Position, typename Real>
  __device__ static State absorb(State state, const In (&batch)[COUNT], Position position, Real) {
    T best = convert<T>(batch[COUNT - 1]);
    unsigned place = COUNT - 1;
#pragma unroll
    for (int k = COUNT - 2; k >= 0; --k)
      if (const T x = convert<T>(batch[k]); wins_or_ties(x, best)) best = x, place = k;
    return combine(state, {best, Index(position(place))});
  }
  template <typename Real>
  __device__ static long long finish(State state, Real) {
    return state.position;
  }
  __device__ static T second(State state) { return state.value; }
};

template <typename T, typename Index = long long>
using ArgMax = PositionOf<T, true, false, Index>;
template <typename T, typename Index = long long>
using ArgMin = PositionOf<T, false, false, Index>;
template <typename T>
using ArgLastMax = PositionOf<T, true, true>;
template <typename T>
using ArgLastMin = PositionOf<T, false, true>;

// Welford's method: `squares` are measured from the mean so far, so a large mean cancels nothing.
// The `second` result, which needs WITH_MEAN, is the mean.
template <typename T, bool WITH_MEAN = false>
struct Variance {
  struct alignas(16) State {
    T count, mean, squares;
    T total;  // unlike `mean`, exact for whole numbers and not NaN for an infinite one
  };
  static constexpr bool ABSORBS = true;
  __device__ static State identity() { return {}; }
  // Only corrections to a mean are scaled by this, so its last bit does not matter.
  __device__ static T inverse(T count) {
    if constexpr (is_same<T, float>)
      asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(count));
    else
      count = 1 / count;
    return count;
  }
  __device__ static State combine(State a, State b) {
    const T count = a.count + b.count, gap = b.mean - a.mean;
    const T shift = a.count == 0 ? gap : gap * (b.count * inverse(count));
    return {count, a.mean + shift, a.squares + b.squares + gap * (shift * a.count),
            WITH_MEAN ? a.total + b.total : 0};
  }
  // Measures the whole batch from one origin, which then moves to the new mean.
  template <typename In, int COUNT, typename Position, typename Real>
  __device__ static State absorb(State state, const In (&batch)[COUNT], Position, Real) {
    const T origin = state.count == 0 ? convert<T>(batch[0]) : state.mean;
    T sum = convert<T>(batch[0]) - origin, squares = sum * sum;
#pragma unroll
    for (int k = 1; k < COUNT; ++k) {
      const T gap = convert<T>(batch[k]) - origin;
      sum += gap, squares += gap * gap;
    }
    T total = 0;
    if constexpr (WITH_MEAN) {
      total = state.total;
#pragma unroll
      for (In element : batch) total += convert<T>(element);
    }
    const T count = state.count + COUNT, shift = sum * inverse(count);
    // Fused, so that squares that overflow stay infinite. An infinite element gives NaN.
    return {count, origin + shift, state.squares + fma(-sum, shift, squares), total};
  }
  template <typename Real>
  __device__ static T finish(State state, Real divisor) {
    // Tiny squares flush to zero, while what `absorb` takes off them may not.
    return (state.squares <= 0 ? 0 : state.squares) / T(divisor);
  }
  __device__ static T second(State state) { return state.total / state.count; }
};

template <typename T, bool WITH_MEAN = false>
struct Deviation : Variance<T, WITH_MEAN> {
  using Base = Variance<T, WITH_MEAN>;
  template <typename Real>
  __device__ static T finish(typename Base::State state, Real divisor) {
    return sqrt(Base::finish(state, divisor));
  }
};

template <typename T>
using VarianceAndMean = Variance<T, true>;
template <typename T>
using DeviationAndMean = Deviation<T, true>;

template <typename T>
struct LogSumExp {
  struct alignas(2 * sizeof(T)) State {
    T largest, sum;  // of exp(x - largest)
  };
  static constexpr bool ABSORBS = true;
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
  template <typename In, int COUNT, typename Position, typename Real>
  __device__ static State absorb(State state, const In (&batch)[COUNT], Position, Real) {
    T largest = state.largest;
#pragma unroll
    for (In element : batch) largest = fmax(largest, convert<T>(element));
    const T origin = scalar::isfinite(largest) ? largest : 0;
    T sum = state.sum * exp(state.largest - origin);
#pragma unroll
    for (In element : batch) sum += exp(convert<T>(element) - origin);
    return {largest, sum};
  }
  template <typename Real>
  __device__ static T finish(State state, Real) {
    return state.largest + log(state.sum);
  }
  __device__ static T second(State state) { return finish(state, 0); }
};
