// Pooling over contiguous (planes, pixels) arrays. A block makes a tile of `length` results from at
// most `capacity` staged elements of each source. Forward has one thread per window. Backward has
// one per pixel, which gathers from the windows over it, with no atomics.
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
template <typename T, int RANK, typename Index, typename Tap>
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
    windows.for_each_tap(item - plane * windows.count, [&](Index tap, Index pixel) {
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

template <typename T, int RANK, typename Index, typename Tap>
__global__ void max_pool_backward(T* __restrict__ grad_input, const T* __restrict__ grad,
                                  const Tap* __restrict__ taps, Index planes,
                                  Windows<RANK, Index> windows, int length, int capacity) {
  const Tile<Index> tile(planes * windows.pixels, length);
  const Index first = windows.first_window(tile.first), end = windows.end_window(tile.end - 1);
  Staging staging;
  const auto values = staging.reserve(grad_input, tile.first, tile.end);
  const auto source = staging.read(grad, first, end, capacity);
  const auto winners = staging.read(taps, first, end, capacity);
  __syncthreads();
  tile.for_each([&](Index item) {
    const Index plane = windows.pixels.into(item), start = plane * windows.count;
    accumulator_t<T> sum = 0;
    windows.for_each_window(item - plane * windows.pixels, [&](Index tap, Index window) {
      if (winners[start + window] == tap) sum += widen(source[start + window]);
    });
    values[item] = convert<T>(sum);
  });
  __syncthreads();
  staging.write(grad_input, values, tile.end);
}

// Each sum is divided by `divisor`, or by the window's area if that is zero.
template <typename T, int RANK, typename Index>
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
    windows.for_each_tap(window, [&](Index, Index pixel) {
      sum += widen(band.source[plane * windows.pixels + pixel]);
    });
    values[item] = convert<T>(sum / (divisor ? divisor : windows.area(window, with_padding)));
  });
  __syncthreads();
  staging.write(result, values, tile.end);
}

template <typename T, int RANK, typename Index>
__global__ void avg_pool_backward(T* __restrict__ grad_input, const T* __restrict__ grad,
                                  Index planes, Windows<RANK, Index> windows, int length,
                                  int capacity, bool with_padding, accumulator_t<T> divisor) {
  const Tile<Index> tile(planes * windows.pixels, length);
  Staging staging;
  const auto values = staging.reserve(grad_input, tile.first, tile.end);
  const auto source = staging.read(grad, windows.first_window(tile.first),
                                   windows.end_window(tile.end - 1), capacity);
  __syncthreads();
  tile.for_each([&](Index item) {
    const Index plane = windows.pixels.into(item);
    accumulator_t<T> sum = 0;
    windows.for_each_window(item - plane * windows.pixels, [&](Index, Index window) {
      const auto value = widen(source[plane * windows.count + window]);
      sum += value / (divisor ? divisor : windows.area(window, with_padding));
    });
    values[item] = convert<T>(sum);
  });
  __syncthreads();
  staging.write(grad_input, values, tile.end);
}
