#include "verify.h"

#include "base/numbers.h"
#include "choices.h"
#include "exact.h"
#include "problem/experts.h"
#include "problem/packing.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { VERDICT_BYTES = 256 };

// ---- The reference

// The documented bounds must hold for the worst input, and would let a dropped step of K pass. These hold for the
// harness's data: on two signs, errors grow with the root of the squared products; on one, with the sum.
static void allow_for_accumulation(const bsm_workload *w, bsm_reference_args *args) {
    const bsm_problem *p = &w->problem;
    const float k = (float)p->k;
    const bool positive = w->options.positive;
    if (!bsm_may_sum_in_fp8(p)) {
        args->slack_per_norm = 0x1p-19f + 0x1p-24f * k;
        args->slack_per_value = positive ? 0x1p-25f * k : 0;
    } else if (!p->fast_accum) {
        args->slack_per_norm = 0x1p-8f;
        args->slack_per_value = positive ? 0x1p-10f : 0;
    } else { // each product is cut off 13 bits below the running sum, so the errors are a random walk of K such cuts
        args->slack_per_norm = 0x1p-8f + 0x1p-11f * sqrtf(k);
        args->slack_per_value = positive ? 0x1p-10f + 0x1p-15f * k : 0x1p-13f * sqrtf(k);
    }
}

// A group's box, a batch's member, or for a GEMM that reads ids one choice's row. It is empty if there is none.
static bsm_reference_box box_of(const bsm_workload *w, int64_t number) {
    const bsm_problem *p = &w->problem;
    const bsm_array *d = &w->parts[BSM_D].array;
    const int64_t skipped = w->options.first_checked_row;
    if (bsm_reads_ids(p)) { // the rows of expert_down lie behind the outputs, until they are added up
        const bool is_down = p->op == BSM_OP_EXPERT_DOWN;
        const int64_t row = is_down ? number : number / bsm_choices_per_token(p),
                      group = bsm_group_of_choice(w, number);
        return (bsm_reference_box){
            group, {row}, {row + (group >= 0), p->n, p->k}, .expected_at = (is_down ? p->m : number - row) * p->n};
    }
    const bsm_box own = w->boxes ? w->boxes[number] : (bsm_box){.end = {p->m, p->n, p->k}};
    return (bsm_reference_box){number,
                               {BSM_MIN(BSM_MAX(own.first[0], skipped), own.end[0]), own.first[1], own.first[2]},
                               {own.end[0], own.end[1], own.end[2]},
                               .expected_at = ((d->groups > 1 ? number : 0) * (d->rows - skipped) - skipped) * p->n};
}

// One launch takes all the boxes, since a thin expert alone would leave most of the card idle.
static bsm_status compute_boxes(const bsm_workload *w, bsm_reference_args args, int64_t count) {
    bsm_reference_box *boxes = calloc((size_t)count + 1, sizeof *boxes);
    if (!boxes) return BSM_OUT_OF_MEMORY();
    int64_t blocks = 0;
    for (bsm_reference_box *box = boxes; box < boxes + count; box++) {
        *box = box_of(w, box - boxes);
        box->first_block = blocks;
        blocks += bsm_ceil_div(box->end[0] - box->first[0], BSM_REFERENCE_TILE) *
                  bsm_ceil_div(box->end[1] - box->first[1], BSM_REFERENCE_TILE);
    }
    const size_t bytes = ((size_t)count + 1) * sizeof *boxes;
    CUdeviceptr on_device = 0;
    bsm_status status = BSM_CU(MemAlloc, &on_device, bytes);
    args.boxes = bsm_pointer_to(on_device), args.box_count = count;
    if (status == BSM_OK) status = BSM_CU(MemcpyHtoDAsync, on_device, boxes, bytes, w->harness->stream);
    if (status == BSM_OK && blocks > 0)
        status = bsm_harness_run(w->harness, "reference", blocks, BSM_REFERENCE_SHARED_BYTES, &args);
    if (status == BSM_OK) status = BSM_CU(StreamSynchronize, w->harness->stream);
    if (on_device) bsm_cu.MemFree(on_device);
    free(boxes);
    return status;
}

static void refer_to_unpacked(const bsm_workload *w, bsm_reference_operand *b) {
    b->values = w->weights.codes;
    b->values.rows = w->problem.n; // also if K is empty
    if (w->weights.scales.data) b->scales = w->weights.scales;
    b->zero_points = w->weights.zero_points;
    b->is_rounded = bsm_is_int4(w->problem.b) && !bsm_may_sum_in_fp8(&w->problem);
}

static size_t expected_at(const bsm_workload *w) {
    return w->problem.d_format ? bsm_exact_image_bytes(w) : VERDICT_BYTES;
}

