// Flash attention and its gradients: the twin of `_backends/cpu/attention.py`.
//
// A tile of queries goes through the keys that it can see, MOST_KEYS at a time. Its queries lie
// along the lanes of the vectors, so only they are transposed: keys and values are read in place.
#pragma once
#include "attention_tiles.h"
#include "math.h"

namespace attention {

struct Strides {
  long batch, head, row;  // the rows are contiguous

  template <typename T>
  T* at(T* data, long batch_index, long head_index, long row_index) const {
    return data + batch_index * batch + head_index * head + row_index * row;
  }
};

struct Problem {
  long heads, group;  // `group` query heads share a key head
  long queries, keys, features, value_features;
  long is_causal, dropout_threshold;
  Strides query, key, value, result, mask;
  Strides grad, grad_query, grad_key, grad_value;  // only backward has these
};

// `Mask` is bytes that are 1 where attention is allowed, or T to be added.
template <typename T, typename Mask>
struct Tile {
  static constexpr T HIDDEN = -__builtin_inff();
  const Problem& problem;
  const long batch, head, first, count;
  const long in_sight;  // keys
  const Mask* const mask;
  Rows<T> query;  // scaled
  Line<T> query_lines[MOST_FEATURES];

  Tile(const Problem& problem, long batch, long head, long first, const T* queries,
       const Mask* mask, T scale)
      : problem(problem),
        batch(batch),
        head(head),
        first(first),
        count(smaller<long>(QUERIES<T>, problem.queries - first)),
        in_sight(problem.is_causal ? smaller(problem.keys, first + count) : problem.keys),
        mask(mask),
        query(problem.features) {
    query.read(own(problem.query, queries), problem.query.row, count, scale);
    to_lines(query_lines, query);
  }

  template <typename U>
  U* own(Strides strides, U* data) const {
    return strides.at(data, batch, head, first);
  }
  template <typename U>
  U* from_key(Strides strides, U* data, long key) const {
    return strides.at(data, batch, head / problem.group, key);
  }
  Strided<T> rows_from(Strides strides, const T* data, long key) const {
    return {from_key(strides, data, key), strides.row, 1};
  }
  long flat_head() const { return batch * problem.heads + head; }

  void score(Line<T>* scores, const T* key, long first_key, long keys) const {
    multiply(scores, rows_from(problem.key, key, first_key), query_lines, keys, query.columns,
             false);
    if (mask) apply_mask(scores, first_key, keys);
    if (!problem.is_causal) return;
    Line<T> places;
    for (int lane = 0; lane < QUERIES<T>; ++lane) places.of[lane] = lane;
    for (long j = larger(first + 1 - first_key, 0L); j < keys; ++j)
      for (int half = 0; half < 2; ++half) {
        Vec<T>& score = scores[j].halves[half];
        score = places.halves[half] < T(first_key + j - first) ? broadcast(HIDDEN) : score;
      }
  }

  void apply_mask(Line<T>* scores, long first_key, long keys) const {
    Rows<T> rows(keys);
    Line<T> lines[MOST_KEYS];
    rows.read(own(problem.mask, mask) + first_key, problem.mask.row, count, 1);
    to_lines(lines, rows);
    for (long j = 0; j < keys; ++j)
      for (int half = 0; half < 2; ++half) {
        Vec<T>&score = scores[j].halves[half], entry = lines[j].halves[half];
        score = sizeof(Mask) > 1 ? score + entry : entry == 0 ? broadcast(HIDDEN) : score;
      }
  }

