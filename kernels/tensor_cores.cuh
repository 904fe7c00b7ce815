// The instructions of tensor cores, on fragments of 16 x 16 halves. Only for Ampere and later.
//
// Of each 16 x 8 piece of a product, a thread has two neighbouring columns in two rows that are
// eight apart.
#include "types.cuh"

using Fragment = Pack<unsigned, 4>;

// Each eight lanes give the shared addresses of the rows of one 8 x 8 quarter.
template <bool TRANSPOSE>
__device__ __forceinline__ Fragment load_fragment(unsigned address) {
  Fragment x;
  if constexpr (TRANSPOSE)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(address));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(address));
  return x;
}

// Adds a 16 x 16 product to the four columns at `upper` and at `lower`.
template <typename T>
__device__ __forceinline__ void add_product(float* upper, float* lower, const Fragment& a,
                                            const Fragment& b) {
#define MMA(TYPE)                                                              \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE                   \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
      : "+f"(upper[j]), "+f"(upper[j + 1]), "+f"(lower[j]), "+f"(lower[j + 1]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[j]), "r"(b[j + 1]))
#pragma unroll
  for (int j = 0; j < 4; j += 2) {
    if constexpr (is_same<T, float16>)
      MMA("f16");
    else
      MMA("bf16");
  }
#undef MMA
}
