// mbarriers. The eight bytes in shared memory hold a mark and an index, so that a write over them is noticed.
#include "machine.h"

#include <cstdlib>
#include <cstring>

namespace emulator {

constexpr u64 MARK = u64(0xfffefffd) << 32; // Still NaN, should a kernel read it as data.
constexpr int MAX_COUNT = (1 << 20) - 1;

Barrier &find_barrier(const char *instruction, u32 address, Scope scope) {
    Block &block = locate(instruction, address, 8, 8, scope);
    const ptrdiff_t offset = block.at(address) - block.shared;
    u64 stored;
    memcpy(&stored, block.at(address), 8);
    if (stored - MARK >= block.barriers.size())
        fault(CUDA_ERROR_LAUNCH_FAILED, "%s on an uninitialised or overwritten mbarrier at offset %td of block %u",
              instruction, offset, block.index);
    Barrier &barrier = block.barriers[stored - MARK];
    if (&block != self->block && !barrier.published)
        fault(CUDA_ERROR_LAUNCH_FAILED, "%s on the mbarrier at offset %td of block %u before its fence.mbarrier_init",
              instruction, offset, block.index);
    return barrier;
}

void update_barrier(Barrier &barrier, u32 arrivals, int bytes) {
    const Block &block = cluster.blocks[barrier.address >> RANK_SHIFT];
    barrier.pending_bytes += bytes;
    if (arrivals > barrier.pending_arrivals || abs(barrier.pending_bytes) > MAX_COUNT)
        fault(CUDA_ERROR_LAUNCH_FAILED,
              "the mbarrier at offset %td of block %u overflows: %d arrivals and %d bytes due",
              block.at(barrier.address) - block.shared, block.index, int(barrier.pending_arrivals - arrivals),
              barrier.pending_bytes);
    barrier.pending_arrivals -= arrivals;
    if (barrier.pending_arrivals || barrier.pending_bytes) return;
    barrier.pending_arrivals = barrier.arrivals;
    barrier.phase++;
    wake_all(barrier.waiters);
}

void arch::barrier_init(u32 barrier, u32 arrivals) {
    Block &block = locate("mbarrier.init", barrier, 8, 8, Scope::BLOCK);
    if (arrivals < 1 || arrivals > MAX_COUNT)
        fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "mbarrier.init with %u arrivals", arrivals);
    const u64 stored = MARK + block.barriers.size();
    memcpy(block.at(barrier), &stored, 8);
    block.barriers.push_back({barrier, arrivals, arrivals, 0, 0, false, {}});
}

void arch::publish_barriers() {
    for (Barrier &barrier : self->block->barriers) barrier.published = true;
}

void arch::barrier_arrive(u32 barrier) { update_barrier(find_barrier("mbarrier.arrive", barrier, Scope::BLOCK), 1, 0); }

void arch::barrier_arrive_remote(u32 barrier) {
    // Early enough to precede the other block's mbarrier.init, or late enough to follow its exit.
    if (random_below(2)) linger();
    update_barrier(find_barrier("mbarrier.arrive", barrier, Scope::CLUSTER), 1, 0);
}

void arch::barrier_arrive_expecting(u32 barrier, u32 bytes) {
    update_barrier(find_barrier("mbarrier.arrive.expect_tx", barrier, Scope::BLOCK), 1, int(bytes));
}

void arch::barrier_wait(u32 barrier, u32 parity) {
    constexpr const char *INSTRUCTION = "mbarrier.try_wait";
    if (parity > 1) fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "%s with parity %u", INSTRUCTION, parity);
    Barrier &state = find_barrier(INSTRUCTION, barrier, Scope::BLOCK);
    self->waits_on = &state;
    while (state.phase % 2 == parity) wait_in(state.waiters, INSTRUCTION);
    self->waits_on = nullptr;
}

} // namespace emulator
