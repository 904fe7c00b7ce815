// Batch and group normalization of contiguous (batch, channels, pixels) arrays.
//
// A *set* is the elements that share statistics: some planes of `pixels`, which are a channel of
// every sample or a group of one sample's channels. Planes are cut into pieces, and each row of the
// block (a team, at most a warp) takes a piece at a time. blockIdx.x is the set.
//
// A set that fits in shared memory is read once, in one launch: pass WHOLE. Each thread reads
// back only what it wrote there, so no barrier guards it. Otherwise the blocks along y share the
// set, and there are two launches: MEASURE writes `partials`, and APPLY merges them. For pass
// FROZEN the statistics are given.
#include "channels_last.cuh"
#include "moments.cuh"

constexpr int PACKS = 4;  // that a thread loads from a piece, all in flight together

struct Sets {
  long long planes, pixels, cuts;  // in a set; in a plane; pieces of a plane
  long long channels, groups;      // groups is 0 for batch normalization
  long long input_is_last;  // whether the input is channels-last: only for groups, and pass WHOLE
};

// Puts this block's group of a channels-last input where pass WHOLE keeps it. A barrier.
template <typename T>
__device__ void stage_group(T* staged, const T* input, const Sets& sets) {
  const unsigned sample = blockIdx.x / unsigned(sets.groups),
                 group = blockIdx.x % unsigned(sets.groups);
  const T* corner = input + sample * sets.pixels * sets.channels + group * sets.planes;
  stage_planes(staged, sets.pixels, corner, sets.channels, sets.planes, sets.pixels);
  __syncthreads();
}

template <int WIDTH>
struct Piece {
  long long start;  // of this thread's first pack, in the array
  int staged;       // and in shared memory
  int packs, number, channel;

  // Calls visit(pack, distance from the first) for each of this thread's packs.
  template <typename Visit>
  __device__ void for_each_pack(Visit visit) const {
#pragma unroll
    for (int pack = 0; pack < PACKS; ++pack)
      if (pack < packs) visit(pack, pack * int(blockDim.x) * WIDTH);
  }
};

// All threads make the same number of visits. Some of the last are to pieces with no packs.
template <int WIDTH, typename Visit>
__device__ void for_each_piece(const Sets& sets, Visit visit) {
  const unsigned cuts = sets.cuts, pieces = sets.planes * cuts, span = blockDim.x * WIDTH;
  const unsigned first_channel = sets.groups ? blockIdx.x % unsigned(sets.groups) * sets.planes : 0;
  for (unsigned first = blockIdx.y * blockDim.y; first < pieces; first += gridDim.y * blockDim.y) {
    const unsigned number = min(first + threadIdx.y, pieces - 1), plane = number / cuts;
    const long long pixel = (long long)(number % cuts) * PACKS * span + threadIdx.x * WIDTH;
    const long long row =
        sets.groups ? blockIdx.x * sets.planes + plane : plane * sets.channels + blockIdx.x;
    const int left = max(min(sets.pixels - pixel, (long long)PACKS * span), 0ll);
    const int packs = first + threadIdx.y < pieces ? (left + span - 1) / span : 0;
    visit(Piece<WIDTH>{row * sets.pixels + pixel, int(plane * sets.pixels + pixel), packs,
                       int(number), int(sets.groups ? first_channel + plane : blockIdx.x)});
  }
}

