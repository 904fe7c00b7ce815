// Several independent loops in one launch. Each is a job, with a range of the grid's blocks.
#include "pointwise.cuh"

// First the number of jobs. Then for each the end of its blocks, and where its words start: its
// kind, which selects the code, and its arguments.
template <int WORDS>
struct Jobs {
  long long words[WORDS];

  // The words of the job that this block works on.
  __device__ const long long* find(Share& share) const {
    int low = 0, high = words[0] - 1;
    while (low < high) {
      const int middle = (low + high) / 2;
      const bool is_past = unsigned(words[1 + 2 * middle]) <= blockIdx.x;
      low = is_past ? middle + 1 : low;
      high = is_past ? high : middle;
    }
    const unsigned first = low ? words[2 * low - 1] : 0;
    share = {blockIdx.x - first, unsigned(words[1 + 2 * low]) - first};
    return words + words[2 + 2 * low];
  }
};

// A job's argument: a pointer, a long long, or a struct of those.
template <typename T>
__device__ const T& argument(const long long* word) {
  return *reinterpret_cast<const T*>(word);
}
