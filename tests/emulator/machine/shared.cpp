// Shared memory: addresses, ordinary accesses, and the copies into it other than TMA's.
#include "machine.h"

#include <cstring>

namespace emulator {

Block &locate(const char *instruction, u32 address, u32 bytes, u32 alignment, Scope scope) {
    const Launch &launch = *cluster.launch;
    const u32 rank = address >> RANK_SHIFT;
    if (scope == Scope::BLOCK ? rank != self->block->rank : rank >= launch.cluster_size)
        fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%s at shared address %#x is outside this %s", instruction, address,
              scope == Scope::BLOCK ? "block" : "cluster");
    Block &block = cluster.blocks[rank];
    const ptrdiff_t offset = block.at(address) - block.shared;
    if (offset < 0 || offset + bytes > launch.shared_bytes)
        fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%s is out of bounds: %u bytes at offset %td of %u bytes of shared memory",
              instruction, bytes, offset, launch.shared_bytes);
    if (address & (alignment - 1))
        fault(CUDA_ERROR_MISALIGNED_ADDRESS, "%s at shared offset %td is misaligned: it needs %u bytes", instruction,
              offset, alignment);
    if (!block.live)
        fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%s reaches block %u, which has exited", instruction, block.index);
    return block;
}

static u8 *access_shared(const char *instruction, u32 address, u32 bytes, Access access) {
    Block &block = locate(instruction, address, bytes, bytes, Scope::BLOCK);
    if (access == Access::WRITE) block.fence_needed_at(address) = block.proxy_fences + 1;
    return block.at(address);
}

void *shared_pointer(u32 address, u32 bytes, Access access) {
    return access_shared(access == Access::READ ? "ld.shared" : "st.shared", address, bytes, access);
}

u8 *arch::shared_memory() { return self->block->shared; }
u32 arch::shared_base() { return self->block->rank << RANK_SHIFT | RESERVED_SHARED_BYTES; }

u32 arch::in_block(u32 address, u32 rank) {
    if (rank >= cluster.launch->cluster_size)
        fault(CUDA_ERROR_ILLEGAL_ADDRESS, "mapa to rank %u of a cluster of %u", rank, cluster.launch->cluster_size);
    return rank << RANK_SHIFT | address % (1 << RANK_SHIFT);
}

// Any thread's fence counts for the whole block, since the fence may come on either side of a barrier.
void arch::publish_to_async_proxy() { self->block->proxy_fences++; }

void check_proxy_fence(const char *instruction, u32 address) {
    Block &block = *self->block;
    if (block.fence_needed_at(address) > block.proxy_fences)
        fault(CUDA_ERROR_LAUNCH_FAILED, "%s reads shared offset %td, written since the last fence.proxy.async",
              instruction, block.at(address) - block.shared);
}

void store_matrix_rows(u32 row, const u32 (&fragments)[4], bool transpose) {
    self->value = row;
    self->operands = fragments;
    whole_warp("stmatrix", [&] {
        const Thread *lanes = self->warp->lanes;
        for (u32 lane = 0; lane < 32; lane++) {
            u8 *to = access_shared("stmatrix", lanes[lane].value, 16, Access::WRITE);
            for (size_t i = 0; i < 8; i++) {
                // Lane 4r + c / 2 holds element (r, c) of each matrix.
                const size_t r = transpose ? i : lane % 8, c = transpose ? lane % 8 : i;
                const u16 element = static_cast<const u32 *>(lanes[4 * r + c / 2].operands)[lane / 8] >> c % 2 * 16;
                memcpy(to + 2 * i, &element, 2);
            }
        }
    });
}

// NOLINTNEXTLINE(readability-non-const-parameter): the acting lane writes them.
void load_matrix_rows(u32 *fragments, u32 count, u32 row, bool transpose) {
    self->value = row;
    self->operands = static_cast<const void *>(&fragments);
    whole_warp("ldmatrix", [&] {
        const Thread *lanes = self->warp->lanes;
        for (u32 matrix = 0; matrix < count; matrix++) {
            u16 elements[8][8];
            for (u32 r = 0; r < 8; r++)
                memcpy(elements[r], access_shared("ldmatrix", lanes[8 * matrix + r].value, 16, Access::READ), 16);
            for (u32 lane = 0; lane < 32; lane++) {
                const auto at = [&](u32 c) -> u32 { return transpose ? elements[c][lane / 4] : elements[lane / 4][c]; };
                (*static_cast<u32 *const *>(lanes[lane].operands))[matrix] = at(lane % 4 * 2) | at(lane % 4 * 2 + 1)
                                                                                                    << 16;
            }
        }
    });
}

static void start_copy(u32 to, const void *from, u32 size, u32 bytes) {
    if (bytes > size) fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "cp.async reads %u bytes of %u", bytes, size);
    // Like compute-sanitizer, this takes a short read for a whole one.
    if (bytes && !is_allocated(from, size)) fault_out_of_bounds("cp.async", from);
    if (reinterpret_cast<size_t>(from) % size)
        fault(CUDA_ERROR_MISALIGNED_ADDRESS, "cp.async at %p is misaligned", from);
    check_previous_kernel_ended("cp.async", Access::READ);
    memset(access_shared("cp.async", to, size, Access::WRITE), POISON, size);
    self->copies.push_back({to, size, {}});
    if (bytes) memcpy(self->copies.back().data, from, bytes);
    self->block->inbound_copies++;
}

void arch::copy_async(u32 to, const void *from, u32 bytes) { start_copy(to, from, 4, bytes); }
void arch::copy_unit_async(u32 to, const void *from, bool exists) { start_copy(to, from, 16, exists ? 16 : 0); }

static void land_copies(size_t count) {
    for (; self->copies_landed < count; self->block->inbound_copies--) {
        const Thread::Copy &copy = self->copies[self->copies_landed++];
        memcpy(access_shared("cp.async", copy.to, copy.bytes, Access::WRITE), copy.data, copy.bytes);
    }
}

void arch::wait_for_copies() {
    if (self->copies_landed < self->copies.size()) linger();
    land_copies(self->copies.size());
}

void arch::commit_copies() { self->copy_groups.push_back(self->copies.size()); }

// A copy lands only when a wait leaves it no choice.
void wait_for_committed_copies(u32 pending) {
    const std::vector<u32> &groups = self->copy_groups;
    if (groups.size() > pending) land_copies(groups[groups.size() - 1 - pending]);
}

void arch::barrier_arrive_after_copies(u32 barrier) {
    constexpr const char *INSTRUCTION = "cp.async.mbarrier.arrive";
    find_barrier(INSTRUCTION, barrier, Scope::BLOCK);
    later([barrier, started = self->copies.size()] {
        land_copies(started);
        update_barrier(find_barrier(INSTRUCTION, barrier, Scope::BLOCK), 1, 0);
    });
}

void arch::store_remote(u32 to, float x, float y, float z, float w, u32 barrier) {
    const std::array<float, 4> values = {x, y, z, w};
    start_write("st.async", to, 16, 16, barrier, [=](Block &block) { memcpy(block.at(to), values.data(), 16); });
}

} // namespace emulator
