// Windows that slide over contiguous images. Index is int, or long long when sizes need it.
#include "layout.cuh"
#include "sizes.cuh"

// What the compiler knows of undilated windows, so that it can unroll their loops: they have KERNEL
// taps and this STRIDE in the first dimension, and SIDE taps in each other one. In any dimension,
// only the first BEFORE and the last AFTER taps can lie outside the image. Zeros say nothing.
template <int KERNEL_ = 0, int STRIDE_ = 0, int SIDE = 0, int BEFORE = 0, int AFTER = 0>
struct Known {
  static constexpr int KERNEL = KERNEL_, STRIDE = STRIDE_;
  static constexpr bool MAY_START_OUTSIDE = !KERNEL || BEFORE;
  __device__ static constexpr int taps(int dim) { return dim ? SIDE : KERNEL; }

  template <typename Index>
  __device__ static bool is_inside(int dim, Index step, Index at, Index size) {
    if (KERNEL && step >= BEFORE && step < taps(dim) - AFTER) return true;
    return is_below(at, size);
  }
};

// A plane's windows as `count` strips of `length`, which run down its first dimension, `across` of
// them side by side. The lowest ones may be shorter. Unless `length` is one, only whole rows of
// strips make a run of windows.
template <typename Index>
struct Strips {
  Size<Index> count, across;
  Index length;

  // Both are counted over all planes, each of which has so many `windows`.
  __device__ Index first_window(Index strip, Size<Index> windows) const {
    const Index plane = count.into(strip), in_plane = strip - plane * count;
    return plane * windows + in_plane + across.into(in_plane) * (length - 1) * across;
  }
};

struct Ignore {
  __device__ void operator()(long long) const {}
};

// Tap t of window w lies at w * stride + t * dilation - padding, in each of RANK dimensions.
// Taps, windows and pixels are each numbered in row-major order. Padding may be negative.
template <int RANK, typename Index>
struct Windows {
  Size<Index> input[RANK], output[RANK], kernel[RANK], stride[RANK], dilation[RANK];
  Size<Index> pixels, count, taps;  // the products of input, output and kernel
  Index padding[RANK];

  struct Point {
    Index at[RANK];
  };

  // Where the first tap of a window lies, and how far from the first a tap lies.
  __device__ Point start(Index window) const {
    Point point = locate(window, output);
#pragma unroll
    for (int dim = 0; dim < RANK; ++dim) point.at[dim] = point.at[dim] * stride[dim] - padding[dim];
    return point;
  }
  __device__ Point shift(Index tap) const {
    Point point = locate(tap, kernel);
#pragma unroll
    for (int dim = 0; dim < RANK; ++dim) point.at[dim] *= dilation[dim];
    return point;
  }

  __device__ Index flatten(const Point& point) const {
    Index pixel = 0;
#pragma unroll
    for (int dim = 0; dim < RANK; ++dim) pixel = pixel * input[dim] + point.at[dim];
    return pixel;
  }

  // In the dimensions from FIRST to before END.
  template <int FIRST, int END>
  __device__ bool is_inside(const Point& start, const Point& shift) const {
    bool inside = true;
#pragma unroll
    for (int dim = FIRST; dim < END; ++dim)
      inside &= is_below(start.at[dim] + shift.at[dim], input[dim].value);
    return inside;
  }

  // Calls visit(window, corner, fold) for a strip: `length` windows, each below the last in the
  // first dimension. The first starts at `corner`, and is given the number `window`.
  //
  // Fold(pixel) stands for a tap and Fold() for one outside the image, and fold.add(later, taps)
  // takes in a fold that starts `taps` on. A row is read and folded once, however many of the
  // windows hold it. If nothing is Known, `length` is one.
  template <typename Known, typename Fold, typename T, typename Visit>
  __device__ void fold_strip(const T* plane, Point corner, Index window, Index length,
                             Visit visit) const {
    constexpr int KERNEL = Known::KERNEL, STRIDE = Known::STRIDE;
    const T* pixel = plane + flatten(corner);
    if constexpr (!KERNEL) {
      visit(window, corner, fold_from<0, Known, Fold>(pixel, corner, true));
    } else {
      const auto read = [&](int step) {
        return fold_step<0, Known, Fold>(pixel, corner, true, step);
      };
      const Index across = product_after(0, output), end = window + length * across;
      Fold rows[KERNEL];
#pragma unroll
      for (int step = 0; step + STRIDE < KERNEL; ++step) rows[step + STRIDE] = read(step);
#pragma unroll 1
      do {
#pragma unroll
        for (int step = 0; step < KERNEL; ++step)
          rows[step] = step + STRIDE < KERNEL ? rows[step + STRIDE] : read(step);
        Fold fold = rows[0];
#pragma unroll
        for (int step = 1; step < KERNEL; ++step) fold.add(rows[step], step * taps_after<Known>(0));
        visit(window, corner, fold);
        corner.at[0] += STRIDE, pixel += STRIDE * product_after(0, input);
      } while ((window += across) < end);
    }
  }

