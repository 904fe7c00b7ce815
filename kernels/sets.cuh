// Summaries of a set of elements that are normalized together, which several blocks may share.
#include "clusters.cuh"
#include "moments.cuh"

enum Pass { WHOLE, MEASURE, APPLY, FROZEN };  // those of channel_norm.cu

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
