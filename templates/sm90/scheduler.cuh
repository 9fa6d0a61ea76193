// Which tiles a persistent block computes. Every warp has its own copy, and all copies agree.
//
// Tiles that would leave the last wave mostly empty have their K split over a cluster instead. With a small M that is
// all of them.
#ifndef BSM_SM90_SCHEDULER_CUH
#define BSM_SM90_SCHEDULER_CUH

#include "sm90/tile_queue.cuh"

class Scheduler {
    const Args &args;
    u32 turn = blockIdx.x / CLUSTER_TILES;

    DEVICE void find_steps() {
        const u32 steps = Groups::count_steps(args, *this);
        tile.first_step = tile.is_split ? split_index() * steps / SPLIT : 0;
        tile.steps = tile.is_split ? (split_index() + 1) * steps / SPLIT - tile.first_step : steps;
        if (SPLIT > 1) tile.steps = uniform(tile.steps);
    }

  public:
    // Whether the first tile can be found before the block's barrier. It would otherwise hold that up, or need it.
    static constexpr bool STARTS_AT_ONCE = !Groups::READS_ROUTING && Mainloop::KNOWS_STEPS_AT_LAUNCH;

    Tile tile;
    bool has_tile, has_whole_warp = true;

    DEVICE explicit Scheduler(const Args &args) : args(args) {}

    DEVICE void leave_to_one_thread() { has_whole_warp = false; }

    // If ptxas cannot see that lanes agree on a tile's values, wgmma's descriptors leave the uniform registers.
    DEVICE int uniform(int value) const { return has_whole_warp ? warp_uniform(value) : value; }

    DEVICE bool is_in_first_wave() const { return turn < 2 * (gridDim.x / CLUSTER_TILES); }

    DEVICE void advance() {
        for (;;) {
            const u32 whole = Groups::whole_tiles(args);
            tile.is_split = SPLIT > 1 && turn >= whole;
            const u32 index = tile.is_split ? whole + (turn - whole) / SPLIT : turn;
            turn += gridDim.x / CLUSTER_TILES;
            has_tile = index < Groups::tiles(args);
            if (!has_tile) return;
            if (Groups::locate(args, *this, index)) break;
        }
        find_steps();
    }

    // Takes the next tile from the loader, where there is a queue.
    DEVICE void advance(TileQueue &queue) {
        if constexpr (!TileQueue::EXISTS) return advance();
        has_tile = queue.receive(tile);
        if (has_tile) find_steps();
    }
};

#endif
