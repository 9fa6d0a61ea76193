// Which tiles a block computes. Every warp runs its own copy, and all copies agree.
//
// Blocks are persistent. They walk along N through bands of a few patches of M, so that one wave reads few distinct
// rows of A and B. Patches that would leave the last wave mostly empty have their K split over a cluster instead;
// with a small M that is all of them.
#ifndef BSM_SM90_SCHEDULER_CUH
#define BSM_SM90_SCHEDULER_CUH

#include "sm90/roster.cuh"
#include "sm90/verdict.cuh"

struct Tile {
    int group;
    int first[2];   // row of A, and of B
    int begin, end; // of a ragged group, along the side CUT
    int first_step, steps;
    bool is_split;
    bool is_wide; // its MX operands could not be folded

    template <class X> DEVICE int k_of(int step) const {
        return (CUT == 2 ? origin_of(begin) : 0) + (first_step + step) * X::STEP_K;
    }

    DEVICE int end_along(const Args &args, int side) const { return RAGGED && side == CUT ? end : args.sides[side]; }
};

// A block's place in its cluster: along M, then along N, then along K.
template <int SIDE> DEVICE u32 place_along() {
    constexpr int BELOW = SIDE ? CLUSTER[0] : 1, COUNT = CLUSTER[SIDE];
    return blockIdx.x / BELOW % COUNT;
}
DEVICE u32 part_of_k() { return blockIdx.x / PATCH_BLOCKS % SPLIT; }
DEVICE u32 first_rank_of_patch() { return part_of_k() * PATCH_BLOCKS; }
DEVICE u32 rank_with_part(u32 part) { return part * PATCH_BLOCKS + blockIdx.x % PATCH_BLOCKS; }

// Leaves the remainder in `x`.
DEVICE u32 divide(u32 &x, const bsm_divisor &by) {
    const u32 quotient = u64(x) * by.multiplier >> by.shift;
    x -= quotient * by.value;
    return quotient;
}

// The same, by `value` instead if the host could not know it.
DEVICE u32 divide(u32 &x, const bsm_divisor &by, bool varies, u32 value) {
    if (!varies) return divide(x, by);
    const u32 quotient = x / value;
    x -= quotient * value;
    return quotient;
}

class Scheduler {
    const Args &args;
    bool has_whole_warp = true;
    u32 turn = blockIdx.x / PATCH_BLOCKS;

    // If ptxas cannot see that lanes agree on these, wgmma's descriptors leave the uniform registers.
    DEVICE int uniform(int value) const { return has_whole_warp ? warp_uniform(value) : value; }

    // `patch` counts within a group of `down` by `across` patches.
    DEVICE void place(u32 patch, u32 down, u32 across) {
        const bsm_schedule &schedule = args.schedule;
        const u32 height = schedule.band.value;
        const u32 band = divide(patch, schedule.per_band, CUT == 1, height * across), top = band * height;
        u32 along_n = divide(patch, top + height > down ? schedule.last_band : schedule.band, TILES_VARY && CUT == 0,
                             min(height, down - top));
        if (band % 2) along_n = across - 1 - along_n; // turn round where B is still in L2
        tile.first[0] = ((top + patch) * B::SHARERS + place_along<0>()) * A::EXTENT;
        tile.first[1] = (along_n * A::SHARERS + place_along<1>()) * B::EXTENT;
    }

    // A patch belongs to the group of its first row.
    DEVICE int first_row_of_patch() const { return tile.first[0] - place_along<0>() * A::EXTENT; }

    // The routing is the previous kernel's to write, so until that has ended it may come no nearer than L2. Prefetches
    // of one line queue up, so only one thread of a block asks.
    DEVICE int read_routing(int index) const {
        if (threadIdx.x == 32 * COMPUTE_WARPS && turn < 2 * (gridDim.x / PATCH_BLOCKS))
            prefetch_into_l2(args.routing + index);
        wait_for_previous_kernel();
        return uniform(args.routing[index]);
    }

    // False if the patch is padding.
    DEVICE bool locate(u32 patch) {
        const bsm_schedule &schedule = args.schedule;
        const Roster roster(args);
        u32 patches[2] = {schedule.patches_m, schedule.patches_n};
        tile.group = GROUPING == BATCH || CUT == 2 || FIXED_TILES ? divide(patch, schedule.per_group) : 0;
        if constexpr (TILES_VARY) {
            u32 rest = patch;
            tile.group = roster.group_with(divide(rest, schedule.per_strip));
            patch -= roster.strips_before(tile.group) * schedule.per_strip.value;
            patches[CUT % 2] = roster.strips_before(tile.group + 1) - roster.strips_before(tile.group);
        }
        place(patch, patches[0], patches[1]);
        if constexpr (HAS_ROSTER) tile.begin = roster.begin_of(tile.group), tile.end = roster.end_of(tile.group);
        if constexpr (TILES_VARY) tile.first[CUT % 2] += origin_of(tile.begin);
        if constexpr (FIXED_TILES) {
            tile.begin = 0, tile.end = min(read_routing(tile.group), args.sides[0]);
            return first_row_of_patch() < tile.end;
        } else if constexpr (GROUPING == CONTIGUOUS) {
            tile.group = read_routing(first_row_of_patch());
            return u32(tile.group) < u32(args.groups);
        } else {
            return true;
        }
    }

  public:
    // Whether the first tile can be found before the block's barrier. It would otherwise hold that up, or need it.
    static constexpr bool STARTS_AT_ONCE = (GROUPING == UNGROUPED || GROUPING == BATCH) && !FOLD;

    Tile tile;
    bool has_tile;

    DEVICE explicit Scheduler(const Args &args) : args(args) {}

    DEVICE void leave_to_one_thread() { has_whole_warp = false; }

    DEVICE void advance() {
        const Roster roster(args);
        for (;;) {
            const u32 whole = roster.whole_patches();
            tile.is_split = SPLIT > 1 && turn >= whole;
            const u32 patch = tile.is_split ? whole + (turn - whole) / SPLIT : turn;
            turn += gridDim.x / PATCH_BLOCKS;
            has_tile = patch < roster.patches();
            if (!has_tile) return;
            if (locate(patch)) break;
        }
        tile.is_wide = FOLD && uniform(are_wide(args));
        if (tile.is_wide) wait_for_zero(&args.guard->pieces_left);
        const u32 steps = CUT == 2 ? Span{tile.begin, tile.end}.strips(A::STEP_K) : args.steps << tile.is_wide;
        tile.first_step = tile.is_split ? part_of_k() * steps / SPLIT : 0;
        tile.steps = tile.is_split ? (part_of_k() + 1) * steps / SPLIT - tile.first_step : steps;
        if (SPLIT > 1) tile.steps = uniform(tile.steps);
    }
};

#endif
