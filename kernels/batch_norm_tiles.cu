// Batch and group normalization of a channels-last input, with a contiguous result.
//
// The input is a matrix with a row for each pixel of each sample; for groups, each sample is a
// matrix of its own. A block has a few neighbouring channels, which are whole groups, one for each
// of its teams. The blocks along y take tiles of `length` rows in turn.
// The passes and the formulas are those of channel_norm.cu. In pass WHOLE a block has one tile.
//
// ODD channels are not aligned packs. Nor need the teams divide them: the last block of a matrix
// then starts early, and writes the same values as its neighbour for the channels that both have.
#include "channels_last.cuh"
#include "odd_runs.cuh"
#include "sets.cuh"

constexpr int SUMMARY_BYTES = 32;  // for each team, at the start of dynamic shared memory

struct Tiling {
  long long rows, channels, pixels, length, size;
  long long group;  // its channels; 0 for batch normalization
};

template <bool ODD>
struct Tiles : Tiling {
  __device__ unsigned strips() const { return (unsigned(channels) + blockDim.y - 1) / blockDim.y; }
  // This team's column, counted over all the matrices.
  __device__ unsigned column() const {
    if (!ODD) return blockIdx.x * blockDim.y + threadIdx.y;
    const unsigned first = min(blockIdx.x % strips() * blockDim.y, unsigned(channels) - blockDim.y);
    return blockIdx.x / strips() * unsigned(channels) + first + threadIdx.y;
  }
  __device__ unsigned channel() const { return column() % unsigned(channels); }
  __device__ unsigned set() const { return group ? column() / unsigned(group) : column(); }
  __device__ int place_in_set() const { return group ? threadIdx.y % unsigned(group) : 0; }
  __device__ bool leads_set() const {
    return threadIdx.x == 0 && blockIdx.y == 0 && place_in_set() == 0;
  }

  // The plane of a team in the first or the second staged array, which are skewed.
  template <typename T>
  __device__ T* plane(int which, int team = threadIdx.y) const {
    constexpr int WIDTH = 16 / sizeof(T);
    const int before = which * blockDim.y + team;
    return dynamic_shared<T>(blockDim.y * SUMMARY_BYTES) + before * int(length) +
           before / WIDTH * WIDTH;
  }

  // As of_set, for the set of this team's channel.
  template <typename Summary>
  __device__ Summary total(Summary own, void* partials, int pass) const {
    if (group && pass != APPLY) {
      Summary* const of_channel = dynamic_shared<Summary>() + threadIdx.y;
      own = own.of_team(blockDim.x);
      if (threadIdx.x == 0) *of_channel = own;
      __syncthreads();
      own = {};
#pragma unroll 1
      for (int place = threadIdx.x; place < int(group); place += blockDim.x)
        own.merge(Summary(of_channel[place - place_in_set()]));
    }
    // Blocks that have a set in common are not of one cluster, so each needs room of its own.
    const long long place = (blockIdx.x * blockDim.y + threadIdx.y) / max(unsigned(group), 1u);
    Summary* const slices = static_cast<Summary*>(partials) + place * gridDim.y;
    return of_set(own, slices, blockDim.x, threadIdx.x, pass, place_in_set() == 0);
  }

  // Fills the planes of an array from `count` rows, the first of which is at `corner`.
  template <typename T>
  __device__ void stage(int which, const T* array, long long corner, int count) const {
    const int teams = blockDim.y;
    if constexpr (!ODD) {
      stage_planes(plane<T>(which, 0), length, array + corner, channels, teams, count, true);
    } else {
      constexpr int WIDTH = 16 / sizeof(T);
      const int runs = teams == channels ? 1 : count;  // whole rows make one run
      const int run_length = teams == channels ? count * teams : teams;
      const auto scatter = [&](const auto& pack, int run, int at) {
        int row = run + unsigned(max(at, 0)) / teams, team = unsigned(max(at, 0)) % teams;
#pragma unroll
        for (int lane = 0; lane < WIDTH; ++lane) {
          if (unsigned(at + lane) >= run_length) continue;
          plane<T>(which, team)[row] = pack[lane];
          if (++team == teams) team = 0, ++row;
        }
      };
      for_each_touching(array, size, corner, channels, runs, run_length, scatter);
    }
  }

  // Stages each tile of `first`, and of `second` if given. Calls visit(read(offset, at), offset,
  // at) for this thread's packs, with their offsets in a contiguous array and in the plane. The
  // whole block must call this. With no `first`, it visits the one tile again.
  template <int WIDTH, typename T, typename Read, typename Visit>
  __device__ void for_each_pack(const T* first, const T* second, Read read, Visit visit) const {
    const long long matrix = column() / unsigned(channels);
    for (long long top = blockIdx.y * length; top < rows; top += gridDim.y * length) {
      const int count = min(length, rows - top);
      const long long corner = (matrix * rows + top) * channels + channel() - threadIdx.y;
      if (first) {
        __syncthreads();  // the last tile may still be in use
        stage(0, first, corner, count);
        if (second) stage(1, second, corner, count);
        __syncthreads();
      }
      const long long sample = top / pixels, start = (sample * channels + column()) * pixels;
      const unsigned before = top - sample * pixels;
      const auto offset = [&](int at) {
        const unsigned pixel = before + at, later = pixel / unsigned(pixels);
        return start + later * (channels - 1) * pixels + pixel;
      };
      for_each_loaded<4, true>(
          int(threadIdx.x * WIDTH), count, blockDim.x * WIDTH,
          [&](int at) { return read(offset(at), at); },
          [&](const auto& loaded, int at) { visit(loaded, offset(at), at); });
    }
  }
};

