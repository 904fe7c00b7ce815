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

// LENGTH windows, each below the last. They share the pixels under a column of KERNEL taps, which
// are undilated and move by STRIDE. If KERNEL is 1, each tap is a column of its own.
// Only the first and last MARGIN of those pixels can lie outside the image, and so need a check:
// a plane's lowest strips are not cut short, but moved up to repeat some windows of those above.
template <int LENGTH, int KERNEL, int STRIDE, int MARGIN, int RANK, typename Index>
struct Strip {
  const Windows<RANK, Index>& windows;
  const Index row_length = windows.input[0].into(windows.pixels);
  Index plane, window;  // the first, in its plane
  int repeated;
  typename Windows<RANK, Index>::Point corner;

  __device__ Strip(const Windows<RANK, Index>& windows, const Strips<Index>& strips, Index number)
      : windows(windows), plane(strips.count.into(number)) {
    number -= plane * strips.count;
    const Index above = strips.across.into(number);
    repeated = max((above + 1) * LENGTH - windows.output[0], Index(0));
    window = number + (above * (LENGTH - 1) - repeated) * strips.across;
    corner = windows.start(window);
  }

  // Both are counted over all planes.
  __device__ Index first_window() const { return plane * windows.count + window; }
  __device__ Index first_pixel() const { return windows.first_pixel(first_window()); }

