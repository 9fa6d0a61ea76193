#include "problem/operands.h"

#include "base/numbers.h"
#include "problem/conversion.h"
#include "problem/epilogue.h"
#include "problem/packing.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum { TMA_ALIGNMENT = 16 };
static const int64_t SPAN_MAX_BYTES = (int64_t)1 << 40; // TMA's limit on a stride

#define ROLE(field, side)                                                                                              \
    { #field, offsetof(bsm_operands, field), side }
static const struct {
    const char *name;
    size_t offset;
    bsm_side side; // whose rows it has
} roles[BSM_ROLE_COUNT] = {
    [BSM_A] = ROLE(a, BSM_SIDE_A),
    [BSM_B] = ROLE(b, BSM_SIDE_B),
    [BSM_A_SCALES] = ROLE(a_scales, BSM_SIDE_A),
    [BSM_B_SCALES] = ROLE(b_scales, BSM_SIDE_B),
    [BSM_GLOBAL_SCALE] = ROLE(global_scale, BSM_SIDE_B),
    [BSM_ROUTING] = ROLE(routing, BSM_SIDE_A),
    [BSM_C] = ROLE(c, BSM_SIDE_A),
    [BSM_D] = ROLE(d, BSM_SIDE_A),
    [BSM_D_SCALES] = ROLE(d_scales, BSM_SIDE_A),
    [BSM_NORM_WEIGHT] = ROLE(norm_weight, BSM_SIDE_A),
    [BSM_RESIDUAL] = ROLE(residual, BSM_SIDE_A),
    [BSM_NEW_RESIDUAL] = ROLE(new_residual, BSM_SIDE_A),
    [BSM_ZERO_POINTS] = ROLE(zero_points, BSM_SIDE_A),
    [BSM_D_GLOBAL_SCALE] = ROLE(d_global_scale, BSM_SIDE_A),
};

// ---- Shapes
//
// Shapes are written in place because every launch needs them: copying a struct whose fields were just stored stalls
// store forwarding for longer than all the rest takes.

static bool has_groups(const bsm_problem *p, bsm_role role) {
    if (role == BSM_ROUTING || role == BSM_D_GLOBAL_SCALE) return false;
    if (role == BSM_D_SCALES && !bsm_is_written(p, role)) return false;
    if (role == BSM_D_SCALES || role == BSM_RESIDUAL) role = BSM_D;
    if (p->op == BSM_OP_BMM || p->op == BSM_OP_GROUPED_MASKED) return true;
    if (p->cut == BSM_CUT_K) return role != BSM_A && role != BSM_B;
    const bool along_m = role == BSM_A || role == BSM_A_SCALES;
    return role != BSM_D && along_m == (p->cut == BSM_CUT_N);
}

static void align_for_tma(bsm_matrix_shape *shape, const char *remedy) {
    shape->alignment = TMA_ALIGNMENT;
    shape->stride_unit = 8 * TMA_ALIGNMENT / bsm_type_of(shape->type)->bits;
    shape->remedy = remedy;
}

// A line of bytes for each strip.
static void shape_packed(const bsm_problem *problem, int64_t rows, bsm_matrix_shape *shape) {
    *shape = (bsm_matrix_shape){.rows = bsm_ceil_div(rows, BSM_STRIP_ROWS),
                                .columns = bsm_packing_of(problem).strip,
                                .type = BSM_BYTE,
                                .layout = BSM_PACKED,
                                .is_contiguous = true};
    align_for_tma(shape, NULL);
}

static void shape_elements(const bsm_problem *problem, bsm_side side, int64_t rows, bsm_matrix_shape *shape) {
    const bsm_operand_info x = bsm_operand_of(problem, side);
    if (x.layout == BSM_PACKED) {
        shape_packed(problem, rows, shape);
        return;
    }
    *shape = (bsm_matrix_shape){.rows = rows, .columns = problem->k, .type = x.element, .layout = x.layout};
    if (!problem->unaligned_ab)
        align_for_tma(shape, bsm_is_microscaled(problem->b) || bsm_is_packed(problem) ? NULL : "unaligned_ab");
}

static void shape_scales(const bsm_problem *problem, bsm_side side, int64_t rows, bsm_matrix_shape *shape) {
    const bsm_operand_info x = bsm_operand_of(problem, side);
    const bool tiled = bsm_is_tiled(x.scale_layout);
    const bool are_packed = x.layout == BSM_PACKED && bsm_packs_scales(problem->b);
    *shape = (bsm_matrix_shape){.rows = x.scaled && !are_packed ? bsm_block_count(rows, x.block_rows) : 0,
                                .columns = bsm_block_count(problem->k, x.block_k),
                                .type = x.scale,
                                .layout = x.scale_layout,
                                .is_contiguous = x.block_k == BSM_WHOLE || tiled,
                                .alignment = 4,
                                .stride_unit = tiled           ? 4
                                               : x.microscaled ? bsm_block_count(32, x.block_k)
                                                               : 1};
}

static void shape_output(const bsm_problem *problem, int64_t m, bsm_role role, bsm_matrix_shape *shape) {
    *shape = (bsm_matrix_shape){.rows = m, .columns = bsm_output_columns(problem), .type = bsm_output_type(problem)};
    if (role == BSM_C) {
        shape->columns = problem->n;
        shape->is_contiguous = problem->bias == BSM_BIAS_VECTOR;
        if (problem->bias != BSM_BIAS_MATRIX) shape->rows = shape->is_contiguous;
    } else if (role == BSM_RESIDUAL) {
        shape->rows *= problem->residual;
    } else {
        shape->type = bsm_stored_type(problem);
        if (!problem->unaligned_d) align_for_tma(shape, problem->d_format ? NULL : "unaligned_d");
    }
}

static void shape_converted_scales(const bsm_problem *p, int64_t m, bool is_input, bsm_matrix_shape *shape) {
    const bsm_format_info *format = bsm_format_of(p->b);
    const bsm_layout layout = is_input ? p->a_scales : p->d_scales;
    const bool unused = bsm_is_repacking(p)
                            ? is_input != (p->op == BSM_OP_PACK) || !bsm_packs_scales(p->b)
                            : p->op == (is_input ? BSM_OP_QUANTIZE : BSM_OP_DEQUANTIZE) || !format->scaled;
    const bool tiled = bsm_is_tiled(layout);
    *shape = (bsm_matrix_shape){.rows = unused ? 0 : bsm_block_count(m, bsm_block_rows(p)),
                                .columns = bsm_block_count(p->k, format->block_k),
                                .type = bsm_scale_type(p, p->b),
                                .layout = layout,
                                .is_contiguous = format->block_k == BSM_WHOLE || tiled,
                                .alignment = tiled ? 4 : 0};
}

static void shape_output_scales(const bsm_problem *problem, int64_t m, bsm_role role, bsm_matrix_shape *shape) {
    const bsm_problem quantizer = bsm_output_quantizer(problem);
    if (role == BSM_D_SCALES)
        shape_converted_scales(&quantizer, m, false, shape);
    else
        *shape = (bsm_matrix_shape){.rows = bsm_format_of(problem->d_format)->has_global_scale,
                                    .columns = 1,
                                    .type = BSM_FP32,
                                    .is_optional = true};
}

static void shape_for_gemm(const bsm_problem *p, int64_t m, bsm_role role, bsm_matrix_shape *shape) {
    const bsm_side side = roles[role].side;
    const int64_t rows = side == BSM_SIDE_B ? p->n : m;
    if (role == BSM_A || role == BSM_B)
        shape_elements(p, side, rows, shape);
    else if (role == BSM_A_SCALES || role == BSM_B_SCALES)
        shape_scales(p, side, rows, shape);
    else if (role == BSM_C || role == BSM_D || role == BSM_RESIDUAL)
        shape_output(p, m, role, shape);
    else if (p->d_format && (role == BSM_D_SCALES || role == BSM_D_GLOBAL_SCALE))
        shape_output_scales(p, m, role, shape);
    else if (role == BSM_GLOBAL_SCALE)
        *shape = (bsm_matrix_shape){.rows = bsm_format_of(p->b)->has_global_scale ? p->n : 0,
                                    .columns = 1,
                                    .type = BSM_FP32,
                                    .is_optional = true};
    else if (role == BSM_ROUTING)
        *shape = (bsm_matrix_shape){.rows = bsm_is_grouped(p),
                                    .columns = p->alignment ? m : p->groups,
                                    .type = BSM_INT32,
                                    .is_contiguous = true};
    else
        *shape = (bsm_matrix_shape){0};
}

static void shape_converted_elements(const bsm_problem *p, int64_t m, bool is_input, bsm_matrix_shape *shape) {
    const bool is_wide = is_input == (p->op == BSM_OP_QUANTIZE) && !bsm_is_repacking(p);
    if (p->op == (is_input ? BSM_OP_UNPACK : BSM_OP_PACK)) {
        shape_packed(p, m, shape);
        return;
    }
    *shape = (bsm_matrix_shape){.rows = p->op == BSM_OP_CONVERT_SCALES ? 0 : m,
                                .columns = is_input && p->gate ? 2 * p->k : p->k,
                                .type = is_wide ? bsm_unquantized_type(p) : bsm_format_of(p->b)->element,
                                .layout = is_input ? p->a_layout : p->d_layout};
    if (bsm_type_of(shape->type)->bits == 4) shape->stride_unit = 2;
    const char *remedy = bsm_is_repacking(p) || bsm_is_int4(p->b) ? NULL : is_input ? "unaligned_ab" : "unaligned_d";
    if (!(is_input ? p->unaligned_ab : p->unaligned_d)) align_for_tma(shape, remedy);
}

static void shape_for_norm(const bsm_problem *p, int64_t m, bsm_role role, bsm_matrix_shape *shape) {
    const bool is_weight = role == BSM_NORM_WEIGHT;
    *shape = (bsm_matrix_shape){.rows = is_weight ? 1 : p->residual * m,
                                .columns = p->k,
                                .type = bsm_unquantized_type(p),
                                .is_contiguous = is_weight};
    align_for_tma(shape, NULL);
}

static void shape_for_conversion(const bsm_problem *p, int64_t m, bsm_role role, bsm_matrix_shape *shape) {
    const bool is_used =
        role == BSM_GLOBAL_SCALE && bsm_format_of(p->a)->has_global_scale && p->op != BSM_OP_CONVERT_SCALES;
    const int group = bsm_format_of(p->b)->block_k;
    if (role == BSM_A || role == BSM_D)
        shape_converted_elements(p, m, role == BSM_A, shape);
    else if (role == BSM_A_SCALES || role == BSM_D_SCALES)
        shape_converted_scales(p, m, role == BSM_A_SCALES, shape);
    else if (role == BSM_ZERO_POINTS)
        *shape = (bsm_matrix_shape){.rows = p->zero_points * m,
                                    .columns = bsm_block_count(p->k, group),
                                    .type = BSM_BYTE,
                                    .is_contiguous = group == BSM_WHOLE};
    else if (p->norm && (role == BSM_NORM_WEIGHT || role == BSM_RESIDUAL || role == BSM_NEW_RESIDUAL))
        shape_for_norm(p, m, role, shape);
    else
        *shape = (bsm_matrix_shape){
            .rows = is_used, .columns = 1, .type = BSM_FP32, .is_optional = !bsm_is_written(p, role)};
}

bool bsm_is_written(const bsm_problem *problem, bsm_role role) {
    if (role == BSM_GLOBAL_SCALE) return problem->op == BSM_OP_QUANTIZE && !problem->static_scale;
    if (role == BSM_D_SCALES)
        return !problem->static_scale ||
               bsm_format_of(problem->d_format ? problem->d_format : problem->a)->has_global_scale;
    if (role == BSM_ZERO_POINTS) return problem->op == BSM_OP_QUANTIZE || problem->op == BSM_OP_UNPACK;
    return role == BSM_D || role == BSM_NEW_RESIDUAL;
}

static void shape_matrix(const bsm_problem *problem, int64_t m, bsm_role role, bsm_matrix_shape *shape) {
    if (bsm_is_conversion(problem))
        shape_for_conversion(problem, m, role, shape);
    else
        shape_for_gemm(problem, problem->capacity ? problem->capacity : m, role, shape);
    shape->name = roles[role].name;
    shape->groups = problem->groups > 1 && has_groups(problem, role) ? problem->groups : 1;
    if (!shape->alignment) shape->alignment = (int)bsm_bytes_of(shape->type, 1);
    if (!shape->stride_unit) shape->stride_unit = 1;
}

bsm_matrix_shape bsm_shape_of(const bsm_problem *problem, int64_t m, bsm_role role) {
    bsm_matrix_shape shape;
    shape_matrix(problem, m, role, &shape);
    return shape;
}

bsm_lines bsm_lines_of(const bsm_matrix_shape *shape) {
    if (shape->layout == BSM_COLUMN_MAJOR) return (bsm_lines){shape->columns, shape->rows};
    const bsm_layout_info *layout = bsm_layout_of(shape->layout);
    if (layout->tile_rows == 1) return (bsm_lines){shape->rows, shape->columns};
    return (bsm_lines){bsm_ceil_div(shape->rows, layout->tile_rows),
                       layout->tile_rows * bsm_round_up(shape->columns, layout->tile_columns)};
}

// ---- The caller's matrices

bsm_matrix bsm_matrix_of(const bsm_operands *operands, bsm_role role) {
    if (role == BSM_ROUTING) return (bsm_matrix){.data = operands->routing};
    return *(const bsm_matrix *)((const char *)operands + roles[role].offset);
}

void bsm_set_matrix(bsm_operands *operands, bsm_role role, bsm_matrix matrix) {
    if (role == BSM_ROUTING)
        operands->routing = matrix.data;
    else
        *(bsm_matrix *)((char *)operands + roles[role].offset) = matrix;
}

static int64_t stride_of(const bsm_matrix_shape *shape, const bsm_matrix *matrix) {
    const bsm_lines lines = bsm_lines_of(shape);
    return lines.count <= 1 ? 0 : shape->is_contiguous ? lines.length : matrix->stride;
}

static bsm_view view_of(const bsm_matrix_shape *shape, const bsm_matrix *matrix) {
    const int64_t stride = stride_of(shape, matrix);
    return (bsm_view){.data = shape->rows ? (void *)matrix->data : NULL,
                      .group_stride = shape->groups > 1 ? matrix->group_stride : 0,
                      .row_stride = shape->layout == BSM_COLUMN_MAJOR ? 1 : stride,
                      .column_stride = shape->layout == BSM_COLUMN_MAJOR ? stride : 1};
}

static bsm_status misaligned(const bsm_matrix_shape *shape, const char *field, uint64_t excess, const char *units,
                             int multiple) {
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s.%s is %" PRIu64 " %s past a multiple of %d%s%s", shape->name, field, excess,
                    units, multiple, shape->remedy ? "; align it, or prepare the problem with " : "",
                    shape->remedy ? shape->remedy : "");
}

