// Flash attention (Dao, "FlashAttention-2", 2023): softmax(query key^T scale + mask) value, and its
// gradients, without ever storing the scores. `scale` is positive.
//
// A block of four warps holds ROWS rows of one head, and goes through the other sequence STEP rows
// at a time. Each warp owns a quarter of the rows. Heads are padded to D features in shared memory.
// The backward pass is two kernels, one that holds queries and one that holds keys. Each recomputes
// the weights, and in return every gradient has a single writer: there are no atomics. That is
// seven products. If the second SHARES, it adds up the gradient of the queries too, in five.
//
// `Cores` does the products, and decides which thread has which element:
//   Scores, Sums      a thread's part of a ROWS x STEP and of a ROWS x D matrix
//   row(i), column(j) where scores[i][j] lies; ROW_LANES neighbouring lanes share a row,
//                     and each has runs of ADJACENT columns
//   add_scores        scores += held tile^T, where `held` is a Held tile of the block's own rows
//   add_weighted      sums += weights tile
//   store             writes sums to global memory, as T or unrounded
//
// `logsumexp` is (batch, head, 2, query): a row's largest score, and the base 2 logarithm of the
// sum of its weights relative to that. Added up, the second would vanish beside a mask of -1e9.
//
// If a kernel SPLITS, `parts` blocks each take some of a tile's steps, and its results have a batch
// for each part. Those may cancel, so Out is then not a half type.
#include "attention_dropout.cuh"
#include "attention_fma.cuh"
#include "attention_mma.cuh"
#include "attention_scores.cuh"
#include "attention_shares.cuh"

template <typename T, int D, int ROWS, int STEP, bool = is_half<T> && IS_AMPERE_OR_LATER>
struct CoresFor : PlainCores<T, D, ROWS, STEP> {};
template <typename T, int D, int ROWS, int STEP>
struct CoresFor<T, D, ROWS, STEP, true> : TensorCores<T, D, ROWS, STEP> {};

extern __shared__ Pack<unsigned, 4> shared_memory[];

// Shared memory, for HELD tiles of the block's own rows. `_shared_bytes` in Python mirrors it.
template <typename T, typename Mask, int D, int ROWS, int STEP, int HELD, bool TRANSPOSED = false>
struct Tiles {
  T held[HELD][ROWS * PITCH<T, D>];
  T passing[STAGES][2][STEP * PITCH<T, D>];
  MaskTile<Mask, ROWS, STEP, TRANSPOSED> mask[STAGES];
  accumulator_t<T> row_terms[STAGES][3][STEP];
  accumulator_t<T> exchange[1];  // PlainCores has more; or the Slopes of each stage lie here

  static __device__ Tiles& get() { return *reinterpret_cast<Tiles*>(shared_memory); }
};

// If it SPLITS, it leaves each row's sums undivided, and their divisor as the second term of
// `logsumexp`, for attention_merge.
template <typename T, typename Mask, bool DROPOUT, int D, int ROWS, int STEP, typename Out,
          bool SPLITS>
