// The arguments of the harness's kernels. The host's C and the kernels' C++ both include this.
#ifndef BSM_HARNESS_ARGS_H
#define BSM_HARNESS_ARGS_H

enum {
    BSM_HARNESS_THREADS = 256,
    BSM_REFERENCE_TILE = 64,
    BSM_REFERENCE_DEPTH = 16,
    BSM_REFERENCE_SHARED_BYTES = 2 * BSM_REFERENCE_DEPTH * (BSM_REFERENCE_TILE + 1) * (8 + 4),
    BSM_POISON = 0xFF, // as any of our types, a NaN
};

// A batch of matrices of any type and layout. Strides count elements.
typedef struct {
    void *data;
    long long groups, rows, columns;
    long long group_stride, row_stride, column_stride;
    int type;
} bsm_array;

typedef struct {
    bsm_array array;
    unsigned long long seed;
    float mean, deviation;
    int is_scale; // spread over a factor of four round `mean`, in place of normally
} bsm_fill_args;

typedef struct {
    bsm_array values, scales; // no scales if their data is null
    long long block_rows, block_k;
} bsm_reference_operand;

// For each output, the float64 result and how far off a right kernel may be before it rounds.
typedef struct {
    float value, slack;
} bsm_expected;

typedef struct {
    bsm_reference_operand operands[2];
    bsm_array c; // unused if its data is null
    bsm_expected *expected;
    long long first_row; // rows before this one are left out
    float alpha, beta;
    float slack_per_norm;  // times the root of the sum of the squared products
    float slack_per_value; // times the sum itself
} bsm_reference_args;

typedef struct {
    unsigned long long wrong, first_wrong; // outputs, and the first one's number in row-major order
    unsigned long long stray;              // bytes outside the output that lost their poison
    unsigned worst;                        // the bits of the largest error, as a share of what is allowed
} bsm_verdict;

typedef struct {
    bsm_array d;
    long long guard_bytes, span_bytes; // before D, and from there to the end of the guard behind it
    const bsm_expected *expected;
    long long first_row;
    float rounding, tiniest; // the output type's relative and absolute error
    bsm_verdict *verdict;
} bsm_compare_args;

#endif
