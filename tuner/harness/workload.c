#include "workload.h"

#include "numbers.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { GUARD_ALIGNMENT = 1024, SETS_MAX = 256, VERDICT_BYTES = 256 };
static const float ALPHA = 0.75f, BETA = -1.5f;

static void *pointer_to(CUdeviceptr address) { return (void *)address; } // NOLINT(performance-no-int-to-ptr)

int bsm_timing_sets(const bsm_problem *problem, const bsm_device *device) {
    return (int)fmin(SETS_MAX, ceil(5.0 * (double)device->l2_bytes / fmax(bsm_problem_bytes(problem), 1)));
}

// One warp for each of these rows, or as many as fill the GPU.
static int64_t blocks_for(const bsm_workload *w, int64_t rows) {
    return BSM_MAX(1, BSM_MIN(bsm_ceil_div(rows, BSM_HARNESS_THREADS / 32), 8 * (int64_t)w->harness->device.sm_count));
}

// ---- Operands

static bsm_status allocate_part(bsm_workload *w, bsm_role role) {
    const bsm_matrix_shape shape = bsm_shape_of(&w->problem, w->problem.m, role);
    bsm_workload_part *part = &w->parts[role];
    const int bytes = bsm_type_of(shape.type)->bytes;
    const bool by_rows = shape.layout == BSM_ROW_MAJOR;
    const int64_t lines = by_rows ? shape.rows : shape.columns, length = by_rows ? shape.columns : shape.rows;
    part->stride = shape.is_vector ? length : bsm_round_up(length + w->options.padding[role], shape.alignment / bytes);
    part->array = (bsm_array){.groups = w->problem.groups,
                              .rows = shape.rows,
                              .columns = shape.columns,
                              .group_stride = lines * part->stride,
                              .row_stride = by_rows ? part->stride : 1,
                              .column_stride = by_rows ? 1 : part->stride,
                              .type = (int)shape.type};
    if (role == BSM_C && shape.is_vector) part->array.row_stride = 0;
    if (role != BSM_D && (lines == 0 || length == 0)) return BSM_OK;

    // A guard is longer than a row, so that a row too many lands in it.
    const int64_t used = lines ? ((w->problem.groups * lines - 1) * part->stride + length) * bytes : 0;
    const bool bare = w->options.bare_inputs && role != BSM_D && w->options.sets == 1;
    part->guard_bytes = bare ? 0 : (size_t)bsm_round_up(part->stride * bytes + 1, GUARD_ALIGNMENT);
    part->set_bytes = (size_t)(bare ? used : bsm_round_up(used, GUARD_ALIGNMENT)) + 2 * part->guard_bytes;
    const bool unaligned = role == BSM_D ? w->problem.unaligned_d : role <= BSM_B && w->problem.unaligned_ab;
    if (unaligned && !bare) part->guard_bytes += (size_t)bytes;

    const size_t total = part->set_bytes * (size_t)w->options.sets;
    if (BSM_CU(MemAlloc, &part->memory, total) != BSM_OK)
        return BSM_FAIL(BSM_ERROR_CUDA, "no room on the GPU for %.1f GB of %s (%s)", (double)total / 1e9, shape.name,
                        bsm_last_error());
    part->array.data = pointer_to(part->memory + part->guard_bytes);
    return BSM_CU(MemsetD8Async, part->memory, BSM_POISON, total, w->harness->stream);
}

// FP8 data fills its range, and its scales bring it back to about 1.
static float deviation_of(bsm_type type) { return type == BSM_E4M3 ? 140 : type == BSM_E5M2 ? 17920 : 1; }

static bsm_status fill_part(const bsm_workload *w, bsm_role role) {
    const bsm_workload_part *part = &w->parts[role];
    bsm_fill_args args = {.array = part->array, .seed = (w->options.seed * BSM_ROLE_COUNT + role) << 32};
    if (role == BSM_A_SCALES || role == BSM_B_SCALES) {
        args.is_scale = true;
        args.mean = 1 / deviation_of((bsm_type)w->parts[role == BSM_A_SCALES ? BSM_A : BSM_B].array.type);
    } else {
        const float deviation = deviation_of((bsm_type)part->array.type);
        args.mean = w->options.positive ? 1.5f * deviation : 0;
        args.deviation = w->options.positive ? deviation / 4 : deviation;
    }
    for (int set = 0; set < w->options.sets; set++, args.seed += (uint64_t)args.array.groups) {
        args.array.data = (char *)part->array.data + (size_t)set * part->set_bytes;
        BSM_TRY(bsm_harness_run(w->harness, "fill", blocks_for(w, args.array.groups * args.array.rows), 0, &args));
    }
    return BSM_OK;
}

