// Pooling over contiguous (planes, pixels) arrays. A block makes a tile of `length` results from at
// most `capacity` staged elements of each source. Forward has one thread per window. Backward has
// one per pixel, or run of pixels, which gathers from the windows over it, with no atomics.
// windows.cuh explains SIDE, and the template arguments of a run.
#include "channels_last.cuh"
#include "staging.cuh"
#include "windows.cuh"

// Given `channels`, forward's input is channels-last. A block then has a few neighbouring planes,
// one for each threadIdx.y, and its tile is the same whole rows of each. `room` is the bytes for
// the results of one.
struct Interleaved {
  long long channels, room;
};

// A tile of windows, and the pixels that they read. A barrier must follow.
template <typename T, typename Index>
struct Band {
  Tile<Index> tile;
  Staging staging;
  Run<const T, Index> source;

  template <int RANK>
  __device__ Band(const T* input, Index planes, const Windows<RANK, Index>& windows, int length,
                  int capacity, const Interleaved& last)
      : tile(planes * windows.count, length) {
    if (!last.channels) {
      const Index first = windows.first_pixel(tile.first);
      source = staging.read(input, first, windows.end_pixel(tile.end - 1), capacity);
      return;
    }
    // Consecutive blocks read the same pixels, whose cache lines they share.
    const unsigned across = unsigned(last.channels) / blockDim.y;
    const unsigned down = (windows.count + length - 1) / length, band = blockIdx.x / across;
    const Index sample = band / down, channel = blockIdx.x % across * blockDim.y;
    const Index plane = sample * Index(last.channels) + channel + threadIdx.y;
    tile.first = plane * windows.count + Index(band % down) * length;
    tile.end = min(tile.first + length, (plane + 1) * windows.count);
    const Index first = windows.first_pixel(tile.first);
    const long long pixel = first + (sample - plane) * windows.pixels;
    stage_planes(dynamic_shared<T>(), capacity, input + pixel * last.channels + channel,
                 last.channels, blockDim.y, windows.end_pixel(tile.end - 1) - first);
    source = {dynamic_shared<T>() + threadIdx.y * capacity, first};
    staging = Staging(blockDim.y * capacity * sizeof(T) + threadIdx.y * last.room);
  }
};

// A tie goes to the first pixel. NaN beats everything, an earlier NaN included.
template <typename T, int RANK, typename Index, int SIDE, typename Tap>
__global__ void max_pool_forward(T* __restrict__ result, Tap* __restrict__ taps,
                                 const T* __restrict__ input, Index planes,
                                 Windows<RANK, Index> windows, int length, int capacity,
                                 Interleaved last) {
  Band<T, Index> band(input, planes, windows, length, capacity, last);
  const auto& tile = band.tile;
  Staging& staging = band.staging;
  const auto values = staging.reserve(result, tile.first, tile.end);
  const auto winners = staging.reserve(taps, tile.first, tile.end);
  __syncthreads();
  tile.for_each([&](Index item) {
    const Index plane = windows.count.into(item);
    accumulator_t<T> largest = 0;
    Index winner = -1;
    windows.template for_each_tap<SIDE>(item - plane * windows.count, [&](Index tap, Index pixel) {
      const auto value = widen(band.source[plane * windows.pixels + pixel]);
      if (winner < 0 || value > largest || value != value) largest = value, winner = tap;
    });
    values[item] = convert<T>(largest), winners[item] = winner;
  });
  __syncthreads();
  staging.write(result, values, tile.end);
  staging.write(taps, winners, tile.end);
}

// A grid-stride loop that gives each winning tap's place in its plane.
template <typename Tap, int RANK, typename Index>
__global__ void max_pool_indices(long long* __restrict__ indices, const Tap* __restrict__ taps,
                                 Index planes, Windows<RANK, Index> windows) {
  for_each_item<Index>(planes * windows.count, [&](Index item) {
    const auto start = windows.start(item - windows.count.into(item) * windows.count);
    indices[item] = windows.flatten(start) + windows.flatten(windows.shift(taps[item]));
  });
}

// Each pixel of the tile gets the sum of share(tap, window, first window of the plane) over its
// windows. It starts with a barrier. Single pixels are staged, and runs are stored as they are.
template <int WIDTH, int KERNEL, int STRIDE, int PADDING, typename T, int RANK, typename Index,
          typename Share>
