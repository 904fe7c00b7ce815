// The loops of pointwise kernels. The formula inside them is generated; results are the first
// arrays. A loop calls visit(place) once for each pack of neighbouring elements.
#include "exchange.cuh"
#include "layout.cuh"
#include "scalar.cuh"

template <typename T>
struct Unqualified;
template <typename T>
struct Unqualified<const T&> {
  using type = T;
};
template <typename T>
using Plain = typename Unqualified<T>::type;

// The blocks that work on one loop, and which of them this is. Several loops may share a launch.
struct Share {
  unsigned block, blocks;

  template <typename Index, typename Visit>
  __device__ void for_each_item(Index count, Visit visit) const {
    const Index step = Index(blocks) * blockDim.x;
#pragma unroll 1
    for (Index item = Index(block) * blockDim.x + threadIdx.x; item < count; item += step)
      visit(item);
  }
};

__device__ inline Share whole_grid() { return {blockIdx.x, gridDim.x}; }

// Where a pack of WIDTH elements starts in each array.
template <int WIDTH, typename Index, int ARRAYS>
struct Place {
  static constexpr int LANES = WIDTH;
  Index offsets[ARRAYS];

  template <typename T>
  __device__ Pack<T, WIDTH> load(const T* data, int array) const {
    return load_pack<WIDTH>(data + offsets[array]);
  }

  // For an array that has one value for the whole pack.
  template <typename T>
  __device__ Pack<T, WIDTH> load_repeated(const T* data, int array) const {
    const T value = data[offsets[array]];
    Pack<T, WIDTH> pack;
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) pack[lane] = value;
    return pack;
  }

  template <typename T>
  __device__ void store(T* data, int array, const Pack<T, WIDTH>& pack) const {
    store_pack(data + offsets[array], pack);
  }

  __device__ void move(int array, Index elements) { offsets[array] += elements; }
};

// WIDTH elements make 16 bytes of the narrowest array, and RUN of the widest. A team of threads
// pools its packs and deals them out again in runs, so that it takes the widest array a cache line
// at a time. Of a narrower one, a thread moves the runs of several neighbours, and they swap them.
template <int WIDTH, int RUN, typename Index, int ARRAYS>
struct TeamPlace : Place<WIDTH, Index, ARRAYS> {
  static constexpr int TEAM = 8;
  using Words = Pack<unsigned, 4>;
  template <typename T>
  static constexpr int RUNS = 16 / (RUN * sizeof(T));  // in one access
  template <typename T>
  using Accesses = Pack<Words, WIDTH * sizeof(T) / 16>;
  unsigned members = 0xffffffff;  // the threads of this warp that have a pack

  // How far this thread's element `lane` is from where a pack of its own would start.
  __device__ static int column_of(int lane) {
    const int member = threadIdx.x % TEAM;
    return (lane / RUN * TEAM + member) * RUN + lane % RUN - member * WIDTH;
  }

  template <typename T>
  __device__ T* address(T* data, int array, int access) const {
    const unsigned member = threadIdx.x % TEAM, turn = member % RUNS<T>;
    const unsigned run = (access * RUNS<T> + turn) * TEAM + member - turn;
    return data + (this->offsets[array] - member * WIDTH + run * RUN);
  }

  template <typename T>
  __device__ Pack<T, WIDTH> load(const T* data, int array) const {
    Accesses<T> all;
#pragma unroll
    for (int access = 0; access < sizeof all / 16; ++access)
      all[access] = transposed<RUNS<T>>(
          *reinterpret_cast<const Words*>(address(data, array, access)), members);
    return same_bits<Pack<T, WIDTH>>(all);
  }

  template <typename T>
  __device__ void store(T* data, int array, const Pack<T, WIDTH>& pack) const {
    const auto all = same_bits<Accesses<T>>(pack);
#pragma unroll
    for (int access = 0; access < sizeof all / 16; ++access)
      store_global(reinterpret_cast<unsigned*>(address(data, array, access)),
                   transposed<RUNS<T>>(all[access], members));
  }
};

template <int WIDTH, int RUN, typename Index, int ARRAYS>
__device__ auto whole_place(const Index (&offsets)[ARRAYS]) {
  const auto filled = [&](auto place) {
#pragma unroll
    for (int array = 0; array < ARRAYS; ++array) place.offsets[array] = offsets[array];
    return place;
  };
  if constexpr (RUN == WIDTH)
    return filled(Place<WIDTH, Index, ARRAYS>{});
  else
    return filled(TeamPlace<WIDTH, RUN, Index, ARRAYS>{});
}

// Visits item `item` of a row: its whole `packs` come first, then what is left, one by one.
template <int WIDTH, int RUN, typename Index, int ARRAYS, typename Locate, typename Visit>
__device__ void visit_in_row(Index item, Index packs, Locate locate, Visit visit) {
  const bool is_whole = WIDTH == 1 || item < packs;
  Place<1, Index, ARRAYS> single;
  locate(single.offsets, is_whole ? item * WIDTH : item + packs * (WIDTH - 1));
  if (is_whole) {
    visit(whole_place<WIDTH, RUN>(single.offsets));
  } else if constexpr (WIDTH > 1) {
    visit(single);
  }
}

// Contiguous arrays of `count` elements. Those with their bit set in SCALARS have only one.
template <int WIDTH, int RUN, typename Index, int ARRAYS, unsigned long long SCALARS,
          typename Visit>
