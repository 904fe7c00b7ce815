// Pooling over contiguous (planes, pixels) arrays, in grid-stride loops. Forward has one thread per
// window. Backward has one per pixel, which gathers from the windows over it, with no atomics.
#include "windows.cuh"

// A tie goes to the first pixel. NaN beats everything, an earlier NaN included.
template <typename T, int RANK, typename Index>
__global__ void max_pool_forward(T* __restrict__ result, long long* __restrict__ indices,
                                 const T* __restrict__ input, Index planes,
                                 Windows<RANK, Index> windows) {
  const Index count = windows.count();
  for_each_item<Index>(planes * count, [&](Index item) {
    const T* plane = input + item / count * windows.pixels();
    accumulator_t<T> largest = 0;
    Index winner = -1;
    windows.for_each_tap(item % count, [&](Index, Index pixel) {
      if (pixel < 0) return;
      const auto value = widen(plane[pixel]);
      if (winner < 0 || value > largest || value != value) largest = value, winner = pixel;
    });
    result[item] = convert<T>(largest), indices[item] = winner;
  });
}

template <typename T, int RANK, typename Index>
__global__ void max_pool_backward(T* __restrict__ grad_input, const T* __restrict__ grad,
                                  const long long* __restrict__ indices, Index planes,
                                  Windows<RANK, Index> windows) {
  const Index pixels = windows.pixels();
  for_each_item<Index>(planes * pixels, [&](Index item) {
    const Index start = item / pixels * windows.count(), pixel = item % pixels;
    accumulator_t<T> sum = 0;
    windows.for_each_window(pixel, [&](Index, Index window) {
      if (indices[start + window] == pixel) sum += widen(grad[start + window]);
    });
    grad_input[item] = convert<T>(sum);
  });
}

// Each sum is divided by `divisor`, or by the window's area if that is zero.
template <typename T, int RANK, typename Index>
__global__ void avg_pool_forward(T* __restrict__ result, const T* __restrict__ input, Index planes,
                                 Windows<RANK, Index> windows, bool with_padding,
                                 long long divisor) {
  const Index count = windows.count();
  for_each_item<Index>(planes * count, [&](Index item) {
    const T* plane = input + item / count * windows.pixels();
    accumulator_t<T> sum = 0;
    windows.for_each_tap(item % count, [&](Index, Index pixel) {
      if (pixel >= 0) sum += widen(plane[pixel]);
    });
    result[item] = convert<T>(sum / (divisor ? divisor : windows.area(item % count, with_padding)));
  });
}

template <typename T, int RANK, typename Index>
__global__ void avg_pool_backward(T* __restrict__ grad_input, const T* __restrict__ grad,
                                  Index planes, Windows<RANK, Index> windows, bool with_padding,
                                  long long divisor) {
  const Index pixels = windows.pixels();
  for_each_item<Index>(planes * pixels, [&](Index item) {
    const T* plane = grad + item / pixels * windows.count();
    accumulator_t<T> sum = 0;
    windows.for_each_window(item % pixels, [&](Index, Index window) {
      sum += widen(plane[window]) / (divisor ? divisor : windows.area(window, with_padding));
    });
    grad_input[item] = convert<T>(sum);
  });
}
