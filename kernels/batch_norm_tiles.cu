// Batch normalization of a channels-last input, with a contiguous result.
//
// The input is a matrix with a row for each pixel of each sample. A block has a few neighbouring
// channels, one for each of its teams, and the blocks along y take tiles of `length` rows in turn.
// The passes and the formulas are those of channel_norm.cu, without WHOLE.
#include "channels_last.cuh"
#include "moments.cuh"

struct Tiles {
  long long rows, channels, pixels, length;

  __device__ int channel() const { return blockIdx.x * blockDim.y + threadIdx.y; }

  // This team's plane of the first or the second staged array.
  template <typename T>
  __device__ T* plane(int which) const {
    return dynamic_shared<T>() + (which * blockDim.y + threadIdx.y) * int(length);
  }

  // Stages each tile of `first`, and of `second` if given. Calls visit(offset in a contiguous
  // array, offset in the plane) for this thread's packs. The whole block must call this.
  template <int WIDTH, typename T, typename Visit>
  __device__ void for_each_pack(const T* first, const T* second, Visit visit) const {
    for (long long top = blockIdx.y * length; top < rows; top += gridDim.y * length) {
      const int count = min(length, rows - top), room = length;
      const long long corner = top * channels + blockIdx.x * blockDim.y;
      T* const planes = dynamic_shared<T>();
      __syncthreads();  // the last tile may still be in use
      stage_planes(planes, room, first + corner, channels, blockDim.y, count);
      if (second)
        stage_planes(planes + blockDim.y * room, room, second + corner, channels, blockDim.y,
                     count);
      __syncthreads();
      const long long sample = top / pixels, start = (sample * channels + channel()) * pixels;
      const unsigned before = top - sample * pixels;
#pragma unroll 2
      for (int at = threadIdx.x * WIDTH; at < count; at += blockDim.x * WIDTH) {
        const unsigned pixel = before + at, later = pixel / unsigned(pixels);
        visit(start + later * (channels - 1) * pixels + pixel, at);
      }
    }
  }
};

template <typename T, int WIDTH>
__global__ void __launch_bounds__(256)
    batch_norm_tiles_forward(T* __restrict__ result, accumulator_t<T>* means,
                             accumulator_t<T>* rstds, accumulator_t<T>* variances,
                             accumulator_t<T>* partials, const T* __restrict__ input,
                             const accumulator_t<T>* __restrict__ weight,
                             const accumulator_t<T>* __restrict__ bias, Tiles tiles,
                             accumulator_t<T> eps, int pass) {
  using Real = accumulator_t<T>;
  const int channel = tiles.channel();
  const T *const plane = tiles.plane<T>(0), *const nothing = nullptr;
  auto* slices = reinterpret_cast<Pack<Real, 4>*>(partials) + (long long)channel * gridDim.y;
  Moments<Real> moments{};
  if (pass == MEASURE) {
    tiles.for_each_pack<WIDTH>(input, nothing, [&](long long, int at) {
      const auto x = load_wide<WIDTH>(plane + at);
      Real sum = 0, squares = 0;
#pragma unroll
      for (int lane = 1; lane < WIDTH; ++lane)
        sum += x[lane] - x[0], squares += (x[lane] - x[0]) * (x[lane] - x[0]);
      moments.merge(Moments<Real>::around(x[0], WIDTH, sum, squares));
    });
    moments = moments.of_team(blockDim.x);
    if (threadIdx.x == 0) slices[blockIdx.y] = {{moments.count, moments.mean, moments.squares}};
    return;
  }
  Real mean, rstd;
  if (pass == FROZEN) {
    mean = means[channel], rstd = rstds[channel];
  } else {
    for (int slice = threadIdx.x; slice < gridDim.y; slice += blockDim.x) {
      const auto part = slices[slice];
      moments.merge({part[0], part[1], part[2]});
    }
    moments = moments.of_team(blockDim.x);
    mean = moments.mean, rstd = moments.rstd(eps);
    if (threadIdx.x == 0 && blockIdx.y == 0)
      means[channel] = mean, rstds[channel] = rstd,
      variances[channel] = moments.unbiased_variance();
  }
  const Real scale = weight ? rstd * weight[channel] : rstd, shift = bias ? bias[channel] : 0;
  tiles.for_each_pack<WIDTH>(input, nothing, [&](long long offset, int at) {
    const auto x = load_wide<WIDTH>(plane + at);
    const auto normalize = [&](int lane) { return (x[lane] - mean) * scale + shift; };
    store_global(result + offset, make_pack<T, WIDTH>(normalize));
  });
}

// `grad` is laid out as the input if `grad_is_last`, and otherwise contiguous.
template <typename T, int WIDTH>
__global__ void __launch_bounds__(256)
    batch_norm_tiles_backward(T* __restrict__ grad_input, accumulator_t<T>* grad_weight,
                              accumulator_t<T>* grad_bias, accumulator_t<T>* partials,
                              const T* __restrict__ grad, const T* __restrict__ input,
                              const accumulator_t<T>* __restrict__ weight,
                              const accumulator_t<T>* __restrict__ means,
                              const accumulator_t<T>* __restrict__ rstds, Tiles tiles,
                              bool grad_is_last, bool frozen, int pass) {
  using Real = accumulator_t<T>;
  const int channel = tiles.channel();
  const Real mean = means[channel], rstd = rstds[channel];
  auto* slices = reinterpret_cast<Pack<Real, 2>*>(partials) + (long long)channel * gridDim.y;
  const auto for_each_pair = [&](auto visit) {
    tiles.for_each_pack<WIDTH>(input, grad_is_last ? grad : nullptr, [&](long long offset, int at) {
      const auto g = load_wide<WIDTH>(grad_is_last ? tiles.plane<T>(1) + at : grad + offset);
      visit(offset, g, load_wide<WIDTH>(tiles.plane<T>(0) + at));
    });
  };
  Pack<Real, 2> sums = {};  // of grad * (input - mean), and of grad
  if (pass == MEASURE) {
    for_each_pair([&](long long, const auto& g, const auto& x) {
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane)
        sums[0] += g[lane] * (x[lane] - mean), sums[1] += g[lane];
    });
    sums = row_sum(sums);
    if (threadIdx.x == 0) slices[blockIdx.y] = sums;
    return;
  }
  for (int slice = threadIdx.x; slice < gridDim.y; slice += blockDim.x) sums = sums + slices[slice];
  sums = row_sum(sums);
  if (threadIdx.x == 0 && blockIdx.y == 0)
    grad_weight[channel] = sums[0] * rstd, grad_bias[channel] = sums[1];
  const Real scale = weight ? rstd * weight[channel] : rstd, share = scale / Real(tiles.rows);
  const Real along = sums[0] * rstd * share * rstd, level = sums[1] * share;
  for_each_pair([&](long long offset, const auto& g, const auto& x) {
    const auto slope = [&](int lane) {
      return g[lane] * scale - (frozen ? 0 : level + (x[lane] - mean) * along);
    };
    store_global(grad_input + offset, make_pack<T, WIDTH>(slope));
  });
}
