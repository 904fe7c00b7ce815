// What attention's kernels share: the description of a call, and the work on a tile of scores.
#include "attention_tiles.cuh"

struct NoMask {};

struct Strides {
  long long batch, head, row;

  template <typename T>
  __device__ Matrix<T> of(T* data, int batch_index, int head_index, int rows, int columns) const {
    return {data + batch_index * batch + head_index * head, int(row * sizeof(T)), rows, columns};
  }
};

struct Problem {
  long long batches, heads, group;  // `group` query heads share a key head
  long long queries, keys, features, value_features;
  long long is_causal, dropout_threshold;
  Strides query, key, value, result, mask;
};

struct GradientStrides {
  Strides result, query, key, value;
};

// The grid is (heads, tiles, groups of heads). Blocks start in that order, so the longest tiles of
// a group come first, and its operands stay in the L2 cache.
__device__ inline int block_head() { return blockIdx.z * gridDim.x + blockIdx.x; }

struct Steps {
  int first, count;
};

// A block's head, and which of the `parts` blocks of its tile it is.
template <bool SPLITS>
struct Part {
  int out_batch, batch, head, flat_head, index, parts;

  __device__ Part(int heads, int parts)
      : out_batch(block_head() / heads),
        batch(SPLITS ? out_batch / parts : out_batch),
        head(block_head() % heads),
        flat_head(SPLITS ? batch * heads + head : block_head()),
        index(SPLITS ? out_batch % parts : 0),
        parts(parts) {}

  // Its share of the tile's steps.
  __device__ Steps of(int steps) const {
    if (!SPLITS) return {0, steps};
    const int first = (long long)steps * index / parts;
    return {first, int(steps * (index + 1LL) / parts) - first};
  }
};

// What multiplies a row's weighted sums, and its two terms of `logsumexp`. `total` is a
// logarithm, but for a part of a row, where it is the plain sum.
template <typename Real>
struct Finished {
  Real factor, largest, total;
};

template <typename Real>
__device__ Finished<Real> finish_row(Real largest, Real total, Real factor) {
  const bool is_blind = total == 0;  // a query that may see nothing gets zeros
  return {is_blind ? 0 : factor / total, is_blind ? 0 : largest, is_blind ? 0 : log2(total)};
}

// Where those lie, within a head. A row may stand for a head of its own, with one query.
struct TermStrides {
  long long row, term;

  template <typename Real>
  __device__ void store(Real* logsumexp, int at, const Finished<Real>& done) const {
    logsumexp[at * row] = done.largest, logsumexp[at * row + term] = done.total;
  }
};

__device__ inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ inline double power_of_two(double x) { return exp2(x); }

// A weight is 2 ^ (score * this), up to a factor. An added mask forces us to scale the scores
// beforehand, and then by `scale` alone: the most negative float must not overflow.
template <typename Mask, typename Real>
__device__ Real exponent_scale(Real scale) {
  constexpr Real LOG2_E = 1.4426950408889634;
  return is_same<Mask, NoMask> || is_same<Mask, bool> ? scale * LOG2_E : LOG2_E;
}

// Combines each of a thread's values with those of the LANES lanes that share its rows.
template <int LANES, typename Real, int COUNT, typename Combine>
__device__ __forceinline__ void combine_lanes(Real (&values)[COUNT], Combine combine) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2)
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      values[i] = combine(values[i], __shfl_xor_sync(0xffffffff, values[i], distance));
}

template <int LANES, typename Real, int COUNT>
__device__ __forceinline__ void sum_lanes(Real (&values)[COUNT]) {
  combine_lanes<LANES>(values, [](Real a, Real b) { return a + b; });
}

template <typename Real, int COUNT>
__device__ __forceinline__ void multiply_all(Real (&values)[COUNT], Real factor) {
#pragma unroll
  for (int j = 0; j < COUNT; ++j) values[j] *= factor;
}

