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
  long long mask_column;
};

struct GradientStrides {
  Strides result, query, key, value;
};

// The grid is (heads, tiles, groups of heads). Blocks start in that order, so the longest tiles of
// a group come first, and its operands stay in the L2 cache.
__device__ inline int block_head() { return blockIdx.z * gridDim.x + blockIdx.x; }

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

// Applies the mask, causality and the end of the sequence to the scores of a step. Their rows are
// queries and their columns keys, or the reverse if TRANSPOSED.
template <typename Cores, int STEP, bool TRANSPOSED, typename Mask, typename Real>
__device__ __forceinline__ void apply_masks(typename Cores::Scores& scores, const Problem& problem,
                                            const Mask* mask, Real scale, int first_row,
                                            int first_column) {
  const int rows = TRANSPOSED ? problem.keys : problem.queries;
  const int columns = TRANSPOSED ? problem.queries : problem.keys;
  if constexpr (!is_same<Mask, NoMask>) {
    const long long down = TRANSPOSED ? problem.mask_column : problem.mask.row;
    const long long across = TRANSPOSED ? problem.mask.row : problem.mask_column;
#pragma unroll
    for (int j = 0; j < Cores::MY_COLUMNS; ++j) {
      const Mask* column = mask + min(first_column + Cores::column(j), columns - 1) * across;
#pragma unroll
      for (int i = 0; i < Cores::MY_ROWS; ++i) {
        const Mask entry = column[min(first_row + Cores::row(i), rows - 1) * down];
        if constexpr (is_same<Mask, bool>)
          scores[i][j] = entry ? scores[i][j] : -infinity<Real>();
        else
          scores[i][j] = fma(scores[i][j], scale, convert<Real>(entry));
      }
    }
  }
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
