// Pooling of contiguous planes, which are the tasks. The last dimension is a *row*, and the table
// `sources` gives for each row of windows where each of its rows of taps starts, or -1 in padding.
#pragma once
#include "lanes.h"

struct Pooling {
  long pixels, rows, tap_rows;                            // in a plane; of windows; in a window
  long input, output, kernel, stride, padding, dilation;  // along a row
  long first_whole, end_whole;  // the windows that do not meet its padding
};

template <int COUNT>
struct Count {
  static constexpr int value = COUNT;
};

// Calls visit(Count<n>, window, taps) for runs of n windows, which may overlap. `taps(see)` calls
// see(tap, values) for each tap in the image. A RUN of more than 1 needs a STRIDE of 1 or 2.
template <int RUN, int STRIDE, typename T, typename Visit>
INLINE void for_each_run(const T* plane, const Pooling& sizes, const long* sources, Visit visit) {
  for (long row = 0; row < sizes.rows; ++row, sources += sizes.tap_rows) {
    const auto run = [&](auto count, long column) __attribute__((always_inline)) {
      constexpr int COUNT = count.value;
      visit(count, row * sizes.output + column, [&](auto see) __attribute__((always_inline)) {
        for (long tap_row = 0; tap_row < sizes.tap_rows; ++tap_row) {
          if (sources[tap_row] < 0) continue;
          long at = column * sizes.stride - sizes.padding;
          for (long tap = 0; tap < sizes.kernel; ++tap, at += sizes.dilation) {
            if (COUNT == 1 && (at < 0 || at >= sizes.input)) continue;
            const T* first = plane + sources[tap_row] + at;
            auto values = load_lanes<COUNT>(first);
            if constexpr (COUNT > 1 && STRIDE == 2)
              values = every_other<0, 1>(values, load_lanes<COUNT>(first + COUNT - 1));
            see(tap_row * sizes.kernel + tap, values);
          }
        }
      });
    };
    for (long column = 0; column < sizes.output;) {
      if (RUN > 1 && column >= sizes.first_whole && column < sizes.end_whole) {
        column = smaller(column, sizes.end_whole - RUN);
        run(Count<RUN>{}, column);
        column += RUN;
      } else {
        run(Count<1>{}, column++);
      }
    }
  }
}

// The longest run that fits in a vector, of at most WANTED windows.
template <typename T, int WANTED>
constexpr int RUN_OF = WANTED < LANES<T> ? WANTED : LANES<T>;

// A tie goes to the first tap. NaN beats everything, an earlier NaN included.
template <typename T, int RUN, int STRIDE>
void max_pool(long begin, long end, T* result, unsigned char* winners, const T* input,
              const long* table, const long* sources) {
  const Pooling sizes = *reinterpret_cast<const Pooling*>(table);
  for (long plane = begin; plane < end; ++plane) {
    const long start = plane * sizes.rows * sizes.output;
    for_each_run<RUN_OF<T, RUN>, STRIDE>(
        input + plane * sizes.pixels, sizes, sources,
        [&](auto count, long window, auto taps) __attribute__((always_inline)) {
          Lanes<T, count.value> largest{};
          decltype(largest < largest) winner{};
          bool is_first = true;
          taps([&](int tap, auto values) __attribute__((always_inline)) {
            if (is_first) largest = values, winner += tap, is_first = false;
            const auto wins = (values > largest) | (values != values);
            largest = wins ? values : largest;
            winner = wins ? decltype(winner){} + tap : winner;
          });
          using Bytes = Lanes<unsigned char, count.value>;
          store_lanes(result + start + window, largest);
          store_lanes(winners + start + window, __builtin_convertvector(winner, Bytes));
        });
  }
}

// Tap t of window w is pixel starts[w] + offsets[t].
template <typename T>
void max_pool_backward(long begin, long end, T* grad_input, const T* grad,
                       const unsigned char* winners, const long* starts, const long* offsets,
                       long pixels, long windows) {
  for (long plane = begin; plane < end; ++plane) {
    T* target = grad_input + plane * pixels;
    __builtin_memset(target, 0, pixels * sizeof(T));
    for (long window = 0, at = plane * windows; window < windows; ++window, ++at)
      target[starts[window] + offsets[winners[at]]] += grad[at];
  }
}

template <typename T, int RUN, int STRIDE>
void avg_pool(long begin, long end, T* result, const T* input, const long* table,
              const long* sources, const long* areas) {
  const Pooling sizes = *reinterpret_cast<const Pooling*>(table);
  for (long plane = begin; plane < end; ++plane)
    for_each_run<RUN_OF<T, RUN>, STRIDE>(
        input + plane * sizes.pixels, sizes, sources,
        [&](auto count, long window, auto taps) __attribute__((always_inline)) {
          using Values = Lanes<T, count.value>;
          Values sum{}, area{};
          taps([&](long, Values values) __attribute__((always_inline)) { sum += values; });
          for (int lane = 0; lane < count.value; ++lane) area[lane] = areas[window + lane];
          store_lanes(result + plane * sizes.rows * sizes.output + window, sum / area);
        });
}

template <typename T>
void avg_pool_backward(long begin, long end, T* grad_input, const T* grad, const long* table,
                       const long* sources, const long* areas) {
  const Pooling sizes = *reinterpret_cast<const Pooling*>(table);
  for (long plane = begin; plane < end; ++plane) {
    T* target = grad_input + plane * sizes.pixels;
    __builtin_memset(target, 0, sizes.pixels * sizeof(T));
    for (long row = 0, window = 0; row < sizes.rows; ++row)
      for (long column = 0; column < sizes.output; ++column, ++window) {
        const T share = grad[plane * sizes.rows * sizes.output + window] / areas[window];
        const long start = column * sizes.stride - sizes.padding;
        const long first = larger(start, 0l), stop = smaller(start + sizes.kernel, sizes.input);
        for (long tap_row = 0; tap_row < sizes.tap_rows; ++tap_row)
          if (const long source = sources[row * sizes.tap_rows + tap_row]; source >= 0)
            for (long at = first; at < stop; ++at) target[source + at] += share;
      }
  }
}
