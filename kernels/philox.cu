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
    const Real half_turns = 2 * uniform<Real, FULL>(block, word | 1);
    return convert<T>(radius * (word % 2 ? sinpi(half_turns) : cospi(half_turns)));
  }
}

// One item per Philox block.
template <typename T, typename Real, Distribution KIND, int PRECISION>
__global__ void philox_draw(T* __restrict__ out, long long count,
                            const long long* __restrict__ state, float p,
                            unsigned long long largest) {
  constexpr int WORDS = 32 / sizeof(Real);
  for_each_item((count + WORDS - 1) / WORDS, [&](long long item) {
    const auto block = philox(state[0], state[1] + item + 1);
    Pack<T, WORDS> values;
#pragma unroll
    for (int word = 0; word < WORDS; ++word)
      values[word] = sample<T, Real, KIND, PRECISION>(block, word, p, largest);
    if ((item + 1) * WORDS <= count) return store_pack(out + item * WORDS, values);
#pragma unroll
    for (int word = 0; word < WORDS; ++word)
      if (item * WORDS + word < count) out[item * WORDS + word] = values[word];
  });
}

// One thread. A launch of its own, since every block of philox_draw reads the old offset.
__global__ void philox_advance(long long* state, long long blocks) { state[1] += blocks; }
