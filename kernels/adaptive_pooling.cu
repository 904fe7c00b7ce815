// Adaptive pooling of contiguous planes, with windows of unequal sizes. A block makes a tile of
// `length` results, from planes or rows that it stages if they are at most `capacity` elements.
//
// Along a dimension of n pixels and m windows, window i has the pixels from floor(i n / m) up to
// ceil((i + 1) n / m). Pixel i lies in the windows that the same formula gives with n and m
// swapped, so backward gathers too, with no atomics.
#include "shifted.cuh"
#include "staging.cuh"
#include "windows.cuh"
#include "winner.cuh"

// The sizes of a plane, of pixels or of windows.
template <int RANK, typename Index>
struct Plane {
  Size<Index> size[RANK], count;  // and their product

  // Finds an item that is counted over all planes, and returns its plane.
  __device__ Index locate(Index item, Index (&point)[RANK]) const {
#pragma unroll
    for (int dim = RANK - 1; dim >= 0; --dim) {
      const Index outer = size[dim].into(item);
      point[dim] = item - outer * size[dim], item = outer;
    }
    return item;
  }
};

// The pixels of window `at` along one dimension, or the windows of pixel `at`.
template <typename Index>
struct Span {
  Index first, end;

  Span() = default;
  __device__ Span(Index at, const Size<Index>& own, const Size<Index>& other)
      : first(own.into(at * other)), end(own.into((at + 1) * other + own - 1)) {}
  __device__ Index length() const { return end - first; }
};

// The same in all dimensions, for an `item` that is counted over all planes like `own`.
template <int RANK, typename Index>
struct Box {
  const Plane<RANK, Index>&own, &other;
  Span<Index> spans[RANK];
  Index plane, point[RANK];  // of the item

  __device__ Box(Index item, const Plane<RANK, Index>& own, const Plane<RANK, Index>& other)
      : own(own), other(other) {
    plane = own.locate(item, point);
#pragma unroll
    for (int dim = 0; dim < RANK; ++dim)
      spans[dim] = Span<Index>(point[dim], own.size[dim], other.size[dim]);
  }

  // The place of its first element in the other plane.
  __device__ Index corner() const {
    Index place = 0;
#pragma unroll
    for (int dim = 0; dim < RANK; ++dim) place = place * other.size[dim] + spans[dim].first;
    return place;
  }

  // Calls visit(place) for each element in order, for as long as that returns true.
  template <int DIM = 0, typename Visit>
  __device__ bool all_of(Visit visit, Index outer = 0) const {
    if constexpr (DIM == RANK) {
      return visit(outer);
    } else {
#pragma unroll 1
      for (Index at = spans[DIM].first; at < spans[DIM].end; ++at)
        if (!all_of<DIM + 1>(visit, outer * other.size[DIM] + at)) return false;
      return true;
    }
  }

  // Adds up the elements from dimension DIM on, each over the size of its window.
  template <bool OF_PIXEL, int DIM, typename T>
  __device__ accumulator_t<T> sum(const T* source, Index outer) const {
    if constexpr (DIM == RANK) {
      return widen(source[outer]);
    } else {
      accumulator_t<T> total = 0;
#pragma unroll 1
      for (Index at = spans[DIM].first; at < spans[DIM].end; ++at) {
        const auto term = sum<OF_PIXEL, DIM + 1>(source, outer * other.size[DIM] + at);
        total += OF_PIXEL ? term / Span<Index>(at, other.size[DIM], own.size[DIM]).length() : term;
      }
      return OF_PIXEL ? total : total / spans[DIM].length();
    }
  }
};

// How blocks share out large windows. A plane has `groups` of them. A block takes a box of `group`
// windows, one for each team (see rows.cuh), and stages their pixels one box of `piece` at a time.
// Of these `pieces`, the blocks along the grid's y take `steps` each.
template <int RANK, typename Index>
struct Sharing {
  Plane<RANK, Index> groups, group, pieces, piece;
  Plane<RANK, Index> taps;  // the most that a window has in a piece
  // The strides of a staged piece. Each of its rows is as far from an aligned address as it was.
  Size<Index> pitch[RANK];
  Size<Index> across;  // the threads of a team that lie along a row
  Index steps;
};

template <int RANK, typename Index>
struct Team {
  static constexpr int LAST = RANK - 1;
  const Plane<RANK, Index>& pixels;
  const Sharing<RANK, Index>& sharing;
  Span<Index> own[RANK], of_group[RANK];
  Index plane, window, corner = 0;
  bool is_idle;

