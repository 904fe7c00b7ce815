// Races between pieces of work on different streams, or on different branches of a graph. Two may
// not touch one byte if either writes it, unless an event or the host orders them.
#include "device.h"

namespace cudasim {

namespace {
constexpr u64 Remembered = 4096;  // pieces of work on each stream

Footprint* current = nullptr;

void sort_and_join(std::vector<Extent>& extents) {
    std::ranges::sort(extents, {}, &Extent::address);
    std::vector<Extent> joined;
    for (Extent each : extents)
        if (joined.empty() || each.address > joined.back().end())
            joined.push_back(each);
        else if (each.end() > joined.back().end())
            joined.back().size = each.end() - joined.back().address;
    extents = std::move(joined);
}

// The first address in both sorted lists, or zero.
u64 overlap(const std::vector<Extent>& left, const std::vector<Extent>& right) {
    for (auto a = left.begin(), b = right.begin(); a != left.end() && b != right.end();)
        if (a->end() <= b->address)
            ++a;
        else if (b->end() <= a->address)
            ++b;
        else
            return std::max(a->address, b->address);
    return 0;
}

bool writes(Use use) { return use == Use::Write || use == Use::StrongWrite; }
bool is_strong(Use use) { return use == Use::StrongRead || use == Use::StrongWrite; }
const char* verb(Use use) { return writes(use) ? " writes " : " reads "; }

void compare(const Footprint& first, const Footprint& second) {
    for (int a = 0; a < UseCount; ++a)
        for (int b = 0; b < UseCount; ++b) {
            if (!(writes(Use(a)) || writes(Use(b))) || (is_strong(Use(a)) && is_strong(Use(b))))
                continue;
            if (const u64 address = overlap(first.extents[a], second.extents[b]))
                fail(LaunchFailure, "race between streams: ", first.name, verb(Use(a)), "byte ",
                     address - find_array(address).address, " of an array of ",
                     find_array(address).size, ", ", second.name, verb(Use(b)),
                     "it, and no event orders the two");
        }
}
}  // namespace

bool is_noting_uses() { return current; }

void name_work(const std::string& name) {
    if (current) current->name = name;
}

void note_use(u64 address, u64 size, Use use) {
    if (!current || !size) return;
    auto& extents = current->extents[int(use)];
    if (!extents.empty() && extents.back().end() == address)
        extents.back().size += size;
    else
        extents.push_back({address, size});
}

void History::run(const Work& work, const Position& place, u64 queued_at, u64 now) {
    Footprint own;
    Footprint* const graph = std::exchange(current, &own);
    try {
        work();
    } catch (...) {
        current = graph;
        throw;
    }
    current = graph;
    if (own.name.empty()) return;  // bookkeeping
    for (int use = 0; use < UseCount; ++use) {
        sort_and_join(own.extents[use]);
        for (Extent each : own.extents[use]) note_use(each.address, each.size, Use(use));
    }
    for (const auto& [stream, pieces] : done) {
        if (stream == place.stream) continue;
        const auto found = place.behind.find(stream);
        const u64 awaited = found == place.behind.end() ? 0 : found->second;
        for (const Piece& piece : pieces | std::views::reverse) {
            if (piece.count <= awaited || piece.ran_at < queued_at) break;
            compare(piece.footprint, own);
        }
    }
    auto& pieces = done[place.stream];
    pieces.push_back({place.count, now, std::move(own)});
    if (pieces.size() > Remembered) pieces.pop_front();
}

}  // namespace cudasim
