// Rows that are the pixels of small contiguous images, with a channels-last result.
//
// Neighbouring pixels need not make aligned packs, but neighbouring planes do. So a block keeps a
// `segment` of the planes of one sample in shared memory, as they lie, and the blocks along y are a
// cluster that has them all. blockIdx.x is the sample. To summarize, threadIdx.x is the pixel, and
// the threads along y take the columns in turn.
#include "clusters.cuh"
#include "staging.cuh"

constexpr int RUN = 4;  // packs that neighbouring threads write; more would read the same banks

// A thread's part in writing the result: one pack of columns, of each `step` pixels from `top`.
struct Share {
  int column, top, step;
  bool exists;
};

struct Planes {
  long long pixels, columns, segment;
  long long input, grad;  // where they are kept in dynamic shared memory, after four reals a thread

  __device__ long long first_row() const { return blockIdx.x * pixels; }
  __device__ long long first_column() const { return blockIdx.y * segment; }
  __device__ long long corner() const { return first_row() * columns + first_column(); }

  // finish_copies must follow.
  template <typename T>
  __device__ const T* stage(const T* images) const {
    T* const tile = dynamic_shared<T>(input);
    copy_run<TO_SHARED>(tile, images + first_row() * columns + first_column() * pixels,
                        segment * pixels, thread_in_block(), blockDim.x * blockDim.y);
    return tile;
  }

  // Merges the summaries of each pixel, and returns finish(total) of all the pixels, in shared
  // memory. Blocks pass on only the two numbers of `brief`, from which `full` makes a summary
  // again. The whole cluster must call this.
  template <typename Summary, typename Brief, typename Full, typename Finish>
  __device__ auto of_pixels(Summary own, void* partials, Brief brief, Full full,
                            Finish finish) const {
    Summary* const summaries = dynamic_shared<Summary>();
    summaries[thread_in_block()] = own;
    combine_teams(summaries, 1, [](Summary a, Summary b) { return a.merge(b), a; });
    own = summaries[threadIdx.x];
    auto* const slices =
        static_cast<decltype(brief(own))*>(partials) + first_row() * CLUSTER_BLOCKS + threadIdx.x;
    if (IN_CLUSTER && threadIdx.y == 0) slices[blockIdx.y * pixels] = brief(own);
    IN_CLUSTER ? cluster_barrier() : __syncthreads();
    auto* const finished = dynamic_shared<decltype(finish(own))>();
    if (threadIdx.y == 0) {
      if (IN_CLUSTER) own = full(slices[0]);
#pragma unroll
      for (int slice = 1; slice < CLUSTER_BLOCKS; ++slice) own.merge(full(slices[slice * pixels]));
      finished[threadIdx.x] = finish(own);
    }
    __syncthreads();
    return finished;
  }

  template <int WIDTH>
  __device__ Share share() const {
    const int runs = (int(segment) + RUN * WIDTH - 1) / (RUN * WIDTH), thread = thread_in_block();
    const int step = blockDim.x * blockDim.y / (runs * RUN);
    const int column = (thread / RUN / step * RUN + thread % RUN) * WIDTH;
    return {column, thread / RUN % step, step, column < segment};
  }
};
