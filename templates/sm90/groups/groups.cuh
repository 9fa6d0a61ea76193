// What the kernel asks of a grouping. Its `Groups` finds a cluster tile's group and place, or says that it is padding:
//
//     locate(args, scheduler, index)
//
// The other hooks are optional, and these are their defaults.
#ifndef BSM_SM90_GROUPS_GROUPS_CUH
#define BSM_SM90_GROUPS_GROUPS_CUH

#include "sm90/mainloops/mainloop.cuh"

// Leaves the remainder in `x`.
DEVICE u32 divide(u32 &x, const bsm_divisor &by) {
    const u32 quotient = u64(x) * by.multiplier >> by.shift;
    x -= quotient * by.value;
    return quotient;
}

// Divides by `value` instead if the divisor varies, so that the host could not know it.
DEVICE u32 divide(u32 &x, const bsm_divisor &by, bool varies, u32 value) {
    if (!varies) return divide(x, by);
    const u32 quotient = x / value;
    x -= quotient * value;
    return quotient;
}

// The raster order, within a group of `down` by `across` cluster tiles. It walks along N through bands of a few tiles
// of M, so that one wave reads few distinct rows of A and B. VARYING is the dimension whose count the routing decides.
template <int VARYING = DIM_K> DEVICE void rasterize(const Args &args, Tile &tile, u32 index, u32 down, u32 across) {
    const bsm_schedule &schedule = args.schedule;
    const u32 height = schedule.band.value;
    const u32 band = divide(index, schedule.per_band, VARYING == DIM_N, height * across), top = band * height;
    u32 along_n = divide(index, top + height > down ? schedule.last_band : schedule.band, VARYING == DIM_M,
                         min(height, down - top));
    if (band % 2) along_n = across - 1 - along_n; // turn round where B is still in L2
    tile.first[0] = ((top + index) * A::CLUSTER_SIDE + cluster_index<0>()) * A::EXTENT;
    tile.first[1] = (along_n * B::CLUSTER_SIDE + cluster_index<1>()) * B::EXTENT;
}

struct GroupsDefaults {
    static constexpr bool READS_ROUTING = true;

    // One math warp calls this before any tile is handed out.
    static DEVICE void fill_table(const Args &) {}
    static DEVICE void init_barriers(const Args &, int) {}

    static DEVICE u32 tiles(const Args &args) { return args.schedule.tiles; }
    static DEVICE u32 whole_tiles(const Args &args) { return args.schedule.whole_tiles; }

    template <class Scheduler> static DEVICE u32 count_steps(const Args &args, Scheduler &scheduler) {
        return Mainloop::count_steps(args, scheduler);
    }

    // A warpgroup whose rows all lie past a ragged group's end leaves the tensor cores to the others.
    template <class Callback>
    DEVICE void consume(const Args &args, const Tile &tile, Accumulator &sum, Pipeline &pipeline, const MathWarp &warp,
                        Callback all_issued) {
        constexpr bool MAY_IDLE = RAGGED && RAGGED_DIM == Rows::SIDE && CONSUMERS == 1 && CONSUMER_WARPGROUPS > 1;
        if (MAY_IDLE && tile.first[Rows::SIDE] + int(warp.block_row(0)) >= tile.end) {
#pragma unroll 1
            for (int step = 0; step < tile.steps; step++, pipeline.advance()) {
                pipeline.wait_until_full();
                pipeline.release();
            }
            all_issued();
        } else {
            Mainloop::consume(args, tile, sum, pipeline, warp, all_issued);
        }
    }
};

#endif