__global__ void __launch_bounds__(THREADS, 2)
    attention_forward(Out* __restrict__ result, accumulator_t<T>* __restrict__ logsumexp,
                      TermStrides terms, int parts, const T* __restrict__ query,
                      const T* __restrict__ key, const T* __restrict__ value,
                      const Mask* __restrict__ mask, const long long* __restrict__ seed,
                      Problem problem, accumulator_t<T> scale, accumulator_t<T> kept_scale) {
  using Real = accumulator_t<T>;
  using Cores = CoresFor<T, D, ROWS, STEP>;
  auto& tiles = Tiles<T, Mask, D, ROWS, STEP, 1>::get();
  const Part<SPLITS> part(problem.heads, parts);
  const int batch = part.batch, head = part.head;
  if (batch >= problem.batches) return;
  const int first = (gridDim.y - 1 - blockIdx.y) * ROWS, key_head = head / int(problem.group);
  const int queries = problem.queries, keys = problem.keys;
  const auto q = problem.query.of(query, batch, head, queries, problem.features);
  const auto k = problem.key.of(key, batch, key_head, keys, problem.features);
  const auto v = problem.value.of(value, batch, key_head, keys, problem.value_features);

  const Steps steps = part.of((keys_in_sight(problem, first, ROWS) + STEP - 1) / STEP);
  const auto start = [&](int step, int stage) {
    const int column = (steps.first + step) * STEP;
    start_tile<STEP, D>(tiles.passing[stage][0], k, column);
    start_tile<STEP, D>(tiles.passing[stage][1], v, column);
    tiles.mask[stage].start(problem, mask, batch, head, first, column);
  };
  start_tile<ROWS, D>(tiles.held[0], q, first);
  start(0, 0);
  const DropoutPattern pattern(DROPOUT ? *seed : 0, part.flat_head, keys,
                               problem.dropout_threshold);
  finish_copies();

  const typename Cores::template Held<32> held(tiles.held[0]);
  const Real to_exponent = exponent_scale<Mask>(scale);
  const int in_sight =
      keys_in_sight(problem, first + warp_id() * Cores::WARP_ROWS, Cores::WARP_ROWS);
  typename Cores::Sums sums = {};
  Real largest[Cores::MY_ROWS], total[Cores::MY_ROWS] = {};
#pragma unroll
  for (int i = 0; i < Cores::MY_ROWS; ++i) largest[i] = -infinity<Real>();

  for_each_step(steps.count, start, [&](int step, int stage) {
    const int column = (steps.first + step) * STEP;
    if (for_warp(column >= in_sight)) return;
    typename Cores::Scores scores = {};
    Cores::add_scores(scores, held, tiles.passing[stage][0]);
    apply_masks<Cores>(scores, problem, tiles.mask[stage], scale, first, column);
    Real top[Cores::MY_ROWS];
#pragma unroll
    for (int i = 0; i < Cores::MY_ROWS; ++i) {
      top[i] = largest[i];
#pragma unroll
      for (int j = 0; j < Cores::MY_COLUMNS; ++j) top[i] = fmax(top[i], scores[i][j]);
    }
    combine_lanes<Cores::ROW_LANES>(top, [](Real a, Real b) { return fmax(a, b); });
#pragma unroll
    for (int i = 0; i < Cores::MY_ROWS; ++i) {
      const Real shift = top[i] == -infinity<Real>() ? 0 : top[i];
      const Real decay = power_of_two((largest[i] - shift) * to_exponent);
      largest[i] = top[i], total[i] *= decay;
      multiply_all(sums[i], decay);
#pragma unroll
      for (int j = 0; j < Cores::MY_COLUMNS; ++j) {
        scores[i][j] = power_of_two((scores[i][j] - shift) * to_exponent);
        total[i] += scores[i][j];
        if (DROPOUT && !pattern.keeps(first + Cores::row(i), column + Cores::column(j)))
          scores[i][j] = 0;
      }
    }
    Cores::add_weighted(sums, scores, tiles.passing[stage][1], tiles.exchange);
  });

  logsumexp += 2LL * block_head() * queries;
  sum_lanes<Cores::ROW_LANES>(total);
#pragma unroll
  for (int i = 0; i < Cores::MY_ROWS; ++i) {
    const int row = first + Cores::row(i);
    const Finished<Real> done = SPLITS ? Finished<Real>{kept_scale, largest[i], total[i]}
                                       : finish_row(largest[i], total[i], kept_scale);
    multiply_all(sums[i], done.factor);
    if (row < queries && lane_id() % Cores::ROW_LANES == 0) terms.store(logsumexp, row, done);
  }
  const auto out = problem.result.of(result, part.out_batch, head, queries, problem.value_features);
  Cores::store(out, first, sums, tiles.held[0]);
}

// grad_scores = weights * (grad value^T - delta), with delta = sum(grad * result) for each query;
// grad_query = grad_scores key scale. It also writes `delta` for attention_backward_keys.
template <typename T, typename Mask, bool DROPOUT, int D, int ROWS, int STEP, typename Out,
          bool SPLITS>
