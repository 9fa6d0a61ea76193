// The warps that feed the main loop: one for the operands, one for block scales, one for the epilogue's vectors.
#ifndef BSM_SM90_LOADERS_CUH
#define BSM_SM90_LOADERS_CUH

#include "sm90/ring.cuh"

// ---- Operands by TMA

// Blocks that share a tile each fetch a slice of its lines, and multicast that to the others.
template <class X> struct TmaSlice {
    // A transposed operand has K for its lines, and comes as one box for each 64 of its rows.
    static constexpr int BOXES = X::IS_K_MAJOR ? 1 : X::EXTENT / SLAB;
    static constexpr int BOX_LINES = X::EXTENT / BOXES, LINES = BOX_LINES / X::SHARERS;

    static DEVICE u16 sharers() {
        u32 ranks = 0;
        for (int i = 0; i < X::SHARERS; i++)
            ranks |= 1 << (X::SIDE ? place_along<1>() * B::SHARERS + i : i * B::SHARERS + place_along<0>());
        return ranks << first_rank_of_patch();
    }

    // Calls use(offset within the stage, x, y, z) for each box.
    template <class Use> static DEVICE void for_each_box(const Args &args, const Tile &tile, int step, Use use) {
        const int line = place_along<1 - X::SIDE>() * LINES, k = (tile.first_step + step) * X::STEP_K;
        const int group = args.operands[X::SIDE].group_stride ? tile.group : 0;
#pragma unroll
        for (int box = 0; box < BOXES; box++) {
            const int row = tile.first[X::SIDE] + box * SLAB;
            use(X::AT + (box * BOX_LINES + line) * LINE_BYTES, X::IS_K_MAJOR ? k : row,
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
    Scheduler scheduler(args);
    Ring ring(args);
    Tile tile;
    bool has_tile = scheduler.next(tile);
    int started = has_tile ? start_on_b(args, tile) : 0;
    wait_for_previous_kernel();
    for (; has_tile; has_tile = scheduler.next(tile), started = 0) {
#pragma unroll 1
        for (int step = 0; step < tile.steps; step++, ring.advance()) {
            ring.wait_until_empty();
            barrier_arrive_expecting(ring.full(), STAGE_BYTES);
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
        const int row = tile.first[X::SIDE] + line, k = (tile.first_step + step) * X::STEP_K + unit * ELEMENTS;
        const int valid = row < args.rows[X::SIDE] ? args.k - k : 0;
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

// ---- Block scales

// A lane's share of one operand's scales. Four-byte copies take any strides, where TMA would need aligned columns.
// Rows past the edge keep stale scales, which reach only outputs that are never stored.
template <class X> class ScaleStream {
    static constexpr int COUNT = X::EXTENT / X::GRANULE, ROUNDS = (COUNT + 31) / 32;
    static_assert(ROUNDS == 1 || X::BLOCK_ROWS == 1, "later rounds are found by adding rows");

    const bsm_view &view;
    const float *next;
    int rows_left;

  public:
    DEVICE ScaleStream(const Args &args, const Tile &tile) : view(args.scales[X::SIDE]) {
        const int row = tile.first[X::SIDE] + lane() * X::GRANULE;
        next = static_cast<const float *>(view.data) + u32(row) / X::BLOCK_ROWS * view.row_stride +
               tile.first_step * view.column_stride;
        rows_left = min(args.rows[X::SIDE], tile.first[X::SIDE] + X::EXTENT) - row;
    }

    DEVICE void copy_step(u32 notes) {
#pragma unroll
        for (int i = 0; i < 32 * ROUNDS; i += 32)
            if (i < rows_left) copy_async(notes + X::SCALES_AT + 4 * (i + lane()), next + i * view.row_stride);
        next += view.column_stride;
    }
};

DEVICE void load_block_scales(const Args &args) {
    Scheduler scheduler(args);
    Ring ring(args);
    Tile tile;
    bool has_tile = scheduler.next(tile);
    wait_for_previous_kernel();
    for (; has_tile; has_tile = scheduler.next(tile)) {
        ScaleStream<A> a(args, tile);
        ScaleStream<B> b(args, tile);
#pragma unroll 1
        for (int step = 0; step < tile.steps; step++, ring.advance()) {
            ring.wait_until_empty();
            a.copy_step(ring.notes());
            b.copy_step(ring.notes());
            barrier_arrive_after_copies(ring.full());
        }
    }
    wait_for_copies();
}

// ---- The epilogue's vectors: tensor scales, row scales and the bias

DEVICE u32 vectors_of(int team) { return shared_base() + VECTORS_AT + team * VECTOR_BYTES; }

// Scales are fp32 already, so they need not pass through registers.
template <class X> DEVICE void copy_tile_scales(const Args &args, const Tile &tile, u32 vectors) {
    constexpr int COUNT = X::SCALED == PER_ROW ? X::EXTENT : X::SCALED == PER_TENSOR ? 1 : 0;
    const bsm_view &view = args.scales[X::SIDE];
    for (int i = lane(); i < min(COUNT, args.rows[X::SIDE] - tile.first[X::SIDE]); i += 32)
        copy_async(vectors + X::VECTOR_AT + 4 * i,
                   static_cast<const float *>(view.data) + (tile.first[X::SIDE] + i) * view.row_stride);
}

DEVICE void copy_bias(const Args &args, const Tile &tile, u32 vectors) {
    constexpr int ROUNDS = (B::EXTENT + 31) / 32;
    const int count = min(B::EXTENT, args.rows[1] - tile.first[1]);
    float bias[ROUNDS]; // all loads come before the first store, so that their latencies overlap
#pragma unroll
    for (int i = 0, n = lane(); i < ROUNDS; i++, n += 32)
        bias[i] = n < count && args.beta != 0 ? read_element<D_TYPE>(args.c.data, tile.first[1] + n) : 0;
#pragma unroll
    for (int i = 0, n = lane(); i < ROUNDS; i++, n += 32)
        if (n < count) store_shared(vectors + BIAS_AT + 4 * n, args.beta * bias[i]);
}

DEVICE void load_vectors(const Args &args) {
    Scheduler scheduler(args);
    wait_for_previous_kernel();
    int count = 0;
    for (Tile tile; scheduler.next(tile); count++) {
        const int team = count % TEAMS;
        barrier_wait(barrier_of(args, VECTORS_EMPTY, team), (count / TEAMS & 1) ^ 1);
        copy_tile_scales<A>(args, tile, vectors_of(team));
        copy_tile_scales<B>(args, tile, vectors_of(team));
        if constexpr (ADDEND == VECTOR) copy_bias(args, tile, vectors_of(team));
        wait_for_copies();
        barrier_arrive(barrier_of(args, VECTORS_FULL, team));
    }
}

#endif
