// The main loop for packed weights. They come by plain bulk copies, and the math warps decode them in registers, from
// which wgmma takes its rows. Their order of K is wgmma's own, so A comes by TMA as it is.
//
// A stage holds STAGE_HALVES halves of a packed step for each strip, behind that step's scales.
#ifndef BSM_SM90_MAINLOOPS_PACKED_CUH
#define BSM_SM90_MAINLOOPS_PACKED_CUH

#include "packed/decoders.cuh"
#include "sm90/block_scales.cuh"

constexpr int STRIPS = B::EXTENT / packed::STRIP_ROWS, STRIP_PITCH = packed::STRIP_ROWS * B::ROW_BYTES;
constexpr int STAGE_FRAGMENTS = STAGE_HALVES * packed::HALF_FRAGMENTS;

DEVICE const u8 *strip_of(const Args &args, const Tile &tile, u32 row) {
    const bsm_view &b = args.operands[1];
    return static_cast<const u8 *>(b.data) + tile.group * b.group_stride + row / packed::STRIP_ROWS * b.row_stride;
}

// ---- The producer

// It stands in for TmaSlice<B>. Strips past N stay stale, and reach only outputs that are never stored.
class StripLoader {
    const Args &args;
    const u8 *first;
    const int first_half, strips;

    // Calls copy(offset within the stage, address, bytes).
    template <class Copy> DEVICE void for_each_run(int step, Copy copy) const {
        using packed::CODES_AT, packed::HALF_BYTES;
        const u32 half = first_half + step * STAGE_HALVES;
        const u8 *from = first + i64(half / 2) * packed::STEP_BYTES;
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++, from += args.operands[1].row_stride) {
            const u32 to = B::AT + strip * STRIP_PITCH;
            if (strip >= strips) break;
            if (STAGE_HALVES == 1 && half % 2) {
                if (CODES_AT > 0) copy(to, from, CODES_AT);
                copy(to + CODES_AT, from + CODES_AT + HALF_BYTES, HALF_BYTES);
            } else if (STAGE_HALVES == 2 && (half + 1) * packed::HALF_K >= args.sides[2]) {
                // A missing half meets zeros of A, but stale bytes could be NaN. The first half takes its place.
                copy(to, from, CODES_AT + HALF_BYTES);
                copy(to + CODES_AT + HALF_BYTES, from + CODES_AT, HALF_BYTES);
            } else {
                copy(to, from, CODES_AT + STAGE_HALVES * HALF_BYTES);
            }
        }
    }

  public:
    DEVICE StripLoader(const Args &args, const Tile &tile)
        : args(args), first(strip_of(args, tile, tile.first[1]) + packed::FIRST_STEP_AT), first_half(tile.first_step * STAGE_HALVES),
          strips(max(0, min(STRIPS, (args.sides[1] - tile.first[1] + packed::STRIP_ROWS - 1) / packed::STRIP_ROWS))) {}

    static DEVICE void prefetch_maps(const Args &) {}

    DEVICE u32 bytes() const { return strips * (packed::CODES_AT + STAGE_HALVES * packed::HALF_BYTES); }

    DEVICE void load(int step, const Pipeline &stage) const {
        for_each_run(step, [&](u32 offset, const u8 *from, u32 bytes) {
            copy_bulk(stage.tiles() + offset, from, bytes, stage.full(), args.operand_policies[1]);
        });
    }

    DEVICE void prefetch(int step) const {
        for_each_run(step, [](u32, const u8 *from, u32 bytes) { prefetch_bulk(from, bytes); });
    }
};

// ---- The consumer

// A thread's codes and scales of one stage, for one row block at a time.
class SlabReader {
    const Tile &tile;
    u32 slab, strip_at;
    packed::Scales scales, of_rows[ROW_BLOCKS];
    u32 codes[STAGE_HALVES][packed::HALF_WORDS];
    Decoder decoder;

