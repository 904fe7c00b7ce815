// Padding and nearest-neighbour resizing of the last RANK dimensions of a contiguous array: along
// each of them, a new sample is a copy of one old sample.
//
// TRANSPOSED, it takes the gradient of the result and gives that of the input. Each old sample then
// adds up the new ones that read it, so there are no atomics and runs repeat bit for bit.
#include "layout.cuh"
#include "sizes.cuh"
#include "staging.cuh"

enum Rule { CONSTANT, REFLECT, REPLICATE, CIRCULAR, NEAREST, NEAREST_EXACT };

// Some new samples, in order. The gaps between them are `gap` and `period - gap`, by turns.
template <typename Index>
struct Readers {
  Index first, end, gap = 1, period = 2;

  template <typename Visit>
  __device__ void each(Visit visit) const {
#pragma unroll 1
    for (Index index = first, step = gap; index < end; index += step, step = period - step)
      visit(index);
  }
};

// An `index` counts new samples, and a `place` old ones.
template <Rule RULE, int RANK, typename Index>
struct Axes {
  static constexpr bool PADS = RULE < NEAREST;
  static constexpr float CENTRE = RULE == NEAREST_EXACT ? 0.5f : 0;
  Size<Index> old_length[RANK], new_length[RANK];
  Index setting[RANK];  // the margin in front, or the bits of the float step between new samples

  __device__ float step(int dim) const { return __int_as_float(int(setting[dim])); }

  // Negative in a constant margin.
  __device__ Index source(int dim, Index index) const {
    const Index last = old_length[dim] - 1, place = index - setting[dim];
    if (!PADS) return min(Index((index + CENTRE) * step(dim)), last);
    if (RULE == CONSTANT) return place > last ? -1 : place;
    if (RULE == REPLICATE) return min(max(place, Index(0)), last);
    if (RULE == REFLECT) return place < 0 ? -place : min(place, 2 * last - place);
    return place < 0 ? place + last + 1 : place > last ? place - last - 1 : place;
  }

  // Where the new samples of `place` start, if margins go with the old samples beside them.
  __device__ Index start(int dim, Index place) const {
    const Index count = new_length[dim];
    if (place <= 0 || place >= old_length[dim]) return place <= 0 ? 0 : count;
    if (PADS) return place + setting[dim];
    Index index = min(Index(ceil(__fdividef(place, step(dim)) - CENTRE)), count);
#pragma unroll 1  // rounding decides
    while (index > 0 && source(dim, index - 1) >= place) --index;
#pragma unroll 1
    while (index < count && source(dim, index) < place) ++index;
    return index;
  }

  __device__ Readers<Index> readers(int dim, Index place) const {
    const Index length = old_length[dim], count = new_length[dim], before = setting[dim];
    const Index own = before + place;
    if (RULE == CIRCULAR) return {own < length ? own : own - length, count, length, 2 * length};
    if (RULE != REFLECT) return {start(dim, place), start(dim, place + 1)};
    const Index period = max(2 * length - 2, Index(1));
    const Index first = place <= before ? before - place : own;
    if (place == 0 || place == length - 1) return {first, count, period, 2 * period};
    return {first, count, place <= before ? 2 * place : period - 2 * place, period};
  }

  // About where the results from `item` on start to read.
  template <bool TRANSPOSED>
  __device__ Index anchor(Index item) const {
    Index at = 0, stride = 1;
#pragma unroll
    for (int dim = RANK - 1; dim >= 0; --dim) {
      const Size<Index> made = TRANSPOSED ? old_length[dim] : new_length[dim];
      const Index rest = made.into(item), own = item - rest * made;
      if (TRANSPOSED) {
        at += (PADS && at ? own + setting[dim] : start(dim, own)) * stride;
      } else if (PADS) {
        const Index place = own - setting[dim];
        at = place < 0 ? 0 : min(place * stride + at, old_length[dim] * stride);
      } else {
        at += source(dim, own) * stride;
      }
      stride *= TRANSPOSED ? new_length[dim] : old_length[dim], item = rest;
    }
    return item * stride + at;
  }

