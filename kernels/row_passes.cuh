// Kernels that summarize each row and then map its elements, and read it only once if they can.
//
// A thread loads HELD packs at a time. Between the two steps the last batch stays in its registers
// and earlier ones wait in shared memory. A row too long for that is cut into segments, one for
// each block along the grid's y. Unless those are a cluster, it takes two launches: SUMMARIZE
// writes a summary of each segment, and MAP merges those and reads the row again.
// _backends/cuda/rows.py plans all this.
#include "clusters.cuh"
#include "row_tiles.cuh"
#include "shifted.cuh"
#include "split.cuh"

enum Pass { BOTH, SUMMARIZE, MAP };

// How rows lie among aligned packs. Results are always contiguous and aligned.
enum Fit {
  WHOLE,       // every row is whole packs
  RAGGED,      // a row may start within a pack, at the same place in every array
  SHIFTED,     // or at another place in each
  SPLIT,       // every row is whole warps of the packs of split.cuh, whose lanes are not in order
  PART_SPLIT,  // or any number of them
  TILED,       // rows are whole packs once they are in the shared memory of row_tiles.cuh
  ODD_TILED,   // and neighbours in a transposed array need not make aligned packs
};

// As the second launch bound, this lets the assembler choose how many blocks fit on a processor.
// It spills some instances to fit one more, so those are given a count.
constexpr int ANY_BLOCKS = 0;

struct Rows {
  long long count, columns;
  long long pass;
  long long segment;  // columns to a block
  long long parts;    // summaries of a row that its blocks pass on: at most one for each thread
  long long stash;    // where the block has room in dynamic shared memory; negative for nowhere
  long long tiles, tile_bytes;  // where it has room for TILED rows, and how much for each array
};

template <typename First, typename Second>
__device__ auto settled(const Pair<First, Second>& loaded) {
  return pair(settled(loaded.first), settled(loaded.second));
}

// What was loaded of two arrays, of which the kernel wants only the sum, rounded to T.
template <typename T, int WIDTH, typename Loaded>
struct Summands {
  Loaded loaded;
};

template <typename T, int WIDTH, typename Loaded>
__device__ Stored<T, WIDTH> settled(const Summands<T, WIDTH, Loaded>& summands) {
  const auto terms = settled(summands.loaded);
  return Storage<T, WIDTH>::of(make_pack<T, WIDTH>(
      [&](int lane) { return widen(terms.first[lane]) + widen(terms.second[lane]); }));
}

// One team's segment of a row. `Item` is what is loaded for each pack. A position `at` counts
// elements from an origin that is aligned in the results. For a RAGGED or SHIFTED row that may lie
// before the row's start: its first and last packs are then moved element by element, and a team
// must be whole warps.
template <typename Item, int WIDTH, int HELD, int FIT>
class Row {
 public:
  static constexpr bool HAS_ENDS = FIT == RAGGED || FIT == SHIFTED;
  static constexpr bool IS_SPLIT = FIT == SPLIT || FIT == PART_SPLIT;
  static constexpr bool IS_TILED = FIT == TILED || FIT == ODD_TILED;
  const long long index;
  const bool exists;  // teams past the last row still take part in shuffles and barriers

  __device__ Row(const Rows& rows, long long index)
      : index(index),
        exists(index < rows.count),
        rows(rows),
        tiles(index - threadIdx.y, rows.count, rows.columns, rows.tiles, rows.tile_bytes) {
    const long long first = blockIdx.y * rows.segment, start = index * rows.columns + first;
    begin = HAS_ENDS ? start & (2 * WIDTH - 1) : 0;  // two packs make a 32-byte sector
    end = exists ? begin + min(rows.segment, rows.columns - first) : 0;
    origin = start - begin, first_column = first - begin;
  }

  // A row that exists, whose statistics any team may read.
  __device__ long long nearest() const { return min(index, rows.count - 1); }
  __device__ long long column(int at) const { return first_column + at; }
  __device__ bool holds(int at) const { return !HAS_ENDS || (at >= begin && at < end); }
  // How many positions lie before the first column.
  __device__ int margin() const { return begin; }
  // Of a column of the whole row; one that this does not hold, if another block has it.
  __device__ int position_of(long long column) const {
    return max(-1LL, min(column - first_column, (long long)end));
  }
  // Whether this is the one thread that writes what there is one of for each row.
  __device__ bool leads() const { return exists && threadIdx.x == 0 && blockIdx.y == 0; }

