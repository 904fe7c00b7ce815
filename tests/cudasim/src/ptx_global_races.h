// Races on global memory between the threads of one launch.
#pragma once

#include <unordered_map>

#include "ptx.h"

namespace cudasim {

// A *time* counts the launch's barriers and fences. Threads run one after another, so it only
// grows.
class GlobalUses {
   public:
    u32 tick() { return ++time; }

    // Throws if the access races with an earlier one. A write that `changes` nothing may follow any
    // other write.
    void check(Warp& warp, int lane, const Instr& in, u64 address, u64 size, Access access,
               bool changes = true);
    void fence(Warp& warp);
    // Passes on all that the launch has touched, for races between streams.
    void report_footprint() const;

   private:
    struct Stamp {
        u32 thread = 0;
        u32 time : 31 = 0;  // zero if there was no access
        u32 is_strong : 1 = 0;
    };
    struct Stamps {  // two will do, since any other thread differs from one of them
        Stamp latest, other;
    };
    struct Cell {
        Stamps reads, writes;
    };
    struct Page {
        int shift = 4;  // a cell is as large as the smallest access allows
        std::vector<Cell> cells = std::vector<Cell>(PageSize >> 4);
    };

    Page& page_of(u64 address, u64 size);
    void exchange(const Warp& warp, u64 address, bool writes);

    u32 time = 1;
    std::unordered_map<u64, Page> pages;
    std::array<std::pair<u64, Page*>, 64> recent{};
    std::map<u64, Horizon> released;  // by the address of a flag or a counter
};

}  // namespace cudasim
