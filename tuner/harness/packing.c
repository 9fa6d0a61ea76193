#include "packing.h"

#include "base/numbers.h"
#include "problem/packing.h"

bsm_status bsm_pack_weights(const bsm_workload *w, const bsm_weights *from, const bsm_array *to) {
    const bsm_problem *p = &w->problem;
    bsm_packing_args args = {*from, *to, bsm_format_of(p->b)->block_k, bsm_format_of(p->a)->scaled};
    const int64_t words = to->groups * to->rows * to->columns / 4;
    if (words == 0) return BSM_OK;
    return bsm_workload_run(w, "expect_packed", words / 32, &args);
}

static bsm_status allocate(const bsm_workload *w, bsm_type type, int64_t columns, bsm_array *array) {
    const int64_t groups = w->parts[BSM_B].array.groups, rows = w->problem.n;
    CUdeviceptr memory = 0;
    BSM_TRY(BSM_CU(MemAlloc, &memory, (size_t)bsm_bytes_of(type, groups * rows * columns)));
    *array = (bsm_array){bsm_pointer_to(memory), groups, rows, columns, rows * columns, columns, 1, (int)type,
                         BSM_ROW_MAJOR};
    return BSM_OK;
}

bsm_status bsm_make_packed_b(bsm_workload *w) {
    const bsm_problem *p = &w->problem;
    const bsm_operand_info b = bsm_operand_of(p, BSM_SIDE_B);
    const bsm_workload_part *part = &w->parts[BSM_B];
    const int64_t scales = bsm_block_count(p->k, b.block_k);
    BSM_TRY(allocate(w, b.element, p->k, &w->weights.codes));
    if (bsm_packs_scales(p->b)) BSM_TRY(allocate(w, b.scale, scales, &w->weights.scales));
    if (p->zero_points) BSM_TRY(allocate(w, BSM_BYTE, scales, &w->weights.zero_points));
    for (int set = w->options.sets - 1; set >= 0; set--) {
        bsm_array to = part->array;
        to.data = (char *)to.data + (size_t)set * part->set_bytes;
        BSM_TRY(bsm_workload_fill_weights(w, &w->weights, set));
        BSM_TRY(bsm_pack_weights(w, &w->weights, &to));
    }
    return BSM_OK;
}
