// Windows that slide over contiguous images. Index is int, or long long when sizes need it.
#include "layout.cuh"

// Tap t of window w lies at w * stride + t * dilation - padding, in each of RANK dimensions.
// Taps, windows and pixels are each numbered in row-major order.
template <int RANK, typename Index>
struct Windows {
  Index input[RANK], output[RANK], kernel[RANK], stride[RANK], padding[RANK], dilation[RANK];

  struct Point {
    Index at[RANK];
  };

  __device__ Index pixels() const { return product(input); }
  __device__ Index count() const { return product(output); }
  __device__ Index taps() const { return product(kernel); }

  // Calls visit(tap, pixel) for each tap of a window, in order. In the padding, pixel is -1.
  template <typename Visit>
  __device__ void for_each_tap(Index window, Visit visit) const {
    taps_from<0>(locate(window, output), 0, 0, visit);
  }

  // Calls visit(tap, window) for each window that has a tap on a pixel.
  template <typename Visit>
  __device__ void for_each_window(Index pixel, Visit visit) const {
    windows_from<0>(locate(pixel, input), 0, 0, visit);
  }

  // The taps of an undilated window that lie in the image, or in the image and its padding.
  __device__ Index area(Index window, bool with_padding) const {
    const Point point = locate(window, output);
    Index total = 1;
#pragma unroll
    for (int dim = 0; dim < RANK; ++dim) {
      const Index start = point.at[dim] * stride[dim] - padding[dim];
      const Index margin = with_padding ? padding[dim] : 0;
      total *= min(start + kernel[dim], input[dim] + margin) - max(start, -margin);
    }
    return total;
  }

 private:
  __device__ static Index product(const Index (&sizes)[RANK]) {
    Index total = 1;
#pragma unroll
    for (int dim = 0; dim < RANK; ++dim) total *= sizes[dim];
    return total;
  }

  __device__ static Point locate(Index number, const Index (&sizes)[RANK]) {
    Point point;
#pragma unroll
    for (int dim = RANK - 1; dim > 0; --dim) {
      point.at[dim] = number % sizes[dim];
      number /= sizes[dim];
    }
    point.at[0] = number;
    return point;
  }

  template <int DIM, typename Visit>
  __device__ void taps_from(const Point& window, Index tap, Index pixel, Visit& visit) const {
    if constexpr (DIM == RANK) {
      visit(tap, pixel);
    } else {
#pragma unroll 1
      for (Index step = 0; step < kernel[DIM]; ++step) {
        const Index at = window.at[DIM] * stride[DIM] + step * dilation[DIM] - padding[DIM];
        const bool inside = pixel >= 0 && at >= 0 && at < input[DIM];
        taps_from<DIM + 1>(window, tap * kernel[DIM] + step, inside ? pixel * input[DIM] + at : -1,
                           visit);
      }
    }
  }

  template <int DIM, typename Visit>
  __device__ void windows_from(const Point& pixel, Index tap, Index window, Visit& visit) const {
    if constexpr (DIM == RANK) {
      visit(tap, window);
    } else {
      const Index at = pixel.at[DIM] + padding[DIM], reach = (kernel[DIM] - 1) * dilation[DIM];
      const Index first = at <= reach ? 0 : (at - reach - 1) / stride[DIM] + 1;
      const Index last = min(at / stride[DIM], output[DIM] - 1);
#pragma unroll 1
      for (Index each = first; each <= last; ++each) {
        const Index offset = at - each * stride[DIM];
        const Index step = dilation[DIM] == 1 ? offset : offset / dilation[DIM];
        if (step * dilation[DIM] == offset)
          windows_from<DIM + 1>(pixel, tap * kernel[DIM] + step, window * output[DIM] + each,
                                visit);
      }
    }
  }
};
