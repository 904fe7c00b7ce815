// Softmax of each row, or with LOG its logarithm. rows.cuh gives the launch shape.
#include "rows.cuh"

template <typename T, int WIDTH, bool LOG>
__global__ void softmax_forward(T* __restrict__ result, const T* __restrict__ input, long long rows,
                                long long columns) {
  if (this_row() >= rows) return;
  input += this_row() * columns, result += this_row() * columns;
  const auto row = exponentials<WIDTH>(input, columns);
  const auto normalizer = LOG ? log(row.sum) : 1 / row.sum;
  for_each_column<WIDTH>(columns, [&](long long column) {
    const auto x = load_wide<WIDTH>(input + column);
    store_each<WIDTH>(result + column, [&](int lane) {
      return LOG ? x[lane] - row.largest - normalizer : exp(x[lane] - row.largest) * normalizer;
    });
  });
}

// grad_input = result * (grad - sum(grad * result)), or with LOG grad - exp(result) * sum(grad).
template <typename T, int WIDTH, bool LOG>
__global__ void softmax_backward(T* __restrict__ grad_input, const T* __restrict__ grad,
                                 const T* __restrict__ result, long long rows, long long columns) {
  if (this_row() >= rows) return;
  const long long start = this_row() * columns;
  grad_input += start, grad += start, result += start;
  accumulator_t<T> sum = 0;
  for_each_column<WIDTH>(columns, [&](long long column) {
    const auto g = load_wide<WIDTH>(grad + column), y = load_wide<WIDTH>(result + column);
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) sum += LOG ? g[lane] : g[lane] * y[lane];
  });
  sum = row_sum(sum);
  for_each_column<WIDTH>(columns, [&](long long column) {
    const auto g = load_wide<WIDTH>(grad + column), y = load_wide<WIDTH>(result + column);
    store_each<WIDTH>(grad_input + column, [&](int lane) {
      return LOG ? g[lane] - exp(y[lane]) * sum : y[lane] * (g[lane] - sum);
    });
  });
}
