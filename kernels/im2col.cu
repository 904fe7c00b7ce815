// Convolution as a matrix product. Images are contiguous (batch, channels, pixels), and columns
// are contiguous (channels, taps, batch, windows).
#include "staging.cuh"
#include "windows.cuh"

// A block stages at most `capacity` pixels for a tile of `length` windows. Each thread copies the
// taps of WIDTH neighbouring windows, which must divide the windows of a plane.
template <typename T, int RANK, typename Index, int WIDTH>
__global__ void im2col(T* __restrict__ columns, const T* __restrict__ images, Index planes,
                       Windows<RANK, Index> windows, int length, int capacity, Size<Index> channels,
                       bool reverse_taps) {
  constexpr int LAST = RANK - 1;
  const Tile<Index> tile(planes * windows.count, length);
  const Index width = channels.into(planes) * windows.count, step = reverse_taps ? -width : width;
  const auto copy = [&](const auto& source, Index item) {
    const Index plane = windows.count.into(item), window = item - plane * windows.count;
    const Index image = channels.into(plane);
    T* target = columns + (plane - image * channels) * windows.taps * width +
                (reverse_taps ? windows.taps - 1 : 0) * width + image * windows.count + window;
    decltype(windows.start(0)) starts[WIDTH];
    Index corners[WIDTH];
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) {
      starts[lane] = windows.start(window + lane);
      corners[lane] = plane * windows.pixels + windows.flatten(starts[lane]);
    }
#pragma unroll 1
    for (Index tap = 0; tap < windows.taps; tap += windows.kernel[LAST]) {
      const auto shift = windows.shift(tap);
      const Index row_length = windows.input[LAST], gap = windows.dilation[LAST];
      Index places[WIDTH];  // in the row of these taps; past its end if there is no such row
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane)
        places[lane] = windows.template is_inside<0, LAST>(starts[lane], shift)
                           ? starts[lane].at[LAST]
                           : row_length;
#pragma unroll 1
      for (Index along = 0; along < windows.kernel[LAST] * gap; along += gap, target += step) {
        const Index offset = windows.flatten(shift) + along;
        Pack<T, WIDTH> pack = {};
#pragma unroll
        for (int lane = 0; lane < WIDTH; ++lane)
          if (is_below(places[lane] + along, row_length))
            pack[lane] = source[corners[lane] + offset];
        store_global(target, pack);
      }
    }
  };
  Staging().use(images, windows.first_pixel(tile.first), windows.end_pixel(tile.end - 1), capacity,
                [&](const auto& source) {
                  tile.template for_each<WIDTH>([&](Index item) { copy(source, item); });
                });
}

// The transpose. A thread gathers the taps that lie on a run of pixels, as in
// for_each_window_of_run: there are no atomics, so runs repeat bit for bit.
// Pixels are counted channel by channel, and each `extent` of them is so many `tiles` of `length`.
// If that is one channel, a block may stage `capacity` windows for each tap. It must differ from a
// row of the columns by whole packs, so that each tap keeps its alignment.
template <typename T, int RANK, typename Index, int WIDTH, int KERNEL, int STRIDE, int PADDING,
          bool COVERED>
__global__ void col2im(T* __restrict__ images, const T* __restrict__ columns, Size<Index> batch,
                       Index channels, Windows<RANK, Index> windows, Index extent,
                       Size<Index> tiles, int length, int capacity) {
  const Index width = batch * windows.count, part = tiles.into(blockIdx.x);
  Tile<Index> tile(0, 0);
  tile.first = part * extent + (blockIdx.x - part * tiles) * length;
  tile.end = min(tile.first + length, (part + 1) * extent);
  // A channel's first tap of `image` starts at source[start(channel) + image * windows.count].
  const auto gather = [&](const T* source, Index pitch, auto start) {
    tile.template for_each<WIDTH>([&](Index item) {
      const Index plane = windows.pixels.into(item), pixel = item - plane * windows.pixels;
      const Index channel = batch.into(plane), image = plane - channel * batch;
      const Index first = start(channel) + image * windows.count;
      accumulator_t<T> sums[WIDTH] = {};
      windows.template for_each_window_of_run<WIDTH, KERNEL, STRIDE, PADDING, COVERED>(
          pixel, [&](int lane, Index tap, Index window) {
            sums[lane] = sums[lane] + widen(source[first + tap * pitch + window]);
          });
      store_global(images + (image * channels + channel) * windows.pixels + pixel,
                   make_pack<T, WIDTH>([&](int lane) { return sums[lane]; }));
    });
  };
  const Index from = windows.first_window(tile.first - part * extent);
  const Index count = windows.end_window(tile.end - 1 - part * extent) - from;
  if (!capacity || count > capacity)
    return gather(columns, width, [&](Index channel) { return channel * windows.taps * width; });
  columns += part * windows.taps * width + from;
  T* const staged = dynamic_shared<T>(misalignment(columns));
  for (int tap = threadIdx.x / WARP; tap < windows.taps; tap += blockDim.x / WARP)
    copy_run<TO_SHARED>(staged + tap * capacity, columns + tap * width, count, threadIdx.x % WARP,
                        WARP);
  finish_copies();
  gather(staged, capacity, [&](Index) { return -from; });
}
