// Philox4x64-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011), counted as
// NumPy counts it, so that a seed gives the same numbers on every device. The seed and the offset
// are read from device memory: a replayed graph draws new numbers.
#include "layout.cuh"

using Bits = unsigned long long;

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

// With all the bits that a Real holds.
template <typename Real>
__device__ Real uniform(const Pack<Bits, 4>& block, int word) {
  return uniform<Real, is_same<Real, double> ? 53 : 24>(block, word);
}

// The Box-Muller transform of neighbouring pairs.
template <typename Real>
__device__ Real normal(const Pack<Bits, 4>& block, int word) {
  const Real radius = sqrt(-2 * log(1 - uniform<Real>(block, word & ~1)));
  Real sine, cosine;
  sincospi(2 * uniform<Real>(block, word | 1), &sine, &cosine);
  return radius * (word % 2 ? sine : cosine);
}

// Of rate 1, and never zero.
template <typename Real>
__device__ Real exponential(const Pack<Bits, 4>& block, int word) {
  constexpr Real LEAST = is_same<Real, double> ? 0x1p-53 : 0x1p-24;
  return -log1p(-max(uniform<Real>(block, word), LEAST));
}

// Calls visit(first, blocks, word) for runs of WIDTH elements, whose bits start at that word. Those
// of neighbouring threads lie side by side, so that accesses coalesce.
// A run is whole Philox blocks, or half of one: then two threads compute a block each and swap
// halves. Runs may reach past `count`. Launch whole warps.
template <int WIDTH, typename Real, typename Visit>
__device__ void for_each_run(long long count, const long long* state, Visit visit) {
  constexpr int WORDS = 32 / sizeof(Real), BLOCKS = (WIDTH + WORDS - 1) / WORDS,
                SHARE = BLOCKS * WORDS;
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
