// Reporting a bad index without a trap, which would destroy the CUDA context.

struct Fault {
  struct Report {
    long long code, index, size;
  } volatile* report;  // in pinned host memory; the host raises when it next waits for the device
  long long code;      // names the op

  // Whether 0 <= index < size. If not, the caller must skip the access.
  __device__ bool admits(long long index, long long size) const {
    if (index >= 0 && index < size) return true;
    raise(index, size);
    return false;
  }

  __device__ void raise(long long index, long long size) const {
    if (report->code) return;  // the first one is the cause
    report->index = index;
    report->size = size;
    __threadfence_system();
    report->code = code;
  }
};
