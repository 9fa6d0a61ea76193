// Sorts the tokens' choices by their groups, keeping the order of the tokens. A choice's position is its row among the
// sorted ones. No block waits for another: each counts all the choices for itself.
#ifndef BSM_EXPERTS_SORT_CUH
#define BSM_EXPERTS_SORT_CUH

#include "experts/choices.cuh"
#include "scan.cuh"

DEVICE int &position_of(const bsm_choices &choices, u32 choice) {
    return static_cast<int *>(
        choices.positions.data)[choice / CHOICES * choices.positions.row_stride + choice % CHOICES];
}

// The n-th lowest group that some choice names, or -1. A whole warp calls this.
DEVICE int nth_chosen_group(const bsm_choices &choices, u32 n) {
    u32 past = 0;
#pragma unroll 1
    for (u32 round = 0; round <= n && past <= choices.groups; round++) {
        u32 lowest = choices.groups;
#pragma unroll 4
        for (u32 choice = threadIdx.x % 32; choice < choices.tokens * CHOICES; choice += 32)
            if (const u32 group = group_of(choices, choice); group >= past) lowest = min(lowest, group);
        past = ~__reduce_max_sync(~0u, ~lowest) + 1;
    }
    return past <= choices.groups ? past - 1 : -1;
}

// For each group, in shared memory.
struct GroupCount {
    u32 before, rest; // some choice, and from it on
};

// Leaves in `before` the position of each group's first choice from `first` on. The whole block calls this.
template <int BATCH>
DEVICE void count_choices(const bsm_choices &choices, u32 first, GroupCount *counts, bool writes_ends) {
    for (u32 group = threadIdx.x; group <= choices.groups; group += blockDim.x) counts[group] = {};
    __syncthreads();
    const u32 total = choices.tokens * CHOICES;
#pragma unroll 1
    for (u32 own = threadIdx.x; own < total; own += BATCH * blockDim.x) {
        u32 groups[BATCH]; // all loaded before the first is counted, as no load may pass an atomic
#pragma unroll
        for (int i = 0; i < BATCH; i++) groups[i] = group_of(choices, min(own + i * blockDim.x, total - 1));
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (const u32 choice = own + i * blockDim.x; choice < total)
                atomicAdd(choice < first ? &counts[groups[i]].before : &counts[groups[i]].rest, 1);
    }
    __syncthreads();
    if (threadIdx.x < 32) { // each lane takes a run of groups
        const u32 run = (choices.groups + 31) / 32, own = threadIdx.x * run, end = min(own + run, choices.groups);
        u32 rows = 0;
        for (u32 group = own; group < end; group++) rows += counts[group].before + counts[group].rest;
        rows = sum_so_far(rows) - rows;
        for (u32 group = own; group < end; group++) {
            const GroupCount count = counts[group];
            counts[group].before = rows + count.before;
            rows += count.before + count.rest;
            if (writes_ends) choices.ends[group] = rows;
        }
    }
    __syncthreads();
}

// Writes the positions of as many choices as the block has threads. Warps take their groups' next rows in turn.
DEVICE void sort_choices(const bsm_choices &choices, u32 first, GroupCount *counts) {
    count_choices<16>(choices, first, counts, first == 0);
    const u32 choice = first + threadIdx.x, lane = threadIdx.x % 32;
    const bool exists = choice < choices.tokens * CHOICES;
    const u32 group = exists ? group_of(choices, choice) : choices.groups;
    u32 alike = 0, position = 0; // a bit for each lane with this group
#pragma unroll
    for (int other = 0; other < 32; other++) alike |= u32(__shfl_sync(~0u, group, other) == group) << other;
#pragma unroll 1
    for (u32 turn = 0; turn < blockDim.x / 32; turn++) {
        if (turn == threadIdx.x / 32) {
            position = counts[group].before + __popc(alike & ((1u << lane) - 1));
            __syncwarp();
            if (alike >> lane == 1) counts[group].before = position + 1;
        }
        __syncthreads();
    }
    if (exists) position_of(choices, choice) = group < choices.groups ? position : -1;
    if (choices.row_tokens && group < choices.groups) choices.row_tokens[position] = choice / CHOICES;
}

// The whole grid calls this.
DEVICE void sort_all_choices(const bsm_choices &choices) {
#pragma unroll 1
    for (u32 first = blockIdx.x * blockDim.x; first < choices.tokens * CHOICES; first += gridDim.x * blockDim.x)
        sort_choices(choices, first, reinterpret_cast<GroupCount *>(shared_memory()));
}

// Finds the positions of COUNT choices from `first` on, without a sort: each is the number of choices that go before
// it. `ranks` is shared memory with room for COUNT of each warp. Thread i gets the position of choice i.
template <int COUNT> DEVICE int rank_choices(const bsm_choices &choices, u32 first, u32 *ranks) {
    const auto key_of = [&](u32 choice) { return group_of(choices, choice) * BSM_UNSORTED_CHOICES_MAX + choice; };
    const u32 own_key = key_of(first + min(threadIdx.x % 32, COUNT - 1));
    u32 keys[COUNT], earlier[COUNT] = {};
    u32 key = threadIdx.x < choices.tokens * CHOICES ? key_of(threadIdx.x) : ~0u; // loaded before any is waited for
#pragma unroll
    for (int i = 0; i < COUNT; i++) keys[i] = __shfl_sync(~0u, own_key, i), earlier[i] = key < keys[i];
#pragma unroll 4
    for (u32 choice = threadIdx.x + blockDim.x; choice < choices.tokens * CHOICES; choice += blockDim.x) {
        key = key_of(choice);
#pragma unroll
        for (int i = 0; i < COUNT; i++) earlier[i] += key < keys[i];
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const u32 of_warp = __reduce_add_sync(~0u, earlier[i]);
        if (threadIdx.x % 32 == 0) ranks[threadIdx.x / 32 * COUNT + i] = of_warp;
    }
    __syncthreads();
    u32 position = 0;
    for (u32 warp = 0; warp < blockDim.x / 32 && threadIdx.x < COUNT; warp++)
        position += ranks[warp * COUNT + threadIdx.x];
    return own_key / BSM_UNSORTED_CHOICES_MAX < choices.groups ? position : -1;
}

#endif
