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
    BSM_DOWN,
    BSM_DOWN_SCALES,
    BSM_DOWN_GLOBAL_SCALE,
    BSM_DOWN_BIAS,
    BSM_INPUT_SCALE,
    BSM_DOWN_INPUT_SCALE,
    BSM_EXPERT_IDS,
    BSM_EXPERT_WEIGHTS,
    BSM_EXPERT_MAP,
    BSM_POSITIONS,
    BSM_ROW_TOKENS,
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

const char *bsm_role_name(bsm_role role);

// For any problem but a layer. The second spares the launch path a copy.
bsm_matrix_shape bsm_shape_of(const bsm_problem *problem, int64_t m, bsm_role role);
void bsm_write_shape(const bsm_problem *problem, int64_t m, bsm_role role, bsm_matrix_shape *shape);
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
    float routed_scale;
    bsm_clamp clamp;
    bsm_matrix_shape shapes[BSM_ROLE_COUNT];
    bsm_view views[BSM_ROLE_COUNT]; // as kernels see them: a stride that the caller need not set is 0
} bsm_checked_operands;

// The scales that bsm_epilogue_scaling() speaks of. Where they have no data, they are 1.
bsm_view bsm_epilogue_scales(const bsm_problem *problem, const bsm_checked_operands *operands, bsm_side side);

// What every GEMM's epilogue takes from the operands, beside those scales.
bsm_epilogue_args bsm_epilogue_args_of(const bsm_problem *problem, const bsm_checked_operands *operands);

// The two halves of bsm_check_operands(), for a layer. There a matrix has one role in the layer, and another in the
// part whose problem is given. Its shape must be in `checked`, and its view is left there.
bsm_status bsm_check_scalars(const bsm_problem *problem, const bsm_operands *operands, bsm_checked_operands *checked);
bsm_status bsm_check_matrix(const bsm_problem *problem, bsm_role role_in_part, bsm_role role,
                            bsm_checked_operands *checked);

// A bit for each matrix that the problem uses, whatever its M. Most roles are unused, and a launch saves time on them.
typedef uint32_t bsm_role_set;
bsm_role_set bsm_roles_of(const bsm_problem *problem);

// For a problem that is not empty. An unused matrix gets an empty view, and no shape.
bsm_status bsm_check_operands(const bsm_problem *problem, bsm_role_set used, const bsm_operands *operands,
                              bsm_checked_operands *checked);

#endif
