// Tensor copies. A load lands as a late event; a store reads its source when a wait leaves it no choice.
#include "machine.h"

#include <algorithm>
#include <cstring>

namespace emulator {
namespace {

constexpr u32 SHARED_ALIGNMENT = 128;

u32 row_bytes(const TensorMap &map) { return map.box[0] * map.element_bytes; }
u32 box_bytes(const TensorMap &map) { return row_bytes(map) * map.box[1] * map.box[2]; }

TensorMap read_map(const char *instruction, const void *address) {
    if (reinterpret_cast<size_t>(address) % 64)
        fault(CUDA_ERROR_MISALIGNED_ADDRESS, "%s with a misaligned tensor map at %p", instruction, address);
    TensorMap map;
    memcpy(&map, address, sizeof map);
    if (map.magic != TensorMap::MAGIC)
        fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "%s with a tensor map that was never encoded", instruction);
    return map;
}

Box describe_box(const char *instruction, const void *address, int x, int y, int z, u32 shared) {
    const TensorMap map = read_map(instruction, address);
    if (map.rank != 3) fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "%s with a tensor map of rank %u", instruction, map.rank);
    if (x * map.element_bytes % 16)
        fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "%s at x = %d is misaligned: it needs 16 bytes", instruction, x);
    if (map.swizzle_bytes > 16 && row_bytes(map) != map.swizzle_bytes)
        fault(CUDA_ERROR_NOT_SUPPORTED, "%s of rows narrower than their swizzle is not emulated", instruction);
    return {map, {x, y, z}, shared};
}

// Calls visit(shared address, global pointer, bytes) for each 16 bytes of the box, with as many as are in the tensor.
template <class Visit> void for_each_chunk(const char *instruction, const Box &box, Visit visit) {
    const TensorMap &map = box.map;
    const Allocation *allocation = nearest_allocation(map.base);
    const i64 left = i64(box.origin[0]) * map.element_bytes, width = i64(map.size[0]) * map.element_bytes;
    u32 shared = box.shared;
    for (i64 z = box.origin[2]; z < i64(box.origin[2]) + map.box[2]; z++)
        for (i64 y = box.origin[1]; y < i64(box.origin[1]) + map.box[1]; y++) {
            const bool row_inside = u64(y) < map.size[1] && u64(z) < map.size[2];
            for (i64 x = left; x < left + row_bytes(map); x += 16, shared += 16) {
                const size_t bytes = row_inside && x >= 0 ? std::clamp<i64>(width - x, 0, 16) : 0;
                u8 *global = bytes ? map.base + z * map.stride[2] + y * map.stride[1] + x : nullptr;
                if (bytes && !(allocation && allocation->holds(global, bytes)))
                    fault_out_of_bounds(instruction, global);
                visit(swizzle(shared, map.swizzle_bytes), global, bytes);
            }
        }
}

void start_load(u32 to, const void *map, int x, int y, int z, u32 barrier) {
    constexpr const char *INSTRUCTION = "a TMA load";
    const Box box = describe_box(INSTRUCTION, map, x, y, z, to);
    check_previous_kernel_ended(INSTRUCTION, Access::READ);
    start_write(INSTRUCTION, to, box_bytes(box.map), SHARED_ALIGNMENT, barrier, [box](Block &block) {
        for_each_chunk(INSTRUCTION, box, [&](u32 shared, const u8 *global, size_t bytes) {
            block.fence_needed_at(shared) = 0;
            memset(block.at(shared), 0, 16);
            if (bytes == 16)
                memcpy(block.at(shared), global, 16); // A constant size is inlined.
            else if (bytes)
                memcpy(block.at(shared), global, bytes);
        });
    });
}

