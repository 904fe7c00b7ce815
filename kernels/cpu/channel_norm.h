// Batch and group normalization of contiguous (batch, channels, pixels) arrays.
//
// A task is a set of planes that share statistics, and stays in the cache between its passes. It is
// a channel of every sample if `groups` is 0, and otherwise a group of one sample's channels.
// Frozen statistics are given, and do not depend on the input.
#pragma once
#include "vector.h"

struct Sets {
  long batch, channels, pixels, groups;

  long planes() const { return groups ? channels / groups : batch; }
  long plane(long set, long number) const {
    return groups ? set * planes() + number : number * channels + set;
  }
  long channel(long set, long number) const {
    return groups ? set % groups * planes() + number : set;
  }
};

// The sum of term(read) over a plane, where read(array) is an element, or a vector of them.
template <typename T, typename Term>
INLINE double sum_over_plane(long pixels, Term term) {
  constexpr long CHUNK = 4096;  // after which the rounding errors of a float start to show
  const auto vector = [&](long at) {
    return term([&](const T* array) { return load(array + at); });
  };
  double total = 0;
  for (long at = 0; at < pixels;) {
    const long stop = smaller(at + CHUNK, pixels);
    Vec<T> even{}, odd{};
    for (; at + 2 * LANES<T> <= stop; at += 2 * LANES<T>)
      even += vector(at), odd += vector(at + LANES<T>);
    if (at + LANES<T> <= stop) even += vector(at), at += LANES<T>;
    T sum = sum_lanes(even + odd);
    for (; at < stop; ++at) sum += term([&](const T* array) { return array[at]; });
    total += sum;
  }
  return total;
}

// `variances` is null if the statistics are frozen.
template <typename T>
void channel_norm(long begin, long end, T* result, T* means, T* rstds, T* variances, const T* input,
                  const T* weight, const T* bias, const long* table, double eps) {
  const Sets sets = *reinterpret_cast<const Sets*>(table);
  const long planes = sets.planes(), pixels = sets.pixels;
  for (long set = begin; set < end; ++set) {
    if (variances) {
      const auto average = [&](T origin, auto term) {
        double sum = 0;
        for (long number = 0; number < planes; ++number) {
          const T* x = input + sets.plane(set, number) * pixels;
          sum += sum_over_plane<T>(pixels, [&](auto read) { return term(read(x) - origin); });
        }
        return sum / (planes * pixels);
      };
      const auto itself = [](auto deviation) { return deviation; };
      const auto square = [](auto deviation) { return deviation * deviation; };
      means[set] = average(0, itself);
      double variance = average(means[set], square);
      if (is_swamped<double>(means[set], variance)) {
        means[set] += average(means[set], itself);
        variance = average(means[set], square);
      }
      rstds[set] = 1 / __builtin_sqrt(variance + eps);
      variances[set] = variance * (planes * pixels) / (planes * pixels - 1);
    }
    for (long number = 0; number < planes; ++number) {
      const long start = sets.plane(set, number) * pixels, channel = sets.channel(set, number);
      const T mean = means[set], scale = rstds[set] * (weight ? weight[channel] : 1);
      const T shift = bias ? bias[channel] : 0;
#pragma omp simd
      for (long at = start; at < start + pixels; ++at)
        result[at] = (input[at] - mean) * scale + shift;
    }
  }
}

// For groups, grad_weight and grad_bias get an element per plane, for `sum_samples` to finish.
template <typename T>
void channel_norm_backward(long begin, long end, T* grad_input, T* grad_weight, T* grad_bias,
                           const T* grad, const T* input, const T* weight, const T* means,
                           const T* rstds, const long* table, bool frozen) {
  const Sets sets = *reinterpret_cast<const Sets*>(table);
  const long planes = sets.planes(), pixels = sets.pixels;
  for (long set = begin; set < end; ++set) {
    const T mean = means[set], rstd = rstds[set];
    double products = 0, sum = 0, weighted_products = 0, weighted_sum = 0;
    for (long number = 0; number < planes; ++number) {
      const long plane = sets.plane(set, number);
      const T *g = grad + plane * pixels, *x = input + plane * pixels;
      const double own_products =
          rstd * sum_over_plane<T>(pixels, [&](auto read) { return read(g) * (read(x) - mean); });
      const double own_sum = sum_over_plane<T>(pixels, [&](auto read) { return read(g); });
      const T scale = weight ? weight[sets.channel(set, number)] : 1;
      products += own_products, weighted_products += own_products * scale;
      sum += own_sum, weighted_sum += own_sum * scale;
      if (sets.groups) grad_weight[plane] = own_products, grad_bias[plane] = own_sum;
    }
    if (!sets.groups) grad_weight[set] = products, grad_bias[set] = sum;
    const T slope = weighted_products * rstd * rstd / (planes * pixels);
    const T level = weighted_sum * rstd / (planes * pixels);
    for (long number = 0; number < planes; ++number) {
      const long start = sets.plane(set, number) * pixels;
      const T scale = rstd * (weight ? weight[sets.channel(set, number)] : 1);
      if (frozen) {
#pragma omp simd
        for (long at = start; at < start + pixels; ++at) grad_input[at] = grad[at] * scale;
      } else {
#pragma omp simd
        for (long at = start; at < start + pixels; ++at)
          grad_input[at] = grad[at] * scale - (level + (input[at] - mean) * slope);
      }
    }
  }
}