template <typename T, int WIDTH>
__global__ void __launch_bounds__(512)
    channel_norm_forward(T* __restrict__ result, accumulator_t<T>* means, accumulator_t<T>* rstds,
                         accumulator_t<T>* variances, accumulator_t<T>* partials,
                         const T* __restrict__ input, const accumulator_t<T>* __restrict__ weight,
                         const accumulator_t<T>* __restrict__ bias, Sets sets, accumulator_t<T> eps,
                         int pass) {
  using Real = accumulator_t<T>;
  const int thread = thread_in_block();
  auto* slices = reinterpret_cast<Pack<Real, 4>*>(partials) + (long long)blockIdx.x * gridDim.y;
  Moments<Real> moments{};
  if (sets.input_is_last) stage_group(dynamic_shared<T>(), input, sets);
  if (pass == WHOLE || pass == MEASURE) {
    for_each_piece<WIDTH>(sets, [&](const Piece<WIDTH>& piece) {
      Pack<T, WIDTH> x[PACKS] = {};
      piece.for_each_pack([&](int pack, int at) {
        if (sets.input_is_last)
          x[pack] = load_pack<WIDTH>(dynamic_shared<T>() + piece.staged + at);
        else
          x[pack] = load_pack<WIDTH>(input + piece.start + at);
      });
      const Real origin = widen(x[0][0]);
      Real sum = 0, squares = 0;
      piece.for_each_pack([&](int pack, int at) {
        if (pass == WHOLE) store_pack(dynamic_shared<T>() + piece.staged + at, x[pack]);
#pragma unroll
        for (int lane = 0; lane < WIDTH; ++lane) {
          const Real distance = widen(x[pack][lane]) - origin;
          sum += distance, squares += distance * distance;
        }
      });
      moments.merge(Moments<Real>::around(origin, piece.packs * WIDTH, sum, squares));
    });
  } else if (pass == APPLY) {
    for (int slice = thread; slice < gridDim.y; slice += blockDim.x * blockDim.y) {
      const auto part = slices[slice];
      moments.merge({part[0], part[1], part[2]});
    }
  }

  Real mean, rstd;
  if (pass == FROZEN) {
    mean = means[blockIdx.x], rstd = rstds[blockIdx.x];
  } else {
    moments = moments.of_block();
    if (pass == MEASURE) {
      if (thread == 0) slices[blockIdx.y] = {{moments.count, moments.mean, moments.squares}};
      return;
    }
    mean = moments.mean, rstd = moments.rstd(eps);
    if (thread == 0 && blockIdx.y == 0) {
      means[blockIdx.x] = mean, rstds[blockIdx.x] = rstd;
      variances[blockIdx.x] = moments.unbiased_variance();
    }
  }

  for_each_piece<WIDTH>(sets, [&](const Piece<WIDTH>& piece) {
    Pack<T, WIDTH> x[PACKS];
    piece.for_each_pack([&](int pack, int at) {
      if (pass == WHOLE)
        x[pack] = load_pack<WIDTH>(dynamic_shared<T>() + piece.staged + at);
      else
        x[pack] = load_pack<WIDTH>(input + piece.start + at);
    });
    const Real scale = weight ? rstd * weight[piece.channel] : rstd;
    const Real shift = bias ? bias[piece.channel] : 0;
    piece.for_each_pack([&](int pack, int at) {
      Pack<T, WIDTH> y;
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane)
        y[lane] = convert<T>((widen(x[pack][lane]) - mean) * scale + shift);
      store_global(result + piece.start + at, y);
    });
  });
}

