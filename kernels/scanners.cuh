// What a scan computes. It combines States in order, as a reducer does, but each is lifted from the
// elements of up to two arrays. A result may use the State `before` its element or the one
// `through` it, that of the second array, and one of a third.
#include "reducers.cuh"

enum Third {
  NO_THIRD,
  ONE_AHEAD,  // its element at the next position of the scan, or 1 at the last
  PER_LINE,   // it has one element for each line
};

template <typename Reducer>
struct Running : Reducer {
  using State = typename Reducer::State;
  static constexpr bool HAS_SECOND = false;
  static constexpr Third THIRD = NO_THIRD;
  template <typename In, typename Other>
  __device__ static State lift(In element, Other, long long position) {
    return Reducer::lift(element, position);
  }
  template <typename Other>
  __device__ static auto result(State, State through, Other, Other) {
    return Reducer::finish(through, 1);
  }
};

template <typename T>
struct EarlierProduct : Running<Product<T>> {
  template <typename Other>
  __device__ static T result(T before, T, Other, Other) {
    return before;
  }
};

// In reverse, given the EarlierProduct and the gradient of the whole product.
template <typename T>
struct ProductGradient : Running<Product<T>> {
  static constexpr bool HAS_SECOND = true;
  static constexpr Third THIRD = PER_LINE;
  __device__ static T result(T later, T, T earlier, T grad) {
    return grad * scalar::conjugate(earlier * later);
  }
};

// h = factor * h + term, from h = 0.
template <typename T>
struct Recurrence {
  struct State {
    T factor, term;
  };
  static constexpr bool HAS_SECOND = true;
  static constexpr Third THIRD = NO_THIRD;
  __device__ static State identity() { return {T(1), T(0)}; }
  template <typename In, typename Other>
  __device__ static State lift(In factor, Other term, long long) {
    return {convert<T>(factor), convert<T>(term)};
  }
  __device__ static State combine(State a, State b) {
    // A product of factors may overflow where the recurrence itself only scales a zero.
    return {a.factor * b.factor, a.term == T(0) ? b.term : a.term * b.factor + b.term};
  }
  template <typename Other>
  __device__ static T result(State, State through, Other, Other) {
    return through.term;
  }
};

// In reverse, given the running product and its gradient: h = input * (h + grad) is what all later
// products pass back to the one before an element.
template <typename T>
struct RunningProductGradient : Recurrence<T> {
  using State = typename Recurrence<T>::State;
  static constexpr Third THIRD = ONE_AHEAD;
  template <typename In, typename Other>
  __device__ static State lift(In input, Other grad, long long) {
    const T factor = scalar::conjugate(convert<T>(input));
    return Recurrence<T>::combine({T(1), convert<T>(grad)}, {factor, T(0)});
  }
  template <typename Other>
  __device__ static T result(State later, State, Other grad, Other earlier) {
    return (later.term + convert<T>(grad)) * scalar::conjugate(convert<T>(earlier));
  }
};
