// Reading and writing at places given by an array of indices.
//
// A layout holds the strides of three arrays: the packed side, the indices, and the indexed side
// without its indexed dimension, which has `size` elements that lie `stride` apart. Its
// items may be aligned packs of WIDTH elements, which share an index.
#include "atomics.cuh"
#include "fault.cuh"
#include "layout.cuh"
#include "stored.cuh"

template <typename T, typename Id, typename Index, int RANK, int WIDTH>
__global__ void gather(T* __restrict__ out, const Id* __restrict__ ids,
                       const T* __restrict__ source, Layout<RANK, 3> layout, long long size,
                       long long stride, Fault fault) {
  for_each_element<Index>(layout, [&](const Index* at) {
    const long long id = ids[at[1]];
    Stored<T, WIDTH> pack = {};
    if (fault.admits(id, size)) pack = load_stored<WIDTH>(source + at[2] + id * stride);
    stored_at<WIDTH>(out + at[0]) = pack;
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

enum Combine { STORE, SUM, PROD, AMAX, AMIN };

template <Combine HOW, typename T>
__device__ T combine(T old, T value) {
  if constexpr (HOW == STORE)
    return value;
  else if constexpr (HOW == SUM)
    return old + value;
  else if constexpr (HOW == PROD)
    return old * value;
  else  // NaN wins
    return value != value || (HOW == AMAX ? value > old : value < old) ? value : old;
}

// Retries until no other thread has changed the word in between.
template <Combine HOW, typename Word, typename T>
__device__ void atomic_combine(Word* address, T value) {
  static_assert(sizeof(Word) == sizeof(T));
  union {
    Word word;
    T number;
  } old, next;
  for (old.word = *static_cast<volatile Word*>(address);;) {
    next.number = combine<HOW>(old.number, value);
    const Word found = atomicCAS(address, old.word, next.word);
    if (found == old.word) return;
    old.word = found;
  }
}

// When an index repeats, any one of its values is stored, or all are combined in any order.
// Only what is stored or summed comes in packs.
template <typename T, typename Id, typename Index, int RANK, int WIDTH, Combine HOW, typename In>
__global__ void scatter(const In* __restrict__ values, const Id* __restrict__ ids, T* target,
                        Layout<RANK, 3> layout, long long size, long long stride, Fault fault) {
  for_each_element<Index>(layout, [&](const Index* at) {
    const long long id = ids[at[1]];
    if (!fault.admits(id, size)) return;
    T* const place = target + at[2] + id * stride;
    if constexpr (HOW == STORE)
      store_relaxed(&stored_at<WIDTH>(place), load_stored<WIDTH>(values + at[0]));
    else if constexpr (WIDTH > 1)
      add_atomically(place, load_wide<WIDTH>(values + at[0]));
    else if constexpr (HOW == SUM)
      atomic_add(place, convert<T>(values[at[0]]));
    else if constexpr (sizeof(T) == 4)
      atomic_combine<HOW>(reinterpret_cast<unsigned*>(place), convert<T>(values[at[0]]));
    else
      atomic_combine<HOW>(reinterpret_cast<unsigned long long*>(place), convert<T>(values[at[0]]));
  });
}

// The offset in the target of each place in `layout`, which has only the dimensions along which
// places can repeat; a bad index gives -1.
template <typename Id, typename Index, int RANK>
__global__ void scatter_offsets(long long* __restrict__ offsets, const Id* __restrict__ ids,
                                Layout<RANK, 3> layout, long long size, long long stride,
                                Fault fault) {
  for_each_element<Index>(layout, [&](const Index* at) {
    const long long id = ids[at[1]];
    offsets[at[0]] = fault.admits(id, size) ? at[2] + id * stride : -1;
  });
}

// A scatter without atomics. After a stable sort of those offsets, the thread at the first of
// several equal ones combines all their values, in the order in which the CPU would. `repeating`
// has the strides of the values; `distinct` has the other dimensions, with the strides of the
// values and of the target.
template <typename T, int RANK, Combine HOW>
__global__ void scatter_in_order(const T* __restrict__ values, T* __restrict__ target,
                                 const long long* __restrict__ offsets,
                                 const long long* __restrict__ order, Layout<RANK, 1> repeating,
                                 Layout<RANK, 2> distinct) {
  const long long places = repeating.count(), width = distinct.count();
  for_each_item(places * width, [&](long long item) {
    long long rank = item / width, at[2] = {};
    const long long offset = offsets[order[rank]];
    if (offset < 0 || (rank && offsets[order[rank - 1]] == offset)) return;
    distinct.advance(at, item - rank * width);
    accumulator_t<T> result = widen(target[offset + at[1]]);
    for (; rank < places && offsets[order[rank]] == offset; ++rank) {
      long long source[1] = {at[0]};
      repeating.advance(source, order[rank]);
      result = combine<HOW>(result, widen(values[source[0]]));
    }
    target[offset + at[1]] = convert<T>(result);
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

// Reports the fault if any element is false.
__global__ void assert_all(const bool* __restrict__ condition, long long count, Fault fault) {
  for_each_item(count, [&](long long item) {
    if (!condition[item]) fault.raise(item, count);
  });
}
