// Layer normalization over the channels of contiguous images, with a channels-last result.
// The formulas are those of layer_norm.cu, and planes.cuh gives the launch shape.
#include "planes.cuh"
#include "sets.cuh"
#include "stored.cuh"

template <int WIDTH, typename T>
__device__ Pack<accumulator_t<T>, WIDTH> load_or(int otherwise, const T* values, long long at) {
  if (values) return load_wide<WIDTH>(values + at);
  return make_pack<accumulator_t<T>, WIDTH>([&](int) { return otherwise; });
}

template <typename T, typename Parameter, typename Result>
__global__ void CLUSTERED __launch_bounds__(512, 2)
    layer_norm_planes_forward(Result* __restrict__ result, accumulator_t<T>* __restrict__ means,
                              accumulator_t<T>* __restrict__ rstds, void* partials,
                              const T* __restrict__ input, const Parameter* __restrict__ weight,
                              const Parameter* __restrict__ bias, accumulator_t<T> eps,
                              bool centered, Planes planes) {
  using Real = accumulator_t<T>;
  using Two = Pack<Real, 2>;
  constexpr int WIDTH = 16 / sizeof(Result);
  const T* const tile = planes.stage(input);
  finish_copies();
  const int pixels = planes.pixels, size = planes.segment * pixels, threads = pixels * blockDim.y;
  Real count = 0, origin = 0, sum = 0, squares = 0;
  for (int at = thread_in_block(); at < size; at += threads) ++count, origin += widen(tile[at]);
  origin = centered ? origin / count : 0;
  for (int at = thread_in_block(); at < size; at += threads) {
    const Real deviation = widen(tile[at]) - origin;
    sum += deviation, squares += deviation * deviation;
  }
  const auto own = Moments<Real>::around(origin, count, centered ? sum : 0, squares);
  const Two* const statistics = planes.of_pixels(
      own, partials, [](Moments<Real> moments) { return Two{moments.mean, moments.squares}; },
      [&](Two two) { return Moments<Real>{Real(planes.segment), two[0], two[1]}; },
      [&](Moments<Real> total) {
        const long long row = planes.first_row() + threadIdx.x;
        if (blockIdx.y == 0) means[row] = total.mean, rstds[row] = total.rstd(eps);
        return Two{total.mean, total.rstd(eps)};
      });

  const Share share = planes.share<WIDTH>();
  if (!share.exists) return;
  const auto w = load_or<WIDTH>(1, weight, planes.first_column() + share.column);
  const auto b = load_or<WIDTH>(0, bias, planes.first_column() + share.column);
  result += planes.corner() + share.column;
#pragma unroll 1
  for (int pixel = share.top; pixel < pixels; pixel += share.step) {
    const Two row = statistics[pixel];
    const auto normalize = [&](int lane) {
      const Real x = widen(tile[(share.column + lane) * pixels + pixel]);
      return (x - row[0]) * row[1] * w[lane] + b[lane];
    };
    store_global(result + pixel * planes.columns, make_pack<Result, WIDTH>(normalize));
  }
}

// `grad` is channels-last, and so is grad_input, which may be null. `totals`, if given, has shape
// (samples, 2, columns) and gets each sample's part of grad_weight and grad_bias.
template <typename T, typename Parameter, typename Result>
__global__ void CLUSTERED __launch_bounds__(512, 2)
    layer_norm_planes_backward(T* __restrict__ grad_input, accumulator_t<T>* __restrict__ totals,
                               void* partials, const Result* __restrict__ grad,
                               const T* __restrict__ input, const Parameter* __restrict__ weight,
                               const accumulator_t<T>* __restrict__ means,
                               const accumulator_t<T>* __restrict__ rstds, bool centered,
                               Planes planes) {
  using Real = accumulator_t<T>;
  constexpr int WIDTH = 16 / sizeof(T), GRAD_WIDTH = 16 / sizeof(Result);
  // A pack between the rows of the gradient puts them in different banks.
  constexpr int GAP = WIDTH > GRAD_WIDTH ? WIDTH : GRAD_WIDTH;
  const int pixels = planes.pixels, segment = planes.segment, pitch = segment + GAP;
  const int thread = thread_in_block(), threads = pixels * blockDim.y;
  const Real mean = means[planes.first_row() + threadIdx.x];
  const Real rstd = rstds[planes.first_row() + threadIdx.x];
  const T* const tile = planes.stage(input);
  Result* const grad_tile = dynamic_shared<Result>(planes.grad);
  grad += planes.corner();
#pragma unroll 2
  for (unsigned at = thread * GRAD_WIDTH; at < segment * pixels; at += threads * GRAD_WIDTH)
    start_copy<GRAD_WIDTH>(grad_tile + at / segment * GAP + at,
                           grad + at / segment * (planes.columns - segment) + at);
  finish_copies();

  Slopes<Real> own{};
#pragma unroll 1
  for (int column = threadIdx.y * GRAD_WIDTH; column < segment; column += blockDim.y * GRAD_WIDTH) {
    const auto g = load_wide<GRAD_WIDTH>(grad_tile + threadIdx.x * pitch + column);
    const auto w = load_or<GRAD_WIDTH>(1, weight, planes.first_column() + column);
#pragma unroll
    for (int lane = 0; lane < GRAD_WIDTH; ++lane) {
      const Real x = widen(tile[(column + lane) * pixels + threadIdx.x]);
      own.merge({g[lane] * w[lane] * (x - mean), g[lane] * w[lane]});
    }
  }
  struct alignas(4 * sizeof(Real)) Row {
    Real mean, rstd, shift, slope;
  };
  const auto same = [](Slopes<Real> sums) { return sums; };
  const Row* const rows = planes.of_pixels(own, partials, same, same, [&](Slopes<Real> sums) {
    const Real shift = centered ? sums.level / planes.columns : 0;
    return Row{mean, rstd, shift, sums.along * rstd / planes.columns};
  });

  const Share share = planes.share<WIDTH>();
  Pack<Real, WIDTH> sums[2] = {};
  if (share.exists) {
    const auto w = load_or<WIDTH>(1, weight, planes.first_column() + share.column);
#pragma unroll 1
    for (int pixel = share.top; pixel < pixels; pixel += share.step) {
      const Row row = rows[pixel];
      const auto g = load_wide<WIDTH>(grad_tile + pixel * pitch + share.column);
      const auto slopes = make_pack<T, WIDTH>([&](int lane) {
        const Real x = widen(tile[(share.column + lane) * pixels + pixel]);
        const Real unit = (x - row.mean) * row.rstd;
        sums[0][lane] += g[lane] * unit, sums[1][lane] += g[lane];
        return row.rstd * (g[lane] * w[lane] - row.shift - unit * row.slope);
      });
      const long long at = planes.corner() + pixel * planes.columns + share.column;
      if (grad_input) store_global(grad_input + at, slopes);
    }
  }
  if (!totals) return;

  __syncthreads();  // these sums take the place of everything else
  Real* const shares = dynamic_shared<Real>();
  if (share.exists)
    for (int which = 0; which < 2; ++which)
      store_pack(shares + (2 * share.top + which) * segment + share.column, sums[which]);
  __syncthreads();
  constexpr int REALS = 16 / sizeof(Real);
  for (int at = thread * REALS; at < 2 * segment; at += threads * REALS) {
    Pack<Real, REALS> sum = {};
    for (int top = 0; top < share.step; ++top)
      sum = sum + load_pack<REALS>(shares + 2 * top * segment + at);
    const long long row = 2LL * blockIdx.x + at / segment;
    store_global(totals + row * planes.columns + planes.first_column() + at % segment, sum);
  }
}
