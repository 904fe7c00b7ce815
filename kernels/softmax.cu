// Softmax, or with LOG its logarithm. The result may be float where the input is a half type.
#include "lines.cuh"
#include "planes.cuh"
#include "row_passes.cuh"

// `normalizer` is log(sum) with LOG, and otherwise 1 / sum.
template <typename T, bool LOG, typename Real>
__device__ Real softmax_of(Real x, Real largest, Real normalizer) {
  return LOG ? x - largest - normalizer : exp_for<T>(x - largest) * normalizer;
}

// `sum` is that of grad with LOG, and otherwise that of grad * result.
template <typename T, bool LOG, typename Real>
__device__ Real softmax_slope(Real grad, Real result, Real sum) {
  return LOG ? grad - exp_for<T>(result) * sum : result * (grad - sum);
}

// Along each row. row_passes.cuh gives the launch shape.
template <typename T, typename Result, bool LOG, int WIDTH, int HELD, int FIT>
__global__ void CLUSTERED __launch_bounds__(1024, FIT == RAGGED ? 1 : ANY_BLOCKS)
    softmax_forward(Result* __restrict__ result, const T* __restrict__ input, Starts starts,
                    void* summaries, Rows rows) {
  Row<Stored<T, WIDTH>, WIDTH, HELD, FIT> row(rows, this_row());
  input = row.in(input, starts);
  const auto read = [&](int at) { return row.load(input, at, -infinity<float>()); };
  const auto terms = row.template summarize<Exponentials<accumulator_t<T>>>(
      summaries, read, [](auto& terms, const auto& x, int) { terms.absorb(widen_pack(x)); });
  if (rows.pass == SUMMARIZE) return;
  const auto normalizer = LOG ? log(terms.sum) : 1 / terms.sum;
  row.map(read, [&](const auto& x, int at, int) {
    row.store(result, at, [&](int lane) {
      return softmax_of<Result, LOG>(widen(x[lane]), terms.largest, normalizer);
    });
  });
  row.flush(result);
}

template <typename T, typename Result, bool LOG, int WIDTH, int HELD, int FIT>
__global__ void CLUSTERED __launch_bounds__(512)
    softmax_backward(T* __restrict__ grad_input, const Result* __restrict__ grad,
                     const Result* __restrict__ result, Starts grad_starts, Starts result_starts,
                     void* summaries, Rows rows) {
  using Item = Pair<Stored<Result, WIDTH>, Stored<Result, WIDTH>>;
  Row<Item, WIDTH, HELD, FIT> row(rows, this_row());
  grad = row.in(grad, grad_starts), result = row.in(result, result_starts);
  const auto read = [&](int at) { return pair(row.load(grad, at), row.load(result, at)); };
  const auto sums = row.template summarize<Sums<accumulator_t<T>, 1>>(
      summaries, read, [](auto& sums, const Item& item, int) {
#pragma unroll
        for (int lane = 0; lane < WIDTH; ++lane)
          sums.values[0] += widen(item.first[lane]) * (LOG ? 1 : widen(item.second[lane]));
      });
  if (rows.pass == SUMMARIZE) return;
  row.map(read, [&](const Item& item, int at, int) {
    row.store(grad_input, at, [&](int lane) {
      return softmax_slope<T, LOG>(widen(item.first[lane]), widen(item.second[lane]),
                                   sums.values[0]);
    });
  });
  row.flush(grad_input);
}

// Over the channels of small images. planes.cuh gives the launch shape.
template <typename T, typename Result, bool LOG>
__global__ void CLUSTERED __launch_bounds__(512, 2)
    softmax_planes_forward(Result* __restrict__ result, void* partials, const T* __restrict__ input,
                           Planes planes) {
  using Real = accumulator_t<T>;
  using Terms = Exponentials<Real>;
  using Two = Pack<Real, 2>;
  constexpr int WIDTH = 16 / sizeof(Result);
  const T* const tile = planes.stage(input);
  finish_copies();
  const int pixels = planes.pixels, size = planes.segment * pixels, threads = pixels * blockDim.y;
  Terms own;
  for (int at = thread_in_block(); at < size; at += threads)
    own.largest = fmax(own.largest, widen(tile[at]));
  for (int at = thread_in_block(); at < size; at += threads)
    own.sum += Terms::term(widen(tile[at]) - own.largest);
  const Two* const rows = planes.of_pixels(
      own, partials, [](Terms terms) { return Two{terms.largest, terms.sum}; },
      [](Two two) { return Terms{two[0], two[1]}; },
      [](Terms all) { return Two{all.largest, LOG ? log(all.sum) : 1 / all.sum}; });

  const Share share = planes.share<WIDTH>();
  if (!share.exists) return;
  result += planes.corner() + share.column;
#pragma unroll 1
  for (int pixel = share.top; pixel < pixels; pixel += share.step) {
    const Two row = rows[pixel];
    const auto normalize = [&](int lane) {
      const Real x = widen(tile[(share.column + lane) * pixels + pixel]);
      return softmax_of<Result, LOG>(x, row[0], row[1]);
    };
    store_global(result + pixel * planes.columns, make_pack<Result, WIDTH>(normalize));
  }
}

