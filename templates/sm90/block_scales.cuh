// The fp32 block scales of either operand, on their way from the scale warp to a main loop that promotes its sums.
#ifndef BSM_SM90_BLOCK_SCALES_CUH
#define BSM_SM90_BLOCK_SCALES_CUH

#include "sm90/mainloops/mainloop.cuh"

// Tiles may straddle scale blocks, so a stage holds a scale for each granule: a range of rows that never does.
template <class X> constexpr bool IS_SCALED = HAS_BLOCK_SCALES[X::SIDE];
template <class X> constexpr int GRANULE = SCALE_GRANULE[X::SIDE];
template <class X> constexpr int SCALES_AT = STEP_SCALES_AT[X::SIDE]; // within a stage's metadata

// ---- The producer

// A lane's share of one operand's scales, or of one half of them. Four-byte copies take any strides, but they and their
// arrivals get in the way of wgmma's reads. So an aligned column of scales comes by TMA, and only lanes that may copy
// arrive. Rows past the edge keep stale scales, which reach only outputs that are never stored.
template <class X, bool ALIGNED> class ScaleStream {
    static constexpr int BLOCK_ROWS = SCALE_ROWS[X::SIDE], ROWS = IS_IN_HALVES<X::SIDE> ? TILE_OUTPUTS : X::EXTENT;
    static constexpr bool IS_COPIED = IS_SCALED<X> && (X::SIDE == 1 || GATHER == 0); // else they come with their rows
    static constexpr bool IN_BULK = IS_COPIED && ALIGNED && BLOCK_ROWS == 1;
    static constexpr int ROUNDS = IN_BULK ? 1 : (ROWS / GRANULE<X> + 31) / 32;
    static_assert(ROUNDS == 1 || BLOCK_ROWS == 1, "later rounds are found by adding rows");

    const bsm_view &view;
    const int place; // within the tile
    const float *next;
    int bulk_rows;
    int rows_left; // from this lane's first row on, which lies behind the bulk

  public:
    DEVICE ScaleStream(const Args &args, const Tile &tile, int place = 0) : view(args.scales[X::SIDE]), place(place) {
        const int first = row_at<X::SIDE>(args, tile, place), rows = min(args.sides[X::SIDE] - first, ROWS);
        bulk_rows = IN_BULK ? max(rows, 0) & -4 : 0;
        const int own = bulk_rows + lane() * GRANULE<X>;
        next = static_cast<const float *>(view.data) + tile.group * view.group_stride +
               u32(first + own) / BLOCK_ROWS * view.row_stride + tile.first_step * view.column_stride;
        rows_left = rows - own;
    }

    DEVICE u32 bulk_bytes() const { return 4 * bulk_rows; }

    DEVICE void copy_step(const Pipeline &stage) {
        if (!IS_COPIED) return;
        const u32 to = stage.metadata() + SCALES_AT<X> + 4 * place / GRANULE<X>;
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
        ScaleStream<B, ALIGNED> b(args, scheduler.tile), ups(args, scheduler.tile, TILE_OUTPUTS);
        const u32 bulk_bytes = a.bulk_bytes() + b.bulk_bytes() + (GATE == HALVES ? ups.bulk_bytes() : 0);
#pragma unroll 1
        for (int step = 0; step < scheduler.tile.steps && lane() < args.scale_lanes; step++, pipeline.advance()) {
            pipeline.wait_until_empty();
            if (ALIGNED && lane() == 0) barrier_arrive_expecting(pipeline.full(), bulk_bytes);
            a.copy_step(pipeline);
            b.copy_step(pipeline);
            if constexpr (GATE == HALVES) ups.copy_step(pipeline);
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
        for (int block = 0; block < ROW_BLOCKS && IS_SCALED<Rows>; block++) {
            const u32 from = metadata + SCALES_AT<Rows> + (warp.own_row(block) + lane() / 4) / ROW_GRANULE * 4;
            rows[block][0] = load_shared(from);
            rows[block][1] = ROW_GRANULE <= 8 ? load_shared(from + 8 / ROW_GRANULE * 4) : rows[block][0];
        }
#pragma unroll
        for (int i = 0; i < COLUMN_COUNT && IS_SCALED<Columns>; i += COLUMN_GRANULE == 1 ? 2 : 4) {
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
        const int column = COLUMN_GRANULE == 1 ? i / 4 * 2 + i % 2 : i / 4 * 8 / COLUMN_GRANULE;
        return (IS_SCALED<Rows> ? rows[block][i / 2 % 2] : 1) * (IS_SCALED<Columns> ? columns[column] : 1);
    }
};

struct BlockScaledDefaults : MainloopDefaults {
    static_assert(SCALE_WARPS == ((IS_SCALED<A> && GATHER == 0) || IS_SCALED<B>));
    static_assert(SCALE_WARPS == 0 || A::STEP_K == 128, "a step is one scale block");

    static DEVICE u32 arrivals(const Args &args) { return SCALE_WARPS ? args.scale_lanes + args.bulk_scales : 0; }

    template <class Scheduler> static DEVICE void load_scales(const Args &args, Scheduler &scheduler) {
        if (args.bulk_scales)
            load_block_scales<true>(args, scheduler);
        else
            load_block_scales<false>(args, scheduler);
    }
};

#endif