  __device__ Team(const Plane<RANK, Index>& windows, const Plane<RANK, Index>& pixels,
                  const Sharing<RANK, Index>& sharing)
      : pixels(pixels), sharing(sharing) {
    Index group[RANK], member[RANK];
    window = plane = sharing.groups.locate(blockIdx.x, group);
    is_idle = sharing.group.locate(threadIdx.y, member);
#pragma unroll
    for (int dim = 0; dim < RANK; ++dim) {
      const auto span = [&](Index at) { return Span(at, windows.size[dim], pixels.size[dim]); };
      const Index first = group[dim] * sharing.group.size[dim];
      const Index last = min(first + sharing.group.size[dim], windows.size[dim].value) - 1;
      const Index at = min(first + member[dim], last);
      is_idle |= first + member[dim] > last;
      own[dim] = span(at), of_group[dim] = span(first), of_group[dim].end = span(last).end;
      window = window * windows.size[dim] + at, corner = corner * pixels.size[dim] + own[dim].first;
    }
  }

  // The place of this block's result for the window.
  __device__ long long slot() const { return (long long)window * gridDim.y + blockIdx.y; }

  // Calls use(element, place) in order, for this thread's share of the window. A barrier.
  template <typename T, typename Use>
  __device__ void for_each_tap(const T* input, Index planes, Use use) const {
    constexpr int WIDTH = 16 / sizeof(T);
    const Packs<T, WIDTH, Index> packs(input, planes * pixels.count);
    const Index first = blockIdx.y * sharing.steps;
#pragma unroll 1
    for (Index step = first; step < min(first + sharing.steps, sharing.pieces.count.value);
         ++step) {
      Index start[RANK], length[RANK], at = plane;
      bool is_empty = false;  // a group may be smaller than the largest
      sharing.pieces.locate(step, start);
#pragma unroll
      for (int dim = 0; dim < RANK; ++dim) {
        start[dim] = of_group[dim].first + start[dim] * sharing.piece.size[dim];
        length[dim] = min(of_group[dim].end - start[dim], sharing.piece.size[dim].value);
        at = at * pixels.size[dim] + start[dim], is_empty |= length[dim] <= 0;
      }
      if (step > first) __syncthreads();  // the last piece may still be being read
      const int skew = (packs.begin + at) & (WIDTH - 1);
      if (!is_empty) stage(packs, packs.begin + at, skew, length);
      __syncthreads();
      if (!is_idle) visit<T>(skew, start, length, use);
    }
  }

 private:
  // Copies the box at `at` in aligned packs. Its first element then lies at `skew`.
  template <typename T, int WIDTH>
  __device__ void stage(const Packs<T, WIDTH, Index>& packs, Index at, int skew,
                        const Index (&length)[RANK]) const {
    int span[RANK + 1];
    Index stride[RANK];
#pragma unroll
    for (int dim = LAST; dim >= 0; --dim) {
      span[dim] = (length[dim] - 1) * sharing.pitch[dim] + (dim < LAST ? span[dim + 1] : 1);
      stride[dim] = dim < LAST ? stride[dim + 1] * pixels.size[dim + 1] : 1;
    }
    for_each_loaded(
        thread_in_block() * WIDTH - skew, span[0], blockDim.x * blockDim.y * WIDTH,
        [&](int offset) {
          Index from = at;
          bool is_needed = true;
#pragma unroll
          for (int dim = 0; dim < LAST; ++dim) {
            const Index step = sharing.pitch[dim].into(offset + WIDTH - 1);
            offset -= step * sharing.pitch[dim], from += step * stride[dim];
            is_needed &= offset < span[dim + 1];
          }
          return is_needed ? packs.load(from + offset) : Stored<T, WIDTH>{};
        },
        [&](const auto& pack, int offset) {
          stored_at<WIDTH>(dynamic_shared<T>() + (skew + offset)) = pack;
        });
  }

