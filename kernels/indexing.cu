// Reading and writing at places given by an array of indices.
//
// A layout holds the strides of three arrays: the packed side, the indices, and the indexed side
// without its indexed dimension, which has `size` elements that lie `stride` apart.
#include "fault.cuh"
#include "layout.cuh"

template <typename T, typename Id, typename Index, int RANK>
__global__ void gather(T* __restrict__ out, const Id* __restrict__ ids,
                       const T* __restrict__ source, Layout<RANK, 3> layout, long long size,
                       long long stride, Fault fault) {
  for_each_element<Index>(layout, [&](const Index* at) {
    const long long id = ids[at[1]];
    out[at[0]] = fault.admits(id, size) ? source[at[2] + id * stride] : T{};
  });
}

template <typename T>
__device__ void atomic_add(T* address, T value) {
  if constexpr (is_complex<T>)
    atomicAdd(&address->real, value.real), atomicAdd(&address->imag, value.imag);
  else if constexpr (is_same<T, long long>)
    atomicAdd(reinterpret_cast<unsigned long long*>(address), value);
  else
    atomicAdd(address, value);
}

// When an index repeats, any one of its values is stored, or with ADD they are added in any order.
template <typename T, typename Id, typename Index, int RANK, bool ADD>
__global__ void scatter(const T* __restrict__ values, const Id* __restrict__ ids,
                        T* __restrict__ target, Layout<RANK, 3> layout, long long size,
                        long long stride, Fault fault) {
  for_each_element<Index>(layout, [&](const Index* at) {
    const long long id = ids[at[1]];
    if (!fault.admits(id, size)) return;
    if constexpr (ADD)
      atomic_add(target + at[2] + id * stride, values[at[0]]);
    else
      target[at[2] + id * stride] = values[at[0]];
  });
}

// Folds one of several index arrays into `offsets`, counting negative indices from the end.
// A bad index leaves -1, which gather and scatter then skip.
template <typename Id, typename Index, int RANK>
__global__ void fold_index(long long* __restrict__ offsets, const Id* __restrict__ ids,
                           Layout<RANK, 2> layout, long long size, long long stride, bool first,
                           Fault fault) {
  for_each_element<Index>(layout, [&](const Index* at) {
    const long long id = ids[at[1]], before = first ? 0 : offsets[at[0]];
    const bool valid = id >= -size && id < size;
    if (!valid) fault.raise(id, size);
    offsets[at[0]] = valid && before >= 0 ? before + (id < 0 ? id + size : id) * stride : -1;
  });
}
