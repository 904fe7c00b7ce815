// Means and variances from one reading of the data, without the cancellation of the textbook
// formula. Sums use no atomics, so runs repeat bit for bit.
#include "clusters.cuh"
#include "rows.cuh"

enum Pass { WHOLE, MEASURE, APPLY, FROZEN };  // those of channel_norm.cu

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
    const Real offset = count > 0 ? sum / count : 0, left = squares - sum * offset;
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

// What backward needs of a set: the sums of grad * (input - mean), and of grad.
template <typename Real>
struct alignas(2 * sizeof(Real)) Slopes {
  Real along, level;

  __device__ void merge(const Slopes& other) { along += other.along, level += other.level; }
  __device__ Slopes of_team(int team) const {
    Slopes sums = *this;
    team_sums(team, sums.along, sums.level);
    return sums;
  }
};

// The Moments or Slopes of a set, from what each `member` of a team found in each block along y.
// Those blocks pass theirs on in `slices`: from MEASURE to APPLY, or within a cluster. The whole
// block must call this, and must go no further in pass MEASURE. If several teams of a block have
// found the same, only one `reports` it.
template <typename Summary>
__device__ Summary of_set(Summary own, Summary* slices, int team, int member, int pass,
                          bool reports = true) {
  if (pass != APPLY) {
    own = own.of_team(team);
    if (pass == WHOLE && !IN_CLUSTER) return own;
    if (member == 0 && reports) slices[blockIdx.y] = own;
    if (pass == MEASURE) return own;
    cluster_barrier();
  }
  Summary total{};
  for (int slice = member; slice < gridDim.y; slice += team) total.merge(Summary(slices[slice]));
  return total.of_team(team);
}
