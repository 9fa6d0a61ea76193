// The main loop for packed weights. They come by plain bulk copies, and the math warps decode them in registers, from
// which wgmma takes its rows. Their order of K is wgmma's own, so A comes by TMA as it is.
//
// For each strip, a stage holds a packed step, or one half with its scales.
#ifndef BSM_SM90_MAINLOOPS_PACKED_CUH
#define BSM_SM90_MAINLOOPS_PACKED_CUH

#include "packed/decoders.cuh"
#include "sm90/block_scales.cuh"

constexpr int STRIPS = B::EXTENT / packed::STRIP_ROWS, STRIP_PITCH = packed::STRIP_ROWS * B::ROW_BYTES;
constexpr int STAGE_FRAGMENTS = STAGE_HALVES * packed::HALF_FRAGMENTS;

// The bytes of a half with its scales.
constexpr int HALF_RUN = packed::HALF_BYTES + packed::STEP_SCALE_BYTES / packed::BLOCKS;

DEVICE const u8 *strip_of(const Args &args, const Tile &tile, u32 row) {
    const bsm_view &b = args.operands[1];
    return static_cast<const u8 *>(b.data) + tile.group * b.group_stride + row / packed::STRIP_ROWS * b.row_stride;
}

// A tile's strips past N stay stale, and reach only outputs that are never stored.
DEVICE int strips_within_n(const Args &args, const Tile &tile) {
    return max(0, min(STRIPS, (args.sides[1] - tile.first[1] + packed::STRIP_ROWS - 1) / packed::STRIP_ROWS));
}

DEVICE bool is_stale(u32 strip, int within_n) { return int(GATE == HALVES ? 2 * strip % STRIPS : strip) >= within_n; }

// ---- The producer

// It stands in for TmaSlice<B>.
class StripLoader {
    const Args &args;
    const u8 *first;
    const int first_half, strips;
    const int ups_after; // the strips from the first gate to the first up

    // Calls copy(offset within the stage, address, bytes).
    template <class Copy> DEVICE void for_each_run(int step, Copy copy) const {
        using packed::HALF_BYTES, packed::STEP_BYTES;
        const u32 half = first_half + step * STAGE_HALVES;
        const u8 *in_first = first + i64(half / 2) * packed::STEP_BYTES;
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            const bool is_up = GATE == HALVES && 2 * strip >= STRIPS;
            const int number = strip - is_up * STRIPS / 2, after = number + is_up * ups_after;
            const u8 *from = in_first + after * args.operands[1].row_stride;
            const u32 to = B::AT + strip * STRIP_PITCH;
            if (is_stale(strip, strips)) continue;
            if (STAGE_HALVES == 1) { // a second half lands as it lies, less the first one's codes
                const u32 skipped = half % 2 * (STEP_BYTES - HALF_RUN);
                copy(to + skipped - half % 2 * HALF_BYTES, from + skipped, HALF_RUN);
            } else if ((half + 1) * packed::HALF_K < args.sides[2]) {
                copy(to, from, STEP_BYTES);
            } else { // A missing half meets zeros of A, but stale bytes could be NaN. The first half takes its place.
                copy(to, from, STEP_BYTES / 2);
                if (packed::HAS_STEP_SCALES) copy(to + STEP_BYTES / 2, from + HALF_BYTES, packed::STEP_SCALE_BYTES / 2);
                copy(to + packed::SECOND_HALF_AT, from, HALF_BYTES);
            }
        }
    }

  public:
    DEVICE StripLoader(const Args &args, const Tile &tile)
        : args(args), first(strip_of(args, tile, row_at<1>(args, tile, 0)) + packed::FIRST_STEP_AT),
          first_half(tile.first_step * STAGE_HALVES), strips(strips_within_n(args, tile)),
          ups_after(args.sides[1] / (2 * packed::STRIP_ROWS)) {}

    static DEVICE void prefetch_maps(const Args &) {}

    DEVICE u32 bytes() const { return strips * (STAGE_HALVES == 1 ? HALF_RUN : packed::STEP_BYTES); }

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

