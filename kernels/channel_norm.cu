// Batch and group normalization of (batch, channels, pixels) arrays. They are contiguous, but the
// samples of the input may lie apart.
//
// A *set* is the elements that share statistics: some planes of `pixels`, which are a channel of
// every sample or a group of one sample's channels. Planes are cut into pieces, and each row of the
// block (a team, at most a warp) takes a piece at a time. blockIdx.x is the set, and the blocks
// along y have a `share` of its pieces each.
//
// A set that fits in the shared memory of a block or a cluster is read once, in one launch: pass
// WHOLE. Each thread reads back only what it wrote there, so no barrier guards it. Otherwise there
// are two launches: MEASURE writes `partials`, and APPLY merges them. For pass FROZEN the
// statistics are given.
//
// RAGGED planes are not whole packs. Each is widened to the aligned packs that it touches, and the
// elements of its neighbours are left out.
//
// For a half input, the Result and its gradient may be float. Packs are then four elements, or
// SPLIT ones if each plane gives all the threads of a warp as many.
#include "sets.cuh"
#include "shifted.cuh"
#include "split.cuh"

constexpr int PACKS = 4;  // that a thread loads from a piece, all in flight together

template <typename Result, int WIDTH>
constexpr bool IS_SPLIT = sizeof(Result) * WIDTH > 16;

struct Sets {
  long long planes, pixels, pitch, cuts;  // in a set; in a plane, and a staged one; its pieces
  long long share, room;                  // of a block: pieces, and staged elements of each array
  long long size, channels, groups;       // of the array; groups is 0 for batch normalization
  long long gap;                          // between the input's samples; none if RAGGED
};

// A thread's part of a piece. A position `at` counts elements from its first pack.
template <int WIDTH, bool RAGGED, bool SPLIT>
struct Piece {
  long long start, size;  // position 0 in the array, and the array's end
  long long gaps;         // how much further on it is in the input
  int staged;             // position 0 in shared memory
  int begin, end;         // the positions that lie in the plane
  int channel;
  long long share;  // of the parameters' gradients: its sample's, for this cut of the planes
  bool exists;

  __device__ bool holds(int at) const { return !RAGGED || (at >= begin && at < end); }

  // Calls visit(pack, at) for each of this thread's packs.
  template <typename Visit>
  __device__ void for_each_pack(Visit visit) const {
#pragma unroll
    for (int pack = 0; pack < PACKS; ++pack)
      if (const int at = pack * blockDim.x * WIDTH; at < end) visit(pack, at);
  }

  template <typename T>
  __device__ Stored<T, WIDTH> load(const T* array, int at) const {
    if constexpr (RAGGED)
      return load_within<WIDTH>(array, start + at, 0LL, size);
    else if constexpr (SPLIT)
      return settled(Split::of_whole_warp().load(array + start + at));
    else
      return load_stored<WIDTH>(array + start + at);
  }

  template <typename T>
  __device__ Stored<T, WIDTH>& in(T* shared, int at) const {
    return stored_at<WIDTH>(shared + staged + at);
  }

  template <typename T, typename Value>
  __device__ void store(T* array, int at, Value value) const {
    const auto pack = make_pack<T, WIDTH>(value);
    if constexpr (SPLIT) return Split::of_whole_warp().store(array + start + at, pack);
    if (holds(at) && holds(at + WIDTH - 1)) return store_global(array + start + at, pack);
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane)
      if (holds(at + lane)) array[start + at + lane] = pack[lane];
  }
};

