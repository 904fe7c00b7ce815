// Convolution as a matrix product whose right side is never built in full.
//
// A band of an image is copied to scratch, once for each tap of the inner dimensions. Row k of the
// im2col matrix is then the contiguous memory at offsets[k]. Tables from `window_tables.py` say
// what to copy, so that these kernels know nothing of rank, stride, padding or dilation.
//
// A task is a share of the work. Shares that run together differ in `begin`, which picks the
// scratch.
#pragma once
#include "lanes.h"

struct Lowering {
  long batch, groups, inputs, outputs;  // the last two: channels in a group
  long depth, bands;                    // rows of the im2col matrix; bands in an image
  long pitch, width;                    // between channels in scratch: of the source; of the target
  long source_pixels, target_pixels;    // in a plane
  long source_step, target_step;        // between the elements of a run, in a plane
};

// A table of runs starts with where each band's begin, and where the last one's end.
struct Run {
  long scratch, plane, length;
};

struct Runs {
  const Run *begin, *end;

  Runs(const long* table, long band)
      : begin(reinterpret_cast<const Run*>(table + table[band])),
        end(reinterpret_cast<const Run*>(table + table[band + 1])) {}
  long extent() const { return end[-1].scratch + end[-1].length; }
};

// Copies a run of each channel in moves of COUNT elements or fewer. The last may overlap the
// others.
template <int COUNT, typename T>
INLINE void copy_run(T* to, long to_pitch, const T* from, long from_pitch, long channels,
                     long length) {
  if constexpr (COUNT > 1)
    if (length < COUNT)
      return copy_run<COUNT / 2>(to, to_pitch, from, from_pitch, channels, length);
  for (const long last = length - COUNT; channels--; to += to_pitch, from += from_pitch) {
    for (long at = 0; at < last; at += COUNT) {
      auto values = load_lanes<COUNT>(from + at);
      asm("" : "+r"(at));  // or the loop becomes a call of memcpy, which is slow for short runs
      store_lanes(to + at, values);
    }
    store_lanes(to + last, load_lanes<COUNT>(from + last));
  }
}

// Copies from planes to scratch or, `to_planes`, back.
template <typename T>
__attribute__((noinline)) void copy_runs(T* to, long to_pitch, const T* from, long from_pitch,
                                         long channels, Runs runs, long step, bool to_planes) {
  constexpr long TOGETHER = 8;  // planes often lie a power of two apart, and share cache sets
  for (long first = 0; first < channels; first += TOGETHER) {
    const long count = smaller(channels - first, TOGETHER);
    for (const Run* run = runs.begin; run < runs.end; ++run) {
      T* target = to + first * to_pitch + (to_planes ? run->plane : run->scratch);
      const T* source = from + first * from_pitch + (to_planes ? run->scratch : run->plane);
      if (step == 1) {
        copy_run<LANES<T>>(target, to_pitch, source, from_pitch, count, run->length);
        continue;
      }
      const long to_step = to_planes ? step : 1, from_step = to_planes ? 1 : step;
      for (long channel = 0; channel < count; ++channel, target += to_pitch, source += from_pitch)
        for (long at = 0; at < run->length; ++at) target[at * to_step] = source[at * from_step];
    }
  }
}

// packed[group][block][k][row] is the weight between row k of the im2col matrix and output channel
// block * rows + row, which is at group * group_size + channel * channel_step + places[k].
template <typename T>
void pack_filters(long begin, long end, T* packed, const T* weight, const long* places, long depth,
                  long outputs, long rows, long group_size, long channel_step) {
  const long blocks = (outputs + rows - 1) / rows;
  for (long task = begin; task < end; ++task)
    for (long row = 0; row < rows; ++row) {
      const long channel = smaller(task % blocks * rows + row, outputs - 1);
      const T* source = weight + task / blocks * group_size + channel * channel_step;
      for (long k = 0; k < depth; ++k) packed[(task * depth + k) * rows + row] = source[places[k]];
    }
}

