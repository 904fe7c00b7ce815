// Writing to global memory that other threads write to as well.
#include "types.cuh"

constexpr bool ADDS_VECTORS =
    __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201;

// Each element is added atomically. Where it can be, four floats take one instruction.
template <typename Real, int WIDTH>
__device__ void add_atomically(Real* address, const Pack<Real, WIDTH>& terms) {
  if constexpr (ADDS_VECTORS && is_same<Real, float> && WIDTH == 4) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address), "f"(terms[0]),
                 "f"(terms[1]), "f"(terms[2]), "f"(terms[3]));
  } else {
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) atomicAdd(address + lane, terms[lane]);
  }
}

// Of several such stores to an element, any one is kept. With plain ones that would be a data race.
template <typename T>
__device__ void store_relaxed(T* address, const T& value) {
  unsigned long long words[2] = {};
  memcpy(words, &value, sizeof value);
  if constexpr (sizeof value == 16)
    asm volatile("st.relaxed.gpu.global.v2.b64 [%0], {%1, %2};" ::"l"(address), "l"(words[0]),
                 "l"(words[1]));
  else
    asm volatile("st.relaxed.gpu.global.b%2 [%0], %1;" ::"l"(address), "l"(words[0]),
                 "n"(8 * sizeof value));
}
