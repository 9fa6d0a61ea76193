// The warp that brings each step's scales into the ring, and the one that brings each tile's vectors to the epilogue.
#ifndef BSM_SM90_SCALE_LOADERS_CUH
#define BSM_SM90_SCALE_LOADERS_CUH

#include "sm90/ring.cuh"

// ---- A step's scales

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
        next = static_cast<const float *>(view.data) + tile.group * view.group_stride +
               u32(row) / X::BLOCK_ROWS * view.row_stride + tile.first_step * view.column_stride;
        rows_left = min(args.sides[X::SIDE], tile.first[X::SIDE] + X::EXTENT) - row;
    }

    DEVICE void copy_step(u32 notes) {
#pragma unroll
        for (int i = 0; i < 32 * ROUNDS; i += 32)
            if (i < rows_left) copy_async(notes + X::SCALES_AT + 4 * (i + lane()), next + i * view.row_stride);
        next += view.column_stride;
    }
};

struct BlockScales {
    ScaleStream<A> a;
    ScaleStream<B> b;

    DEVICE BlockScales(const Args &args, const Tile &tile) : a(args, tile), b(args, tile) {}
    DEVICE void copy_step(u32 notes) { a.copy_step(notes), b.copy_step(notes); }
};

// The microscales of rows that are decoded in registers. They are copied in aligned words, so a row that starts
// inside one takes a word more. Those past K become zeros, for padding may hold NaN.
class Microscales {
    static constexpr Layout LAYOUT = Rows::SCALES_LIE;
    static constexpr int PER_STEP = 4 * Rows::Source::SCALES, WORDS = PER_STEP / 4 + (LAYOUT == ROW_MAJOR);

    const u8 *next[Rows::EXTENT / SLAB]; // for a lane's first row of each slab
    i64 to_second_row;
    int rows_left, skew, bytes_left;

    template <bool NEAR_END> DEVICE void copy_words(u32 notes) const {
#pragma unroll
        for (int row = 0; row < Rows::EXTENT; row += 32) {
#pragma unroll
            for (int word = 0; word < WORDS; word++) {
                if (row >= rows_left || (4 * word >= PER_STEP && skew == 0)) continue;
                const u32 to = notes + Rows::SCALES_AT + 4 * ((row + lane()) * WORDS + word);
                const u8 *from = next[row / SLAB] + (row % SLAB ? to_second_row : 0) + word * SCALE_WORD_STRIDE<LAYOUT>;
                if constexpr (NEAR_END)
                    copy_async(to, from, max(0, min(4, bytes_left - 4 * word)));
                else
                    copy_async(to, from);
            }
        }
    }

  public:
    // Where a row's scales start within a stage's notes.
    static DEVICE u32 place_of(const Args &args, const Tile &tile, u32 row) {
        const bsm_view &view = args.scales[Rows::SIDE];
        const u32 skew =
            LAYOUT == ROW_MAJOR ? (tile.group * u32(view.group_stride) + row * u32(view.row_stride)) % 4 : 0;
        return Rows::SCALES_AT + row * 4 * WORDS + skew;
    }

    DEVICE Microscales(const Args &args, const Tile &tile) {
        const bsm_view &view = args.scales[Rows::SIDE];
        const int first_row = tile.first[Rows::SIDE] + lane();
        skew = place_of(args, tile, lane()) % 4;
#pragma unroll
        for (int slab = 0; slab < Rows::EXTENT / SLAB; slab++)
            next[slab] = static_cast<const u8 *>(view.data) + tile.group * view.group_stride +
                         first_scale_of<LAYOUT>(first_row + slab * SLAB, view.row_stride) +
                         scale_past_first<LAYOUT>(tile.first_step * PER_STEP) - skew;
        to_second_row = first_scale_of<LAYOUT>(32, view.row_stride);
        rows_left = args.sides[Rows::SIDE] - first_row;
        bytes_left = skew + args.sides[2] / RUN * Rows::Source::SCALES - tile.first_step * PER_STEP;
    }

    DEVICE void copy_step(u32 notes) {
        if (bytes_left >= 4 * WORDS)
            copy_words<false>(notes);
        else
            copy_words<true>(notes);
#pragma unroll
        for (const u8 *&scales : next) scales += scale_past_first<LAYOUT>(PER_STEP);
        bytes_left -= PER_STEP;
    }
};

template <class Scales> DEVICE void load_step_scales(const Args &args) {
    Scheduler scheduler(args);
    Ring ring(args);
    Tile tile;
    bool has_tile = scheduler.next(tile);
    wait_for_previous_kernel();
    for (; has_tile; has_tile = scheduler.next(tile)) {
        Scales scales(args, tile);
#pragma unroll 1
        for (int step = 0; step < tile.steps; step++, ring.advance()) {
            ring.wait_until_empty();
            scales.copy_step(ring.notes());
            barrier_arrive_after_copies(ring.full());
        }
    }
    wait_for_copies();
}

// ---- The epilogue's vectors: tensor scales, row scales and the bias

DEVICE u32 vectors_of(int team) { return shared_base() + VECTORS_AT + team * VECTOR_BYTES; }

// Factors are fp32 already, so they need not pass through registers. NVFP4's may be missing.
template <class X> DEVICE void copy_factors(const Args &args, const Tile &tile, u32 vectors) {
    constexpr int COUNT = X::SCALED == PER_ROW ? X::EXTENT : X::SCALED == PER_TENSOR ? 1 : 0;
    constexpr bool IS_OPTIONAL = MICROSCALE[X::SIDE] == E4M3;
    const bsm_view &view = args.factors[X::SIDE];
    for (int i = lane(); i < min(COUNT, args.sides[X::SIDE] - tile.first[X::SIDE]); i += 32) {
        const i64 index = tile.group * view.group_stride + (tile.first[X::SIDE] + i) * view.row_stride;
        if (IS_OPTIONAL && !view.data)
            store_shared(vectors + X::VECTOR_AT + 4 * i, 1);
        else
            copy_async(vectors + X::VECTOR_AT + 4 * i, static_cast<const float *>(view.data) + index);
    }
}

DEVICE void copy_bias(const Args &args, const Tile &tile, u32 vectors) {
    constexpr int ROUNDS = (B::EXTENT + 31) / 32;
    const int count = min(B::EXTENT, args.sides[1] - tile.first[1]);
    float bias[ROUNDS]; // all loads come before the first store, so that their latencies overlap
#pragma unroll
    for (int i = 0, n = lane(); i < ROUNDS; i++, n += 32)
        bias[i] = n < count && args.beta != 0
                      ? read_element<D_TYPE>(args.c.data, tile.group * args.c.group_stride + tile.first[1] + n)
                      : 0;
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
        copy_factors<A>(args, tile, vectors_of(team));
        copy_factors<B>(args, tile, vectors_of(team));
        if constexpr (ADDEND == VECTOR) copy_bias(args, tile, vectors_of(team));
        wait_for_copies();
        barrier_arrive(barrier_of(args, VECTORS_FULL, team));
    }
}

#endif
