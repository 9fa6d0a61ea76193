// What the end of a ragged group asks of the computing warps.
#ifndef BSM_SM90_RAGGED_CUH
#define BSM_SM90_RAGGED_CUH

#include "sm90/main_loop.cuh"

// A warpgroup whose rows all lie past the end leaves the tensor cores to the others.
DEVICE bool is_idle(const Tile &tile, const Seat &seat) {
    return RAGGED && CUT == Rows::SIDE && TEAMS == 1 && TEAM_WARPGROUPS > 1 &&
           tile.first[Rows::SIDE] + int(seat.slab_row(0)) >= tile.end;
}

DEVICE void pass_over(Ring &ring, int steps) {
#pragma unroll 1
    for (int step = 0; step < steps; step++, ring.advance()) {
        ring.wait_until_full();
        ring.release();
    }
}

// Groups that cut K share their first and last step with their neighbours, whose elements are zeroed here.
// Both operands need it, since zero times NaN is NaN.
template <class X> DEVICE void trim(const Tile &tile, u32 stage, const Seat &seat) {
    constexpr int UNITS = LINE_BYTES / 16, ELEMENTS = 16 / X::ELEMENT_BYTES;
    const int begin = tile.begin - tile.k_of<X>(0), end = tile.end - tile.k_of<X>(0);
    if (begin <= 0 && end >= X::STEP_K) return;
#pragma unroll 1
    for (int i = 32 * seat.warp + lane(); i < X::EXTENT * UNITS; i += 32 * TEAM_WARPS) {
        const int line = i / UNITS, k = X::IS_K_MAJOR ? (i ^ line) % UNITS * ELEMENTS : line % SLAB;
        const uint4 unit = load_shared_words(stage + X::AT + 16 * i);
        u32 words[4] = {unit.x, unit.y, unit.z, unit.w};
        if (k >= begin && k + (X::IS_K_MAJOR ? ELEMENTS : 1) <= end) continue;
#pragma unroll
        for (int byte = 0; byte < 16; byte += X::ELEMENT_BYTES) {
            const int own_k = X::IS_K_MAJOR ? k + byte / X::ELEMENT_BYTES : k;
            if (own_k < begin || own_k >= end)
                words[byte / 4] &= ~((X::ELEMENT_BYTES == 2 ? 0xFFFFu : 0xFFu) << byte % 4 * 8);
        }
        store_shared4(stage + X::AT + 16 * i, words);
    }
}

// Sums all steps but the last, then the last, and trims the first step of each part. `trims` counts the parts so far.
template <class Callback>
DEVICE void sum_trimmed(const Args &args, Tile part, Accumulator &sum, Ring &ring, const Seat &seat, u32 &trims,
                        Callback all_issued) {
#pragma unroll 1
    for (int left = part.steps; left > 0; left -= part.steps, part.first_step += part.steps) {
        part.steps = max(left - 1, 1);
        ring.wait_until_full();
        trim<A>(part, ring.tiles(), seat);
        trim<B>(part, ring.tiles(), seat);
        publish_to_async_proxy();
        barrier_arrive(barrier_of(args, TRIMMED, seat.team));
        barrier_wait(barrier_of(args, TRIMMED, seat.team), trims++ & 1);
        sum_tile(args, part, sum, ring, seat, [] {});
    }
    all_issued();
}

#endif