  public:
    DEVICE SlabReader(const Args &args, const Tile &tile, const MathWarp &warp)
        : tile(tile), slab(warp.index % 4), strip_at(B::AT + warp.block_row(0) / packed::STRIP_ROWS * STRIP_PITCH) {
#pragma unroll
        for (int block = 0; block < ROW_BLOCKS && !packed::HAS_STEP_SCALES && tile.steps > 0; block++) {
            const u8 *strip = strip_of(args, tile, min(tile.first[1] + int(warp.block_row(block)), args.sides[1] - 1));
            of_rows[block] = packed::Scales::of(packed::InGlobalMemory{strip, BSM_EVICT_NORMAL}, slab, lane());
        }
    }

    DEVICE void read(const Pipeline &stage, int block) {
        if (block == 0) stage.wait_until_full();
        const u32 strip = stage.tiles() + strip_at + block * STRIP_PITCH;
        const u32 own = strip + packed::CODES_AT + slab * packed::SLAB_BYTES + 16 * lane();
        scales = packed::HAS_STEP_SCALES ? packed::Scales::of(packed::InSharedMemory{strip}, slab, lane()) : of_rows[block];
#pragma unroll
        for (int i = 0; i < STAGE_HALVES * packed::HALF_WORDS; i += 4) {
            const int half = i / packed::HALF_WORDS, word = i % packed::HALF_WORDS;
            const uint4 four = load_shared_words(own + half * packed::HALF_BYTES + word / 4 * packed::LOAD_BYTES);
            u32 *to = codes[half] + word;
            to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
        }
    }

    template <int COUNT> DEVICE void decode(int step, int first, packed::Fragment (&fragments)[COUNT]) {
        if (first == 0) decoder = Decoder(scales);
#pragma unroll
        for (int i = 0, number = first; i < COUNT; i++, number++) {
            const int own = number / packed::HALF_FRAGMENTS, half = STAGE_HALVES == 1 ? (tile.first_step + step) & 1 : own;
            packed::decode(decoder, codes[own], half, number % packed::HALF_FRAGMENTS, fragments[i]);
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++) pin_registers(fragments[i]);
    }

    DEVICE float2 row_scales() const { return decoder.row_scales(); }
};

template <int COUNT>
DEVICE void issue_batch(float (&sum)[MMA_N / 2], const packed::Fragment (&fragments)[COUNT], const Pipeline &stage, int first,
                        int column_block, bool accumulate) {
#pragma unroll
    for (int i = 0, number = first; i < COUNT; i++, number++) {
        const u64 columns = descriptor<Columns>(stage, number / 4 * Columns::EXTENT + column_block * MMA_N, number % 4);
        mma<FRAGMENT_TYPE, TYPE[0]>(sum, fragments[i], columns, accumulate || i > 0);
    }
}

// Where the weights carry their scales, the tensor cores keep the whole sum. A stage's wgmmas go in two batches, each
// decoded while the one before multiplies.
DEVICE void sum_directly(const Tile &tile, SlabReader &reader, Accumulator &sum, Pipeline &pipeline) {
    constexpr int BATCH = STAGE_FRAGMENTS / 2, PASSES = 2 * ROW_BLOCKS;
    packed::Fragment fragments[2][BATCH];
    Pipeline oldest = pipeline;
    if (tile.steps > 0) reader.read(pipeline, 0);
#pragma unroll 1
    for (int step = 0; step < tile.steps; step++) {
        const Pipeline stage = pipeline;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const int block = pass / 2, batch = pass % 2;
            reader.decode(step, batch * BATCH, fragments[batch]);
            if (pass == PASSES - 1) pipeline.advance();
            if (batch == 1 && (pass < PASSES - 1 || step + 1 < tile.steps)) reader.read(pipeline, (block + 1) % ROW_BLOCKS);
            mma_fence();
#pragma unroll
            for (int i = 0; i < COLUMN_BLOCKS; i++) issue_batch(sum.blocks[block][i], fragments[batch], stage, batch * BATCH, i, true);
            mma_commit();
            mma_wait<1>(); // which frees the other fragments
            if (pass == 0 && step > 0) {
                oldest.release();
                oldest.advance();
            }
        }
    }
    drain(sum, oldest, tile.steps);
}

