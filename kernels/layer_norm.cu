// result = (input - mean) * rstd * weight + bias, per row, where rstd = 1 / sqrt(variance + eps).
// Unless `centered`, the mean is taken to be zero, which gives RMS normalization. weight and bias
// may be null. row_passes.cuh gives the launch shape. The input, the parameters and the result each
// have a type of their own, so that mixed precision needs no casts. LONG rows take two passes.
#include "moments.cuh"
#include "parameter_sums.cuh"

// The weight or the bias. A block that has only a segment of each row may have room to keep its
// part in shared memory from one row to the next, at `rows.stash`, in place `which`.
template <typename T, int WIDTH, bool LONG>
struct Affine {
  const T* __restrict__ values;
  int otherwise, which;

  template <typename Row>
  __device__ Pack<accumulator_t<T>, WIDTH> load(const Rows& rows, const Row& row, int at) const {
    if (!values) return make_pack<accumulator_t<T>, WIDTH>([&](int) { return otherwise; });
    if constexpr (Row::HAS_ENDS) {
      const int shift = row.column(at) & (WIDTH - 1);
      const long long column = row.column(at) - shift, columns = rows.columns;
      const auto from = [&](long long column) {
        return column < 0 || column >= columns ? Stored<T, WIDTH>{}
                                               : load_within<WIDTH>(values, column, 0LL, columns);
      };
      return widen_pack(spliced<T>(from(column), from(column + WIDTH), shift));
    }
    const auto read = [&] {
      if constexpr (Row::IS_SPLIT)
        return settled(row.split(at).load(values + row.column(at)));
      else
        return load_stored<WIDTH>(values + row.column(at));
    };
    if (!LONG || rows.stash < 0) return widen_pack(read());
    T* const kept = dynamic_shared<T>(rows.stash) + which * int(rows.segment) + at;
    if (row.index == this_row()) stored_at<WIDTH>(kept) = read();
    return widen_pack(load_stored<WIDTH>(kept));
  }
};

__device__ inline long long rows_per_turn() { return (long long)gridDim.x * blockDim.y; }

// IN_TURN the blocks along x share out the rows. All the teams of a block go round equally often.
template <bool IN_TURN, typename Visit>
__device__ void for_each_row(const Rows& rows, Visit visit) {
  if (!IN_TURN) return visit(this_row());
  for (long long row = this_row(); row - threadIdx.y < rows.count; row += rows_per_turn())
    visit(row);
}

// The sums of x - pivot and of its square. Those of x itself would cancel when the mean is large,
// so each thread takes its first element as its pivot, and merging moves all to the mean.
template <typename Real>
struct Deviations {
  Real count = 0, pivot = 0, sum = 0, squares = 0;

  template <int WIDTH, typename Holds>
  __device__ void absorb(const Pack<Real, WIDTH>& x, bool centered, Holds holds) {
#pragma unroll
    for (int lane = WIDTH - 1; lane >= 0; --lane)
      if (centered && count == 0 && holds(lane)) pivot = x[lane];
    int held = 0;
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) {
      const Real deviation = holds(lane) ? x[lane] - pivot : 0;
      held += holds(lane), sum += deviation, squares += deviation * deviation;
    }
    count += held;
    if (!centered) sum = 0;
  }

  __device__ void merge() {
    const auto totals = row_sum(Pack<Real, 2>{count, count * pivot + sum});
    const Real rough = totals[1] / totals[0], shift = pivot - rough, moved = sum + count * shift;
    // In a row that is nearly constant, rstd would magnify the rounding error of that mean.
    const auto rest = row_sum(Pack<Real, 2>{moved, squares + shift * (sum + moved)});
    const auto total = Moments<Real>::around(rough, totals[0], rest[0], rest[1]);
    count = total.count, pivot = total.mean, sum = 0, squares = total.squares;
  }
};

// Unless Addend is void, what is normalized is input + addend, which is also written to `total`.
// Both must then be contiguous, in whole packs.
template <typename T, typename Parameter, typename Result, typename Addend, int WIDTH, int HELD,
          int FIT, bool LONG>
__global__ void __launch_bounds__(512, (FIT == WHOLE && !is_same<Addend, double>) ||
                                               (FIT == SPLIT && !LONG && is_same<Addend, void>)
                                           ? ANY_BLOCKS
                                           : 1)
    layer_norm_forward(Result* __restrict__ result, accumulator_t<T>* __restrict__ means,
                       accumulator_t<T>* __restrict__ rstds, const T* __restrict__ input,
                       const Parameter* __restrict__ weight, const Parameter* __restrict__ bias,
                       accumulator_t<T> eps, bool centered, Starts starts, void* summaries,
                       Rows rows, T* __restrict__ total, const Addend* __restrict__ addend) {
  using Real = accumulator_t<T>;
  constexpr bool ADDS = !is_same<Addend, void>;
  const Affine<Parameter, WIDTH, LONG> weights{weight, 1, 0}, biases{bias, 0, 1};
  for_each_row<LONG>(rows, [&](long long index) {
    Row<Stored<T, WIDTH>, WIDTH, HELD, FIT> row(rows, index);
    const T* const given = row.in(input, starts);
    const auto read = [&](int at) {
      if constexpr (ADDS) {
        auto loaded = pair(row.load(given, at), row.load(addend + (given - input), at));
        return Summands<T, WIDTH, decltype(loaded)>{loaded};
      } else {
        return row.load(given, at);
      }
    };
    if (LONG) row.prefetch(read), row.warm(given, starts, rows_per_turn());
    const auto moments = row.template summarize<Deviations<Real>>(
        summaries, read, [&](auto& moments, const auto& x, int at) {
          moments.absorb(widen_pack(x), centered, [&](int lane) { return row.holds(at + lane); });
        });
    if (rows.pass == SUMMARIZE) return;
    const Real mean = moments.pivot, rstd = 1 / sqrt(moments.squares / moments.count + eps);
    if (row.leads()) means[row.index] = mean, rstds[row.index] = rstd;
    row.map(read, [&](const auto& x, int at, int) {
      const auto w = weights.load(rows, row, at);
      const auto b = biases.load(rows, row, at);
      if (ADDS) row.store(total, at, [&](int lane) { return x[lane]; });
      row.store(result, at,
                [&](int lane) { return (widen(x[lane]) - mean) * rstd * w[lane] + b[lane]; });
    });
    row.flush(result);
  });
}

