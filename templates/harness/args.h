// The arguments of the harness's kernels. The host's C and the kernels' C++ both include this.
#ifndef BSM_HARNESS_ARGS_H
#define BSM_HARNESS_ARGS_H

enum {
    BSM_HARNESS_THREADS = 256,
    BSM_HARNESS_RUN = 512, // the elements of a row that a warp takes at a time
    BSM_REFERENCE_TILE = 64,
    BSM_REFERENCE_DEPTH = 16,
    BSM_REFERENCE_SHARED_BYTES = 2 * BSM_REFERENCE_DEPTH * (BSM_REFERENCE_TILE + 1) * (8 + 4),
    BSM_COPY_BLOCK_BYTES = 2 * 16 * BSM_HARNESS_THREADS,
    BSM_WORKSPACE_GUARD_BYTES = 4096,
    BSM_POISON = 0xFF,   // as any of our types that has one, a NaN
    BSM_ANYTHING = 0x7F, // in every byte of a bsm_expected: the output is padding. BSM_POISON: it must not be written.
};

// A batch of matrices of any type and layout. Strides count elements; if it is tiled, `row_stride` spans a row of
// tiles.
typedef struct {
    void *data;
    long long groups, rows, columns;
    long long group_stride, row_stride, column_stride;
    int type, layout;
} bsm_array;

typedef struct {
    bsm_array array;
    unsigned long long seed;
    float mean, deviation;
    int is_scale; // spread over a factor of four round `mean`, in place of normally
    int tilt;     // scales also differ from column to column, by up to this many binades either way
} bsm_fill_args;

// The last two are unused if their data is null.
typedef struct {
    bsm_array codes, scales, zero_points;
} bsm_weights;

typedef struct {
    bsm_weights from;
    bsm_array to;
    int block_k, beside_fp8;
} bsm_packing_args;

typedef struct {
    bsm_array values, scales, zero_points; // as bsm_weights
    long long block_rows, block_k;
    const int *row_tokens; // or null
    int is_rounded;        // to the type of its scales, once they are applied
} bsm_reference_operand;

// For each output, the float64 result and how far off a right kernel may be before it rounds.
typedef struct {
    float value, slack;
} bsm_expected;

// A limit of 0 stands for no clamp.
typedef struct {
    double limit, alpha, beta;
} bsm_reference_clamp;

// What one group multiplies.
typedef struct {
    long long group;
    long long first[3], end[3]; // within M, N and K
    long long expected_at;      // its row 0, if that were among the expected ones
    long long first_block;      // of the grid
} bsm_reference_box;

typedef struct {
    bsm_reference_operand operands[2];
    bsm_array global_scale, bias; // each unused if its data is null
    const bsm_reference_box *boxes;
    long long box_count;
    bsm_expected *expected;
    float alpha, beta;
    float slack_per_norm;  // times the root of the sum of the squared products
    float slack_per_value; // times the sum itself
} bsm_reference_args;

// What is expected of D's rows from `first_row` on. With a gate, an output takes its gate's place among the sums.
typedef struct {
    bsm_expected *sums;
    long long groups, first_row, rows, columns; // of D
    int gate;
} bsm_expected_outputs;

// The epilogue's steps after the bias.
typedef struct {
    bsm_expected_outputs outputs;
    bsm_array residual; // unused if its data is null
    float residual_factor;
    int activation;
    bsm_reference_clamp clamp;
} bsm_later_steps_args;

typedef struct {
    bsm_expected_outputs outputs;
    bsm_array rows, positions, weights; // the last is unused if its data is null
    float routed_scale;
} bsm_combine_reference_args;

// Of expert_down. A choice that names no expert has rows of poison.
typedef struct {
    bsm_expected_outputs outputs, rows;
    bsm_array weights;
    float routed_scale;
} bsm_weighted_sum_args;

typedef struct {
    unsigned long long wrong, first_wrong; // outputs, and the first one's number in row-major order
    unsigned long long stray;              // bytes outside the output that lost their poison
    unsigned worst;                        // the bits of the largest error, as a share of what is allowed
} bsm_mismatches;

typedef struct {
    bsm_array d;
    long long guard_bytes, span_bytes; // before D, and from there to the end of the guard behind it
    const void *past_workspace;        // a guard, or null
    bsm_expected_outputs expected;
    float rounding, tiniest; // the output type's relative and absolute error
    bsm_mismatches *mismatches;
} bsm_compare_args;

// `d` and `d_scales` are images of the outputs, and so is `global_scale`. Each is null if it is not written.
typedef struct {
    bsm_array a, a_scales, d, d_scales, zero_points;
    const float *given_scale; // of the tensor, or null
    float *global_scale;
    unsigned *peaks, *tensor_peak; // the bits of magnitudes, which start as zero
    unsigned block_rows, block_k;
    int rounding, static_scale, pow2_scales, inverse_global;
} bsm_conversion_reference_args;

// A norm, a gate or a weight may round a value either way if it lies near a tie. So its reference is a pair of bounds,
// which stand for the A of two plain quantizers.
typedef struct {
    bsm_conversion_reference_args bounds[2]; // the lower and the upper; their peaks are the least and the greatest
    bsm_array a, norm_weight, residual, new_residual; // the last is an image
    bsm_array found_d, found_scales;
    const long long *choices; // with a top_k: that of each sorted row, or -1
    bsm_array expert_weights;
    int top_k, choices_per_token;
    float routed_scale;
    double epsilon;
    bsm_reference_clamp clamp;
    int has_norm, is_gemma, is_interleaved, activation;
} bsm_prologue_reference_args;

typedef struct {
    bsm_conversion_reference_args quantizer; // it has no A
    bsm_expected_outputs expected;
    bsm_array found_d, found_scales;
} bsm_quantized_product_args;

typedef struct {
    const unsigned *found, *expected; // null expects the poison
    long long bytes;
    int type;
    bsm_mismatches *mismatches; // its places count bytes
} bsm_compare_images_args;

typedef struct {
    const void *from;
    void *to;
    long long bytes;
} bsm_copy_args;

typedef struct {
    void *values;
    long long bytes; // a multiple of 16
} bsm_negate_args;

#endif