static bsm_status check_stride(const bsm_matrix_shape *shape, const char *field, int64_t stride, int64_t least,
                               int64_t count) {
    if (stride < least)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s.%s is %" PRId64 "; it must be at least %" PRId64, shape->name, field,
                        stride, least);
    if ((double)stride * bsm_type_of(shape->type)->bits * (double)(count - 1) >= 8 * (double)SPAN_MAX_BYTES)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s.%s is %" PRId64 ", which spreads %s over 2^40 bytes or more",
                        shape->name, field, stride, shape->name);
    const int64_t excess = stride & (shape->stride_unit - 1);
    return excess ? misaligned(shape, field, (uint64_t)excess, "elements", shape->stride_unit) : BSM_OK;
}

// Outputs of a batch may follow each other or be interleaved row by row, but never overlap.
static int64_t least_distance_of_outputs(const bsm_matrix_shape *d, const bsm_matrix *matrix) {
    const int64_t stride = stride_of(d, matrix);
    const bsm_lines lines = bsm_lines_of(d);
    const bool interleaved = stride > 0 && matrix->group_stride <= (stride - lines.length) / (d->groups - 1);
    return lines.length + (interleaved ? 0 : (lines.count - 1) * stride);
}

// A batch may repeat any input. Experts may share only a whole tensor's scale, or a forgotten stride would give them
// all the first one's weights.
static int64_t least_group_stride(const bsm_problem *problem, const bsm_matrix_shape *shape, const bsm_matrix *matrix,
                                  bsm_role role) {
    if (bsm_is_written(problem, role)) return least_distance_of_outputs(shape, matrix);
    const bool is_scale = role == BSM_A_SCALES || role == BSM_B_SCALES;
    const bool is_for_tensor =
        is_scale ? bsm_operand_of(problem, roles[role].side).scaling == BSM_PER_TENSOR : role == BSM_GLOBAL_SCALE;
    return bsm_is_grouped(problem) && !is_for_tensor;
}

