// result = input / max(norm, eps), where `norm` is the 2-norm of each row, or of each line down a
// middle dimension. The headers give the launch shapes.
#include "lines.cuh"
#include "row_passes.cuh"

// Division makes a row with one non-zero exactly one. Half types round that error away.
template <typename T, typename Real = accumulator_t<T>>
struct Length {
  Real value, inverse;
  bool is_clamped;

  Length() = default;
  __device__ Length(Real squares, Real eps) : value(sqrt(squares)), is_clamped(value < eps) {
    if (is_clamped) value = eps;
    inverse = 1 / value;
  }
  __device__ Real into(Real x) const { return is_half<T> ? x * inverse : x / value; }
  // Of the gradient along the result, given sum(grad * input).
  __device__ Real along(Real dot) const { return is_clamped ? 0 : dot / value; }
  __device__ Real slope(Real grad, Real x, Real along) const {
    return (grad - into(x) * along) * inverse;
  }
};

template <typename T, int WIDTH, int HELD, int FIT>
__global__ void CLUSTERED __launch_bounds__(512)
    unit_rows_forward(T* __restrict__ result, const T* __restrict__ input, Starts starts,
                      accumulator_t<T> eps, void* summaries, Rows rows) {
  Row<Stored<T, WIDTH>, WIDTH, HELD, FIT> row(rows, this_row());
  input = row.in(input, starts);
  const auto read = [&](int at) { return row.load(input, at); };
  const auto sums = row.template summarize<Sums<accumulator_t<T>, 1>>(
      summaries, read, [](auto& sums, const auto& x, int) {
#pragma unroll
        for (int lane = 0; lane < WIDTH; ++lane) sums.values[0] += widen(x[lane]) * widen(x[lane]);
      });
  if (rows.pass == SUMMARIZE) return;
  const Length<T> length(sums.values[0], eps);
  row.map(read, [&](const auto& x, int at, int) {
    row.store(result, at, [&](int lane) { return length.into(widen(x[lane])); });
  });
  row.flush(result);
}

// grad_input = (grad - result * sum(grad * result)) / norm, or grad / eps if that is larger.
template <typename T, int WIDTH, int HELD, int FIT>
__global__ void CLUSTERED __launch_bounds__(512)
    unit_rows_backward(T* __restrict__ grad_input, const T* __restrict__ grad,
                       const T* __restrict__ input, Starts grad_starts, Starts input_starts,
                       accumulator_t<T> eps, void* summaries, Rows rows) {
  using Item = Pair<Stored<T, WIDTH>, Stored<T, WIDTH>>;
  Row<Item, WIDTH, HELD, FIT> row(rows, this_row());
  grad = row.in(grad, grad_starts), input = row.in(input, input_starts);
  const auto read = [&](int at) { return pair(row.load(grad, at), row.load(input, at)); };
  const auto sums = row.template summarize<Sums<accumulator_t<T>, 2>>(
      summaries, read, [](auto& sums, const Item& item, int) {
#pragma unroll
        for (int lane = 0; lane < WIDTH; ++lane) {
          const auto x = widen(item.second[lane]);
          sums.values[0] += x * x, sums.values[1] += widen(item.first[lane]) * x;
        }
      });
  if (rows.pass == SUMMARIZE) return;
  const Length<T> length(sums.values[0], eps);
  const auto along = length.along(sums.values[1]);
  row.map(read, [&](const Item& item, int at, int) {
    row.store(grad_input, at, [&](int lane) {
      return length.slope(widen(item.first[lane]), widen(item.second[lane]), along);
    });
  });
  row.flush(grad_input);
}

template <typename T, int WIDTH, bool ODD>
__global__ void __launch_bounds__(MIDDLE_THREADS, ODD ? 2 : ANY_BLOCKS)
    unit_lines_forward(T* __restrict__ result, const T* __restrict__ input, long long count,
                       int length, long long inner, accumulator_t<T> eps) {
  const KeptLines<Stored<T, WIDTH>, WIDTH, ODD> lines(count, length, inner);
  Pack<accumulator_t<T>, WIDTH> squares = {};
  lines.keep_each([&](int step) { return lines.load(input, step); },
                  [&](const auto& loaded, int step) {
                    const auto x = lines.own(loaded, step);
#pragma unroll
                    for (int lane = 0; lane < WIDTH; ++lane)
                      squares[lane] += widen(x[lane]) * widen(x[lane]);
                    return x;
                  });
  squares = column_sum<MIDDLE_THREADS>(squares);
  Length<T> lengths[WIDTH];
#pragma unroll
  for (int lane = 0; lane < WIDTH; ++lane) lengths[lane] = {squares[lane], eps};
  lines.each([&](const auto& x, int step) {
    const auto unit = [&](int lane) { return lengths[lane].into(widen(x[lane])); };
    lines.store(result, step, make_pack<T, WIDTH>(unit));
  });
}

template <typename T, int WIDTH, bool ODD>
__global__ void __launch_bounds__(MIDDLE_THREADS, ODD ? 2 : ANY_BLOCKS)
    unit_lines_backward(T* __restrict__ grad_input, const T* __restrict__ grad,
                        const T* __restrict__ input, long long count, int length, long long inner,
                        accumulator_t<T> eps) {
  using Item = Pair<Stored<T, WIDTH>, Stored<T, WIDTH>>;
  const KeptLines<Item, WIDTH, ODD> lines(count, length, inner);
  Pack<accumulator_t<T>, WIDTH> squares = {}, dots = {};
  lines.keep_each([&](int step) { return pair(lines.load(grad, step), lines.load(input, step)); },
                  [&](const Item& loaded, int step) {
                    const Item item =
                        pair(lines.own(loaded.first, step), lines.own(loaded.second, step));
#pragma unroll
                    for (int lane = 0; lane < WIDTH; ++lane) {
                      const auto x = widen(item.second[lane]);
                      squares[lane] += x * x, dots[lane] += widen(item.first[lane]) * x;
                    }
                    return item;
                  });
  squares = column_sum<MIDDLE_THREADS>(squares), dots = column_sum<MIDDLE_THREADS>(dots);
  Length<T> lengths[WIDTH];
#pragma unroll
  for (int lane = 0; lane < WIDTH; ++lane)
    lengths[lane] = {squares[lane], eps}, dots[lane] = lengths[lane].along(dots[lane]);
  lines.each([&](const Item& item, int step) {
    const auto slope = [&](int lane) {
      return lengths[lane].slope(widen(item.first[lane]), widen(item.second[lane]), dots[lane]);
    };
    lines.store(grad_input, step, make_pack<T, WIDTH>(slope));
  });
}
