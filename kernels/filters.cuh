// Resizing an axis by blending neighbours.
//
// TRANSPOSED, that takes the gradient of the result and gives that of the input. Each old sample
// then asks the new ones near it for its weight, so there are no atomics and runs repeat bit for
// bit.
#include "stored.cuh"

// A cubic filter's weights at distances below and above one, where it has that slope.
template <typename Real>
__device__ Real cubic_near(Real d, Real slope) {
  return ((slope + 2) * d - (slope + 3)) * d * d + 1;
}
template <typename Real>
__device__ Real cubic_far(Real d, Real slope) {
  return (((d - 5) * d + 8) * d - 4) * slope;
}
constexpr float SHARP = -0.75f, SMOOTH = -0.5f;

// The filters of _ops/layers/filters.py.
template <bool CUBIC, bool ANTIALIASED, typename Real, typename Index>
struct Filter {
  Index old_length, new_length;
  Real step, centre;  // between new samples, in old ones; and of a sample, 0 if corners are aligned
  const Real* totals;  // of each new sample's weights, if they are to be divided by that

  __device__ Real stretch() const { return ANTIALIASED ? fmax(step, Real(1)) : 1; }
  __device__ Real radius() const { return stretch() * (CUBIC ? 2 : 1); }

  __device__ static Real weight_at(Real d) {
    constexpr Real SLOPE = ANTIALIASED ? SMOOTH : SHARP;
    if (!CUBIC) return fmax(1 - d, Real(0));
    if (d < 1) return cubic_near(d, SLOPE);
    return d < 2 ? cubic_far(d, SLOPE) : 0;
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

  // Calls visit(source, weight) for each sample that the result at `own` blends.
  template <bool TRANSPOSED, typename Visit>
  __device__ void for_each_source(Index own, Visit visit) const {
    if constexpr (TRANSPOSED)
      for_each_reader(own, visit);
    else
      for_each_tap(own, 0, old_length, visit);
  }
};

// Results that share their weights: up to PACKS aligned packs, which lie a gap apart.
template <typename Real, int PACKS, int WIDTH, typename Index>
class Blend {
 public:
  __device__ Blend(int count, Index gap) : count(count) {
#pragma unroll
    for (int k = 0; k < PACKS; ++k) offsets[k] = min(k, count - 1) * gap;
  }

  // In shared memory it is cheaper to read the last pack again than to test for it.
  template <bool GLOBAL, typename T>
  __device__ void add(const T* first, Real weight) {
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      Stored<T, WIDTH> values = {};
      if (!GLOBAL || !k || k < count) values = load_stored<WIDTH>(first + offsets[k]);
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane) sums[k][lane] += weight * widen(values[lane]);
    }
  }

  template <bool GLOBAL, typename T>
  __device__ void store(T* first, Index gap) const {
#pragma unroll
    for (int k = 0; k < PACKS; ++k) {
      const auto results = make_pack<T, WIDTH>([&](int lane) { return sums[k][lane]; });
      if (k && k >= count) continue;
      GLOBAL ? store_global(first + k * gap, results) : store_pack(first + k * gap, results);
    }
  }

 private:
  const int count;
  Index offsets[PACKS];
  Real sums[PACKS][WIDTH] = {};
};
