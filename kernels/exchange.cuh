// Aligned 16-byte accesses for threads whose own elements are fewer, or start elsewhere: the
// threads of a warp pass them on in registers. All 32, or the `members`, must make a call together.
#include "types.cuh"

template <typename To, typename From>
__device__ To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Among PIECES neighbouring threads, piece j of thread i changes places with piece i of thread j.
template <int PIECES>
__device__ Pack<unsigned, 4> transposed(Pack<unsigned, 4> words, unsigned members = 0xffffffff) {
  if constexpr (PIECES == 8) {  // half words, which travel two in a word
    const bool is_upper = threadIdx.x & 1;
#pragma unroll
    for (int word = 0; word < 4; word += 2) {
      const unsigned lows = __byte_perm(words[word], words[word + 1], 0x5410);
      const unsigned highs = __byte_perm(words[word], words[word + 1], 0x7632);
      const unsigned received = __shfl_xor_sync(members, is_upper ? lows : highs, 1);
      const unsigned low = is_upper ? received : lows, high = is_upper ? highs : received;
      words[word] = __byte_perm(low, high, 0x5410),
      words[word + 1] = __byte_perm(low, high, 0x7632);
    }
  }
#pragma unroll
  for (int bit = PIECES == 8 ? 2 : 1; bit < PIECES; bit *= 2) {
    const int gap = bit * 4 / PIECES;
    const bool is_upper = threadIdx.x & bit;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      if (word & gap) continue;
      const unsigned low = words[word], high = words[word | gap];
      const unsigned received = __shfl_xor_sync(members, is_upper ? low : high, bit);
      words[word] = is_upper ? received : low, words[word | gap] = is_upper ? high : received;
    }
  }
  return words;
}

// The pack that starts `skipped` elements of type T into `first`, and ends in `second`.
template <typename T, typename Packed>
__device__ Packed spliced(const Packed& first, const Packed& second, unsigned skipped) {
  constexpr int WORDS = sizeof first / 4;
  const unsigned bytes = skipped * sizeof(T);
  unsigned both[2 * WORDS];
  memcpy(both, &first, sizeof first), memcpy(both + WORDS, &second, sizeof second);
#pragma unroll
  for (int gap = 1; gap < WORDS; gap *= 2)  // registers cannot be indexed by a variable
#pragma unroll
    for (int word = 0; word + gap < 2 * WORDS; ++word)
      both[word] = bytes / 4 & gap ? both[word + gap] : both[word];
  Pack<unsigned, WORDS> words;
#pragma unroll
  for (int word = 0; word < WORDS; ++word)
    words[word] = __funnelshift_r(both[word], both[word + 1], bytes % 4 * 8);
  return same_bits<Packed>(words);
}

// Passes each word of `value` through shuffle(word).
template <typename Value, typename Shuffle>
__device__ Value shuffled(const Value& value, Shuffle shuffle) {
  constexpr int WORDS = (sizeof value + 3) / 4;
  Pack<unsigned, WORDS> words = {};
  memcpy(&words, &value, sizeof value);
#pragma unroll
  for (int word = 0; word < WORDS; ++word) words[word] = shuffle(words[word]);
  Value result;
  memcpy(&result, &words, sizeof result);
  return result;
}

template <typename Packed>
__device__ Packed from_next_thread(const Packed& pack, unsigned members = 0xffffffff) {
  return shuffled(pack, [&](unsigned word) { return __shfl_down_sync(members, word, 1); });
}