// ROWS channels by two vectors of windows. The filters of one k are PACKED apart.
template <typename T, int ROWS, int PACKED>
INLINE void multiply_tile(T* out, long width, const T* filters, const T* columns,
                          const long* offsets, long depth, const T* bias) {
  Vec<T> sums[ROWS][2];
#pragma GCC unroll 8
  for (int row = 0; row < ROWS; ++row) sums[row][0] = sums[row][1] = broadcast(bias[row]);
  for (long k = 0; k < depth; ++k, filters += PACKED) {
    const Vec<T> left = load(columns + offsets[k]), right = load(columns + offsets[k] + LANES<T>);
#pragma GCC unroll 8
    for (int row = 0; row < ROWS; ++row)
      sums[row][0] += filters[row] * left, sums[row][1] += filters[row] * right;
  }
#pragma GCC unroll 8
  for (int row = 0; row < ROWS; ++row)
    store(out + row * width, sums[row][0]), store(out + row * width + LANES<T>, sums[row][1]);
}

// A share's scratch is `room` long: ROWS * width for results, and then the lowered band.
template <typename T, int ROWS>
void convolve(long begin, long end, T* result, T* scratch, const T* images, const T* packed,
              const T* bias, const long* sizes, const long* offsets, const long* reads,
              const long* writes, long shares, long room) {
  constexpr int AT_ONCE = ROWS < VECTOR_REGISTERS / 4 ? ROWS : VECTOR_REGISTERS / 4;
  const Lowering plan = *reinterpret_cast<const Lowering*>(sizes);
  T *sums = scratch + begin * room, *lowered = sums + ROWS * plan.width;
  const long per_band = plan.batch * plan.groups, items = plan.bands * per_band;
  const long blocks = (plan.outputs + ROWS - 1) / ROWS, first = items * begin / shares;
  for (long item = first; item < items * end / shares; ++item) {
    const long band = item / per_band, image = item % per_band, group = image % plan.groups;
    // The padding lies in the same places in every image.
    if (item == first || image == 0) __builtin_memset(sums, 0, room * sizeof(T));
    copy_runs(lowered, plan.pitch, images + image * plan.inputs * plan.source_pixels,
              plan.source_pixels, plan.inputs, Runs(reads, band), plan.source_step, false);
    const Runs targets(writes, band);
    for (long block = 0; block < blocks; ++block) {
      const long channel = block * ROWS, count = smaller<long>(plan.outputs - channel, ROWS);
      const T* filters = packed + (group * blocks + block) * plan.depth * ROWS;
      T shifts[ROWS] = {};
      for (long row = 0; bias && row < count; ++row)
        shifts[row] = bias[group * plan.outputs + channel + row];
      for (long at = 0, windows = targets.extent(); at < windows; at += 2 * LANES<T>)
        for (int row = 0; row < ROWS; row += AT_ONCE)
          multiply_tile<T, AT_ONCE, ROWS>(sums + row * plan.width + at, plan.width, filters + row,
                                          lowered + at, offsets, plan.depth, shifts + row);
      copy_runs(result + (image * plan.outputs + channel) * plan.target_pixels, plan.target_pixels,
                sums, plan.width, count, targets, plan.target_step, true);
    }
  }
}

// The weight's gradient is kept as [group][block of SIDE outputs][k][output], with k padded to
// SIDE.
constexpr int SIDE = 4;

// Adds the dot products of SIDE rows of `grad` and TAPS rows of `lowered`, over `images` slots.
template <typename T, int TAPS>
INLINE void correlate_tile(T* total, const T* grad, long width, const T* lowered,
                           const long* offsets, long windows, long images, long slot) {
  Vec<T> sums[TAPS * SIDE] = {}, numbers;
  for (int lane = 0; lane < LANES<T>; ++lane) numbers[lane] = lane;
  const long whole = windows / LANES<T> * LANES<T>;
  const T* rows[TAPS];
#pragma GCC unroll 4
  for (int tap = 0; tap < TAPS; ++tap) rows[tap] = lowered + offsets[tap];
  const auto add = [&](long at, auto keep) __attribute__((always_inline)) {
    Vec<T> g[SIDE];
#pragma GCC unroll 4
    for (int row = 0; row < SIDE; ++row) g[row] = load(grad + row * width + at);
#pragma GCC unroll 4
    for (int tap = 0; tap < TAPS; ++tap) {
      const Vec<T> x = keep(load(rows[tap] + at));
#pragma GCC unroll 4
      for (int row = 0; row < SIDE; ++row) sums[tap * SIDE + row] += g[row] * x;
    }
  };
  for (long start = 0; start < images * slot; start += slot)
    for (long at = start; at < start + whole; at += LANES<T>) add(at, [](Vec<T> x) { return x; });
  // Past the last window grad is zero, but the image need not be finite.
  if (whole < windows)
    for (long at = whole; at < images * slot; at += slot)
      add(at, [&](Vec<T> x) { return numbers < T(windows - whole) ? x : Vec<T>{}; });
#pragma GCC unroll 8
  for (int at = 0; at < TAPS * SIDE; at += LANES<T>)
    store(total + at, load(total + at) + sum_each<LANES<T>>(sums + at));
}

