// Adds up the partial gradients of a norm's weight and bias, of shape (count, 2, padded).
#include "layout.cuh"
#include "rows.cuh"

// A block of 256 is a few packs wide, and its y takes the `count` shares in turn. The grid's y is 0
// for grad_weight and 1 for grad_bias. Either may be null.
template <typename Parameter, int WIDTH>
__global__ void __launch_bounds__(256)
    parameter_totals(Parameter* __restrict__ grad_weight, Parameter* __restrict__ grad_bias,
                     const accumulator_t<Parameter>* __restrict__ partials, int count,
                     long long columns, long long padded) {
  Parameter* const totals = blockIdx.y ? grad_bias : grad_weight;
  if (!totals) return;
  const long long column = ((long long)blockIdx.x * blockDim.x + threadIdx.x) * WIDTH;
  Pack<accumulator_t<Parameter>, WIDTH> sum = {};
  for_each_loaded(
      int(threadIdx.y), column < columns ? count : 0, blockDim.y,
      [&](int share) {
        return load_pack<WIDTH>(partials + (2 * share + blockIdx.y) * padded + column);
      },
      [&](const auto& share, int) { sum = sum + share; });
  sum = column_sum<256>(sum);
  if (column < columns && threadIdx.y == 0)
    store_below(columns, totals, column,
                make_pack<Parameter, WIDTH>([&](int n) { return sum[n]; }));
}
