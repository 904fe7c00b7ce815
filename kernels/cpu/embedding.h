// Looking up rows of a contiguous (entries, columns) table.
#pragma once
#include "vector.h"

// A task is a row of the result. False for a bad id.
template <typename Id>
bool embedding(long begin, long end, char* result, const char* table, const Id* ids, long entries,
               long row_bytes) {
  for (long row = begin; row < end; ++row) {
    if (ids[row] < 0 || ids[row] >= entries) return false;
    __builtin_memcpy(result + row * row_bytes, table + ids[row] * row_bytes, row_bytes);
  }
  return true;
}

// A task is an entry of the table. Each thread looks through all the ids for its own entries, so
// every sum is made in the order of the rows, however the tasks are split.
template <typename T, typename Id>
void embedding_backward(long begin, long end, T* grad_table, const T* grad, const Id* ids,
                        long rows, long columns, long padding_id) {
  __builtin_memset(grad_table + begin * columns, 0, (end - begin) * columns * sizeof(T));
  for (long row = 0; row < rows; ++row) {
    const long id = ids[row];
    if (id < begin || id >= end || id == padding_id) continue;
    T* const sums = grad_table + id * columns;
#pragma omp simd
    for (long column = 0; column < columns; ++column) sums[column] += grad[row * columns + column];
  }
}