// Rejects a buffer that the problem does not use. Ignoring it would silently drop the caller's bias or scale.
static bsm_status refuse_unused(const bsm_problem *problem, bsm_role role) {
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is set, but %s has no use for it", roles[role].name,
                    bsm_problem_key(problem).text);
}

static bsm_status check_matrix(const bsm_problem *problem, const bsm_matrix_shape *shape, const bsm_matrix *matrix,
                               bsm_role role) {
    if (shape->rows == 0) return matrix->data ? refuse_unused(problem, role) : BSM_OK;
    if (shape->columns == 0) return BSM_OK;
    if (!matrix->data)
        return shape->is_optional ? BSM_OK : BSM_FAIL(BSM_ERROR_ARGUMENT, "%s.data is NULL", shape->name);
    const uintptr_t excess = (uintptr_t)matrix->data & (uintptr_t)(shape->alignment - 1);
    if (excess) return misaligned(shape, "data", excess, "bytes", shape->alignment);
    const bsm_lines lines = bsm_lines_of(shape);
    if (lines.count > 1 && !shape->is_contiguous)
        BSM_TRY(check_stride(shape, "stride", matrix->stride, shape->is_optional ? 0 : lines.length, lines.count));
    const bool is_vector = shape->is_contiguous && !bsm_is_tiled(shape->layout) && shape->layout != BSM_PACKED;
    if (lines.count > 1 && is_vector && (uint64_t)matrix->stride > 1)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s.stride is %" PRId64 ", but a vector of scales must be contiguous",
                        shape->name, matrix->stride);
    if (shape->groups == 1) return BSM_OK;
    const int64_t least = least_group_stride(problem, shape, matrix, role);
    return check_stride(shape, "group_stride", matrix->group_stride, least, shape->groups);
}

