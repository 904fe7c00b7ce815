// Means and variances from one reading of the data, without the cancellation of the textbook
// formula. Sums use no atomics, so runs repeat bit for bit.
#include "rows.cuh"

// Replaces both values by their sums over `team` consecutive threads.
template <typename Real>
__device__ void team_sums(int team, Real& first, Real& second) {
  const auto add = [](const Pack<Real, 2>& a, const Pack<Real, 2>& b) { return a + b; };
  const auto sums = team_combine(team, Pack<Real, 2>{{first, second}}, add);
  first = sums[0], second = sums[1];
}

template <typename Real>
struct alignas(4 * sizeof(Real)) Moments {
  Real count, mean, squares;  // squares: the sum of squared deviations from the mean

  // From the sums of d and of d * d, where d is the distance from `origin`, among the values.
  __device__ static Moments around(Real origin, Real count, Real sum, Real squares) {
    const Real offset = count > 0 ? sum / count : 0, left = fma(-sum, offset, squares);
    return {count, origin + offset, left < 0 ? 0 : left};  // equal values may round to below zero
  }

  __device__ void merge(const Moments& other) {
    if (other.count == 0) return;
    const Real distance = other.mean - mean, share = other.count / (count + other.count);
    squares += other.squares + distance * share * count * distance;
    mean += distance * share, count += other.count;
  }

  // The moments of the values of `team` consecutive threads.
  __device__ Moments of_team(int team) const {
    Real total = count, center = count * mean;
    team_sums(team, total, center);
    center /= total;
    const Real distance = mean - center;
    Real correction = count * distance, deviations = squares + correction * distance;
    team_sums(team, correction, deviations);
    return around(center, total, correction, deviations);
  }

  __device__ Real rstd(Real eps) const { return 1 / sqrt(squares / count + eps); }
  __device__ Real unbiased_variance() const { return squares / (count - 1); }
};
