// The main loops: a tile's steps, from the ring into the accumulator.
#ifndef BSM_SM90_MAIN_LOOP_CUH
#define BSM_SM90_MAIN_LOOP_CUH

#include "sm90/row_codes.cuh"

// wgmma's descriptor for the 32 bytes of K number `quarter`, from `row` on, of a stage with the 128-byte swizzle.
template <class X> DEVICE u64 describe(const Ring &stage, u32 row, int quarter) {
    constexpr u32 EIGHT_LINES = 8 * LINE_BYTES, BOX = SLAB * LINE_BYTES, SWIZZLE_128 = 1u << 30;
    constexpr u32 QUARTER = X::IS_K_MAJOR ? 32 : 16 * LINE_BYTES;
    const u32 start = stage.tiles_for_wgmma() + row * (LINE_BYTES / 16) + (X::AT + quarter * QUARTER) / 16;
    return u64(SWIZZLE_128 | EIGHT_LINES >> 4) << 32 | (start + (BOX >> 4 << 16));
}

// Issues one step of one slab by one panel. WIDE is for operands that could not be folded.
template <bool WIDE = false>
DEVICE void multiply(float (&sum)[MMA_N / 2], const Ring &stage, u32 row, int panel, bool accumulate) {
#pragma unroll
    for (int quarter = 0; quarter < 4; quarter++) {
        const u64 rows = describe<Rows>(stage, row, quarter),
                  columns = describe<Columns>(stage, panel * MMA_N, quarter);
        mma<WIDE ? WIDE_TYPE : TYPE[SWAP], WIDE ? WIDE_TYPE : TYPE[!SWAP]>(sum, rows, columns,
                                                                           accumulate || quarter > 0);
    }
}

// Waits for the MMAs in flight, and gives up the stage that they read.
DEVICE void drain(Accumulator &sum, const Ring &oldest, int steps) {
    mma_wait<0>();
#pragma unroll
    for (int pass = 0; pass < SLABS * PANELS; pass++) pin_registers(sum.panels[pass / PANELS][pass % PANELS]);
    if (steps > 0) oldest.last_part().release();
}

// ---- Summing in the tensor cores: 16-bit operands, and FP8 with fast accumulation

template <bool WIDE, class Callback>
DEVICE void sum_directly(Accumulator &sum, Ring &ring, const Seat &seat, int steps, Callback all_issued) {
    Ring oldest = ring;
#pragma unroll 1
    for (int step = 0; step < steps; step++, ring.advance()) {
        ring.wait_until_full();
        mma_fence();
#pragma unroll
        for (int pass = 0; pass < SLABS * PANELS; pass++)
            multiply<WIDE>(sum.panels[pass / PANELS][pass % PANELS], ring, seat.slab_row(pass / PANELS), pass % PANELS,
                           true);
        mma_commit();
        mma_wait<1>(); // one step stays in flight
        if (step > 0) {
            oldest.release();
            oldest.advance();
        }
    }
    all_issued();
    drain(sum, oldest, steps);
}

// ---- Decoding the rows in registers
//
// Each thread takes one run from each of its two rows of a slab. That makes eight wgmmas, which go in bursts, each
// decoded while the one before multiplies.

// Wide columns leave room for too few warpgroups to hide each other's decoding. Their bursts are shorter, and the codes
// of each are read before the one before it starts.
constexpr bool READS_AHEAD = BURST == 2;

// A part of a thread's two runs, as the fragments of BURST wgmmas.
template <bool MODEST, class Codes>
DEVICE void decode_fragments(const Codes (&runs)[2], int burst, u32 (&fragments)[BURST][4]) {
#pragma unroll
    for (int i = 0; i < 2 * BURST; i++) {
        const int row = i % 2, number = burst * BURST + i / 2;
        u32 pairs[4];
        if constexpr (MODEST)
            runs[row].decode_modest(number / 2, pairs);
        else
            runs[row].decode(number / 2, pairs);
        fragments[i / 2][row] = pairs[number % 2 * 2], fragments[i / 2][2 + row] = pairs[number % 2 * 2 + 1];
    }
}

