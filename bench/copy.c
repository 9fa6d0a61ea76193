#include "copy.h"

#include "base/numbers.h"

#include <math.h>

typedef struct {
    const bsm_workload *workload;
    CUdeviceptr memory; // a source and a target for each of the workload's sets
    int64_t bytes;      // of each
} copier;

static bsm_status call_copy(const void *context, const bsm_operands *operands, CUstream stream) {
    const copier *c = context;
    (void)stream; // the harness's
    int set = 0;
    for (bsm_operands own = bsm_workload_operands(c->workload, 0);
         own.d.data != operands->d.data || own.d_scales.data != operands->d_scales.data;)
        own = bsm_workload_operands(c->workload, ++set);
    const CUdeviceptr from = c->memory + (size_t)(c->bytes * 2 * set);
    bsm_copy_args args = {bsm_pointer_to(from), bsm_pointer_to(from + (size_t)c->bytes), c->bytes};
    return bsm_harness_run(c->workload->harness, "copy", bsm_ceil_div(c->bytes, BSM_COPY_BLOCK_BYTES), 0, &args);
}

bsm_status bsm_enter_copy(bsm_race *race, CUdeviceptr *memory) {
    const bsm_workload *w = race->workload;
    const int64_t bytes = bsm_round_up((int64_t)ceil(bsm_problem_bytes(&w->problem) / 2), BSM_COPY_BLOCK_BYTES);
    const int64_t rows = bytes * 2 * w->options.sets / BSM_COPY_BLOCK_BYTES, columns = BSM_COPY_BLOCK_BYTES / 2;
    BSM_TRY(BSM_CU(MemAlloc, memory, (size_t)(rows * BSM_COPY_BLOCK_BYTES)));
    bsm_fill_args fill = {.array = {bsm_pointer_to(*memory), 1, rows, columns, .row_stride = columns,
                                    .column_stride = 1, .type = BSM_BF16},
                          .deviation = 1};
    BSM_TRY(bsm_harness_run(w->harness, "fill", bsm_workload_blocks(w, rows), 0, &fill));
    const copier c = {w, *memory, bytes};
    const bsm_operands first = bsm_workload_operands(w, 0);
    BSM_TRY(call_copy(&c, &first, w->harness->stream)); // loads it, which must not happen under capture
    return bsm_race_enter(race, call_copy, &c);
}
