// The summary of a line of logits from which its cross-entropy follows: mass * log(sum) + below.
// Logits count by their distance from the largest, so an offset that they share costs no precision.
#include "row_passes.cuh"

template <typename Real>
struct Surprise : Exponentials<Real> {
  Real mass = 0, below = 0;  // the sums of share, and of share * (largest - logit)

  // Follows a rise of `largest`.
  __device__ void rise_from(Real old) { below += mass == 0 ? 0 : mass * (this->largest - old); }

  __device__ void rise_to(Real top) {
    const Real old = this->largest;
    this->sum *= this->term(old - top), this->largest = top;
    rise_from(old);
  }

  template <int WIDTH>
  __device__ void absorb(const Pack<Real, WIDTH>& x) {
    const Real old = this->largest;
    Exponentials<Real>::absorb(x);
    rise_from(old);
  }

  // A class that a label leaves out may be masked with minus infinity.
  template <bool LABEL>
  __device__ void count(Real x, Real probability, Real weight) {
    if (LABEL && probability == 0) return;
    mass += probability * weight, below += probability * weight * (this->largest - x);
  }

  __device__ void merge() {
    rise_to(row_combine(this->largest, [](Real a, Real b) { return fmax(a, b); }));
    const auto totals = row_sum(Pack<Real, 2>{mass, below});
    this->sum = row_sum(this->sum), mass = totals[0], below = totals[1];
  }
};

template <typename Real>
__device__ Pack<Real, 2> block_sum(Pack<Real, 2> value) {
  return team_combine(blockDim.x * blockDim.y, value, [](auto a, auto b) { return a + b; });
}

// A tally is a sum of losses, and how much those count in a mean. This stores that of a block's
// rows, whose leaders have one each. The whole block must call it.
template <typename Real>
__device__ void leave_tally(Real* tallies, Pack<Real, 2> tally) {
  if (blockDim.y > 1) tally = block_sum(tally);
  if (thread_in_block() == 0) store_pack(tallies + 2LL * blockIdx.x, tally);
}
