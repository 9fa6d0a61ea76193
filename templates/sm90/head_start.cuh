// Memory would idle for 0.6 us while a block sets up its barriers and finds its first tile. So a kernel's first
// instructions fetch the start of the first tiles' rows of B into L2. Any block may fetch any row.
#ifndef BSM_SM90_HEAD_START_CUH
#define BSM_SM90_HEAD_START_CUH

#include "sm90/tile.cuh"

// Each thread of the first warpgroup fetches one piece. A row has a run of pieces for each part of a split K.
class HeadStart {
    u32 word = 0;

  public:
    DEVICE explicit HeadStart(const bsm_head_start &head) {
        if (!HAS_HEAD_START || threadIdx.x >= BSM_HEAD_START_THREADS) return;
        const u32 number = blockIdx.x * BSM_HEAD_START_THREADS + threadIdx.x;
        const u32 run = number >> head.log2_pieces, piece = number - (run << head.log2_pieces);
        const u32 row = run / SPLIT, first_step = run % SPLIT * head.steps / SPLIT;
        const u32 in_row = first_step * head.step_bytes + piece * BSM_HEAD_START_PIECE;
        if (row < head.rows) word = start_fetch(head.b + (u64(row) * head.stride + in_row), head.policy);
    }

    // This waits for the piece, so it comes last.
    DEVICE void end() const {
        if (HAS_HEAD_START) end_fetch(word);
    }
};

#endif