  template <typename T, typename Use>
  __device__ void visit(int staged, const Index (&start)[RANK], const Index (&length)[RANK],
                        Use use) const {
    Index taps[RANK], first = 0;
#pragma unroll
    for (int dim = 0; dim < RANK; ++dim) {
      const Index from = max(own[dim].first, start[dim]);
      taps[dim] = min(own[dim].end, start[dim] + length[dim]) - from;
      staged += (from - start[dim]) * sharing.pitch[dim], first = first * pixels.size[dim] + from;
    }
    const int across = sharing.across, top = sharing.across.into(threadIdx.x);
    const int left = threadIdx.x - top * across,
              rows = sharing.taps.size[LAST].into(sharing.taps.count);
#pragma unroll 1
    for (int row = top; row < rows; row += sharing.across.into(blockDim.x)) {
      Index place = first, stride = 1, rest = row;
      int line = staged, columns = taps[LAST];
#pragma unroll
      for (int dim = LAST - 1; dim >= 0; --dim) {
        const Index outer = dim ? sharing.taps.size[dim].into(rest) : 0;
        const Index step = rest - outer * sharing.taps.size[dim];
        stride *= pixels.size[dim + 1], rest = outer;
        line += step * sharing.pitch[dim], place += step * stride;
        if (step >= taps[dim]) columns = 0;
      }
#pragma unroll 1
      for (int at = line + left; at < line + columns; at += across)
        use(dynamic_shared<T>()[at], place - line + at);
    }
  }
};

// A tile of planes like `own`: what it needs of the source, in whole steps of the first dimension,
// and room for its results. finish_copies must follow.
template <typename T, typename Index>
struct Band {
  const Tile<Index> tile;
  Staging staging;
  Run<const T, Index> source;
  Run<T, Index> values;

  template <int RANK>
  __device__ Band(T* result, const T* input, Index planes, const Plane<RANK, Index>& own,
                  const Plane<RANK, Index>& other, int length, int capacity)
      : tile(planes * own.count, length) {
    const Box<RANK, Index> first(tile.first, own, other), last(tile.end - 1, own, other);
    const Index row = other.size[0].into(other.count);
    source = staging.read(input, first.plane * other.count + first.spans[0].first * row,
                          last.plane * other.count + last.spans[0].end * row, capacity);
    values = staging.reserve(result, tile.first, tile.end);
  }
};

template <typename T, int RANK, typename Index>
__global__ void adaptive_avg_pool(T* __restrict__ result, const T* __restrict__ input, Index planes,
                                  Plane<RANK, Index> windows, Plane<RANK, Index> pixels, int length,
                                  int capacity) {
  const Band band(result, input, planes, windows, pixels, length, capacity);
  finish_copies();
  band.tile.for_each([&](Index window) {
    const Box<RANK, Index> box(window, windows, pixels);
    band.values[window] =
        convert<T>(box.template sum<false, 0>(&band.source[box.plane * pixels.count], 0));
  });
  __syncthreads();
  Staging::write(result, band.values, band.tile.end);
}

// For large windows. Each block along y gives its part of each mean.
template <typename T, int RANK, typename Index, typename Out>
__global__ void adaptive_avg_pool_teams(Out* __restrict__ result, const T* __restrict__ input,
                                        Index planes, Plane<RANK, Index> windows,
                                        Plane<RANK, Index> pixels, Sharing<RANK, Index> sharing) {
  const Team team(windows, pixels, sharing);
  accumulator_t<T> sum = 0;
  team.for_each_tap(input, planes, [&](T element, Index) { sum += widen(element); });
  sum = row_sum(sum);
#pragma unroll
  for (const auto& span : team.own) sum /= span.length();
  if (!team.is_idle && threadIdx.x == 0) result[team.slot()] = convert<Out>(sum);
}

// A thread takes a `strip` of pixels, each below the last in the first dimension, and so gathers
// once for each row of windows. It may go on into later planes, since the formula holds there too.
template <typename T, int RANK, typename Index>
__global__ void adaptive_avg_pool_backward(T* __restrict__ grad_input, const T* __restrict__ grad,
                                           Index planes, Plane<RANK, Index> pixels,
                                           Plane<RANK, Index> windows, int length, int capacity,
                                           int strip) {
  const Band band(grad_input, grad, planes, pixels, windows, length, capacity);
  finish_copies();
  const Size<Index>&height = pixels.size[0], &rows = windows.size[0];
  const int count = band.tile.end - band.tile.first;
  const int across = min(height.into(pixels.count), Index(count));
#pragma unroll 1
  for (int item = threadIdx.x;; item += blockDim.x) {
    int at = item + item / across * (strip - 1) * across;
    if (at >= count) break;
    const Box<RANK, Index> box(band.tile.first + at, pixels, windows);
    const T* const plane = &band.source[box.plane * windows.count];
    const int end = min(at + strip * across, count);
    Index y = box.point[0];
    accumulator_t<T> sum = 0;  // of pixel y
#pragma unroll 1
    for (Index row = box.spans[0].first; at < end; ++row) {
      const Span<Index> span(row, rows, height);
      const auto share = box.template sum<true, 1>(plane, row) / span.length();
      // The pixels before the next window are now complete.
      const Index next = Span<Index>(row + 1, rows, height).first;
      const int stop = min(at + (next - y) * across, Index(end));
      sum += share;
      if (at == stop) continue;
      band.values.data[at] = convert<T>(sum);
      const T alone = convert<T>(share);
#pragma unroll 1
      while ((at += across) < stop) band.values.data[at] = alone;
      y = next, sum = next < span.end ? share : 0;
    }
  }
  __syncthreads();
  Staging::write(grad_input, band.values, band.tile.end);
}

