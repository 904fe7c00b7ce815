// Batch normalization of planes that are too short to be read one by one, where
// batch_norm_strips.cu cannot keep them on chip.
//
// The contiguous array is seen as a matrix with a row per sample, and each thread keeps to one pack
// of its columns. Block (x, y) has the rows [y * depth, (y + 1) * depth). The sums go by column,
// then by channel, and a third kernel uses them.
#include "sets.cuh"

constexpr int COLUMN_THREADS = 256;

struct Columns {
  long long rows, columns, pixels, depth;

  __device__ long long first_row(long long slice) const { return slice * depth; }
  __device__ long long end_row(long long slice) const { return min((slice + 1) * depth, rows); }
};

template <int WIDTH>
__device__ long long own_column() {
  return ((long long)blockIdx.x * blockDim.x + threadIdx.x) * WIDTH;
}

// Forward, `first` and `second` get each column's mean and squared deviations in each slice of
// rows. Backward, they get its sums of grad and of grad * (input - mean).
template <typename T, int WIDTH>
__global__ void __launch_bounds__(COLUMN_THREADS)
    batch_norm_column_sums(accumulator_t<T>* __restrict__ first,
                           accumulator_t<T>* __restrict__ second, const T* __restrict__ grad,
                           const T* __restrict__ input, const accumulator_t<T>* __restrict__ means,
                           Columns matrix) {
  using Real = accumulator_t<T>;
  __shared__ __align__(16) Real origins[COLUMN_THREADS * WIDTH];
  __shared__ __align__(16) Real sums[2][COLUMN_THREADS * WIDTH];
  const long long column = own_column<WIDTH>();
  const long long top = matrix.first_row(blockIdx.y), bottom = matrix.end_row(blockIdx.y);
  Real origin[WIDTH] = {}, sum[WIDTH] = {}, products[WIDTH] = {};
  if (column < matrix.columns) {
    const auto x = load_pack<WIDTH>(input + top * matrix.columns + column);
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane)
      origin[lane] = grad ? means[(column + lane) / matrix.pixels] : widen(x[lane]);
#pragma unroll 2
    for (long long row = top + threadIdx.y; row < bottom; row += blockDim.y) {
      const auto x = load_pack<WIDTH>(input + row * matrix.columns + column);
      const auto g = grad ? load_pack<WIDTH>(grad + row * matrix.columns + column) : x;
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane) {
        const Real distance = widen(x[lane]) - origin[lane];
        const Real term = grad ? widen(g[lane]) : distance;
        sum[lane] += term, products[lane] += term * distance;
      }
    }
  }
  const int thread = thread_in_block(), width = blockDim.x * WIDTH;
#pragma unroll
  for (int lane = 0; lane < WIDTH; ++lane) {
    const int at = thread * WIDTH + lane;
    origins[at] = origin[lane], sums[0][at] = sum[lane], sums[1][at] = products[lane];
  }
  __syncthreads();
  const long long own = (long long)blockIdx.x * width + thread;
  if (thread >= width || own >= matrix.columns) return;
  Real total = 0, squares = 0;
  for (int row = 0; row < blockDim.y; ++row)
    total += sums[0][row * width + thread], squares += sums[1][row * width + thread];
  if (!grad) {
    const auto moments = Moments<Real>::around(origins[thread], bottom - top, total, squares);
    total = moments.mean, squares = moments.squares;
  }
  first[blockIdx.y * matrix.columns + own] = total;
  second[blockIdx.y * matrix.columns + own] = squares;
}