static bsm_expected_outputs expected_outputs_of(const bsm_workload *w) {
    const bsm_array *d = &w->parts[BSM_D].array;
    return (bsm_expected_outputs){.sums = bsm_pointer_to(w->check_memory + expected_at(w)),
                                  .groups = d->groups,
                                  .first_row = w->options.first_checked_row,
                                  .rows = d->rows,
                                  .columns = d->columns,
                                  .gate = (int)w->problem.gate};
}

static bsm_status take_later_steps(const bsm_workload *w) {
    const bsm_problem *p = &w->problem;
    const bool adds_c = p->bias == BSM_BIAS_MATRIX;
    if (!p->activation && !p->residual && !adds_c) return BSM_OK;
    bsm_later_steps_args args = {.outputs = expected_outputs_of(w),
                                 .residual = w->parts[adds_c ? BSM_C : BSM_RESIDUAL].array,
                                 .residual_factor = adds_c ? bsm_workload_operands(w, 0).beta : 1,
                                 .activation = (int)p->activation,
                                 .clamp = bsm_workload_clamp(w)};
    return bsm_workload_run(w, "take_later_steps", args.outputs.groups * args.outputs.rows, &args);
}

static bsm_reference_args reference_args_of(const bsm_workload *w) {
    const bsm_problem *p = &w->problem;
    const bsm_operands operands = bsm_workload_operands(w, 0);
    bsm_reference_args args = {.global_scale = w->parts[BSM_GLOBAL_SCALE].array,
                               .bias = p->bias == BSM_BIAS_VECTOR ? w->parts[BSM_C].array : (bsm_array){0},
                               .expected = expected_outputs_of(w).sums,
                               .alpha = operands.alpha,
                               .beta = operands.beta};
    for (bsm_side side = BSM_SIDE_A; side <= BSM_SIDE_B; side++) {
        const bsm_operand_info x = bsm_operand_of(p, side);
        args.operands[side] =
            (bsm_reference_operand){.values = w->parts[side ? BSM_B : BSM_A].array,
                                    .scales = w->parts[side ? BSM_B_SCALES : BSM_A_SCALES].array,
                                    .block_rows = x.block_rows == BSM_WHOLE ? BSM_DIMENSION_MAX : x.block_rows,
                                    .block_k = x.block_k == BSM_WHOLE ? BSM_DIMENSION_MAX : x.block_k};
    }
    args.operands[BSM_SIDE_A].row_tokens = w->parts[BSM_ROW_TOKENS].array.data;
    if (bsm_is_packed(p)) refer_to_unpacked(w, &args.operands[BSM_SIDE_B]);
    allow_for_accumulation(w, &args);
    return args;
}

// The other outputs have one right set of bytes.
static bool has_rounding_errors(const bsm_problem *p) {
    return !bsm_is_conversion(p) || p->op == BSM_OP_ROUTE || p->op == BSM_OP_COMBINE;
}

static bsm_status compute_for_experts(bsm_workload *w) {
    const bsm_array *d = &w->parts[BSM_D].array;
    BSM_TRY(BSM_CU(MemAlloc, &w->check_memory, expected_at(w) + (size_t)(d->rows * d->columns) * sizeof(bsm_expected)));
    bsm_combine_reference_args args = {expected_outputs_of(w), w->parts[BSM_A].array, w->parts[BSM_POSITIONS].array,
                                       w->parts[BSM_EXPERT_WEIGHTS].array,
                                       (float)bsm_workload_operands(w, 0).routed_scale};
    if (w->problem.op == BSM_OP_ROUTE) return bsm_expect_routed(w, args.outputs.sums);
    return bsm_workload_run(w, "expect_combined", d->rows, &args);
}

static bsm_status add_up_choices(const bsm_workload *w) {
    const bsm_problem *p = &w->problem;
    bsm_weighted_sum_args sum = {expected_outputs_of(w), expected_outputs_of(w), w->parts[BSM_EXPERT_WEIGHTS].array,
                                 (float)bsm_workload_operands(w, 0).routed_scale};
    sum.rows.sums += p->m * p->n;
    sum.rows.rows = p->m * bsm_choices_per_token(p);
    return bsm_workload_run(w, "expect_weighted_sum", p->m, &sum);
}

bsm_status bsm_workload_compute_reference(bsm_workload *w) {
    if (w->check_memory) return BSM_OK;
    if (!has_rounding_errors(&w->problem)) return bsm_exact_compute_reference(w);
    if (bsm_is_conversion(&w->problem)) return compute_for_experts(w);
    const bsm_problem *p = &w->problem;
    const bsm_array *d = &w->parts[BSM_D].array;
    const int64_t terms = p->op == BSM_OP_EXPERT_DOWN ? p->m * bsm_choices_per_token(p) : 0;
    const int64_t rows = d->groups * (d->rows - w->options.first_checked_row) + terms;
    const size_t bytes = expected_at(w) + (size_t)(rows * p->n) * sizeof(bsm_expected);
    BSM_TRY(BSM_CU(MemAlloc, &w->check_memory, bytes));
    BSM_TRY(
        BSM_CU(MemsetD8Async, w->check_memory, p->alignment ? BSM_ANYTHING : BSM_POISON, bytes, w->harness->stream));
    BSM_TRY(compute_boxes(w, reference_args_of(w), bsm_reads_ids(p) ? p->m * bsm_choices_per_token(p) : p->groups));
    if (p->op == BSM_OP_EXPERT_DOWN) BSM_TRY(add_up_choices(w));
    BSM_TRY(take_later_steps(w));
    return BSM_CU(StreamSynchronize, w->harness->stream);
}