// grad_input = rstd * (g - mean(g) - n * mean(g * n)), where g = grad * weight and n is the
// normalized input. Unless `centered`, mean(g) is left out. Each result may be null.
//
// On the way each team adds up grad * n and grad, which make grad_weight and grad_bias, unless
// `slots` is zero. Given `partials`, of shape (gridDim.x, 2, columns rounded up to whole packs), a
// block leaves its share of those there, for parameter_totals.cu.
//
// If it ADDS, grad_input gets `addend` too, and is also written to `narrowed` unless that is null.
// All must then be contiguous, in whole packs.
template <typename T, typename Parameter, typename Result, bool ADDS, int WIDTH, int HELD, int FIT,
          bool LONG>
__global__ void __launch_bounds__(512, WIDTH == 2 || FIT == ODD_TILED || sizeof(T) != sizeof(Result)
                                           ? 1
                                           : (WIDTH * HELD == 1 ? 2 : ANY_BLOCKS))
    layer_norm_backward(T* __restrict__ grad_input, Parameter* __restrict__ grad_weight,
                        Parameter* __restrict__ grad_bias, accumulator_t<T>* __restrict__ partials,
                        const Result* __restrict__ grad, const T* __restrict__ input,
                        const Parameter* __restrict__ weight,
                        const accumulator_t<T>* __restrict__ means,
                        const accumulator_t<T>* __restrict__ rstds, bool centered, int slots,
                        Starts grad_starts, Starts input_starts, void* summaries, Rows rows,
                        const T* __restrict__ addend, Result* __restrict__ narrowed) {
  using Real = accumulator_t<T>;
  using Item = Pair<Stored<Result, WIDTH>, Stored<T, WIDTH>>;
  using OwnRow = Row<Item, WIDTH, HELD, FIT>;
  if (rows.pass == SUMMARIZE) slots = 0;
  const ParameterSums<Real, WIDTH, OwnRow> shares(slots);
  const Affine<Parameter, WIDTH, LONG> weights{weight, 1, 0};
  for_each_row<true>(rows, [&](long long index) {
    OwnRow row(rows, index);
    const Real mean = row.exists ? means[row.index] : 0, rstd = row.exists ? rstds[row.index] : 0;
    const Pair<const Result*, const T*> given{row.in(grad, grad_starts),
                                              row.in(input, input_starts)};
    const auto read = [&](int at) {
      return pair(row.load(given.first, at), row.load(given.second, at));
    };
    const auto normalized = [&](const Item& item, int lane) {
      return (widen(item.second[lane]) - mean) * rstd;
    };
    if (LONG) row.prefetch(read);
    const auto sums = row.template summarize<Sums<Real, 2>>(
        summaries, read, [&](auto& sums, const Item& item, int at) {
          const auto w = weights.load(rows, row, at);
#pragma unroll
          for (int lane = 0; lane < WIDTH; ++lane) {
            if (!row.holds(at + lane)) continue;
            const Real g = widen(item.first[lane]) * w[lane];
            sums.values[0] += g, sums.values[1] += g * normalized(item, lane);
          }
        });
    row.warm(given.first, grad_starts, rows_per_turn());
    row.warm(given.second, input_starts, rows_per_turn());
    if (rows.pass == SUMMARIZE) return;
    const T* const added = addend + (given.second - input);
    if (ADDS) row.warm(added, input_starts, rows_per_turn());
    const Real shift = centered ? sums.values[0] / rows.columns : 0;
    const Real slope = sums.values[1] / rows.columns;
    // Other threads had these columns in the last row. A larger team has just met at a barrier.
    if (row.HAS_ENDS) __syncwarp();
    row.map(read, [&](const Item& item, int at, int slot) {
      const auto g = widen_pack(item.first);
      if (grad_input) {
        const auto w = weights.load(rows, row, at);
        const auto own = [&](int lane) {
          return rstd * (g[lane] * w[lane] - shift - normalized(item, lane) * slope);
        };
        if constexpr (ADDS) {
          const auto other = settled(row.load(added, at));
          const auto sum = make_pack<T, WIDTH>(
              [&](int lane) { return add_unfused(convert<T>(own(lane)), other[lane]); });
          row.store(grad_input, at, [&](int lane) { return sum[lane]; });
          if (narrowed) row.store(narrowed, at, [&](int lane) { return sum[lane]; });
        } else {
          row.store(grad_input, at, own);
        }
      }
      const auto terms = [&](int n) { return Pack<Real, 2>{g[n] * normalized(item, n), g[n]}; };
      if (slots) shares.add(row, at, slot, terms);
    });
    if (grad_input) row.flush(grad_input);
  });

  if (!slots) return;
  shares.finish();
  const long long padded = (rows.columns + WIDTH - 1) / WIDTH * WIDTH;
  for (int which = 0; which < 2; ++which) {
    Parameter* const totals = which ? grad_bias : grad_weight;
    if (!totals) continue;
    if (partials)
      shares.write(partials + (2LL * blockIdx.x + which) * padded, padded, which, rows);
    else
      shares.write(totals, rows.columns, which, rows);
  }
}