void finish_store(const TmaStore &store) {
    const Block &block = *self->block;
    for_each_chunk("a TMA store", store.box, [&](u32 shared, u8 *global, size_t bytes) {
        if (!bytes) return;
        if (memcmp(block.at(shared), &store.source_at_issue[shared - store.box.shared], bytes) != 0)
            fault(CUDA_ERROR_LAUNCH_FAILED, "shared offset %td changed while a TMA store was reading it",
                  block.at(shared) - block.shared);
        memcpy(global, block.at(shared), 16); // As on a card, even where the row ends within these bytes.
    });
}

void check_bulk_source(const char *instruction, const void *from, u32 bytes) {
    if (bytes == 0 || bytes % 16 || reinterpret_cast<size_t>(from) % 16)
        fault(CUDA_ERROR_MISALIGNED_ADDRESS, "%s of %u bytes at %p is misaligned", instruction, bytes, from);
    if (!is_allocated(from, bytes)) fault_out_of_bounds(instruction, from);
}

} // namespace

void arch::copy_bulk(u32 to, const void *from, u32 bytes, u32 barrier) {
    constexpr const char *INSTRUCTION = "cp.async.bulk";
    check_bulk_source(INSTRUCTION, from, bytes);
    check_previous_kernel_ended(INSTRUCTION, Access::READ);
    start_write(INSTRUCTION, to, bytes, 16, barrier, [=](Block &block) { memcpy(block.at(to), from, bytes); });
}

void arch::prefetch_bulk(const void *from, u32 bytes) { check_bulk_source("cp.async.bulk.prefetch", from, bytes); }

u32 arch::start_fetch(const void *at, u64) {
    if (reinterpret_cast<size_t>(at) % 4) fault(CUDA_ERROR_MISALIGNED_ADDRESS, "a fetch at %p is misaligned", at);
    if (!is_allocated(at, 4)) fault_out_of_bounds("a fetch", at);
    return 0;
}

void arch::tma_prefetch_map(const void *) {}
void arch::tma_prefetch(const void *map, int x, int y, int z) { describe_box("a TMA prefetch", map, x, y, z, 0); }

void arch::tma_load(u32 to, const void *map, int x, int y, int z, u32 barrier, u64) {
    start_load(to, map, x, y, z, barrier);
}

void arch::tma_multicast(u32 to, const void *map, int x, int y, int z, u32 barrier, u64, u16 ranks) {
    if (!ranks || ranks >> cluster.launch->cluster_size)
        fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a multicast to ranks %#x of a cluster of %u", ranks,
              cluster.launch->cluster_size);
    for (u32 rank = 0; ranks >> rank; rank++)
        if (ranks >> rank & 1) start_load(in_block(to, rank), map, x, y, z, in_block(barrier, rank));
}

void arch::tma_store(const void *map, int x, int y, int z, u32 from, u64) {
    constexpr const char *INSTRUCTION = "a TMA store";
    const Box box = describe_box(INSTRUCTION, map, x, y, z, from);
    if (x < 0 || y < 0 || z < 0) fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "%s at (%d, %d, %d)", INSTRUCTION, x, y, z);
    check_previous_kernel_ended(INSTRUCTION, Access::WRITE);
    const u8 *source = locate(INSTRUCTION, from, box_bytes(box.map), SHARED_ALIGNMENT, Scope::BLOCK).at(from);
    for_each_chunk(INSTRUCTION, box, [](u32 shared, const u8 *, size_t bytes) {
        if (bytes) check_proxy_fence(INSTRUCTION, shared);
    });
    self->stores.push_back({box, self->store_groups, {source, source + box_bytes(box.map)}});
}

void arch::tma_store_commit() { self->store_groups++; }

void wait_for_stores(u32 pending) {
    std::vector<TmaStore> &stores = self->stores;
    const auto is_due = [&](const TmaStore &store) { return store.group + pending < self->store_groups; };
    const auto end = std::partition_point(stores.begin(), stores.end(), is_due);
    if (end == stores.begin()) return;
    linger();
    std::for_each(stores.begin(), end, finish_store);
    stores.erase(stores.begin(), end);
}

} // namespace emulator
