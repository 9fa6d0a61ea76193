// The warp that brings each step's scales into the ring, and the one that brings each tile's vectors to the epilogue.
#ifndef BSM_SM90_SCALE_LOADERS_CUH
#define BSM_SM90_SCALE_LOADERS_CUH

#include "sm90/ring.cuh"

// ---- A step's scales

// A lane's share of one operand's scales. Four-byte copies take any strides, but they and their arrivals get in the
// way of wgmma's reads. So an aligned column of scales comes by TMA, and only lanes that may copy arrive.
// Rows past the edge keep stale scales, which reach only outputs that are never stored.
template <class X, bool ALIGNED> class ScaleStream {
    static constexpr bool IN_BULK = ALIGNED && X::BLOCK_ROWS == 1;
    static constexpr int ROUNDS = IN_BULK ? 1 : (X::EXTENT / X::GRANULE + 31) / 32;
    static_assert(ROUNDS == 1 || X::BLOCK_ROWS == 1, "later rounds are found by adding rows");

    const bsm_view &view;
    const float *next;
    int bulk_rows;
    int rows_left; // from this lane's first row on, which lies behind those

  public:
    DEVICE ScaleStream(const Args &args, const Tile &tile) : view(args.scales[X::SIDE]) {
        const int rows = min(args.sides[X::SIDE] - tile.first[X::SIDE], X::EXTENT);
        bulk_rows = IN_BULK ? max(rows, 0) & -4 : 0;
        const int own = bulk_rows + lane() * X::GRANULE;
        next = static_cast<const float *>(view.data) + tile.group * view.group_stride +
               u32(tile.first[X::SIDE] + own) / X::BLOCK_ROWS * view.row_stride + tile.first_step * view.column_stride;
        rows_left = rows - own;
    }

    DEVICE u32 bulk_bytes() const { return 4 * bulk_rows; }

    DEVICE void copy_step(const Ring &ring) {
        const u32 to = ring.notes() + X::SCALES_AT;
        if (lane() == 0 && bulk_rows > 0) copy_bulk(to, next - bulk_rows, bulk_bytes(), ring.full());
#pragma unroll
        for (int i = 0; i < 32 * ROUNDS; i += 32)
            if (i < rows_left) copy_async(to + bulk_bytes() + 4 * (i + lane()), next + i * view.row_stride);
        next += view.column_stride;
    }
};

template <bool ALIGNED> DEVICE void load_block_scales(const Args &args, Scheduler &scheduler) {
    Ring ring(args);
    wait_for_previous_kernel();
    for (; scheduler.has_tile; scheduler.advance()) {
        ScaleStream<A, ALIGNED> a(args, scheduler.tile);
        ScaleStream<B, ALIGNED> b(args, scheduler.tile);
#pragma unroll 1
        for (int step = 0; step < scheduler.tile.steps && lane() < args.scale_lanes; step++, ring.advance()) {
            ring.wait_until_empty();
            if (ALIGNED && lane() == 0) barrier_arrive_expecting(ring.full(), a.bulk_bytes() + b.bulk_bytes());
            a.copy_step(ring);
            b.copy_step(ring);
            barrier_arrive_after_copies(ring.full());
        }
    }
    wait_for_copies();
}

// The microscales of rows that are decoded in registers. They are copied in aligned words, so a row that starts
// inside one takes a word more. Those past K become zeros, for padding may hold NaN.
//
// Where they lie in rows, a copy for one step would touch a line of L1 for each lane. So neighbouring lanes take the
// same row, for a span of steps.
class Microscales {
    static constexpr Layout LAYOUT = Rows::SCALES_LIE;
    static constexpr int PER_STEP = 4 * Rows::Source::SCALES, WORDS = PER_STEP / 4 + (LAYOUT == ROW_MAJOR);
    static constexpr int ROWS_AT_ONCE = 32 / SCALE_SPAN;

    const u8 *next[Rows::EXTENT / SLAB]; // for a lane's first row of each slab
    i64 to_next_row;
    int rows_left, skew, bytes_left;

    static DEVICE int own_row() { return lane() / SCALE_SPAN; }
    static DEVICE int own_step() { return lane() % SCALE_SPAN; }

    // Calls use(whether it exists, place within the step's scales, address, bytes before the end of K) for this lane's
    // words.
    template <class Use> DEVICE void for_each_word(int rows, Use use) const {
#pragma unroll
        for (int slab = 0; slab < Rows::EXTENT / SLAB; slab++) {
            const u8 *first = next[slab];
#pragma unroll
            for (int row = slab * SLAB; row < (slab + 1) * SLAB; row += ROWS_AT_ONCE, first += to_next_row) {
#pragma unroll
                for (int word = 0; word < WORDS; word++)
                    use(row < rows && (4 * word < PER_STEP || skew > 0), 4 * ((row + own_row()) * WORDS + word),
                        first + word * SCALE_WORD_STRIDE<LAYOUT>, bytes_left - 4 * word);
            }
        }
    }

