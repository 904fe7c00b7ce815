// Convolution as a matrix product. Images are contiguous (batch, channels, pixels), and columns
// are contiguous (channels, taps, batch, windows).
#include "staging.cuh"
#include "windows.cuh"

// A block stages at most `capacity` pixels for a tile of `length` windows. Each thread copies the
// taps of WIDTH neighbouring windows, which must divide the windows of a plane.
template <typename T, int RANK, typename Index, int WIDTH>
__global__ void im2col(T* __restrict__ columns, const T* __restrict__ images, Index planes,
                       Windows<RANK, Index> windows, int length, int capacity, Index channels,
                       bool reverse_taps) {
  const Tile<Index> tile(planes * windows.count, length);
  Staging staging;
  const auto source = staging.read(images, windows.first_pixel(tile.first),
                                   windows.end_pixel(tile.end - 1), capacity);
  finish_copies();
  const Index width = planes / channels * windows.count;
  tile.template for_each<WIDTH>([&](Index item) {
    const Index plane = windows.count.into(item), window = item - plane * windows.count;
    T* target = columns + plane % channels * windows.taps * width +
                plane / channels * windows.count + window;
    decltype(windows.start(0)) starts[WIDTH];
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) starts[lane] = windows.start(window + lane);
#pragma unroll 1
    for (Index tap = 0; tap < windows.taps; ++tap) {
      const auto shift = windows.shift(reverse_taps ? windows.taps - 1 - tap : tap);
      const Index offset = plane * windows.pixels + windows.flatten(shift);
      Pack<T, WIDTH> pack;
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane) {
        const bool inside = windows.is_inside(starts[lane], shift);
        pack[lane] = inside ? source[offset + windows.flatten(starts[lane])] : T{};
      }
      store_global(target + tap * width, pack);
    }
  });
}

// The transpose, as a grid-stride loop. One thread per pixel gathers the taps that lie on it: there
// are no atomics, so runs repeat bit for bit.
template <typename T, int RANK, typename Index>
__global__ void col2im(T* __restrict__ images, const T* __restrict__ columns, Index planes,
                       Windows<RANK, Index> windows, Index channels) {
  const Index width = planes / channels * windows.count;
  for_each_item<Index>(planes * windows.pixels, [&](Index item) {
    const Index plane = windows.pixels.into(item);
    const T* source =
        columns + plane % channels * windows.taps * width + plane / channels * windows.count;
    accumulator_t<T> sum(0);
    windows.for_each_window(item - plane * windows.pixels, [&](Index tap, Index window) {
      sum = sum + widen(source[tap * width + window]);
    });
    images[item] = convert<T>(sum);
  });
}
