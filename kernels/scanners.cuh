// What a scan computes. It combines States in order, as a reducer does, but each is lifted from the
// elements of up to two arrays. A result may use the State `before` its element or the one
// `through` it, that of the second array, and that of a third at the scan's next position, or 1 at
// the last.
#include "reducers.cuh"

template <typename Reducer>
struct Running : Reducer {
  using State = typename Reducer::State;
  static constexpr bool HAS_SECOND = false;
  static constexpr bool HAS_THIRD = false;
  template <typename In, typename Other>
  __device__ static State lift(In element, Other, long long position) {
    return Reducer::lift(element, position);
  }
  template <typename Other>
  __device__ static auto result(State, State through, Other, Other) {
    return Reducer::finish(through, 1);
  }
};

// h = factor * h + term, from h = 0.
template <typename T>
struct Recurrence {
  struct State {
    T factor, term;
  };
  static constexpr bool HAS_SECOND = true;
  static constexpr bool HAS_THIRD = false;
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
  static constexpr bool HAS_THIRD = true;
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
