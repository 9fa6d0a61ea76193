#include "memory.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

namespace emulator {
namespace {

constexpr size_t ALIGNMENT = 256, GUARD_BYTES = 16 << 20, SCRATCH_GUARD_BYTES = 64 << 10;
constexpr size_t POISONED_BYTES = 16 << 20; // The rest of a huge allocation stays untouched, and so costs nothing.

struct Mapping : Allocation {
    u8 *pages;
    size_t page_bytes;
};
std::vector<Mapping> mappings;

u8 *map_guarded(size_t bytes, size_t guard) {
    void *all = mmap(nullptr, bytes + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (all == MAP_FAILED) return nullptr;
    u8 *inner = static_cast<u8 *>(all) + guard;
    if (mprotect(inner, bytes, PROT_READ | PROT_WRITE) == 0) return inner;
    munmap(all, bytes + 2 * guard);
    return nullptr;
}

template <class Test> bool unmap_if(Test test) {
    const auto doomed = std::partition(mappings.begin(), mappings.end(), [&](const Mapping &m) { return !test(m); });
    const bool found = doomed != mappings.end();
    for (auto m = doomed; m != mappings.end(); ++m) munmap(m->pages - GUARD_BYTES, m->page_bytes + 2 * GUARD_BYTES);
    mappings.erase(doomed, mappings.end());
    return found;
}

} // namespace

u8 *allocate(size_t bytes, const void *owner) {
    size_t used = 0;
    for (const Mapping &m : mappings) used += m.end - m.begin;
    if (bytes > DEVICE_BYTES - used) return nullptr;

    const size_t page_bytes = round_up(bytes, sysconf(_SC_PAGESIZE));
    u8 *pages = map_guarded(page_bytes, GUARD_BYTES);
    if (!pages) return nullptr;
    u8 *begin = pages + page_bytes - round_up(bytes, ALIGNMENT); // Overruns are commoner than underruns.
    memset(pages, POISON, std::min(page_bytes, POISONED_BYTES));
    memset(pages + page_bytes - ALIGNMENT, POISON, ALIGNMENT);
    mappings.push_back({{begin, begin + bytes, owner}, pages, page_bytes});
    return begin;
}

bool deallocate(const void *begin) {
    return unmap_if([&](const Mapping &m) { return m.begin == begin; });
}

void deallocate_all(const void *owner) {
    unmap_if([&](const Mapping &m) { return m.owner == owner; });
}

const Allocation *nearest_allocation(const void *at) {
    const u8 *byte = static_cast<const u8 *>(at);
    for (const Mapping &m : mappings)
        if (byte >= m.pages - GUARD_BYTES && byte < m.pages + m.page_bytes + GUARD_BYTES) return &m;
    return nullptr;
}

bool is_allocated(const void *at, size_t bytes) {
    const Allocation *allocation = nearest_allocation(at);
    return allocation && allocation->holds(static_cast<const u8 *>(at), bytes);
}

void protect_allocations(int protection) {
    for (const Mapping &m : mappings) mprotect(m.pages, m.page_bytes, protection);
}

const u8 *find_unpoisoned(const u8 *begin, const u8 *end) {
    const u8 *found = std::find_if(begin, end, [](u8 byte) { return byte != POISON; });
    return found == end ? nullptr : found;
}

const u8 *find_stray_write() {
    for (const Mapping &m : mappings) {
        if (const u8 *before = find_unpoisoned(m.pages, m.begin)) return before;
        if (const u8 *after = find_unpoisoned(m.end, m.pages + m.page_bytes)) return after;
    }
    return nullptr;
}

u8 *map_scratch(size_t bytes) {
    if (u8 *scratch = map_guarded(bytes, SCRATCH_GUARD_BYTES)) return scratch;
    perror("emulator: mmap");
    abort();
}

} // namespace emulator
