// The main loop for FP8. Its tensor cores keep only about 14 bits of a sum, so each step is summed apart and then
// promoted: one FMA for each element both applies the step's block scales, if any, and adds it in fp32.
#ifndef BSM_SM90_MAINLOOPS_PROMOTE_CUH
#define BSM_SM90_MAINLOOPS_PROMOTE_CUH

#include "sm90/mainloops/mainloop.cuh"

// Tiles may straddle scale blocks, so a stage holds a scale for each granule: a range of rows that never does.
template <class X> constexpr int GRANULE = SCALE_GRANULE[X::SIDE];
template <class X> constexpr int SCALES_AT = STEP_SCALES_AT[X::SIDE]; // within a stage's metadata

// ---- The producer

// A lane's share of one operand's scales. Four-byte copies take any strides, but they and their arrivals get in the
// way of wgmma's reads. So an aligned column of scales comes by TMA, and only lanes that may copy arrive.
// Rows past the edge keep stale scales, which reach only outputs that are never stored.
template <class X, bool ALIGNED> class ScaleStream {
    static constexpr int BLOCK_ROWS = SCALE_ROWS[X::SIDE];
    static constexpr bool IN_BULK = ALIGNED && BLOCK_ROWS == 1;
    static constexpr int ROUNDS = IN_BULK ? 1 : (X::EXTENT / GRANULE<X> + 31) / 32;
    static_assert(ROUNDS == 1 || BLOCK_ROWS == 1, "later rounds are found by adding rows");

    const bsm_view &view;
    const float *next;
    int bulk_rows;
    int rows_left; // from this lane's first row on, which lies behind the bulk

  public:
    DEVICE ScaleStream(const Args &args, const Tile &tile) : view(args.scales[X::SIDE]) {
        const int rows = min(args.sides[X::SIDE] - tile.first[X::SIDE], X::EXTENT);
        bulk_rows = IN_BULK ? max(rows, 0) & -4 : 0;
        const int own = bulk_rows + lane() * GRANULE<X>;
        next = static_cast<const float *>(view.data) + tile.group * view.group_stride +
               u32(tile.first[X::SIDE] + own) / BLOCK_ROWS * view.row_stride + tile.first_step * view.column_stride;
        rows_left = rows - own;
    }

    DEVICE u32 bulk_bytes() const { return 4 * bulk_rows; }

    DEVICE void copy_step(const Pipeline &stage) {
        const u32 to = stage.metadata() + SCALES_AT<X>;
        if (lane() == 0 && bulk_rows > 0) copy_bulk(to, next - bulk_rows, bulk_bytes(), stage.full());
#pragma unroll
        for (int i = 0; i < 32 * ROUNDS; i += 32)
            if (i < rows_left) copy_async(to + bulk_bytes() + 4 * (i + lane()), next + i * view.row_stride);
        next += view.column_stride;
    }
};

template <bool ALIGNED, class Scheduler> DEVICE void load_block_scales(const Args &args, Scheduler &scheduler) {
    Pipeline pipeline(args);
    wait_for_previous_kernel();
    for (; scheduler.has_tile; scheduler.advance()) {
        ScaleStream<A, ALIGNED> a(args, scheduler.tile);
        ScaleStream<B, ALIGNED> b(args, scheduler.tile);
#pragma unroll 1
        for (int step = 0; step < scheduler.tile.steps && lane() < args.scale_lanes; step++, pipeline.advance()) {
            pipeline.wait_until_empty();
            if (ALIGNED && lane() == 0) barrier_arrive_expecting(pipeline.full(), a.bulk_bytes() + b.bulk_bytes());
            a.copy_step(pipeline);
            b.copy_step(pipeline);
            barrier_arrive_after_copies(pipeline.full());
        }
    }
    wait_for_copies();
}

// ---- The consumer

// The scales of one step that one thread needs.
class StepScales {
    static constexpr int ROW_GRANULE = GRANULE<Rows>, COLUMN_GRANULE = GRANULE<Columns>;
    static constexpr int COLUMN_COUNT =
        COLUMN_GRANULE == 1 ? Columns::EXTENT / 4 : (Columns::EXTENT / COLUMN_GRANULE + 3) / 4 * 4;
    float rows[ROW_BLOCKS][2], columns[COLUMN_COUNT];

