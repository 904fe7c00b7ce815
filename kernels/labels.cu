// Copies contiguous class labels, and reports any that is out of range. Launch with any grid.
#include "fault.cuh"
#include "layout.cuh"

// Ignored and bad labels become zero, so that later kernels can use every one as an index.
__global__ void check_labels(long long* __restrict__ result, const long long* __restrict__ labels,
                             long long count, long long classes, bool ignores, long long ignored,
                             Fault fault) {
  for_each_item(count, [&](long long item) {
    const long long label = labels[item];
    result[item] = !(ignores && label == ignored) && fault.admits(label, classes) ? label : 0;
  });
}
