// Convolution as a matrix product. Images are contiguous (batch, channels, pixels), and columns
// are contiguous (channels, taps, batch, windows). Both kernels are grid-stride loops.
#include "windows.cuh"

// One thread per window of each channel and image. Neighbouring threads write neighbours.
template <typename T, int RANK, typename Index>
__global__ void im2col(T* __restrict__ columns, const T* __restrict__ images, Index batch,
                       Index channels, Windows<RANK, Index> windows) {
  const Index count = windows.count(), width = batch * count;
  for_each_item<Index>(channels * width, [&](Index item) {
    const Index channel = item / width, column = item % width;
    const T* plane = images + (column / count * channels + channel) * windows.pixels();
    T* target = columns + channel * windows.taps() * width + column;
    windows.for_each_tap(column % count, [&](Index tap, Index pixel) {
      target[tap * width] = pixel < 0 ? T{} : plane[pixel];
    });
  });
}

// The transpose. One thread per pixel gathers the taps that lie on it: there are no atomics, so
// runs repeat bit for bit.
template <typename T, int RANK, typename Index>
__global__ void col2im(T* __restrict__ images, const T* __restrict__ columns, Index batch,
                       Index channels, Windows<RANK, Index> windows) {
  const Index pixels = windows.pixels(), count = windows.count(), width = batch * count;
  for_each_item<Index>(batch * channels * pixels, [&](Index item) {
    const Index image = item / pixels / channels, channel = item / pixels % channels;
    const T* source = columns + channel * windows.taps() * width + image * count;
    accumulator_t<T> sum(0);
    windows.for_each_window(item % pixels, [&](Index tap, Index window) {
      sum = sum + widen(source[tap * width + window]);
    });
    images[item] = convert<T>(sum);
  });
}