// A thread's codes and scales of one stage, for one row block at a time. They are read ahead, while wgmmas run.
//
// ptxas keeps a running wgmma's registers from being written only if they were computed for it, not if they were
// copied. So codes that need no decoding are not read ahead, and fragments are never assigned.
class SlabReader {
    static constexpr bool IS_DECODED = WEIGHT_TYPE != FRAGMENT_TYPE;

    const u32 shuffled_lane = PROMOTION_K > 0 ? __shfl_sync(~0u, lane(), lane()) : 0;
    u32 slab, strip_at, codes_at;
    u32 own_half; // of a stage that holds only one
    packed::Scales scales, of_rows[ROW_BLOCKS];
    u32 codes[STAGE_HALVES][packed::HALF_WORDS];
    Decoder decoder;
    bool is_stale_block[ROW_BLOCKS], has_large_scales;

    // A loop that promotes pays for every instruction. Behind a shuffle, ptxas cannot work the lane out anew each step.
    DEVICE u32 own_lane() const { return PROMOTION_K > 0 ? shuffled_lane : lane(); }

    DEVICE void read_unit(int first_word, u32 *to) const {
        const int half = first_word / packed::HALF_WORDS, word = first_word % packed::HALF_WORDS;
        const uint4 unit = load_shared_words(codes_at + half * packed::SECOND_HALF_AT + word / 4 * packed::LOAD_BYTES);
        to[0] = unit.x, to[1] = unit.y, to[2] = unit.z, to[3] = unit.w;
    }

    template <bool HAS_SMALL_SCALES, int COUNT>
    DEVICE void decode_fragments(int first, packed::Fragment (&fragments)[COUNT]) {
#pragma unroll
        for (int i = 0, number = first; i < COUNT; i++, number++) {
            const int own = number / packed::HALF_FRAGMENTS, half = STAGE_HALVES == 1 ? own_half : own;
            if (IS_DECODED)
                packed::decode<HAS_SMALL_SCALES>(decoder, codes[own], half, number % packed::HALF_FRAGMENTS,
                                                 fragments[i]);
            else
                read_unit(4 * number, fragments[i]);
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++) pin_registers(fragments[i]);
    }

  public:
    DEVICE SlabReader(const Args &args, const Tile &tile, const MathWarp &warp)
        : slab(warp.index % 4), strip_at(B::AT + warp.block_row(0) / packed::STRIP_ROWS * STRIP_PITCH),
          own_half(~tile.first_step & 1) {
#pragma unroll
        for (int block = 0; block < ROW_BLOCKS; block++)
            is_stale_block[block] = is_stale(warp.block_row(block) / packed::STRIP_ROWS, strips_within_n(args, tile));
#pragma unroll
        for (int block = 0; block < ROW_BLOCKS && !packed::HAS_STEP_SCALES && tile.steps > 0; block++) {
            const u8 *strip =
                strip_of(args, tile, min(row_at<1>(args, tile, warp.block_row(block)), args.sides[1] - 1));
            of_rows[block] = packed::Scales::of(packed::InGlobalMemory{strip, BSM_EVICT_NORMAL}, slab, lane());
        }
    }

    DEVICE void read(const Pipeline &stage, int block) {
        if (block == 0) stage.wait_until_full(), own_half ^= 1;
        const bool starts_with_scales = STAGE_HALVES == 1 && own_half;
        const u32 strip = stage.tiles() + strip_at + block * STRIP_PITCH;
        const packed::InSharedMemory of_stage = {
            strip + (starts_with_scales ? packed::STEP_SCALE_BYTES - packed::BLOCK_BYTES : packed::HALF_BYTES)};
        codes_at = strip + starts_with_scales * packed::STEP_SCALE_BYTES + slab * packed::SLAB_BYTES + 16 * own_lane();
        scales = packed::HAS_STEP_SCALES ? packed::Scales::of(of_stage, slab, own_lane(), STAGE_HALVES == 2)
                                         : of_rows[block];
#pragma unroll
        for (int word = 0; word < STAGE_HALVES * packed::HALF_WORDS && IS_DECODED; word += 4)
            read_unit(word, &codes[word / packed::HALF_WORDS][word % packed::HALF_WORDS]);
    }

