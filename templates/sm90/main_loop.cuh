// The main loops: a tile's steps, from the ring into the accumulator.
#ifndef BSM_SM90_MAIN_LOOP_CUH
#define BSM_SM90_MAIN_LOOP_CUH

#include "sm90/scale_loaders.cuh"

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
    if (steps > 0) oldest.release();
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
// Each thread takes one run from each of its two rows of a slab. Half of it is decoded while the half before
// multiplies.

template <class X> DEVICE typename X::Source read_run(const Ring &ring, u32 row, u32 scales_at) {
    typename X::Source run;
#pragma unroll
    for (int i = 0; i < run.WORDS; i += 4) {
        const u32 unit = (lane() % 4 * run.WORDS + i) / 4, swizzle = X::ROW_BYTES == LINE_BYTES ? row % 8 : 0;
        run.set_words(i, load_shared_words(ring.tiles() + X::AT + row * X::ROW_BYTES + (unit ^ swizzle) * 16));
    }
    run.scales = load_shared_bytes<X::Source::SCALES>(ring.microscales() + scales_at + lane() % 4 * run.SCALES);
    return run;
}

// Half of a thread's two runs, as the fragments of four wgmmas.
template <bool MODEST, class Source>
DEVICE void decode_half(const Source (&runs)[2], int half, u32 (&fragments)[4][4]) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        u32 pairs[4];
        runs[i % 2].template decode<MODEST>(2 * half + i / 2, pairs);
#pragma unroll
        for (int p = 0; p < 4; p++) fragments[i / 2 * 2 + p / 2][p % 2 * 2 + i % 2] = pairs[p];
    }
}

template <class X, class Callback>
DEVICE void sum_decoding(const Args &args, const Tile &tile, Accumulator &sum, Ring &ring, const Seat &seat,
                         Callback all_issued) {
    const u32 rows[2] = {X::stored_row(seat.warp_row(0) + lane() / 4),
                         X::stored_row(seat.warp_row(0) + lane() / 4 + 8)};
    u32 fragments[2][4][4];
    Ring oldest = ring;
#pragma unroll 1
    for (int step = 0; step < tile.steps; step++, ring.advance()) {
        ring.wait_until_full();
        typename X::Source runs[2];
#pragma unroll
        for (int pass = 0; pass < 2 * SLABS; pass++) {
            const int slab = pass / 2, half = pass % 2;
#pragma unroll
            for (int r = 0; r < 2 && half == 0; r++)
                runs[r] =
                    read_run<X>(ring, rows[r] + slab * SLAB, Microscales::place_of(args, tile, rows[r] + slab * SLAB));
            if (X::Source::MAY_BE_MODEST && __all_sync(~0u, runs[0].is_modest() && runs[1].is_modest()))
                decode_half<true>(runs, half, fragments[half]);
            else
                decode_half<false>(runs, half, fragments[half]);
#pragma unroll
            for (int quarter = 0; quarter < 4; quarter++) pin_registers(fragments[half][quarter]);
            mma_fence();
#pragma unroll
            for (int i = 0; i < 4 * PANELS * Columns::Source::TERMS; i++) {
                const int quarter = i % 4, panel = i / 4 % PANELS, box = i / 4 / PANELS * 2 + half;
                mma<WIDE_TYPE>(sum.panels[slab][panel], fragments[half][quarter],
                               describe<Columns>(ring, box * Columns::EXTENT + panel * MMA_N, quarter));
            }
            mma_commit();
            // This frees the other half's fragments. Several slabs must drain, or ptxas serialises the wgmmas.
            if (SLABS > 1 && pass == 2 * SLABS - 1)
                mma_wait<0>();
            else
                mma_wait<1>();
            if (pass == 0 && step > 0) {
                oldest.release();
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
        if (Roster(args).is_wide()) return sum_directly<FOLD>(sum, ring, seat, steps, all_issued);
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
