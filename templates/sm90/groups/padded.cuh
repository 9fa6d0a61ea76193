// Groups that lie on a fixed grid of tiles, some of which are padding: contiguous groups, and masked ones with a tile
// for every row of their capacity.
#ifndef BSM_SM90_GROUPS_PADDED_CUH
#define BSM_SM90_GROUPS_PADDED_CUH

#include "sm90/groups/groups.cuh"

class Groups : public GroupsDefaults {
    // Unless it is constant, the routing is the previous kernel's to write, so until that has ended it may come no
    // nearer than L2. Prefetches of one line queue up, so only one thread of a block asks.
    template <class Scheduler> static DEVICE int read_routing(const Args &args, const Scheduler &scheduler, int index) {
        if (threadIdx.x == 32 * MATH_WARPS && scheduler.is_in_first_wave()) prefetch_into_l2(args.routing + index);
        if (!args.constant_b) wait_for_previous_kernel();
        return scheduler.uniform(args.routing[index]);
    }

  public:
    template <class Scheduler> static DEVICE bool locate(const Args &args, Scheduler &scheduler, u32 index) {
        Tile &tile = scheduler.tile;
        tile.group = GROUPING == MASKED ? divide(index, args.schedule.per_group) : 0;
        rasterize(args, tile, index, args.schedule.tiles_m, args.schedule.tiles_n);
        const int first_row = tile.first[0] - cluster_index<0>() * A::EXTENT; // it decides for the whole cluster
        if constexpr (GROUPING == MASKED) {
            tile.begin = 0, tile.end = min(read_routing(args, scheduler, tile.group), args.sides[0]);
            return first_row < tile.end;
        } else {
            tile.group = read_routing(args, scheduler, first_row);
            return u32(tile.group) < u32(args.groups);
        }
    }
};

#endif
