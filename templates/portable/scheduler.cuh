// Which tiles a block computes. Every warp runs its own copy, and all copies agree.
//
// Blocks are persistent. They walk along N through bands of a few tiles of M, so that one wave reads few distinct rows
// of A and B. Whatever the routing holds, the groups that come of it are in order and inside the matrices.
#ifndef BSM_PORTABLE_SCHEDULER_CUH
#define BSM_PORTABLE_SCHEDULER_CUH

#include "portable/operands.cuh"

// Groups that end anywhere along the side CUT. Along M or N, that makes the number of tiles vary.
constexpr bool RAGGED = GROUPING == MASKED || GROUPING == OFFSETS, TILES_VARY = RAGGED && CUT < 2;

// Along a contiguous side, copies and stores start on a multiple of 16 bytes.
DEVICE int origin_of(int begin) {
    constexpr int UNIT = CUT == 2 ? A::UNIT : CUT == 1 || !A::IS_K_MAJOR ? 8 : 1;
    return begin & -UNIT;
}

struct Tile {
    int group;
    int first[3];   // along M, N and K
    int begin, end; // of a ragged group, along the side CUT

    DEVICE int begin_along(int side) const { return GROUPING == OFFSETS && side == CUT ? begin : 0; }
    DEVICE int end_along(const Args &args, int side) const { return RAGGED && side == CUT ? end : args.sides[side]; }
};

// Reads the routing 32 groups at a time. A strip is a line of tiles across the side that is cut, or with a cut along
// K a whole group.
class Roster {
    int first_group = 0, last_end = 0;
    u32 strips_before = 0;

    // Each lane gets what `combine` makes of the values up to its own.
    template <class T, class Combine> static DEVICE T scan(T value, Combine combine) {
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
            const T earlier = __shfl_up_sync(~0u, value, distance);
            if (lane() >= distance) value = combine(earlier, value);
        }
        return value;
    }

  public:
    struct Strips {
        u32 first, count;
    };

    // Gives the tile the group that holds `strip`, which never goes back. The count is 0 if no group does.
    DEVICE Strips find(const Args &args, u32 strip, Tile &tile) {
        constexpr int WIDTH = TILE[CUT % 2];
#pragma unroll 1
        for (; first_group < args.groups; first_group += 32) {
            const bool exists = first_group + int(lane()) < args.groups;
            int begin = 0, end = exists ? max(0, min(args.routing[first_group + lane()], args.sides[CUT])) : 0;
            if constexpr (GROUPING == OFFSETS) {
                end = max(last_end, scan(end, [](int a, int b) { return max(a, b); }));
                begin = __shfl_up_sync(~0u, end, 1);
                if (lane() == 0) begin = last_end;
            }
            const u32 count = CUT == 2 ? exists : begin == end ? 0 : u32(end - origin_of(begin) + WIDTH - 1) / WIDTH;
            const u32 past = strips_before + scan(count, [](u32 a, u32 b) { return a + b; });
            const u32 holder = __reduce_max_sync(~0u, past <= strip ? lane() + 1 : 0);
            if (holder < 32) {
                tile.group = first_group + holder;
                tile.begin = __shfl_sync(~0u, begin, holder);
                tile.end = __shfl_sync(~0u, end, holder);
                return {__shfl_sync(~0u, past - count, holder), __shfl_sync(~0u, count, holder)};
            }
            last_end = __shfl_sync(~0u, end, 31);
            strips_before = __shfl_sync(~0u, past, 31);
        }
        return {};
    }
};

class Scheduler {
    const Args &args;
    Roster roster;
    u32 turn = blockIdx.x;

    // `number` counts within a group of `down` by `across` tiles.
    DEVICE void place(u32 number, u32 down, u32 across, Tile &tile) const {
        const u32 band = min(args.band, down), top = number / (band * across) * band;
        const u32 within = number - top * across, height = min(band, down - top);
        tile.first[0] = (top + within % height) * A::EXTENT;
        tile.first[1] = within / height * B::EXTENT;
        tile.first[2] = 0;
    }

    // False past the last tile.
    DEVICE bool locate(u32 number, Tile &tile) {
        u32 tiles[2] = {args.tiles[0], args.tiles[1]};
        const u32 per_strip = TILES_VARY ? tiles[1 - CUT % 2] : tiles[0] * tiles[1], strip = number / per_strip;
        Roster::Strips strips = {strip, strip < (GROUPING == BATCH ? args.groups : 1)};
        tile.group = GROUPING == BATCH ? strip : 0;
        if constexpr (RAGGED) strips = roster.find(args, strip, tile);
        if (strips.count == 0) return false;
        if constexpr (TILES_VARY) tiles[CUT % 2] = strips.count;
        place(number - strips.first * per_strip, tiles[0], tiles[1], tile);
        if constexpr (RAGGED) tile.first[CUT] += origin_of(tile.begin);
        if constexpr (GROUPING == CONTIGUOUS) tile.group = args.routing[tile.first[0]];
        return true;
    }

  public:
    DEVICE explicit Scheduler(const Args &args) : args(args) {}

    DEVICE bool next(Tile &tile) {
        do {
            if (!locate(turn, tile)) return false;
            turn += gridDim.x;
        } while (GROUPING == CONTIGUOUS && u32(tile.group) >= u32(args.groups)); // padding
        return true;
    }
};

#endif
