// Instructions at which threads meet: in a warp, a block or a cluster. A thread that has exited counts as there.
#include "machine.h"

namespace emulator {
namespace {

bool all_at(const Warp &warp, u32 lanes, const char *instruction) {
    if ((warp.gathered & lanes) != lanes) return false;
    for (u32 rest = lanes; rest; rest &= rest - 1)
        if (warp.lanes[__builtin_ctz(rest)].waits_at != instruction) return false;
    return true;
}

void advance_cluster_barrier() {
    if (cluster.arrived != cluster.live) return;
    cluster.arrived = 0;
    cluster.phase++;
    wake_all(cluster.at_barrier);
}

} // namespace

// Gives the lanes to the one thread that is to act for them, and 0 to the others once it has released them.
u32 gather(const char *instruction, u32 mask) {
    Warp &warp = *self->warp;
    const u32 own = 1U << self->lane();
    if (!(mask & own)) fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "%s with mask %#x omits its own lane", instruction, mask);
    self->waits_at = instruction;
    self->released = false;
    warp.gathered |= own;
    for (; !self->released; suspend()) {
        const u32 lanes = mask & warp.live;
        if (all_at(warp, lanes, instruction)) {
            warp.gathered &= ~lanes;
            return lanes;
        }
    }
    return 0;
}

void release(u32 lanes) {
    Warp &warp = *self->warp;
    for (u32 rest = lanes; rest; rest &= rest - 1) warp.lanes[__builtin_ctz(rest)].released = true;
    // The acting lane queues with the others, so that none runs ahead of its warp.
    wake(warp, lanes);
    suspend();
}

void leave_barriers() {
    self->waits_at = nullptr;
    self->warp->live &= ~(1U << self->lane());
    wake(*self->warp, self->warp->gathered);

    Block &block = *self->block;
    if (--block.live == block.at_sync.size()) wake_all(block.at_sync);

    cluster.live--;
    if (self->in_cluster_barrier && self->cluster_phase == cluster.phase) cluster.arrived--;
    advance_cluster_barrier();
}

void sync_warp(u32 lanes) {
    together("__syncwarp", lanes, [](u32) {});
}

u64 shuffle(u32 lanes, u64 value, u32 from_lane) {
    const struct Request {
        u64 value;
        u32 from_lane;
    } request = {value, from_lane};
    self->operands = &request;
    together("shfl.sync", lanes, [](u32 present) {
        Thread *threads = self->warp->lanes;
        const auto request_of = [&](u32 lane) { return static_cast<const Request *>(threads[lane].operands); };
        for (u32 rest = present; rest; rest &= rest - 1) {
            const u32 lane = __builtin_ctz(rest), from = request_of(lane)->from_lane;
            threads[lane].value = present >> from & 1 ? request_of(from)->value : ~0ULL;
        }
    });
    return self->value;
}

bool arch::elect_one() {
    self->value = false;
    together("elect.sync", ALL_LANES, [](u32 lanes) { self->warp->lanes[__builtin_ctz(lanes)].value = true; });
    return self->value;
}

void sync_threads() {
    Block &block = *self->block;
    self->waits_at = "__syncthreads";
    block.at_sync.push_back(self);
    if (block.at_sync.size() == block.live) wake_all(block.at_sync);
    suspend();
}

bool sync_threads_or(bool own) {
    Block &block = *self->block;
    sync_threads(); // Until all have read the last result.
    block.any_at_sync = false;
    sync_threads();
    block.any_at_sync |= own;
    sync_threads();
    return block.any_at_sync;
}

void arch::count_down(u32 *count, u32 by) {
    whole_warp("red.release", [&] {
        publish_to_async_proxy();
        *count -= by;
        wake_all(cluster.at_count);
    });
}

// Clusters run one after another, so waiting for a later one is a deadlock.
void arch::wait_for_zero(const u32 *count) {
    while (*count) wait_in(cluster.at_count, "ld.relaxed");
}

void arch::cluster_arrive() {
    together("barrier.cluster.arrive", ALL_LANES, [](u32) {});
    if (self->in_cluster_barrier) fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "barrier.cluster.arrive twice with no wait");
    self->in_cluster_barrier = true;
    self->cluster_phase = cluster.phase;
    cluster.arrived++;
    advance_cluster_barrier();
}

void arch::cluster_wait() {
    together("barrier.cluster.wait (for its warp)", ALL_LANES, [](u32) {});
    if (!self->in_cluster_barrier) fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "barrier.cluster.wait with no arrive");
    if (self->cluster_phase == cluster.phase) wait_in(cluster.at_barrier, "barrier.cluster.wait");
    self->in_cluster_barrier = false;
}

void set_registers(u32 count, bool grow) {
    const char *instruction = grow ? "setmaxnreg.inc" : "setmaxnreg.dec";
    whole_warp(instruction, [&] {
        Block &block = *self->block;
        Warp &warp = *self->warp;
        if (self->index / 128 >= block.warpgroups.size())
            fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "%s in an incomplete warpgroup", instruction);
        if (count < 24 || count > 256 || count % 8 || (grow ? count < warp.registers : count > warp.registers))
            fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "%s from %u to %u registers", instruction, warp.registers, count);
        while (block.spare_registers + warp.registers < count) wait_in(block.wanting_registers, instruction);
        block.spare_registers += warp.registers - count;
        warp.registers = count;
        wake_all(block.wanting_registers);
    });
}

} // namespace emulator
