// Batch normalization of short or odd planes, read once, in one launch.
//
// The contiguous array is seen as a matrix with a row per sample. A block takes a strip of it: a
// few whole channels, which together are whole packs. Each thread keeps to one pack of columns, and
// holds its rows in dynamic shared memory, where no other thread touches them. The blocks of a
// cluster share a strip, and have `depth` of its rows each.
#include "sets.cuh"
#include "stored.cuh"

constexpr int STRIP_THREADS = 256, STRIP_CHANNELS = 64;  // the most

struct Strips {
  long long rows, channels, pixels, channels_per_strip, depth;
};

template <typename Real, int WIDTH>
class Strip {
 public:
  using Reals = Pack<Real, WIDTH>;
  const int first_channel, channels, rows;

  __device__ explicit Strip(const Strips& all)
      : first_channel(blockIdx.x * all.channels_per_strip),
        channels(min(all.channels_per_strip, all.channels - first_channel)),
        rows(IN_CLUSTER ? min(all.depth, max(all.rows - blockIdx.y * all.depth, 0LL)) : all.rows),
        all(all),
        pixels(all.pixels),
        packs(channels * pixels / WIDTH),
        down(STRIP_THREADS / packs),
        column(threadIdx.x % packs * WIDTH) {}

  // Calls visit(offset in the array, slot in shared memory) for each pack of this thread.
  template <typename Visit>
  __device__ void for_each_pack(Visit visit) const {
#pragma unroll 4
    for (int row = first_row(); row < rows; row += down) visit(offset(row), slot(row));
  }

  // The same with visit(read(offset), slot), and several reads in flight.
  template <typename Read, typename Visit>
  __device__ void load_each(Read read, Visit visit) const {
    for_each_loaded(
        first_row(), rows, down, [&](int row) { return read(offset(row)); },
        [&](const auto& loaded, int row) { visit(loaded, slot(row)); });
  }

  // Adds up each channel's terms, for thread `channel` of the strip. A barrier.
  __device__ Real total(const Reals& terms) const {
    __shared__ Reals of_thread[STRIP_THREADS];
    __shared__ Real totals[STRIP_CHANNELS];
    of_thread[threadIdx.x] = terms;
    __syncthreads();
    for (int channel = threadIdx.x / WARP; channel < channels; channel += STRIP_THREADS / WARP) {
      Real sum = 0;
      for (int row = threadIdx.x % WARP / pixels, pixel = threadIdx.x % WARP % pixels;
           row < down;) {
        sum += reinterpret_cast<Real*>(of_thread)[(row * channels + channel) * pixels + pixel];
        row += WARP / pixels, pixel += WARP % pixels;  // a warp further, with no division
        if (pixel >= pixels) ++row, pixel -= pixels;
      }
      sum = team_combine(WARP, sum, [](Real a, Real b) { return a + b; });
      if (threadIdx.x % WARP == 0) totals[channel] = sum;
    }
    __syncthreads();
    return threadIdx.x < channels ? totals[threadIdx.x] : 0;
  }

  // For the thread of each channel, the Moments or Slopes of all its rows. A barrier.
  template <typename Summary>
  __device__ Summary of_cluster(const Summary& own, void* partials) const {
    if (!IN_CLUSTER) return own;
    Summary* const slices = static_cast<Summary*>(partials) + first_channel + threadIdx.x;
    if (threadIdx.x < channels) slices[blockIdx.y * all.channels] = own;
    cluster_barrier();
    Summary total{};
    if (threadIdx.x < channels)
      for (int slice = 0; slice < CLUSTER_BLOCKS; ++slice)
        total.merge(Summary(slices[slice * all.channels]));
    return total;
  }

  // Gives each of this thread's columns the value of its channel's thread. A barrier.
  __device__ Reals spread(Real value) const {
    __shared__ Real of_channel[STRIP_CHANNELS];
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x < channels) of_channel[threadIdx.x] = value;
    __syncthreads();
    return make_pack<Real, WIDTH>([&](int lane) { return of_channel[(column + lane) / pixels]; });
  }

  // For the thread of each channel, its element of `vector`.
  template <typename Element>
  __device__ Real own(const Element* vector, Real otherwise = 0) const {
    return vector && threadIdx.x < channels ? widen(vector[first_channel + threadIdx.x])
                                            : otherwise;
  }
  __device__ void set(Real* vector, Real value) const {
    if (threadIdx.x < channels && blockIdx.y == 0) vector[first_channel + threadIdx.x] = value;
  }

 private:
  const Strips& all;
  const int pixels, packs, down, column;

  __device__ int first_row() const {
    return threadIdx.x < down * packs ? threadIdx.x / packs : rows;
  }
  __device__ int slot(int row) const { return row * packs + column / WIDTH; }
  __device__ long long offset(int row) const {
    const long long top = IN_CLUSTER ? blockIdx.y * all.depth : 0;
    return ((top + row) * all.channels + first_channel) * pixels + column;
  }
};

