// Convolution in which each channel has one filter of its own. As a product it would have a single
// row, and copy each pixel once for every tap.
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

// Up to LENGTH windows, each below the last. They share the pixels under a column of KERNEL taps,
// which are undilated and move by STRIDE. If KERNEL is 1, each tap is a column of its own.
template <int LENGTH, int KERNEL, int STRIDE, int RANK, typename Index>
struct Strip {
  const Windows<RANK, Index>& windows;
  const Index row_length = windows.input[0].into(windows.pixels);
  Index plane, window;  // the first, in its plane
  int count;
  typename Windows<RANK, Index>::Point corner;

  __device__ Strip(const Windows<RANK, Index>& windows, const Strips<Index>& strips, Index number)
      : windows(windows), plane(strips.count.into(number)) {
    number -= plane * strips.count;
    const Index above = strips.across.into(number);
    window = number + above * (LENGTH - 1) * strips.across;
    count = min(windows.output[0] - above * LENGTH, Index(LENGTH));
    corner = windows.start(window);
  }

  // Calls visit(lane, step, pixel) for each window and each tap of a column that lies in the
  // image. Its first tap is number `column`.
  template <typename T, typename Visit>
  __device__ void for_each_product(const T* image, Index column, Visit visit) const {
    const auto shift = windows.shift(column);
    if (!windows.template is_inside<1, RANK>(corner, shift)) return;
    constexpr int ROWS = (LENGTH - 1) * STRIDE + KERNEL;
    const Index top = corner.at[0] + shift.at[0], gap = KERNEL > 1 ? 1 : windows.stride[0].value;
    const Index below = top + ((count - 1) * STRIDE + KERNEL - 1) * gap + 1;
    const Index end = max(min(below, windows.input[0].value), Index(0));
    const Index pitch = gap * row_length;
    const T* pixel = image + (windows.flatten(corner) + windows.flatten(shift));
    T pixels[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row, pixel += pitch)
      if (is_below(top + row * gap, end)) pixels[row] = *pixel;
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      if (!is_below(top + row * gap, end)) continue;
#pragma unroll
      for (int step = 0; step < KERNEL; ++step)
        if (const int above = row - step;
            above >= 0 && above % STRIDE == 0 && above < LENGTH * STRIDE)
          visit(above / STRIDE, step, widen(pixels[row]));
    }
  }
};

// A block takes `length` strips. If it may stage their pixels, which are at most `capacity`, they
// must make a run of the result. With the taps in reverse, this is also the input's gradient if
// there is no stride.
template <typename T, int RANK, typename Index, int LENGTH, int KERNEL, int STRIDE>
__global__ void depthwise_forward(T* __restrict__ result, const T* __restrict__ input, Index planes,
                                  Windows<RANK, Index> windows, Strips<Index> strips, int length,
                                  int capacity, const T* __restrict__ weight,
                                  const T* __restrict__ bias, Size<Index> channels,
                                  bool reverse_taps) {
  const Tile<Index> tile(planes * strips.count, length);
  Staging staging;
  const auto filters =
      read_filters<T, Index>(staging, weight, strips.count.into(tile.first),
                             strips.count.into(tile.end - 1), channels, windows.taps);
  const Index columns = windows.taps / KERNEL, gap = reverse_taps ? -columns : columns;
  const auto convolve = [&](const auto& values, const auto& source, Index number) {
    const Strip<LENGTH, KERNEL, STRIDE, RANK, Index> strip(windows, strips, number);
    const Index channel = strip.plane - channels.into(strip.plane) * channels;
    accumulator_t<T> sums[LENGTH];
#pragma unroll
    for (auto& sum : sums) sum = bias ? widen(bias[channel]) : 0;
#pragma unroll 1
    for (Index column = 0; column < columns; ++column) {
      const Index tap =
          channel * windows.taps + (reverse_taps ? windows.taps - 1 - column : column);
      accumulator_t<T> weights[KERNEL];
#pragma unroll
      for (int step = 0; step < KERNEL; ++step) weights[step] = widen(filters[tap + step * gap]);
      strip.for_each_product(
          &source[strip.plane * windows.pixels], column,
          [&](int lane, int step, auto pixel) { sums[lane] += weights[step] * pixel; });
    }
    T* value = &values[strip.plane * windows.count + strip.window];
#pragma unroll
    for (int lane = 0; lane < LENGTH; ++lane, value += strips.across)
      if (lane < strip.count) *value = convert<T>(sums[lane]);
  };
  const Index first = strips.first_window(tile.first, windows.count);
  const Index end = strips.first_window(tile.end, windows.count);
  const Index from = windows.first_pixel(first), to = windows.end_pixel(end - 1);
  if (!capacity || to - from > capacity) {
    finish_copies();
    return tile.for_each([&](Index number) { convolve(result, input, number); });
  }
  const auto values = staging.reserve(result, first, end);
  const auto source = staging.stage(input, from, to);
  finish_copies();
  tile.for_each([&](Index number) { convolve(values, source, number); });
  __syncthreads();
  staging.write(result, values, end);
}