__device__ void gather_shares(T* grad_input, const Tile<Index>& tile, Staging& staging,
                              const Windows<RANK, Index>& windows, Share share) {
  const auto values = staging.reserve(grad_input, tile.first, WIDTH > 1 ? tile.first : tile.end);
  __syncthreads();
  tile.template for_each<WIDTH>([&](Index item) {
    const Index plane = windows.pixels.into(item), pixel = item - plane * windows.pixels;
    Pack<accumulator_t<T>, WIDTH> sums = {};
    const auto add = [&](int lane, Index tap, Index window) {
      sums[lane] += share(tap, window, plane * windows.count);
    };
    if constexpr (WIDTH > 1) {
      windows.template for_each_window_of_run<WIDTH, KERNEL, STRIDE, PADDING>(pixel, add);
      store_global(grad_input + item, make_pack<T, WIDTH>([&](int lane) { return sums[lane]; }));
    } else {
      windows.for_each_window(pixel, [&](Index tap, Index window) { add(0, tap, window); });
      values[item] = convert<T>(sums[0]);
    }
  });
  if constexpr (WIDTH == 1) {
    __syncthreads();
    staging.write(grad_input, values, tile.end);
  }
}

template <typename T, int RANK, typename Index, int WIDTH, int KERNEL, int STRIDE, int PADDING,
          typename Tap>
__global__ void max_pool_backward(T* __restrict__ grad_input, const T* __restrict__ grad,
                                  const Tap* __restrict__ taps, Index planes,
                                  Windows<RANK, Index> windows, int length, int capacity) {
  const Tile<Index> tile(planes * windows.pixels, length);
  const Index first = windows.first_window(tile.first), end = windows.end_window(tile.end - 1);
  Staging staging;
  const auto source = staging.read(grad, first, end, capacity);
  const auto winners = staging.read(taps, first, end, capacity);
  gather_shares<WIDTH, KERNEL, STRIDE, PADDING>(
      grad_input, tile, staging, windows, [&](Index tap, Index window, Index start) {
        const auto value = widen(source[start + window]);
        return winners[start + window] == tap ? value : 0;
      });
}

// Each sum is divided by `divisor`, or by the window's area if that is zero.
template <typename T, int RANK, typename Index, int SIDE>
__global__ void avg_pool_forward(T* __restrict__ result, const T* __restrict__ input, Index planes,
                                 Windows<RANK, Index> windows, int length, int capacity,
                                 Interleaved last, bool with_padding, accumulator_t<T> divisor) {
  Band<T, Index> band(input, planes, windows, length, capacity, last);
  const auto& tile = band.tile;
  Staging& staging = band.staging;
  const auto values = staging.reserve(result, tile.first, tile.end);
  __syncthreads();
  tile.for_each([&](Index item) {
    const Index plane = windows.count.into(item), window = item - plane * windows.count;
    accumulator_t<T> sum = 0;
    windows.template for_each_tap<SIDE>(window, [&](Index, Index pixel) {
      sum += widen(band.source[plane * windows.pixels + pixel]);
    });
    values[item] = convert<T>(sum / (divisor ? divisor : windows.area(window, with_padding)));
  });
  __syncthreads();
  staging.write(result, values, tile.end);
}

template <typename T, int RANK, typename Index, int WIDTH, int KERNEL, int STRIDE, int PADDING>
__global__ void avg_pool_backward(T* __restrict__ grad_input, const T* __restrict__ grad,
                                  Index planes, Windows<RANK, Index> windows, int length,
                                  int capacity, bool with_padding, accumulator_t<T> divisor) {
  const Tile<Index> tile(planes * windows.pixels, length);
  Staging staging;
  const auto source = staging.read(grad, windows.first_window(tile.first),
                                   windows.end_window(tile.end - 1), capacity);
  const auto gather = [&](auto area) {
    gather_shares<WIDTH, KERNEL, STRIDE, PADDING>(
        grad_input, tile, staging, windows, [&](Index, Index window, Index start) {
          return widen(source[start + window]) / area(window);
        });
  };
  // With the branch outside, the taps of a window share one division.
  if (divisor)
    gather([&](Index) { return divisor; });
  else
    gather([&](Index window) { return windows.area(window, with_padding); });
}
