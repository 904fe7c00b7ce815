// Loads that take no registers, so that a thread can have any number of them in flight.
#include "types.cuh"

__device__ inline unsigned shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// Starts to copy the first `bytes` of 16, and fills the rest with zeros. Only for Ampere and later.
// What IS_REREAD by the block is kept in the first cache.
template <bool IS_REREAD>
__device__ __forceinline__ void start_chunk(unsigned to, const void* from, int bytes) {
  if constexpr (IS_REREAD)
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes));
  else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes));
}

// Starts to copy COUNT elements to shared memory; zeros, unless they are `present`.
template <int COUNT, typename T>
__device__ __forceinline__ void start_copy(T* to, const T* from, bool present = true) {
  [[maybe_unused]] constexpr int BYTES = COUNT * sizeof(T);
  if constexpr (!IS_AMPERE_OR_LATER)
    store_pack(to, present ? load_pack<COUNT>(from) : Pack<T, COUNT>{});
  else if constexpr (BYTES == 16)
    start_chunk<false>(shared_address(to), from, present ? 16 : 0);
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)),
                 "l"(from), "n"(BYTES), "r"(present ? BYTES : 0));
}

// A barrier, after which the block sees all the copies that it has started.
__device__ __forceinline__ void finish_copies() {
  if constexpr (IS_AMPERE_OR_LATER) asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

// A team of `threads` asks for `count` elements to be brought into the L2 cache.
template <typename T>
__device__ void warm_cache(const T* first, int count, int thread, int threads) {
  constexpr int SECTOR = 32 / sizeof(T);
#pragma unroll 1
  for (int at = thread * SECTOR; at < count; at += threads * SECTOR)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(first + at));
}
