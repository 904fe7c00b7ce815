// Races on shared memory. Two threads may not touch one byte if either writes it, except to store
// the same value, unless a barrier lies between. Within a warp, __syncwarp() will do.
#include "ptx_global_races.h"

namespace cudasim {

namespace {
constexpr u8 SeveralWarps = 0xff;

// Those other lanes of `touch` that `lane` has not met since.
u32 unmet(const Warp& warp, int lane, const Touch& touch) {
    u32 lanes = touch.lanes & ~(1u << lane);
    if (touch.meetings == warp.meetings) return lanes;
    each_lane(lanes, [&](int other) {
        if (warp.last_met[lane][other] > touch.meetings) lanes &= ~(1u << other);
    });
    return lanes;
}

// What is missing between the earlier `touch` and an access by `lane`, or null.
const char* missing_since(const Warp& warp, int lane, const Touch& touch) {
    if (touch.phase != warp.block.phase) return nullptr;
    if (touch.warp != warp.id) return "__syncthreads()";
    return unmet(warp, lane, touch) ? "__syncwarp()" : nullptr;
}

void note(const Warp& warp, int lane, Touch& touch) {
    const bool is_recent = touch.phase == warp.block.phase;
    const bool is_shared = is_recent && touch.warp != warp.id;
    const u32 others = is_recent && !is_shared ? unmet(warp, lane, touch) : 0;
    touch = {warp.block.phase, warp.meetings, others | 1u << lane,
             is_shared ? SeveralWarps : u8(warp.id)};
}
}  // namespace

void meet(Warp& warp, u32 lanes) {
    std::array<u32, Lanes> known{};
    each_lane(lanes, [&](int lane) {
        for (int other = 0; other < Lanes; ++other)
            known[other] = std::max(known[other], warp.last_met[lane][other]);
    });
    warp.meetings = warp.block.global.tick();
    each_lane(lanes, [&](int lane) { known[lane] = warp.meetings; });
    each_lane(lanes, [&](int lane) { warp.last_met[lane] = known; });
}

void check_race(Warp& warp, int lane, u64 address, u64 size, Access access, const char* value) {
    for (u64 at = address; at < address + size; ++at) {
        SharedUse& use = warp.block.uses[at];
        const char* missing = missing_since(warp, lane, use.written);
        if (value && value[at - address] == warp.block.shared[at]) missing = nullptr;
        if (!missing && access == Access::Write) missing = missing_since(warp, lane, use.read);
        if (missing)
            fail(LaunchFailure, "race on shared memory byte ", at, ": a ", missing, " is missing");
        note(warp, lane, access == Access::Write ? use.written : use.read);
    }
}

}  // namespace cudasim
