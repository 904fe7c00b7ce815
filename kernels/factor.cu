// The narrow steps of triangular solves and of the LU and Cholesky factorizations. The host splits
// a large problem into these and cuBLAS products. All of them work in place, on batches.
#include "matrix.cuh"
#include "scalar.cuh"

constexpr int MAX_THREADS = 256;

template <typename T>
__device__ auto real_part(T value) {
  if constexpr (is_complex<T>)
    return value.real;
  else
    return value;
}

// The measure by which LAPACK chooses pivots.
template <typename T>
__device__ auto magnitude(T value) {
  if constexpr (is_complex<T>)
    return fabs(value.real) + fabs(value.imag);
  else
    return fabs(value);
}

// x = inverse(triangle) @ x, for triangles of `size` rows. A thread solves one column at a time.
template <typename T>
__global__ void substitute(T* solutions, Strides solution_strides, const T* triangles,
                           Strides triangle_strides, long long batch, int size, long long columns,
                           bool upper, bool unit_diagonal) {
  for_each_item(batch * columns, [&](long long item) {
    const long long column = item % columns;
    const Matrix x(solutions, solution_strides, item / columns);
    const Matrix a(triangles, triangle_strides, item / columns);
    for (int step = 0; step < size; ++step) {
      const int row = upper ? size - 1 - step : step;
      T rest = x(row, column);
      for (int k = upper ? row + 1 : 0; k < (upper ? size : row); ++k)
        rest = rest - a(row, k) * x(k, column);
      x(row, column) = unit_diagonal ? rest : rest / a(row, row);
    }
  });
}

// Replaces the upper triangle of a block on the diagonal, whose first row is `first`, by U with
// adjoint(U) @ U = block, and zeroes the lower. `info` gets the order of the first leading minor
// that is not positive. Launch one block per matrix, with at least one thread per column.
template <typename T>
__global__ void cholesky_block(T* blocks, Strides strides, int* info, int first, int size) {
  const Matrix a(blocks, strides, blockIdx.x);
  const int column = threadIdx.x;
  for (int k = 0; k < size; ++k) {
    const auto pivot = real_part(a(k, k));
    __syncthreads();
    if (column == 0 && !(pivot > 0) && !info[blockIdx.x]) info[blockIdx.x] = first + k + 1;
    if (column < size)
      a(k, column) = column < k    ? T(0)
                     : column == k ? T(sqrt(pivot))
                                   : a(k, column) / T(sqrt(pivot));
    __syncthreads();
    for (int row = k + 1; row <= column && column < size; ++row)
      a(row, column) = a(row, column) - scalar::conjugate(a(k, row)) * a(k, column);
    __syncthreads();
  }
}

template <typename T>
__device__ void exchange(T& a, T& b) {
  const T kept = a;
  a = b, b = kept;
}

// The row from k down with the largest element in column k; the first of them in a tie.
// A barrier: every thread must call it, and all get the result.
template <typename T>
__device__ int pivot_row(Matrix<T> a, int k, int size) {
  __shared__ int candidates[MAX_THREADS];
  const auto better = [&](int best, int row) {
    const auto old = magnitude(a(best, k)), other = magnitude(a(row, k));
    return other > old || (other == old && row < best) ? row : best;
  };
  int best = k;
  for (int row = k + threadIdx.x; row < size; row += blockDim.x) best = better(best, row);
  candidates[threadIdx.x] = best;
  __syncthreads();
  for (int half = blockDim.x / 2; half; half /= 2) {
    if (threadIdx.x < half)
      candidates[threadIdx.x] = best = better(best, candidates[threadIdx.x + half]);
    __syncthreads();
  }
  return candidates[0];
}

// Gaussian elimination with partial pivoting in the columns [first, last) of square matrices.
// Whole rows are exchanged; `orders` tracks where each came from, and `signs` the parity.
// Launch one block per matrix, of a power of two threads.
template <typename T>
__global__ void lu_panel(T* matrices, Strides strides, long long* orders, T* signs, int size,
                         int first, int last) {
  const Matrix a(matrices, strides, blockIdx.x);
  long long* order = orders + (long long)blockIdx.x * size;
  if (first == 0)
    for (int row = threadIdx.x; row < size; row += blockDim.x) order[row] = row;
  for (int k = first; k < last; ++k) {
    const int chosen = pivot_row(a, k, size);
    if (chosen != k) {
      for (int column = threadIdx.x; column < size; column += blockDim.x)
        exchange(a(k, column), a(chosen, column));
      if (threadIdx.x == 0)
        exchange(order[k], order[chosen]), signs[blockIdx.x] = -signs[blockIdx.x];
    }
    __syncthreads();
    const T pivot = a(k, k);
    for (int row = k + 1 + threadIdx.x; row < size && pivot != T(0); row += blockDim.x) {
      const T factor = a(row, k) = a(row, k) / pivot;
      for (int column = k + 1; column < last; ++column)
        a(row, column) = a(row, column) - factor * a(k, column);
    }
    __syncthreads();
  }
}