static bool is_neutral(float factor) { return factor == 0 || factor == 1; }

static bsm_status check_clamp(const bsm_problem *problem, const bsm_operands *operands, bsm_clamp *clamp) {
    const double limit = operands->gate_limit, alpha = operands->gate_alpha, beta = operands->gate_beta;
    *clamp = (bsm_clamp){(float)limit, alpha == 0 ? 1 : (float)alpha, (float)beta};
    if (!problem->clamp && (limit != 0 || alpha != 0 || beta != 0))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "gate_limit, gate_alpha and gate_beta are for a problem with clamp");
    if (!problem->clamp || (clamp->limit > 0 && isnormal(clamp->alpha) && alpha >= 0 && isfinite(clamp->beta)))
        return BSM_OK;
    return BSM_FAIL(BSM_ERROR_ARGUMENT,
                    "gate_limit, gate_alpha and gate_beta are %g, %g and %g; the first two must be positive, and the "
                    "last two finite",
                    limit, clamp->alpha, beta);
}

bsm_status bsm_check_operands(const bsm_problem *problem, const bsm_operands *operands, bsm_checked_operands *checked) {
    if ((problem->a_layout == BSM_SHUFFLED || problem->d_layout == BSM_SHUFFLED) && operands->m % 32)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "m is %" PRId64 "; shuffled rows come in multiples of 32", operands->m);
    const bool is_addmm = problem->op == BSM_OP_ADDMM;
    if (!is_addmm && !(is_neutral(operands->alpha) && is_neutral(operands->beta)))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "alpha and beta are for addmm; any other op needs them at 0 or 1");
    if (problem->norm ? !(operands->epsilon >= FLT_MIN && operands->epsilon <= FLT_MAX) : operands->epsilon != 0)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "epsilon is %g; it must be positive in fp32 with a norm, and 0 without one",
                        operands->epsilon);
    BSM_TRY(check_clamp(problem, operands, &checked->clamp));
    checked->given = operands;
    checked->alpha = is_addmm && problem->k > 0 ? operands->alpha : 1; // an empty sum times infinity is still zero
    checked->beta = is_addmm ? operands->beta : 1;
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++) {
        const bsm_matrix matrix = bsm_matrix_of(operands, role);
        bsm_matrix_shape *shape = &checked->shapes[role];
        shape_matrix(problem, operands->m, role, shape);
        if (role != BSM_C || checked->beta != 0) BSM_TRY(check_matrix(problem, shape, &matrix, role));
        checked->views[role] = view_of(shape, &matrix);
    }
    return BSM_OK;
}

bsm_epilogue_args bsm_epilogue_args_of(const bsm_problem *problem, const bsm_checked_operands *operands) {
    const bsm_view *views = operands->views;
    return (bsm_epilogue_args){
        .residual = views[problem->residual ? BSM_RESIDUAL : BSM_C],
        .d_scales = views[BSM_D_SCALES],
        .d_tensor_scale = views[bsm_is_written(problem, BSM_D_SCALES) ? BSM_D_GLOBAL_SCALE : BSM_D_SCALES].data,
        .residual_factor = problem->residual ? 1 : operands->beta,
        .clamp = operands->clamp};
}

bsm_view bsm_epilogue_scales(const bsm_problem *problem, const bsm_checked_operands *operands, bsm_side side) {
    if (bsm_epilogue_scaling(problem, side) == BSM_UNSCALED) return (bsm_view){0};
    if (side == BSM_SIDE_A) return operands->views[BSM_A_SCALES];
    return operands->views[bsm_format_of(problem->b)->has_global_scale ? BSM_GLOBAL_SCALE : BSM_B_SCALES];
}
