#include "exact.h"

#include "base/numbers.h"
#include "choices.h"
#include "packing.h"
#include "problem/conversion.h"
#include "problem/epilogue.h"
#include "problem/packing.h"

#include <inttypes.h>

// check_memory holds the mismatches, the tensor's peak, the images and then the blocks' peaks. With a norm or a
// gate, a second set of peaks and the two bounds on the input follow. With a top_k, so does each row's choice.
enum { TENSOR_PEAK_AT = 128, IMAGES_AT = 256 };

static size_t image_at(const bsm_workload *w, bsm_role role) {
    size_t at = IMAGES_AT;
    for (bsm_role earlier = BSM_A; earlier < role; earlier++)
        if (bsm_workload_writes(w, earlier)) at += w->parts[earlier].set_bytes;
    return at;
}

// ---- The reference

static bsm_array image_of(const bsm_workload *w, bsm_role role) {
    bsm_array image = w->parts[role].array;
    image.data = bsm_workload_writes(w, role)
                     ? bsm_pointer_to(w->check_memory + image_at(w, role) + w->parts[role].guard_bytes)
                     : NULL;
    return image;
}

static bsm_conversion_reference_args reference_args_of(const bsm_workload *w) {
    const bsm_problem conversion = w->problem.d_format ? bsm_output_quantizer(&w->problem) : w->problem,
                      *p = &conversion;
    const int block_rows = bsm_block_rows(p), block_k = bsm_format_of(p->a)->block_k;
    const bsm_role given = p->static_scale && !bsm_format_of(p->a)->has_global_scale ? BSM_D_SCALES
                           : w->problem.d_format                                     ? BSM_D_GLOBAL_SCALE
                                                                                     : BSM_GLOBAL_SCALE;
    return (bsm_conversion_reference_args){
        .a = w->parts[BSM_A].array,
        .a_scales = w->parts[BSM_A_SCALES].array,
        .d = image_of(w, BSM_D),
        .d_scales = image_of(w, BSM_D_SCALES),
        .zero_points = p->op == BSM_OP_QUANTIZE ? image_of(w, BSM_ZERO_POINTS) : w->parts[BSM_ZERO_POINTS].array,
        .given_scale = w->parts[given].array.data,
        .global_scale = image_of(w, BSM_GLOBAL_SCALE).data,
        .peaks = bsm_pointer_to(w->check_memory + image_at(w, BSM_ROLE_COUNT)),
        .tensor_peak = bsm_pointer_to(w->check_memory + TENSOR_PEAK_AT),
        .block_rows = block_rows == BSM_WHOLE ? BSM_DIMENSION_MAX : (unsigned)block_rows,
        .block_k = block_k == BSM_WHOLE ? BSM_DIMENSION_MAX : (unsigned)block_k,
        .rounding = (int)p->rounding,
        .static_scale = p->static_scale,
        .pow2_scales = p->pow2_scales,
        .inverse_global = p->inverse_global};
}

static size_t peak_bytes(const bsm_workload *w) {
    const bsm_array *scales = &w->parts[BSM_D_SCALES].array;
    return (size_t)BSM_MAX(scales->rows * scales->columns, 1) * sizeof(float);
}

static int64_t rows_of_d(const bsm_workload *w) { return w->parts[BSM_D].array.rows; }

static size_t bound_bytes(const bsm_workload *w) {
    return (size_t)bsm_bytes_of(bsm_unquantized_type(&w->problem), rows_of_d(w) * w->problem.k);
}

static size_t choices_at(const bsm_workload *w) {
    return image_at(w, BSM_ROLE_COUNT) + 2 * (peak_bytes(w) + bound_bytes(w));
}

