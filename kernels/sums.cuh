// The loop of a fused kernel that also sums some of its values. No atomics, so runs repeat.
//
// Each pack of the kept dimensions has a team of threads, which takes turns along the summed ones
// and then adds up. A long sum is cut in parts, for several blocks; each part's total is stored,
// and another launch adds those. Launch SUM_THREADS threads in each block.
#include "pointwise.cuh"

constexpr int SUM_THREADS = 256;

// All sums of one size share these, so that a kernel with many needs under 32 KB.
template <int BYTES>
__device__ void* shared_cells() {
  __shared__ uint4 cells[BYTES / 16];
  return cells;
}

// The innermost dimension counts packs. INNER says whether it is summed. With RUN < WIDTH, eight
// neighbouring threads must have neighbouring packs of one row, as for a TeamPlace.
template <int WIDTH, int RUN, bool INNER, typename Index, int RANK, int ARRAYS>
struct Summation {
  const Layout<RANK, ARRAYS>& summed;
  unsigned team, turn, part, parts;  // `turn` is this thread's place in its team
  bool is_active;
  Place<WIDTH, Index, ARRAYS> start;

  // `team` is a power of two. Neighbouring threads always take neighbouring packs.
  __device__ Summation(Share share, const Layout<RANK, ARRAYS>& kept,
                       const Layout<RANK, ARRAYS>& summed, unsigned team, unsigned parts)
      : summed(summed), team(team), parts(parts), start{} {
    // With short rows, divisions here would cost a thread more than its terms do.
    const unsigned teams = SUM_THREADS >> (31 - __clz(team)), run = INNER ? team : teams;
    const unsigned within = threadIdx.x & (run - 1), across = threadIdx.x >> (31 - __clz(run));
    unsigned block = share.block;
    part = 0, turn = INNER ? within : across;
    if (parts > 1) part = block / (share.blocks / parts), block %= share.blocks / parts;
    const Index item = Index(block) * teams + (INNER ? across : within);
    is_active = item < Index(kept.count());
    kept.advance(start.offsets, item);
  }

  template <typename Visit>
  __device__ void for_each_pack(Visit visit) const {
    const Index terms = is_active ? summed.count() : 0;
    unsigned members = 0xffffffff;
#pragma unroll 2
    for (Index term = part * team + turn;; term += parts * team) {
      if constexpr (RUN < WIDTH) members = __ballot_sync(members, term < terms);
      if (term >= terms) break;
      auto place = whole_place<WIDTH, RUN>(start.offsets);
      if constexpr (RUN < WIDTH) place.members = members;
      summed.advance(place.offsets, term);
      visit(place);
    }
  }

  // The team's total, in its first thread. A barrier: every thread of the block must get here.
  template <typename T>
  __device__ auto total(const Pack<T, WIDTH>& own) const {
    constexpr int LANES = INNER ? 1 : WIDTH;
    using Row = T[SUM_THREADS];
    Row* const cells = static_cast<Row*>(shared_cells<LANES * sizeof(Row)>());
    Pack<T, LANES> sum;
#pragma unroll
    for (int lane = 0; lane < WIDTH; ++lane)
      sum[lane % LANES] = lane < LANES ? own[lane] : sum[0] + own[lane];
    const unsigned spacing = INNER ? 1 : SUM_THREADS / team;
    unsigned half = team / 2;
    for (; half >= (INNER ? 32 : 1); half /= 2) {
      if (turn >= half && turn < 2 * half) {
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane) cells[lane][threadIdx.x] = sum[lane];
      }
      __syncthreads();
      if (turn < half) {
#pragma unroll
        for (int lane = 0; lane < LANES; ++lane)
          sum[lane] = sum[lane] + cells[lane][threadIdx.x + half * spacing];
      }
    }
    if (!INNER || team > 32) __syncthreads();  // the next total reuses the cells
    if constexpr (INNER) {
#pragma unroll
      for (unsigned distance = 16; distance; distance /= 2) {
        const auto from_above = [&](unsigned word) {
          return __shfl_down_sync(~0u, word, distance);
        };
        if (distance <= half) sum[0] = sum[0] + shuffled(sum[0], from_above);
      }
    }
    return sum;
  }

  // Stores finish(total) for each kept element. Parts lie `part_stride` elements apart.
  // If PACKED, the target's rows are aligned runs. Otherwise `lane_stride` spaces a pack's lanes.
  template <bool PACKED, typename Out, typename T, typename Finish>
  __device__ void store(Out* data, int array, long long lane_stride, long long part_stride,
                        const Pack<T, WIDTH>& own, Finish finish) const {
    const auto sum = total(own);
    if (turn || !is_active) return;
    data += start.offsets[array] + part * part_stride;
    constexpr int LANES = INNER ? 1 : WIDTH;
    constexpr int MOST = INNER || !PACKED ? 1 : RUN;
    constexpr int STORED = MOST * sizeof(Out) > 16 ? 16 / sizeof(Out) : MOST;
#pragma unroll
    for (int first = 0; first < LANES; first += STORED) {
      Pack<Out, STORED> pack;
#pragma unroll
      for (int lane = 0; lane < STORED; ++lane)
        pack[lane] = convert<Out>(finish(sum[first + lane]));
      const int column = INNER ? 0 : TeamPlace<WIDTH, RUN, Index, ARRAYS>::column_of(first);
      store_pack(data + column * (PACKED ? 1 : lane_stride), pack);
    }
  }
};
