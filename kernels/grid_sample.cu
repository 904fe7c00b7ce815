// Reading images and volumes at any coordinates, as _ops/layers/grid_sampling.py does in tensor
// ops. All arrays are contiguous. A thread takes a point, and works out its taps once for all of
// its channels: every gridDim.y-th one.
#include "filters.cuh"
#include "layout.cuh"
#include "scalar.cuh"

enum Taps { NEAREST = 1, BILINEAR = 2, BICUBIC = 4 };  // along an axis
enum Padding { ZEROS, BORDER, REFLECTION };

struct Sampling {
  long long samples, channels, points, pixels;  // the last two are those of a plane
  long long size[3];                            // innermost first, as the coordinates are
  long long padding, aligned;
};

// Moves a coordinate into the image, if the padding does, and returns that map's slope.
template <typename Real>
__device__ Real bring_inside(Real& at, long long size, const Sampling& how) {
  if (how.padding == ZEROS) return 1;
  const Real edge = how.aligned ? 0.0f : -0.5f, length = size - how.aligned, last = size - 1;
  Real slope = 1;
  if (how.padding == REFLECTION && length) {
    const Real phase = scalar::remainder(add_unfused(at, -edge), 2 * length);
    slope = phase < length ? 1 : -1;
    at = edge + (phase < length ? phase : 2 * length - phase);
  }
  if (at > 0 && at < last) return slope;
  at = at < last ? 0 : last;
  return 0;
}

// The taps of a point along one axis. Rounding decides which they are, so no sum is fused.
template <typename Real, Taps TAPS, typename Index>
struct Axis {
  Index pixel[TAPS];               // negative outside the image
  Real weight[TAPS], slope[TAPS];  // the latter in the grid's coordinate

  __device__ void locate(Real unit, long long size, const Sampling& how) {
    Real at = how.aligned ? (unit + 1) / 2 * Real(size - 1)
                          : add_unfused((unit + 1) * Real(size), Real(-1)) / 2;
    Real scale = Real(size - how.aligned) / 2;
    if (TAPS != BICUBIC) scale *= bring_inside(at, size, how);
    const Real below = floor(at), past = add_unfused(at, -below);
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
      const int step = tap + 1 - TAPS / 2;
      Real own = TAPS == NEAREST ? rint(at) : below + step;
      if (TAPS == BICUBIC) bring_inside(own, size, how);
      pixel[tap] = own >= 0 && own < size ? Index(own) : -1;
      weigh(tap, step > 0 ? step - past : past - step);
      slope[tap] *= step > 0 ? -scale : scale;
    }
  }

  __device__ void weigh(int tap, Real distance) {
    if (TAPS == NEAREST) {
      weight[tap] = 1, slope[tap] = 0;
    } else if (TAPS == BILINEAR) {
      weight[tap] = 1 - distance, slope[tap] = -1;
    } else if (tap == 1 || tap == 2) {
      weight[tap] = cubic_near<Real>(distance, SHARP);
      slope[tap] = (3 * (SHARP + 2) * distance - 2 * (SHARP + 3)) * distance;
    } else {
      weight[tap] = cubic_far<Real>(distance, SHARP);
      slope[tap] = ((3 * distance - 10) * distance + 8) * SHARP;
    }
  }
};

// Every combination of the axes' taps is a corner.
template <typename T, Taps TAPS, int RANK, typename Index>
struct Point {
  using Real = accumulator_t<T>;
  static constexpr int CORNERS = TAPS * TAPS * (RANK == 3 ? TAPS : 1);
  Axis<Real, TAPS, Index> axes[RANK];
  Index place[CORNERS];  // in a plane, or negative
  long long sample, number;

