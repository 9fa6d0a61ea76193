// The matrices of a launch: their shapes, and the checks that stand between a caller and a kernel.
#ifndef BSM_OPERANDS_H
#define BSM_OPERANDS_H

#include "launch_args.h"
#include "problem.h"

typedef enum { BSM_A, BSM_B, BSM_A_SCALES, BSM_B_SCALES, BSM_C, BSM_D, BSM_ROLE_COUNT } bsm_role;

// What a problem asks of one matrix. One that it does not use has no rows.
typedef struct {
    const char *name;
    int64_t rows, columns;
    bsm_type type;
    bsm_layout layout;
    bool is_vector;     // contiguous, so its stride is not read
    int alignment;      // in bytes, of the address and the strides
    const char *remedy; // the problem's flag that lifts the alignment, or NULL
} bsm_matrix_shape;

bsm_matrix_shape bsm_shape_of(const bsm_problem *problem, int64_t m, bsm_role role);

const bsm_matrix *bsm_matrix_of(const bsm_operands *operands, bsm_role role);

// The matrix as kernels see it. A stride that the caller need not set is 0.
bsm_view bsm_view_of(const bsm_problem *problem, const bsm_operands *operands, bsm_role role);

// For a problem that is not empty.
bsm_status bsm_check_operands(const bsm_problem *problem, const bsm_operands *operands);

#endif
