// Random draws. Each kernel reads the generator's state, and philox_advance then moves it on.
#include "fault.cuh"
#include "philox.cuh"

// See Law in _backends/cuda/random.py.
enum Distribution { UNIFORM, NORMAL, BERNOULLI, INTEGER, BETWEEN, SCALED_NORMAL, EXPONENTIAL };

// Real is float for draws of 32 bits each, and double for those of 64.
template <typename T, typename Real, Distribution KIND, int PRECISION>
__global__ void philox_draw(T* __restrict__ out, long long count,
                            const long long* __restrict__ state, Real scale, Real shift, Real top,
                            long long lowest, unsigned long long span) {
  const auto sample = [&](const Pack<Bits, 4>& block, int word) {
    if constexpr (KIND == INTEGER)
      return (long long)(lowest + (span == ~0ULL ? block[word] : block[word] % (span + 1)));
    else if constexpr (KIND == BERNOULLI)
      return uniform<Real>(block, word) < top;
    else if constexpr (KIND == UNIFORM)
      return uniform<Real, PRECISION>(block, word);
    else if constexpr (KIND == BETWEEN)
      return min(2 * add_unfused(uniform<Real>(block, word) * scale, shift), top);
    else if constexpr (KIND == NORMAL)
      return normal<Real>(block, word);
    else if constexpr (KIND == SCALED_NORMAL)
      return add_unfused(normal<Real>(block, word) * scale, shift);
    else
      return exponential<Real>(block, word) / scale;
  };
  constexpr int WORDS = 32 / sizeof(Real), WIDTH = 16 / sizeof(T);
  for_each_run<WIDTH, Real>(count, state, [&](long long first, const auto* blocks, int word) {
    Pack<T, WIDTH> values;
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane, ++word)
      values[lane] = convert<T>(sample(blocks[word / WORDS], word % WORDS));
    store_below(count, out, first, values);
  });
}

// out = result(given, block, word) for each element, with the draws of an accumulator_t<T>.
template <typename Out, typename T, typename Result>
__device__ void draw_for_each(Out* out, const T* given, long long count, const long long* state,
                              Result result) {
  constexpr int WORDS = 32 / sizeof(accumulator_t<T>), WIDTH = 16 / sizeof(Out);
  const auto visit = [&](long long first, const auto* blocks, int word) {
    const auto own = load_below<WIDTH>(count, given, first);
    Pack<Out, WIDTH> values;
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane, ++word)
      values[lane] = convert<Out>(result(widen(own[lane]), blocks[word / WORDS], word % WORDS));
    store_below(count, out, first, values);
  };
  for_each_run<WIDTH, accumulator_t<T>>(count, state, visit);
}

// One with each chance, and otherwise zero.
template <typename T>
__global__ void philox_flips(T* __restrict__ out, const T* __restrict__ chances, long long count,
                             const long long* __restrict__ state, Fault fault) {
  using Real = accumulator_t<T>;
  bool are_valid = true;
  draw_for_each(out, chances, count, state, [&](Real chance, const auto& block, int word) {
    are_valid &= chance >= 0 && chance <= 1;
    return uniform<Real>(block, word) < chance;
  });
  if (!are_valid) fault.raise(0, 0);
}

// The log of each weight over an exponential time.
template <typename T>
__global__ void philox_speeds(accumulator_t<T>* __restrict__ out, const T* __restrict__ weights,
                              long long count, const long long* __restrict__ state, Fault fault) {
  using Real = accumulator_t<T>;
  bool are_valid = true;
  draw_for_each(out, weights, count, state, [&](Real weight, const auto& block, int word) {
    are_valid &= weight >= 0 && weight < infinity<Real>();
    return add_unfused(log(weight), -log(exponential<Real>(block, word)));
  });
  if (!are_valid) fault.raise(0, 0);
}

// Draws the mask that philox_draw would, and applies it. T is at most 4 bytes; all are aligned.
// A thread draws and stores 16 neighbours of the mask. Its warp then shares them as bits, and takes
// the values in runs that coalesce. Launch whole warps.
template <typename T>
__global__ void philox_dropout(T* __restrict__ out, bool* __restrict__ mask,
                               const T* __restrict__ input, long long count,
                               const long long* __restrict__ state, float p, float scale) {
  constexpr int DRAWN = 16, WIDTH = 16 / sizeof(T), RUNS = DRAWN / WIDTH;
  const Bits seed = state[0], offset = state[1];
  for_each_item((count + 32 * DRAWN - 1) / (32 * DRAWN) * 32, [&](long long item) {
    const int lane = threadIdx.x % 32;
    const long long start = (item - lane) * DRAWN;
    const int left = min(count - start, 32LL * DRAWN);
    Pack<T, WIDTH> values[RUNS];
#pragma unroll
    for (int run = 0; run < RUNS; ++run)
      values[run] = load_below<WIDTH>(left, input + start, (run * 32 + lane) * WIDTH);
    Pack<bool, DRAWN> kept;
    unsigned drawn = 0;
#pragma unroll
    for (int first = 0; first < DRAWN; first += 8) {
      const auto block = philox(seed, offset + (item * DRAWN + first) / 8 + 1);
#pragma unroll
      for (int word = 0; word < 8; ++word) {
        kept[first + word] = uniform<float>(block, word) < p;
        drawn |= kept[first + word] << (first + word);
      }
    }
    store_below(left, mask + start, lane * DRAWN, kept);
#pragma unroll
    for (int run = 0; run < RUNS; ++run) {
      const unsigned first = (run * 32 + lane) * WIDTH;
      const unsigned bits = __shfl_sync(0xffffffff, drawn, first / DRAWN) >> first % DRAWN;
#pragma unroll
      for (int k = 0; k < WIDTH; ++k)
        values[run][k] = convert<T>(widen(values[run][k]) * (bits >> k & 1 ? 1.0f : 0.0f) * scale);
      store_below(left, out + start, first, values[run]);
    }
  });
}

// One thread. A launch of its own, since every block of philox_draw reads the old offset.
__global__ void philox_advance(long long* state, long long blocks) { state[1] += blocks; }
