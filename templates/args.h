// The parts that all kernels' arguments share. The host's C and the kernels' C++ both include this.
#ifndef BSM_ARGS_H
#define BSM_ARGS_H

// What PTX's createpolicy gives for a whole range.
#define BSM_EVICT_NORMAL 0x1000000000000000ULL
#define BSM_EVICT_FIRST 0x12F0000000000000ULL

// For x below 2^31, x / value is x * multiplier >> shift.
typedef struct {
    unsigned value, multiplier, shift;
} bsm_divisor;

// Element (group, row, column) of a matrix, where an operand's columns run along K. Strides count elements.
// If it is tiled, `row_stride` spans a row of tiles.
typedef struct {
    void *data;
    long long group_stride, row_stride, column_stride;
} bsm_view;

// The first weights of a layer's next GEMM, of which some blocks each fetch a slice into L2. See lookahead.cuh.
typedef struct {
    const char *weights;
    long long group_stride; // in bytes
    unsigned slice_bytes, group_slices;
    unsigned slices; // 0 outside a layer
} bsm_lookahead;

// The constants of a clamped gate.
typedef struct {
    float limit, alpha, beta;
} bsm_clamp;

// What the epilogue's later steps take.
typedef struct {
    bsm_view residual, d_scales;
    const float *d_tensor_scale; // FP8's one scale, or NVFP4's global one, which may be null
    float residual_factor;       // the residual is not read if this is 0
    bsm_clamp clamp;
} bsm_epilogue_args;

#endif
