// Hands a grouped kernel's tiles from the loader to the math warps. Finding a tile's group takes about half a
// microsecond, in which the tensor cores would idle, and the loader has found the same tile several steps earlier.
//
// Each side finds its first tile by itself, so a kernel of one wave never waits for the queue.
#ifndef BSM_SM90_TILE_QUEUE_CUH
#define BSM_SM90_TILE_QUEUE_CUH

#include "sm90/tile.cuh"

// A position in the queue. An entry has a full and an empty barrier, and then a tile, or word that there is none.
class TileQueue {
    enum Offset { FULL = 0, EMPTY = 8, PLACE = 16, SPAN = 32, ENTRY_BYTES = 48 };
    enum Kind : u32 { NO_TILE, WHOLE_TILE, SPLIT_TILE };
    static constexpr u32 ENTRIES = 4;
    static_assert(TILE_QUEUE_BYTES == 0 || TILE_QUEUE_BYTES == ENTRIES * ENTRY_BYTES);

    const Args &args;
    u32 count = 0;

    DEVICE u32 entry() const {
        return shared_base() + args.barriers_at + BARRIER_BYTES + count % ENTRIES * ENTRY_BYTES;
    }
    DEVICE u32 parity() const { return count / ENTRIES & 1; }

    DEVICE bool is_one_wave() const { return args.schedule.tiles <= gridDim.x / CLUSTER_BLOCKS; }

  public:
    static constexpr bool EXISTS = TILE_QUEUE_BYTES > 0;

    DEVICE explicit TileQueue(const Args &args) : args(args) {}

    // One thread calls this.
    static DEVICE void init_barriers(const Args &args) {
        for (TileQueue queue(args); EXISTS && queue.count < ENTRIES; queue.count++) {
            barrier_init(queue.entry() + FULL, 1);
            barrier_init(queue.entry() + EMPTY, MATH_WARPS);
        }
    }

    // The loader's thread calls this.
    DEVICE void send(const Tile &tile, bool has_tile) {
        if (!EXISTS || is_one_wave()) return;
        barrier_wait(entry() + EMPTY, parity() ^ 1);
        const u32 kind = !has_tile ? NO_TILE : tile.is_split ? SPLIT_TILE : WHOLE_TILE;
        store_shared4(entry() + PLACE, {kind, u32(tile.group), u32(tile.first[0]), u32(tile.first[1])});
        if (RAGGED) store_shared4(entry() + SPAN, {u32(tile.begin), u32(tile.end), 0, 0});
        barrier_arrive(entry() + FULL);
        count++;
    }

    // Every math warp calls this, and learns whether there is a tile.
    DEVICE bool receive(Tile &tile) {
        if (is_one_wave()) return false;
        barrier_wait(entry() + FULL, parity());
        const uint4 place = load_shared_words(entry() + PLACE);
        const uint4 span = RAGGED ? load_shared_words(entry() + SPAN) : uint4{};
        __syncwarp();
        if (lane() == 0) barrier_arrive(entry() + EMPTY);
        count++;
        tile.group = place.y, tile.first[0] = place.z, tile.first[1] = place.w;
        tile.begin = span.x, tile.end = span.y, tile.is_split = SPLIT > 1 && place.x == SPLIT_TILE;
        return place.x != NO_TILE;
    }
};

#endif