template <typename T, typename Parameter, int WIDTH, bool ODD>
__global__ void CLUSTERED __launch_bounds__(1024, 1)
    batch_norm_tiles_forward(T* __restrict__ result, accumulator_t<T>* means,
                             accumulator_t<T>* rstds, accumulator_t<T>* variances, void* partials,
                             const T* __restrict__ input, const Parameter* __restrict__ weight,
                             const Parameter* __restrict__ bias, Tiling tiling,
                             accumulator_t<T> eps, int pass) {
  using Real = accumulator_t<T>;
  const Tiles<ODD> tiles{tiling};
  const unsigned channel = tiles.channel(), set = tiles.set();
  const T *const plane = tiles.template plane<T>(0), *const nothing = nullptr;
  const auto read = [&](long long, int at) { return load_stored<WIDTH>(plane + at); };
  Moments<Real> moments{};
  if (pass == WHOLE || pass == MEASURE) {
    tiles.template for_each_pack<WIDTH>(
        input, nothing, read, [&](const auto& stored, long long, int) {
          const auto x = widen_pack(stored);
          Real sum = 0, squares = 0;
#pragma unroll
          for (int lane = 1; lane < WIDTH; ++lane)
            sum += x[lane] - x[0], squares += (x[lane] - x[0]) * (x[lane] - x[0]);
          moments.merge(Moments<Real>::around(x[0], WIDTH, sum, squares));
        });
  }
  Real mean, rstd;
  if (pass == FROZEN) {
    mean = means[set], rstd = rstds[set];
  } else {
    moments = tiles.total(moments, partials, pass);
    if (pass == MEASURE) return;
    mean = moments.mean, rstd = moments.rstd(eps);
    if (tiles.leads_set())
      means[set] = mean, rstds[set] = rstd, variances[set] = moments.unbiased_variance();
  }
  const Real scale = weight ? rstd * widen(weight[channel]) : rstd,
             shift = bias ? widen(bias[channel]) : 0;
  tiles.template for_each_pack<WIDTH>(
      pass == WHOLE ? nothing : input, nothing, read, [&](const auto& x, long long offset, int) {
        const auto normalize = [&](int lane) { return (widen(x[lane]) - mean) * scale + shift; };
        store_global(result + offset, make_pack<T, WIDTH>(normalize));
      });
}

// `grad` is laid out as the input if `grad_is_last`, and otherwise contiguous. For groups,
// grad_weight and grad_bias get a sum for each column and each block along y, laid out for
// parameter_totals.cu.
template <typename T, typename Parameter, int WIDTH, bool ODD>
__global__ void CLUSTERED __launch_bounds__(1024, 1)
    batch_norm_tiles_backward(T* __restrict__ grad_input, accumulator_t<T>* grad_weight,
                              accumulator_t<T>* grad_bias, void* partials,
                              const T* __restrict__ grad, const T* __restrict__ input,
                              const Parameter* __restrict__ weight,
                              const accumulator_t<T>* __restrict__ means,
                              const accumulator_t<T>* __restrict__ rstds, Tiling tiling,
                              bool grad_is_last, bool frozen, int pass) {
  using Real = accumulator_t<T>;
  const Tiles<ODD> tiles{tiling};
  const Real mean = means[tiles.set()], rstd = rstds[tiles.set()];
  const Real own_weight = weight ? widen(weight[tiles.channel()]) : 1;
  T *const plane = tiles.template plane<T>(0), *const grad_plane = tiles.template plane<T>(1);
  const auto for_each_pair = [&](bool is_staged, auto visit) {
    const T *first = is_staged ? nullptr : input, *second = grad_is_last ? grad : nullptr;
    const bool is_in_plane = grad_is_last || is_staged;
    tiles.template for_each_pack<WIDTH>(
        first, second,
        [&](long long offset, int at) {
          return load_stored<WIDTH>(is_in_plane ? grad_plane + at : grad + offset);
        },
        [&](const auto& g, long long offset, int at) {
          if (pass == WHOLE && !is_in_plane) stored_at<WIDTH>(grad_plane + at) = g;
          visit(offset, widen_pack(g), load_wide<WIDTH>(plane + at));
        });
  };
  Slopes<Real> sums{};
  if (pass != APPLY) {
    for_each_pair(false, [&](long long, const auto& g, const auto& x) {
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane) sums.merge({g[lane] * (x[lane] - mean), g[lane]});
    });
    if (tiles.group) {
      const auto own = sums.of_team(blockDim.x);
      const long long matrix = tiles.column() / unsigned(tiles.channels);
      const long long at = 2 * (matrix * gridDim.y + blockIdx.y) * tiles.channels + tiles.channel();
      if (threadIdx.x == 0) grad_weight[at] = own.along * rstd, grad_bias[at] = own.level;
      sums = {sums.along * own_weight, sums.level * own_weight};
    }
  }
  sums = tiles.total(sums, partials, pass);
  if (pass == MEASURE) return;
  if (!tiles.group && tiles.leads_set())
    grad_weight[tiles.set()] = sums.along * rstd, grad_bias[tiles.set()] = sums.level;
  // A batch's set has one weight, which is applied after the sums.
  const Real scale = rstd * own_weight;
  const Real share = tiles.group ? rstd / Real(tiles.rows * tiles.group) : scale / Real(tiles.rows);
  const Real along = sums.along * rstd * share * rstd, level = sums.level * share;
  for_each_pair(pass == WHOLE, [&](long long offset, const auto& g, const auto& x) {
    const auto slope = [&](int lane) {
      return g[lane] * scale - (frozen ? 0 : level + (x[lane] - mean) * along);
    };
    store_global(grad_input + offset, make_pack<T, WIDTH>(slope));
  });
}
