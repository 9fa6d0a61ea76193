// What compiled programs rely on. Rows are only ever added here: changing one breaks those programs.
#include "blocksmith.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof(array)[0])

typedef struct {
    const char *type, *name;
    size_t struct_bytes, offset, bytes;
    size_t promised_offset, promised_bytes;
} field;

// NOLINTBEGIN(bugprone-sizeof-expression): some fields are pointers
#define FIELD(type, name, offset, bytes)                                                                               \
    { #type, #name, sizeof(type), offsetof(type, name), sizeof((type){0}.name), offset, bytes }

static const field fields[] = {
    FIELD(bsm_histogram, count, 0, 1),
    FIELD(bsm_histogram, loads, 1, 15),
    FIELD(bsm_problem, size, 0, 8),
    FIELD(bsm_problem, m, 8, 8),
    FIELD(bsm_problem, n, 16, 8),
    FIELD(bsm_problem, k, 24, 8),
    FIELD(bsm_problem, groups, 32, 8),
    FIELD(bsm_problem, op, 40, 4),
    FIELD(bsm_problem, a, 44, 4),
    FIELD(bsm_problem, b, 48, 4),
    FIELD(bsm_problem, out, 52, 4),
    FIELD(bsm_problem, a_layout, 56, 4),
    FIELD(bsm_problem, b_layout, 60, 4),
    FIELD(bsm_problem, a_scales, 64, 4),
    FIELD(bsm_problem, b_scales, 68, 4),
    FIELD(bsm_problem, bias, 72, 4),
    FIELD(bsm_problem, fast_accum, 76, 4),
    FIELD(bsm_problem, unaligned_ab, 80, 4),
    FIELD(bsm_problem, unaligned_d, 84, 4),
    FIELD(bsm_problem, constant_b, 88, 4),
    FIELD(bsm_problem, sm_limit, 92, 4),
    FIELD(bsm_problem, capacity, 96, 4),
    FIELD(bsm_problem, alignment, 100, 4),
    FIELD(bsm_problem, cut, 104, 4),
    FIELD(bsm_problem, load, 108, 4),
    FIELD(bsm_problem, histogram, 112, 16),
    FIELD(bsm_problem, batch_invariant, 128, 4),
    FIELD(bsm_problem, input, 132, 4),
    FIELD(bsm_problem, d_layout, 136, 4),
    FIELD(bsm_problem, d_scales, 140, 4),
    FIELD(bsm_problem, rounding, 144, 4),
    FIELD(bsm_problem, static_scale, 148, 4),
    FIELD(bsm_problem, pow2_scales, 152, 4),
    FIELD(bsm_problem, inverse_global, 156, 4),
    FIELD(bsm_problem, activation, 160, 4),
    FIELD(bsm_problem, gate, 164, 4),
    FIELD(bsm_problem, norm, 168, 4),
    FIELD(bsm_problem, residual, 172, 4),
    FIELD(bsm_problem, zero_points, 176, 8),
    FIELD(bsm_problem, d_format, 184, 4),
    FIELD(bsm_problem, clamp, 188, 4),
    FIELD(bsm_problem, top_k, 192, 4),
    FIELD(bsm_problem, experts, 196, 4),
    FIELD(bsm_problem, shared_expert, 200, 4),
    FIELD(bsm_problem, weigh_input, 204, 4),
    FIELD(bsm_problem, uncombined, 208, 4),
    FIELD(bsm_problem, wide_ids, 212, 4),
    FIELD(bsm_problem, scoring, 216, 4),
    FIELD(bsm_problem, renormalize, 220, 4),
    FIELD(bsm_problem, expert_groups, 224, 4),
    FIELD(bsm_problem, top_groups, 228, 4),
    FIELD(bsm_problem, design, 232, 4),
    FIELD(bsm_problem, gather, 236, 4),
    FIELD(bsm_matrix, data, 0, 8),
    FIELD(bsm_matrix, stride, 8, 8),
    FIELD(bsm_matrix, group_stride, 16, 8),
    FIELD(bsm_operands, size, 0, 8),
    FIELD(bsm_operands, m, 8, 8),
    FIELD(bsm_operands, a, 16, 24),
    FIELD(bsm_operands, b, 40, 24),
    FIELD(bsm_operands, a_scales, 64, 24),
    FIELD(bsm_operands, b_scales, 88, 24),
    FIELD(bsm_operands, c, 112, 24),
    FIELD(bsm_operands, d, 136, 24),
    FIELD(bsm_operands, alpha, 160, 4),
    FIELD(bsm_operands, beta, 164, 4),
    FIELD(bsm_operands, workspace, 168, 8),
    FIELD(bsm_operands, workspace_bytes, 176, 8),
    FIELD(bsm_operands, global_scale, 184, 24),
    FIELD(bsm_operands, routing, 208, 8),
    FIELD(bsm_operands, d_scales, 216, 24),
    FIELD(bsm_operands, norm_weight, 240, 24),
    FIELD(bsm_operands, residual, 264, 24),
    FIELD(bsm_operands, new_residual, 288, 24),
    FIELD(bsm_operands, epsilon, 312, 8),
    FIELD(bsm_operands, zero_points, 320, 24),
    FIELD(bsm_operands, gate_limit, 344, 8),
    FIELD(bsm_operands, gate_alpha, 352, 8),
    FIELD(bsm_operands, gate_beta, 360, 8),
    FIELD(bsm_operands, d_global_scale, 368, 24),
    FIELD(bsm_operands, down, 392, 24),
    FIELD(bsm_operands, down_scales, 416, 24),
    FIELD(bsm_operands, down_global_scale, 440, 24),
    FIELD(bsm_operands, down_bias, 464, 24),
    FIELD(bsm_operands, input_scale, 488, 24),
    FIELD(bsm_operands, down_input_scale, 512, 24),
    FIELD(bsm_operands, expert_ids, 536, 24),
    FIELD(bsm_operands, expert_weights, 560, 24),
    FIELD(bsm_operands, expert_map, 584, 24),
    FIELD(bsm_operands, positions, 608, 24),
    FIELD(bsm_operands, routed_scale, 632, 8),
    FIELD(bsm_operands, row_tokens, 640, 24),
    FIELD(bsm_open_options, size, 0, 8),
    FIELD(bsm_open_options, shipped, 8, 8),
    FIELD(bsm_open_options, writable, 16, 8),
    FIELD(bsm_open_options, miss_log, 24, 8),
    FIELD(bsm_open_options, on_unusable_file, 32, 8),
    FIELD(bsm_open_options, user_data, 40, 8),
    FIELD(bsm_prepare_options, size, 0, 8),
    FIELD(bsm_prepare_options, max_m, 8, 8),
    FIELD(bsm_prepare_options, last_origin, 16, 4),
    FIELD(bsm_prepare_options, no_compile, 20, 4),
    FIELD(bsm_choice, size, 0, 8),
    FIELD(bsm_choice, config, 8, 8),
    FIELD(bsm_choice, tuned_m, 16, 8),
    FIELD(bsm_choice, time_us, 24, 8),
    FIELD(bsm_choice, origin, 32, 4),
    FIELD(bsm_choice, compiled, 36, 4),
};
// NOLINTEND(bugprone-sizeof-expression)

static void fields_stay_where_they_are(void **state) {
    (void)state;
    for (const field *f = fields; f < fields + COUNT(fields); f++)
        if (f->offset != f->promised_offset || f->bytes != f->promised_bytes)
            fail_msg("%s.%s has %zu bytes at %zu, not %zu at %zu", f->type, f->name, f->bytes, f->offset,
                     f->promised_bytes, f->promised_offset);
}

// A later field could not be told from an older program's padding. So a struct has none, and all its fields are listed.
static void listed_fields_fill_their_structs(void **state) {
    (void)state;
    size_t filled = 0;
    for (const field *f = fields; f < fields + COUNT(fields); f++) {
        filled += f->bytes;
        if (f + 1 < fields + COUNT(fields) && strcmp(f[1].type, f->type) == 0) continue;
        if (filled != f->struct_bytes)
            fail_msg("%s has %zu bytes, and its listed fields %zu", f->type, f->struct_bytes, filled);
        filled = 0;
    }
}

#define VALUE(name, value)                                                                                             \
    { #name, (name) == (value) }

typedef struct {
    const char *name;
    bool is_kept;
} promise;

static void expect_kept(const promise *promises, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!promises[i].is_kept) fail_msg("%s has changed", promises[i].name);
}

static void constants_keep_their_values(void **state) {
    (void)state;
    static const promise values[] = {
        VALUE(BSM_OK, 0),
        VALUE(BSM_ERROR_ARGUMENT, 1),
        VALUE(BSM_ERROR_UNSUPPORTED, 2),
        VALUE(BSM_ERROR_NOT_FOUND, 3),
        VALUE(BSM_ERROR_CACHE, 4),
        VALUE(BSM_ERROR_NO_DRIVER, 5),
        VALUE(BSM_ERROR_NO_COMPILER, 6),
        VALUE(BSM_ERROR_COMPILE, 7),
        VALUE(BSM_ERROR_CUDA, 8),
        VALUE(BSM_ERROR_MEMORY, 9),
        VALUE(BSM_OP_SCALED_MM, 1),
        VALUE(BSM_OP_MM, 2),
        VALUE(BSM_OP_ADDMM, 3),
        VALUE(BSM_OP_BMM, 4),
        VALUE(BSM_OP_GROUPED_CONTIGUOUS, 5),
        VALUE(BSM_OP_GROUPED_MASKED, 6),
        VALUE(BSM_OP_GROUPED_OFFSETS, 7),
        VALUE(BSM_OP_QUANTIZE, 8),
        VALUE(BSM_OP_DEQUANTIZE, 9),
        VALUE(BSM_OP_CONVERT_SCALES, 10),
        VALUE(BSM_OP_PACK, 11),
        VALUE(BSM_OP_UNPACK, 12),
        VALUE(BSM_OP_MLP, 13),
        VALUE(BSM_OP_MOE, 14),
        VALUE(BSM_OP_ROUTE, 15),
        VALUE(BSM_OP_COMBINE, 16),
        VALUE(BSM_OP_EXPERT_UP, 17),
        VALUE(BSM_OP_EXPERT_DOWN, 18),
        VALUE(BSM_DESIGN_FASTEST, 0),
        VALUE(BSM_DESIGN_SORTED, 1),
        VALUE(BSM_DESIGN_UNSORTED, 2),
        VALUE(BSM_DESIGN_GATHERED, 3),
        VALUE(BSM_OP_SORT, 19),
        VALUE(BSM_FORMAT_BF16, 1),
        VALUE(BSM_FORMAT_FP16, 2),
        VALUE(BSM_FORMAT_FP8_BLOCK, 3),
        VALUE(BSM_FORMAT_FP8_1X128, 4),
        VALUE(BSM_FORMAT_FP8_TENSOR, 5),
        VALUE(BSM_FORMAT_FP8_TENSOR_E5M2, 6),
        VALUE(BSM_FORMAT_FP8_ROW, 7),
        VALUE(BSM_FORMAT_FP8_ROW_E5M2, 8),
        VALUE(BSM_FORMAT_MXFP8, 9),
        VALUE(BSM_FORMAT_MXFP8_E5M2, 10),
        VALUE(BSM_FORMAT_MXFP4, 11),
        VALUE(BSM_FORMAT_NVFP4, 12),
        VALUE(BSM_FORMAT_INT4_G128, 13),
        VALUE(BSM_FORMAT_INT4_G64, 14),
        VALUE(BSM_FORMAT_INT4_G32, 15),
        VALUE(BSM_FORMAT_INT4_ROW, 16),
        VALUE(BSM_TYPE_DEFAULT, 0),
        VALUE(BSM_TYPE_BF16, 1),
        VALUE(BSM_TYPE_FP16, 2),
        VALUE(BSM_TYPE_FP32, 3),
        VALUE(BSM_ROW_MAJOR, 0),
        VALUE(BSM_COLUMN_MAJOR, 1),
        VALUE(BSM_SHUFFLED, 2),
        VALUE(BSM_TILED_128X4, 3),
        VALUE(BSM_TILED_8X4, 4),
        VALUE(BSM_PACKED, 5),
        VALUE(BSM_BIAS_DEFAULT, 0),
        VALUE(BSM_BIAS_NONE, 1),
        VALUE(BSM_BIAS_VECTOR, 2),
        VALUE(BSM_BIAS_MATRIX, 3),
        VALUE(BSM_CUT_M, 0),
        VALUE(BSM_CUT_N, 1),
        VALUE(BSM_CUT_K, 2),
        VALUE(BSM_LOAD_EVEN, 0),
        VALUE(BSM_LOAD_RAMP, 1),
        VALUE(BSM_LOAD_SKEWED, 2),
        VALUE(BSM_LOAD_RANDOM, 3),
        VALUE(BSM_SCORING_SOFTMAX, 0),
        VALUE(BSM_SCORING_SIGMOID, 1),
        VALUE(BSM_SCORING_SQRT_SOFTPLUS, 2),
        VALUE(BSM_ROUND_DEFAULT, 0),
        VALUE(BSM_ROUND_RECIPROCAL, 1),
        VALUE(BSM_ROUND_DIVIDE, 2),
        VALUE(BSM_ROUND_VLLM, 3),
        VALUE(BSM_ROUND_SGLANG, 4),
        VALUE(BSM_ROUND_DEEPGEMM, 5),
        VALUE(BSM_ROUND_DEEPSEEK, 6),
        VALUE(BSM_ROUND_FLASHINFER, 7),
        VALUE(BSM_ROUND_INDUCTOR, 8),
        VALUE(BSM_ROUND_FLOOR, 9),
        VALUE(BSM_ROUND_CEIL, 10),
        VALUE(BSM_ROUND_EVEN, 11),
        VALUE(BSM_ROUND_RCEIL, 12),
        VALUE(BSM_ROUND_TORCHAO, 13),
        VALUE(BSM_ROUND_TORCHAO_CUDA, 14),
        VALUE(BSM_ACTIVATION_NONE, 0),
        VALUE(BSM_ACTIVATION_RELU, 1),
        VALUE(BSM_ACTIVATION_RELU2, 2),
        VALUE(BSM_ACTIVATION_SILU, 3),
        VALUE(BSM_ACTIVATION_GELU, 4),
        VALUE(BSM_ACTIVATION_GELU_TANH, 5),
        VALUE(BSM_NORM_NONE, 0),
        VALUE(BSM_NORM_RMS, 1),
        VALUE(BSM_NORM_GEMMA, 2),
        VALUE(BSM_GATE_NONE, 0),
        VALUE(BSM_GATE_HALVES, 1),
        VALUE(BSM_GATE_INTERLEAVED, 2),
        VALUE(BSM_ORIGIN_EXACT, 1),
        VALUE(BSM_ORIGIN_NEAREST_M, 2),
        VALUE(BSM_ORIGIN_OTHER_CARD, 3),
        VALUE(BSM_ORIGIN_UNMEASURED, 4),
        VALUE(BSM_ORIGIN_COST_MODEL, 5),
    };
    expect_kept(values, COUNT(values));
}

// This program links to the shared library, so a function that is no longer exported fails the build.
#define FUNCTION(name, ...)                                                                                            \
    { #name, _Generic(&(name), __VA_ARGS__ : true, default : false) && is_linked((function *)(name)) }

typedef void function(void);

static bool is_linked(function *address) {
    function *volatile needed = address;
    return needed != NULL;
}

static void functions_keep_their_types(void **state) {
    (void)state;
    const promise functions[] = {
        FUNCTION(bsm_last_error, const char *(*)(void)),
        FUNCTION(bsm_version, const char *(*)(void)),
        FUNCTION(bsm_parse_problem, bsm_status(*)(const char *, bsm_problem *)),
        FUNCTION(bsm_open, bsm_status(*)(const char *, const bsm_open_options *, bsm_cache **)),
        FUNCTION(bsm_close, void (*)(bsm_cache *)),
        FUNCTION(bsm_prepare,
                 bsm_status(*)(bsm_cache *, const bsm_problem *, const bsm_prepare_options *, bsm_gemm **)),
        FUNCTION(bsm_release, void (*)(bsm_gemm *)),
        FUNCTION(bsm_describe, bsm_status(*)(const bsm_gemm *, int64_t, bsm_choice *)),
        FUNCTION(bsm_part_count, int (*)(const bsm_gemm *, int64_t)),
        FUNCTION(bsm_describe_part, bsm_status(*)(const bsm_gemm *, int, int64_t, bsm_choice *)),
        FUNCTION(bsm_workspace_bytes, size_t(*)(const bsm_gemm *)),
        FUNCTION(bsm_packed_bytes, bsm_status(*)(const bsm_problem *, size_t *)),
        FUNCTION(bsm_launch, bsm_status(*)(const bsm_gemm *, const bsm_operands *, bsm_stream)),
    };
    expect_kept(functions, COUNT(functions));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fields_stay_where_they_are),
        cmocka_unit_test(listed_fields_fill_their_structs),
        cmocka_unit_test(constants_keep_their_values),
        cmocka_unit_test(functions_keep_their_types),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