// Otherwise each PROMOTION_K of K is summed apart, then scaled and added in fp32. Other warpgroups have the tensor
// cores meanwhile. With CHAIN above 1, the next batch is decoded while this one multiplies.
template <int BATCH> DEVICE void sum_with_promotion(const Tile &tile, SlabReader &reader, Accumulator &sum, Pipeline &pipeline, const MathWarp &warp) {
    constexpr int BATCHES = STAGE_FRAGMENTS / BATCH, PASSES = BATCHES * ROW_BLOCKS;
    struct {
        packed::Fragment fragments[BATCH];
        float2 scales;
    } now, next;
    const auto decode = [&](int pass) {
        reader.decode(0, pass % BATCHES * BATCH, next.fragments);
        next.scales = reader.row_scales();
    };
    StepScales block_scales;
    if (tile.steps > 0) reader.read(pipeline, 0);
    if (tile.steps > 0 && CHAIN > 1) decode(0);
#pragma unroll 2
    for (int step = 0; step < tile.steps; step++) {
        const Pipeline stage = pipeline;
        block_scales.load(stage.metadata(), warp);
        pipeline.advance();
#pragma unroll
        for (int i = 0; i < PASSES * COLUMN_BLOCKS; i++) {
            const int pass = i / COLUMN_BLOCKS, column_block = i % COLUMN_BLOCKS, block = pass / BATCHES;
            const bool ends_pass = column_block == COLUMN_BLOCKS - 1, ends_step = pass == PASSES - 1;
            if (column_block == 0 && CHAIN == 1) decode(pass);
            if (column_block == 0) now = next;
            float partial[MMA_N / 2];
#pragma unroll
            for (int j = 0; j < BATCH; j++) pin_registers(now.fragments[j]);
            mma_fence();
            issue_batch(partial, now.fragments, stage, pass % BATCHES * BATCH, column_block, false);
            mma_commit();
            if (ends_pass && (!ends_step || step + 1 < tile.steps)) {
                if ((pass + 1) % BATCHES == 0) reader.read(ends_step ? pipeline : stage, (block + 1) % ROW_BLOCKS);
                if (CHAIN > 1) decode(pass + 1);
            }
            mma_wait<0>();
            pin_registers(partial);
            if (ends_pass && ends_step) stage.release();
#pragma unroll
            for (int j = 0, at = column_block * (MMA_N / 2); j < MMA_N / 2; j++, at++) {
                const float scale = (j / 2 % 2 ? now.scales.y : now.scales.x) * block_scales.of(block, at);
                sum.at(block, at) = fmaf(scale, partial[j], sum.at(block, at));
            }
            pin_registers(sum.blocks[block][column_block]);
        }
    }
}

struct PackedMainloop : BlockScaledDefaults {
    static_assert(SWAP && CLUSTER[0] == 1 && STAGE_PARTS == 1 && (STAGE_HALVES == 2 || PROMOTION_K == 0));

    template <class> using LoaderOfB = StripLoader;

    template <class Callback>
    static DEVICE void consume(const Args &args, const Tile &tile, Accumulator &sum, Pipeline &pipeline,
                               const MathWarp &warp, Callback all_issued) {
        SlabReader reader(args, tile, warp);
        if constexpr (PROMOTION_K > 0)
            sum_with_promotion<PROMOTION_K / packed::FRAGMENT_K>(tile, reader, sum, pipeline, warp);
        else
            sum_directly(tile, reader, sum, pipeline);
        all_issued();
    }
};

#endif
