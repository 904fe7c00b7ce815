// The loop of every pointwise kernel. The formula inside it is generated; array 0 is the result.
#include "layout.cuh"
#include "scalar.cuh"

// Where one pack lies in each array. With WIDTH > 1, innermost strides are one or zero.
template <int WIDTH, typename Index, int RANK, int ARRAYS>
struct Place {
  const Layout<RANK, ARRAYS>& layout;
  Index offsets[ARRAYS];
  Index remaining;  // in this row; fewer than WIDTH at a ragged end

  template <typename T>
  __device__ Pack<T, WIDTH> load(const T* data, int array) const {
    const bool repeated = layout.stride[array][0] == 0;
    data += offsets[array];
    if (WIDTH == 1 || (remaining >= WIDTH && !repeated)) return load_pack<WIDTH>(data);
    Pack<T, WIDTH> pack;
    pack[0] = data[0];
#pragma unroll
    for (int lane = 1; lane < WIDTH; ++lane)
      pack[lane] = repeated || lane >= remaining ? pack[0] : data[lane];
    return pack;
  }

  template <typename T>
  __device__ void store(T* data, const Pack<T, WIDTH>& pack) const {
    data += offsets[0];
    if (WIDTH == 1 || remaining >= WIDTH) return store_pack(data, pack);
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane)
      if (lane < remaining) data[lane] = pack[lane];
  }
};

template <int WIDTH, typename Index, int RANK, int ARRAYS, typename Visit>
__device__ void for_each_pack(const Layout<RANK, ARRAYS>& layout, Visit visit) {
  const Index columns = layout.size[0], packs = (columns + WIDTH - 1) / WIDTH;
  for_each_item<Index>(packs * layout.template count<1>(), [&](Index item) {
    const Index row = RANK == 1 ? 0 : item / packs, column = (item - row * packs) * WIDTH;
    Place<WIDTH, Index, RANK, ARRAYS> place{layout, {}, columns - column};
#pragma unroll
    for (int array = 0; array < ARRAYS; ++array)
      place.offsets[array] = column * Index(layout.stride[array][0]);
    layout.template advance<1>(place.offsets, row);
    visit(place);
  });
}
