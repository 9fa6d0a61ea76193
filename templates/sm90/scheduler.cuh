// Which tiles a block computes. Every warp runs its own copy, and all copies agree.
//
// Blocks are persistent. They walk along N through bands of a few patches of M, so that one wave reads few distinct
// rows of A and B. Patches that would leave the last wave mostly empty have their K split over a cluster instead;
// with a small M that is all of them.
#ifndef BSM_SM90_SCHEDULER_CUH
#define BSM_SM90_SCHEDULER_CUH

#include "sm90/operands.cuh"

struct Tile {
    int group;
    int first[2]; // row of A, and of B
    int first_step, steps;
    bool is_split;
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

class Scheduler {
    const Args &args;
    u32 turn = blockIdx.x / PATCH_BLOCKS;

    DEVICE void locate(u32 patch, Tile &tile) const {
        const bsm_schedule &schedule = args.schedule;
        tile.group = BATCHED ? divide(patch, schedule.per_group) : 0;
        const u32 band = divide(patch, schedule.per_band), top = band * schedule.band.value;
        const bool is_last = top + schedule.band.value > schedule.patches_m;
        u32 along_n = divide(patch, is_last ? schedule.last_band : schedule.band);
        if (band % 2) along_n = schedule.patches_n - 1 - along_n; // turn round where B is still in L2
        tile.first[0] = ((top + patch) * B::SHARERS + place_along<0>()) * A::EXTENT;
        tile.first[1] = (along_n * A::SHARERS + place_along<1>()) * B::EXTENT;
    }

  public:
    DEVICE explicit Scheduler(const Args &args) : args(args) {}

    DEVICE bool next(Tile &tile) {
        const u32 whole = args.schedule.whole_patches, wave = gridDim.x / PATCH_BLOCKS;
        u32 patch = turn;
        turn += wave;
        tile.first_step = 0;
        tile.steps = args.steps;
        tile.is_split = SPLIT > 1 && patch >= whole;
        if (tile.is_split) {
            patch = whole + (patch - whole) / SPLIT;
            tile.first_step = part_of_k() * args.steps / SPLIT;
            tile.steps = (part_of_k() + 1) * args.steps / SPLIT - tile.first_step;
        }
        if (patch >= args.schedule.patches) return false;
        locate(patch, tile);
        return true;
    }
};

#endif