  // What dropout multiplies the weights of some keys by.
  void drop(Line<T>* factors, long long seed, T kept_scale, long first_key, long keys) const {
    unsigned long long word = seed + flat_head() * 0x9E3779B97F4A7C15ULL;
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ULL;
    word = (word ^ word >> 27) * 0x94D049BB133111EBULL;
    word ^= word >> 31;
    const unsigned salt = word >> 32, threshold = problem.dropout_threshold;
    const unsigned row_step = problem.keys * 0x9E3779B9u;
    for (long j = 0; j < keys; ++j) {
      const unsigned start = word + first * row_step + (first_key + j) * 0x9E3779B9u;
#pragma omp simd
      for (int lane = 0; lane < QUERIES<T>; ++lane) {
        unsigned x = start + lane * row_step;
        x = (x ^ x >> 16) * 0x21F0AAADu;
        factors[j].of[lane] = (x ^ x >> 15 ^ salt) * 0x735A2D97u >= threshold ? kept_scale : 0;
      }
    }
  }
};

template <typename T>
INLINE void multiply_lines(Line<T>* lines, const Line<T>* factors, long count) {
  for (long j = 0; j < count; ++j)
    for (int half = 0; half < 2; ++half) lines[j].halves[half] *= factors[j].halves[half];
}

// `parts` tasks share a head. They take its tiles in turn, which evens out causal attention.
template <typename T, typename Mask>
void forward(long begin, long end, T* result, T* logsumexp, const T* query, const T* key,
             const T* value, const Mask* mask, const long long* seed, const long* description,
             T scale, T kept_scale, long parts) {
  const auto& problem = *reinterpret_cast<const Problem*>(description);
  const Vec<T> hidden = broadcast(Tile<T, Mask>::HIDDEN);
  Line<T> weights[MOST_KEYS], factors[MOST_KEYS], sums[MOST_FEATURES] = {};
  Rows<T> rows(problem.value_features);
  for (long task = begin; task < end; ++task) {
    const long batch = task / parts / problem.heads, head = task / parts % problem.heads;
    for (long first = task % parts * QUERIES<T>; first < problem.queries;
         first += parts * QUERIES<T>) {
      const Tile<T, Mask> tile(problem, batch, head, first, query, mask, scale);
      Line<T> largest = {{hidden, hidden}}, shift, total = {};
      for (long at = 0; at < tile.in_sight; at += MOST_KEYS) {
        const long keys = smaller<long>(MOST_KEYS, tile.in_sight - at);
        tile.score(weights, key, at, keys);
        Line<T> top = largest;
        for (long j = 0; j < keys; ++j)
#pragma GCC unroll 2
          for (int half = 0; half < 2; ++half)
            top.halves[half] = larger(weights[j].halves[half], top.halves[half]);
        for (int half = 0; half < 2; ++half) {
          const Vec<T> by = top.halves[half] == hidden ? Vec<T>{} : top.halves[half];
          const Vec<T> decay = math::exp(largest.halves[half] - by);
          Vec<T> sum = {};
          for (long j = 0; j < keys; ++j)
            sum += weights[j].halves[half] = math::exp(weights[j].halves[half] - by);
          total.halves[half] = total.halves[half] * decay + sum, shift.halves[half] = by;
          for (long i = 0; at && i < rows.columns; ++i) sums[i].halves[half] *= decay;
        }
        largest = top;
        if (seed) {
          tile.drop(factors, *seed, kept_scale, at, keys);
          multiply_lines(weights, factors, keys);
        }
        const auto values = tile.rows_from(problem.value, value, at).transposed();
        multiply(sums, values, weights, rows.columns, keys, at > 0);
      }

      Line<T> inverse, log_total;
#pragma omp simd
      for (int lane = 0; lane < QUERIES<T>; ++lane) {
        const T sum = total.of[lane] == 0 ? 1 : total.of[lane];  // a blind query gets zeros
        inverse.of[lane] = 1 / sum, log_total.of[lane] = math::log(sum);
      }
      T* terms = logsumexp + 2 * tile.flat_head() * problem.queries + first;
      for (long lane = 0; lane < tile.count; ++lane)
        terms[lane] = shift.of[lane], terms[problem.queries + lane] = log_total.of[lane];
      to_rows(rows, sums);
      rows.write(tile.own(problem.result, result), problem.result.row, tile.count, inverse);
    }
  }
}

template <typename T>
void clear(T* rows, long stride, long count, long columns) {
  for (long row = 0; row < count; ++row, rows += stride) {
    long column = 0;
    for (; column + LANES<T> <= columns; column += LANES<T>) store(rows + column, Vec<T>{});
    for (; column < columns; ++column) rows[column] = 0;
  }
}

// A task is a key head with its query heads, so each gradient has one writer.
template <typename T, typename Mask>
void backward(long begin, long end, T* grad_query, T* grad_key, T* grad_value, const T* grad,
              const T* result, const T* logsumexp, const T* query, const T* key, const T* value,
              const Mask* mask, const long long* seed, const long* description, T scale,
              T kept_scale) {
  const auto& problem = *reinterpret_cast<const Problem*>(description);
  Line<T> weights[MOST_KEYS], grad_scores[MOST_KEYS], factors[MOST_KEYS];
  Line<T> grad_lines[MOST_FEATURES], result_lines[MOST_FEATURES], sums[MOST_FEATURES] = {};
  Rows<T> grad_rows(problem.value_features);
  const Line<T> scales = {{broadcast(scale), broadcast(scale)}};
  for (long flat = begin * problem.group; flat < end * problem.group; ++flat)
    for (long first = 0; first < problem.queries; first += QUERIES<T>) {
      Tile<T, Mask> tile(problem, flat / problem.heads, flat % problem.heads, first, query, mask,
                         scale);
      if (first == 0 && flat % problem.group == 0) {
        clear(tile.from_key(problem.grad_key, grad_key, 0), problem.grad_key.row, problem.keys,
              problem.features);
        clear(tile.from_key(problem.grad_value, grad_value, 0), problem.grad_value.row,
              problem.keys, problem.value_features);
      }
      grad_rows.read(tile.own(problem.result, result), problem.result.row, tile.count, 1);
      to_lines(result_lines, grad_rows);
      grad_rows.read(tile.own(problem.grad, grad), problem.grad.row, tile.count, 1);
      to_lines(grad_lines, grad_rows);
      Line<T> largest = {}, log_total = {}, delta = {};
      for (long i = 0; i < grad_rows.columns; ++i)
#pragma GCC unroll 2
        for (int half = 0; half < 2; ++half)
          delta.halves[half] += grad_lines[i].halves[half] * result_lines[i].halves[half];
      const T* terms = logsumexp + 2 * flat * problem.queries + first;
      for (long lane = 0; lane < tile.count; ++lane)
        largest.of[lane] = terms[lane], log_total.of[lane] = terms[problem.queries + lane];

      for (long at = 0; at < tile.in_sight; at += MOST_KEYS) {
        const long keys = smaller<long>(MOST_KEYS, tile.in_sight - at);
        tile.score(weights, key, at, keys);
        multiply(grad_scores, tile.rows_from(problem.value, value, at), grad_lines, keys,
                 grad_rows.columns, false);
        if (seed) {
          tile.drop(factors, *seed, kept_scale, at, keys);
          multiply_lines(grad_scores, factors, keys);
        }
        for (int half = 0; half < 2; ++half)
          for (long j = 0; j < keys; ++j) {
            Vec<T>&weight = weights[j].halves[half], &slope = grad_scores[j].halves[half];
            weight = math::exp(weight - largest.halves[half] - log_total.halves[half]);
            slope = weight * (slope - delta.halves[half]);
          }
        if (seed) multiply_lines(weights, factors, keys);
        multiply(sums, tile.rows_from(problem.key, key, at).transposed(), grad_scores,
                 problem.features, keys, at > 0);
        add_weighted(tile.from_key(problem.grad_key, grad_key, at), problem.grad_key.row,
                     grad_scores, tile.query, keys, tile.count);
        add_weighted(tile.from_key(problem.grad_value, grad_value, at), problem.grad_value.row,
                     weights, grad_rows, keys, tile.count);
      }
      to_rows(tile.query, sums);
      tile.query.write(tile.own(problem.grad_query, grad_query), problem.grad_query.row, tile.count,
                       scales);
    }
}

}  // namespace attention
