// What only the device knows about the work: where each group ends, and whether MX operands were folded.
// One warp writes it to shared memory before any tile is handed out. Whatever the routing holds, the groups that come
// of it are in order and inside the matrices.
#ifndef BSM_SM90_ROSTER_CUH
#define BSM_SM90_ROSTER_CUH

#include "sm90/operands.cuh"

// Groups that end anywhere along the side CUT. Along M or N, that makes the number of tiles vary.
constexpr bool RAGGED = GROUPING == MASKED || GROUPING == OFFSETS, TILES_VARY = RAGGED && CUT < 2;
constexpr bool HAS_ROSTER = RAGGED || FOLD;

// Along a contiguous side, TMA can start only on a multiple of 16 bytes.
DEVICE int origin_of(int begin) {
    constexpr int UNIT = CUT == 2 ? 16 / A::ELEMENT_BYTES : CUT == 1 || !A::IS_K_MAJOR ? 8 : 1;
    return begin & -UNIT;
}

// How many strips of WIDTH cover a group.
template <int WIDTH> DEVICE u32 strips_of(int begin, int end) {
    return begin == end ? 0 : u32(end - origin_of(begin) + WIDTH - 1) / WIDTH;
}

// Each lane gets what `combine` makes of the values up to its own.
template <class Combine> DEVICE int scan(int value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const int earlier = __shfl_up_sync(~0u, value, distance);
        if (lane() >= distance) value = combine(earlier, value);
    }
    return value;
}

class Roster {
    enum Word { STEPS, PATCHES, WHOLE_PATCHES, FIRST_GROUP }; // then an end and a count of strips for each group

    const Args &args;

    DEVICE u32 at(int word) const { return shared_base() + args.barriers_at + BARRIER_BYTES + 4 * word; }
    DEVICE int read(int word) const { return load_shared_bytes<4>(at(word)); }
    DEVICE void write(int word, int value) const { store_shared(at(word), __int_as_float(value)); }

    DEVICE u32 write_groups() const {
        for (int group = lane(); group < args.groups; group += 32)
            copy_async(at(FIRST_GROUP + 2 * group), args.routing + group);
        wait_for_copies();
        int last_end = 0, strips = 0;
        for (int first = 0; first < args.groups; first += 32) {
            const int group = first + lane();
            int begin = 0, end = group < args.groups ? max(0, min(end_of(group), args.sides[CUT])) : 0;
            if constexpr (GROUPING == OFFSETS) {
                end = max(last_end, scan(end, [](int a, int b) { return max(a, b); }));
                begin = __shfl_up_sync(~0u, end, 1);
                if (lane() == 0) begin = last_end;
                last_end = __shfl_sync(~0u, end, 31);
            }
            strips += scan(strips_of<TILE[CUT % 2] * CLUSTER[CUT % 2]>(begin, end), [](int a, int b) { return a + b; });
            if (group < args.groups) write(FIRST_GROUP + 2 * group, end), write(FIRST_GROUP + 2 * group + 1, strips);
            strips = __shfl_sync(~0u, strips, 31);
        }
        return strips;
    }

  public:
    DEVICE explicit Roster(const Args &args) : args(args) {}

    // A whole warp calls this.
    DEVICE void fill() const {
        for (int group = 8 * lane(); RAGGED && group < args.groups; group += 8 * 32)
            prefetch_into_l2(args.routing + group);
        wait_for_previous_kernel();
        if constexpr (FOLD) write(STEPS, args.steps << *args.is_wide);
        if constexpr (RAGGED) {
            const u32 patches = write_groups() * args.schedule.per_strip.value, clusters = gridDim.x / CLUSTER_BLOCKS;
            const u32 last_wave = SPLIT > 1 ? patches % (clusters * SPLIT) : 0;
            write(PATCHES, patches);
            write(WHOLE_PATCHES, patches - (last_wave <= clusters ? last_wave : 0));
        }
    }

    DEVICE int steps() const { return FOLD ? read(STEPS) : args.steps; }
    DEVICE bool is_wide() const { return steps() > args.steps; }
    DEVICE u32 patches() const { return TILES_VARY ? read(PATCHES) : args.schedule.patches; }
    DEVICE u32 whole_patches() const { return TILES_VARY ? read(WHOLE_PATCHES) : args.schedule.whole_patches; }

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
};

#endif
