// The warps that bring the operands into the ring.
#ifndef BSM_SM90_LOADERS_CUH
#define BSM_SM90_LOADERS_CUH

#include "sm90/ring.cuh"

// ---- Operands by TMA

// Blocks that share a tile each fetch a slice of its lines, and multicast that to the others.
//
// TMA takes several times longer to zero a row past the edge than to load one. So the slice at the edge has a shorter
// box. Those past it load the first rows instead, as each block must still pace its sharers. What lies in rows past
// the edge reaches only outputs that are never stored.
template <class X> class TmaSlice {
    // A transposed operand has K for its lines, and comes as one box for each 64 of its rows.
    static constexpr int WIDTH = X::ROW_BYTES < LINE_BYTES ? X::ROW_BYTES : LINE_BYTES;
    static constexpr int BOX_LINES = X::IS_K_MAJOR ? X::EXTENT : SLAB, LINES = BOX_LINES / X::SHARERS;
    static constexpr int LOADED_ROW_BYTES = DECODER_CREWS > 0 && X::SIDE == Columns::SIDE ? 0 : X::ROW_BYTES;
    static constexpr int BOXES = X::EXTENT * LOADED_ROW_BYTES / (BOX_LINES * WIDTH);

    const Args &args;
    const Tile &tile;
    const int rows_left;
    u32 map_at; // in bytes from the first map

    static DEVICE int first_line() { return place_along<1 - X::SIDE>() * LINES; }
    static DEVICE u32 short_lines(const Args &args) { return u32(args.loaded_rows[X::SIDE]) % LINES; }

    static DEVICE u16 sharers() {
        u32 ranks = 0;
        for (int i = 0; i < X::SHARERS; i++)
            ranks |= 1 << (X::SIDE ? place_along<1>() * B::SHARERS + i : i * B::SHARERS + place_along<0>());
        return ranks << first_rank_of_patch();
    }

    // Calls use(map, offset within the stage, x, y, z) for each box.
    template <int FIRST = 0, int END = BOXES, class Use> DEVICE void for_each_box(int step, Use use) const {
        const int line = first_line(), k = tile.k_of<X>(step);
        const int group = args.operands[X::SIDE].group_stride ? tile.group : 0;
        const int row = X::IS_K_MAJOR && rows_left <= line ? -line : tile.first[X::SIDE];
        const void *map = reinterpret_cast<const u8 *>(args.operand_maps[X::SIDE]) + map_at;
#pragma unroll
        for (int box = FIRST; box < END; box++) {
            const int along = box * WIDTH / X::ELEMENT_BYTES;
            use(map, X::AT + (box * BOX_LINES + line) * WIDTH, (X::IS_K_MAJOR ? k : row) + along,
                (X::IS_K_MAJOR ? row : k) + line, group);
        }
    }

  public:
    DEVICE TmaSlice(const Args &args, const Tile &tile)
        : args(args), tile(tile), rows_left(args.loaded_rows[X::SIDE] - tile.first[X::SIDE]) {
        map_at = rows_left - first_line() < LINES && short_lines(args) > 0 ? sizeof(bsm_tensor_map) : 0;
        keep_in_register(map_at);
    }

    static DEVICE void prefetch_maps(const Args &args) {
        if (BOXES > 0 && args.loaded_rows[X::SIDE] >= LINES) tma_prefetch_map(&args.operand_maps[X::SIDE][0]);
        if (BOXES > 0 && short_lines(args) > 0) tma_prefetch_map(&args.operand_maps[X::SIDE][1]);
    }

    // That all sharers' slices bring in one step.
    DEVICE u32 bytes() const {
        const u32 short_slices =
            short_lines(args) > 0 ? X::SHARERS - u32(max(0, min(rows_left, X::EXTENT))) / LINES : 0;
        return (X::EXTENT - short_slices * (LINES - short_lines(args))) * LOADED_ROW_BYTES;
    }

    template <int FIRST = 0, int END = BOXES> DEVICE void load(int step, const Ring &ring) const {
        const u64 policy = args.operand_policies[X::SIDE];
        for_each_box<FIRST, END>(step, [&](const void *map, u32 offset, int x, int y, int z) {
            if constexpr (X::SHARERS > 1)
                tma_multicast(ring.tiles() + offset, map, x, y, z, ring.full(), policy, sharers());
            else
                tma_load(ring.tiles() + offset, map, x, y, z, ring.full(), policy);
        });
    }

    DEVICE void prefetch(int step) const {
        for_each_box(step, [](const void *map, u32, int x, int y, int z) { tma_prefetch(map, x, y, z); });
    }
};

