// Resizes the middle of a contiguous (outer, length, inner) array by blending neighbours.
//
// TRANSPOSED, it takes the gradient of the result and gives that of the input. Each old sample then
// asks the new ones near it for its weight, so there are no atomics and runs repeat bit for bit.
#include "layout.cuh"
#include "rows.cuh"

// The filters of _ops/layers/filters.py.
template <bool CUBIC, bool ANTIALIASED, typename Real, typename Index>
struct Filter {
  Index old_length, new_length;
  Real step, centre;  // between new samples, in old ones; and of a sample, 0 if corners are aligned
  const Real* totals;  // of each new sample's weights, if they are to be divided by that

  __device__ Real stretch() const { return ANTIALIASED ? fmax(step, Real(1)) : 1; }
  __device__ Real radius() const { return stretch() * (CUBIC ? 2 : 1); }

  __device__ static Real weight_at(Real d) {
    constexpr Real SLOPE = ANTIALIASED ? -0.5 : -0.75;
    if (!CUBIC) return fmax(1 - d, Real(0));
    if (d < 1) return ((SLOPE + 2) * d - (SLOPE + 3)) * d * d + 1;
    return d < 2 ? (((d - 5) * d + 8) * d - 4) * SLOPE : 0;
  }

  // Calls visit(place, weight) for each old sample that new sample `index` blends. It may skip
  // those that are not in [first, end).
  template <typename Visit>
  __device__ void for_each_tap(Index index, Index first, Index end, Visit visit) const {
    const Real at = (index + centre) * step - centre;
    if constexpr (ANTIALIASED) {
      const Real total = totals ? totals[index] : 1;
      first = max(first, Index(floor(at + 1 - radius())));
      end = min(end, Index(floor(at + 1 + radius())));
#pragma unroll 1
      for (Index place = first; place < end; ++place)
        visit(place, weight_at(fabs(place - at) / stretch()) / total);
    } else {
      const Real within = CUBIC ? at : fmax(at, Real(0)), below = floor(within);
      const Real past = within - below;
#pragma unroll
      for (int tap = CUBIC ? -1 : 0; tap < (CUBIC ? 3 : 2); ++tap)
        visit(min(max(Index(below) + tap, Index(0)), old_length - 1),
              CUBIC ? weight_at(fabs(tap - past))
              : tap ? past
                    : 1 - past);
    }
  }

  // Calls visit(index, weight) for each new sample that blends the old one at `place`.
  template <typename Visit>
  __device__ void for_each_reader(Index place, Visit visit) const {
    // A step of zero makes NaN, which fmax drops.
    const auto clamped = [&](Real index) {
      return min(Index(fmin(fmax(index, Real(0)), Real(new_length))), new_length - 1);
    };
    constexpr Real ROUNDING = sizeof(Real) == 4 ? 0x1p-21 : 0x1p-50;  // of coordinates, both ways
    const Real middle = (place + centre) / step - centre;
    const Real reach = radius() / step + middle * ROUNDING;
    const Index first = place == 0 ? 0 : clamped(floor(middle - reach));
    const Index last = place == old_length - 1 ? new_length - 1 : clamped(ceil(middle + reach));
#pragma unroll 1
    for (Index index = first; index <= last; ++index) {
      Real total = 0;
      bool is_read = false;
      for_each_tap(index, place, place + 1, [&](Index tap, Real weight) {
        if (tap == place) total += weight, is_read = true;
      });
      if (is_read) visit(index, total);
    }
  }
};

// The weights of an antialiasing filter do not add up to one by themselves.
template <typename Real, typename Index, bool CUBIC>
__global__ void resample_totals(Real* __restrict__ totals, Index old_length, Index new_length,
                                Real step) {
  const Filter<CUBIC, true, Real, Index> filter{old_length, new_length, step, 0.5, nullptr};
  for_each_item<Index>(new_length, [&](Index index) {
    Real total = 0;
    filter.for_each_tap(index, 0, old_length, [&](Index, Real weight) { total += weight; });
    totals[index] = total;
  });
}

// A thread computes LANES results that share their weights. If PACKED they are an aligned pack
// along `inner`, and otherwise neighbours along `outer`.
template <typename In, typename Out, typename Index, bool CUBIC, bool ANTIALIASED, bool TRANSPOSED,
          int LANES, bool PACKED>
__global__ void resample(Out* __restrict__ out, const In* __restrict__ input, Index outer,
                         Index old_length, Index new_length, Index inner, accumulator_t<In> step,
                         accumulator_t<In> centre, const accumulator_t<In>* __restrict__ totals) {
  using Real = accumulator_t<In>;
  const Filter<CUBIC, ANTIALIASED, Real, Index> filter{old_length, new_length, step, centre,
                                                       totals};
  const Index read = TRANSPOSED ? new_length : old_length;
  const Index written = TRANSPOSED ? old_length : new_length;
  const Index columns = PACKED ? inner / LANES : inner;
  const Index groups = PACKED ? outer : (outer + LANES - 1) / LANES;
  for_each_item<Index>(groups * written * columns, [&](Index item) {
    const Index row = item / columns, group = row / written, index = row - group * written;
    const Index column = (item - row * columns) * (PACKED ? LANES : 1);
    const Index line = group * (PACKED ? 1 : LANES), lanes = outer - line;
    Real sums[LANES] = {};
    const auto add = [&](Index place, Real weight) {
      const In* const first = input + (line * read + place) * inner + column;
      Pack<In, LANES> values = {};
      if constexpr (PACKED) values = load_pack<LANES>(first);
#pragma unroll
      for (int lane = 0; lane < LANES; ++lane)
        if (!PACKED && lane < lanes) values[lane] = first[lane * read * inner];
#pragma unroll
      for (int lane = 0; lane < LANES; ++lane) sums[lane] += weight * widen(values[lane]);
    };
    if constexpr (TRANSPOSED)
      filter.for_each_reader(index, add);
    else
      filter.for_each_tap(index, 0, old_length, add);
    const auto results = make_pack<Out, LANES>([&](int lane) { return sums[lane]; });
    Out* const first = out + (line * written + index) * inner + column;
    if constexpr (PACKED) store_global(first, results);
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane)
      if (!PACKED && lane < lanes) first[lane * written * inner] = results[lane];
  });
}