  __device__ Split split(int at) const {
    return FIT == SPLIT ? Split::of_whole_warp() : Split::of(at, end);
  }

  // The address of position 0 in an input, for `load`. The whole block must call this.
  template <typename T>
  __device__ const T* in(const T* array, const Starts& starts) {
    if constexpr (IS_TILED) return tiles.read<FIT == ODD_TILED>(array, starts);
    long long offset[1] = {first_column};
    starts.advance(offset, index);
    return array + offset[0];
  }

  // Brings this segment of the row `ahead` rows on, whose turn is next, into the L2 cache.
  template <typename T>
  __device__ void warm(const T* given, const Starts& starts, long long ahead) const {
    if (IS_TILED || starts.rank > 1 || index + ahead >= rows.count) return;
    warm_cache(given + begin + ahead * starts.stride[0][0], end - begin, threadIdx.x, blockDim.x);
  }

  // What `read` is to return for position `at`, alone or in a Pair.
  template <typename T>
  __device__ auto load(const T* row, int at, float outside = 0) const {
    if constexpr (FIT == WHOLE || IS_TILED) {
      return load_stored<WIDTH>(row + at);
    } else if constexpr (IS_SPLIT) {
      return split(at).load(row + at);
    } else if constexpr (FIT == RAGGED) {
      return load_within<WIDTH>(row, at, begin, end, outside);
    } else {
      const int shift = (unsigned long long)row / sizeof(T) % WIDTH;
      const auto own = load_within<WIDTH>(row, at - shift, begin, end, outside);
      Shifted<T, WIDTH> loaded{own, own, shift};
      if (shift && threadIdx.x % WARP == WARP - 1)
        loaded.last = load_within<WIDTH>(row, at - shift + WIDTH, begin, end, outside);
      return loaded;
    }
  }