    static DEVICE bool ends_inside_a_word(const Args &args, const Tile &tile) {
        const u32 row_bytes = args.sides[2] / RUN * Rows::Source::SCALES;
        return LAYOUT == ROW_MAJOR && (place_of(args, tile, args.sides[Rows::SIDE] - 1) + row_bytes) % 4;
    }

    // Takes a lane's last row of the matrix, if this tile has it. Returns the rows that are left to copy.
    DEVICE int gather_last_row(u32 to, int rows) const {
        const int turn = (rows - 1) / ROWS_AT_ONCE, row = turn * ROWS_AT_ONCE;
        if (rows <= 0 || row >= Rows::EXTENT) return rows;
        const u8 *from = next[0] + turn * to_next_row;
#pragma unroll 1
        for (int word = 0; word < WORDS; word++)
            store_shared(to + 4 * ((row + own_row()) * WORDS + word),
                         gather_word(from + 4 * word, bytes_left - 4 * word));
        __threadfence_block();
        return row;
    }

  public:
    static constexpr int SLAB_BYTES = SLAB * 4 * WORDS;

    // Where a row's scales start within the step's.
    static DEVICE u32 place_of(const Args &args, const Tile &tile, u32 row) {
        const bsm_view &view = args.scales[Rows::SIDE];
        const u32 skew =
            LAYOUT == ROW_MAJOR ? (tile.group * u32(view.group_stride) + row * u32(view.row_stride)) % 4 : 0;
        return row * 4 * WORDS + skew;
    }

    DEVICE Microscales(const Args &args, const Tile &tile) {
        const bsm_view &view = args.scales[Rows::SIDE];
        const int first_row = tile.first[Rows::SIDE] + own_row(), first = (tile.first_step + own_step()) * PER_STEP;
        skew = place_of(args, tile, own_row()) % 4;
#pragma unroll
        for (int slab = 0; slab < Rows::EXTENT / SLAB; slab++)
            next[slab] = static_cast<const u8 *>(view.data) + tile.group * view.group_stride +
                         first_scale_of<LAYOUT>(first_row + slab * SLAB, view.row_stride) +
                         scale_past_first<LAYOUT>(first) - skew;
        to_next_row = first_scale_of<LAYOUT>(ROWS_AT_ONCE, view.row_stride);
        rows_left = args.sides[Rows::SIDE] - first_row;
        bytes_left = skew + args.sides[2] / RUN * Rows::Source::SCALES - first;
    }

    DEVICE void prefetch() const {
        const int rows = bytes_left >= 4 * WORDS && own_step() == 0 ? rows_left : 0;
        for_each_word(rows, [&](bool exists, u32, const u8 *at, int bytes) {
            if (exists && (LAYOUT != ROW_MAJOR || bytes == bytes_left))
                prefetch_into_l2(at); // a row's first word will do
        });
    }

    DEVICE void copy_step(const Args &args, const Tile &tile, Ring ring, int step) {
        if (step % SCALE_SPAN) return;
        if (SCALE_SPAN > 1) ring.advance(own_step());
        const u32 to = ring.microscales();
        int rows = SCALE_SPAN == 1 || step + own_step() < tile.steps ? rows_left : 0;
        if (bytes_left >= 4 * WORDS) {
            for_each_word(
                rows, [&](bool exists, u32 place, const u8 *from, int) { copy_async_if(exists, to + place, from); });
        } else {
            if (ends_inside_a_word(args, tile)) rows = gather_last_row(to, rows);
            for_each_word(rows, [&](bool exists, u32 place, const u8 *from, int bytes) {
                copy_async_if(exists, to + place, from, max(0, min(4, bytes)));
            });
        }
#pragma unroll
        for (const u8 *&scales : next) scales += scale_past_first<LAYOUT>(SCALE_SPAN * PER_STEP);
        bytes_left -= SCALE_SPAN * PER_STEP;
    }
};

DEVICE void load_microscales(const Args &args, Scheduler &scheduler) {
    Ring ring(args);
    for (bool is_first = true; scheduler.has_tile; scheduler.advance(), is_first = false) {
        Microscales scales(args, scheduler.tile);
        if (is_first && args.prefetch_steps > 0) scales.prefetch();
        wait_for_previous_kernel();
#pragma unroll 1
        for (int step = 0; step < scheduler.tile.steps; step++, ring.advance()) {
            ring.wait_until_empty();
            scales.copy_step(args, scheduler.tile, ring, step);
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

DEVICE void load_vectors(const Args &args, Scheduler &scheduler) {
    const Tile &tile = scheduler.tile;
    wait_for_previous_kernel();
    for (int count = 0; scheduler.has_tile; scheduler.advance(), count++) {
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
