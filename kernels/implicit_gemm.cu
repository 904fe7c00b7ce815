// Convolution of half types as a product on tensor cores, whose columns are never written.
//
// `images` are channels-last and aligned, and their channels make whole chunks. So a tap of a
// window is a run of memory, whatever the stride, padding and dilation. The pixels of a padded
// image, and the elements of each operand, fit in 30 bits. An offset into the padding may wrap, but
// is not read.
#include "exchange.cuh"
#include "tile_product.cuh"
#include "windows.cuh"

// A window, or a tap of any window: as a point, and as an offset into the images.
template <int RANK>
struct Place {
  typename Windows<RANK, int>::Point point;
  unsigned offset;
};

template <typename T, int RANK>
struct Images {
  const T* data;
  int channels;
  const Windows<RANK, int>& windows;

  // Counted over all images.
  __device__ Place<RANK> window(int number) const {
    const int image = windows.count.into(number);
    const auto start = windows.start(number - image * windows.count);
    return {start, (unsigned(image) * windows.pixels + windows.flatten(start)) * channels};
  }
  __device__ Place<RANK> tap(int number, int channel) const {
    const auto shift = windows.shift(number);
    return {shift, unsigned(windows.flatten(shift)) * channels + channel};
  }

  template <typename Stage>
  __device__ void fetch(const Stage& stage, int slab, const Place<RANK>& window,
                        const Place<RANK>& tap, bool is_wanted) const {
    is_wanted &= windows.template is_inside<0, RANK>(window.point, tap.point);
    stage.right(slab, data + (window.offset + tap.offset), is_wanted ? 16 : 0);
  }
};

// Copies a tile of sums to its filters' planes, which are made of packs of WIDTH.
template <int ROWS, int COLUMNS, int WIDTH, typename T>
__device__ __forceinline__ void write_planes(T* out, const T (*tile)[COLUMNS + CHUNK],
                                             int first_filter, int filters, int first_window,
                                             int total, Size<int> plane) {
  constexpr int SPAN = 64, LANES = SPAN / WIDTH, DOWN = THREADS / LANES;
  const int first_row = threadIdx.x / LANES, rows = min(ROWS, filters - first_filter);
#pragma unroll 1
  for (int column = threadIdx.x % LANES * WIDTH; column < COLUMNS; column += SPAN) {
    const int window = first_window + column, image = plane.into(window);
    if (window >= total) break;
    T* to = out + ((long long)image * (filters - 1) + first_filter) * plane + window;
#pragma unroll 4
    for (int row = first_row; row < rows; row += DOWN)
      store_global(to + (long long)row * plane, load_pack<WIDTH>(&tile[row][column]));
  }
}

// out[image, filter, window] = bias[filter] + the sum over taps and channels of
// weight[filter, tap, channel] * images[image, that tap of the window, channel].
// A block takes ROWS filters and COLUMNS of the `total` windows. Taps vary fastest from step to
// step, so that most of the pixels come from the first cache.
template <typename T, int RANK, int ROWS, int COLUMNS, int STAGES, int WIDTH>
__global__ void __launch_bounds__(THREADS, 2)
    convolve(T* out, const T* images, const T* weight, const T* bias, int total, int channels,
             int filters, Windows<RANK, int> windows, bool reverse_taps) {
  using Product = TileProduct<T, ROWS, COLUMNS, STAGES, false>;
  const unsigned side_by_side = (filters + ROWS - 1) / ROWS;
  const int first_filter = blockIdx.x % side_by_side * ROWS;
  const int first_window = blockIdx.x / side_by_side * COLUMNS;
  const Images<T, RANK> source{images, channels, windows};

  Place<RANK> mine[Product::RIGHT_SLABS];
#pragma unroll
  for (int slab = 0; slab < Product::RIGHT_SLABS; ++slab)
    mine[slab] = source.window(min(first_window + 32 * slab + my_line(), total - 1));

  Product product;
  const int steps = (channels + DEPTH - 1) / DEPTH * windows.taps;
  product.add(steps, [&](int step, const auto& stage) {
    const int round = windows.taps.into(step), tap = step - round * windows.taps;
    const int channel = round * DEPTH + my_element();
#pragma unroll
    for (int slab = 0; slab < Product::LEFT_SLABS; ++slab) {
      const unsigned filter = first_filter + 32 * slab + my_line();
      stage.left(slab, weight + ((filter * windows.taps + tap) * channels + channel),
                 channel < channels && filter < filters ? 16 : 0);
    }
    const auto place = source.tap(reverse_taps ? windows.taps - 1 - tap : tap, channel);
#pragma unroll
    for (int slab = 0; slab < Product::RIGHT_SLABS; ++slab)
      source.fetch(stage, slab, mine[slab], place, channel < channels);
  });

  const auto tile = reinterpret_cast<T(*)[COLUMNS + CHUNK]>(stages);
#pragma unroll
  for (int i = 0; i < Product::MY_ROWS; ++i) {
    const int row = Product::row(i);
    const float shift = bias ? widen(bias[min(first_filter + row, filters - 1)]) : 0;
#pragma unroll
    for (int j = 0; j < Product::MY_COLUMNS; j += 2)
      *reinterpret_cast<unsigned*>(&tile[row][Product::column(j)]) =
          rounded_pair<T>(product.sums[i][j] + shift, product.sums[i][j + 1] + shift);
  }
  __syncthreads();
  write_planes<ROWS, COLUMNS, WIDTH>(out, tile, first_filter, filters, first_window, total,
                                     windows.count);
}

