// Which of B's bytes a launch fetches before its blocks are set up. See templates/sm90/head_start.cuh.
#include "base/numbers.h"
#include "sm90/mainloop.h"

// Memory delivers so many bytes while a kernel starts. More would delay the first loads of A, as would more than a few
// steps where the tensor cores set the pace.
enum { MOST_BYTES = 4400000, MOST_STEPS = 8, MOST_STEPS_OF_MANY_ROWS = 2 };

// The fetch holds a register of each math thread, and a large tile has none to spare.
bool bsm_sm90_has_head_start(const bsm_kernel *kernel) {
    enum { MOST_COLUMNS = 192 };
    const bsm_sm90_layout *l = &kernel->sm90;
    const bool is_large = l->producer_registers || bsm_sm90_row_blocks(l) * l->columns > MOST_COLUMNS;
    return !bsm_is_grouped(&kernel->problem) && !kernel->prepass.name && !l->is_unaligned && l->k_major[BSM_SIDE_B] &&
           !is_large;
}

// In halves, a wave that does not take all of B has only half as many rows at its start.
static int64_t rows_of_first_wave(const bsm_kernel *kernel, const bsm_sm90_waves *waves, int64_t band) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const int64_t rows = bsm_ceil_div(waves->clusters, band) * l->tile[1] * l->cluster[1];
    if (rows >= kernel->problem.n) return kernel->problem.n;
    return kernel->problem.gate == BSM_GATE_HALVES ? rows / 2 : rows;
}

bsm_head_start bsm_sm90_plan_head_start(const bsm_kernel *kernel, const bsm_checked_operands *operands,
                                        const bsm_sm90_waves *waves, const bsm_launch_plan *plan) {
    const bsm_sm90_layout *l = &kernel->sm90;
    const bsm_launch_args *args = &plan->args.gemm;
    const bool is_partly_split = l->split > 1 && waves->whole_tiles > 0;
    if (!bsm_sm90_has_head_start(kernel) || !args->prefetch_steps || !waves->steps || is_partly_split)
        return (bsm_head_start){0};

    const bsm_matrix_shape *b = &operands->shapes[BSM_B];
    const bool is_packed = bsm_is_packed(&kernel->problem);
    const int64_t stride = bsm_bytes_of(b->type, operands->views[BSM_B].row_stride);
    const int64_t row_bytes = bsm_bytes_of(b->type, b->columns);
    const int64_t step_bytes = is_packed ? row_bytes / waves->steps / 16 * 16 : l->step_bytes[BSM_SIDE_B];
    const int64_t rows =
        bsm_ceil_div(rows_of_first_wave(kernel, waves, args->schedule.band.value), is_packed ? BSM_STRIP_ROWS : 1);

    const int most_steps = operands->given->m <= SM90_MEMORY_BOUND_ROWS ? MOST_STEPS : MOST_STEPS_OF_MANY_ROWS;
    const int64_t left_for_last_part = row_bytes - (int64_t)(l->split - 1) * waves->steps / l->split * step_bytes;
    const int64_t run_bytes = BSM_MIN(left_for_last_part, BSM_MIN(waves->steps / l->split, most_steps) * step_bytes);
    if (run_bytes < BSM_HEAD_START_PIECE || BSM_MAX(stride, row_bytes) > UINT32_MAX) return (bsm_head_start){0};

    const int64_t all_pieces =
        BSM_MIN((int64_t)plan->blocks * BSM_HEAD_START_THREADS, MOST_BYTES / BSM_HEAD_START_PIECE);
    const int64_t pieces = BSM_MIN(run_bytes / BSM_HEAD_START_PIECE, all_pieces / (rows * l->split));
    unsigned log2_pieces = 0;
    while (2 << log2_pieces <= pieces) log2_pieces++;
    return (bsm_head_start){.b = operands->views[BSM_B].data,
                            .policy = args->operand_policies[BSM_SIDE_B],
                            .rows = (unsigned)rows,
                            .stride = (unsigned)stride,
                            .steps = (unsigned)waves->steps,
                            .step_bytes = (unsigned)step_bytes,
                            .log2_pieces = log2_pieces};
}