// A thread takes a run of pixels, as in for_each_window_of_run.
template <typename T, int RANK, typename Index, int WIDTH, int KERNEL, int STRIDE, int PADDING>
__global__ void depthwise_backward_input(T* __restrict__ grad_input, const T* __restrict__ grad,
                                         Index planes, Windows<RANK, Index> windows, int length,
                                         int capacity, Size<Index> channels,
                                         const T* __restrict__ weight) {
  const Tile<Index> tile(planes * windows.pixels, length);
  Staging staging;
  const auto filters =
      read_filters<T, Index>(staging, weight, windows.pixels.into(tile.first),
                             windows.pixels.into(tile.end - 1), channels, windows.taps);
  const auto gather = [&](const auto& source, Index item) {
    const Index plane = windows.pixels.into(item);
    const Index filter = (plane - channels.into(plane) * channels) * windows.taps;
    accumulator_t<T> sums[WIDTH] = {};
    windows.template for_each_window_of_run<WIDTH, KERNEL, STRIDE, PADDING>(
        item - plane * windows.pixels, [&](int lane, Index tap, Index window) {
          sums[lane] +=
              widen(filters[filter + tap]) * widen(source[plane * windows.count + window]);
        });
    store_global(grad_input + item, make_pack<T, WIDTH>([&](int lane) { return sums[lane]; }));
  };
  staging.use(grad, windows.first_window(tile.first), windows.end_window(tile.end - 1), capacity,
              [&](const auto& source) {
                tile.template for_each<WIDTH>([&](Index item) { gather(source, item); });
              });
}

// Block (x, y) sums channel x over every gridDim.y-th stretch of the batch's strips, and writes
// partials[y][x], which a reduction must finish. It keeps the sums of so many COLUMNS in registers
// at a time. Neighbouring columns find their pixels in the cache.
template <typename T, int RANK, typename Index, int LENGTH, int KERNEL, int STRIDE, int COLUMNS>
__global__ void depthwise_backward_weight(accumulator_t<T>* __restrict__ partials,
                                          const T* __restrict__ grad, const T* __restrict__ input,
                                          Index batch, Windows<RANK, Index> windows,
                                          Strips<Index> strips) {
  partials += (Index(blockIdx.y) * gridDim.x + blockIdx.x) * windows.taps;
  const Index columns = windows.taps / KERNEL;
  for (Index first = 0; first < columns; first += COLUMNS) {
    accumulator_t<T> sums[COLUMNS][KERNEL] = {};
    for (Index number = blockIdx.y * blockDim.x + threadIdx.x; number < batch * strips.count;
         number += gridDim.y * blockDim.x) {
      const Strip<LENGTH, KERNEL, STRIDE, RANK, Index> strip(windows, strips, number);
      const Index plane = strip.plane * gridDim.x + blockIdx.x;
      const T* own = grad + (plane * windows.count + strip.window);
      accumulator_t<T> grads[LENGTH];
#pragma unroll
      for (int lane = 0; lane < LENGTH; ++lane, own += strips.across)
        grads[lane] = lane < strip.count ? widen(*own) : 0;
#pragma unroll
      for (int k = 0; k < COLUMNS; ++k) {
        if (first + k >= columns) break;
        strip.for_each_product(input + plane * windows.pixels, first + k,
                               [&](int lane, int step, auto pixel) {
                                 if (lane < strip.count) sums[k][step] += grads[lane] * pixel;
                               });
      }
    }
#pragma unroll
    for (int k = 0; k < COLUMNS; ++k)
#pragma unroll
      for (int step = 0; step < KERNEL; ++step) {
        const auto total = row_sum(sums[k][step]);
        if (threadIdx.x == 0 && first + k < columns) partials[first + k + step * columns] = total;
      }
  }
}