// All threads make the same number of visits. Some of the last are to pieces with no packs.
template <typename Result, int WIDTH, bool RAGGED, typename Visit>
__device__ void for_each_piece(const Sets& sets, Visit visit) {
  const unsigned cuts = sets.cuts, length = PACKS * blockDim.x * WIDTH, pitch = sets.pitch;
  const unsigned top = blockIdx.y * unsigned(sets.share);
  const unsigned bottom = min(top + unsigned(sets.share), unsigned(sets.planes) * cuts);
  const unsigned skipped = IN_CLUSTER ? top / cuts * pitch + top % cuts * length : 0;
  const unsigned first_channel = sets.groups ? blockIdx.x % unsigned(sets.groups) * sets.planes : 0;
  for (unsigned first = top; first < bottom; first += blockDim.y) {
    const unsigned number = min(first + threadIdx.y, bottom - 1), plane = number / cuts;
    const long long row =
        sets.groups ? blockIdx.x * sets.planes + plane : plane * sets.channels + blockIdx.x;
    const long long place = (long long)(number % cuts) * length + threadIdx.x * WIDTH;
    const long long pixel = place - (RAGGED ? row * sets.pixels & (WIDTH - 1) : 0);
    const bool exists = first + threadIdx.y < bottom;
    const int end = exists ? min(sets.pixels - pixel, (long long)length) : 0;
    const unsigned sample = sets.groups ? blockIdx.x / unsigned(sets.groups) : plane;
    visit(Piece<WIDTH, RAGGED, IS_SPLIT<Result, WIDTH>>{
        row * sets.pixels + pixel, sets.size, RAGGED ? 0 : sample * sets.gap,
        int(plane * pitch + unsigned(place) - skipped), int(max(-pixel, 0LL)), end,
        int(sets.groups ? first_channel + plane : blockIdx.x),
        (long long)sample * cuts + number % cuts, exists});
  }
}

// Given no count of blocks, the assembler spills to fit more.
template <typename T, typename Parameter, typename Result, int WIDTH, bool RAGGED>
__global__ void CLUSTERED __launch_bounds__(512, 2)
    channel_norm_forward(Result* __restrict__ result, accumulator_t<T>* means,
                         accumulator_t<T>* rstds, accumulator_t<T>* variances, void* partials,
                         const T* __restrict__ input, const Parameter* __restrict__ weight,
                         const Parameter* __restrict__ bias, Sets sets, accumulator_t<T> eps,
                         int pass) {
  using Real = accumulator_t<T>;
  const int thread = thread_in_block();
  T* const staged = dynamic_shared<T>();
  Moments<Real> moments{};
  if (pass == WHOLE || pass == MEASURE) {
    for_each_piece<Result, WIDTH, RAGGED>(sets, [&](const auto& piece) {
      Stored<T, WIDTH> x[PACKS] = {};
      piece.for_each_pack([&](int pack, int at) { x[pack] = piece.load(input + piece.gaps, at); });
      const Real origin = piece.holds(0) ? widen(x[0][0]) : widen(x[0][WIDTH - 1]);
      Real sum = 0, squares = 0;
      int count = 0;
      piece.for_each_pack([&](int pack, int at) {
        if (pass == WHOLE) piece.in(staged, at) = x[pack];
#pragma unroll
        for (int lane = 0; lane < WIDTH; ++lane) {
          if (!piece.holds(at + lane)) continue;
          const Real distance = widen(x[pack][lane]) - origin;
          ++count, sum += distance, squares += distance * distance;
        }
      });
      moments.merge(Moments<Real>::around(origin, count, sum, squares));
    });
  }

  Real mean, rstd;
  if (pass == FROZEN) {
    mean = means[blockIdx.x], rstd = rstds[blockIdx.x];
  } else {
    auto* slices = static_cast<Moments<Real>*>(partials) + (long long)blockIdx.x * gridDim.y;
    moments = of_set(moments, slices, blockDim.x * blockDim.y, thread, pass);
    if (pass == MEASURE) return;
    mean = moments.mean, rstd = moments.rstd(eps);
    if (thread == 0 && blockIdx.y == 0) {
      means[blockIdx.x] = mean, rstds[blockIdx.x] = rstd;
      variances[blockIdx.x] = moments.unbiased_variance();
    }
  }

  for_each_piece<Result, WIDTH, RAGGED>(sets, [&](const auto& piece) {
    Stored<T, WIDTH> x[PACKS];
    piece.for_each_pack([&](int pack, int at) {
      if (pass == WHOLE)
        x[pack] = piece.in(staged, at);
      else
        x[pack] = piece.load(input + piece.gaps, at);
    });
    const Real scale = weight ? rstd * widen(weight[piece.channel]) : rstd;
    const Real shift = bias ? widen(bias[piece.channel]) : 0;
    piece.for_each_pack([&](int pack, int at) {
      piece.store(result, at,
                  [&](int lane) { return (widen(x[pack][lane]) - mean) * scale + shift; });
    });
  });
}

