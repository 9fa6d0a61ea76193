// Which tiles a block computes. Every warp runs its own copy, and all copies agree.
//
// Blocks are persistent. They walk along N through bands of a few tiles of M, so that one wave reads few distinct rows
// of A and B.
#ifndef BSM_PORTABLE_SCHEDULER_CUH
#define BSM_PORTABLE_SCHEDULER_CUH

#include "portable/tile.cuh"
#include "routing.cuh"

constexpr bool TILES_VARY = RAGGED && RAGGED_DIM != DIM_K; // with the routing

// Reads the routing a round of groups at a time. A strip is a line of tiles across the ragged dimension; if that is K,
// it is a whole group.
class GroupScan {
    int round = 0, last_end = 0;
    u32 strips_before = 0;

  public:
    struct Strips {
        u32 first, count;
    };

    // Gives the tile the group that holds `strip`, which never goes back. The count is 0 if no group does.
    DEVICE Strips find(const Args &args, u32 strip, Tile &tile) {
#pragma unroll 1
        for (; round < args.groups; round += GroupRun::ROUND) {
            const GroupRun run(args.routing, args.groups, round, args.sides[RAGGED_DIM], last_end);
            const auto count_of = [&](int i) -> u32 {
                return RAGGED_DIM == DIM_K ? run.first + i < args.groups
                                           : run.span(i).strips(RAGGED_DIM == DIM_M ? TILE_M : TILE_N);
            };
            u32 own = 0;
#pragma unroll
            for (int i = 0; i < LANE_GROUPS; i++) own += count_of(i);
            const u32 past = strips_before + sum_so_far(own);
            const u32 holder = __reduce_max_sync(~0u, past <= strip ? lane() + 1 : 0);
            if (holder < 32) {
                Strips strips = {};
                Span span = {};
                u32 first = past - own;
#pragma unroll
                for (int i = 0; i < LANE_GROUPS; first += count_of(i++))
                    if (first <= strip) tile.group = run.first + i, span = run.span(i), strips = {first, count_of(i)};
                tile.group = __shfl_sync(~0u, tile.group, holder);
                tile.begin = __shfl_sync(~0u, span.begin, holder);
                tile.end = __shfl_sync(~0u, span.end, holder);
                return {__shfl_sync(~0u, strips.first, holder), __shfl_sync(~0u, strips.count, holder)};
            }
            last_end = run.last_end();
            strips_before = __shfl_sync(~0u, past, 31);
        }
        return {};
    }
};

class Scheduler {
    const Args &args;
    GroupScan groups;
    u32 turn, turns_at_once;

    // `number` counts within a group of `down` by `across` tiles.
    DEVICE void place(u32 number, u32 down, u32 across, Tile &tile) const {
        tile.first[0] = tile.first[2] = 0;
        tile.first[1] = number * TILE_N;
        if (down == 1) return; // with few rows, the divisions would delay the first load
        const u32 band = min(args.band, down), top = number / (band * across) * band;
        const u32 within = number - top * across, height = min(band, down - top);
        tile.first[0] = (top + within % height) * TILE_M;
        tile.first[1] = within / height * TILE_N;
    }

    // False past the last tile.
    DEVICE bool locate(u32 number, Tile &tile) {
        u32 tiles[2] = {args.tiles[0], args.tiles[1]};
        const u32 per_strip = TILES_VARY ? tiles[1 - RAGGED_DIM % 2] : tiles[0] * tiles[1];
        const u32 strip = RAGGED || GROUPING == BATCH ? number / per_strip : number >= per_strip;
        GroupScan::Strips strips = {strip, strip < (GROUPING == BATCH ? args.groups : 1)};
        tile.group = GROUPING == BATCH ? strip : 0;
        if constexpr (GROUPING == OFFSETS && RAGGED_DIM == DIM_M && K_MAJOR[0]) // spares a block's last scan
            if (strip >= min(u32(args.sides[0]), tiles[0] + args.groups - 1)) return false;
        if constexpr (RAGGED) strips = groups.find(args, strip, tile);
        if (strips.count == 0) return false;
        if constexpr (TILES_VARY) tiles[RAGGED_DIM % 2] = strips.count;
        place(number - strips.first * per_strip, tiles[0], tiles[1], tile);
        if constexpr (RAGGED) tile.first[RAGGED_DIM] += origin_of(tile.begin);
        if constexpr (GROUPING == CONTIGUOUS) tile.group = args.routing[tile.first[0]];
        return true;
    }

  public:
    // The `split` blocks of a cluster get the same tiles.
    DEVICE explicit Scheduler(const Args &args, u32 split = 1)
        : args(args), turn(blockIdx.x / split), turns_at_once(gridDim.x / split) {}

    DEVICE bool next(Tile &tile) {
        do {
            if (!locate(turn, tile)) return false;
            turn += turns_at_once;
        } while (GROUPING == CONTIGUOUS && u32(tile.group) >= u32(args.groups)); // padding
        return true;
    }
};

#endif
