// Passing runs of an array through shared memory. A block can then read and write them in any
// order, while global memory sees only coalesced 16-byte accesses, whatever the shape or alignment.
#include "async_copies.cuh"
#include "rows.cuh"

__device__ inline int misalignment(const void* address) { return (unsigned long long)address % 16; }

enum Direction { TO_SHARED, TO_GLOBAL };

// Both must be equally misaligned. There must be a thread for each element of a pack. A copy
// TO_SHARED is only started: finish_copies must follow.
template <Direction DIRECTION, typename T>
__device__ void copy_run(T* target, const T* source, int count, int thread, int threads) {
  constexpr int WIDTH = 16 / sizeof(T);
  const int head = min((16 - misalignment(source)) % 16 / int(sizeof(T)), count);
  const int tail = head + (count - head) / WIDTH * WIDTH;
  const int first = head + thread * WIDTH, step = threads * WIDTH;
  if constexpr (DIRECTION == TO_SHARED && IS_AMPERE_OR_LATER) {
#pragma unroll 2
    for (int at = first; at < tail; at += step) start_copy<WIDTH>(target + at, source + at);
  } else {
    for_each_loaded<DIRECTION == TO_SHARED ? 4 : 1>(
        first, tail, step, [&](int at) { return *reinterpret_cast<const uint4*>(source + at); },
        [&](uint4 pack, int at) {
          if (DIRECTION == TO_SHARED)
            *reinterpret_cast<uint4*>(target + at) = pack;
          else
            __stwb(reinterpret_cast<uint4*>(target + at), pack);  // as in store_global
        });
  }
  if (thread < head) target[thread] = source[thread];
  if (tail + thread < count) target[tail + thread] = source[tail + thread];
}

// Some elements of an array, indexed as in the array.
template <typename T, typename Index>
struct Run {
  T* data;
  Index first;
  __device__ T& operator[](Index index) const { return data[index - first]; }
};

// Hands out the dynamic shared memory. Each run takes its bytes and at most 32 more.
class Staging {
 public:
  __device__ explicit Staging(int used = 0) : used_(used) {}

  // Reads [first, end), or leaves it where it is if it exceeds `capacity`. finish_copies must
  // follow.
  template <typename T, typename Index>
  __device__ Run<const T, Index> read(const T* array, Index first, Index end, int capacity) {
    if (end - first > capacity) return {array, 0};
    return stage(array, first, end);
  }

  // The same, for a run that fits.
  template <typename T, typename Index>
  __device__ Run<const T, Index> stage(const T* array, Index first, Index end) {
    const auto run = reserve(const_cast<T*>(array), first, end);
    copy_run<TO_SHARED>(run.data, array + first, int(end - first), threadIdx.x, blockDim.x);
    return {run.data, first};
  }

  // As `read` and finish_copies, and then calls use(run). That is compiled once for each memory
  // space, since an address that may be in either takes twice the instructions.
  template <typename T, typename Index, typename Use>
  __device__ void use(const T* array, Index first, Index end, int capacity, Use use) {
    if (end - first > capacity) return finish_copies(), use(Run<const T, Index>{array, 0});
    const auto run = stage(array, first, end);
    finish_copies();
    use(run);
  }

  // Room for [first, end), at the same distance from a multiple of 16 bytes as in the array.
  template <typename T, typename Index>
  __device__ Run<T, Index> reserve(T* array, Index first, Index end) {
    const int start = used_ + misalignment(array + first);
    used_ = (start + int(end - first) * int(sizeof(T)) + 15) / 16 * 16;
    return {dynamic_shared<T>(start), first};
  }

  // Room for `count` elements of no array, aligned for any pack.
  template <typename T>
  __device__ T* scratch(int count) {
    used_ = (used_ + 31) / 32 * 32;
    return reserve(static_cast<T*>(nullptr), 0, count).data;
  }

  // Fills all that has been handed out with zeros. A barrier must follow.
  __device__ void clear() const {
    for (int at = threadIdx.x; at < used_ / 16; at += blockDim.x) dynamic_shared<uint4>()[at] = {};
  }

  // A barrier must come first.
  template <typename T, typename Index>
  __device__ static void write(T* array, const Run<T, Index>& run, Index end) {
    copy_run<TO_GLOBAL>(array + run.first, run.data, int(end - run.first), threadIdx.x, blockDim.x);
  }

 private:
  int used_;
};

// The items [first, end) that this block makes, `length` of them unless it is the last.
template <typename Index>
struct Tile {
  Index first, end;

  __device__ Tile(Index total, int length)
      : first(Index(blockIdx.x) * length), end(min(first + length, total)) {}

  template <int WIDTH = 1, typename Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll 1
    for (Index item = first + threadIdx.x * WIDTH; item < end; item += blockDim.x * WIDTH)
      visit(item);
  }
};