// ---- The comparison

static void explain(const bsm_workload *w, const bsm_mismatches *mismatches, bsm_check_result *check) {
    float worst = 0;
    memcpy(&worst, &mismatches->worst, sizeof worst);
    *check = (bsm_check_result){.right = !mismatches->wrong && !mismatches->stray, .worst = worst};
    if (check->right) return;
    bsm_line_add(&check->why, "at M=%" PRId64 ",", w->problem.m);
    if (mismatches->wrong) {
        const int64_t first = (int64_t)mismatches->first_wrong, skipped = w->options.first_checked_row,
                      columns = bsm_output_columns(&w->problem);
        bsm_line_add(&check->why, " %llu outputs are wrong, first [%" PRId64 ", %" PRId64 "]%s", mismatches->wrong,
                     skipped + first / columns % ((int64_t)w->parts[BSM_D].array.rows - skipped), first % columns,
                     mismatches->stray ? ", and" : "");
    }
    if (mismatches->stray) bsm_line_add(&check->why, " %llu bytes outside the output were written", mismatches->stray);
}

static bsm_status verify(bsm_workload *w, size_t workspace_bytes, bsm_check_result *check) {
    BSM_TRY(bsm_workload_compute_reference(w));
    if (!has_rounding_errors(&w->problem)) return bsm_exact_verify(w, workspace_bytes, check);
    const bsm_expected_outputs expected = expected_outputs_of(w);
    if (w->problem.d_format) {
        BSM_TRY(bsm_exact_admit_product(w, &expected));
        return bsm_exact_verify(w, workspace_bytes, check);
    }
    const bsm_workload_part *d = &w->parts[BSM_D];
    const bsm_type out = (bsm_type)d->array.type;
    bsm_compare_args args = {.d = d->array,
                             .guard_bytes = (int64_t)d->guard_bytes,
                             .span_bytes = (int64_t)(d->set_bytes - d->guard_bytes),
                             .past_workspace = workspace_bytes ? bsm_pointer_to(w->workspace + workspace_bytes) : NULL,
                             .expected = expected,
                             .rounding = 0x1p-22f + (out == BSM_BF16   ? 0x1p-8f
                                                     : out == BSM_FP16 ? 0x1p-11f
                                                                       : 0),
                             .tiniest = out == BSM_FP16 ? 0x1p-25f : 0x1p-126f,
                             .mismatches = bsm_pointer_to(w->check_memory)};
    bsm_mismatches mismatches = {.first_wrong = UINT64_MAX};
    CUstream stream = w->harness->stream;
    BSM_TRY(BSM_CU(MemcpyHtoDAsync, w->check_memory, &mismatches, sizeof mismatches, stream));
    BSM_TRY(bsm_workload_run(w, "compare", d->array.groups * d->array.rows, &args));
    BSM_TRY(BSM_CU(MemcpyDtoHAsync, &mismatches, w->check_memory, sizeof mismatches, stream));
    BSM_TRY(BSM_CU(StreamSynchronize, stream));
    explain(w, &mismatches, check);
    return w->problem.op == BSM_OP_ROUTE ? bsm_verify_routed(w, check) : BSM_OK;
}

bsm_status bsm_workload_verify(bsm_workload *w, bsm_check_result *check) { return verify(w, 0, check); }

bsm_status bsm_workload_poison(const bsm_workload *workload) {
    CUstream stream = workload->harness->stream;
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++)
        if (bsm_workload_writes(workload, role))
            BSM_TRY(BSM_CU(MemsetD8Async, workload->parts[role].memory, BSM_POISON, workload->parts[role].set_bytes,
                           stream));
    return BSM_CU(MemsetD8Async, workload->workspace, BSM_POISON,
                  bsm_workspace_limit(&workload->problem) + BSM_WORKSPACE_GUARD_BYTES, stream);
}

bsm_status bsm_workload_check(bsm_workload *workload, const bsm_launcher *launcher, bsm_check_result *check) {
    const bsm_operands operands = bsm_workload_operands(workload, 0);
    if (workload->problem.op == BSM_OP_UNPACK)
        BSM_TRY(bsm_workload_compute_reference(workload)); // which makes its input
    BSM_TRY(bsm_workload_poison(workload));
    BSM_TRY(bsm_launcher_run(launcher, &operands, workload->harness->stream));
    return verify(workload, bsm_workspace_of(&launcher->kernel, operands.m), check);
}
