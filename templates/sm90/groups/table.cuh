// What only the device knows about ragged groups: where each ends, and so how many tiles there are. One warp writes
// that to shared memory. Whatever the routing holds, the groups that come of it are in order and inside the matrices.
#ifndef BSM_SM90_GROUPS_TABLE_CUH
#define BSM_SM90_GROUPS_TABLE_CUH

#include "routing.cuh"
#include "sm90/groups/groups.cuh"

class GroupTable {
    enum Word { TILES, WHOLE_TILES, FIRST_GROUP }; // then an end and a count of strips for each group

    const Args &args;

    DEVICE u32 at(int word) const {
        return shared_base() + args.barriers_at + BARRIER_BYTES + TILE_QUEUE_BYTES + 4 * word;
    }
    DEVICE int read(int word) const { return load_shared_bytes<4>(at(word)); }
    DEVICE void write(int word, int value) const { store_shared(at(word), __int_as_float(value)); }

    DEVICE u32 write_groups() const {
        constexpr int STRIP = TILE[RAGGED_DIM % 2] * CLUSTER[RAGGED_DIM % 2];
        int last_end = 0;
        u32 strips = 0;
#pragma unroll 1
        for (int round = 0; round < args.groups; round += GroupRun::ROUND) {
            const GroupRun run(args.routing, args.groups, round, args.sides[RAGGED_DIM], last_end);
            u32 own = 0;
#pragma unroll
            for (int i = 0; i < LANE_GROUPS; i++) own += run.span(i).strips(STRIP);
            strips += sum_so_far(own) - own;
#pragma unroll
            for (int i = 0; i < LANE_GROUPS; i++) {
                strips += run.span(i).strips(STRIP);
                if (run.first + i >= args.groups) continue;
                write(FIRST_GROUP + 2 * (run.first + i), run.span(i).end);
                write(FIRST_GROUP + 2 * (run.first + i) + 1, strips);
            }
            strips = __shfl_sync(~0u, strips, 31);
            last_end = run.last_end();
        }
        return strips;
    }

  public:
    DEVICE explicit GroupTable(const Args &args) : args(args) {}

    // A whole warp calls this.
    DEVICE void fill() const {
        for (int group = 8 * lane(); group < args.groups; group += 8 * 32) prefetch_into_l2(args.routing + group);
        if (!args.constant_b) wait_for_previous_kernel();
        const u32 tiles = write_groups() * args.schedule.per_strip.value, clusters = gridDim.x / CLUSTER_BLOCKS;
        const u32 last_wave = SPLIT > 1 ? tiles % (clusters * SPLIT) : 0;
        write(TILES, tiles);
        write(WHOLE_TILES, tiles - (last_wave <= clusters ? last_wave : 0));
    }

    DEVICE u32 tiles() const { return read(TILES); }
    DEVICE u32 whole_tiles() const { return read(WHOLE_TILES); }

    DEVICE int begin_of(int group) const { return GROUPING == OFFSETS && group > 0 ? end_of(group - 1) : 0; }
    DEVICE int end_of(int group) const { return read(FIRST_GROUP + 2 * group); }
    DEVICE u32 strips_before(int group) const { return group > 0 ? read(FIRST_GROUP + 2 * group - 1) : 0; }

    DEVICE int group_with(u32 strip) const {
        int group = 0;
#pragma unroll 1
        for (int left = args.groups; left > 1; left -= left / 2)
            if (strips_before(group + left / 2) <= strip) group += left / 2;
        return group;
    }

    // The same in two reads, where a whole warp asks. A thin tile's math takes little longer than the search above.
    DEVICE int group_with_by_warp(u32 strip) const {
        const auto has_begun = [&](int group) { return group < args.groups && strips_before(group) <= strip; };
        const int run = (args.groups + 31) / 32;
        const int first = (__reduce_add_sync(~0u, u32(has_begun(lane() * run))) - 1) * run;
        u32 begun = 0;
#pragma unroll 1
        for (int within = lane(); within < run; within += 32) begun += has_begun(first + within);
        return first + __reduce_add_sync(~0u, begun) - 1;
    }
};

#endif
