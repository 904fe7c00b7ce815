// Means and variances from one reading of the data, without the cancellation of the textbook
// formula. Sums use no atomics, so runs repeat bit for bit.
#include "types.cuh"

// Adds up `value` over each aligned group of `lanes` threads, a power of two. The whole warp calls.
template <typename Real>
__device__ Real team_sum(Real value, int lanes = 32) {
  for (int distance = lanes / 2; distance; distance /= 2)
    value += __shfl_xor_sync(0xffffffff, value, distance);
  return value;
}

// Replaces both values by their sums over the block, which is made of whole warps.
template <typename Real>
__device__ void block_sums(Real& first, Real& second) {
  __shared__ Real of_warp[2][32];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x, lane = thread % 32;
  first = team_sum(first), second = team_sum(second);
  __syncthreads();  // an earlier call may still be reading
  if (lane == 0) of_warp[0][thread / 32] = first, of_warp[1][thread / 32] = second;
  __syncthreads();
  const bool present = lane < blockDim.x * blockDim.y / 32;
  first = team_sum(present ? of_warp[0][lane] : 0),
  second = team_sum(present ? of_warp[1][lane] : 0);
}

template <typename Real>
struct Moments {
  Real count, mean, squares;  // squares: the sum of squared deviations from the mean

  // From the sums of d and of d * d, where d is the distance from `origin`, one of the values.
  __device__ static Moments around(Real origin, Real count, Real sum, Real squares) {
    const Real offset = count > 0 ? sum / count : 0;
    return {count, origin + offset, squares - sum * offset};
  }

  __device__ void merge(const Moments& other) {
    if (other.count == 0) return;
    const Real distance = other.mean - mean, share = other.count / (count + other.count);
    squares += other.squares + distance * share * count * distance;
    mean += distance * share, count += other.count;
  }

  // The moments of the values of all threads of the block.
  __device__ Moments of_block() const {
    Real total = count, center = count * mean;
    block_sums(total, center);
    center /= total;
    const Real distance = mean - center;
    Real correction = count * distance, deviations = squares + correction * distance;
    block_sums(correction, deviations);
    return around(center, total, correction, deviations);
  }

  __device__ Real rstd(Real eps) const { return 1 / sqrt(squares / count + eps); }
  __device__ Real unbiased_variance() const { return squares / (count - 1); }
};
