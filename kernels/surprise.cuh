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