  template <typename T, typename Value>
  __device__ void store(T* array, int at, Value value) const {
    const auto pack = make_pack<T, WIDTH>(value);
    if constexpr (IS_SPLIT) return split(at).store(array + origin + at, pack);
    if constexpr (IS_TILED) return store_pack(tiles.row_of(array) + at, pack);
    if (is_whole(at)) return store_global(array + origin + at, pack);
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane)
      if (holds(at + lane)) array[origin + at + lane] = pack[lane];
  }

  // The whole block must call this, once all of `array` is stored.
  template <typename T>
  __device__ void flush(T* array) const {
    if constexpr (IS_TILED) tiles.write(array);
  }

  // In a MAP pass, starts the first loads, which are then in flight while summaries are merged.
  template <typename Read>
  __device__ void prefetch(Read read) {
    if ((is_fetched = rows.pass == MAP)) fetch(read);
  }

  // Calls absorb(summary, read(at), at) for each pack, then summary.merge() for the team's total.
  // The whole block must call this, and must go no further in a SUMMARIZE pass.
  template <typename Summary, typename Read, typename Absorb>
  __device__ Summary summarize(void* summaries, Read read, Absorb absorb) {
    Summary summary, *parts = static_cast<Summary*>(summaries) + index * rows.parts;
    if (IS_TILED) finish_copies();
    if (rows.pass != MAP) {
      for (batch = 0;; batch += HELD) {
        fetch(read);
        each([&](Item& item, int at, int) { absorb(summary, item, at); });
        if (is_past(batch + HELD)) break;
        if (rows.pass == BOTH && rows.stash >= 0)
          each([&](Item& item, int, int slot) { stashed(slot) = item; });
      }
    }
    if (IN_CLUSTER) {
      summary.merge();
      if (exists && threadIdx.x == 0) parts[blockIdx.y] = summary;
      cluster_barrier();
      summary = {};
    }
    if ((IN_CLUSTER || rows.pass == MAP) && exists && threadIdx.x < rows.parts)
      summary = parts[threadIdx.x];
    summary.merge();
    if (rows.pass == SUMMARIZE && exists && threadIdx.x == 0) parts[blockIdx.y] = summary;
    return summary;
  }

  // Calls emit(item, at, slot) for each pack. `slot` numbers the packs of this thread. The whole
  // block must call this.
  template <typename Read, typename Emit>
  __device__ void map(Read read, Emit emit) {
    if (IS_TILED && rows.pass == MAP) finish_copies();
    const bool reads = IS_TILED || rows.pass == MAP;
    for (batch = reads ? 0 : batch;; batch += reads ? HELD : -HELD) {
      if (reads && (batch || !is_fetched)) fetch(read);
      each(emit);
      if (reads ? is_past(batch + HELD) : batch == 0) break;
      if (reads) continue;
#pragma unroll
      for (int k = 0; k < HELD; ++k) held[k] = stashed(batch - HELD + k);
    }
  }

 private:
  const Rows& rows;
  RowTiles tiles;
  long long origin, first_column;
  int begin, end, batch = 0;
  bool is_fetched = false;
  Item held[HELD];

  __device__ static int position(int slot) { return (slot * blockDim.x + threadIdx.x) * WIDTH; }
  __device__ bool is_whole(int at) const { return !HAS_ENDS || (at >= begin && at + WIDTH <= end); }

  // Where the threads of a warp pass packs among them, they take the same batches.
  __device__ bool is_past(int slot) const {
    constexpr bool TOGETHER = FIT == SHIFTED || FIT == PART_SPLIT;
    return position(slot) - (TOGETHER ? int(threadIdx.x % WARP) * WIDTH : 0) >= end;
  }
  __device__ bool loads(int slot) const {
    return FIT == SHIFTED ? !is_past(slot) : position(slot) < end;
  }

  template <typename Read>
  __device__ void fetch(Read read) {
    if constexpr (FIT == SHIFTED || IS_SPLIT || !is_same<decltype(read(0)), Item>) {
      decltype(read(0)) loaded[HELD] = {};  // or they would hold registers from turn to turn
#pragma unroll
      for (int k = 0; k < HELD; ++k)
        if (loads(batch + k)) loaded[k] = read(position(batch + k));
#pragma unroll
      for (int k = 0; k < HELD; ++k)
        if (loads(batch + k)) held[k] = settled(loaded[k]);
    } else {
      each([&](Item& item, int at, int) { item = read(at); });
    }
  }

  // No other thread touches it, so it needs no barrier. A block that stashes has one team.
  __device__ Item& stashed(int slot) const {
    return dynamic_shared<Item>(rows.stash)[slot * blockDim.x + threadIdx.x];
  }

  template <typename Visit>
  __device__ void each(Visit visit) {
#pragma unroll
    for (int k = 0; k < HELD; ++k)
      if (position(batch + k) < end) visit(held[k], position(batch + k), batch + k);
  }
};

// A summary that is COUNT plain sums.
template <typename Real, int COUNT>
struct Sums {
  Pack<Real, COUNT> values = {};
  __device__ void merge() { values = row_sum(values); }
};

// exp of an element of a T array. For half types the hardware's approximation is exact enough, and
// anything longer would take more time than their bytes do.
template <typename T, typename Real>
__device__ Real exp_for(Real x) {
  if constexpr (is_half<T>)
    return __expf(x);
  else
    return exp(x);
}

// The largest element, and the sum of exp(x - largest): together, log-sum-exp without overflow.
template <typename Real>
struct Exponentials {
  // The lowest finite number: from minus infinity, masked elements would give exp(NaN).
  Real largest = sizeof(Real) == 4 ? Real(-0x1.fffffep127f) : Real(-0x1.fffffffffffffp1023);
  Real sum = 0;

  // The approximation's error grows with the distance from the largest, where terms count little.
  __device__ static float term(float x) { return __expf(x); }
  __device__ static double term(double x) { return exp(x); }

  template <int WIDTH>
  __device__ void absorb(const Pack<Real, WIDTH>& x) {
    Real top = largest, terms = 0;
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) top = fmax(top, x[lane]);
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane) terms += term(x[lane] - top);
    sum = sum * term(largest - top) + terms, largest = top;
  }

  __device__ void merge(const Exponentials& other) {
    const Real top = fmax(largest, other.largest);
    sum = sum * term(largest - top) + other.sum * term(other.largest - top), largest = top;
  }

  __device__ void merge() {
    const Real top = row_combine(largest, [](Real a, Real b) { return fmax(a, b); });
    sum = row_sum(sum * term(largest - top)), largest = top;
  }
};