template <typename T, int RANK, typename Index>
__global__ void adaptive_max_pool(T* __restrict__ result, long long* __restrict__ indices,
                                  const T* __restrict__ input, Index planes,
                                  Plane<RANK, Index> windows, Plane<RANK, Index> pixels, int length,
                                  int capacity) {
  Band band(result, input, planes, windows, pixels, length, capacity);
  const auto places = band.staging.reserve(indices, band.tile.first, band.tile.end);
  finish_copies();
  band.tile.for_each([&](Index window) {
    const Box<RANK, Index> box(window, windows, pixels);
    const T* const plane = &band.source[box.plane * pixels.count];
    Winner<T, Index> winner;
    box.all_of([&](Index pixel) {
      winner.add(Winner<T, Index>(plane[pixel]), pixel);
      return true;
    });
    band.values[window] = convert<T>(winner.value);
    places[window] = max(winner.tap, box.corner());  // which wins if all are the lowest number
  });
  __syncthreads();
  Staging::write(result, band.values, band.tile.end);
  Staging::write(indices, places, band.tile.end);
}

// Each block along y gives the winner of its part. If the input is such winners, `places` has
// theirs.
template <typename T, int RANK, typename Index>
__global__ void adaptive_max_pool_teams(T* __restrict__ result, long long* __restrict__ indices,
                                        const T* __restrict__ input,
                                        const long long* __restrict__ places, Index planes,
                                        Plane<RANK, Index> windows, Plane<RANK, Index> pixels,
                                        Sharing<RANK, Index> sharing) {
  const Team team(windows, pixels, sharing);
  Winner<T, Index> own;
  team.for_each_tap(input, planes,
                    [&](T element, Index place) { own.add(Winner<T, Index>(element), place); });
  const Index tap = row_winner(own, pixels.count.value), pixel = max(tap, team.corner);
  if (team.is_idle || (tap ? own.tap != tap : threadIdx.x > 0)) return;
  result[team.slot()] = convert<T>(own.value);
  indices[team.slot()] = places ? places[team.plane * pixels.count + pixel] : pixel;
}

// Here a tile is `length` windows, and `capacity` counts pixels. Of the windows that picked a
// pixel, the first adds up their gradients. With no capacity, `grad_input` must hold zeros.
template <typename T, int RANK, typename Index>
__global__ void adaptive_max_pool_backward(T* __restrict__ grad_input, const T* __restrict__ grad,
                                           const long long* __restrict__ indices, Index planes,
                                           Plane<RANK, Index> windows, Plane<RANK, Index> pixels,
                                           int length, int capacity) {
  const Tile<Index> tile(planes * windows.count, length);
  const Index end = windows.count.into(tile.end) * pixels.count;
  Staging staging;
  Run<T, Index> values = {grad_input, 0};
  Run<const T, Index> source = {grad, 0};
  Run<const long long, Index> places = {indices, 0};
  if (capacity) {
    values = staging.reserve(grad_input, windows.count.into(tile.first) * pixels.count, end);
    staging.clear();
    source = staging.read(grad, tile.first, tile.end, length);
    places = staging.read(indices, tile.first, tile.end, length);
    finish_copies();
  }
  tile.for_each([&](Index window) {
    const Index pixel = places[window], plane = windows.count.into(window);
    accumulator_t<T> sum = 0;
    const bool is_first = Box<RANK, Index>(pixel, pixels, windows).all_of([&](Index other) {
      other += plane * windows.count;
      if (Index(places[other]) != pixel) return true;
      sum += widen(source[other]);
      return other >= window;
    });
    if (is_first) values[plane * pixels.count + pixel] = convert<T>(sum);
  });
  if (!capacity) return;
  __syncthreads();
  Staging::write(grad_input, values, end);
}
