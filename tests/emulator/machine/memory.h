// Global memory. A device pointer is a host pointer, with inaccessible pages on both sides of each allocation.
#ifndef BSM_EMULATOR_MEMORY_H
#define BSM_EMULATOR_MEMORY_H

#include "kernel/instructions.h"

#include <cstddef>

namespace emulator {

constexpr u8 POISON = 0xff; // A NaN in every floating-point type.
constexpr size_t DEVICE_BYTES = size_t(16) << 30;

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

struct Allocation {
    u8 *begin, *end;
    const void *owner;

    bool holds(const u8 *at, size_t bytes) const { return at >= begin && at <= end && bytes <= size_t(end - at); }
};

u8 *allocate(size_t bytes, const void *owner); // Null if there is no room.
bool deallocate(const void *begin);
void deallocate_all(const void *owner);
const Allocation *nearest_allocation(const void *at); // Null if there is none.
bool is_allocated(const void *at, size_t bytes);

// Takes mprotect's flags.
void protect_allocations(int protection);

// Alignment leaves a few accessible bytes round an allocation. This gives one that is no longer poison, or null.
const u8 *find_stray_write();
const u8 *find_unpoisoned(const u8 *begin, const u8 *end);

// Guarded memory for the emulator's own use, never freed. `bytes` is a multiple of 64 KB.
u8 *map_scratch(size_t bytes);

} // namespace emulator

#endif
