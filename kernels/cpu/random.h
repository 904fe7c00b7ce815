// Philox4x64-10, with the numbers of _backends/cpu/random.py. A task is BLOCKS blocks of 32 bytes.
#pragma once
#include "math.h"

using Bits = unsigned long long;
constexpr long BLOCKS = 32;  // as in _compiler/cpu/forms/random.py

INLINE void philox(void* block, Bits seed, Bits counter) {
  Bits a = counter, b = 0, c = 0, d = 0, key[2] = {seed, 0};
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round) {
    const __uint128_t first = __uint128_t(a) * 0xD2E7470EE14C6C93;
    const __uint128_t second = __uint128_t(c) * 0xCA5A826395121157;
    a = Bits(second >> 64) ^ b ^ key[0], b = second;
    c = Bits(first >> 64) ^ d ^ key[1], d = first;
    key[0] += 0x9E3779B97F4A7C15, key[1] += 0xBB67AE8584CAA73B;
  }
  const Bits words[4] = {a, b, c, d};
#pragma GCC unroll 4
  for (int k = 0; k < 4; ++k) __builtin_memcpy(static_cast<char*>(block) + 8 * k, words + k, 8);
}

// Calls fill(out, words, length) for each task. `words` is whole blocks, so pairs are complete.
template <typename Word, typename T, typename Fill>
INLINE void for_each_batch(long begin, long end, T* out, const long long* state, long count,
                           Fill fill) {
  constexpr long PER_BLOCK = 32 / sizeof(Word), PER_TASK = BLOCKS * PER_BLOCK;
  const Bits seed = state[0], offset = state[1];
  Word words[PER_TASK];
  for (long task = begin; task < end; ++task) {
    const long length = smaller(PER_TASK, count - task * PER_TASK);
    for (long block = 0; block * PER_BLOCK < length; ++block)
      philox(words + block * PER_BLOCK, seed, offset + task * BLOCKS + block + 1);
    fill(out + task * PER_TASK, words, length);
  }
}

INLINE float unit_interval(unsigned word) { return int(word >> 8) * 0x1p-24f; }
INLINE double unit_interval(Bits word) { return (long long)(word >> 11) * 0x1p-53; }

template <typename T, typename Word>
void draw_uniform(long begin, long end, T* out, const long long* state, long count) {
  for_each_batch<Word>(begin, end, out, state, count, [](T* to, const Word* words, long length) {
#pragma omp simd
    for (long at = 0; at < length; ++at) to[at] = unit_interval(words[at]);
  });
}

// The Box-Muller transform of neighbouring pairs.
template <typename T, typename Word>
void draw_normal(long begin, long end, T* out, const long long* state, long count) {
  for_each_batch<Word>(begin, end, out, state, count, [](T* to, const Word* words, long length) {
    T values[BLOCKS * 8];
#pragma omp simd
    for (long pair = 0; pair < (length + 1) / 2; ++pair) {
      const T radius = sqrt(-2 * log(1 - unit_interval(words[2 * pair])));
      const T angle = T(6.283185307179586) * unit_interval(words[2 * pair + 1]);
      values[2 * pair] = radius * cos(angle), values[2 * pair + 1] = radius * sin(angle);
    }
    __builtin_memcpy(to, values, length * sizeof(T));
  });
}

// True where the top 24 bits of a word are below `limit`.
inline void draw_bernoulli(long begin, long end, unsigned char* out, const long long* state,
                           long count, int limit) {
  const auto fill = [limit](unsigned char* to, const unsigned* words, long length) {
#pragma omp simd
    for (long at = 0; at < length; ++at) to[at] = int(words[at] >> 8) < limit;
  };
  for_each_batch<unsigned>(begin, end, out, state, count, fill);
}

// A `range` of zero stands for 2^64.
inline void draw_integer(long begin, long end, Bits* out, const long long* state, long count,
                         long range) {
  const auto fill = [range](Bits* to, const Bits* words, long length) {
    for (long at = 0; at < length; ++at) to[at] = range ? words[at] % Bits(range) : words[at];
  };
  for_each_batch<Bits>(begin, end, out, state, count, fill);
}

inline void advance(long, long, Bits* state, long blocks) { state[1] += blocks; }