template <class Codes> DEVICE void decode_burst(const Codes (&runs)[2], int burst, u32 (&fragments)[BURST][4]) {
    if constexpr (Codes::MAY_BE_MODEST) {
        if (__all_sync(~0u, runs[0].is_modest() && runs[1].is_modest()))
            return decode_fragments<true>(runs, burst, fragments);
    }
    decode_fragments<false>(runs, burst, fragments);
}

template <class X, class Callback>
DEVICE void sum_decoding(const Args &args, const Tile &tile, Accumulator &sum, Ring &ring, const Seat &seat,
                         Callback all_issued) {
    using Codes = RowCodes<X, DECODE_IN_ORDER>;
    constexpr int BURSTS = 8 / BURST, PASSES = SLABS * BURSTS;
    const u32 row = seat.warp_row(0) + lane() / 4;
    Codes runs[2] = {{args, tile, X::stored_row(row)}, {args, tile, X::stored_row(row + 8)}};
    u32 fragments[2][BURST][4];
    const auto read_runs = [&](int pass) {
        if (pass == 0) ring.wait_until_full();
#pragma unroll
        for (auto &codes : runs) codes.read(ring, pass / BURSTS, pass % BURSTS);
    };
    Ring oldest = ring;
    if (READS_AHEAD && tile.steps > 0) read_runs(0);
#pragma unroll 1
    for (int step = 0; step < tile.steps; step++) {
        const Ring stage = ring;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const int slab = pass / BURSTS, burst = pass % BURSTS;
            auto &own = fragments[pass % 2];
            if (!READS_AHEAD) read_runs(pass);
            decode_burst(runs, burst, own);
#pragma unroll
            for (int i = 0; i < BURST; i++) pin_registers(own[i]);
            if (pass == PASSES - 1) ring.advance();
            if (READS_AHEAD && (pass < PASSES - 1 || step + 1 < tile.steps)) read_runs((pass + 1) % PASSES);
            if (HALVES && pass == PASSES / 2) stage.last_part().wait_until_full();
            mma_fence();
#pragma unroll
            for (int i = 0; i < BURST * PANELS * Columns::Source::TERMS; i++) {
                const int number = burst * BURST + i % BURST, panel = i / BURST % PANELS;
                const int box = i / BURST / PANELS * 2 + number / 4;
                mma<WIDE_TYPE>(sum.panels[slab][panel], own[i % BURST],
                               describe<Columns>(stage, box * Columns::EXTENT + panel * MMA_N, number % 4));
            }
            mma_commit();
            // This frees the other fragments. Several slabs may have to drain, or ptxas serialises the wgmmas.
            if (SLABS > 1 && !READS_AHEAD && pass == PASSES - 1)
                mma_wait<0>();
            else
                mma_wait<1>();
            if (HALVES && pass == PASSES / 2) stage.release();
            if (pass == 0 && step > 0) {
                oldest.last_part().release();
                oldest.advance();
            }
        }
    }
    all_issued();
    drain(sum, oldest, tile.steps);
}

// ---- Summing with promotion
//
// The FP8 tensor cores keep about 14 bits of a sum. So each step is summed apart, and one FMA for each element both
// applies the step's block scales and adds it in fp32.

// The scales of one step that one thread needs.
class StepScales {
    static constexpr int COLUMN_COUNT =
        Columns::GRANULE == 1 ? Columns::EXTENT / 4 : (Columns::EXTENT / Columns::GRANULE + 3) / 4 * 4;
    float rows[SLABS][2], columns[COLUMN_COUNT];