__global__ void __launch_bounds__(THREADS, 2)
    attention_backward_queries(Out* __restrict__ grad_query, int parts,
                               accumulator_t<T>* __restrict__ delta, const T* __restrict__ result,
                               const T* __restrict__ grad,
                               const accumulator_t<T>* __restrict__ logsumexp,
                               GradientStrides strides, const T* __restrict__ query,
                               const T* __restrict__ key, const T* __restrict__ value,
                               const Mask* __restrict__ mask, const long long* __restrict__ seed,
                               Problem problem, accumulator_t<T> scale,
                               accumulator_t<T> kept_scale) {
  using Real = accumulator_t<T>;
  using Cores = CoresFor<T, D, ROWS, STEP>;
  auto& tiles = Tiles<T, Mask, D, ROWS, STEP, 2>::get();
  const Part<SPLITS> part(problem.heads, parts);
  const int batch = part.batch, head = part.head;
  if (batch >= problem.batches) return;
  const int first = (gridDim.y - 1 - blockIdx.y) * ROWS, key_head = head / int(problem.group);
  const int queries = problem.queries, keys = problem.keys;
  const auto q = problem.query.of(query, batch, head, queries, problem.features);
  const auto k = problem.key.of(key, batch, key_head, keys, problem.features);
  const auto v = problem.value.of(value, batch, key_head, keys, problem.value_features);
  const auto y = problem.result.of(result, batch, head, queries, problem.value_features);
  const auto g = strides.result.of(grad, batch, head, queries, problem.value_features);

  const Steps steps = part.of((keys_in_sight(problem, first, ROWS) + STEP - 1) / STEP);
  const auto start = [&](int step, int stage) {
    const int column = (steps.first + step) * STEP;
    start_tile<STEP, D>(tiles.passing[stage][0], k, column);
    start_tile<STEP, D>(tiles.passing[stage][1], v, column);
    tiles.mask[stage].start(problem, mask, batch, head, first, column);
  };
  start_tile<ROWS, D>(tiles.held[0], q, first);
  start_tile<ROWS, D>(tiles.held[1], g, first);
  start(0, 0);
  const DropoutPattern pattern(DROPOUT ? *seed : 0, part.flat_head, keys,
                               problem.dropout_threshold);
  logsumexp += 2LL * part.flat_head * queries, delta += (long long)part.flat_head * queries;
  Real largest[Cores::MY_ROWS], log_total[Cores::MY_ROWS], deltas[Cores::MY_ROWS];
#pragma unroll
  for (int i = 0; i < Cores::MY_ROWS; ++i) {
    const int row = min(first + Cores::row(i), queries - 1);
    largest[i] = logsumexp[row], log_total[i] = logsumexp[queries + row];
    deltas[i] = part_of_dot<Cores::ROW_LANES, D>(g, y, row);
  }
  sum_lanes<Cores::ROW_LANES>(deltas);
#pragma unroll
  for (int i = 0; i < Cores::MY_ROWS; ++i) {
    const int row = first + Cores::row(i);
    if (row < queries && lane_id() % Cores::ROW_LANES == 0 && part.index == 0)
      delta[row] = deltas[i];
  }
  finish_copies();

  const typename Cores::template Held<32> held_query(tiles.held[0]);
  const typename Cores::template Held<16> held_grad(tiles.held[1]);
  const Real to_exponent = exponent_scale<Mask>(scale);
  const int in_sight =
      keys_in_sight(problem, first + warp_id() * Cores::WARP_ROWS, Cores::WARP_ROWS);
  typename Cores::Sums sums = {};

  for_each_step(steps.count, start, [&](int step, int stage) {
    const int column = (steps.first + step) * STEP;
    if (for_warp(column >= in_sight)) return;
    typename Cores::Scores scores = {}, grad_weights = {};
    Cores::add_scores(scores, held_query, tiles.passing[stage][0]);
    apply_masks<Cores>(scores, problem, tiles.mask[stage], scale, first, column);
    Cores::add_scores(grad_weights, held_grad, tiles.passing[stage][1]);
#pragma unroll
    for (int i = 0; i < Cores::MY_ROWS; ++i)
#pragma unroll
      for (int j = 0; j < Cores::MY_COLUMNS; ++j) {
        const Real weight = power_of_two((scores[i][j] - largest[i]) * to_exponent - log_total[i]);
        if constexpr (DROPOUT)
          grad_weights[i][j] *=
              pattern.keeps(first + Cores::row(i), column + Cores::column(j)) ? kept_scale : 0;
        scores[i][j] = weight * (grad_weights[i][j] - deltas[i]);
      }
    Cores::add_weighted(sums, scores, tiles.passing[stage][0], tiles.exchange);
  });

#pragma unroll
  for (int i = 0; i < Cores::MY_ROWS; ++i) multiply_all(sums[i], scale);
  const auto out = strides.query.of(grad_query, part.out_batch, head, queries, problem.features);
  Cores::store(out, first, sums, tiles.held[0]);
}