// The part of the mask for one step, in shared memory. A row of it is always a query.
template <typename Mask, int ROWS, int STEP, bool TRANSPOSED>
struct alignas(16) MaskTile {
  static constexpr int QUERIES = TRANSPOSED ? STEP : ROWS, KEYS = TRANSPOSED ? ROWS : STEP;
  static constexpr int SIZE = sizeof(Mask);
  // So that the rows which a warp reads together fall in different banks.
  static constexpr int SPACING = KEYS * SIZE < 16         ? KEYS
                                 : TRANSPOSED || SIZE < 4 ? KEYS | CHUNK<Mask>
                                                          : KEYS | 8;
  Mask entries[QUERIES * SPACING];

  // A mask that is the same for all queries fills only the first row.
  __device__ __forceinline__ void start(const Problem& problem, const Mask* mask, int batch,
                                        int head, int first_query, int first_key) {
    const int rows = problem.mask.row ? problem.queries : first_query + 1;
    const auto matrix = problem.mask.of(mask, batch, head, rows, problem.keys);
    start_tile<QUERIES, KEYS, SPACING>(entries, matrix.from(0, first_key), first_query);
  }

  template <typename Cores, typename Real>
  __device__ __forceinline__ void apply(typename Cores::Scores& scores, const Problem& problem,
                                        Real scale) const {
    constexpr int COUNT = TRANSPOSED ? 1 : Cores::ADJACENT;
    const int spacing = problem.mask.row ? SPACING : 0;
#pragma unroll
    for (int i = 0; i < Cores::MY_ROWS; ++i)
#pragma unroll
      for (int j = 0; j < Cores::MY_COLUMNS; j += COUNT) {
        const int row = Cores::row(i), column = Cores::column(j);
        const auto pack = load_pack<COUNT>(
            entries + (TRANSPOSED ? column * spacing + row : row * spacing + column));
#pragma unroll
        for (int n = 0; n < COUNT; ++n) {
          Real& score = scores[i][j + n];
          if constexpr (is_same<Mask, bool>)
            score = pack[n] ? score : -infinity<Real>();
          else
            score = fma(score, scale, convert<Real>(pack[n]));
        }
      }
  }
};

template <int ROWS, int STEP, bool TRANSPOSED>
struct alignas(16) MaskTile<NoMask, ROWS, STEP, TRANSPOSED> {
  __device__ void start(const Problem&, const NoMask*, int, int, int, int) {}
  template <typename Cores, typename Real>
  __device__ void apply(typename Cores::Scores&, const Problem&, Real) const {}
};

// Applies the mask, causality and the end of the sequence to the scores of a step. Their rows are
// queries and their columns keys, or the reverse if TRANSPOSED.
template <typename Cores, typename Mask, int ROWS, int STEP, bool TRANSPOSED, typename Real>
__device__ __forceinline__ void apply_masks(typename Cores::Scores& scores, const Problem& problem,
                                            const MaskTile<Mask, ROWS, STEP, TRANSPOSED>& mask,
                                            Real scale, int first_row, int first_column) {
  mask.template apply<Cores>(scores, problem, scale);
  const int columns = TRANSPOSED ? problem.queries : problem.keys;
  const int warp_row = first_row + warp_id() * Cores::WARP_ROWS;
  const bool meets_diagonal = TRANSPOSED ? first_column < warp_row + Cores::WARP_ROWS - 1
                                         : first_column + STEP - 1 > warp_row;
  if (for_warp(first_column + STEP <= columns && !(problem.is_causal && meets_diagonal))) return;
#pragma unroll
  for (int i = 0; i < Cores::MY_ROWS; ++i) {
    const int row = first_row + Cores::row(i);
    const int begin = problem.is_causal && TRANSPOSED ? row : 0;
    const int end = problem.is_causal && !TRANSPOSED ? min(row + 1, columns) : columns;
#pragma unroll
    for (int j = 0; j < Cores::MY_COLUMNS; ++j) {
      const int column = first_column + Cores::column(j);
      if ((TRANSPOSED && column < begin) || column >= end) scores[i][j] = -infinity<Real>();
    }
  }
}

// How many keys the `count` queries from `first` on can see.
__device__ inline int keys_in_sight(const Problem& problem, int first, int count) {
  const int queries = problem.queries, keys = problem.keys;
  if (first >= queries) return 0;
  return problem.is_causal ? min(keys, min(first + count, queries)) : keys;
}