// Sets a tile of the row-major matrix at `out` to a product's sums, or `adds` them to it.
template <typename Product>
__device__ __forceinline__ void write_sums(float* out, const Product& product, int first_row,
                                           int rows, int first_column, int columns, bool adds) {
  const bool is_odd = threadIdx.x % 2;  // two neighbours swap pairs, and each takes one of two rows
#pragma unroll
  for (int i = 0; i < Product::MY_ROWS; i += 2)
#pragma unroll
    for (int j = 0; j < Product::MY_COLUMNS; j += 2) {
      const float *upper = product.sums[i] + j, *lower = product.sums[i + 1] + j;
      const Pack<float, 4> pairs{upper[0], upper[1], lower[0], lower[1]};
      auto pack = same_bits<Pack<float, 4>>(transposed<2>(same_bits<Pack<unsigned, 4>>(pairs)));
      const int row = first_row + Product::row(i + is_odd);
      const int column = first_column + Product::column(j) - 2 * is_odd;
      if (row >= rows || column >= columns) continue;
      float* to = out + (row * columns + column);
      if (adds) {
        const auto before = load_pack<4>(to);
#pragma unroll
        for (int n = 0; n < 4; ++n) pack[n] += before[n];
      }
      store_global(to, pack);
    }
}

// shares[blockIdx.y, filter, tap, channel] = the sum over `length` of the `total` windows of
// grad[image, filter, window] * images[image, that tap of the window, channel].
// `length` is whole steps. In `grad`, each CHUNK of windows is contiguous and aligned.
template <typename T, int RANK, int ROWS, int COLUMNS, int STAGES>
__global__ void __launch_bounds__(THREADS, 2)
    convolve_weight_gradient(float* shares, const T* images, const T* grad, int image_stride,
                             int filter_stride, int total, int length, Size<int> channels,
                             int filters, Windows<RANK, int> windows, bool adds) {
  using Product = TileProduct<T, ROWS, COLUMNS, STAGES, true>;
  const unsigned side_by_side = (filters + ROWS - 1) / ROWS;
  const int first_filter = blockIdx.x % side_by_side * ROWS;
  const int first_column = blockIdx.x / side_by_side * COLUMNS, columns = windows.taps * channels;
  const int begin = blockIdx.y * length, end = min(begin + length, total);
  const Images<T, RANK> source{images, channels, windows};

  Place<RANK> mine[Product::RIGHT_SLABS];
#pragma unroll
  for (int slab = 0; slab < Product::RIGHT_SLABS; ++slab) {
    const int column = min(first_column + 32 * slab + my_element(), columns - CHUNK);
    const int tap = channels.into(column);
    mine[slab] = source.tap(tap, column - tap * channels);
  }

  Product product;
  product.add((end - begin + DEPTH - 1) / DEPTH, [&](int step, const auto& stage) {
    const int first = begin + step * DEPTH, run = first + my_element();
    const unsigned offset =
        run + unsigned(windows.count.into(run)) * (image_stride - windows.count);
    const int bytes = max(min(end - run, CHUNK), 0) * sizeof(T);
#pragma unroll
    for (int slab = 0; slab < Product::LEFT_SLABS; ++slab) {
      const unsigned filter = first_filter + 32 * slab + my_line();
      stage.left(slab, grad + (filter * filter_stride + offset), filter < filters ? bytes : 0);
    }
    const auto window = source.window(first + my_line());
#pragma unroll
    for (int slab = 0; slab < Product::RIGHT_SLABS; ++slab)
      source.fetch(stage, slab, window, mine[slab], first + my_line() < end);
  });
  write_sums(shares + (long long)blockIdx.y * filters * columns, product, first_filter, filters,
             first_column, columns, adds);
}