// A task is a channel.
template <typename T>
void sum_samples(long begin, long end, T* totals, const T* by_plane, long batch, long channels) {
  for (long channel = begin; channel < end; ++channel) {
    double total = 0;
    for (long sample = 0; sample < batch; ++sample) total += by_plane[sample * channels + channel];
    totals[channel] = total;
  }
}

// Batch normalization of planes shorter than a vector goes down the columns of a matrix with a row
// per sample. A task is as many channels as fit in COLUMNS.
constexpr long COLUMNS = 64;

struct Strip {
  long first, channels, pixels, batch, start, width, pitch;

  Strip(const Sets& sets, long task)
      : first(task * (COLUMNS / sets.pixels)),
        channels(smaller(COLUMNS / sets.pixels, sets.channels - first)),
        pixels(sets.pixels),
        batch(sets.batch),
        start(first * pixels),
        width(channels * pixels),
        pitch(sets.channels * pixels) {}

  // Calls visit(place in the array, column) for each element.
  template <typename Visit>
  INLINE void for_each(Visit visit) const {
    for (long row = start; row < start + batch * pitch; row += pitch)
#pragma omp simd
      for (long column = 0; column < width; ++column) visit(row + column, column);
  }

  // Calls use(channel, sum) with each channel's sum of term(place, column).
  template <typename Term, typename Use>
  INLINE void sum(Term term, Use use) const {
    double sums[COLUMNS] = {};
    for_each([&](long at, long column) { sums[column] += term(at, column); });
    for (long channel = 0; channel < channels; ++channel) {
      double total = 0;
      for (long pixel = 0; pixel < pixels; ++pixel) total += sums[channel * pixels + pixel];
      use(first + channel, total);
    }
  }

  template <typename T, typename Value>
  INLINE void spread(T (&by_column)[COLUMNS], Value of_channel) const {
    for (long column = 0; column < width; ++column)
      by_column[column] = of_channel(first + column / pixels);
  }
};

template <typename T>
void column_norm(long begin, long end, T* result, T* means, T* rstds, T* variances, const T* input,
                 const T* weight, const T* bias, const long* table, double eps) {
  for (long task = begin; task < end; ++task) {
    const Strip strip(*reinterpret_cast<const Sets*>(table), task);
    const long count = strip.batch * strip.pixels;
    T mean[COLUMNS], scale[COLUMNS], shift[COLUMNS];
    if (variances)
      strip.sum([&](long at, long) { return input[at]; },
                [&](long channel, double sum) { means[channel] = sum / count; });
    strip.spread(mean, [&](long channel) { return means[channel]; });
    if (variances)
      strip.sum(
          [&](long at, long column) {
            return (input[at] - mean[column]) * (input[at] - mean[column]);
          },
          [&](long channel, double squares) {
            rstds[channel] = 1 / __builtin_sqrt(squares / count + eps);
            variances[channel] = squares / (count - 1);
          });
    strip.spread(scale,
                 [&](long channel) { return rstds[channel] * (weight ? weight[channel] : 1); });
    strip.spread(shift, [&](long channel) { return bias ? bias[channel] : 0; });
    strip.for_each([&](long at, long column) {
      result[at] = (input[at] - mean[column]) * scale[column] + shift[column];
    });
  }
}

template <typename T>
void column_norm_backward(long begin, long end, T* grad_input, T* grad_weight, T* grad_bias,
                          const T* grad, const T* input, const T* weight, const T* means,
                          const T* rstds, const long* table, bool frozen) {
  for (long task = begin; task < end; ++task) {
    const Strip strip(*reinterpret_cast<const Sets*>(table), task);
    const long count = strip.batch * strip.pixels;
    T mean[COLUMNS], scale[COLUMNS], slope[COLUMNS], level[COLUMNS];
    strip.spread(mean, [&](long channel) { return means[channel]; });
    strip.sum([&](long at, long column) { return grad[at] * (input[at] - mean[column]); },
              [&](long channel, double sum) { grad_weight[channel] = sum * rstds[channel]; });
    strip.sum([&](long at, long) { return grad[at]; },
              [&](long channel, double sum) { grad_bias[channel] = sum; });
    strip.spread(scale,
                 [&](long channel) { return rstds[channel] * (weight ? weight[channel] : 1); });
    strip.spread(slope,
                 [&](long channel) { return grad_weight[channel] * rstds[channel] / count; });
    strip.spread(level, [&](long channel) { return grad_bias[channel] / count; });
    if (frozen)
      strip.for_each([&](long at, long column) { grad_input[at] = grad[at] * scale[column]; });
    else
      strip.for_each([&](long at, long column) {
        const T through_statistics = level[column] + (input[at] - mean[column]) * slope[column];
        grad_input[at] = (grad[at] - through_statistics) * scale[column];
      });
  }
}