template <typename T, typename Result, bool LOG, int WIDTH, bool ODD>
__global__ void __launch_bounds__(MIDDLE_THREADS, ODD ? 2 : ANY_BLOCKS)
    softmax_middle_forward(Result* __restrict__ result, const T* __restrict__ input,
                           long long count, int length, long long inner) {
  using Real = accumulator_t<T>;
  using Reals = Pack<Real, WIDTH>;
  const KeptLines<Stored<T, WIDTH>, WIDTH, ODD> lines(count, length, inner);
  const auto larger = [](const Reals& a, const Reals& b) {
    return make_pack<Real, WIDTH>([&](int lane) { return fmax(a[lane], b[lane]); });
  };
  Reals largest = make_pack<Real, WIDTH>([](int) { return -infinity<Real>(); }), sums = {};
  lines.keep_each([&](int step) { return lines.load(input, step); },
                  [&](const auto& loaded, int step) {
                    const auto x = lines.own(loaded, step);
                    largest = larger(largest, widen_pack(x));
                    return x;
                  });
  largest = column_combine<MIDDLE_THREADS>(largest, larger);
  lines.each([&](const auto& x, int) {
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane)
      sums[lane] += exp_for<Result>(widen(x[lane]) - largest[lane]);
  });
  sums = column_sum<MIDDLE_THREADS>(sums);
  const auto normalizers =
      make_pack<Real, WIDTH>([&](int lane) { return LOG ? log(sums[lane]) : 1 / sums[lane]; });
  lines.each([&](const auto& x, int step) {
    const auto normalize = [&](int lane) {
      return softmax_of<Result, LOG>(widen(x[lane]), largest[lane], normalizers[lane]);
    };
    lines.store(result, step, make_pack<Result, WIDTH>(normalize));
  });
}

template <typename T, typename Result, bool LOG, int WIDTH, bool ODD>
__global__ void __launch_bounds__(MIDDLE_THREADS, ODD ? 2 : ANY_BLOCKS)
    softmax_middle_backward(T* __restrict__ grad_input, const Result* __restrict__ grad,
                            const Result* __restrict__ result, long long count, int length,
                            long long inner) {
  using Item = Pair<Stored<Result, WIDTH>, Stored<Result, WIDTH>>;
  const KeptLines<Item, WIDTH, ODD> lines(count, length, inner);
  Pack<accumulator_t<T>, WIDTH> sums = {};
  lines.keep_each([&](int step) { return pair(lines.load(grad, step), lines.load(result, step)); },
                  [&](const Item& loaded, int step) {
                    const Item item =
                        pair(lines.own(loaded.first, step), lines.own(loaded.second, step));
#pragma unroll
                    for (int lane = 0; lane < WIDTH; ++lane)
                      sums[lane] += widen(item.first[lane]) * (LOG ? 1 : widen(item.second[lane]));
                    return item;
                  });
  sums = column_sum<MIDDLE_THREADS>(sums);
  lines.each([&](const Item& item, int step) {
    const auto slope = [&](int lane) {
      return softmax_slope<T, LOG>(widen(item.first[lane]), widen(item.second[lane]), sums[lane]);
    };
    lines.store(grad_input, step, make_pack<T, WIDTH>(slope));
  });
}

template <typename T, typename Result, bool LOG, int WIDTH>
__global__ void __launch_bounds__(MIDDLE_THREADS)
    softmax_long_forward(Result* __restrict__ result, const T* __restrict__ input, void* summaries,
                         long long count, long long length, long long inner, long long segment,
                         int pass) {
  using Real = accumulator_t<T>;
  using Terms = Pair<Real, Real>;  // the largest element, and the sum of exp(x - largest)
  const LongLines<Terms, WIDTH> lines(count, length, inner, segment);
  const auto read = [&](long long at) { return load_stored<WIDTH>(input + at); };
  const auto terms = lines.summarize(
      summaries, pass, Terms{Exponentials<Real>().largest, 0}, read,
      // Infinity gives NaN, and minus infinity meets a finite `largest`.
      [](const auto& x, int lane) {
        return Terms{widen(x[lane]), widen(x[lane]) == infinity<Real>() ? not_a_number<Real>() : 1};
      },
      [](Terms a, Terms b) {
        const Real ratio = Exponentials<Real>::term(-fabs(a.first - b.first));
        return a.first < b.first ? Terms{b.first, a.second * ratio + b.second}
                                 : Terms{a.first, b.second * ratio + a.second};
      });
  if (pass == SUMMARIZE) return;
  const auto normalizers = make_pack<Real, WIDTH>(
      [&](int lane) { return LOG ? log(terms[lane].second) : 1 / terms[lane].second; });
  lines.each(read, [&](const auto& x, long long at) {
    store_global(result + at, make_pack<Result, WIDTH>([&](int lane) {
                   return softmax_of<Result, LOG>(widen(x[lane]), terms[lane].first,
                                                  normalizers[lane]);
                 }));
  });
}

template <typename T, typename Result, bool LOG, int WIDTH>
__global__ void __launch_bounds__(MIDDLE_THREADS)
    softmax_long_backward(T* __restrict__ grad_input, const Result* __restrict__ grad,
                          const Result* __restrict__ result, void* summaries, long long count,
                          long long length, long long inner, long long segment, int pass) {
  using Real = accumulator_t<T>;
  const LongLines<Real, WIDTH> lines(count, length, inner, segment);
  const auto read = [&](long long at) {
    return pair(load_stored<WIDTH>(grad + at), load_stored<WIDTH>(result + at));
  };
  const auto sums = lines.summarize(
      summaries, pass, Real(0), read,
      [](const auto& item, int lane) {
        return widen(item.first[lane]) * (LOG ? 1 : widen(item.second[lane]));
      },
      [](Real a, Real b) { return a + b; });
  if (pass == SUMMARIZE) return;
  lines.each(read, [&](const auto& item, long long at) {
    store_global(grad_input + at, make_pack<T, WIDTH>([&](int lane) {
                   return softmax_slope<T, LOG>(widen(item.first[lane]), widen(item.second[lane]),
                                                sums[lane]);
                 }));
  });
}
