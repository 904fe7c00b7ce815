// Looking up rows of a contiguous (entries, columns) table. rows.cuh gives the launch shape.
#include "atomics.cuh"
#include "fault.cuh"
#include "rows.cuh"

// It only copies, so `columns` counts Units: elements, or 16 bytes.
template <typename Unit, typename Id>
__global__ void embedding_forward(void* __restrict__ result, const void* __restrict__ table,
                                  const Id* __restrict__ ids, long long rows, long long columns,
                                  long long entries, Fault fault) {
  const long long row = this_row();
  if (row >= rows) return;
  const long long id = ids[row];
  Unit* __restrict__ to = static_cast<Unit*>(result) + row * columns;
  if (!fault.admits(id, entries))
    return for_each_column<1>(columns, [&](long long column) { to[column] = Unit{}; });
  const Unit* __restrict__ from = static_cast<const Unit*>(table) + id * columns;
#pragma unroll 4
  for (long long column = threadIdx.x; column < columns; column += blockDim.x)
    to[column] = from[column];
}

// Adds each row of grad to its entry of grad_table. Atomics add in any order, so the last bits can
// differ between runs when an id repeats.
template <typename T, typename Id, int WIDTH>
__global__ void embedding_backward(accumulator_t<T>* __restrict__ grad_table,
                                   const T* __restrict__ grad, const Id* __restrict__ ids,
                                   long long rows, long long columns, long long entries,
                                   long long padding_id) {
  const long long row = this_row();
  if (row >= rows) return;
  const long long id = ids[row];
  if (id == padding_id || id < 0 || id >= entries) return;  // forward has reported a bad one
  for_each_column<WIDTH>(columns, [&](long long column) {
    add_atomically(grad_table + id * columns + column,
                   load_wide<WIDTH>(grad + row * columns + column));
  });
}

// The same sums in a fixed order, with a team for each entry of grad_table. `order` lists the rows
// of grad by ascending id.
template <typename T, typename Id, int WIDTH>
__global__ void embedding_backward_in_order(T* __restrict__ grad_table, const T* __restrict__ grad,
                                            const Id* __restrict__ ids,
                                            const long long* __restrict__ order, long long rows,
                                            long long columns, long long entries,
                                            long long padding_id) {
  const long long entry = this_row();
  if (entry >= entries) return;
  const auto first_from = [&](long long id) {
    long long low = 0, high = rows;
    while (low < high) {
      const long long middle = (low + high) / 2;
      if (ids[order[middle]] < id)
        low = middle + 1;
      else
        high = middle;
    }
    return low;
  };
  const long long begin = first_from(entry);
  const bool listed = entry != padding_id && begin < rows && ids[order[begin]] == entry;
  const long long end = listed ? first_from(entry + 1) : begin;
  for_each_column<WIDTH>(columns, [&](long long column) {
    Pack<accumulator_t<T>, WIDTH> sum = {};
#pragma unroll 4
    for (long long at = begin; at < end; ++at)
      sum = sum + load_wide<WIDTH>(grad + order[at] * columns + column);
    store_each<WIDTH>(grad_table + entry * columns + column, [&](int lane) { return sum[lane]; });
  });
}
