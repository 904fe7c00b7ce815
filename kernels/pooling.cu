// Pooling over (planes, pixels) arrays. A block makes a tile of results from the elements that it
// has staged. In forward a thread takes a strip of windows. In backward it takes a pixel, or a run
// of pixels, which gathers from the windows over it, with no atomics.
// windows.cuh explains strips, what is Known of them, and the template arguments of a run.
#include "pooling_tiles.cuh"
#include "windows.cuh"
#include "winner.cuh"

// A tile of strips, which are the windows [first, end), and the pixels that they read.
template <typename T, int RANK, typename Index, typename Tiling>
struct Band {
  const Windows<RANK, Index>& windows;
  const Strips<Index>& strips;
  const Tiling& tiling;
  const Tile<Index> tile;
  const Index first = first_window(tile.first), end = first_window(tile.end);
  Staging staging;
  Run<const T, Index> source;

  __device__ Band(const T* input, const Windows<RANK, Index>& windows, const Strips<Index>& strips,
                  Tiling& tiling)
      : windows(windows), strips(strips), tiling(tiling), tile(tiling.tile(strips.count.value)) {
    source = tiling.read(staging, input, windows.pixels.value, windows.first_pixel(first),
                         windows.end_pixel(end - 1));
  }

  // Calls visit(window, corner, fold) for each window, between two barriers.
  template <typename Known, typename Fold, typename Visit>
  __device__ void fold_each(Visit visit) const {
    finish_copies();
    if constexpr (Tiling::WALKS) {  // its items are single windows, all of one slice
      const Index plane = windows.count.into(first), start = plane * windows.count;
      const Index top = windows.start(first - start).at[0];
      const T* const pixels = &source[plane * windows.pixels];
      const auto moved = [&](Index row) {
        return tiling.moved(plane, windows.input[0].value, row);
      };
      tile.for_each([&](Index window) {
        auto corner = windows.start(window - start);
        corner.at[0] = top;  // so that the compiler finds the slices once
        visit(window, corner, windows.template fold_moved<Known, Fold>(pixels, corner, moved));
      });
    } else {
      tile.for_each([&](Index item) {
        const Index plane = strips.count.into(item), window = first_window(item);
        const Index in_plane = window - plane * windows.count;
        const Index length = min(strips.length, windows.output[0] - strips.across.into(in_plane));
        windows.template fold_strip<Known, Fold>(&source[plane * windows.pixels],
                                                 windows.start(in_plane), window, length, visit);
      });
    }
    __syncthreads();
  }

 private:
  __device__ Index first_window(Index item) const {
    return Tiling::WALKS ? item : strips.first_window(item, windows.count);
  }
};

template <typename T, int RANK, typename Index, typename Tiling, typename Known, typename Tap>
__global__ void max_pool_forward(T* __restrict__ result, Tap* __restrict__ taps,
                                 const T* __restrict__ input, Windows<RANK, Index> windows,
                                 Tiling tiling, Strips<Index> strips) {
  do {
    Band<T, RANK, Index, Tiling> band(input, windows, strips, tiling);
    const auto values = band.staging.reserve(result, band.first, band.end);
    const auto winners = band.staging.reserve(taps, band.first, band.end);
    band.template fold_each<Known, Winner<T, Index>>([&](Index window, auto corner, auto winner) {
      values[window] = convert<T>(winner.value);
      // If no pixel beats the padding, all are the lowest number, and the first of them wins.
      winners[window] = max(winner.tap, windows.template first_inside<Known>(corner));
    });
    Staging::write(result, values, band.end);
    Staging::write(taps, winners, band.end);
  } while (tiling.advance());
}

// For windows that are whole planes, each of which a team of threads takes (see rows.cuh).
template <typename T, int WIDTH, typename Tap>
__global__ void max_pool_planes(T* __restrict__ result, Tap* __restrict__ taps,
                                const T* __restrict__ input, long long planes, long long pixels) {
  using Own = Winner<T, long long>;
  const long long plane = this_row();
  input += plane * pixels;
  Own own;
  for_each_column<WIDTH>(plane < planes ? pixels : 0, [&](long long column) {
    const auto pack = load_pack<WIDTH>(input + column);
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) own.add(Own(pack[lane]), column + lane);
  });
  const long long tap = row_winner(own, pixels);
  if (plane < planes && threadIdx.x == 0) result[plane] = input[tap], taps[plane] = tap;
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

// Backward's items: runs of WIDTH pixels, or with no KERNEL single ones. WHOLE aligned packs are
// stored as they are. Other runs are staged, and the last of a row may be short.
template <int WIDTH_, bool WHOLE_, int KERNEL_, int STRIDE_, int PADDING_, bool COVERED_>
struct Runs {
  static constexpr int WIDTH = WIDTH_, KERNEL = KERNEL_, STRIDE = STRIDE_, PADDING = PADDING_;
  static constexpr bool WHOLE = WHOLE_, COVERED = COVERED_;
};

// A tile of runs, which are the pixels [first, end), and the gradients of their windows [from, to).
template <typename Runs, typename T, int RANK, typename Index, typename Tiling>
struct Gather {
  static constexpr int WIDTH = Runs::WIDTH;
  const Windows<RANK, Index>& windows;
  const Size<Index>& runs_per_row;
  const Tiling& tiling;
  const Tile<Index> tile;
  const Index first = first_pixel(tile.first), end = first_pixel(tile.end);
  const Index from = windows.first_window(first), to = windows.end_window(end - 1);
  Staging staging;
  Run<const T, Index> source;