  // The fold of one window, each of whose rows lies moved(row) elements from its place in `plane`.
  template <typename Known, typename Fold, typename T, typename Moved>
  __device__ Fold fold_moved(const T* plane, const Point& corner, Moved moved) const {
    constexpr int KERNEL = Known::KERNEL;
    const auto read = [&](Index step) {
      const Index row = corner.at[0] + (KERNEL ? step : step * dilation[0]);
      return fold_step<0, Known, Fold>(plane + (flatten(corner) + moved(row)), corner, true, step);
    };
    Fold fold = read(0);
#pragma unroll(KERNEL ? KERNEL : 1)
    for (Index step = 1; step < (KERNEL ? KERNEL : kernel[0].value); ++step)
      fold.add(read(step), step * taps_after<Known>(0));
    return fold;
  }

  // The first tap that lies in the image, of the window that starts at `corner`.
  template <typename Known>
  __device__ Index first_inside(const Point& corner) const {
    Index tap = 0;
#pragma unroll
    for (int dim = 0; dim < RANK * Known::MAY_START_OUTSIDE; ++dim) {
      const Index before = max(-corner.at[dim], Index(0));
      const Index steps = Known::KERNEL ? before : dilation[dim].into(before + dilation[dim] - 1);
      tap += steps * taps_after<Known>(dim);
    }
    return tap;
  }

  // Calls visit(tap, window) for each window that has a tap on a pixel, and enter(row) before
  // those of each row of the first dimension.
  template <typename Visit, typename Enter = Ignore>
  __device__ void for_each_window(Index pixel, Visit visit, Enter enter = {}) const {
    windows_from<0, RANK>(locate(pixel, input), 0, 0, visit, enter);
  }

  // The same for WIDTH pixels of a row, from a multiple of WIDTH: calls visit(lane, tap, window).
  // The last dimension has this KERNEL, STRIDE and PADDING and no dilation, and STRIDE divides
  // WIDTH. So the compiler knows which tap lies on which lane, and reads each window once.
  // A run is COVERED if each STRIDE of its pixels has a window, so that only neighbours may be
  // missing. With no KERNEL, nothing is known and WIDTH is one.
  template <int WIDTH, int KERNEL, int STRIDE, int PADDING, bool COVERED, typename Visit,
            typename Enter = Ignore>
  __device__ void for_each_window_of_run(Index pixel, Visit visit, Enter enter = {}) const {
    if constexpr (!KERNEL) {
      for_each_window(pixel, [&](Index tap, Index window) { visit(0, tap, window); }, enter);
    } else {
      const Point point = locate(pixel, input);
      const Index first = point.at[RANK - 1] / STRIDE, columns = output[RANK - 1];
      const auto along_row = [&](Index tap, Index row) {
#pragma unroll
        for (int k = -((KERNEL - 1 - PADDING) / STRIDE); k * STRIDE - PADDING < WIDTH; ++k) {
          const bool is_own = COVERED && k >= 0 && k < WIDTH / STRIDE;
          if (!is_own && !is_below(first + k, columns)) continue;
#pragma unroll
          for (int step = 0; step < KERNEL; ++step)
            if (const int lane = k * STRIDE - PADDING + step; lane >= 0 && lane < WIDTH)
              visit(lane, tap * KERNEL + step, row * columns + first + k);
        }
      };
      windows_from<0, RANK - 1>(point, 0, 0, along_row, enter);
    }
  }

  // The taps of an undilated window that lie in the image, or in the image and its padding.
  __device__ Index area(const Point& corner, bool with_padding) const {
    Index total = 1;
#pragma unroll
    for (int dim = 0; dim < RANK; ++dim) {
      const Index margin = with_padding ? padding[dim] : 0, at = corner.at[dim];
      total *= min(at + kernel[dim], input[dim] + margin) - max(at, -margin);
    }
    return total;
  }

