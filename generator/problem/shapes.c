// What each problem asks of each matrix.
//
// Shapes are written in place because every launch needs them: copying a struct whose fields were just stored stalls
// store forwarding for longer than all the rest takes.
#include "problem/operands.h"

#include "base/numbers.h"
#include "problem/conversion.h"
#include "problem/epilogue.h"
#include "problem/packing.h"

enum { TMA_ALIGNMENT = 16 };

static bool says_which_experts(bsm_role role) {
    return role == BSM_EXPERT_IDS || role == BSM_EXPERT_WEIGHTS || role == BSM_EXPERT_MAP || role == BSM_POSITIONS ||
           role == BSM_ROW_TOKENS;
}

static bool has_groups(const bsm_problem *p, bsm_role role) {
    if (bsm_is_conversion(p) || role == BSM_ROUTING || role == BSM_D_GLOBAL_SCALE || says_which_experts(role))
        return false;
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
    const bsm_side side = role == BSM_A || role == BSM_A_SCALES ? BSM_SIDE_A : BSM_SIDE_B;
    const int64_t rows = side == BSM_SIDE_B ? p->n : p->gather ? bsm_ceil_div(m, p->gather) : m;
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
    else if (role == BSM_ROW_TOKENS && p->gather)
        *shape = (bsm_matrix_shape){.rows = 1, .columns = m, .type = BSM_INT32, .is_contiguous = true};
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

static void shape_choices(const bsm_problem *p, int64_t m, bsm_role role, bsm_matrix_shape *shape) {
    const bool sorts = bsm_sorts(p), combines = p->op == BSM_OP_COMBINE;
    *shape = (bsm_matrix_shape){.type = BSM_INT32, .is_contiguous = true};
    if (role == BSM_EXPERT_IDS && !combines)
        *shape = (bsm_matrix_shape){.rows = m, .columns = p->top_k, .type = p->wide_ids ? BSM_INT64 : BSM_INT32};
    if (role == BSM_EXPERT_WEIGHTS && (p->weigh_input ? sorts : combines || p->op == BSM_OP_EXPERT_DOWN))
        *shape = (bsm_matrix_shape){.rows = m, .columns = p->top_k, .type = BSM_FP32};
    if (role == BSM_POSITIONS && (sorts || combines))
        *shape = (bsm_matrix_shape){.rows = m, .columns = bsm_choices_per_token(p), .type = BSM_INT32};
    if (role == BSM_EXPERT_MAP && p->experts) shape->rows = 1, shape->columns = p->experts;
    if (role == BSM_ROUTING && sorts) shape->rows = 1, shape->columns = p->groups;
    if (role == BSM_ROW_TOKENS && p->op == BSM_OP_SORT) shape->rows = 1, shape->columns = m * bsm_choices_per_token(p);
}

static void shape_for_unsorted(const bsm_problem *p, int64_t tokens, bsm_role role, bsm_matrix_shape *shape) {
    const bool has_row_for_each_choice = (role == BSM_A || role == BSM_A_SCALES) == (p->op == BSM_OP_EXPERT_DOWN);
    if (says_which_experts(role))
        shape_choices(p, tokens, role, shape);
    else
        shape_for_gemm(p, has_row_for_each_choice ? tokens * bsm_choices_per_token(p) : tokens, role, shape);
}

static void shape_for_route(const bsm_problem *p, int64_t m, bsm_role role, bsm_matrix_shape *shape) {
    if (role == BSM_A)
        *shape = (bsm_matrix_shape){.rows = m, .columns = p->k, .type = bsm_unquantized_type(p)};
    else if (role == BSM_C)
        *shape = (bsm_matrix_shape){
            .rows = p->bias == BSM_BIAS_VECTOR, .columns = p->k, .type = BSM_FP32, .is_contiguous = true};
    else if (role == BSM_D)
        *shape = (bsm_matrix_shape){.rows = m, .columns = p->top_k, .type = BSM_FP32};
    else
        shape_choices(p, m, role, shape);
}

static void shape_for_combine(const bsm_problem *p, int64_t m, bsm_role role, bsm_matrix_shape *shape) {
    if (role != BSM_A && role != BSM_D) {
        shape_choices(p, m, role, shape);
        return;
    }
    const int64_t rows = role == BSM_A || p->uncombined ? m * bsm_choices_per_token(p) : m;
    *shape = (bsm_matrix_shape){.rows = rows, .columns = p->k, .type = bsm_output_type(p)};
    align_for_tma(shape, NULL);
}

static void shape_for_conversion(const bsm_problem *p, int64_t m, bsm_role role, bsm_matrix_shape *shape) {
    if (p->top_k && (role == BSM_D || role == BSM_D_SCALES)) m *= bsm_choices_per_token(p);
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
    else if (p->top_k && role != BSM_GLOBAL_SCALE)
        shape_choices(p, m, role, shape);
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
    if (role == BSM_ROUTING || role == BSM_POSITIONS || role == BSM_ROW_TOKENS) return bsm_sorts(problem);
    if (role == BSM_EXPERT_IDS) return problem->op == BSM_OP_ROUTE;
    return role == BSM_D || role == BSM_NEW_RESIDUAL;
}

void bsm_write_shape(const bsm_problem *problem, int64_t m, bsm_role role, bsm_matrix_shape *shape) {
    if (problem->op == BSM_OP_ROUTE)
        shape_for_route(problem, m, role, shape);
    else if (problem->op == BSM_OP_COMBINE)
        shape_for_combine(problem, m, role, shape);
    else if (problem->op == BSM_OP_SORT)
        shape_choices(problem, m, role, shape);
    else if (bsm_is_conversion(problem))
        shape_for_conversion(problem, m, role, shape);
    else if (bsm_reads_ids(problem))
        shape_for_unsorted(problem, m, role, shape);
    else
        shape_for_gemm(problem, problem->capacity ? problem->capacity : m, role, shape);
    shape->name = bsm_role_name(role);
    shape->groups = problem->groups > 1 && has_groups(problem, role) ? problem->groups : 1;
    if (!shape->alignment) shape->alignment = (int)bsm_bytes_of(shape->type, 1);
    if (!shape->stride_unit) shape->stride_unit = 1;
}

bsm_matrix_shape bsm_shape_of(const bsm_problem *problem, int64_t m, bsm_role role) {
    bsm_matrix_shape shape;
    bsm_write_shape(problem, m, role, &shape);
    return shape;
}

bsm_lines bsm_lines_of(const bsm_matrix_shape *shape) {
    if (shape->layout == BSM_COLUMN_MAJOR) return (bsm_lines){shape->columns, shape->rows};
    const bsm_layout_info *layout = bsm_layout_of(shape->layout);
    if (layout->tile_rows == 1) return (bsm_lines){shape->rows, shape->columns};
    return (bsm_lines){bsm_ceil_div(shape->rows, layout->tile_rows),
                       layout->tile_rows * bsm_round_up(shape->columns, layout->tile_columns)};
}
