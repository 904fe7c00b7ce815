// Which results a block of pooling.cu makes, and how it stages their sources.
#include "channels_last.cuh"
#include "staging.cuh"

// A tile is `length` items of sample blockIdx.z, which has `planes`, and stages at most `capacity`
// elements of each source. The first source's samples lie `sample_pitch` apart. All other arrays
// are contiguous.
//
// If LAST, that source is channels-last. A block then has a few neighbouring planes, one for each
// threadIdx.y, and tile blockIdx.y of each. Each plane has `room` bytes for its other arrays.
template <bool LAST>
struct Tiling {
  static constexpr bool WALKS = false;
  long long planes, length, capacity, sample_pitch, room;

  // This block's items, counted over all samples.
  template <typename Index>
  __device__ Tile<Index> tile(Index per_plane) const {
    const Index start = first_plane<Index>() * per_plane;
    Tile<Index> own(0, 0);
    own.first = start + Index(LAST ? blockIdx.y : blockIdx.x) * Index(length);
    own.end = min(own.first + Index(length), start + Index(LAST ? 1 : planes) * per_plane);
    return own;
  }

  // Stages [first, end) of the first source, before all else. finish_copies must follow.
  template <typename T, typename Index>
  __device__ Run<const T, Index> read(Staging& staging, const T* source, Index per_plane,
                                      Index first, Index end) const {
    const Index start = first_plane<Index>() * per_plane;
    source += blockIdx.z * sample_pitch;
    if constexpr (LAST) {
      // Consecutive blocks read the same pixels, whose cache lines they share.
      source += (first - start) * planes + blockIdx.x * blockDim.y;
      stage_planes(dynamic_shared<T>(), capacity, source, planes, blockDim.y, end - first);
      staging = Staging(blockDim.y * int(capacity) * sizeof(T) + threadIdx.y * int(room));
      return {dynamic_shared<T>() + threadIdx.y * int(capacity), first};
    } else {
      return read_other(staging, source - start, first, end);
    }
  }

  // The same for a contiguous source.
  template <typename T, typename Index>
  __device__ Run<const T, Index> read_other(Staging& staging, const T* source, Index first,
                                            Index end) const {
    return staging.read(source, first, end, capacity);
  }

  // Unlike a SliceRing, it has one tile.
  __device__ static bool advance() { return false; }

 private:
  template <typename Index>
  __device__ Index first_plane() const {
    return blockIdx.z * Index(planes) + (LAST ? blockIdx.x * blockDim.y + threadIdx.y : 0);
  }
};

// For volumes with large slices. A tile is band blockIdx.y of one slice, and a block takes `steps`
// such tiles, each behind the last. It keeps that band of SLICES slices of each source in a ring,
// so a slice is read once, however many of the tiles need it. Slices are counted over all planes.
//
// LAST is as in Tiling, but for forward only. Each plane then has a ring, and counts its own slices
// so that all rings are laid out alike.
template <int SLICES, bool LAST>
struct SliceRing {
  static constexpr bool WALKS = true;
  // As in Tiling, but `capacity` is for one slice, and a multiple of 16.
  long long planes, length, capacity, sample_pitch, room;
  // A plane of results has `depth` slices, of so many `items`.
  long long steps, depth, items;
  // A source's slice has `area` elements. Band b reads `extent` of them, from b * pace - lead.
  long long area, pace, lead, extent;
  // These start at zero: the tile's number, and where the last tile's sources and this one's end.
  long long step, held, staged;

  template <typename Index>
  __device__ Tile<Index> tile(Index) const {
    const Index start =
        (blockIdx.z * Index(planes * depth) + plane<Index>() * Index(depth) + slice<Index>()) *
        Index(items);
    Tile<Index> own(0, 0);
    own.first = start + Index(blockIdx.y) * Index(length);
    own.end = min(own.first + Index(length), start + Index(items));
    return own;
  }

  template <typename T, typename Index>
  __device__ Run<const T, Index> read(Staging& staging, const T* source, Index per_plane,
                                      Index first, Index end) {
    if constexpr (LAST) {
      const Index start = (blockIdx.z * Index(planes) + plane<Index>()) * per_plane;
      source += blockIdx.z * sample_pitch + blockIdx.x % groups() * blockDim.y;
      const int pitch = SLICES * int(capacity) + 4;  // as between the planes of a Tiling
      staging = Staging(blockDim.y * pitch * sizeof(T) + threadIdx.y * int(room));
      for_each_band(first - start, end - start, [&](Index slice, Index place, int count) {
        stage_planes(dynamic_shared<T>() + place, pitch,
                     source + (slice + band_start<Index>()) * planes, planes, blockDim.y, count);
      });
      return {dynamic_shared<T>() + threadIdx.y * pitch, start + band_start<Index>()};
    } else {
      source += blockIdx.z * (sample_pitch - planes * per_plane);
      return read_other(staging, source, first, end);
    }
  }

  template <typename T, typename Index>
  __device__ Run<const T, Index> read_other(Staging& staging, const T* source, Index first,
                                            Index end) {
    const Index from = band_start<Index>();
    const auto ring = staging.reserve(const_cast<T*>(source), from, from + SLICES * int(capacity));
    for_each_band(first, end, [&](Index slice, Index place, int count) {
      copy_run<TO_SHARED>(ring.data + place, source + slice + from, count, threadIdx.x, blockDim.x);
    });
    return {ring.data, from};
  }

  // What to add to an index in slice `row` of a plane that has `rows`.
  template <typename Index>
  __device__ Index moved(Index plane, Index rows, Index row) const {
    return moved(LAST ? row : plane * rows + row);
  }

  // Goes on to the next tile, if there is one.
  __device__ bool advance() {
    if (++step == steps || slice<long long>() == (LAST ? 1 : planes) * depth) return false;
    held = staged;
    __syncthreads();  // the ring may still be being read
    return true;
  }

 private:
  // So many consecutive blocks read other planes of the same pixels, and share their cache lines.
  __device__ unsigned groups() const { return LAST ? unsigned(planes) / blockDim.y : 1; }

  template <typename Index>
  __device__ Index plane() const {
    return LAST ? blockIdx.x % groups() * blockDim.y + threadIdx.y : 0;
  }

  template <typename Index>
  __device__ Index slice() const {
    return Index(blockIdx.x / groups()) * Index(steps) + Index(step);
  }

  template <typename Index>
  __device__ Index band_top() const {
    return Index(blockIdx.y) * Index(pace) - Index(lead);
  }
  template <typename Index>
  __device__ Index band_start() const {
    return max(band_top<Index>(), Index(0));
  }

  // It is a multiple of 16, which keeps each band's alignment.
  template <typename Index>
  __device__ Index moved(Index slice) const {
    return int(unsigned(slice) % SLICES) * int(capacity) - (slice * Index(area) & -16);
  }

  // Calls copy(slice, place, count) for each of the whole slices [first, end) that the ring lacks.
  // It starts at element `slice`, and the `count` elements of its band go to `place`.
  template <typename Index, typename Copy>
  __device__ void for_each_band(Index first, Index end, Copy copy) {
    const Index from = band_start<Index>();
    const int count = max(min(band_top<Index>() + Index(extent), Index(area)) - from, Index(0));
    first = max(first, Index(held)), staged = end;
#pragma unroll 1
    for (Index each = first / Index(area); first < end; first += Index(area), ++each)
      copy(first, first + moved(each), count);
  }
};