    // Large scales are decoded a second time, unless they are stale. Behind a branch, the first decoding could not
    // overlap the wgmmas' issue.
    template <int COUNT> DEVICE void decode(int block, int first, packed::Fragment (&fragments)[COUNT]) {
        if (first == 0) decoder = Decoder(scales), has_large_scales = !packed::has_small_scales<1>({scales});
        decode_fragments<packed::HAS_SMALL_SCALE_PATH>(first, fragments);
        if (packed::HAS_SMALL_SCALE_PATH && has_large_scales && !is_stale_block[block])
            decode_fragments<false>(first, fragments);
    }

    DEVICE float2 row_scales() const { return decoder.row_scales(); }
};

template <int COUNT>
DEVICE void issue_batch(float (&sum)[MMA_N / 2], const packed::Fragment (&fragments)[COUNT], const Pipeline &stage,
                        int first, int column_block, bool accumulate) {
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
            reader.decode(block, batch * BATCH, fragments[batch]);
            if (pass == PASSES - 1) pipeline.advance();
            if (batch == 1 && (pass < PASSES - 1 || step + 1 < tile.steps))
                reader.read(pipeline, (block + 1) % ROW_BLOCKS);
            mma_fence();
#pragma unroll
            for (int i = 0; i < COLUMN_BLOCKS; i++)
                issue_batch(sum.blocks[block][i], fragments[batch], stage, batch * BATCH, i, true);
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

// Otherwise each PROMOTION_K of K is summed apart, then scaled and added in fp32. Decoding the next batch meanwhile is
// slower, so only its codes are read ahead.
template <int BATCH>
DEVICE void sum_with_promotion(const Tile &tile, SlabReader &reader, Accumulator &sum, Pipeline &pipeline,
                               const MathWarp &warp) {
    constexpr int BATCHES = STAGE_FRAGMENTS / BATCH, PASSES = BATCHES * ROW_BLOCKS;
    packed::Fragment fragments[BATCH];
    if (tile.steps > 0) reader.read(pipeline, 0);
#pragma unroll 1
    for (int left = tile.steps; left > 0; left--) {
        const Pipeline stage = pipeline;
        StepScales block_scales;
        block_scales.load(stage.metadata(), warp);
        pipeline.advance();
        float2 row_scales;
#pragma unroll
        for (int i = 0; i < PASSES * COLUMN_BLOCKS; i++) {
            const int pass = i / COLUMN_BLOCKS, column_block = i % COLUMN_BLOCKS, block = pass / BATCHES;
            const bool ends_pass = column_block == COLUMN_BLOCKS - 1, ends_step = pass == PASSES - 1;
            if (column_block == 0) {
                reader.decode(block, pass % BATCHES * BATCH, fragments);
                row_scales = reader.row_scales();
            }
            float partial[MMA_N / 2];
            mma_fence();
            issue_batch(partial, fragments, stage, pass % BATCHES * BATCH, column_block, false);
            mma_commit();
            if (ends_pass && (pass + 1) % BATCHES == 0 && !(ends_step && left == 1))
                reader.read(ends_step ? pipeline : stage, (block + 1) % ROW_BLOCKS);
            mma_wait<0>();
            if (ends_pass && ends_step) stage.release();
#pragma unroll
            for (int j = 0, at = column_block * (MMA_N / 2); j < MMA_N / 2; j++, at++)
                pinned_fma(sum.at(block, at), (j / 2 % 2 ? row_scales.y : row_scales.x) * block_scales.of(block, at),
                           partial[j]);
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
