// Two threads may not touch one byte of global memory if either writes it, unless both accesses are
// strong (atomic or volatile), or something orders them: a barrier of their warp, block or cluster,
// or else a fence and a strong write by the first, and a strong read and a fence by the second.
// A fence counts for its whole warp, and a block learns as a whole what any of its threads
// acquires.
#include "ptx_global_races.h"

namespace cudasim {

namespace {
constexpr u32 BlockThreads = 1024, BlockWarps = BlockThreads / Lanes;

bool precedes(u32 other, u32 time, const Warp& warp, int lane) {
    const Block& block = warp.block;
    const u32 cluster = volume(block.kernel.cluster), its_block = other / BlockThreads;
    if (other / Lanes == block.number * BlockWarps + warp.id &&
        (int(other % Lanes) == lane || time < warp.last_met[lane][other % Lanes]))
        return true;
    if (its_block == block.number && time < block.barrier_time) return true;
    if (its_block / cluster == block.number / cluster && time < block.cluster_time) return true;
    const auto found = block.acquired.find(other / Lanes);
    return found != block.acquired.end() && time < found->second;
}

[[noreturn]] void report(u64 address, const char* earlier, u32 other, u32 own) {
    const bool same_block = other / BlockThreads == own / BlockThreads;
    fail(LaunchFailure, "race on global memory at byte ", address - find_array(address).address,
         " of an array of ", find_array(address).size, ": it was ", earlier, " by ",
         other / Lanes == own / Lanes ? "another lane, and a __syncwarp() is missing"
         : same_block                 ? "another warp, and a __syncthreads() is missing"
                                      : "another block, and a fence or a barrier is missing");
}
}  // namespace

GlobalUses::Page& GlobalUses::page_of(u64 address, u64 size) {
    const u64 number = address / PageSize;
    auto& [known, page] = recent[(number * 0x9e3779b97f4a7c15) >> 58];
    if (known != number) known = number, page = &pages[number];
    if (const int finer = page->shift - std::countr_zero(address | size); finer > 0) {
        std::vector<Cell> cells(page->cells.size() << finer);
        for (u64 at = 0; at < cells.size(); ++at) cells[at] = page->cells[at >> finer];
        *page = {page->shift - finer, std::move(cells)};
    }
    return *page;
}

void GlobalUses::check(Warp& warp, int lane, const Instr& in, u64 address, u64 size, Access access,
                       bool changes) {
    const Stamp own{warp.block.number * BlockThreads + warp.id * Lanes + lane, time, in.is_strong};
    const auto is_unordered = [&](Stamp other) {
        return other.time && other.thread != own.thread &&
               !precedes(other.thread, other.time, warp, lane);
    };
    const auto require_order = [&](const Stamps& earlier, const char* what) {
        if (!earlier.latest.time) return;
        for (Stamp other : {earlier.latest, earlier.other})
            if (!(other.is_strong && own.is_strong) && is_unordered(other))
                report(address, what, other.thread, own.thread);
    };
    // Of two earlier ones, a plain access races with more, and so does one that is still unordered.
    const auto add = [&](Stamps& stamps) {
        const auto [latest, other] = stamps;
        const bool adds_nothing = latest.thread == own.thread && latest.is_strong >= own.is_strong;
        if (latest.time && !adds_nothing &&
            (!other.time ||
             (latest.is_strong == other.is_strong ? !is_unordered(other) : other.is_strong)))
            stamps.other = latest;
        stamps.latest = own;
    };
    Page& page = page_of(address, size);
    Cell* cell = &page.cells[address % PageSize >> page.shift];
    for (const Cell* end = cell + (size >> page.shift); cell != end; ++cell) {
        if (in.is_noncoherent && cell->writes.latest.time)
            fail(LaunchFailure, "a load through the read-only cache may miss what this launch ",
                 "has written: is a written array also passed as const __restrict__?");
        if (changes) require_order(cell->writes, "written");
        if (access == Access::Write) require_order(cell->reads, "read");
        add(access == Access::Write ? cell->writes : cell->reads);
    }
    if (in.is_strong) exchange(warp, address, access == Access::Write);
}

// A strong write releases what its block has fenced. The next fence acquires what was released.
void GlobalUses::exchange(const Warp& warp, u64 address, bool writes) {
    Block& block = warp.block;
    if (released.contains(address)) block.observed.insert(address);
    if (!writes) return;
    for (auto [id, fence] : block.fences) {
        if (id != warp.id && fence.time > block.barrier_time) continue;
        const auto release = [&](u32 own, u32 until) {
            merge(released[address], {{block.number * BlockWarps + own, until}});
        };
        release(id, fence.time);
        if (fence.barrier_time)
            for (u32 other = 0; other < block.warps; ++other) release(other, fence.barrier_time);
    }
    if (!block.acquired.empty()) merge(released[address], block.acquired);
}

void GlobalUses::fence(Warp& warp) {
    Block& block = warp.block;
    block.fences[warp.id] = {tick(), block.barrier_time};
    for (u64 address : std::exchange(block.observed, {})) merge(block.acquired, released[address]);
}

void GlobalUses::report_footprint() const {
    for (const auto& [number, page] : pages)
        for (u64 at = 0; at < page.cells.size(); ++at) {
            const auto note = [&](const Stamps& stamps, Use plain, Use strong) {
                const auto [latest, other] = stamps;
                const bool is_strong = latest.is_strong && (!other.time || other.is_strong);
                if (latest.time)
                    note_use(number * PageSize + (at << page.shift), u64(1) << page.shift,
                             is_strong ? strong : plain);
            };
            note(page.cells[at].reads, Use::Read, Use::StrongRead);
            note(page.cells[at].writes, Use::Write, Use::StrongWrite);
        }
}

}  // namespace cudasim
