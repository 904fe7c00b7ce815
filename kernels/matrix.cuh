// One matrix of a batch that has any strides.
#include "layout.cuh"

struct Strides {  // in elements
  long long batch, row, column;
};

template <typename T>
struct Matrix {
  T* data;
  Strides strides;

  __device__ Matrix(T* batch, Strides strides, long long index)
      : data(batch + index * strides.batch), strides(strides) {}
  __device__ T& operator()(long long row, long long column) const {
    return data[row * strides.row + column * strides.column];
  }
};