__device__ void for_each_flat_pack(Share share, long long count, Visit visit) {
  constexpr int TOGETHER = RUN < WIDTH ? 32 : 1;  // threads
  const Index packs = Index(count) / (TOGETHER * WIDTH) * TOGETHER;
  share.for_each_item<Index>(Index(count) - packs * (WIDTH - 1), [&](Index item) {
    const auto locate = [&](Index(&offsets)[ARRAYS], Index column) {
#pragma unroll
      for (int array = 0; array < ARRAYS; ++array)
        offsets[array] = SCALARS >> array & 1 ? 0 : column;
    };
    visit_in_row<WIDTH, RUN, Index, ARRAYS>(item, packs, locate, visit);
  });
}

// Arrays of any layout. With WIDTH > 1, innermost strides are one or zero, and rows are aligned.
// With RUN < WIDTH, the packs of a row make whole teams, and those of all rows whole warps.
template <int WIDTH, int RUN, typename Index, int RANK, int ARRAYS, typename Visit>
__device__ void for_each_pack(Share share, const Layout<RANK, ARRAYS>& layout, Visit visit) {
  const Index columns = layout.size[0], per_row = columns / WIDTH + columns % WIDTH;
  share.for_each_item<Index>(per_row * layout.template count<1>(), [&](Index item) {
    const Index row = item / per_row;
    const auto locate = [&](Index(&offsets)[ARRAYS], Index column) {
#pragma unroll
      for (int array = 0; array < ARRAYS; ++array)
        offsets[array] = column * Index(layout.stride[array][0]);
      layout.template advance<1>(offsets, row);
    };
    visit_in_row<WIDTH, RUN, Index, ARRAYS>(item - row * per_row, columns / WIDTH, locate, visit);
  });
}

// A pack that may go on into the next row, where a repeated array has another value.
template <int WIDTH, typename Index, int ARRAYS>
struct WrappingPlace : Place<WIDTH, Index, ARRAYS> {
  Index column, room;      // where it starts in the first row, and the columns left there
  Index last_row[ARRAYS];  // where the last row starts
  unsigned members;        // the threads of this warp that have a pack

  __device__ void move(int array, Index elements) {
    this->offsets[array] += elements, last_row[array] += elements;
  }

  template <typename T>
  __device__ Pack<T, WIDTH> load_repeated(const T* data, int array) const {
    const T first = data[this->offsets[array]], last = data[last_row[array]];
    Pack<T, WIDTH> pack;
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) pack[lane] = lane < room ? first : last;
    return pack;
  }

  // For an array whose rows start anywhere. Within a row, a thread loads the aligned pack in which
  // its own begins, and gets the rest from its neighbour. All `members` must call this together.
  template <typename T>
  __device__ Pack<T, WIDTH> load_shifted(const T* data, int array) const {
    const T* const first = data + this->offsets[array];
    const unsigned skipped = (unsigned long long)first / sizeof(T) % WIDTH;
    const auto is_within = [&](int packs) {
      return column >= skipped && room + skipped >= packs * WIDTH;
    };
    using Words = Pack<unsigned, sizeof(T) * WIDTH / 4>;
    const Words* const aligned = reinterpret_cast<const Words*>(first - skipped);
    const bool is_last = threadIdx.x % 32 == 31;
    Words own = {}, beyond = {};
    if (is_within(1)) own = aligned[0];
    if (is_within(2) && is_last && skipped) beyond = aligned[1];
    Words next = from_next_thread(own, members);
    if (is_last) next = beyond;
    if (is_within(2)) return same_bits<Pack<T, WIDTH>>(spliced<T>(own, next, skipped));
    Pack<T, WIDTH> pack;
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane)
      pack[lane] = lane < room ? first[lane] : data[last_row[array] + lane - room];
    return pack;
  }
};

// For rows that are longer than a pack, but not whole ones. Each array has one value for a row, or
// has contiguous rows and is only read, or is all contiguous, aligned and whole packs.
template <int WIDTH, typename Index, int RANK, int ARRAYS, typename Visit>
__device__ void for_each_wrapping_pack(Share share, const Layout<RANK, ARRAYS>& layout,
                                       Visit visit) {
  const Index columns = layout.size[0], packs = Index(layout.count()) / WIDTH;
  share.for_each_item<Index>(packs, [&](Index item) {
    const Index row = item * WIDTH / columns, column = item * WIDTH - row * columns;
    WrappingPlace<WIDTH, Index, ARRAYS> place = {};
#pragma unroll
    for (int array = 0; array < ARRAYS; ++array)
      place.offsets[array] = column * Index(layout.stride[array][0]);
    place.members = item / 32 < packs / 32 ? ~0u : (1u << packs % 32) - 1;
    place.column = column, place.room = columns - column;
    layout.template advance<1>(place.offsets, row);
    layout.template advance<1>(place.last_row, Index(row + (place.room < WIDTH)));
    visit(place);
  });
}

// Moves one thread along a further dimension, so that it loads only once what is broadcast there.
template <int ARRAYS, typename AnyPlace, typename Visit>
__device__ void for_each_step(const Layout<1, ARRAYS>& sweep, AnyPlace place, Visit visit) {
#pragma unroll 1
  for (int step = 0; step < int(sweep.size[0]); ++step) {
    visit(place);
#pragma unroll
    for (int array = 0; array < ARRAYS; ++array) place.move(array, sweep.stride[array][0]);
  }
}
