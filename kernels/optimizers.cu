// The updates of optimizers, on many tensors at once. Settings and step counts are read from device
// memory, so a replayed graph follows a learning-rate schedule.
#include "tensor_table.cuh"
#include "update_rules.cuh"

// One block, with a thread for each row. A launch of its own, since many blocks read each count.
__global__ void count_steps(const __grid_constant__ TensorTable<1> table) {
  if (threadIdx.x < table.count) ++*static_cast<float*>(table.rows[threadIdx.x].arrays[0]);
}

// A row is a parameter, its gradient, its states, its step count or null, and its settings.
template <typename Rule, typename T, int ARRAYS>
__global__ void optimizer_update(const __grid_constant__ TensorTable<ARRAYS> table, bool maximize) {
  using Real = accumulator_t<T>;
  constexpr int PARAM = 0, GRAD = 1, STATE = 2, STEP = ARRAYS - 2, SETTINGS = ARRAYS - 1;
  static_assert(STEP == STATE + Rule::STATES);
  const auto chunk = table.own_chunk();
  const auto numbers = load_pack<8>(static_cast<const Real*>(chunk.arrays[SETTINGS]));
  const float* step = static_cast<const float*>(chunk.arrays[STEP]);
  const Rule rule(numbers.values, step ? *step : 0);
  const Objective<Real> objective{Real(maximize ? -1 : 1),
                                  Rule::PENALIZES ? numbers[WEIGHT_DECAY] : 0};
  chunk.template for_each_pack<T, STEP>([&](auto model, int index) {
    decltype(model) packs[STEP];
#pragma unroll
    for (int array = 0; array < STEP; ++array)
      packs[array] = load_like(model, chunk.template start<T>(array) + index);
#pragma unroll
    for (int lane = 0; lane < sizeof(model) / sizeof(T); ++lane) {
      Real values[STEP];
#pragma unroll
      for (int array = 0; array < STEP; ++array) values[array] = widen(packs[array][lane]);
      rule.apply(values[PARAM], objective.gradient(values[PARAM], values[GRAD]), values + STATE);
#pragma unroll
      for (int array = 0; array < STEP; ++array) packs[array][lane] = convert<T>(values[array]);
    }
#pragma unroll
    for (int array = 0; array < STEP; ++array)
      if (array != GRAD) store_pack(chunk.template start<T>(array) + index, packs[array]);
  });
}