template <typename T, typename Parameter>
__global__ void CLUSTERED __launch_bounds__(STRIP_THREADS)
    batch_norm_strips_forward(T* __restrict__ result, accumulator_t<T>* means,
                              accumulator_t<T>* rstds, accumulator_t<T>* variances, void* partials,
                              const T* __restrict__ input, const Parameter* weight,
                              const Parameter* bias, Strips all, accumulator_t<T> eps) {
  using Real = accumulator_t<T>;
  constexpr int WIDTH = 16 / sizeof(T);
  const Strip<Real, WIDTH> strip(all);
  const auto held = dynamic_shared<Stored<T, WIDTH>>();
  const Real count = strip.rows * all.pixels;
  Pack<Real, WIDTH> sums = {}, squares = {};
  strip.load_each([&](long long at) { return load_stored<WIDTH>(input + at); },
                  [&](const auto& x, int slot) { held[slot] = x, sums = sums + widen_pack(x); });
  const Real estimate = strip.total(sums) / count;
  const auto origin = strip.spread(estimate);
  sums = {};
  strip.for_each_pack([&](long long, int slot) {
    const auto x = held[slot];
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) {
      const Real distance = widen(x[lane]) - origin[lane];
      sums[lane] += distance, squares[lane] += distance * distance;
    }
  });
  const Real correction = strip.total(sums);
  const auto own = Moments<Real>::around(estimate, count, correction, strip.total(squares));
  const auto moments = strip.of_cluster(own, partials);
  const Real rstd = moments.rstd(eps);
  strip.set(means, moments.mean), strip.set(rstds, rstd);
  strip.set(variances, moments.unbiased_variance());
  const auto mean = strip.spread(moments.mean), shift = strip.spread(strip.own(bias));
  const auto scale = strip.spread(rstd * strip.own(weight, 1));
  strip.for_each_pack([&](long long at, int slot) {
    const auto x = held[slot];
    const auto normalize = [&](int n) { return (widen(x[n]) - mean[n]) * scale[n] + shift[n]; };
    store_global(result + at, make_pack<T, WIDTH>(normalize));
  });
}

// The formula is that of channel_norm_backward.
template <typename T, typename Parameter>
__global__ void CLUSTERED __launch_bounds__(STRIP_THREADS)
    batch_norm_strips_backward(T* __restrict__ grad_input, accumulator_t<T>* grad_weight,
                               accumulator_t<T>* grad_bias, void* partials,
                               const T* __restrict__ grad, const T* __restrict__ input,
                               const Parameter* weight, const accumulator_t<T>* means,
                               const accumulator_t<T>* rstds, Strips all, bool frozen) {
  using Real = accumulator_t<T>;
  constexpr int WIDTH = 16 / sizeof(T);
  using Item = Stored<T, WIDTH>;
  const Strip<Real, WIDTH> strip(all);
  Item *held_grad = dynamic_shared<Item>(),
       *held_input = held_grad + all.depth * all.channels_per_strip * all.pixels / WIDTH;
  const Real rstd = strip.own(rstds), factor = rstd * strip.own(weight, 1);
  const auto mean = strip.spread(strip.own(means));
  Pack<Real, WIDTH> sums = {}, products = {};
  const auto read = [&](long long at) {
    return pair(load_stored<WIDTH>(grad + at), load_stored<WIDTH>(input + at));
  };
  strip.load_each(read, [&](const auto& loaded, int slot) {
    const auto g = held_grad[slot] = loaded.first;
    const auto x = held_input[slot] = loaded.second;
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane)
      sums[lane] += widen(g[lane]),
          products[lane] += widen(g[lane]) * (widen(x[lane]) - mean[lane]);
  });
  const auto slopes =
      strip.of_cluster(Slopes<Real>{strip.total(products), strip.total(sums)}, partials);
  const Real sum = slopes.level, product = slopes.along * rstd;
  strip.set(grad_weight, product), strip.set(grad_bias, sum);
  const Real share = factor / Real(all.rows * all.pixels);
  const auto scale = strip.spread(factor), level = strip.spread(share * sum);
  const auto along = strip.spread(share * rstd * product);
  strip.for_each_pack([&](long long at, int slot) {
    const auto g = held_grad[slot], x = held_input[slot];
    const auto slope = [&](int n) {
      const Real through_statistics = frozen ? 0 : level[n] + (widen(x[n]) - mean[n]) * along[n];
      return widen(g[n]) * scale[n] - through_statistics;
    };
    store_global(grad_input + at, make_pack<T, WIDTH>(slope));
  });
}