  // Counted over all planes: bounds on the pixels that the windows from `window` on, or up to
  // `window`, read. They are whole rows of the first dimension.
  __device__ Index first_pixel(Index window) const { return pixel_bound(window, 0); }
  __device__ Index end_pixel(Index window) const { return pixel_bound(window, reach(0) + 1); }

  // The same for the windows that read a pixel.
  __device__ Index first_window(Index pixel) const { return window_bound(pixel, reach(0) + 1); }
  __device__ Index end_window(Index pixel) const { return window_bound(pixel, 0); }

 private:
  __device__ Index reach(int dim) const { return (kernel[dim] - 1) * dilation[dim]; }

  // The number of windows along `dim` that start at or before `at`.
  __device__ Index started(int dim, Index at) const {
    const Index padded = at + padding[dim];
    return padded < 0 ? 0 : min(stride[dim].into(padded) + 1, output[dim].value);
  }

  __device__ Index pixel_bound(Index window, Index rows_on) const {
    const Index plane = count.into(window), row = start(window - plane * count).at[0] + rows_on;
    return plane * pixels + min(max(row, Index(0)), input[0].value) * input[0].into(pixels);
  }

  __device__ Index window_bound(Index pixel, Index rows_back) const {
    const Index plane = pixels.into(pixel), row = locate(pixel - plane * pixels, input).at[0];
    return plane * count + started(0, row - rows_back) * output[0].into(count);
  }

  __device__ static Point locate(Index number, const Size<Index> (&sizes)[RANK]) {
    Point point;
#pragma unroll
    for (int dim = RANK - 1; dim > 0; --dim) {
      const Index rest = sizes[dim].into(number);
      point.at[dim] = number - rest * sizes[dim];
      number = rest;
    }
    point.at[0] = number;
    return point;
  }

  __device__ static Index product_after(int dim, const Size<Index> (&sizes)[RANK]) {
    Index product = 1;
#pragma unroll
    for (int later = dim + 1; later < RANK; ++later) product *= sizes[later];
    return product;
  }

  template <typename Known>
  __device__ Index taps_after(int dim) const {
    Index product = 1;
#pragma unroll
    for (int later = 1; later < RANK; ++later) product *= later > dim ? Known::taps(later) : 1;
    return Known::KERNEL ? product : product_after(dim, kernel);
  }

  // Folds the taps along DIM and the later dimensions. The first of them is at `pixel`.
  template <int DIM, typename Known, typename Fold, typename T>
  __device__ Fold fold_from(const T* pixel, const Point& corner, bool inside) const {
    if constexpr (DIM == RANK) {
      return inside ? Fold(*pixel) : Fold();
    } else {
      constexpr int TAPS = Known::taps(DIM);
      Fold fold = fold_step<DIM, Known, Fold>(pixel, corner, inside, 0);
#pragma unroll(TAPS ? TAPS : 1)
      for (Index step = 1; step < (TAPS ? TAPS : kernel[DIM].value); ++step)
        fold.add(fold_step<DIM, Known, Fold>(pixel, corner, inside, step),
                 step * taps_after<Known>(DIM));
      return fold;
    }
  }

  // The same for only those taps that are `step` along DIM.
  template <int DIM, typename Known, typename Fold, typename T>
  __device__ Fold fold_step(const T* pixel, const Point& corner, bool inside, Index step) const {
    const Index offset = Known::KERNEL ? step : step * dilation[DIM];
    inside &= Known::is_inside(DIM, step, corner.at[DIM] + offset, input[DIM].value);
    return fold_from<DIM + 1, Known, Fold>(pixel + offset * product_after(DIM, input), corner,
                                           inside);
  }

  template <int DIM, int END, typename Visit, typename Enter>
  __device__ void windows_from(const Point& pixel, Index tap, Index window, Visit& visit,
                               Enter& enter) const {
    if constexpr (DIM == END) {
      visit(tap, window);
    } else {
      const Index at = pixel.at[DIM], end = started(DIM, at);
#pragma unroll 1
      for (Index each = started(DIM, at - reach(DIM) - 1); each < end; ++each) {
        const Index offset = at + padding[DIM] - each * stride[DIM];
        const Index step = dilation[DIM].into(offset);
        if (DIM == 0) enter(each);
        if (step * dilation[DIM] == offset)
          windows_from<DIM + 1, END>(pixel, tap * kernel[DIM] + step, window * output[DIM] + each,
                                     visit, enter);
      }
    }
  }
};