// One block per channel. Forward, the results are mean, rstd and variance. Backward, `rstds` is
// given, and the first two are the gradients of bias and weight.
template <typename Real>
__global__ void batch_norm_channel_sums(Real* first_result, Real* second_result, Real* variances,
                                        const Real* __restrict__ first,
                                        const Real* __restrict__ second, const Real* rstds,
                                        Columns matrix, long long slices, Real eps) {
  Moments<Real> moments{};
  Real sum = 0, products = 0;
  for (long long item = threadIdx.x; item < slices * matrix.pixels; item += blockDim.x) {
    const long long slice = item / matrix.pixels;
    const long long at = slice * matrix.columns + blockIdx.x * matrix.pixels + item % matrix.pixels;
    if (rstds)
      sum += first[at], products += second[at];
    else
      moments.merge({Real(matrix.end_row(slice) - matrix.first_row(slice)), first[at], second[at]});
  }
  if (rstds)
    team_sums(blockDim.x, sum, products);
  else
    moments = moments.of_team(blockDim.x);
  if (threadIdx.x) return;
  first_result[blockIdx.x] = rstds ? sum : moments.mean;
  second_result[blockIdx.x] = rstds ? products * rstds[blockIdx.x] : moments.rstd(eps);
  if (!rstds) variances[blockIdx.x] = moments.unbiased_variance();
}

// Forward, with no `grad`: result = (input - mean) * rstd * weight + bias. Backward, `bias` and
// `grad_weight` are the two gradients, or null with `input` if the statistics are frozen.
// Given no count of blocks, the assembler spills for sm_80 to fit more.
template <typename T, int WIDTH>
__global__ void __launch_bounds__(COLUMN_THREADS, 3)
    batch_norm_columns(T* __restrict__ result, const T* __restrict__ grad,
                       const T* __restrict__ input, const accumulator_t<T>* __restrict__ means,
                       const accumulator_t<T>* __restrict__ rstds,
                       const accumulator_t<T>* __restrict__ weight,
                       const accumulator_t<T>* __restrict__ bias,
                       const accumulator_t<T>* __restrict__ grad_weight, Columns matrix) {
  using Real = accumulator_t<T>;
  // One thread works out each column's coefficients, so that their reading is coalesced.
  __shared__ __align__(16) Real coefficients[4][COLUMN_THREADS];
  const int thread = thread_in_block(), width = blockDim.x * WIDTH;
  const long long own = (long long)blockIdx.x * width + thread, column = own_column<WIDTH>();
  if (thread < width && own < matrix.columns) {
    const long long channel = own / matrix.pixels;
    const Real rstd = rstds[channel], scale = weight ? rstd * weight[channel] : rstd;
    const Real share = -scale / Real(matrix.rows * matrix.pixels);
    coefficients[0][thread] = means[channel], coefficients[1][thread] = scale;
    coefficients[2][thread] = grad_weight ? share * rstd * grad_weight[channel] : scale;
    coefficients[3][thread] = !bias ? 0 : grad ? share * bias[channel] : bias[channel];
  }
  __syncthreads();
  if (column >= matrix.columns) return;
  Real mean[WIDTH], scale[WIDTH], slope[WIDTH], shift[WIDTH];
#pragma unroll
  for (int lane = 0; lane < WIDTH; ++lane) {
    const int at = threadIdx.x * WIDTH + lane;
    mean[lane] = coefficients[0][at], scale[lane] = coefficients[1][at];
    slope[lane] = coefficients[2][at], shift[lane] = coefficients[3][at];
  }
  const long long bottom = matrix.end_row(blockIdx.y);
#pragma unroll 2
  for (long long row = matrix.first_row(blockIdx.y) + threadIdx.y; row < bottom;
       row += blockDim.y) {
    const long long at = row * matrix.columns + column;
    Pack<T, WIDTH> x{}, g{}, y;
    if (input) x = load_pack<WIDTH>(input + at);
    if (grad) g = load_pack<WIDTH>(grad + at);
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) {
      Real value = shift[lane];
      if (input) value += (widen(x[lane]) - mean[lane]) * slope[lane];
      if (grad) value += widen(g[lane]) * scale[lane];
      y[lane] = convert<T>(value);
    }
    store_global(result + at, y);
  }
}