// grad_value = weights^T grad and grad_key = grad_scores^T query scale, summed over the query heads
// that share the key head. The scores are computed transposed, with a row for each key.
// If it SHARES, it also adds grad_scores key to `query_sums`. It does so one step late, so that the
// barrier between the steps is all it needs.
template <typename T, typename Mask, bool DROPOUT, int D, int ROWS, int STEP, typename Out,
          bool SPLITS, bool SHARES>
__global__ void __launch_bounds__(THREADS, 2)
    attention_backward_keys(Out* __restrict__ grad_key, Out* __restrict__ grad_value, int parts,
                            float* query_sums, const accumulator_t<T>* __restrict__ delta,
                            const T* __restrict__ grad,
                            const accumulator_t<T>* __restrict__ logsumexp, GradientStrides strides,
                            const T* __restrict__ query, const T* __restrict__ key,
                            const T* __restrict__ value, const Mask* __restrict__ mask,
                            const long long* __restrict__ seed, Problem problem,
                            accumulator_t<T> scale, accumulator_t<T> kept_scale) {
  using Real = accumulator_t<T>;
  using Cores = CoresFor<T, D, ROWS, STEP>;
  auto& tiles = Tiles<T, Mask, D, ROWS, STEP, 2, true>::get();
  const int heads = problem.heads, group = problem.group;
  const Part<SPLITS> part(heads / group, parts);
  const int batch = part.batch, key_head = part.head;
  if (batch >= problem.batches) return;
  const int first = blockIdx.y * ROWS, queries = problem.queries, keys = problem.keys;
  const int warp_row = first + warp_id() * Cores::WARP_ROWS;
  const int first_query = problem.is_causal ? first : 0;
  const auto k = problem.key.of(key, batch, key_head, keys, problem.features);
  const auto v = problem.value.of(value, batch, key_head, keys, problem.value_features);

  // The steps go through the queries of each head of the group in turn.
  const int steps_per_head = (queries + STEP - 1) / STEP;
  const int of_head = steps_per_head - first_query / STEP;
  const auto [skipped, steps] = part.of(of_head * group);
  struct Place {
    int head, query;
  } ahead = {key_head * group, first_query};
  if (SPLITS && steps > 0) ahead.head += skipped / of_head, ahead.query += skipped % of_head * STEP;
  Place here = ahead;
  const auto advance = [&](Place& place) {
    const Place old = place;
    place = old.query + STEP < queries ? Place{old.head, old.query + STEP}
                                       : Place{old.head + 1, first_query};
    return old;
  };
  const auto start = [&](int, int stage) {
    const auto [head, row] = advance(ahead);
    const auto q = problem.query.of(query, batch, head, queries, problem.features);
    const auto g = strides.result.of(grad, batch, head, queries, problem.value_features);
    start_tile<STEP, D>(tiles.passing[stage][0], q, row);
    start_tile<STEP, D>(tiles.passing[stage][1], g, row);
    tiles.mask[stage].start(problem, mask, batch, head, row, first);
    static_assert(STEP <= 32, "a warp fetches each of the three terms");
    const long long before = (long long)(batch * heads + head) * queries;
    const Real* terms =
        warp_id() == 2 ? delta + before : logsumexp + 2 * before + warp_id() * queries;
    if (warp_id() < 3 && lane_id() < STEP)
      start_copy<1>(&tiles.row_terms[stage][warp_id()][lane_id()], terms + row + lane_id(),
                    row + lane_id() < queries);
  };
  start_tile<ROWS, D>(tiles.held[0], k, first);
  start_tile<ROWS, D>(tiles.held[1], v, first);
  start(0, 0);
  const long long seed_value = DROPOUT ? *seed : 0;
  finish_copies();

  const typename Cores::template Held<16> held_key(tiles.held[0]), held_value(tiles.held[1]);
  const Real to_exponent = exponent_scale<Mask>(scale);
  typename Cores::Sums key_sums = {}, value_sums = {};

  const auto slopes = reinterpret_cast<Slopes<T, D, ROWS, STEP>*>(tiles.exchange);
  const auto share_last_step = [&](int stage) {
    if constexpr (SHARES) {
      const bool is_new_head = here.query == first_query;
      const int step = is_new_head ? steps_per_head - 1 : here.query / STEP - 1;
      const int seen = problem.is_causal ? min(keys, (step + 1) * STEP) : keys;
      const long long head = batch * heads + here.head - is_new_head;
      slopes[stage].share(query_sums, head * steps_per_head + step, tiles.held[0], seen - first);
    }
  };

  for_each_step(steps, start, [&](int step, int stage) {
    if (step) share_last_step(stage ^ 1);
    const auto [head, column] = advance(here);
    if (for_warp(warp_row >= keys || (problem.is_causal && column + STEP <= warp_row))) return;
    typename Cores::Scores scores = {}, grad_scores = {};
    Cores::add_scores(scores, held_key, tiles.passing[stage][0]);
    apply_masks<Cores>(scores, problem, tiles.mask[stage], scale, first, column);
    Cores::add_scores(grad_scores, held_value, tiles.passing[stage][1]);
    const DropoutPattern pattern(seed_value, batch * heads + head, keys, problem.dropout_threshold);
    const auto& [largest, log_total, deltas] = tiles.row_terms[stage];
#pragma unroll
    for (int j = 0; j < Cores::MY_COLUMNS; ++j)
#pragma unroll
      for (int i = 0; i < Cores::MY_ROWS; ++i) {
        const int at = Cores::column(j);
        const Real weight =
            power_of_two((scores[i][j] - largest[at]) * to_exponent - log_total[at]);
        const bool is_kept = !DROPOUT || pattern.keeps(column + at, first + Cores::row(i));
        if constexpr (DROPOUT) grad_scores[i][j] *= is_kept ? kept_scale : 0;
        grad_scores[i][j] = weight * (grad_scores[i][j] - deltas[at]);
        scores[i][j] = is_kept ? weight : 0;
      }
    if constexpr (SHARES) slopes[stage].set(grad_scores, keys - first);
    Cores::add_weighted(value_sums, scores, tiles.passing[stage][1], tiles.exchange);
    Cores::add_weighted(key_sums, grad_scores, tiles.passing[stage][0], tiles.exchange);
  });
  if (SHARES && steps > 0) {
    share_last_step(~steps & 1);
    __syncthreads();  // the keys' tile is about to hold their gradient
  }
  __syncwarp();  // if no query sees these keys, nothing else has followed the reading of the tiles

#pragma unroll
  for (int i = 0; i < Cores::MY_ROWS; ++i) {
    multiply_all(key_sums[i], scale);
    if constexpr (DROPOUT) multiply_all(value_sums[i], kept_scale);
  }
  Cores::store(strides.key.of(grad_key, part.out_batch, key_head, keys, problem.features), first,
               key_sums, tiles.held[0]);
  Cores::store(strides.value.of(grad_value, part.out_batch, key_head, keys, problem.value_features),
               first, value_sums, tiles.held[1]);
}
