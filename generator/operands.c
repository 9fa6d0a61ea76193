#include "operands.h"

#include <inttypes.h>

enum { TMA_ALIGNMENT = 16 };
static const int64_t SPAN_MAX_BYTES = (int64_t)1 << 40; // TMA's limit on a stride

static bsm_matrix_shape operand_shape(const bsm_problem *problem, int64_t m, bsm_role role) {
    const bsm_side side = role == BSM_A || role == BSM_A_SCALES ? BSM_SIDE_A : BSM_SIDE_B;
    const bsm_operand_info x = bsm_operand_of(problem, side);
    const int64_t rows = side == BSM_SIDE_A ? m : x.rows;
    if (role == BSM_A || role == BSM_B)
        return (bsm_matrix_shape){.name = x.name,
                                  .rows = rows,
                                  .columns = problem->k,
                                  .type = x.element,
                                  .layout = x.layout,
                                  .remedy = problem->unaligned_ab ? NULL : "unaligned_ab"};
    return (bsm_matrix_shape){.name = side == BSM_SIDE_A ? "a_scales" : "b_scales",
                              .rows = x.scaled ? bsm_block_count(rows, x.block_rows) : 0,
                              .columns = bsm_block_count(problem->k, x.block_k),
                              .type = BSM_FP32,
                              .layout = x.scale_layout,
                              .is_vector = x.block_k == BSM_WHOLE};
}

static bsm_matrix_shape output_shape(const bsm_problem *problem, int64_t m, bsm_role role) {
    bsm_matrix_shape shape = {.name = "d", .rows = m, .columns = problem->n, .type = bsm_output_type(problem)};
    if (role == BSM_C) {
        shape.name = "c";
        shape.is_vector = problem->bias == BSM_BIAS_VECTOR;
        if (problem->bias != BSM_BIAS_MATRIX) shape.rows = shape.is_vector;
    } else if (!problem->unaligned_d) {
        shape.remedy = "unaligned_d";
    }
    return shape;
}

bsm_matrix_shape bsm_shape_of(const bsm_problem *problem, int64_t m, bsm_role role) {
    bsm_matrix_shape shape = role < BSM_C ? operand_shape(problem, m, role) : output_shape(problem, m, role);
    shape.alignment = shape.remedy ? TMA_ALIGNMENT : bsm_type_of(shape.type)->bytes;
    return shape;
}

const bsm_matrix *bsm_matrix_of(const bsm_operands *operands, bsm_role role) {
    const bsm_matrix *const matrices[] = {&operands->a,        &operands->b, &operands->a_scales,
                                          &operands->b_scales, &operands->c, &operands->d};
    return matrices[role];
}

// A matrix is `lines` runs of `length` contiguous elements.
static int64_t lines_of(const bsm_matrix_shape *s) { return s->layout == BSM_ROW_MAJOR ? s->rows : s->columns; }
static int64_t length_of(const bsm_matrix_shape *s) { return s->layout == BSM_ROW_MAJOR ? s->columns : s->rows; }

static int64_t stride_of(const bsm_matrix_shape *shape, const bsm_matrix *matrix) {
    return lines_of(shape) <= 1 ? 0 : shape->is_vector ? 1 : matrix->stride;
}

bsm_view bsm_view_of(const bsm_problem *problem, const bsm_operands *operands, bsm_role role) {
    const bsm_matrix_shape shape = bsm_shape_of(problem, operands->m, role);
    const bsm_matrix *matrix = bsm_matrix_of(operands, role);
    const int64_t stride = stride_of(&shape, matrix);
    return (bsm_view){.data = shape.rows ? (void *)matrix->data : NULL,
                      .group_stride = problem->groups > 1 ? matrix->group_stride : 0,
                      .row_stride = shape.layout == BSM_ROW_MAJOR ? stride : 1,
                      .column_stride = shape.layout == BSM_ROW_MAJOR ? 1 : stride};
}

static bsm_status misaligned(const bsm_matrix_shape *shape, const char *field, uint64_t bytes) {
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s.%s is %" PRIu64 " bytes past a multiple of %d%s%s", shape->name, field,
                    bytes % (uint64_t)shape->alignment, shape->alignment,
                    shape->remedy ? "; align it, or prepare the problem with " : "",
                    shape->remedy ? shape->remedy : "");
}

static bsm_status check_stride(const bsm_matrix_shape *shape, const char *field, int64_t stride, int64_t least,
                               int64_t count) {
    const int bytes = bsm_type_of(shape->type)->bytes;
    if (stride < least)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s.%s is %" PRId64 "; it must be at least %" PRId64, shape->name, field,
                        stride, least);
    if ((double)stride * bytes * (double)(count - 1) >= (double)SPAN_MAX_BYTES)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s.%s is %" PRId64 ", which spreads %s over 2^40 bytes or more",
                        shape->name, field, stride, shape->name);
    if (stride * bytes & (shape->alignment - 1)) return misaligned(shape, field, (uint64_t)(stride * bytes));
    return BSM_OK;
}

// Outputs of a batch may follow each other or be interleaved row by row, but never overlap.
static int64_t least_group_stride(const bsm_matrix_shape *d, const bsm_matrix *matrix, int64_t groups) {
    const int64_t stride = stride_of(d, matrix);
    const bool interleaved = stride > 0 && matrix->group_stride <= (stride - d->columns) / (groups - 1);
    return d->columns + (interleaved ? 0 : (d->rows - 1) * stride);
}

static bsm_status check_matrix(const bsm_problem *problem, const bsm_operands *operands, bsm_role role) {
    const bsm_matrix_shape shape = bsm_shape_of(problem, operands->m, role);
    const bsm_matrix *matrix = bsm_matrix_of(operands, role);
    if (shape.rows == 0 || shape.columns == 0) return BSM_OK;
    if (!matrix->data) return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s.data is NULL", shape.name);
    if ((uintptr_t)matrix->data & (uintptr_t)(shape.alignment - 1))
        return misaligned(&shape, "data", (uintptr_t)matrix->data);
    if (lines_of(&shape) > 1 && !shape.is_vector)
        BSM_TRY(check_stride(&shape, "stride", matrix->stride, length_of(&shape), lines_of(&shape)));
    if (problem->groups == 1) return BSM_OK;
    const int64_t least = role == BSM_D ? least_group_stride(&shape, matrix, problem->groups) : 0;
    return check_stride(&shape, "group_stride", matrix->group_stride, least, problem->groups);
}

bsm_status bsm_check_operands(const bsm_problem *problem, const bsm_operands *operands) {
    const bool ignores_c = problem->op == BSM_OP_ADDMM && operands->beta == 0;
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++)
        if (role != BSM_C || !ignores_c) BSM_TRY(check_matrix(problem, operands, role));
    return BSM_OK;
}
