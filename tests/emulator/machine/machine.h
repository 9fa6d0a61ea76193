// The state of the one cluster that is running, and the services that instructions are built from.
//
// A fault abandons every fibre without unwinding, so a fibre's stack must own no heap memory.
#ifndef BSM_EMULATOR_MACHINE_H
#define BSM_EMULATOR_MACHINE_H

#include "fibre.h"
#include "launch.h"
#include "memory.h"

#include <array>
#include <deque>
#include <functional>
#include <vector>

namespace emulator {

constexpr u32 ALL_LANES = ~0U;
constexpr u32 RANK_SHIFT = 24; // As on a card, a shared address carries its block's rank in the top byte.

struct Thread;
struct Block;
using Waiters = std::vector<Thread *>;

struct Barrier {
    u32 address, arrivals, pending_arrivals;
    int pending_bytes;
    u32 phase;
    bool published;
    Waiters waiters;
};

struct Box {
    TensorMap map;
    int origin[3];
    u32 shared;
};

struct TmaStore {
    Box box;
    u32 group;
    std::vector<u8> source_at_issue;
};

struct Mma {
    Operand a, b;
    u32 columns;
    bool accumulate, read_early;
    u32 warps_issued;
    float *accumulators[128];
    const u32 *a_fragments[128];
    u8 a_bytes[64][32], b_bytes[256][32];

    Mma() {} // NOLINT: zeroing 11 KB for each wgmma would cost more than issuing it.
};

struct Warpgroup {
    std::deque<Mma> in_flight;
    u32 completed = 0;
    Waiters waiters;
};

struct Warp {
    Thread *lanes;
    u32 live, ready, gathered; // Masks of lanes.
    bool queued, straggles;
    u32 registers;
    bool mma_fenced;
    u32 mmas_issued;
    std::vector<u32> mma_groups; // `mmas_issued` at each commit not yet waited for.
};

struct Thread {
    Fibre fibre;
    Block *block;
    Warp *warp;
    u32 index;

    const char *waits_at;
    const Barrier *waits_on;
    u32 member_mask;
    bool released;
    u64 value;            // What it brings to a warp-wide instruction, and takes from it.
    const void *operands; // The same, for what does not fit.

    bool in_cluster_barrier;
    u32 cluster_phase;

    struct Copy {
        u32 to, bytes;
        u8 data[16];
    };
    std::vector<Copy> copies;
    u32 copies_landed;
    std::vector<u32> copy_groups; // The number of `copies` at each commit.
    std::vector<TmaStore> stores;
    u32 store_groups;

    u32 lane() const { return index % 32; }
};

struct TensorMemory {
    std::vector<u32> cells;
    u32 first_column, columns; // That are allocated.
    std::vector<std::function<void()>> started;
    size_t done;
};

struct Block {
    u32 index, rank;
    std::vector<Thread> threads;
    std::vector<Warp> warps;
    std::vector<Warpgroup> warpgroups;
    u32 live;
    Waiters at_sync, wanting_registers;
    u32 spare_registers;
    bool any_at_sync;

    TensorMemory tensor;
    u8 *shared;
    std::deque<Barrier> barriers;
    u32 inbound_copies;
    u32 proxy_fences;
    std::vector<u32> fence_needed; // For each 16 bytes: the value `proxy_fences` must reach to cover their last write.

    u8 *at(u32 address) const { return shared + address % (1 << RANK_SHIFT) - RESERVED_SHARED_BYTES; }
    u32 &fence_needed_at(u32 address) { return fence_needed[(at(address) - shared) / 16]; }
};

struct Cluster {
    const Launch *launch;
    std::array<Block, MAX_CLUSTER> blocks;
    u32 live, arrived, phase;
    Waiters at_barrier, at_count;
    bool previous_kernel_running;
    Waiters after_previous_kernel;
};

extern Cluster cluster;
extern Thread *self; // The running thread, or the one that started the running event.

// ---- scheduler.cpp

void seed_scheduler(u64 seed);
u32 random_below(u32 limit);
void schedule(void (*thread_main)()); // Returns at end_cluster().
[[noreturn]] void end_cluster();

void suspend(); // Until woken.
void wake(Warp &warp, u32 lanes);
void wait_in(Waiters &waiters, const char *instruction);
void wake_all(Waiters &waiters);
void later(std::function<void()> event); // Events happen in any order, mostly when no thread can run.
void linger();                           // Suspends for as long as an event might take.

// ---- faults.cpp

CUresult catch_faults(void (*body)());
bool faulted();
[[noreturn]] void fault(CUresult error, const char *format, ...) __attribute__((format(printf, 2, 3)));
[[noreturn]] void fault_out_of_bounds(const char *what, const void *address);
[[noreturn]] void fault_deadlock();

// ---- grid.cpp

void end_previous_kernel();
void check_previous_kernel_ended(const char *instruction, Access access);

// ---- sync.cpp

u32 gather(const char *instruction, u32 mask);
void release(u32 lanes);
void leave_barriers();

// Waits for the live lanes of `mask`. One of them runs `action(lanes)`, which may itself wait, and then all go on.
template <class Action> void together(const char *instruction, u32 mask, Action action) {
    if (const u32 lanes = gather(instruction, mask)) {
        action(lanes);
        release(lanes);
    }
}

// The same for an instruction that needs all 32 lanes.
template <class Action> void whole_warp(const char *instruction, Action action) {
    together(instruction, ALL_LANES, [&](u32 lanes) {
        if (lanes != ALL_LANES) fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "%s with only lanes %#x", instruction, lanes);
        action();
    });
}

// ---- shared.cpp

enum class Scope { BLOCK, CLUSTER };

// The block that holds the range, after checking it.
Block &locate(const char *instruction, u32 address, u32 bytes, u32 alignment, Scope scope);
void check_proxy_fence(const char *instruction, u32 address);

// Chunks of 16 bytes trade places within `span` bytes, according to address bits 7 to 9.
inline u32 swizzle(u32 address, u32 span) { return address ^ (address >> 3 & (span - 16)); }

// ---- mbarrier.cpp

Barrier &find_barrier(const char *instruction, u32 address, Scope scope);
void update_barrier(Barrier &barrier, u32 arrivals, int bytes);

// Starts an asynchronous write that counts on `barrier`. The range is poison until `land` has filled it.
template <class Land> void start_write(const char *instruction, u32 to, u32 bytes, u32 align, u32 barrier, Land land) {
    Block &block = locate(instruction, to, bytes, align, Scope::CLUSTER);
    if (barrier >> RANK_SHIFT != block.rank)
        fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%s to %#x counts on mbarrier %#x of another block", instruction, to,
              barrier);
    find_barrier(instruction, barrier, Scope::CLUSTER);
    __builtin_memset(block.at(to), POISON, bytes);
    block.inbound_copies++;
    later([=, &block] {
        land(block);
        block.inbound_copies--;
        update_barrier(find_barrier(instruction, barrier, Scope::CLUSTER), 0, -int(bytes));
    });
}

} // namespace emulator

#endif
