// Reductions other than sums, over the middle of a contiguous (outer, count, inner) array.
// A task is up to COLUMNS neighbouring outputs with the same outer index.
#pragma once
#include "math.h"

constexpr long COLUMNS = 64;  // as in _compiler/cpu/forms/reductions.py

// The elements of a task's outputs.
template <typename T>
struct Columns {
  const T* input;
  long count, inner, width, first_output;

  INLINE Columns(long task, const T* all, long count, long inner) : count(count), inner(inner) {
    const long tiles = (inner + COLUMNS - 1) / COLUMNS;
    const long outer = tiles == 1 ? task : task / tiles, start = (task - outer * tiles) * COLUMNS;
    input = all + outer * count * inner + start;
    width = smaller(COLUMNS, inner - start), first_output = outer * inner + start;
  }

  // totals[column] = all term(element, column, position) of that column, combined.
  template <typename Total, typename Term, typename Combine>
  INLINE void reduce(Total* totals, Total identity, Term term, Combine combine) const {
    if (inner > 1) {
      for (long column = 0; column < width; ++column) totals[column] = identity;
      for (long at = 0; at < count; ++at) {
#pragma omp simd
        for (long column = 0; column < width; ++column)
          totals[column] = combine(totals[column], term(input[at * inner + column], column, at));
      }
      return;
    }
    constexpr long SIDE_BY_SIDE = 2 * LANES<float>;
    Total total = identity;
    long at = 0;
    if (count >= 2 * SIDE_BY_SIDE) {
      Total lanes[SIDE_BY_SIDE];
      for (Total& lane : lanes) lane = identity;
      for (; at + SIDE_BY_SIDE <= count; at += SIDE_BY_SIDE) {
#pragma omp simd
        for (long k = 0; k < SIDE_BY_SIDE; ++k)
          lanes[k] = combine(lanes[k], term(input[at + k], 0, at + k));
      }
#pragma GCC unroll 8
      for (long half = SIDE_BY_SIDE / 2; half; half /= 2) {
#pragma omp simd
        for (long k = 0; k < half; ++k) lanes[k] = combine(lanes[k], lanes[k + half]);
      }
      total = lanes[0];
    }
    for (; at < count; ++at) total = combine(total, term(input[at], 0, at));
    totals[0] = total;
  }

  // In double, so that a long chain of additions loses nothing that a float would keep.
  template <typename Term>
  INLINE void sum(double* totals, Term term) const {
    const auto of_element = [&](T x, long column, long) { return double(term(x, column)); };
    reduce(totals, 0.0, of_element, [](double a, double b) { return a + b; });
  }

  // NaN wins.
  template <bool LARGEST>
  INLINE void extreme(T* best) const {
    const T identity = T(0.5) ? T(LARGEST ? -__builtin_inf() : __builtin_inf())
                              : T(LARGEST ? -__LONG_LONG_MAX__ - 1 : __LONG_LONG_MAX__);
    const auto better = [](T a, T b) { return (LARGEST ? b > a : b < a) | (b != b) ? b : a; };
    reduce(best, identity, [](T x, long, long) { return x; }, better);
  }
};

// For float, double, long long, and bool as unsigned char. `values` or `positions` may be null.
template <typename T, bool LARGEST>
void extremes(long begin, long end, T* values, long long* positions, const T* input, long count,
              long inner) {
  for (long task = begin; task < end; ++task) {
    const Columns<T> columns(task, input, count, inner);
    T best[COLUMNS];
    columns.template extreme<LARGEST>(best);
    if (positions) {
      long long* const found = positions + columns.first_output;
      const auto place = [&](T x, long column, long at) -> long long {
        return (x == best[column]) | (x != x) ? at : count;
      };
      columns.reduce(found, 0LL + count, place, [](auto a, auto b) { return smaller(a, b); });
      for (long column = 0; column < columns.width; ++column)  // for the sign of a zero
        best[column] = columns.input[found[column] * inner + column];
    }
    for (long column = 0; values && column < columns.width; ++column)
      values[columns.first_output + column] = best[column];
  }
}

// The mean is measured from the first element, so that equal elements have no variance at all.
template <typename T>
void variance(long begin, long end, T* out, const T* input, long count, long inner, double divisor,
              bool takes_root) {
  for (long task = begin; task < end; ++task) {
    const Columns<T> columns(task, input, count, inner);
    double means[COLUMNS], squares[COLUMNS];
    columns.sum(means, [&](double x, long column) { return x - columns.input[column]; });
    for (long column = 0; column < columns.width; ++column)
      means[column] = columns.input[column] + means[column] / count;
    columns.sum(squares,
                [&](double x, long column) { return (x - means[column]) * (x - means[column]); });
    for (long column = 0; column < columns.width; ++column) {
      const double result = squares[column] / divisor;
      out[columns.first_output + column] = takes_root ? sqrt(result) : result;
    }
  }
}

template <typename T>
void euclidean_norm(long begin, long end, T* out, const T* input, long count, long inner) {
  for (long task = begin; task < end; ++task) {
    const Columns<T> columns(task, input, count, inner);
    double squares[COLUMNS];
    columns.sum(squares, [](T x, long) { return x * x; });
    for (long column = 0; column < columns.width; ++column)
      out[columns.first_output + column] = sqrt(T(squares[column]));
  }
}

template <typename T>
void log_sum_exp(long begin, long end, T* out, const T* input, long count, long inner) {
  for (long task = begin; task < end; ++task) {
    const Columns<T> columns(task, input, count, inner);
    T shifts[COLUMNS];
    double sums[COLUMNS];
    columns.template extreme<true>(shifts);
    for (long column = 0; column < columns.width; ++column)
      if (!__builtin_isfinite(shifts[column])) shifts[column] = 0;
    columns.sum(sums, [&](T x, long column) { return exp(x - shifts[column]); });
    for (long column = 0; column < columns.width; ++column)
      out[columns.first_output + column] = log(T(sums[column])) + shifts[column];
  }
}
