// The main loops: a tile's steps, from the ring into the accumulator.
#ifndef BSM_SM90_MAIN_LOOP_CUH
#define BSM_SM90_MAIN_LOOP_CUH

#include "sm90/ring.cuh"

// wgmma's descriptor for the 32 bytes of K number `quarter`, from `row` on, of a stage with the 128-byte swizzle.
template <class X> DEVICE u64 describe(u32 stage, u32 row, int quarter) {
    constexpr u32 EIGHT_LINES = 8 * LINE_BYTES, BOX = SLAB * LINE_BYTES, SWIZZLE_128 = 1u << 30;
    constexpr u32 QUARTER = X::IS_K_MAJOR ? 32 : 16 * LINE_BYTES;
    const u32 start = ((stage & 0x3FFFF) >> 4) + row * (LINE_BYTES / 16) + (X::AT + quarter * QUARTER) / 16;
    return u64(SWIZZLE_128 | EIGHT_LINES >> 4) << 32 | (start + (BOX >> 4 << 16));
}

// Issues one step of one slab by one panel.
DEVICE void multiply(float (&sum)[MMA_N / 2], u32 stage, u32 row, int panel, bool accumulate) {
#pragma unroll
    for (int quarter = 0; quarter < 4; quarter++)
        mma(sum, describe<Rows>(stage, row, quarter), describe<Columns>(stage, panel * MMA_N, quarter),
            accumulate || quarter > 0);
}

// ---- Summing in the tensor cores: 16-bit operands, and FP8 with fast accumulation

template <class Callback>
DEVICE void sum_directly(Accumulator &sum, Ring &ring, const Seat &seat, int steps, Callback all_issued) {
    Ring oldest = ring;
#pragma unroll 1
    for (int step = 0; step < steps; step++, ring.advance()) {
        ring.wait_until_full();
        mma_fence();
#pragma unroll
        for (int pass = 0; pass < SLABS * PANELS; pass++)
            multiply(sum.panels[pass / PANELS][pass % PANELS], ring.tiles(), seat.slab_row(pass / PANELS),
                     pass % PANELS, true);
        mma_commit();
        mma_wait<1>(); // one step stays in flight
        if (step > 0) {
            oldest.release();
            oldest.advance();
        }
    }
    all_issued();
    mma_wait<0>();
#pragma unroll
    for (int pass = 0; pass < SLABS * PANELS; pass++) pin_registers(sum.panels[pass / PANELS][pass % PANELS]);
    if (steps > 0) oldest.release();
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
    StepScales scales[1 + LAG];
    Ring oldest = ring;
#pragma unroll
    for (int issued = 0; issued <= LAST + LAG; issued++) {
        if (issued <= LAST) {
            const int pass = issued % PASSES;
            if (pass == 0) ring.wait_until_full();
            mma_fence();
            multiply(partial[issued & LAG], ring.tiles(), seat.slab_row(pass / PANELS), pass % PANELS, false);
            mma_commit();
            if (BLOCK_SCALED && pass == 0) scales[issued / PASSES & LAG].load(ring.notes(), seat);
            if (pass == PASSES - 1) ring.advance();
        }
        if (const int done = issued - LAG; done >= 0) {
            const int pass = done % PASSES, slab = pass / PANELS, first = pass % PANELS * (MMA_N / 2);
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
                const float scale = BLOCK_SCALED ? scales[done / PASSES & LAG].of(slab, first + i) : 1;
                sum.at(slab, first + i) = fmaf(scale, partial[done & LAG][i], sum.at(slab, first + i));
            }
            pin_registers(sum.panels[slab][pass % PANELS]);
        }
    }
}

// Calls all_issued() once the tile needs no further stage to fill.
template <class Callback>
DEVICE void sum_tile(Accumulator &sum, Ring &ring, const Seat &seat, int steps, Callback all_issued) {
    if constexpr (PROMOTE) {
#pragma unroll 1
        for (; steps >= CHAIN; steps -= CHAIN) promote_steps<CHAIN>(sum, ring, seat);
#pragma unroll 1
        for (; CHAIN > 1 && steps > 0; steps--) promote_steps<1>(sum, ring, seat);
        all_issued();
    } else {
        sum_directly(sum, ring, seat, steps, all_issued);
    }
}

#endif
