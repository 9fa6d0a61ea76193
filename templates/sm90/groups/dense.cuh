// One product, or a batch of equal ones.
#ifndef BSM_SM90_GROUPS_DENSE_CUH
#define BSM_SM90_GROUPS_DENSE_CUH

#include "sm90/groups/groups.cuh"

struct Groups : GroupsDefaults {
    static constexpr bool READS_ROUTING = false;

    template <class Scheduler> static DEVICE bool locate(const Args &args, Scheduler &scheduler, u32 index) {
        scheduler.tile.group = GROUPING == BATCH ? divide(index, args.schedule.per_group) : 0;
        rasterize(args, scheduler.tile, index, args.schedule.tiles_m, args.schedule.tiles_n);
        return true;
    }
};

#endif
