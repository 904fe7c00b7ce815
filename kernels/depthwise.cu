// Convolution in which each channel has one filter of its own. As a product it would have a single
// row, and copy each pixel once for every tap. Forward and the input's gradient work as pooling
// does.
#include "staging.cuh"
#include "windows.cuh"

constexpr int FILTER_BYTES = 2048;

// The filters of the planes from `first` to `last`: all of them, if those run into the next image.
template <typename T, typename Index>
__device__ Run<const T, Index> read_filters(Staging& staging, const T* weight, Index first,
                                            Index last, Index channels, Index taps) {
  const bool wraps = first / channels != last / channels;
  const Index start = wraps ? 0 : first % channels, end = wraps ? channels : last % channels + 1;
  return staging.read(weight, start * taps, end * taps, FILTER_BYTES / sizeof(T));
}

template <typename T, int RANK, typename Index>
__global__ void depthwise_forward(T* __restrict__ result, const T* __restrict__ input, Index planes,
                                  Windows<RANK, Index> windows, int length, int capacity,
                                  const T* __restrict__ weight, const T* __restrict__ bias,
                                  Index channels) {
  const Tile<Index> tile(planes * windows.count, length);
  Staging staging;
  const auto values = staging.reserve(result, tile.first, tile.end);
  const auto source = staging.read(input, windows.first_pixel(tile.first),
                                   windows.end_pixel(tile.end - 1), capacity);
  const auto filters =
      read_filters<T, Index>(staging, weight, windows.count.into(tile.first),
                             windows.count.into(tile.end - 1), channels, windows.taps);
  finish_copies();
  tile.for_each([&](Index item) {
    const Index plane = windows.count.into(item), channel = plane % channels;
    accumulator_t<T> sum = bias ? widen(bias[channel]) : 0;
    windows.for_each_tap(item - plane * windows.count, [&](Index tap, Index pixel) {
      sum += widen(filters[channel * windows.taps + tap]) *
             widen(source[plane * windows.pixels + pixel]);
    });
    values[item] = convert<T>(sum);
  });
  __syncthreads();
  staging.write(result, values, tile.end);
}

template <typename T, int RANK, typename Index>
__global__ void depthwise_backward_input(T* __restrict__ grad_input, const T* __restrict__ grad,
                                         Index planes, Windows<RANK, Index> windows, int length,
                                         int capacity, const T* __restrict__ weight,
                                         Index channels) {
  const Tile<Index> tile(planes * windows.pixels, length);
  Staging staging;
  const auto values = staging.reserve(grad_input, tile.first, tile.end);
  const auto source = staging.read(grad, windows.first_window(tile.first),
                                   windows.end_window(tile.end - 1), capacity);
  const auto filters =
      read_filters<T, Index>(staging, weight, windows.pixels.into(tile.first),
                             windows.pixels.into(tile.end - 1), channels, windows.taps);
  finish_copies();
  tile.for_each([&](Index item) {
    const Index plane = windows.pixels.into(item), filter = plane % channels * windows.taps;
    accumulator_t<T> sum = 0;
    windows.for_each_window(item - plane * windows.pixels, [&](Index tap, Index window) {
      sum += widen(filters[filter + tap]) * widen(source[plane * windows.count + window]);
    });
    values[item] = convert<T>(sum);
  });
  __syncthreads();
  staging.write(grad_input, values, tile.end);
}

// Block (x, y) sums channel x over every gridDim.y-th stretch of the batch's windows, and writes
// partials[y][x], which a reduction must finish. Neighbouring taps find their pixels in the cache.
template <typename T, int RANK, typename Index>
__global__ void depthwise_backward_weight(accumulator_t<T>* __restrict__ partials,
                                          const T* __restrict__ grad, const T* __restrict__ input,
                                          Index batch, Windows<RANK, Index> windows) {
  constexpr int TAPS = 9;  // summed at once, in registers
  partials += (Index(blockIdx.y) * gridDim.x + blockIdx.x) * windows.taps;
  for (Index first = 0; first < windows.taps; first += TAPS) {
    accumulator_t<T> sums[TAPS] = {};
    for (Index item = blockIdx.y * blockDim.x + threadIdx.x; item < batch * windows.count;
         item += gridDim.y * blockDim.x) {
      const Index image = windows.count.into(item), window = item - image * windows.count;
      const Index plane = image * gridDim.x + blockIdx.x;
      const auto start = windows.start(window);
      const Index corner = plane * windows.pixels + windows.flatten(start);
      const auto g = widen(grad[plane * windows.count + window]);
#pragma unroll
      for (int tap = 0; tap < TAPS; ++tap) {
        const auto shift = windows.shift(first + tap);
        if (first + tap < windows.taps && windows.is_inside(start, shift))
          sums[tap] += g * widen(input[corner + windows.flatten(shift)]);
      }
    }
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
      const auto total = row_sum(sums[tap]);
      if (threadIdx.x == 0 && first + tap < windows.taps) partials[first + tap] = total;
    }
  }
}
