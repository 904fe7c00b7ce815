// The gradient of the product of each row, or of each line down a middle dimension: `grad` times
// the product of the other elements. The headers give the launch shapes.
#include "lines.cuh"
#include "row_passes.cuh"

// A product from which any one factor can be taken out again. A plain one would be lost to a zero,
// an infinity, or the limits of its exponent. NaN counts as a zero and an infinity.
template <typename Real>
struct alignas(4 * sizeof(Real)) Factors {
  Real fraction = 1, exponent = 0;  // of the other factors, but with the signs of all
  Real zeros = 0, infinities = 0;

  // The product of two such fractions is still in range.
  __device__ static bool is_moderate(Real x) { return fabs(x) > 0x1p-60f && fabs(x) < 0x1p60f; }

  __device__ static Factors of(Real x) {
    if (is_moderate(x)) return {x};
    const bool is_zero = !(fabs(x) > 0), is_infinite = !(fabs(x) < infinity<Real>());
    int exponent;
    const Real fraction = frexp(is_zero || is_infinite ? copysign(Real(1), x) : x, &exponent);
    return {fraction, Real(exponent), Real(is_zero), Real(is_infinite)};
  }

  __device__ static Factors merged(const Factors& a, const Factors& b) {
    const Factors both = of(a.fraction * b.fraction);
    return {both.fraction, a.exponent + b.exponent + both.exponent, a.zeros + b.zeros,
            a.infinities + b.infinities};
  }
  __device__ void merge() { *this = row_combine(*this, merged); }

  __device__ void absorb(Real x) {
    if (is_moderate(fraction * x))
      fraction *= x;
    else
      *this = merged(*this, of(x));
  }

  __device__ Real without(Real x) const {
    if (exponent == 0 && zeros + infinities == 0) return fraction / x;
    constexpr Real OUT_OF_RANGE = 1 << 12;
    const Factors own = of(x);
    const Real ratio = fraction / own.fraction;
    const bool has_zero = zeros > own.zeros, has_infinity = infinities > own.infinities;
    if (has_zero || has_infinity)
      return ratio * (has_zero ? 0 : 1) * (has_infinity ? infinity<Real>() : 1);
    return ldexp(ratio, int(fmin(fmax(exponent - own.exponent, -OUT_OF_RANGE), OUT_OF_RANGE)));
  }
};

template <typename Real>
__device__ Factors<Real> from_lane(const Factors<Real>& given, int source) {
  return shuffled(given, [&](unsigned word) { return from_lane(word, source); });
}

template <typename T, int WIDTH, int HELD, int FIT>
__global__ void CLUSTERED __launch_bounds__(512)
    prod_rows_backward(T* __restrict__ grad_input, const T* __restrict__ input, Starts starts,
                       const T* __restrict__ grad, void* summaries, Rows rows) {
  using Product = Factors<accumulator_t<T>>;
  Row<Stored<T, WIDTH>, WIDTH, HELD, FIT> row(rows, this_row());
  input = row.in(input, starts);
  const auto read = [&](int at) { return row.load(input, at, 1); };
  const Product all =
      row.template summarize<Product>(summaries, read, [](Product& all, const auto& x, int) {
#pragma unroll
        for (int lane = 0; lane < WIDTH; ++lane) all.absorb(widen(x[lane]));
      });
  if (rows.pass == SUMMARIZE) return;
  const auto slope = widen(grad[row.nearest()]);
  row.map(read, [&](const auto& x, int at, int) {
    row.store(grad_input, at, [&](int lane) { return slope * all.without(widen(x[lane])); });
  });
  row.flush(grad_input);
}

template <typename T, int WIDTH, typename Real>
__device__ Pack<T, WIDTH> slopes(const Pack<Factors<Real>, WIDTH>& all,
                                 const Stored<T, WIDTH>& grad, const Stored<T, WIDTH>& x) {
  return make_pack<T, WIDTH>(
      [&](int lane) { return widen(grad[lane]) * all[lane].without(widen(x[lane])); });
}

template <typename T, int WIDTH, bool ODD>
__global__ void __launch_bounds__(MIDDLE_THREADS, 2)
    prod_lines_backward(T* __restrict__ grad_input, const T* __restrict__ input, long long count,
                        int length, long long inner, const T* __restrict__ grad) {
  using Product = Factors<accumulator_t<T>>;
  const KeptLines<Stored<T, WIDTH>, WIDTH, ODD> lines(count, length, inner);
  Pack<Product, WIDTH> all;
  lines.keep_each([&](int step) { return lines.load(input, step); },
                  [&](const auto& loaded, int step) {
                    const auto x = lines.own(loaded, step);
#pragma unroll
                    for (int lane = 0; lane < WIDTH; ++lane) all[lane].absorb(widen(x[lane]));
                    return x;
                  });
#pragma unroll  // one at a time, since the lines need the shared memory
  for (int lane = 0; lane < WIDTH; ++lane)
    all[lane] = column_combine<MIDDLE_THREADS>(all[lane], Product::merged);
  if (threadIdx.y >= lines.steps) return;
  const auto of_lines = lines.read_each(grad);
  lines.each(
      [&](const auto& x, int step) { lines.store(grad_input, step, slopes<T>(all, of_lines, x)); });
}

template <typename T, int WIDTH>
__global__ void __launch_bounds__(MIDDLE_THREADS)
    prod_long_backward(T* __restrict__ grad_input, const T* __restrict__ input, void* summaries,
                       long long count, long long length, long long inner, long long segment,
                       int pass, const T* __restrict__ grad) {
  using Product = Factors<accumulator_t<T>>;
  const LongLines<Product, WIDTH> lines(count, length, inner, segment);
  const auto read = [&](long long at) { return load_stored<WIDTH>(input + at); };
  const auto all = lines.summarize(
      summaries, pass, Product{}, read,
      [](const auto& x, int lane) { return Product::of(widen(x[lane])); }, Product::merged);
  if (pass == SUMMARIZE || lines.first >= count) return;
  const auto of_lines = load_stored<WIDTH>(grad + lines.first);
  lines.each(read, [&](const auto& x, long long at) {
    store_global(grad_input + at, slopes<T>(all, of_lines, x));
  });
}