  __device__ Gather(const T* grad, const Windows<RANK, Index>& windows,
                    const Size<Index>& runs_per_row, Tiling& tiling)
      : windows(windows),
        runs_per_row(runs_per_row),
        tiling(tiling),
        tile(tiling.tile(windows.input[RANK - 1].into(windows.pixels) * runs_per_row)) {
    source = tiling.read(staging, grad, windows.count.value, from, to);
  }

  // Each pixel gets the sum of share(tap, window, start) over its windows, whose sources are at
  // start + window. It starts with a barrier.
  template <typename Share>
  __device__ void sum_into(T* grad_input, Share share) {
    const auto values = staging.reserve(grad_input, first, Runs::WHOLE ? first : end);
    finish_copies();
    tile.for_each([&](Index item) {
      const Index at = first_pixel(item), plane = windows.pixels.into(Tiling::WALKS ? first : at);
      const Index pixel = at - plane * windows.pixels;
      accumulator_t<T> sums[WIDTH] = {};
      Index moved = 0;
      const auto enter = [&](Index row) {
        if constexpr (Tiling::WALKS) moved = tiling.moved(plane, windows.output[0].value, row);
      };
      const auto add = [&](int lane, Index tap, Index window) {
        sums[lane] += share(tap, window, plane * windows.count + moved);
      };
      windows.template for_each_window_of_run<WIDTH, Runs::KERNEL, Runs::STRIDE, Runs::PADDING,
                                              Runs::COVERED>(pixel, add, enter);
      if constexpr (Runs::WHOLE) {
        store_global(grad_input + at, make_pack<T, WIDTH>([&](int lane) { return sums[lane]; }));
      } else {
        const Index length = first_pixel(item + 1) - at;
#pragma unroll
        for (int lane = 0; lane < WIDTH; ++lane)
          if (lane < length) (&values[at])[lane] = convert<T>(sums[lane]);
      }
    });
    if constexpr (!Runs::WHOLE) {
      __syncthreads();
      Staging::write(grad_input, values, end);
    }
  }

 private:
  __device__ Index first_pixel(Index item) const {
    if (Runs::WHOLE || WIDTH == 1) return item * WIDTH;
    const Index row = runs_per_row.into(item);
    return row * windows.input[RANK - 1] + (item - row * runs_per_row) * WIDTH;
  }
};

template <typename T, int RANK, typename Index, typename Tiling, typename Runs, typename Tap>
__global__ void max_pool_backward(T* __restrict__ grad_input, const T* __restrict__ grad,
                                  const Tap* __restrict__ taps, Windows<RANK, Index> windows,
                                  Tiling tiling, Size<Index> runs_per_row) {
  do {
    Gather<Runs, T, RANK, Index, Tiling> gather(grad, windows, runs_per_row, tiling);
    const auto winners = tiling.read_other(gather.staging, taps, gather.from, gather.to);
    gather.sum_into(grad_input, [&](Index tap, Index window, Index start) {
      const auto value = widen(gather.source[start + window]);
      return winners[start + window] == tap ? value : 0;
    });
  } while (tiling.advance());
}

template <typename T>
struct Total {
  accumulator_t<T> sum = 0;

  Total() = default;
  __device__ explicit Total(T pixel) : sum(widen(pixel)) {}
  __device__ void add(const Total& later, long long) { sum += later.sum; }
};

// Each sum is divided by `divisor`, or by the window's area if that is zero.
template <typename T, int RANK, typename Index, typename Tiling, typename Known>
__global__ void avg_pool_forward(T* __restrict__ result, const T* __restrict__ input,
                                 Windows<RANK, Index> windows, Tiling tiling, Strips<Index> strips,
                                 bool with_padding, accumulator_t<T> divisor) {
  do {
    Band<T, RANK, Index, Tiling> band(input, windows, strips, tiling);
    const auto values = band.staging.reserve(result, band.first, band.end);
    band.template fold_each<Known, Total<T>>([&](Index window, auto corner, auto total) {
      // Adding zero makes a negative zero positive, as a sum that starts from zero would.
      const auto sum = total.sum + 0;
      values[window] = convert<T>(sum / (divisor ? divisor : windows.area(corner, with_padding)));
    });
    Staging::write(result, values, band.end);
  } while (tiling.advance());
}

template <typename T, int RANK, typename Index, typename Tiling, typename Runs>
__global__ void avg_pool_backward(T* __restrict__ grad_input, const T* __restrict__ grad,
                                  Windows<RANK, Index> windows, Tiling tiling,
                                  Size<Index> runs_per_row, bool with_padding,
                                  accumulator_t<T> divisor) {
  do {
    Gather<Runs, T, RANK, Index, Tiling> gather(grad, windows, runs_per_row, tiling);
    const auto divided_by = [&](auto area) {
      gather.sum_into(grad_input, [&](Index, Index window, Index start) {
        return widen(gather.source[start + window]) / area(window);
      });
    };
    // With the branch outside, the taps of a window share one division.
    if (divisor)
      divided_by([&](Index) { return divisor; });
    else
      divided_by([&](Index window) { return windows.area(windows.start(window), with_padding); });
  } while (tiling.advance());
}
