// The per-channel sums of batch normalization, over contiguous (rows, channels, pixels) arrays.
// Its elementwise steps are generated from formulas.
//
// One thread per channel and pixel, so reads are coalesced for any shape. The blocks along y take
// the rows in turn, and each writes one row of `partial` for a reduction to finish.
#include "types.cuh"

// Sums (input - mean)^2. The mean of squares minus the squared mean would cancel.
template <typename T>
__global__ void batch_norm_squares(accumulator_t<T>* __restrict__ partial,
                                   const T* __restrict__ input,
                                   const accumulator_t<T>* __restrict__ means, long long rows,
                                   long long columns, long long pixels) {
  const long long column = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (column >= columns) return;
  const auto mean = means[column / pixels];
  accumulator_t<T> sum = 0;
  for (long long row = blockIdx.y; row < rows; row += gridDim.y) {
    const auto deviation = widen(input[row * columns + column]) - mean;
    sum += deviation * deviation;
  }
  partial[blockIdx.y * columns + column] = sum;
}

// Sums grad * (input - mean) * rstd, the weight's gradient, and grad, the bias's.
template <typename T>
__global__ void batch_norm_backward_sums(accumulator_t<T>* __restrict__ partial_weight,
                                         accumulator_t<T>* __restrict__ partial_bias,
                                         const T* __restrict__ grad, const T* __restrict__ input,
                                         const accumulator_t<T>* __restrict__ means,
                                         const accumulator_t<T>* __restrict__ rstds, long long rows,
                                         long long columns, long long pixels) {
  const long long column = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (column >= columns) return;
  const auto mean = means[column / pixels];
  accumulator_t<T> products = 0, sum = 0;
  for (long long row = blockIdx.y; row < rows; row += gridDim.y) {
    const auto g = widen(grad[row * columns + column]);
    products += g * (widen(input[row * columns + column]) - mean);
    sum += g;
  }
  partial_weight[blockIdx.y * columns + column] = products * rstds[column / pixels];
  partial_bias[blockIdx.y * columns + column] = sum;
}
