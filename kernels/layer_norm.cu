// result = (input - mean) * rstd * weight + bias, per row, where rstd = 1 / sqrt(variance + eps).
// Unless `centered`, the mean is taken to be zero, which gives RMS normalization. weight and bias
// may be null. rows.cuh gives the launch shape of the first two kernels.
#include "rows.cuh"

template <int WIDTH, typename T>
__device__ Pack<accumulator_t<T>, WIDTH> load_or(const T* optional, long long column,
                                                 int otherwise) {
  if (optional) return load_wide<WIDTH>(optional + column);
  Pack<accumulator_t<T>, WIDTH> pack;
#pragma unroll
  for (int lane = 0; lane < WIDTH; ++lane) pack[lane] = otherwise;
  return pack;
}

template <typename T, int WIDTH>
__global__ void layer_norm_forward(T* __restrict__ result, accumulator_t<T>* __restrict__ means,
                                   accumulator_t<T>* __restrict__ rstds,
                                   const T* __restrict__ input, const T* __restrict__ weight,
                                   const T* __restrict__ bias, long long rows, long long columns,
                                   accumulator_t<T> eps, bool centered) {
  using Real = accumulator_t<T>;
  const long long row = this_row();
  if (row >= rows) return;
  input += row * columns, result += row * columns;
  // Two passes: the mean of squares minus the squared mean cancels when the mean is large.
  const Real mean =
      centered ? sum_over_row<WIDTH>(input, columns, [](Real x) { return x; }) / columns : 0;
  const Real squares =
      sum_over_row<WIDTH>(input, columns, [&](Real x) { return (x - mean) * (x - mean); });
  const Real rstd = 1 / sqrt(squares / columns + eps);
  if (threadIdx.x == 0) means[row] = mean, rstds[row] = rstd;
  for_each_column<WIDTH>(columns, [&](long long column) {
    const auto x = load_wide<WIDTH>(input + column);
    const auto w = load_or<WIDTH>(weight, column, 1), b = load_or<WIDTH>(bias, column, 0);
    store_each<WIDTH>(result + column,
                      [&](int lane) { return (x[lane] - mean) * rstd * w[lane] + b[lane]; });
  });
}

// grad_input = rstd * (g - mean(g) - n * mean(g * n)), where g = grad * weight and n is the
// normalized input. Unless `centered`, mean(g) is left out.
template <typename T, int WIDTH>
__global__ void layer_norm_backward_input(T* __restrict__ grad_input, const T* __restrict__ grad,
                                          const T* __restrict__ input, const T* __restrict__ weight,
                                          const accumulator_t<T>* __restrict__ means,
                                          const accumulator_t<T>* __restrict__ rstds,
                                          long long rows, long long columns, bool centered) {
  using Real = accumulator_t<T>;
  const long long row = this_row();
  if (row >= rows) return;
  grad_input += row * columns, grad += row * columns, input += row * columns;
  const Real mean = means[row], rstd = rstds[row];
  Real shift = 0, slope = 0;
  for_each_column<WIDTH>(columns, [&](long long column) {
    const auto g = load_wide<WIDTH>(grad + column), x = load_wide<WIDTH>(input + column);
    const auto w = load_or<WIDTH>(weight, column, 1);
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) {
      shift += g[lane] * w[lane];
      slope += g[lane] * w[lane] * (x[lane] - mean) * rstd;
    }
  });
  shift = centered ? row_sum(shift) / columns : 0, slope = row_sum(slope) / columns;
  for_each_column<WIDTH>(columns, [&](long long column) {
    const auto g = load_wide<WIDTH>(grad + column), x = load_wide<WIDTH>(input + column);
    const auto w = load_or<WIDTH>(weight, column, 1);
    store_each<WIDTH>(grad_input + column, [&](int lane) {
      return rstd * (g[lane] * w[lane] - shift - (x[lane] - mean) * rstd * slope);
    });
  });
}

// Sums grad * n down the rows. One thread per column; the blocks along y take the rows in turn, and
// each writes one row of `partial` for a reduction to finish.
template <typename T>
__global__ void layer_norm_backward_weight(accumulator_t<T>* __restrict__ partial,
                                           const T* __restrict__ grad, const T* __restrict__ input,
                                           const accumulator_t<T>* __restrict__ means,
                                           const accumulator_t<T>* __restrict__ rstds,
                                           long long rows, long long columns) {
  const long long column = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (column >= columns) return;
  accumulator_t<T> sum = 0;
  for (long long row = blockIdx.y; row < rows; row += gridDim.y) {
    const long long at = row * columns + column;
    sum += widen(grad[at]) * (widen(input[at]) - means[row]) * rstds[row];
  }
  partial[blockIdx.y * columns + column] = sum;
}