// Starts on B while the previous kernel still runs, and returns how many steps of it are already in the ring.
// L2 is where that kernel's writes land, so fetching into it is always safe.
DEVICE int start_on_b(const Args &args, const Tile &tile) {
    const TmaSlice<B> b(args, tile);
    const int steps = min(args.prefetch_steps, tile.steps);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        if (args.constant_b)
            b.load(step, Ring(args, step));
        else
            b.prefetch(step);
    }
    return args.constant_b ? steps : 0;
}

template <class R, class C>
DEVICE void load_in_halves(const TmaSlice<R> &rows, const TmaSlice<C> &columns, int step, bool has_rows,
                           const Ring &ring) {
    barrier_arrive_expecting(ring.full(), rows.bytes() + columns.bytes() / 2);
    if (!has_rows) rows.load(step, ring);
    columns.template load<0, 1>(step, ring);
    ring.last_part().wait_until_empty();
    barrier_arrive_expecting(ring.last_part().full(), columns.bytes() / 2);
    columns.template load<1, 2>(step, ring.last_part());
}

// One thread calls this.
DEVICE void load_operands(const Args &args, Scheduler &scheduler) {
    const Tile &tile = scheduler.tile;
    scheduler.leave_to_one_thread();
    Ring ring(args);
    int started = scheduler.has_tile ? start_on_b(args, tile) : 0;
    wait_for_previous_kernel();
    if (args.release_early) let_next_kernel_start();
    for (; scheduler.has_tile; scheduler.advance(), started = 0) {
        const TmaSlice<A> a(args, tile);
        const TmaSlice<B> b(args, tile);
#pragma unroll 1
        for (int step = 0; step < tile.steps; step++, ring.advance()) {
            ring.wait_until_empty();
            if constexpr (HALVES) {
                load_in_halves<Rows, Columns>({args, tile}, {args, tile}, step, step < started, ring);
            } else {
                barrier_arrive_expecting(ring.full(), a.bytes() + b.bytes());
                if (step >= started) b.load(step, ring);
                a.load(step, ring);
            }
        }
    }
    let_next_kernel_start();
    // The block must outlive the arrivals that its patch still owes it.
    if constexpr (PATCH_BLOCKS > 1)
        for (u32 i = 0; i < args.stages; i++, ring.advance()) ring.last_part().wait_until_empty();
}

// ---- Operands that TMA cannot address

// Builds the tile that TMA would have, 16 bytes at a time, out of single elements.
template <class X> DEVICE void gather(const Args &args, const Tile &tile, int step, u32 stage, int thread) {
    constexpr int UNITS = LINE_BYTES / 16, ELEMENTS = 16 / X::ELEMENT_BYTES;
    const bsm_view &from = args.operands[X::SIDE];
#pragma unroll 2
    for (int i = thread; i < X::EXTENT * UNITS; i += 32 * LOADER_WARPS) {
        const bool along_k = from.column_stride == 1; // neighbouring threads should read neighbouring addresses
        const int line = along_k ? i / UNITS : i % X::EXTENT, unit = along_k ? i % UNITS : i / X::EXTENT;
        const int row = tile.first[X::SIDE] + line, k = tile.k_of<X>(step) + unit * ELEMENTS;
        const int valid = row < args.sides[X::SIDE] ? args.sides[2] - k : 0;
        const i64 first = tile.group * from.group_stride + row * from.row_stride + k * from.column_stride;
        u32 words[4] = {};
#pragma unroll
        for (int e = 0; e < ELEMENTS; e++) {
            const i64 index = first + e * from.column_stride;
            u32 bits = 0;
            if (e < valid)
                bits = X::ELEMENT_BYTES == 2 ? static_cast<const u16 *>(from.data)[index]
                                             : static_cast<const u8 *>(from.data)[index];
            words[e * X::ELEMENT_BYTES / 4] |= bits << (e * X::ELEMENT_BYTES % 4 * 8);
        }
        store_shared4(stage + X::AT + line * LINE_BYTES + (unit ^ line % 8) * 16, words);
    }
}

DEVICE void gather_operands(const Args &args, Scheduler &scheduler, int thread) {
    const Tile &tile = scheduler.tile;
    Ring ring(args);
    wait_for_previous_kernel();
    if (args.release_early) let_next_kernel_start();
    for (; scheduler.has_tile; scheduler.advance()) {
        for (int step = 0; step < tile.steps; step++, ring.advance()) {
            ring.wait_until_empty();
            gather<A>(args, tile, step, ring.tiles(), thread);
            gather<B>(args, tile, step, ring.tiles(), thread);
            publish_to_async_proxy();
            barrier_arrive(ring.full());
        }
    }
    let_next_kernel_start();
}

#endif
