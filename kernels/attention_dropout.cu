// The pattern of attention's dropout as a contiguous array, for the form in tensor ops.
#include "attention_dropout.cuh"
#include "layout.cuh"

__global__ void attention_dropout_pattern(bool* __restrict__ kept,
                                          const long long* __restrict__ seed, long long heads,
                                          long long queries, long long keys, long long threshold) {
  for_each_item(heads * queries * keys, [&](long long item) {
    const long long row = item / keys, head = row / queries;
    kept[item] =
        DropoutPattern(*seed, head, keys, threshold).keeps(row - head * queries, item - row * keys);
  });
}