  public:
    DEVICE void load(u32 notes, const Seat &seat) {
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
            const u32 from = notes + Rows::SCALES_AT + (seat.warp_row(slab) + lane() / 4) / Rows::GRANULE * 4;
            rows[slab][0] = load_shared(from);
            rows[slab][1] = Rows::GRANULE == 1 ? load_shared(from + 8 * 4) : rows[slab][0];
        }
#pragma unroll
        for (int i = 0; i < COLUMN_COUNT; i += Columns::GRANULE == 1 ? 2 : 4) {
            if constexpr (Columns::GRANULE == 1) {
                const float2 pair = load_shared2(notes + Columns::SCALES_AT + (4 * i + lane() % 4 * 2) * 4);
                columns[i] = pair.x, columns[i + 1] = pair.y;
            } else {
                const float4 four = load_shared4(notes + Columns::SCALES_AT + 4 * i);
                columns[i] = four.x, columns[i + 1] = four.y, columns[i + 2] = four.z, columns[i + 3] = four.w;
            }
        }
    }

    // For value i of a slab. Indices are constants, so the compiler forms each distinct product once.
    DEVICE float of(int slab, int i) const {
        return rows[slab][i / 2 % 2] *
               columns[Columns::GRANULE == 1 ? i / 4 * 2 + i % 2 : i / 4 * 8 / Columns::GRANULE];
    }
};

// Takes STEPS steps, each in a pass for every slab and panel. With CHAIN above 1, a pass is promoted while the next
// one multiplies. The chain must drain before any loop closes, or ptxas serialises the wgmmas.
template <int STEPS> DEVICE void promote_steps(Accumulator &sum, Ring &ring, const Seat &seat) {
    constexpr int PASSES = SLABS * PANELS, LAST = STEPS * PASSES - 1, LAG = CHAIN > 1;
    float partial[1 + LAG][MMA_N / 2];
    StepScales scales;
    Ring oldest = ring;
#pragma unroll
    for (int issued = 0, done = -LAG; done <= LAST; issued++, done++) {
        if (issued <= LAST && issued % PASSES == 0) ring.wait_until_full();
        // Loads from shared memory queue with the wgmmas, so these go ahead of the next ones.
        if (BLOCK_SCALED && done >= 0 && done % PASSES == 0) scales.load(oldest.notes(), seat);
        if (const int pass = issued % PASSES; issued <= LAST) {
            mma_fence();
            multiply(partial[issued & LAG], ring, seat.slab_row(pass / PANELS), pass % PANELS, false);
            mma_commit();
            if (pass == PASSES - 1) ring.advance();
        }
        if (const int pass = done % PASSES; done >= 0) {
            const int slab = pass / PANELS, first = pass % PANELS * (MMA_N / 2);
            if (done < LAST)
                mma_wait<LAG>();
            else
                mma_wait<0>();
            pin_registers(partial[done & LAG]);
            if (pass == PASSES - 1) {
                oldest.release();
                oldest.advance();
            }
#pragma unroll
            for (int i = 0; i < MMA_N / 2; i++) {
                const float scale = BLOCK_SCALED ? scales.of(slab, first + i) : 1;
                sum.at(slab, first + i) = fmaf(scale, partial[done & LAG][i], sum.at(slab, first + i));
            }
            pin_registers(sum.panels[slab][pass % PANELS]);
        }
    }
}

// Calls all_issued() once the tile needs no further stage to fill.
template <class Callback>
DEVICE void sum_tile(const Args &args, const Tile &tile, Accumulator &sum, Ring &ring, const Seat &seat,
                     Callback all_issued) {
    int steps = tile.steps;
    if constexpr (FOLD)
        if (tile.is_wide) return sum_directly<FOLD>(sum, ring, seat, steps, all_issued);
    if constexpr (DECODE_ROWS) {
        sum_decoding<Rows>(args, tile, sum, ring, seat, all_issued);
    } else if constexpr (PROMOTE) {
        // Even with no chain, several steps in a row let ptxas hide each one's barrier among the last one's FMAs.
        constexpr int IN_A_ROW = CHAIN > 1 ? CHAIN : 4;
#pragma unroll 1
        for (; steps >= IN_A_ROW; steps -= IN_A_ROW) promote_steps<IN_A_ROW>(sum, ring, seat);
#pragma unroll 1
        for (; steps > 0; steps--) promote_steps<1>(sum, ring, seat);
        all_issued();
    } else {
        sum_directly<false>(sum, ring, seat, steps, all_issued);
    }
}

#endif
