// The updates of optimizers, and the norm and clipping of gradients, on dense arrays.
// A task is CHUNK elements.
#pragma once
#include "math.h"

#define __device__ INLINE
#include "../update_rules.cuh"
#undef __device__

constexpr long CHUNK = 1024;  // as in _compiler/cpu/forms/optimizers.py

inline void count_step(long, long, float* step) { ++*step; }

// One pass, which reads and writes each array once. States that the rule lacks are null.
template <typename Rule, typename T>
void update(long begin, long end, T* param, const T* grad, T* first, T* second, T* third,
            const float* step, const T* settings, bool maximize, long size) {
  const Rule rule(settings, step ? *step : 0);
  const Objective<T> objective{T(maximize ? -1 : 1), Rule::PENALIZES ? settings[WEIGHT_DECAY] : 0};
  const auto apply = [&](long at, auto read, auto write) __attribute__((always_inline)) {
    auto value = read(param + at);
    decltype(value) state[3] = {};
    if constexpr (Rule::STATES > 0) state[0] = read(first + at);
    if constexpr (Rule::STATES > 1) state[1] = read(second + at);
    if constexpr (Rule::STATES > 2) state[2] = read(third + at);
    rule.apply(value, objective.gradient(value, read(grad + at)), state);
    write(param + at, value);
    if constexpr (Rule::STATES > 0) write(first + at, state[0]);
    if constexpr (Rule::STATES > 1) write(second + at, state[1]);
    if constexpr (Rule::STATES > 2) write(third + at, state[2]);
  };
  const long stop = smaller(end * CHUNK, size);
  long at = begin * CHUNK;
  for (; at + LANES<T> <= stop; at += LANES<T>)
    apply(at, [](const T* from) { return load(from); }, [](T* to, Vec<T> x) { store(to, x); });
  for (; at < stop; ++at)
    apply(at, [](const T* from) { return *from; }, [](T* to, T x) { *to = x; });
}

template <typename T>
void squares_of_chunks(long begin, long end, T* partials, const T* values, long size) {
  for (long task = begin; task < end; ++task) {
    const long stop = smaller((task + 1) * CHUNK, size);
    long at = task * CHUNK;
    Vec<T> sums[4] = {};
    for (; at + 4 * LANES<T> <= stop; at += 4 * LANES<T>) {
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) {
        const Vec<T> x = load(values + at + k * LANES<T>);
        sums[k] += x * x;
      }
    }
    T sum = sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; at < stop; ++at) sum += values[at] * values[at];
    partials[task] = sum;
  }
}

template <typename T>
void root_of_sum(long, long, T* norm, const T* partials, long count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (long at = 0; at < count; ++at) sum += partials[at];
  *norm = sqrt(sum);
}

template <typename T>
void clip_by_norm(long begin, long end, T* grad, const T* norm, T max_norm, long size) {
  const T factor = max_norm / (*norm + T(1e-6));
  if (factor >= 1) return;
  const long stop = smaller(end * CHUNK, size);
#pragma omp simd
  for (long at = begin * CHUNK; at < stop; ++at) grad[at] *= factor;
}

template <typename T>
void clip_by_value(long begin, long end, T* grad, T limit, long size) {
  const long stop = smaller(end * CHUNK, size);
#pragma omp simd
  for (long at = begin * CHUNK; at < stop; ++at) {
    const T x = grad[at] < -limit ? -limit : grad[at];
    grad[at] = (x > limit) | (limit != limit) ? limit : x;
  }
}
