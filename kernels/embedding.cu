// Looking up rows of a contiguous (entries, columns) table. rows.cuh gives the launch shape.
#include "fault.cuh"
#include "rows.cuh"

template <typename T, typename Id, int WIDTH>
__global__ void embedding_forward(T* __restrict__ result, const T* __restrict__ table,
                                  const Id* __restrict__ ids, long long rows, long long columns,
                                  long long entries, Fault fault) {
  const long long row = this_row();
  if (row >= rows) return;
  const long long id = ids[row];
  const bool valid = fault.admits(id, entries);
  for_each_column<WIDTH>(columns, [&](long long column) {
    store_pack(result + row * columns + column,
               valid ? load_pack<WIDTH>(table + id * columns + column) : Pack<T, WIDTH>{});
  });
}

// Adds each row of grad to its entry of grad_table, which starts as zeros. Atomics add in any
// order, so the last bits can differ between runs when an id repeats.
template <typename T, typename Id>
__global__ void embedding_backward(accumulator_t<T>* __restrict__ grad_table,
                                   const T* __restrict__ grad, const Id* __restrict__ ids,
                                   long long rows, long long columns, long long entries,
                                   long long padding_id) {
  const long long row = this_row();
  if (row >= rows) return;
  const long long id = ids[row];
  if (id == padding_id || id < 0 || id >= entries) return;  // forward has reported a bad one
  for_each_column<1>(columns, [&](long long column) {
    atomicAdd(grad_table + id * columns + column, widen(grad[row * columns + column]));
  });
}
