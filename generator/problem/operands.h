// The matrices of a launch: their shapes, and the checks that stand between a caller and a kernel.
#ifndef BSM_OPERANDS_H
#define BSM_OPERANDS_H

#include "args.h"
#include "problem/problem.h"

typedef enum {
    BSM_A,
    BSM_B,
    BSM_A_SCALES,
    BSM_B_SCALES,
    BSM_GLOBAL_SCALE,
    BSM_ROUTING,
    BSM_C,
    BSM_D,
    BSM_D_SCALES,
    BSM_NORM_WEIGHT,
    BSM_RESIDUAL,
    BSM_NEW_RESIDUAL,
    BSM_ZERO_POINTS,
    BSM_D_GLOBAL_SCALE,
    BSM_ROLE_COUNT
} bsm_role;

// What a problem asks of one matrix. One that it does not use has no rows.
typedef struct {
    const char *name;
    int64_t groups, rows, columns;
    bsm_type type;
    bsm_layout layout;
    bool is_contiguous; // a vector, or tiled, so it needs no stride
    bool is_optional;   // and then its stride may be 0
    int alignment;      // of its address, in bytes
    int stride_unit;    // its strides are multiples of this many elements
    const char *remedy; // the problem's flag that lifts both, or NULL
} bsm_matrix_shape;

bsm_matrix_shape bsm_shape_of(const bsm_problem *problem, int64_t m, bsm_role role);
bool bsm_is_written(const bsm_problem *problem, bsm_role role); // if it is used at all

// In memory, a matrix is `count` lines of `length` contiguous elements. A tiled one has a line for each row of tiles.
typedef struct {
    int64_t count, length;
} bsm_lines;

bsm_lines bsm_lines_of(const bsm_matrix_shape *shape);

bsm_matrix bsm_matrix_of(const bsm_operands *operands, bsm_role role);
void bsm_set_matrix(bsm_operands *operands, bsm_role role, bsm_matrix matrix);

// What a plan is made from.
typedef struct {
    const bsm_operands *given;
    float alpha, beta; // 1 except in addmm
    bsm_clamp clamp;
    bsm_matrix_shape shapes[BSM_ROLE_COUNT];
    bsm_view views[BSM_ROLE_COUNT]; // as kernels see them: a stride that the caller need not set is 0
} bsm_checked_operands;

// The scales that bsm_epilogue_scaling() speaks of. Where they have no data, they are 1.
bsm_view bsm_epilogue_scales(const bsm_problem *problem, const bsm_checked_operands *operands, bsm_side side);

// What every GEMM's epilogue takes from the operands, beside those scales.
bsm_epilogue_args bsm_epilogue_args_of(const bsm_problem *problem, const bsm_checked_operands *operands);

// For a problem that is not empty.
bsm_status bsm_check_operands(const bsm_problem *problem, const bsm_operands *operands, bsm_checked_operands *checked);

#endif