static bsm_status create_parts(bsm_workload *w) {
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++) {
        BSM_TRY(allocate_part(w, role));
        if (role != BSM_D && w->parts[role].memory) BSM_TRY(fill_part(w, role));
    }
    return BSM_CU(StreamSynchronize, w->harness->stream);
}

bsm_status bsm_workload_create(bsm_harness *harness, const bsm_problem *problem, const bsm_workload_options *options,
                               bsm_workload *workload) {
    *workload = (bsm_workload){.harness = harness, .problem = *problem, .options = *options};
    workload->options.sets = BSM_MAX(options->sets, 1);
    const bsm_status status = create_parts(workload);
    if (status != BSM_OK) bsm_workload_destroy(workload);
    return status;
}

void bsm_workload_destroy(bsm_workload *workload) {
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++)
        if (workload->parts[role].memory) bsm_cu.MemFree(workload->parts[role].memory);
    if (workload->judgement) bsm_cu.MemFree(workload->judgement);
    *workload = (bsm_workload){0};
}

bsm_operands bsm_workload_operands(const bsm_workload *workload, int set) {
    bsm_matrix matrices[BSM_ROLE_COUNT] = {0};
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++) {
        const bsm_workload_part *part = &workload->parts[role];
        if (part->memory)
            matrices[role] = (bsm_matrix){(char *)part->array.data + (size_t)set * part->set_bytes, part->stride,
                                          part->array.group_stride};
    }
    return (bsm_operands){.size = sizeof(bsm_operands),
                          .m = workload->problem.m,
                          .a = matrices[BSM_A],
                          .b = matrices[BSM_B],
                          .a_scales = matrices[BSM_A_SCALES],
                          .b_scales = matrices[BSM_B_SCALES],
                          .c = matrices[BSM_C],
                          .d = matrices[BSM_D],
                          .alpha = ALPHA,
                          .beta = BETA};
}

// ---- The judge

// The documented bounds must hold for the worst input, and would let a dropped step of K pass. These hold for the
// harness's data: on two signs, errors grow with the root of the squared products; on one, with the sum.
static void allow_for_accumulation(const bsm_workload *w, bsm_reference_args *args) {
    const float k = (float)w->problem.k;
    if (w->problem.op != BSM_OP_SCALED_MM) {
        args->slack_per_norm = 0x1p-19f + 0x1p-24f * k;
        args->slack_per_value = 0x1p-25f * k;
    } else {
        const float growth = w->problem.fast_accum ? k : 0;
        args->slack_per_norm = 0x1p-8f + 0x1p-18f * growth;
        args->slack_per_value = 0x1p-10f + 0x1p-15f * growth;
    }
    if (!w->options.positive) args->slack_per_value = 0;
}

bsm_status bsm_workload_compute_reference(bsm_workload *w) {
    if (w->judgement) return BSM_OK;
    const bsm_problem *p = &w->problem;
    const int64_t rows = p->m - w->options.first_judged_row;
    BSM_TRY(BSM_CU(MemAlloc, &w->judgement, VERDICT_BYTES + (size_t)(p->groups * rows * p->n) * sizeof(bsm_expected)));
    bsm_reference_args args = {.c = w->parts[BSM_C].array,
                               .expected = pointer_to(w->judgement + VERDICT_BYTES),
                               .first_row = w->options.first_judged_row,
                               .alpha = p->op == BSM_OP_ADDMM ? ALPHA : 1,
                               .beta = p->op == BSM_OP_ADDMM ? BETA : 1};
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++) {
        const bsm_operand_info x = bsm_operand_of(p, side);
        args.operands[side] = (bsm_reference_operand){w->parts[side ? BSM_B : BSM_A].array,
                                                      w->parts[side ? BSM_B_SCALES : BSM_A_SCALES].array,
                                                      x.block_rows == BSM_WHOLE ? BSM_DIMENSION_MAX : x.block_rows,
                                                      x.block_k == BSM_WHOLE ? BSM_DIMENSION_MAX : x.block_k};
    }
    allow_for_accumulation(w, &args);
    const int64_t blocks = p->groups * bsm_ceil_div(rows, BSM_REFERENCE_TILE) * bsm_ceil_div(p->n, BSM_REFERENCE_TILE);
    if (blocks) BSM_TRY(bsm_harness_run(w->harness, "reference", blocks, BSM_REFERENCE_SHARED_BYTES, &args));
    return BSM_CU(StreamSynchronize, w->harness->stream);
}