// With unit = (input - mean) * rstd and g = grad * weight, and means taken over the set,
// grad_input = rstd * (g - mean(g) - unit * mean(g * unit)). If `frozen` it is rstd * g.
//
// grad_weight and grad_bias get the sums of grad * unit and of grad. For groups they get one for
// each piece, laid out for parameter_totals.cu.
template <typename T, typename Parameter, typename Result, int WIDTH, bool RAGGED>
__global__ void CLUSTERED
__launch_bounds__(512, sizeof(T) < 8 && !RAGGED && !IS_SPLIT<Result, WIDTH> ? 2 : 1)
    channel_norm_backward(T* __restrict__ grad_input, accumulator_t<T>* grad_weight,
                          accumulator_t<T>* grad_bias, void* partials,
                          const Result* __restrict__ grad, const T* __restrict__ input,
                          const Parameter* __restrict__ weight,
                          const accumulator_t<T>* __restrict__ means,
                          const accumulator_t<T>* __restrict__ rstds, Sets sets, bool frozen,
                          int pass) {
  using Real = accumulator_t<T>;
  if (IN_CLUSTER) pass = WHOLE;  // as it is anyway; the other passes would cost registers
  const int thread = thread_in_block();
  const Real mean = means[blockIdx.x], rstd = rstds[blockIdx.x];
  Result* const staged_grad = dynamic_shared<Result>();
  T* const staged_input = reinterpret_cast<T*>(staged_grad + int(sets.room));
  Slopes<Real> sums{};
  if (pass != APPLY) {
    for_each_piece<Result, WIDTH, RAGGED>(sets, [&](const auto& piece) {
      Stored<Result, WIDTH> g[PACKS];
      Stored<T, WIDTH> x[PACKS];
      piece.for_each_pack([&](int pack, int at) {
        g[pack] = piece.load(grad, at), x[pack] = piece.load(input + piece.gaps, at);
      });
      Real products = 0, sum = 0;
      piece.for_each_pack([&](int pack, int at) {
        if (pass == WHOLE)
          piece.in(staged_grad, at) = g[pack], piece.in(staged_input, at) = x[pack];
#pragma unroll
        for (int lane = 0; lane < WIDTH; ++lane) {
          if (!piece.holds(at + lane)) continue;
          products += widen(g[pack][lane]) * (widen(x[pack][lane]) - mean);
          sum += widen(g[pack][lane]);
        }
      });
      products *= rstd;
      // A batch's set has one weight, which is applied after the sums.
      const Real scale = sets.groups && weight ? widen(weight[piece.channel]) : 1;
      sums.merge({products * scale, sum * scale});
      if (!sets.groups) return;
      products = row_sum(products), sum = row_sum(sum);
      if (threadIdx.x == 0 && piece.exists) {
        const long long at = 2 * piece.share * sets.channels + piece.channel;
        grad_weight[at] = products, grad_bias[at] = sum;
      }
    });
  }
  auto* slices = static_cast<Slopes<Real>*>(partials) + (long long)blockIdx.x * gridDim.y;
  sums = of_set(sums, slices, blockDim.x * blockDim.y, thread, pass);
  if (pass == MEASURE) return;
  if (!sets.groups && thread == 0 && blockIdx.y == 0)
    grad_weight[blockIdx.x] = sums.along, grad_bias[blockIdx.x] = sums.level;

  const Real common = !sets.groups && weight ? widen(weight[blockIdx.x]) : 1;
  const Real share = common * rstd / Real(sets.planes * sets.pixels);
  const Real along = sums.along * (share * rstd), level = sums.level * share;
  for_each_piece<Result, WIDTH, RAGGED>(sets, [&](const auto& piece) {
    Stored<Result, WIDTH> g[PACKS];
    Stored<T, WIDTH> x[PACKS] = {};
    piece.for_each_pack([&](int pack, int at) {
      if (pass == WHOLE) {
        g[pack] = piece.in(staged_grad, at), x[pack] = piece.in(staged_input, at);
      } else {
        g[pack] = piece.load(grad, at);
        if (!frozen) x[pack] = piece.load(input + piece.gaps, at);
      }
    });
    const Real scale = weight ? rstd * widen(weight[piece.channel]) : rstd;
    piece.for_each_pack([&](int pack, int at) {
      piece.store(grad_input, at, [&](int lane) {
        const Real through_statistics = frozen ? 0 : level + (widen(x[pack][lane]) - mean) * along;
        return widen(g[pack][lane]) * scale - through_statistics;
      });
    });
  });
}
