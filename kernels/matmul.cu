// What matrix products need besides cuBLAS.
#include "matrix.cuh"

// out = alpha * left @ right + beta * out for integers, which cuBLAS lacks. `out` is a contiguous
// batch of (rows, columns) matrices with `count` elements in all; a thread computes one at a time.
template <typename T>
__global__ void integer_product(T* __restrict__ out, const T* __restrict__ left,
                                Strides left_strides, const T* __restrict__ right,
                                Strides right_strides, long long count, long long rows,
                                long long columns, long long depth, T alpha, T beta) {
  using Wrapping = unsigned long long;  // signed overflow is undefined
  for_each_item(count, [&](long long item) {
    const long long column = item % columns, row = item / columns % rows;
    const long long index = item / columns / rows;
    const Matrix a(left, left_strides, index), b(right, right_strides, index);
    Wrapping sum = 0;
    for (long long k = 0; k < depth; ++k) sum += Wrapping(a(row, k)) * b(k, column);
    out[item] = T(sum * alpha + (beta ? Wrapping(out[item]) * beta : 0));
  });
}

// The addresses that cuBLAS wants for batches that no single stride walks: three rows, one for each
// of the arrays at `a`, `b` and `c`. The strides of `batch` are in bytes.
template <int RANK>
__global__ void matrix_addresses(unsigned long long* __restrict__ table, long long a, long long b,
                                 long long c, Layout<RANK, 3> batch) {
  const long long count = batch.count();
  for_each_item(count, [&](long long item) {
    long long addresses[3] = {a, b, c};
    batch.advance(addresses, item);
#pragma unroll
    for (int array = 0; array < 3; ++array) table[array * count + item] = addresses[array];
  });
}
