// result = input / max(norm, eps), where `norm` is the 2-norm of each row. row_passes.cuh gives the
// launch shape.
#include "row_passes.cuh"

// Division makes a row with one non-zero exactly one. Half types round that error away.
template <typename T, typename Real = accumulator_t<T>>
struct Length {
  Real value, inverse;
  bool is_clamped;

  __device__ Length(Real squares, Real eps) : value(sqrt(squares)), is_clamped(value < eps) {
    if (is_clamped) value = eps;
    inverse = 1 / value;
  }
  __device__ Real into(Real x) const { return is_half<T> ? x * inverse : x / value; }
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
  const auto along = length.is_clamped ? 0 : sums.values[1] / length.value;
  row.map(read, [&](const Item& item, int at, int) {
    row.store(grad_input, at, [&](int lane) {
      const auto unit = length.into(widen(item.second[lane]));
      return (widen(item.first[lane]) - unit * along) * length.inverse;
    });
  });
  row.flush(grad_input);
}
