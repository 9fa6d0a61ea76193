#include "peers.h"

#include "base/numbers.h"
#include "problem/packing.h"

const char *const bsm_peer_names[BSM_PEER_COUNT] = {"torch_scaled_mm", "cublas_16", "copy"};

// cuBLASLt takes no strides for block scales. Those of 1x128 are column-major, with a multiple of 4 rows; those of
// 128x128 are row-major, with each row padded to a multiple of 4.
static void lay_out_block_scales(bsm_task *task) {
    bsm_problem *problem = &task->problem;
    const bsm_operand_info b = bsm_operand_of(problem, BSM_SIDE_B);
    const int64_t blocks = bsm_block_count(problem->k, b.block_k);
    problem->m = bsm_round_up(problem->m, 4);
    problem->a_scales = BSM_COLUMN_MAJOR;
    problem->b_scales = b.block_rows == 1 ? BSM_COLUMN_MAJOR : BSM_ROW_MAJOR;
    if (b.block_rows > 1) task->padding[BSM_B_SCALES] = bsm_round_up(blocks, 4) - blocks;
}

static bsm_problem in_bf16(const bsm_problem *scaled) {
    return (bsm_problem){.size = sizeof(bsm_problem),
                         .m = scaled->m,
                         .n = scaled->n,
                         .k = scaled->k,
                         .groups = 1,
                         .op = scaled->bias == BSM_BIAS_NONE ? BSM_OP_MM : BSM_OP_ADDMM,
                         .a = BSM_FORMAT_BF16,
                         .b = BSM_FORMAT_BF16,
                         .out = BSM_TYPE_BF16,
                         .bias = scaled->bias};
}

// cuBLAS gets its weights in rows, and in A's format if they had 4 bits.
static void unpack(bsm_problem *problem) {
    problem->b_layout = BSM_ROW_MAJOR;
    problem->zero_points = 0;
    if (bsm_packs_scales(problem->b)) problem->b = problem->a;
}

bool bsm_peer_task(bsm_peer peer, const bsm_problem *problem, bsm_task *task) {
    *task = (bsm_task){.problem = *problem};
    if (bsm_is_conversion(problem) || peer == BSM_COPY) return peer == bsm_rival_for(problem);
    if (bsm_is_grouped(problem)) return false; // cuBLAS cannot read the routing on the device
    if (peer != BSM_CUBLAS_16 && bsm_rival_for(problem) == BSM_CUBLAS_16) return false;
    if (bsm_is_packed(problem)) unpack(&task->problem);
    if (problem->op != BSM_OP_SCALED_MM) return true;
    if (peer == BSM_CUBLAS_16)
        task->problem = in_bf16(problem);
    else if (bsm_format_of(problem->a)->block_k != BSM_WHOLE)
        lay_out_block_scales(task);
    return true;
}

bsm_peer bsm_rival_for(const bsm_problem *problem) {
    if (bsm_is_conversion(problem)) return BSM_COPY;
    return bsm_format_of(problem->a)->scaled && !bsm_is_microscaled(problem->a) ? BSM_TORCH_SCALED_MM : BSM_CUBLAS_16;
}
