#include "problem/operands.h"

#include "base/numbers.h"
#include "problem/experts.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

static const int64_t SPAN_MAX_BYTES = (int64_t)1 << 40; // TMA's limit on a stride

#define ROLE(field)                                                                                                    \
    { #field, offsetof(bsm_operands, field) }
static const struct {
    const char *name;
    size_t offset;
} roles[BSM_ROLE_COUNT] = {
    [BSM_A] = ROLE(a),
    [BSM_B] = ROLE(b),
    [BSM_A_SCALES] = ROLE(a_scales),
    [BSM_B_SCALES] = ROLE(b_scales),
    [BSM_GLOBAL_SCALE] = ROLE(global_scale),
    [BSM_ROUTING] = ROLE(routing),
    [BSM_C] = ROLE(c),
    [BSM_D] = ROLE(d),
    [BSM_D_SCALES] = ROLE(d_scales),
    [BSM_NORM_WEIGHT] = ROLE(norm_weight),
    [BSM_RESIDUAL] = ROLE(residual),
    [BSM_NEW_RESIDUAL] = ROLE(new_residual),
    [BSM_ZERO_POINTS] = ROLE(zero_points),
    [BSM_D_GLOBAL_SCALE] = ROLE(d_global_scale),
    [BSM_DOWN] = ROLE(down),
    [BSM_DOWN_SCALES] = ROLE(down_scales),
    [BSM_DOWN_GLOBAL_SCALE] = ROLE(down_global_scale),
    [BSM_DOWN_BIAS] = ROLE(down_bias),
    [BSM_INPUT_SCALE] = ROLE(input_scale),
    [BSM_DOWN_INPUT_SCALE] = ROLE(down_input_scale),
    [BSM_EXPERT_IDS] = ROLE(expert_ids),
    [BSM_EXPERT_WEIGHTS] = ROLE(expert_weights),
    [BSM_EXPERT_MAP] = ROLE(expert_map),
    [BSM_POSITIONS] = ROLE(positions),
    [BSM_ROW_TOKENS] = ROLE(row_tokens),
};

const char *bsm_role_name(bsm_role role) { return roles[role].name; }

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
        is_scale ? bsm_format_of(role == BSM_A_SCALES ? problem->a : problem->b)->scaling == BSM_PER_TENSOR
                 : role == BSM_GLOBAL_SCALE;
    return bsm_is_grouped(problem) && !is_for_tensor;
}

// Rejects a buffer that the problem does not use. Ignoring it would silently drop the caller's bias or scale.
static bsm_status refuse_unused(const bsm_problem *problem, const char *name) {
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is set, but %s has no use for it", name, bsm_problem_key(problem).text);
}

static bsm_status check_matrix(const bsm_problem *problem, const bsm_matrix_shape *shape, const bsm_matrix *matrix,
                               bsm_role role) {
    if (shape->rows == 0) return matrix->data ? refuse_unused(problem, shape->name) : BSM_OK;
    if (shape->columns == 0) return BSM_OK;
    if (!matrix->data)
        return shape->is_optional ? BSM_OK : BSM_FAIL(BSM_ERROR_ARGUMENT, "%s.data is NULL", shape->name);
    const uintptr_t excess = (uintptr_t)matrix->data & (uintptr_t)(shape->alignment - 1);
    if (excess) return misaligned(shape, "data", excess, "bytes", shape->alignment);
    const bsm_lines lines = bsm_lines_of(shape);
    if (lines.count > 1 && !shape->is_contiguous)
        BSM_TRY(check_stride(shape, "stride", matrix->stride, shape->is_optional ? 0 : lines.length, lines.count));
    if (problem->gather && role == BSM_A && lines.count > 1 && matrix->stride > BSM_DIMENSION_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "a.stride is %" PRId64 "; gathered rows may lie 2^30 apart",
                        matrix->stride);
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

bsm_status bsm_check_scalars(const bsm_problem *problem, const bsm_operands *operands, bsm_checked_operands *checked) {
    if ((problem->a_layout == BSM_SHUFFLED || problem->d_layout == BSM_SHUFFLED) && operands->m % 32)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "m is %" PRId64 "; shuffled rows come in multiples of 32", operands->m);
    const bool is_addmm = problem->op == BSM_OP_ADDMM;
    if (!is_addmm && !(is_neutral(operands->alpha) && is_neutral(operands->beta)))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "alpha and beta are for addmm; any other op needs them at 0 or 1");
    if (problem->norm ? !(operands->epsilon >= FLT_MIN && operands->epsilon <= FLT_MAX) : operands->epsilon != 0)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "epsilon is %g; it must be positive in fp32 with a norm, and 0 without one",
                        operands->epsilon);
    BSM_TRY(check_clamp(problem, operands, &checked->clamp));
    checked->routed_scale = operands->routed_scale == 0 ? 1 : (float)operands->routed_scale;
    if (bsm_has_expert_weights(problem) ? !isnormal(checked->routed_scale) : checked->routed_scale != 1)
        return BSM_FAIL(BSM_ERROR_ARGUMENT,
                        "routed_scale is %g; it must be finite in fp32, and is only for experts' weights",
                        operands->routed_scale);
    checked->given = operands;
    checked->alpha = is_addmm && problem->k > 0 ? operands->alpha : 1; // an empty sum times infinity is still zero
    checked->beta = is_addmm ? operands->beta : 1;
    return BSM_OK;
}

bsm_status bsm_check_matrix(const bsm_problem *problem, bsm_role role_in_part, bsm_role role,
                            bsm_checked_operands *checked) {
    const bsm_matrix matrix = bsm_matrix_of(checked->given, role);
    const bsm_matrix_shape *shape = &checked->shapes[role];
    checked->views[role] = view_of(shape, &matrix);
    return role == BSM_C && checked->beta == 0 ? BSM_OK : check_matrix(problem, shape, &matrix, role_in_part);
}

bsm_role_set bsm_roles_of(const bsm_problem *problem) {
    _Static_assert(BSM_ROLE_COUNT <= 8 * sizeof(bsm_role_set), "widen bsm_role_set");
    bsm_role_set used = 0;
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++)
        if (bsm_shape_of(problem, 1, role).rows > 0) used |= 1U << role;
    return used;
}

bsm_status bsm_check_operands(const bsm_problem *problem, bsm_role_set used, const bsm_operands *operands,
                              bsm_checked_operands *checked) {
    BSM_TRY(bsm_check_scalars(problem, operands, checked));
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++) {
        if (!(used >> role & 1) && !bsm_matrix_of(operands, role).data) {
            checked->views[role] = (bsm_view){0};
            continue;
        }
        bsm_write_shape(problem, operands->m, role, &checked->shapes[role]);
        BSM_TRY(bsm_check_matrix(problem, role, role, checked));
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
