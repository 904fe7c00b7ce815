// Finishes an attention_forward that SPLITS: each part's sums are weighed by its largest score.
//
// `part_sums` is (batch, part, head, query, feature) and `part_terms` (batch, part, head, 2,
// query), both contiguous. A block has one query. Its threads form teams as wide as a head, which
// take the parts in turn, and are added up in a fixed order. `scale` is 1 if the scores were scaled
// already.
#include "attention_scores.cuh"

template <typename T, int MAX_HEAD_SIZE>
__global__ void __launch_bounds__(THREADS)
    attention_merge(T* __restrict__ result, accumulator_t<T>* __restrict__ logsumexp,
                    TermStrides terms, const accumulator_t<T>* __restrict__ part_sums,
                    const accumulator_t<T>* __restrict__ part_terms, Strides strides, int parts,
                    int heads, int queries, int features, accumulator_t<T> scale) {
  using Real = accumulator_t<T>;
  constexpr int WIDTH = CHUNK<Real>;
  constexpr int TEAM = MAX_HEAD_SIZE / WIDTH, TEAMS = THREADS / TEAM;
  __shared__ Pack<Real, WIDTH> team_sums[TEAMS][TEAM];
  const int row = blockIdx.x % queries, flat_head = blockIdx.x / queries;
  const int batch = flat_head / heads, head = flat_head % heads;
  const long long first_head = (long long)batch * parts * heads + head, apart = heads * queries;
  part_terms += 2 * first_head * queries + row;
  const Real to_exponent = exponent_scale<NoMask>(scale);

  Real largest[] = {-infinity<Real>()}, total[] = {0};
  for (int part = lane_id(); part < parts; part += 32)
    largest[0] = fmax(largest[0], part_terms[2 * part * apart]);
  combine_lanes<32>(largest, [](Real a, Real b) { return fmax(a, b); });
  const Real shift = largest[0] == -infinity<Real>() ? 0 : largest[0];
  const auto weight = [&](int part) {
    return power_of_two((part_terms[2 * part * apart] - shift) * to_exponent);
  };
  for (int part = lane_id(); part < parts; part += 32)
    total[0] += weight(part) * part_terms[2 * part * apart + queries];
  sum_lanes<32>(total);

  const int team = threadIdx.x / TEAM, member = threadIdx.x % TEAM, column = member * WIDTH;
  part_sums += (first_head * queries + row) * features + column;
  Pack<Real, WIDTH> sums = {};
  if (column < features)
#pragma unroll 8
    for (int part = team; part < parts; part += TEAMS) {
      const auto pack = load_pack<WIDTH>(part_sums + part * apart * features);
      const Real factor = weight(part);
#pragma unroll
      for (int n = 0; n < WIDTH; ++n) sums[n] = fma(factor, pack[n], sums[n]);
    }
  team_sums[team][member] = sums;
  __syncthreads();
  if (team || column >= features) return;

#pragma unroll
  for (int other = 1; other < TEAMS; ++other) {
    const auto theirs = load_pack<WIDTH>(team_sums[other][member].values);
#pragma unroll
    for (int n = 0; n < WIDTH; ++n) sums[n] += theirs[n];
  }
  const Finished<Real> done = finish_row(largest[0], total[0], Real(1));
  Pack<T, WIDTH> pack;
#pragma unroll
  for (int n = 0; n < WIDTH; ++n) pack[n] = convert<T>(sums[n] * done.factor);
  store_pack(strides.of(result, batch, head, queries, features).at(row, column), pack);
  if (member == 0) terms.store(logsumexp + 2LL * flat_head * queries, row, done);
}