// Each group's images are split into `parts`, which each have a total of their own. A share's
// scratch has `slots` of length `slot`: an image's grad, and then its lowered band.
template <typename T>
void correlate(long begin, long end, T* totals, T* scratch, const T* grad, const T* images,
               const long* sizes, const long* offsets, const long* reads, const long* writes,
               long shares, long parts, long slots, long slot) {
  constexpr int TAPS = VECTOR_REGISTERS / 8;
  const Lowering plan = *reinterpret_cast<const Lowering*>(sizes);
  const long blocks = (plan.outputs + SIDE - 1) / SIDE,
             depth = (plan.depth + SIDE - 1) / SIDE * SIDE;
  T *grads = scratch + begin * slots * slot, *lowered = grads + blocks * SIDE * plan.width;
  const long jobs = parts * plan.groups, items = plan.bands * plan.batch;
  long last_band = -1;
  for (long job = jobs * begin / shares; job < jobs * end / shares; ++job) {
    const long part = job / plan.groups, group = job % plan.groups,
               stop = items * (part + 1) / parts;
    T* total = totals + job * blocks * depth * SIDE;
    __builtin_memset(total, 0, blocks * depth * SIDE * sizeof(T));
    for (long item = items * part / parts, count; item < stop; item += count) {
      const long band = item / plan.batch, first = item % plan.batch;
      count = smaller(smaller(stop - item, plan.batch - first), slots);
      if (band != last_band) __builtin_memset(grads, 0, slots * slot * sizeof(T));
      last_band = band;
      const Runs targets(writes, band);
      for (long each = 0; each < count; ++each) {
        const long image = (first + each) * plan.groups + group;
        copy_runs(grads + each * slot, plan.width, grad + image * plan.outputs * plan.target_pixels,
                  plan.target_pixels, plan.outputs, targets, plan.target_step, false);
        copy_runs(lowered + each * slot, plan.pitch,
                  images + image * plan.inputs * plan.source_pixels, plan.source_pixels,
                  plan.inputs, Runs(reads, band), plan.source_step, false);
      }
      for (long block = 0; block < blocks; ++block)
        for (long k = 0; k < depth; k += TAPS)
          correlate_tile<T, TAPS>(total + (block * depth + k) * SIDE,
                                  grads + block * SIDE * plan.width, plan.width, lowered,
                                  offsets + k, targets.extent(), count, slot);
    }
  }
}

// Adds up the totals of `correlate`, in the weight's layout. A task is a block of a group.
template <typename T>
void unpack_filters(long begin, long end, T* weight, const T* totals, const long* places,
                    long depth, long outputs, long groups, long parts) {
  const long blocks = (outputs + SIDE - 1) / SIDE,
             block_size = (depth + SIDE - 1) / SIDE * SIDE * SIDE;
  for (long task = begin; task < end; ++task) {
    const long channel = task % blocks * SIDE, count = smaller<long>(outputs - channel, SIDE);
    T* target = weight + (task / blocks * outputs + channel) * depth;
    for (long k = 0; k < depth; ++k) {
      T sums[SIDE] = {};
      for (long part = 0; part < parts; ++part)
#pragma omp simd
        for (int row = 0; row < SIDE; ++row)
          sums[row] += totals[(part * groups * blocks + task) * block_size + k * SIDE + row];
      for (long row = 0; row < count; ++row) target[row * depth + places[k]] = sums[row];
    }
  }
}
