// Groups that are ragged along M or N. Each gets just the tiles that cover it.
#ifndef BSM_SM90_GROUPS_RAGGED_CUH
#define BSM_SM90_GROUPS_RAGGED_CUH

#include "sm90/groups/table.cuh"

struct Groups : GroupsDefaults {
    static_assert(RAGGED_DIM == DIM_M || RAGGED_DIM == DIM_N);

    static DEVICE void fill_table(const Args &args) { GroupTable(args).fill(); }
    static DEVICE u32 tiles(const Args &args) { return GroupTable(args).tiles(); }
    static DEVICE u32 whole_tiles(const Args &args) { return GroupTable(args).whole_tiles(); }

    template <class Scheduler> static DEVICE bool locate(const Args &args, Scheduler &scheduler, u32 index) {
        const bsm_schedule &schedule = args.schedule;
        const GroupTable table(args);
        Tile &tile = scheduler.tile;
        u32 counts[2] = {schedule.tiles_m, schedule.tiles_n}, rest = index;
        const u32 strip = divide(rest, schedule.per_strip);
        tile.group = scheduler.has_whole_warp ? table.group_with_by_warp(strip) : table.group_with(strip);
        index -= table.strips_before(tile.group) * schedule.per_strip.value;
        counts[RAGGED_DIM] = table.strips_before(tile.group + 1) - table.strips_before(tile.group);
        rasterize<RAGGED_DIM>(args, tile, index, counts[0], counts[1]);
        tile.begin = table.begin_of(tile.group), tile.end = table.end_of(tile.group);
        tile.first[RAGGED_DIM] += origin_of(tile.begin);
        return true;
    }
};

#endif
