// The warps that bring the operands into the ring.
#ifndef BSM_SM90_LOADERS_CUH
#define BSM_SM90_LOADERS_CUH

#include "sm90/ring.cuh"

// ---- Operands by TMA

// Blocks that share a tile each fetch a slice of its lines, and multicast that to the others.
template <class X> struct TmaSlice {
    // A transposed operand has K for its lines, and comes as one box for each 64 of its rows.
    static constexpr int WIDTH = X::ROW_BYTES < LINE_BYTES ? X::ROW_BYTES : LINE_BYTES;
    static constexpr int BOX_LINES = X::IS_K_MAJOR ? X::EXTENT : SLAB, LINES = BOX_LINES / X::SHARERS;
    static constexpr int BYTES = DECODER_WARPS > 0 && X::SIDE == Columns::SIDE ? 0 : X::EXTENT *X::ROW_BYTES;
    static constexpr int BOXES = BYTES / (BOX_LINES * WIDTH);

    static DEVICE u16 sharers() {
        u32 ranks = 0;
        for (int i = 0; i < X::SHARERS; i++)
            ranks |= 1 << (X::SIDE ? place_along<1>() * B::SHARERS + i : i * B::SHARERS + place_along<0>());
        return ranks << first_rank_of_patch();
    }

    // Calls use(offset within the stage, x, y, z) for each box.
    template <class Use> static DEVICE void for_each_box(const Args &args, const Tile &tile, int step, Use use) {
        const int line = place_along<1 - X::SIDE>() * LINES, k = tile.k_of<X>(step);
        const int group = args.operands[X::SIDE].group_stride ? tile.group : 0;
#pragma unroll
        for (int box = 0; box < BOXES; box++) {
            const int row = tile.first[X::SIDE], along = box * WIDTH / X::ELEMENT_BYTES;
            use(X::AT + (box * BOX_LINES + line) * WIDTH, (X::IS_K_MAJOR ? k : row) + along,
                (X::IS_K_MAJOR ? row : k) + line, group);
        }
    }

    static DEVICE void load(const Args &args, const Tile &tile, int step, const Ring &ring) {
        const void *map = &args.operand_maps[X::SIDE];
        const u64 policy = args.operand_policies[X::SIDE];
        for_each_box(args, tile, step, [&](u32 offset, int x, int y, int z) {
            if constexpr (X::SHARERS > 1)
                tma_multicast(ring.tiles() + offset, map, x, y, z, ring.full(), policy, sharers());
            else
                tma_load(ring.tiles() + offset, map, x, y, z, ring.full(), policy);
        });
    }

    static DEVICE void prefetch(const Args &args, const Tile &tile, int step) {
        for_each_box(args, tile, step,
                     [&](u32, int x, int y, int z) { tma_prefetch(&args.operand_maps[X::SIDE], x, y, z); });
    }
};

// Starts on B while the previous kernel still runs, and returns how many steps of it are already in the ring.
// L2 is where that kernel's writes land, so fetching into it is always safe.
DEVICE int start_on_b(const Args &args, const Tile &tile) {
    const int steps = min(args.prefetch_steps, tile.steps);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        if (args.constant_b)
            TmaSlice<B>::load(args, tile, step, Ring(args, step));
        else
            TmaSlice<B>::prefetch(args, tile, step);
    }
    return args.constant_b ? steps : 0;
}

// One thread calls this.
DEVICE void load_operands(const Args &args) {
    Scheduler scheduler(args, false);
    Ring ring(args);
    Tile tile;
    bool has_tile = scheduler.next(tile);
    int started = has_tile ? start_on_b(args, tile) : 0;
    wait_for_previous_kernel();
    for (; has_tile; has_tile = scheduler.next(tile), started = 0) {
#pragma unroll 1
        for (int step = 0; step < tile.steps; step++, ring.advance()) {
            ring.wait_until_empty();
            barrier_arrive_expecting(ring.full(), TmaSlice<A>::BYTES + TmaSlice<B>::BYTES);
            if (step >= started) TmaSlice<B>::load(args, tile, step, ring);
            TmaSlice<A>::load(args, tile, step, ring);
        }
    }
    let_next_kernel_start();
    // The block must outlive the arrivals that its patch still owes it.
    if constexpr (PATCH_BLOCKS > 1)
        for (u32 i = 0; i < args.stages; i++, ring.advance()) ring.wait_until_empty();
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

DEVICE void gather_operands(const Args &args, int thread) {
    Scheduler scheduler(args);
    Ring ring(args);
    wait_for_previous_kernel();
    for (Tile tile; scheduler.next(tile);) {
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

// ---- Columns that are decoded, or put in the order of decoded rows, on their way in

// A warp's runs, four for each of eight rows, become two boxes of lines in the order in which wgmma takes fragments.
template <class Source> DEVICE void stage_runs(const Source &run, u32 first_line, u32 box_bytes) {
#pragma unroll
    for (int i = 0; i < 4 * Source::TERMS; i++) {
        u32 pairs[4];
        run.decode(i % 4, pairs, i / 4);
        const u32 row = lane() % 8, unit = i % 2 * 4 + lane() / 8;
        store_matrices<false>(first_line + i / 2 * box_bytes + row * LINE_BYTES + (unit ^ row) * 16, pairs[0], pairs[1],
                              pairs[2], pairs[3]);
    }
}

template <class X> DEVICE void decode_step(const Args &args, const Tile &tile, int step, const Ring &ring) {
    using Source = typename X::Source;
    constexpr int BATCH = X::EXTENT % 16 ? 1 : X::EXTENT % 32 || Source::WORDS > 4 ? 2 : 4;
    const int rows = min(X::EXTENT, tile.end_along(args, X::SIDE) - tile.first[X::SIDE]);
    const int number = (tile.first_step + step) * 4 + lane() % 4;
    int first = 0;
#pragma unroll 1
    do {
        Source runs[BATCH];
#pragma unroll
        for (int i = 0, row = first + lane() / 4; i < BATCH; i++, row += 8)
            runs[i].template load<X::SCALES_LIE>(args.operands[X::SIDE], args.scales[X::SIDE], tile.group,
                                                 tile.first[X::SIDE] + row, number,
                                                 row < rows && number * RUN < args.sides[2]);
        if (first == 0) ring.wait_until_empty();
#pragma unroll
        for (int i = 0; i < BATCH; i++, first += 8)
            stage_runs(runs[i], ring.tiles() + X::AT + first * LINE_BYTES, X::EXTENT * LINE_BYTES);
    } while (first < rows);
}

// Warps take steps in turns, and load before they wait, so that their latencies overlap.
template <class X> DEVICE void decode_columns(const Args &args, int warp) {
    Scheduler scheduler(args);
    Ring ring(args);
    wait_for_previous_kernel();
    int until_turn = warp;
    for (Tile tile; scheduler.next(tile);) {
        for (int step = 0; step < tile.steps; step++, ring.advance()) {
            if (until_turn-- > 0) continue;
            until_turn = DECODER_WARPS - 1;
            decode_step<X>(args, tile, step, ring);
            publish_to_async_proxy();
            __syncwarp();
            if (lane() == 0) barrier_arrive(ring.full());
        }
    }
}

#endif