// With unit = (input - mean) * rstd and g = grad * weight, and means taken over the set,
// grad_input = rstd * (g - mean(g) - unit * mean(g * unit)). If `frozen` it is rstd * g.
//
// grad_weight and grad_bias get the sums of grad * unit and of grad. For groups they get one for
// each piece, which a reduction must finish.
template <typename T, int WIDTH>
__global__ void __launch_bounds__(512)
    channel_norm_backward(T* __restrict__ grad_input, accumulator_t<T>* grad_weight,
                          accumulator_t<T>* grad_bias, accumulator_t<T>* partials,
                          const T* __restrict__ grad, const T* __restrict__ input,
                          const accumulator_t<T>* __restrict__ weight,
                          const accumulator_t<T>* __restrict__ means,
                          const accumulator_t<T>* __restrict__ rstds, Sets sets, bool frozen,
                          int pass) {
  using Real = accumulator_t<T>;
  const int thread = thread_in_block();
  const Real mean = means[blockIdx.x], rstd = rstds[blockIdx.x];
  auto* slices = reinterpret_cast<Pack<Real, 2>*>(partials) + (long long)blockIdx.x * gridDim.y;
  T *staged_grad = dynamic_shared<T>(),
    *staged_input = staged_grad + int(sets.planes * sets.pixels);
  Real along = 0, level = 0;
  if (sets.input_is_last) stage_group(staged_input, input, sets);
  if (pass == APPLY) {
    for (int slice = thread; slice < gridDim.y; slice += blockDim.x * blockDim.y) {
      const auto sums = slices[slice];
      along += sums[0], level += sums[1];
    }
  } else {
    for_each_piece<WIDTH>(sets, [&](const Piece<WIDTH>& piece) {
      Pack<T, WIDTH> g[PACKS], x[PACKS];
      piece.for_each_pack([&](int pack, int at) {
        g[pack] = load_pack<WIDTH>(grad + piece.start + at);
        if (sets.input_is_last)
          x[pack] = load_pack<WIDTH>(staged_input + piece.staged + at);
        else
          x[pack] = load_pack<WIDTH>(input + piece.start + at);
      });
      Real products = 0, sum = 0;
      piece.for_each_pack([&](int pack, int at) {
        if (pass == WHOLE) {
          store_pack(staged_grad + piece.staged + at, g[pack]);
          store_pack(staged_input + piece.staged + at, x[pack]);
        }
#pragma unroll
        for (int lane = 0; lane < WIDTH; ++lane) {
          products += widen(g[pack][lane]) * (widen(x[pack][lane]) - mean);
          sum += widen(g[pack][lane]);
        }
      });
      products *= rstd;
      // A batch's set has one weight, which is applied after the sums.
      const Real scale = sets.groups && weight ? weight[piece.channel] : 1;
      along += products * scale, level += sum * scale;
      if (!sets.groups) return;
      products = row_sum(products), sum = row_sum(sum);
      if (threadIdx.x == 0 && piece.packs) {
        const long long at = blockIdx.x * sets.planes * sets.cuts + piece.number;
        grad_weight[at] = products, grad_bias[at] = sum;
      }
    });
  }
  block_sums(along, level);
  if (pass == MEASURE) {
    if (thread == 0) slices[blockIdx.y] = {{along, level}};
    return;
  }
  if (!sets.groups && thread == 0 && blockIdx.y == 0)
    grad_weight[blockIdx.x] = along, grad_bias[blockIdx.x] = level;

  const Real common = !sets.groups && weight ? weight[blockIdx.x] : 1;
  const Real share = common * rstd / Real(sets.planes * sets.pixels);
  along *= share * rstd, level *= share;
  for_each_piece<WIDTH>(sets, [&](const Piece<WIDTH>& piece) {
    Pack<T, WIDTH> g[PACKS], x[PACKS] = {};
    piece.for_each_pack([&](int pack, int at) {
      if (pass == WHOLE) {
        g[pack] = load_pack<WIDTH>(staged_grad + piece.staged + at);
        x[pack] = load_pack<WIDTH>(staged_input + piece.staged + at);
      } else {
        g[pack] = load_pack<WIDTH>(grad + piece.start + at);
        if (!frozen) x[pack] = load_pack<WIDTH>(input + piece.start + at);
      }
    });
    const Real scale = weight ? rstd * weight[piece.channel] : rstd;
    piece.for_each_pack([&](int pack, int at) {
      Pack<T, WIDTH> y;
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane) {
        const Real through_statistics = frozen ? 0 : level + (widen(x[pack][lane]) - mean) * along;
        y[lane] = convert<T>(widen(g[pack][lane]) * scale - through_statistics);
      }
      store_global(grad_input + piece.start + at, y);
    });
  });
}
