// Layer and RMS normalization of rows. layer_norm.cu has the formulas. weight and bias may be null.
#pragma once
#include "lines.h"

template <typename T>
INLINE Vec<T> load_or(const T* optional, long column, int count, T otherwise) {
  return optional ? load_first(optional + column, count) : broadcast(otherwise);
}

// A task is a row.
template <typename T>
void layer_norm(long begin, long end, T* result, T* means, T* rstds, const T* input,
                const T* weight, const T* bias, long columns, T eps, bool centered) {
  const auto itself = [](Vec<T> deviations) INLINE_LAMBDA { return deviations; };
  const auto square = [](Vec<T> deviations) INLINE_LAMBDA { return deviations * deviations; };
  const auto average = [&](long index, T origin, auto term) INLINE_LAMBDA {
    const Vec<T> sum = Row<T>(index, columns).sum([&](long at, int count) INLINE_LAMBDA {
      return term(load_first(input + at, count, origin) - origin);
    });
    return sum[0] / columns;
  };
  const long run = Row<T>::run(columns);
  for (long first = begin; first < end; first += run) {
    const long last = smaller(first + run, end);
    for (long index = first; index < last; ++index)
      means[index] = centered ? average(index, 0, itself) : 0;
    for (long index = first; index < last; ++index) {
      T variance = average(index, means[index], square);
      if (is_swamped(means[index], variance)) {
        means[index] += average(index, means[index], itself);
        variance = average(index, means[index], square);
      }
      rstds[index] = 1 / sqrt(variance + eps);
    }
    for (long index = first; index < last; ++index) {
      const Row<T> row(index, columns);
      const T mean = means[index], rstd = rstds[index];
      row.each([&](long at, int count) INLINE_LAMBDA {
        const Vec<T> w = load_or<T>(weight, at - row.start, count, 1);
        const Vec<T> b = load_or<T>(bias, at - row.start, count, 0);
        store_first(result + at, count, (load_first(input + at, count) - mean) * rstd * w + b);
      });
    }
  }
}

// A task is `rows_per_task` rows. It writes their share of the parameters' gradients to its own
// row of weight_shares and of bias_shares. Each of the three results may be null.
template <typename T>
void layer_norm_backward(long begin, long end, T* grad_input, T* weight_shares, T* bias_shares,
                         const T* grad, const T* input, const T* weight, const T* means,
                         const T* rstds, long rows, long columns, long rows_per_task,
                         bool centered) {
  const auto add_to = [](T* sums, int count, Vec<T> terms) INLINE_LAMBDA {
    store_first(sums, count, load_first(sums, count) + terms);
  };
  for (long task = begin; task < end; ++task) {
    const long share = task * columns, last = smaller((task + 1) * rows_per_task, rows);
    if (weight_shares) __builtin_memset(weight_shares + share, 0, columns * sizeof(T));
    if (bias_shares) __builtin_memset(bias_shares + share, 0, columns * sizeof(T));
    for (long index = task * rows_per_task; index < last; ++index) {
      const Row<T> row(index, columns);
      const T mean = means[index], rstd = rstds[index];
      Vec<T> shifts = {};
      const Vec<T> slopes = row.sum([&](long at, int count) INLINE_LAMBDA {
        const long column = at - row.start;
        const Vec<T> g = load_first(grad + at, count), w = load_or<T>(weight, column, count, 1);
        const Vec<T> products = g * ((load_first(input + at, count, mean) - mean) * rstd);
        if (weight_shares) add_to(weight_shares + share + column, count, products);
        if (bias_shares) add_to(bias_shares + share + column, count, g);
        shifts += g * w;
        return products * w;
      });
      if (!grad_input) continue;
      const T scale = rstd / columns, shift = centered ? sum_lanes(shifts) * scale : 0;
      const Vec<T> slope = slopes * scale;
      row.each([&](long at, int count) INLINE_LAMBDA {
        const Vec<T> g =
            load_first(grad + at, count) * load_or<T>(weight, at - row.start, count, 1);
        const Vec<T> normalized = (load_first(input + at, count) - mean) * rstd;
        store_first(grad_input + at, count, g * rstd - shift - normalized * slope);
      });
    }
  }
}

// Sums the rows of `shares`. A task is some Columns.
template <typename T>
void add_shares(long begin, long end, T* totals, const T* shares, long rows, long columns) {
  constexpr long PER_TASK = LINES_PER_TASK<Columns<T>>;
  for (long index = begin * PER_TASK; index < end * PER_TASK; ++index) {
    const Columns<T> line(index, rows, columns);
    const auto term = [&](long at, int count)
                          INLINE_LAMBDA { return load_first(shares + at, count); };
    if (line.count > 0) store_first(totals + line.start, line.count, line.sum(term));
  }
}
