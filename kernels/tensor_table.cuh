// One launch for many tensors. Their addresses are a kernel argument, so nothing is uploaded and
// the launch can be captured. Each block takes one chunk of one row of the table.
#include "types.cuh"

// The elements [begin, begin + length) of ARRAYS arrays.
template <int ARRAYS>
struct Chunk {
  void* arrays[ARRAYS];
  long long begin;
  int length;

  template <typename T>
  __device__ T* start(int array) const {
    return static_cast<T*>(arrays[array]) + begin;
  }

  // Calls visit(Pack<T, WIDTH>{}, index) for this thread's share. WIDTH makes 16 bytes if the
  // first USED arrays are aligned, and is 1 otherwise and at a ragged end.
  template <typename T, int USED = ARRAYS, typename Visit>
  __device__ void for_each_pack(Visit visit) const {
    constexpr int WIDTH = 16 / sizeof(T);
    unsigned long long addresses = 0;
#pragma unroll
    for (int array = 0; array < USED; ++array) addresses |= (unsigned long long)arrays[array];
    const int whole = addresses % 16 ? 0 : length / WIDTH * WIDTH;
#pragma unroll 2
    for (int index = threadIdx.x * WIDTH; index < whole; index += blockDim.x * WIDTH)
      visit(Pack<T, WIDTH>{}, index);
#pragma unroll 1
    for (int index = whole + threadIdx.x; index < length; index += blockDim.x)
      visit(Pack<T, 1>{}, index);
  }
};

// A row holds dense arrays that are laid out alike. The rows are counted as one long vector, in
// which each starts at a multiple of the chunk and stops at `end`.
template <int ARRAYS>
struct TensorTable {
  long long count, log2_chunk;
  struct {
    void* arrays[ARRAYS];
    long long end;
  } rows[504 / (ARRAYS + 1)];  // a kernel's arguments may take 4 KB

  __device__ Chunk<ARRAYS> own_chunk() const {
    const long long size = 1LL << log2_chunk, position = blockIdx.x * size;
    int row = 0;
    for (int last = count - 1; row < last;) {
      const int middle = (row + last) / 2;
      if (rows[middle].end > position)
        last = middle;
      else
        row = middle + 1;
    }
    Chunk<ARRAYS> chunk;
#pragma unroll
    for (int array = 0; array < ARRAYS; ++array) chunk.arrays[array] = rows[row].arrays[array];
    chunk.begin = position - (row ? (rows[row - 1].end + size - 1) & -size : 0);
    chunk.length = min(size, rows[row].end - position);
    return chunk;
  }
};

// The pack at `address`, of the type of the first argument.
template <typename T, int WIDTH>
__device__ Pack<T, WIDTH> load_like(Pack<T, WIDTH>, const T* address) {
  return load_pack<WIDTH>(address);
}
