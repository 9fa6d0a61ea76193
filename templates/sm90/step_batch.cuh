// Expands microscaled operands to 16 bits in the workspace, exactly.
#ifndef BSM_SM90_STEP_BATCH_CUH
#define BSM_SM90_STEP_BATCH_CUH

#include "sm90/microscaled.cuh"
#include "sm90/prepass.cuh"

// As stage_chunks(), but in the order of K.
template <class Source> DEVICE void stage_chunks_in_order(const Source &chunk, u32 first_line, u32 box_bytes) {
#pragma unroll
    for (int eighth = 0; eighth < 4; eighth++) {
        u32 pairs[4], words[4];
        chunk.decode(eighth, pairs);
#pragma unroll
        for (int i = 0; i < 4; i++)
            words[i] = __byte_perm(pairs[i % 2 * 2], pairs[i % 2 * 2 + 1], i < 2 ? 0x5410 : 0x7632);
        const u32 row = lane() / 4, unit = lane() % 2 * 4 + eighth;
        store_shared4(first_line + lane() / 2 % 2 * box_bytes + row * LINE_BYTES + (unit ^ row) * 16, words);
    }
}

// Eight steps, which a warp expands together, with four threads for each. They pass through shared memory, and leave in
// whole lines.
template <class X, bool WRITES_ROW_SCALES = false> class StepBatch {
    using Source = ChunkOf<X>;
    static constexpr u32 BOX_BYTES = 8 * LINE_BYTES;

    Source chunk;
    u32 first;

  public:
    static constexpr u32 SHARED_BYTES = 2 * BOX_BYTES;

    static DEVICE u32 steps_in(const bsm_prepass_args &args) {
        return args.operands[X::SIDE].groups * args.operands[X::SIDE].rows * args.steps;
    }

    DEVICE void load(const bsm_prepass_args &args, u32 batch) {
        const bsm_expansion &x = args.operands[X::SIDE];
        first = 8 * batch;
        const u32 step = first + lane() / 4, line = step / args.steps, number = step % args.steps * 4 + lane() % 4;
        const u32 group = GROUPING == MASKED ? line / x.rows : 0;
        const u32 row = stored_row<X>(line - group * x.rows);
        chunk.load(Source::elements_at(x.elements, group, row, number),
                   Source::template scales_at<SCALE_LAYOUT_OF<X>>(x.scales, group, row, number),
                   step < steps_in(args) && number * CHUNK_SIZE < args.k);
        if (WRITES_ROW_SCALES && step < steps_in(args) && number == 0) x.row_scales[line] = 1;
    }

    DEVICE void store(const bsm_prepass_args &args, u32 boxes) const {
        if constexpr (!EXPAND_IN_ORDER)
            stage_chunks(chunk, boxes, BOX_BYTES);
        else
            stage_chunks_in_order(chunk, boxes, BOX_BYTES);
        __syncwarp();
        uint4 *to = static_cast<uint4 *>(args.operands[X::SIDE].expanded) + u64(first) * 16 + lane() % 16;
#pragma unroll
        for (u32 row = lane() / 16; row < 8; row += 2) {
            const u32 from = boxes + lane() / 8 % 2 * BOX_BYTES + row * LINE_BYTES + (lane() % 8 ^ row) * 16;
            if (first + row < steps_in(args)) to[row * 16] = load_shared_words(from);
        }
        __syncwarp();
    }
};

#endif
