// Softmax, or with LOG its logarithm, and cross-entropy. A task is a Row, or some Columns.
#pragma once
#include "lines.h"

template <typename T>
INLINE Vec<T> load_logits(const T* address, int count) {
  return load_first<T>(address, count, -__builtin_inff());
}

// exp(x) for x <= 0, which needs no care for overflow. A subnormal result becomes zero.
INLINE Vec<float> exp_below_one(Vec<float> x) {
  const auto vanishes = x < -87.f;
  const Exponential<Vec<float>, Vec<int>> e(vanishes ? Vec<float>{} : x);
  return vanishes ? Vec<float>{} : (1.f + e.rest) * e.power_of_two(e.twos);
}
INLINE Vec<double> exp_below_one(Vec<double> x) { return exp(x); }

// A NaN may be lost here, but it reaches the sum of the exponentials.
template <typename T, typename Line>
INLINE Vec<T> largest_of(const Line& line, const T* input) {
  Vec<T> largest = broadcast<T>(-__builtin_inff());
  line.each([&](long at, int count)
                INLINE_LAMBDA { largest = larger(largest, load_logits(input + at, count)); });
  return line.largest(largest);
}

template <typename T, typename Line, bool LOG>
void softmax(long begin, long end, T* result, const T* input, long length, long inner) {
  const long run = Line::run(length);
  end *= LINES_PER_TASK<Line>;
  for (long first = begin * LINES_PER_TASK<Line>; first < end; first += run) {
    const long lines = smaller(run, end - first);
    Vec<T> largest[LONGEST_RUN], normalizers[LONGEST_RUN];
    for (long k = 0; k < lines; ++k) largest[k] = largest_of(Line(first + k, length, inner), input);
    for (long k = 0; k < lines; ++k) {
      const Vec<T> top = largest[k];
      normalizers[k] = Line(first + k, length, inner).sum([&](long at, int count) INLINE_LAMBDA {
        const Vec<T> weights = exp_below_one(load_logits(input + at, count) - top);
        if (!LOG) store_first(result + at, count, weights);
        return weights;
      });
    }
    for (long k = 0; k < lines; ++k) {
      const Vec<T> top = largest[k];
      const Vec<T> normalizer = LOG ? Line::logarithm(normalizers[k]) : 1 / normalizers[k];
      Line(first + k, length, inner).each([&](long at, int count) INLINE_LAMBDA {
        const Vec<T> x = load_first((LOG ? input : result) + at, count);
        store_first(result + at, count, LOG ? x - top - normalizer : x * normalizer);
      });
    }
  }
}

// grad_input = result * (grad - sum(grad * result)), or with LOG grad - exp(result) * sum(grad).
template <typename T, typename Line, bool LOG>
void softmax_backward(long begin, long end, T* grad_input, const T* grad, const T* result,
                      long length, long inner) {
  for (long index = begin * LINES_PER_TASK<Line>; index < end * LINES_PER_TASK<Line>; ++index) {
    const Line line(index, length, inner);
    const Vec<T> sum = line.sum([&](long at, int count) INLINE_LAMBDA {
      const Vec<T> g = load_first(grad + at, count);
      return LOG ? g : g * load_first(result + at, count);
    });
    line.each([&](long at, int count) INLINE_LAMBDA {
      const Vec<T> g = load_first(grad + at, count), y = load_first(result + at, count);
      store_first(grad_input + at, count, LOG ? g - exp_below_one(y) * sum : y * (g - sum));
    });
  }
}

// The loss of each row, and what backward needs: see cross_entropy.cu. False for a bad target.
template <typename T>
bool cross_entropy(long begin, long end, T* losses, T* largest, T* log_sum, const T* logits,
                   const long long* targets, long classes, long ignore_index, T smoothing) {
  const long run = Row<T>::run(classes);
  for (long first = begin; first < end; first += run) {
    const long last = smaller(first + run, end);
    for (long index = first; index < last; ++index)
      largest[index] = largest_of(Row<T>(index, classes), logits)[0];
    for (long index = first; index < last; ++index) {
      const T top = largest[index];
      log_sum[index] = Row<T>(index, classes).sum([&](long at, int count) INLINE_LAMBDA {
        return exp_below_one(load_logits(logits + at, count) - top);
      })[0];
    }
  }
#pragma omp simd
  for (long index = begin; index < end; ++index) log_sum[index] = log(log_sum[index]);
  for (long index = begin; index < end; ++index) {
    const long target = targets[index];
    losses[index] = 0;
    if (target == ignore_index) continue;
    if (target < 0 || target >= classes) return false;
    const T top = largest[index];
    T expected = logits[index * classes + target] - top;
    if (smoothing != 0) {
      const T total = Row<T>(index, classes).sum([&](long at, int count) INLINE_LAMBDA {
        return load_first(logits + at, count, top) - top;
      })[0];
      expected = expected * (1 - smoothing) + total / classes * smoothing;
    }
    losses[index] = log_sum[index] - expected;
  }
  return true;
}