  __device__ Point(long long item, const T* grid, const Sampling& how)
      : sample(item / how.points), number(item % how.points) {
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis)
      axes[axis].locate(widen(grid[item * RANK + axis]), how.size[axis], how);
#pragma unroll
    for (int corner = 0; corner < CORNERS; ++corner) {
      Index at = 0;
#pragma unroll
      for (int axis = RANK - 1; axis >= 0; --axis) {
        const Index pixel = axes[axis].pixel[tap(corner, axis)];
        at = (at | pixel) < 0 ? -1 : at * Index(how.size[axis]) + pixel;
      }
      place[corner] = at;
    }
  }

  __device__ static constexpr int tap(int corner, int axis) {
    return corner / (axis == 0 ? 1 : axis == 1 ? TAPS : TAPS * TAPS) % TAPS;
  }

  // The weight of a corner, or its slope along the axis `varied`.
  __device__ Real weight(int corner, int varied = -1) const {
    Real product = 1;
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis)
      product *= (axis == varied ? axes[axis].slope : axes[axis].weight)[tap(corner, axis)];
    return product;
  }

  template <typename Visit>
  __device__ void for_each_corner_inside(Visit visit) const {
#pragma unroll
    for (int corner = 0; corner < CORNERS; ++corner)
      if (place[corner] >= 0) visit(corner);
  }

  // Calls visit(where the channel's plane starts, where the point's result is).
  template <typename Visit>
  __device__ void for_each_channel(const Sampling& how, Visit visit) const {
    for (long long channel = blockIdx.y; channel < how.channels; channel += gridDim.y) {
      const long long plane = sample * how.channels + channel;
      visit(plane * how.pixels, plane * how.points + number);
    }
  }
};

template <typename T, Taps TAPS, int RANK, typename Index>
__global__ void grid_sample(T* __restrict__ out, const T* __restrict__ input,
                            const T* __restrict__ grid, Sampling how) {
  for_each_item(how.samples * how.points, [&](long long item) {
    const Point<T, TAPS, RANK, Index> point(item, grid, how);
    point.for_each_channel(how, [&](long long plane, long long result) {
      accumulator_t<T> sum = 0;
      point.for_each_corner_inside([&](int corner) {
        sum += widen(input[plane + point.place[corner]]) * point.weight(corner);
      });
      out[result] = convert<T>(sum);
    });
  });
}

// Adds the input's gradient to `sums`.
template <typename T, Taps TAPS, int RANK, typename Index>
__global__ void grid_sample_backward_input(accumulator_t<T>* __restrict__ sums,
                                           const T* __restrict__ grad, const T* __restrict__ grid,
                                           Sampling how) {
  for_each_item(how.samples * how.points, [&](long long item) {
    const Point<T, TAPS, RANK, Index> point(item, grid, how);
    point.for_each_channel(how, [&](long long plane, long long result) {
      const auto own = widen(grad[result]);
      point.for_each_corner_inside([&](int corner) {
        atomicAdd(sums + plane + point.place[corner], own * point.weight(corner));
      });
    });
  });
}

// Each row of blocks writes an array like the grid: its own channels' share of the gradient.
template <typename T, Taps TAPS, int RANK, typename Index>
__global__ void grid_sample_backward_grid(accumulator_t<T>* __restrict__ shares,
                                          const T* __restrict__ grad, const T* __restrict__ input,
                                          const T* __restrict__ grid, Sampling how) {
  using Own = Point<T, TAPS, RANK, Index>;
  const long long count = how.samples * how.points;
  for_each_item(count, [&](long long item) {
    const Own point(item, grid, how);
    accumulator_t<T> of_weights[Own::CORNERS] = {};
    point.for_each_channel(how, [&](long long plane, long long result) {
      const auto own = widen(grad[result]);
      point.for_each_corner_inside([&](int corner) {
        of_weights[corner] += own * widen(input[plane + point.place[corner]]);
      });
    });
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) {
      accumulator_t<T> sum = 0;
      point.for_each_corner_inside(
          [&](int corner) { sum += of_weights[corner] * point.weight(corner, axis); });
      shares[(blockIdx.y * count + item) * RANK + axis] = sum;
    }
  });
}