  // Calls visit(lane, step, pixel) for each window and each tap of a column that lies in the
  // image. Its first tap is number `column`.
  template <typename T, typename Visit>
  __device__ void for_each_product(const T* image, Index column, Visit visit) const {
    const auto shift = windows.shift(column);
    if (!windows.template is_inside<1, RANK>(corner, shift)) return;
    constexpr int ROWS = (LENGTH - 1) * STRIDE + KERNEL;
    const Index top = corner.at[0] + shift.at[0], gap = KERNEL > 1 ? 1 : windows.stride[0].value;
    const auto is_inside = [&](int row) {
      return (row >= MARGIN && row < ROWS - MARGIN) ||
             is_below(top + row * gap, windows.input[0].value);
    };
    const Index pitch = gap * row_length;
    const T* pixel = image + (windows.flatten(corner) + windows.flatten(shift));
    T pixels[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; ++row, pixel += pitch)
      if (is_inside(row)) pixels[row] = *pixel;
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      if (!is_inside(row)) continue;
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
template <typename T, int RANK, typename Index, int LENGTH, int KERNEL, int STRIDE, int MARGIN>
__global__ void depthwise_forward(T* __restrict__ result, const T* __restrict__ input, Index planes,
                                  Windows<RANK, Index> windows, Strips<Index> strips, int length,
                                  int capacity, const T* __restrict__ weight,
                                  const T* __restrict__ bias, Size<Index> channels,
                                  bool reverse_taps) {
  using Own = Strip<LENGTH, KERNEL, STRIDE, MARGIN, RANK, Index>;
  const Tile<Index> tile(planes * strips.count, length);
  Staging staging;
  const auto filters =
      read_filters<T, Index>(staging, weight, strips.count.into(tile.first),
                             strips.count.into(tile.end - 1), channels, windows.taps);
  const Index columns = windows.taps / KERNEL, gap = reverse_taps ? -columns : columns;
  const auto convolve = [&](const auto& values, const auto& source, Index number) {
    const Own strip(windows, strips, number);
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
    T* value = &values[strip.first_window()];
#pragma unroll
    for (int lane = 0; lane < LENGTH; ++lane, value += strips.across)
      if (lane >= strip.repeated) *value = convert<T>(sums[lane]);
  };
  const Index first = strips.first_window(tile.first, windows.count);
  const Index end = strips.first_window(tile.end, windows.count);
  const Index from = Own(windows, strips, tile.first).first_pixel(),
              to = windows.end_pixel(end - 1);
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
template <typename T, int RANK, typename Index, int WIDTH, int KERNEL, int STRIDE, int PADDING,
          bool COVERED>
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
    windows.template for_each_window_of_run<WIDTH, KERNEL, STRIDE, PADDING, COVERED>(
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

// A `team` of threads sums each of a block's neighbouring channels. A plane has so many `bands` of
// `length` strips, and several teams need it to have one. Block (x, y) takes every gridDim.y-th
// band of the batch, and writes partials[y][channel], which a reduction must finish. It keeps the
// sums of so many COLUMNS in registers at a time. A STAGED band must make a run of the gradient.
template <typename T, int RANK, typename Index, int LENGTH, int KERNEL, int STRIDE, int MARGIN,
          int COLUMNS, bool STAGED>
__global__ void depthwise_backward_weight(accumulator_t<T>* __restrict__ partials,
                                          const T* __restrict__ grad, const T* __restrict__ input,
                                          Index batch, Index channels, Windows<RANK, Index> windows,
                                          Strips<Index> strips, Size<Index> bands, int length,
                                          int team) {
  using Own = Strip<LENGTH, KERNEL, STRIDE, MARGIN, RANK, Index>;
  const int teams = blockDim.x / team, own = threadIdx.x / team, member = threadIdx.x % team;
  const Index lowest = Index(blockIdx.x) * teams, planes = min(channels - lowest, Index(teams));
  const Index columns = windows.taps / KERNEL;
  for (Index first = 0; first < columns; first += COLUMNS) {
    accumulator_t<T> sums[COLUMNS][KERNEL] = {};
    const auto add = [&](const auto& slopes, const auto& source, Index number) {
      const Own strip(windows, strips, number);
      const T* slope = &slopes[strip.first_window()];
      accumulator_t<T> grads[LENGTH];
#pragma unroll
      for (int lane = 0; lane < LENGTH; ++lane, slope += strips.across)
        grads[lane] = lane >= strip.repeated ? widen(*slope) : 0;  // so infinities may make NaN
#pragma unroll
      for (int k = 0; k < COLUMNS; ++k) {
        if (first + k >= columns) break;
        strip.for_each_product(
            &source[strip.plane * windows.pixels], first + k,
            [&](int lane, int step, auto pixel) { sums[k][step] += grads[lane] * pixel; });
      }
    };
    for (Index band = blockIdx.y; band < batch * bands; band += gridDim.y) {
      const Index image = bands.into(band), skipped = (band - image * bands) * length;
      const Index start = (image * channels + lowest) * strips.count + skipped;
      const Index count = min(strips.count - skipped, Index(length));
      const auto add_own = [&](const auto& slopes, const auto& source) {
#pragma unroll 1
        for (Index at = member; at < (own < planes ? count : 0); at += team)
          add(slopes, source, start + own * strips.count + at);
      };
      if constexpr (STAGED) {
        const Index from = strips.first_window(start, windows.count);
        const Index to =
            strips.first_window(start + (planes - 1) * strips.count + count, windows.count);
        Staging staging;
        const auto slopes = staging.stage(grad, from, to);
        const auto source = staging.stage(input, Own(windows, strips, start).first_pixel(),
                                          windows.end_pixel(to - 1));
        finish_copies();
        add_own(slopes, source);
        __syncthreads();
      } else {
        add_own(grad, input);
      }
    }
    // With an odd pitch, the threads that add up neighbouring taps read different banks.
    const auto shares = dynamic_shared<accumulator_t<T>>();
    const int pitch = blockDim.x + 1, width = min(columns - first, Index(COLUMNS));
#pragma unroll
    for (int tap = 0; tap < KERNEL * COLUMNS; ++tap)
      shares[tap * pitch + threadIdx.x] = sums[tap % COLUMNS][tap / COLUMNS];
    __syncthreads();
    for (int item = threadIdx.x; item < planes * KERNEL * COLUMNS; item += blockDim.x) {
      const int plane = item / (KERNEL * COLUMNS), tap = item % (KERNEL * COLUMNS);
      if (tap % COLUMNS >= width) continue;
      accumulator_t<T> total = 0;
      for (int each = 0; each < team; ++each) total += shares[tap * pitch + plane * team + each];
      const Index filter = (blockIdx.y * channels + lowest + plane) * windows.taps;
      partials[filter + tap / COLUMNS * columns + first + tap % COLUMNS] = total;
    }
    __syncthreads();
  }
}
