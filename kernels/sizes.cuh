// Whether 0 <= at < size.
template <typename Index>
__device__ bool is_below(Index at, Index size) {
  return sizeof(Index) == 4 ? unsigned(at) < unsigned(size) : at >= 0 && at < size;
}

// A size that is divided by. In 32 bits that takes a multiplication, which the host has prepared.
template <typename Index>
struct Size {
  Index value, multiplier, shift;

  __device__ operator Index() const { return value; }
  // number / value, for a number that is not negative.
  __device__ Index into(Index number) const {
    if constexpr (sizeof(Index) == 4)
      return (__umulhi(number, multiplier) + unsigned(number)) >> shift;
    else
      return number / value;
  }
};