static void explain(const bsm_workload *w, const bsm_verdict *verdict, bsm_judgement *judgement) {
    float worst = 0;
    memcpy(&worst, &verdict->worst, sizeof worst);
    *judgement = (bsm_judgement){.right = !verdict->wrong && !verdict->stray, .worst = worst};
    if (judgement->right) return;
    bsm_line_add(&judgement->why, "at M=%" PRId64 ",", w->problem.m);
    if (verdict->wrong) {
        const int64_t first = (int64_t)verdict->first_wrong, skipped = w->options.first_judged_row;
        bsm_line_add(&judgement->why, " %llu outputs are wrong, first [%" PRId64 ", %" PRId64 "]%s", verdict->wrong,
                     skipped + first / w->problem.n % (w->problem.m - skipped), first % w->problem.n,
                     verdict->stray ? ", and" : "");
    }
    if (verdict->stray) bsm_line_add(&judgement->why, " %llu bytes outside the output were written", verdict->stray);
}

bsm_status bsm_workload_judge(bsm_workload *w, bsm_judgement *judgement) {
    BSM_TRY(bsm_workload_compute_reference(w));
    const bsm_workload_part *d = &w->parts[BSM_D];
    const bsm_output out = w->problem.out;
    bsm_compare_args args = {.d = d->array,
                             .guard_bytes = (int64_t)d->guard_bytes,
                             .span_bytes = (int64_t)(d->set_bytes - d->guard_bytes),
                             .expected = pointer_to(w->judgement + VERDICT_BYTES),
                             .first_row = w->options.first_judged_row,
                             .rounding = 0x1p-22f + (out == BSM_OUT_BF16   ? 0x1p-8f
                                                     : out == BSM_OUT_FP16 ? 0x1p-11f
                                                                           : 0),
                             .tiniest = out == BSM_OUT_FP16 ? 0x1p-25f : 0x1p-126f,
                             .verdict = pointer_to(w->judgement)};
    bsm_verdict verdict = {.first_wrong = UINT64_MAX};
    CUstream stream = w->harness->stream;
    BSM_TRY(BSM_CU(MemcpyHtoDAsync, w->judgement, &verdict, sizeof verdict, stream));
    BSM_TRY(bsm_harness_run(w->harness, "compare", blocks_for(w, d->array.groups * d->array.rows), 0, &args));
    BSM_TRY(BSM_CU(MemcpyDtoHAsync, &verdict, w->judgement, sizeof verdict, stream));
    BSM_TRY(BSM_CU(StreamSynchronize, stream));
    explain(w, &verdict, judgement);
    return BSM_OK;
}

bsm_status bsm_workload_poison(const bsm_workload *workload) {
    const bsm_workload_part *d = &workload->parts[BSM_D];
    return BSM_CU(MemsetD8Async, d->memory, BSM_POISON, d->set_bytes, workload->harness->stream);
}

bsm_status bsm_workload_check(bsm_workload *workload, const bsm_launcher *launcher, bsm_judgement *judgement) {
    const bsm_operands operands = bsm_workload_operands(workload, 0);
    BSM_TRY(bsm_workload_poison(workload));
    BSM_TRY(bsm_launcher_run(launcher, &operands, workload->harness->stream));
    return bsm_workload_judge(workload, judgement);
}