  // Where the old row starts that new row `row` copies. Negative in a constant margin.
  __device__ Index source_row(Index row) const {
    Index at = 0, stride = old_length[RANK - 1];
#pragma unroll
    for (int dim = RANK - 2; dim >= 0; --dim) {
      const Index rest = new_length[dim].into(row);
      const Index place = source(dim, row - rest * new_length[dim]);
      if (RULE == CONSTANT && place < 0) return -1;
      at += place * stride, stride *= old_length[dim], row = rest;
    }
    return row * stride + at;
  }

  // Calls visit(number) for each new row that copies old row `row`.
  template <int DIM = RANK - 2, typename Visit>
  __device__ void for_each_reading_row(Index row, Visit visit) const {
    if constexpr (DIM < 0) {
      visit(row);
    } else {
      const Index rest = old_length[DIM].into(row);
      const auto own = readers(DIM, row - rest * old_length[DIM]);
      for_each_reading_row<DIM - 1>(rest, [&](Index outer) {
        own.each([&](Index index) { visit(outer * new_length[DIM] + index); });
      });
    }
  }
};

// `out` has `total` elements, and `input` has `available`.
// A block makes a tile of `length` results, in packs that are no longer than a row. It stages at
// most `capacity` elements of what those read, and finds any others where they are. With
// CONSTANT margins there are no others, given a capacity of `length`.
template <typename T, Rule RULE, int RANK, typename Index, bool TRANSPOSED, int WIDTH>
__global__ void remap(T* __restrict__ out, const T* __restrict__ input, Index total,
                      Index available, Axes<RULE, RANK, Index> axes, int length, int capacity,
                      accumulator_t<T> fill) {
  constexpr int LAST = RANK - 1;
  const Tile<Index> tile(total, length);
  const Index first = axes.template anchor<TRANSPOSED>(tile.first);
  const Index end = axes.PADS || TRANSPOSED ? axes.template anchor<TRANSPOSED>(tile.end)
                                            : axes.template anchor<false>(tile.end - 1) + 1;
  const unsigned held = max(min(min(end, available) - first, Index(capacity)), Index(0));
  const auto staged = Staging().read(input, first, first + Index(held), capacity);
  finish_copies();
  const auto read = [&](Index at) {
    return RULE == CONSTANT || is_below(at - first, Index(held)) ? staged[at] : input[at];
  };

  const Size<Index> columns = TRANSPOSED ? axes.old_length[LAST] : axes.new_length[LAST];
  tile.template for_each<WIDTH>([&](Index item) {
    const Index row = columns.into(item), column = item - row * columns, room = columns - column;
    const bool wraps = room < WIDTH && item + room < total;
    const auto column_of = [&](int lane) { return lane < room ? column + lane : lane - room; };
    Pack<T, WIDTH> pack;
    if constexpr (TRANSPOSED) {
      Readers<Index> readers[WIDTH];
      Pack<accumulator_t<T>, WIDTH> sums;
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane)
        readers[lane] = axes.readers(LAST, column_of(lane)), sums[lane] = 0;
#pragma unroll 1
      for (int is_next = 0; is_next <= wraps; ++is_next) {
        axes.for_each_reading_row(row + is_next, [&](Index reading) {
          const Index start = reading * axes.new_length[LAST];
#pragma unroll
          for (int lane = 0; lane < WIDTH; ++lane) {
            if (is_next != (lane >= room)) continue;
            readers[lane].each(
                [&](Index at) { sums[lane] = sums[lane] + widen(read(start + at)); });
          }
        });
      }
      pack = make_pack<T, WIDTH>([&](int lane) { return sums[lane]; });
    } else {
      const Index own = axes.source_row(row);
      const Index spare = RULE == CONSTANT ? -1 : own;  // for lanes past the end
      const Index next = wraps ? axes.source_row(row + 1) : spare;
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane) {
        const Index start = lane < room ? own : next, place = axes.source(LAST, column_of(lane));
        const bool is_filled = RULE == CONSTANT && (start | place) < 0;
        pack[lane] = is_filled ? convert<T>(fill) : read(start + place);
      }
    }
    store_below(total, out, item, pack);
  });
}