// The sum of the losses, or their mean over the rows that are not ignored. It is one task.
template <typename T>
void cross_entropy_total(long, long, T* loss, T* divisor, const T* losses, const long long* targets,
                         long rows, long ignore_index, bool mean) {
  double sum = 0;
  long count = 0;
  for (long index = 0; index < rows; ++index)
    sum += losses[index], count += targets[index] != ignore_index;
  *divisor = mean ? count : 1;
  *loss = sum / *divisor;
}

template <typename T>
void cross_entropy_backward(long begin, long end, T* grad_logits, const T* grad, long grad_stride,
                            const T* divisor, const T* logits, const long long* targets,
                            const T* largest, const T* log_sum, long classes, long ignore_index,
                            T smoothing) {
  const T of_each = smoothing / classes;
  for (long index = begin; index < end; ++index) {
    const Row<T> row(index, classes);
    const long target = targets[index];
    if (target == ignore_index || target < 0 || target >= classes) {
      __builtin_memset(grad_logits + row.start, 0, classes * sizeof(T));
      continue;
    }
    const T scale = grad[index * grad_stride] / *divisor;
    const T top = largest[index], normalizer = log_sum[index];
    row.each([&](long at, int count) INLINE_LAMBDA {
      const Vec<T> chances = exp_below_one(load_logits(logits + at, count) - top - normalizer);
      store_first(grad_logits + at, count, (chances - of_each) * scale);
    });
    grad_logits[row.start + target] -= (1 - smoothing) * scale;
  }
}

// The shares of a row's classes: see dense_cross_entropy.cu. A label's own share is left out.
// `probabilities` is null for labels, and `weight` for ones.
template <typename T>
struct Shares {
  const T *probabilities, *weight;
  T kept, spread;

  INLINE Vec<T> load(const Row<T>& row, long at, int count) const {
    Vec<T> shares = broadcast(spread);
    if (probabilities) shares += load_first(probabilities + at, count) * kept;
    const T ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    return shares * load_first(weight ? weight + (at - row.start) : ones, count);
  }
  INLINE T of_label(long label) const { return weight ? kept * weight[label] : kept; }
};

// Exactly one of `labels` and `probabilities` is given. False for a bad label.
template <typename T>
bool dense_cross_entropy(long begin, long end, T* losses, T* largest, T* log_sum, T* mass,
                         const T* logits, const long long* labels, const T* probabilities,
                         const T* weight, long classes, long ignore_index, T smoothing) {
  const Shares<T> shares{probabilities, weight, 1 - smoothing, smoothing / classes};
  for (long index = begin; index < end; ++index) {
    const Row<T> row(index, classes);
    const T top = largest[index] = largest_of(row, logits)[0];
    log_sum[index] = log(row.sum([&](long at, int count) INLINE_LAMBDA {
      return exp_below_one(load_logits(logits + at, count) - top);
    })[0]);
    losses[index] = mass[index] = 0;
    if (labels && labels[index] == ignore_index) continue;
    T total = 0, below = 0;
    if (probabilities || smoothing != 0) {
      total = row.sum([&](long at, int n) INLINE_LAMBDA { return shares.load(row, at, n); })[0];
      below = row.sum([&](long at, int count) INLINE_LAMBDA {
        return shares.load(row, at, count) * (top - load_first(logits + at, count, top));
      })[0];
    }
    if (labels) {
      const long label = labels[index];
      if (label < 0 || label >= classes) return false;
      total += shares.of_label(label);
      below += shares.of_label(label) * (top - logits[row.start + label]);
    }
    losses[index] = total * log_sum[index] + below, mass[index] = total;
  }
  return true;
}

template <typename T>
void dense_cross_entropy_backward(long begin, long end, T* grad_logits, const T* grad,
                                  const T* largest, const T* log_sum, const T* mass,
                                  const T* logits, const long long* labels, const T* probabilities,
                                  const T* weight, long classes, long ignore_index, T smoothing) {
  const Shares<T> shares{probabilities, weight, 1 - smoothing, smoothing / classes};
  for (long index = begin; index < end; ++index) {
    const Row<T> row(index, classes);
    const long label = labels ? labels[index] : 0;
    if (labels && (label == ignore_index || label < 0 || label >= classes)) {
      __builtin_memset(grad_logits + row.start, 0, classes * sizeof(T));
      continue;
    }
    const T scale = grad[index], top = largest[index], normalizer = log_sum[index];
    const T total = mass[index];
    row.each([&](long at, int count) INLINE_LAMBDA {
      const Vec<T> chances = exp_below_one(load_logits(logits + at, count) - top - normalizer);
      store_first(grad_logits + at, count, (chances * total - shares.load(row, at, count)) * scale);
    });
    if (labels) grad_logits[row.start + label] -= shares.of_label(label) * scale;
  }
}