  public:
    DEVICE void load(u32 metadata, const MathWarp &warp) {
#pragma unroll
        for (int block = 0; block < ROW_BLOCKS; block++) {
            const u32 from = metadata + SCALES_AT<Rows> + (warp.own_row(block) + lane() / 4) / ROW_GRANULE * 4;
            rows[block][0] = load_shared(from);
            rows[block][1] = ROW_GRANULE == 1 ? load_shared(from + 8 * 4) : rows[block][0];
        }
#pragma unroll
        for (int i = 0; i < COLUMN_COUNT; i += COLUMN_GRANULE == 1 ? 2 : 4) {
            if constexpr (COLUMN_GRANULE == 1) {
                const float2 pair = load_shared2(metadata + SCALES_AT<Columns> + (4 * i + lane() % 4 * 2) * 4);
                columns[i] = pair.x, columns[i + 1] = pair.y;
            } else {
                const float4 four = load_shared4(metadata + SCALES_AT<Columns> + 4 * i);
                columns[i] = four.x, columns[i + 1] = four.y, columns[i + 2] = four.z, columns[i + 3] = four.w;
            }
        }
    }

    // The scale of value i of a row block. Indices are constants, so the compiler forms each distinct product once.
    DEVICE float of(int block, int i) const {
        return rows[block][i / 2 % 2] * columns[COLUMN_GRANULE == 1 ? i / 4 * 2 + i % 2 : i / 4 * 8 / COLUMN_GRANULE];
    }
};

// Takes STEPS steps, each in a pass for every row block and column block. With CHAIN above 1, a pass is promoted while
// the next one multiplies. The chain must drain before any loop closes, or ptxas serialises the wgmmas.
template <int STEPS> DEVICE void promote_steps(Accumulator &sum, Pipeline &pipeline, const MathWarp &warp) {
    constexpr int PASSES = ROW_BLOCKS * COLUMN_BLOCKS, LAST = STEPS * PASSES - 1, LAG = CHAIN > 1;
    float partial[1 + LAG][MMA_N / 2];
    StepScales scales;
    Pipeline oldest = pipeline;
#pragma unroll
    for (int issued = 0, done = -LAG; done <= LAST; issued++, done++) {
        if (issued <= LAST && issued % PASSES == 0) pipeline.wait_until_full();
        // Loads from shared memory queue with the wgmmas, so the scales' go ahead of the next wgmmas.
        if (BLOCK_SCALED && done >= 0 && done % PASSES == 0) scales.load(oldest.metadata(), warp);
        if (const int pass = issued % PASSES; issued <= LAST) {
            mma_fence();
            issue_step<TYPE[SWAP], TYPE[!SWAP]>(partial[issued & LAG], pipeline, warp.block_row(pass / COLUMN_BLOCKS),
                                                pass % COLUMN_BLOCKS, false);
            mma_commit();
            if (pass == PASSES - 1) pipeline.advance();
        }
        if (const int pass = done % PASSES; done >= 0) {
            const int block = pass / COLUMN_BLOCKS, first = pass % COLUMN_BLOCKS * (MMA_N / 2);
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
                const float scale = BLOCK_SCALED ? scales.of(block, first + i) : 1;
                sum.at(block, first + i) = fmaf(scale, partial[done & LAG][i], sum.at(block, first + i));
            }
            pin_registers(sum.blocks[block][pass % COLUMN_BLOCKS]);
        }
    }
}

struct PromoteMainloop : MainloopDefaults {
    static_assert(BITS_OF<TYPE[0]> == 8 && BITS_OF<TYPE[1]> == 8 && STAGE_PARTS == 1);
    static_assert(!BLOCK_SCALED || (A::STEP_K == 128 && SCALE_WARPS == 1), "a step is one scale block");

    static DEVICE u32 arrivals(const Args &args) { return BLOCK_SCALED ? args.scale_lanes + args.bulk_scales : 0; }

    template <class Scheduler> static DEVICE void load_scales(const Args &args, Scheduler &scheduler) {
        if (args.bulk_scales)
            load_block_scales<true>(args, scheduler);
        else
            load_block_scales<false>(args, scheduler);
    }

    template <class Callback>
    static DEVICE void consume(const Args &, const Tile &tile, Accumulator &sum, Pipeline &pipeline,
                               const MathWarp &warp, Callback all_issued) {
        // Even with no chain, several steps in a row let ptxas hide each one's barrier among the last one's FMAs.
        constexpr int UNROLL = CHAIN > 1 ? CHAIN : 4;
        int steps = tile.steps;
#pragma unroll 1
        for (; steps >= UNROLL; steps -= UNROLL) promote_steps<UNROLL>(sum, pipeline, warp);
#pragma unroll 1
        for (; steps > 0; steps--) promote_steps<1>(sum, pipeline, warp);
        all_issued();
    }
};

#endif
