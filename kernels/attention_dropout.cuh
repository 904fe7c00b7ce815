// Which attention weights dropout keeps. `_backends/cpu/attention.py` has the definition.
#include "types.cuh"

struct DropoutPattern {
  static constexpr unsigned GOLDEN = 0x9E3779B9;
  unsigned start, salt, row_step, threshold;

  __device__ DropoutPattern(long long seed, long long head, long long keys, long long threshold)
      : row_step(unsigned(keys) * GOLDEN), threshold(threshold) {
    unsigned long long word = seed + head * 0x9E3779B97F4A7C15ULL;
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9ULL;
    word = (word ^ word >> 27) * 0x94D049BB133111EBULL;
    word ^= word >> 31;
    start = word, salt = word >> 32;
  }

  __device__ bool keeps(unsigned query, unsigned key) const {
    unsigned x = start + query * row_step + key * GOLDEN;
    x = (x ^ x >> 16) * 0x21F0AAAD;
    return (x ^ x >> 15 ^ salt) * 0x735A2D97 >= threshold;
  }
};
