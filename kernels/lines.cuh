// The lines down the middle dimension of contiguous (outer, length, inner) arrays, `count` in all.
// Each threadIdx.x has WIDTH neighbouring ones.
//
// If ODD, `inner` is not whole packs, so each step of a line is aligned differently. A warp then
// loads 32 aligned packs, cuts the elements of 31 threads out of them, and of their results makes
// 30 aligned packs again. So neighbouring warps overlap, and a whole warp must make each call.
#include "row_passes.cuh"

template <int WIDTH, bool ODD>
class Lines {
 public:
  __device__ Lines(long long count, long long length, long long inner)
      : count(count), length(length), inner(inner) {
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    long long outer;
    if constexpr (ODD) {
      const long long warps = (inner + WIDTH + STORING * WIDTH - 1) / (STORING * WIDTH);
      outer = thread / WARP / warps;
      place = (thread / WARP % warps * STORING + thread % WARP - 1) * WIDTH;
    } else {
      outer = thread * WIDTH / inner, place = thread * WIDTH % inner;
    }
    first = outer * inner + place, start = outer * inner * length + place;
    steps = outer * inner < count ? length : 0;
    is_inside = place >= WIDTH && place + 2 * WIDTH <= inner;
  }

  long long steps;  // none past the last line

  // Each line has one thread that owns it, although warps may overlap.
  __device__ bool owns(int lane) const {
    return !ODD || (threadIdx.x % WARP < STORING && 0ULL + place + lane < inner);
  }

  // This is a step of its own so that a thread can have several in flight. `own` must follow.
  template <typename T>
  __device__ Stored<T, WIDTH> load(const T* array, long long step) const {
    return load_at(array, start + step * inner, count * length);
  }

  template <typename Packed>
  __device__ Packed own(const Packed& loaded, long long step) const {
    return from_next(loaded, start + step * inner);
  }

  template <typename T>
  __device__ void store(T* array, long long step, const Pack<T, WIDTH>& pack) const {
    store_at(array, start + step * inner, pack);
  }

  // These two are for an array with one element for each line.
  template <typename T>
  __device__ Stored<T, WIDTH> read_each(const T* array) const {
    return from_next(load_at(array, first, count), first);
  }

  template <typename T>
  __device__ void write_each(T* array, const Pack<T, WIDTH>& pack) const {
    store_at(array, first, pack);
  }

 private:
  static constexpr int STORING = WARP - 2;
  const long long count, length, inner;
  long long place, first, start;  // of its first line: in its plane, among all, and in the array
  bool is_inside;                 // whether the packs that it loads and stores are in its plane

  // The pack that starts `skipped` elements, modulo WIDTH, into this thread's.
  template <typename Packed>
  __device__ static Packed from_next(const Packed& pack, unsigned skipped) {
    if constexpr (ODD)
      return spliced<char>(pack, from_next_thread(pack), skipped % WIDTH * (sizeof pack / WIDTH));
    else
      return pack;
  }

  template <typename T>
  __device__ Stored<T, WIDTH> load_at(const T* array, long long at, long long size) const {
    if constexpr (ODD) {
      if (is_inside) return load_stored<WIDTH>(array + (at & -WIDTH));
      if (place >= inner + WIDTH) return {};
      return load_within<WIDTH>(array, at & -WIDTH, 0LL, size);
    } else {
      return load_stored<WIDTH>(array + at);
    }
  }

  template <typename T>
  __device__ void store_at(T* array, long long at, const Pack<T, WIDTH>& own) const {
    if constexpr (ODD) {
      const int skipped = -at & (WIDTH - 1);
      const auto pack = from_next(own, skipped);
      if (threadIdx.x % WARP >= STORING) return;
      if (is_inside) return store_global(array + at + skipped, pack);
      if (place >= inner) return;
#pragma unroll
      for (int lane = 0; lane < WIDTH; ++lane)
        if (0ULL + place + skipped + lane < inner) array[at + skipped + lane] = pack[lane];
    } else {
      store_global(array + at, own);
    }
  }
};

constexpr int MIDDLE_THREADS = 256;

// The threads along y share the steps of their lines, and keep them in dynamic shared memory.
template <typename Item, int WIDTH, bool ODD>
struct KeptLines : Lines<WIDTH, ODD> {
  using Lines<WIDTH, ODD>::Lines;

  // Calls visit(item, step) for this thread's items, which no other thread touches.
  template <typename Visit>
  __device__ void each(Visit visit) const {
#pragma unroll ODD ? 1 : 4
    for (int step = threadIdx.y; step < int(this->steps); step += blockDim.y)
      visit(item(step), step);
  }

  // Keeps settle(load(step), step) as each item.
  template <typename Load, typename Settle>
  __device__ void keep_each(Load load, Settle settle) const {
    for_each_loaded(int(threadIdx.y), int(this->steps), blockDim.y, load,
                    [&](const Item& loaded, int step) { item(step) = settle(loaded, step); });
  }

 private:
  __device__ static Item& item(int step) {
    return dynamic_shared<Item>()[step * blockDim.x + threadIdx.x];
  }
};

// Lines too long for shared memory are cut into segments, one for each block along the grid's y,
// and take the two passes of row_passes.cuh. `summaries` has the shape (gridDim.y, count).
template <typename Summary, int WIDTH>
struct LongLines {
  using Summaries = Pack<Summary, WIDTH>;
  const long long first, count, inner, start, top, bottom;  // no steps past the last line

  __device__ LongLines(long long count, long long length, long long inner, long long segment)
      : first(((long long)blockIdx.x * blockDim.x + threadIdx.x) * WIDTH),
        count(count),
        inner(inner),
        start(first / inner * inner * length + first % inner),
        top(blockIdx.y * segment),
        bottom(first < count ? min(top + segment, length) : 0) {}

  // Calls visit(read(offset), offset) for this thread's steps.
  template <typename Read, typename Visit>
  __device__ void each(Read read, Visit visit) const {
    for_each_loaded(
        top + threadIdx.y, bottom, blockDim.y,
        [&](long long step) { return read(start + step * inner); },
        [&](const auto& item, long long step) { visit(item, start + step * inner); });
  }

  // Merges a summary(item, lane) of each element. The whole block must call this, and must go no
  // further in a SUMMARIZE pass.
  template <typename Read, typename Summarize, typename Merge>
  __device__ Summaries summarize(void* summaries, int pass, Summary nothing, Read read,
                                 Summarize summary, Merge merge) const {
    const auto merged = [&](const Summaries& a, const Summaries& b) {
      return make_pack<Summary, WIDTH>([&](int lane) { return merge(a[lane], b[lane]); });
    };
    Summary* const parts = static_cast<Summary*>(summaries) + first;
    Summaries total = make_pack<Summary, WIDTH>([&](int) { return nothing; });
    if (pass == SUMMARIZE)
      each(read, [&](const auto& item, long long) {
        total =
            merged(total, make_pack<Summary, WIDTH>([&](int lane) { return summary(item, lane); }));
      });
    else if (first < count)
      for (int part = threadIdx.y; part < gridDim.y; part += blockDim.y)
        total = merged(total, load_pack<WIDTH>(parts + part * count));
    total = column_combine<MIDDLE_THREADS>(total, merged);
    if (pass == SUMMARIZE && first < count && threadIdx.y == 0)
      store_pack(parts + blockIdx.y * count, total);
    return total;
  }
};
