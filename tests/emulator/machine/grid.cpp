// The life of a launch: its clusters one after another, and the checks on a block that exits.
#include "machine.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>

namespace emulator {
namespace {

constexpr u32 SHARED_ALIGNMENT = 1024;

// The end of a block's shared memory, which a guard page follows.
u8 *shared_limit(u32 rank) {
    constexpr size_t BYTES = 256 << 10;
    static u8 *arenas[MAX_CLUSTER];
    if (!arenas[rank]) arenas[rank] = map_scratch(BYTES);
    return arenas[rank] + BYTES;
}

// ptxas gives a kernel that uses setmaxnreg all the registers that its launch bounds allow.
u32 registers_at_launch(const Entry &entry) {
    const u32 threads = round_up(entry.max_threads ? entry.max_threads : MAX_THREADS, 128);
    return std::min(REGISTERS_PER_SM / (threads * std::max(entry.min_blocks, 1U)) / 8 * 8, 256U);
}

void reset_block(u32 index) {
    const Launch &launch = *cluster.launch;
    const u32 rank = index % launch.cluster_size;
    Block &block = cluster.blocks[rank];
    block.index = index;
    block.rank = rank;
    block.live = launch.threads;
    block.spare_registers = block.inbound_copies = block.proxy_fences = 0;
    block.at_sync.clear();
    block.wanting_registers.clear();
    block.barriers.clear();
    block.tensor = {};

    const size_t shared_bytes = round_up(launch.shared_bytes, SHARED_ALIGNMENT);
    block.shared = shared_limit(rank) - shared_bytes;
    memset(block.shared, POISON, shared_bytes);
    block.fence_needed.assign(shared_bytes / 16, 0);

    block.threads.assign(launch.threads, {});
    block.warps.assign((launch.threads + 31) / 32, {});
    block.warpgroups.assign(launch.threads / 128, {});
    for (u32 i = 0; i < launch.threads; i++) {
        Thread &thread = block.threads[i];
        Warp &warp = block.warps[i / 32];
        thread.block = &block;
        thread.warp = &warp;
        thread.index = i;
        warp.live |= 1U << thread.lane();
        if (thread.lane() == 0) {
            warp.lanes = &thread;
            warp.registers = registers_at_launch(*launch.entry);
        }
    }
}

void check_exit(const Block &block) {
    constexpr CUresult ERROR = CUDA_ERROR_LAUNCH_FAILED;
    if (block.inbound_copies) fault(ERROR, "the block exits with %u copies still inbound", block.inbound_copies);
    if (block.tensor.columns) fault(ERROR, "the block exits with tensor memory allocated");
    for (const Thread &thread : block.threads)
        if (!thread.stores.empty())
            fault(ERROR, "the block exits while a TMA store of thread %u is still reading", thread.index);
    for (const Warpgroup &warpgroup : block.warpgroups)
        if (!warpgroup.in_flight.empty()) fault(ERROR, "the block exits with a wgmma in flight");
    for (size_t i = 0; i < block.warps.size(); i++)
        if (block.warps[i].registers != block.warps[i / 4 * 4].registers)
            fault(ERROR, "the warps of warpgroup %zu did not all run the same setmaxnreg", i / 4);
    if (const u8 *stray = find_unpoisoned(block.shared + cluster.launch->shared_bytes, shared_limit(block.rank)))
        fault_out_of_bounds("a write", stray);
}

void check_end_of_grid() {
    self = nullptr; // The culprit is unknown.
    if (const u8 *stray = find_stray_write()) fault_out_of_bounds("a write", stray);
}

void thread_main() {
    const Launch &launch = *cluster.launch;
    launch.entry->run(launch.parameter);
    leave_barriers();
    if (!self->block->live) check_exit(*self->block);
    if (cluster.live) suspend(); // For good.
    if (cluster.blocks[0].index + launch.cluster_size == launch.blocks) check_end_of_grid();
    end_cluster();
}

void run_clusters() {
    const Launch &launch = *cluster.launch;
    for (u32 first = 0; first < launch.blocks && !faulted(); first += launch.cluster_size) {
        for (u32 rank = 0; rank < launch.cluster_size; rank++) reset_block(first + rank);
        cluster.live = launch.cluster_size * launch.threads;
        cluster.arrived = cluster.phase = 0;
        cluster.at_barrier.clear();
        cluster.at_count.clear();
        schedule(thread_main);
    }
}

} // namespace

CUresult run(const Launch &launch) {
    cluster.launch = &launch;
    place = {{}, {}, {launch.threads, 1, 1}, {launch.blocks, 1, 1}};
    seed_scheduler(launch.seed);

    // The previous kernel lasts until the first cluster can do no more without it. Any access until then is a race.
    cluster.previous_kernel_running = launch.dependent;
    cluster.after_previous_kernel.clear();
    if (launch.dependent) protect_allocations(launch.early_reads ? PROT_READ : PROT_NONE);
    const CUresult result = catch_faults(run_clusters);
    if (cluster.previous_kernel_running) protect_allocations(PROT_READ | PROT_WRITE);
    return result;
}

void end_previous_kernel() {
    protect_allocations(PROT_READ | PROT_WRITE);
    cluster.previous_kernel_running = false;
    wake_all(cluster.after_previous_kernel);
}

void check_previous_kernel_ended(const char *instruction, Access access) {
    if (cluster.previous_kernel_running && (access == Access::WRITE || !cluster.launch->early_reads))
        fault(CUDA_ERROR_LAUNCH_FAILED, "%s touches global memory before griddepcontrol.wait", instruction);
}

void arch::wait_for_previous_kernel() {
    if (cluster.previous_kernel_running) wait_in(cluster.after_previous_kernel, "griddepcontrol.wait");
}

void arch::let_next_kernel_start() {
    if (cluster.previous_kernel_running)
        fault(CUDA_ERROR_LAUNCH_FAILED, "griddepcontrol.launch_dependents comes before griddepcontrol.wait");
}

} // namespace emulator