static bsm_prologue_reference_args prologue_args_of(const bsm_workload *w) {
    const bsm_problem *p = &w->problem;
    bsm_prologue_reference_args args = {.a = w->parts[BSM_A].array,
                                        .norm_weight = w->parts[BSM_NORM_WEIGHT].array,
                                        .residual = w->parts[BSM_RESIDUAL].array,
                                        .new_residual = image_of(w, BSM_NEW_RESIDUAL),
                                        .found_d = w->parts[BSM_D].array,
                                        .found_scales = w->parts[BSM_D_SCALES].array,
                                        .choices = p->top_k ? bsm_pointer_to(w->check_memory + choices_at(w)) : NULL,
                                        .expert_weights = w->parts[BSM_EXPERT_WEIGHTS].array,
                                        .top_k = p->top_k,
                                        .choices_per_token = bsm_choices_per_token(p),
                                        .routed_scale = (float)bsm_workload_operands(w, 0).routed_scale,
                                        .epsilon = bsm_workload_operands(w, 0).epsilon,
                                        .clamp = bsm_workload_clamp(w),
                                        .has_norm = p->norm != BSM_NORM_NONE,
                                        .is_gemma = p->norm == BSM_NORM_GEMMA,
                                        .is_interleaved = p->gate == BSM_GATE_INTERLEAVED,
                                        .activation = (int)p->activation};
    const CUdeviceptr peaks = w->check_memory + image_at(w, BSM_ROLE_COUNT);
    for (size_t i = 0; i < 2; i++) {
        bsm_conversion_reference_args *bound = &args.bounds[i];
        *bound = reference_args_of(w);
        bound->peaks = bsm_pointer_to(peaks + i * peak_bytes(w));
        bound->a.data = bsm_pointer_to(peaks + 2 * peak_bytes(w) + i * bound_bytes(w));
        bound->a.columns = bound->a.row_stride = p->k;
        if (p->top_k) bound->a.rows = w->sorted_rows;
    }
    return args;
}

static bsm_status prepare_images(bsm_workload *w) {
    const bsm_array *scales = &w->parts[BSM_D_SCALES].array;
    const size_t peaks_at = image_at(w, BSM_ROLE_COUNT),
                 bytes = bsm_has_prologue(&w->problem) ? choices_at(w) + (size_t)rows_of_d(w) * sizeof(int64_t)
                                                       : peaks_at + peak_bytes(w);
    CUstream stream = w->harness->stream;
    BSM_TRY(BSM_CU(MemAlloc, &w->check_memory, bytes));
    BSM_TRY(BSM_CU(MemsetD8Async, w->check_memory, 0, bytes, stream));
    BSM_TRY(BSM_CU(MemsetD8Async, w->check_memory + IMAGES_AT, BSM_POISON, peaks_at - IMAGES_AT, stream));
    if (!bsm_is_tiled((bsm_layout)scales->layout)) return BSM_OK;
    const bsm_matrix_shape shape = bsm_shape_of(&w->problem, w->problem.m, BSM_D_SCALES);
    const bsm_lines lines = bsm_lines_of(&shape);
    return BSM_CU(MemsetD8Async, (CUdeviceptr)image_of(w, BSM_D_SCALES).data, 0, (size_t)(lines.count * lines.length),
                  stream);
}

// For unpack, the images are made up first, and the input is packed from them.
static bsm_status compute_repacked(const bsm_workload *w) {
    const bsm_workload_part *parts = w->parts;
    if (w->problem.op == BSM_OP_PACK) {
        const bsm_array image = image_of(w, BSM_D);
        return bsm_pack_weights(
            w, &(bsm_weights){parts[BSM_A].array, parts[BSM_A_SCALES].array, parts[BSM_ZERO_POINTS].array}, &image);
    }
    const bsm_weights images = {image_of(w, BSM_D), image_of(w, BSM_D_SCALES), image_of(w, BSM_ZERO_POINTS)};
    BSM_TRY(bsm_workload_fill_weights(w, &images, 0));
    return bsm_pack_weights(w, &images, &parts[BSM_A].array);
}

static bsm_status compute_sorted(const bsm_workload *w, void *choices) {
    const bsm_array routing = image_of(w, BSM_ROUTING), positions = image_of(w, BSM_POSITIONS),
                    row_tokens = image_of(w, BSM_ROW_TOKENS);
    return w->problem.m ? bsm_expect_sorted(w, &routing, &positions, &row_tokens, choices) : BSM_OK;
}

