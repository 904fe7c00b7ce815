// What comes before and after an attention_backward_keys that SHARES the gradient of the queries.
// A block has one step of one head's queries, and the grid is flat.
#include "attention_scores.cuh"
#include "attention_shares.cuh"

template <int STEP>
struct OwnStep {
  int batch, head, first;

  __device__ explicit OwnStep(const Problem& problem) {
    const unsigned steps = (problem.queries + STEP - 1) / STEP, heads = problem.heads;
    batch = blockIdx.x / steps / heads, head = blockIdx.x / steps % heads;
    first = blockIdx.x % steps * STEP;
  }
};

// Writes delta = sum(grad * result) for each query, and zeros to the sums.
template <typename T, int D, int STEP>
__global__ void __launch_bounds__(THREADS)
    attention_start_sums(float* __restrict__ query_sums, float* __restrict__ delta,
                         const T* __restrict__ result, const T* __restrict__ grad,
                         GradientStrides strides, Problem problem) {
  constexpr int LANES = THREADS / STEP;
  const auto [batch, head, first] = OwnStep<STEP>(problem);
  const int queries = problem.queries, row = first + threadIdx.x / LANES;
  const auto y = problem.result.of(result, batch, head, queries, problem.value_features);
  const auto g = strides.result.of(grad, batch, head, queries, problem.value_features);
  float dot[] = {part_of_dot<LANES, D>(g, y, min(row, queries - 1))};
  sum_lanes<LANES>(dot);
  if (row < queries && threadIdx.x % LANES == 0)
    delta[(batch * problem.heads + head) * queries + row] = dot[0];
  query_sums += (long long)blockIdx.x * STEP * D + 4 * threadIdx.x;
#pragma unroll
  for (int at = 0; at < STEP * D; at += 4 * THREADS)
    store_global(query_sums + at, Pack<float, 4>{});
}

// grad_query = sums * scale.
template <typename T, int D, int STEP>
__global__ void __launch_bounds__(THREADS)
    attention_finish_sums(T* __restrict__ grad_query, const float* __restrict__ query_sums,
                          GradientStrides strides, Problem problem, float scale) {
  using Sums = QuerySums<D, STEP>;
  __shared__ alignas(16) T tile[STEP * PITCH<T, D>];
  Pack<float, Sums::WIDTH> packs[Sums::COUNT / Sums::WIDTH];
#pragma unroll
  for (int n = 0; n < Sums::COUNT; n += Sums::WIDTH)
    packs[n / Sums::WIDTH] = load_pack<Sums::WIDTH>(query_sums + Sums::place(blockIdx.x, n));
  const auto value = [&](int n) { return T(packs[n / Sums::WIDTH][n % Sums::WIDTH] * scale); };
#pragma unroll
  for (int n = 0; n < Sums::COUNT; n += 2)
    store_pack(tile + Sums::query(n) * PITCH<T, D> + Sums::feature(n),
               Pack<T, 2>{{value(n), value(n + 1)}});
  __syncthreads();
  const auto [batch, head, first] = OwnStep<STEP>(problem);
  const auto out = strides.query.of(grad_query, batch, head, problem.queries, problem.features);
  write_tile<STEP, D, THREADS>(tile, out, first);
}
