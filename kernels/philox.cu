// Philox4x64-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011), counted as
// NumPy counts it, so that a seed gives the same numbers on every device. The seed and the offset
// are read from device memory: a replayed graph draws new numbers.
#include "layout.cuh"

using Bits = unsigned long long;
enum Distribution { UNIFORM, NORMAL, BERNOULLI, INTEGER };

__device__ Pack<Bits, 4> philox(Bits seed, Bits counter) {
  constexpr Bits FIRST = 0xD2E7470EE14C6C93, SECOND = 0xCA5A826395121157;
  Pack<Bits, 4> x = {{counter, 0, 0, 0}};
  Bits key[2] = {seed, 0};
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    x = {{__umul64hi(SECOND, x[2]) ^ x[1] ^ key[0], SECOND * x[2],
          __umul64hi(FIRST, x[0]) ^ x[3] ^ key[1], FIRST * x[0]}};
    key[0] += 0x9E3779B97F4A7C15, key[1] += 0xBB67AE8584CAA73B;
  }
  return x;
}

// Number `word` of a block, in [0, 1): one of four doubles or of eight floats.
template <typename Real, int PRECISION>
__device__ Real uniform(const Pack<Bits, 4>& block, int word) {
  if constexpr (is_same<Real, double>)
    return (block[word] >> (64 - PRECISION)) * (1.0 / (1ULL << PRECISION));
  else
    return (unsigned(block[word / 2] >> word % 2 * 32) >> (32 - PRECISION)) *
           (1.0f / (1 << PRECISION));
}

template <typename T, typename Real, Distribution KIND, int PRECISION>
__device__ T sample(const Pack<Bits, 4>& block, int word, float p, Bits largest) {
  if constexpr (KIND == INTEGER)
    return largest == ~0ULL ? block[word] : block[word] % (largest + 1);
  else if constexpr (KIND == BERNOULLI)
    return uniform<Real, PRECISION>(block, word) < p;
  else if constexpr (KIND == UNIFORM)
    return convert<T>(uniform<Real, PRECISION>(block, word));
  else {  // the Box-Muller transform of neighbouring pairs
    constexpr int FULL = is_same<Real, double> ? 53 : 24;
    const Real radius = sqrt(-2 * log(1 - uniform<Real, FULL>(block, word & ~1)));
    Real sine, cosine;
    sincospi(2 * uniform<Real, FULL>(block, word | 1), &sine, &cosine);
    return convert<T>(radius * (word % 2 ? sine : cosine));
  }
}

// Calls visit(first, blocks, word) for runs of WIDTH elements, whose bits start at that word. Those
// of neighbouring threads lie side by side, so that accesses coalesce.
// A run is two Philox blocks, one, or half of one: then two threads compute a block each and swap
// halves. Runs may reach past `count`. Launch whole warps.
template <int WIDTH, typename Real, typename Visit>
__device__ void for_each_run(long long count, const long long* state, Visit visit) {
  constexpr int WORDS = 32 / sizeof(Real), BLOCKS = WIDTH > WORDS ? 2 : 1, SHARE = BLOCKS * WORDS;
  const Bits seed = state[0], offset = state[1];
  for_each_item((count + 32 * SHARE - 1) / (32 * SHARE) * 32, [&](long long item) {
    const int lane = threadIdx.x % 32, odd = lane % 2;
    const long long own = WIDTH >= WORDS ? item * BLOCKS : item - lane + odd * 16 + lane / 2;
    Pack<Bits, 4> blocks[BLOCKS];
#pragma unroll
    for (int k = 0; k < BLOCKS; ++k) blocks[k] = philox(seed, offset + own + k + 1);
    if constexpr (WIDTH >= WORDS) {
      visit(item * WIDTH, blocks, 0);
    } else {
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const Bits low = blocks[0][k], high = blocks[0][k + 2];
        const Bits received = __shfl_xor_sync(0xffffffff, odd ? low : high, 1);
        blocks[0][k] = odd ? received : low, blocks[0][k + 2] = odd ? high : received;
      }
      visit((item - lane) * WORDS + lane * WIDTH, blocks, 0);
      visit((item - lane) * WORDS + (32 + lane) * WIDTH, blocks, WIDTH);
    }
  });
}

template <typename T, typename Real, Distribution KIND, int PRECISION>
__global__ void philox_draw(T* __restrict__ out, long long count,
                            const long long* __restrict__ state, float p,
                            unsigned long long largest) {
  constexpr int WORDS = 32 / sizeof(Real), WIDTH = 16 / sizeof(T);
  for_each_run<WIDTH, Real>(count, state, [&](long long first, const auto* blocks, int word) {
    Pack<T, WIDTH> values;
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane, ++word)
      values[lane] =
          sample<T, Real, KIND, PRECISION>(blocks[word / WORDS], word % WORDS, p, largest);
    store_below(count, out, first, values);
  });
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
        kept[first + word] = uniform<float, 24>(block, word) < p;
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