static bsm_status compute_images(const bsm_workload *w) {
    const bsm_op op = w->problem.op;
    if (op == BSM_OP_SORT) return compute_sorted(w, NULL);
    const bool is_int4 = bsm_is_int4(w->problem.b);
    bsm_conversion_reference_args args = reference_args_of(w);
    if (bsm_has_prologue(&w->problem)) {
        bsm_prologue_reference_args prologue = prologue_args_of(w);
        if (w->problem.top_k) BSM_TRY(compute_sorted(w, bsm_pointer_to(w->check_memory + choices_at(w))));
        BSM_TRY(bsm_workload_run(w, "bound_input", rows_of_d(w), &prologue));
        args = prologue.bounds[0];
    } else if (op == BSM_OP_QUANTIZE && !is_int4) {
        BSM_TRY(bsm_workload_run(w, "find_peaks", w->problem.m, &args));
    }
    const char *name = op == BSM_OP_QUANTIZE     ? is_int4 ? "expect_int4" : "expect_quantized"
                       : op == BSM_OP_DEQUANTIZE ? "expect_dequantized"
                                                 : "expect_moved_scales";
    return bsm_is_empty(&w->problem) ? BSM_OK : bsm_workload_run(w, name, BSM_MAX(w->problem.m, rows_of_d(w)), &args);
}

bsm_status bsm_exact_compute_reference(bsm_workload *w) {
    BSM_TRY(prepare_images(w));
    BSM_TRY(bsm_is_repacking(&w->problem) ? compute_repacked(w) : compute_images(w));
    return BSM_CU(StreamSynchronize, w->harness->stream);
}

size_t bsm_exact_image_bytes(const bsm_workload *w) { return image_at(w, BSM_ROLE_COUNT); }

bsm_status bsm_exact_admit_product(const bsm_workload *w, const bsm_expected_outputs *expected) {
    bsm_quantized_product_args args = {reference_args_of(w), *expected, w->parts[BSM_D].array,
                                       w->parts[BSM_D_SCALES].array};
    BSM_TRY(BSM_CU(MemsetD8Async, w->check_memory + IMAGES_AT, BSM_POISON, bsm_exact_image_bytes(w) - IMAGES_AT,
                   w->harness->stream));
    return bsm_workload_run(w, "admit_product", expected->groups * expected->rows, &args);
}

// ---- The comparison

// `skipped` is the guard's length, so that a place counts from the data's start.
static bsm_status compare(const bsm_workload *w, bsm_compare_images_args args, const char *name, size_t skipped,
                          bsm_check_result *check) {
    bsm_mismatches mismatches = {.first_wrong = UINT64_MAX};
    CUstream stream = w->harness->stream;
    args.mismatches = bsm_pointer_to(w->check_memory);
    BSM_TRY(BSM_CU(MemcpyHtoDAsync, w->check_memory, &mismatches, sizeof mismatches, stream));
    BSM_TRY(bsm_workload_run(w, "compare_images", args.bytes / 4096, &args));
    BSM_TRY(BSM_CU(MemcpyDtoHAsync, &mismatches, w->check_memory, sizeof mismatches, stream));
    BSM_TRY(BSM_CU(StreamSynchronize, stream));
    if (mismatches.wrong == 0) return BSM_OK;
    if (check->right) bsm_line_add(&check->why, "at M=%" PRId64, w->problem.m);
    bsm_line_add(&check->why, ", %s is wrong in %llu places, first at byte %lld", name, mismatches.wrong,
                 (long long)(mismatches.first_wrong - skipped));
    check->right = false;
    return BSM_OK;
}

bsm_status bsm_exact_verify(bsm_workload *w, size_t workspace_bytes, bsm_check_result *check) {
    *check = (bsm_check_result){.right = true};
    if (bsm_is_conversion(&w->problem) && bsm_has_prologue(&w->problem)) {
        bsm_prologue_reference_args prologue = prologue_args_of(w);
        BSM_TRY(bsm_workload_run(w, "admit_outputs", rows_of_d(w), &prologue));
    }
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++) {
        const bsm_workload_part *part = &w->parts[role];
        if (!bsm_workload_writes(w, role)) continue;
        const bsm_compare_images_args args = {.found = bsm_pointer_to(part->memory),
                                              .expected = bsm_pointer_to(w->check_memory + image_at(w, role)),
                                              .bytes = (int64_t)part->set_bytes,
                                              .type = part->array.type == BSM_INT32 ? BSM_BYTE : part->array.type};
        BSM_TRY(compare(w, args, bsm_shape_of(&w->problem, 0, role).name, part->guard_bytes, check));
    }
    if (workspace_bytes == 0) return BSM_OK;
    const bsm_compare_images_args guard = {
        .found = bsm_pointer_to(w->workspace + workspace_bytes), .bytes = BSM_WORKSPACE_GUARD_BYTES, .type = BSM_FP32};
    return compare(w, guard, "the guard behind the workspace", 0, check);
}
