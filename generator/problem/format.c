#include "problem/format.h"

#include "base/numbers.h"

static const bsm_type_info types[BSM_TYPE_COUNT] = {
    [BSM_BF16] = {"BF16", "bf16", 16}, [BSM_FP16] = {"FP16", "f16", 16},   [BSM_FP32] = {"FP32", "f32", 32},
    [BSM_E4M3] = {"E4M3", "e4m3", 8},  [BSM_E5M2] = {"E5M2", "e5m2", 8},   [BSM_E2M1] = {"E2M1", "e2m1", 4},
    [BSM_E8M0] = {"E8M0", "ue8m0", 8}, [BSM_INT32] = {"INT32", "s32", 32}, [BSM_INT4] = {"INT4", "u4", 4},
    [BSM_BYTE] = {"BYTE", "u8", 8},    [BSM_INT64] = {"INT64", "s64", 64},
};

#define ROUNDING(name) (1u << BSM_ROUND_##name)

// The scales of a row of FORMATS.
#define SCALES(kind, type, rows_of_a, rows_of_b, k)                                                                    \
    .scaling = (kind), .scaled = true, .scale = (type), .block_rows = {rows_of_a, rows_of_b}, .block_k = (k)
#define FP32_SCALES(kind, rows_of_a, rows_of_b, k, more_roundings)                                                     \
    SCALES(kind, BSM_FP32, rows_of_a, rows_of_b, k),                                                                   \
        .fits_fp8 = true, .default_rounding = BSM_ROUND_RECIPROCAL,                                                    \
        .roundings = ROUNDING(RECIPROCAL) | ROUNDING(DIVIDE) | (more_roundings)
#define TENSOR_SCALE FP32_SCALES(BSM_PER_TENSOR, BSM_WHOLE, BSM_WHOLE, BSM_WHOLE, 0)
#define ROW_SCALES FP32_SCALES(BSM_PER_ROW, 1, 1, BSM_WHOLE, ROUNDING(VLLM) | ROUNDING(INDUCTOR))
#define BLOCK_SCALES(rows_of_b)                                                                                        \
    FP32_SCALES(BSM_PER_BLOCK, 1, rows_of_b, 128,                                                                      \
                ROUNDING(VLLM) | ROUNDING(SGLANG) | ROUNDING(DEEPGEMM) | ROUNDING(DEEPSEEK) | ROUNDING(FLASHINFER))
#define MX_SCALES                                                                                                      \
    SCALES(BSM_MICROSCALED, BSM_E8M0, 1, 1, 32),                                                                       \
        .fits_fp8 = true, .needs_bf16_range = true, .default_rounding = BSM_ROUND_FLOOR,                               \
        .roundings = ROUNDING(FLOOR) | ROUNDING(CEIL) | ROUNDING(EVEN) | ROUNDING(RCEIL)
#define GROUP_SCALES(k)                                                                                                \
    SCALES(BSM_PER_GROUP, BSM_BF16, 1, 1, k), .fits_fp8 = true, .default_rounding = BSM_ROUND_DIVIDE,                  \
                                              .roundings = ROUNDING(DIVIDE)

// One row for each format: its id, its name, its elements' type and its scales.
#define FORMATS(ROW)                                                                                                   \
    ROW(BF16, "bf16", BSM_BF16, .scaling = BSM_UNSCALED)                                                               \
    ROW(FP16, "fp16", BSM_FP16, .scaling = BSM_UNSCALED)                                                               \
    ROW(FP8_BLOCK, "fp8-block", BSM_E4M3, BLOCK_SCALES(128))                                                           \
    ROW(FP8_1X128, "fp8-1x128", BSM_E4M3, BLOCK_SCALES(1))                                                             \
    ROW(FP8_TENSOR, "fp8-tensor", BSM_E4M3, TENSOR_SCALE)                                                              \
    ROW(FP8_TENSOR_E5M2, "fp8-tensor-e5m2", BSM_E5M2, TENSOR_SCALE)                                                    \
    ROW(FP8_ROW, "fp8-row", BSM_E4M3, ROW_SCALES)                                                                      \
    ROW(FP8_ROW_E5M2, "fp8-row-e5m2", BSM_E5M2, ROW_SCALES)                                                            \
    ROW(MXFP8, "mxfp8", BSM_E4M3, MX_SCALES)                                                                           \
    ROW(MXFP8_E5M2, "mxfp8-e5m2", BSM_E5M2, MX_SCALES)                                                                 \
    ROW(MXFP4, "mxfp4", BSM_E2M1, MX_SCALES)                                                                           \
    ROW(NVFP4, "nvfp4", BSM_E2M1, SCALES(BSM_MICROSCALED, BSM_E4M3, 1, 1, 16), .has_global_scale = true,               \
        .decoding_shift = 7, .default_rounding = BSM_ROUND_TORCHAO,                                                    \
        .roundings = ROUNDING(SGLANG) | ROUNDING(TORCHAO) | ROUNDING(TORCHAO_CUDA))                                    \
    ROW(INT4_G128, "int4-g128", BSM_INT4, GROUP_SCALES(128))                                                           \
    ROW(INT4_G64, "int4-g64", BSM_INT4, GROUP_SCALES(64))                                                              \
    ROW(INT4_G32, "int4-g32", BSM_INT4, GROUP_SCALES(32))                                                              \
    ROW(INT4_ROW, "int4-row", BSM_INT4, GROUP_SCALES(BSM_WHOLE))

#define NAME(id, name, ...) [BSM_FORMAT_##id] = (name),
#define INFO(id, name, ...) [BSM_FORMAT_##id] = {.element = __VA_ARGS__},
const char *const bsm_format_names[BSM_FORMAT_END] = {FORMATS(NAME)};
static const bsm_format_info formats[BSM_FORMAT_END] = {FORMATS(INFO)};

static const bsm_layout_info layouts[BSM_LAYOUT_END] = {
    [BSM_ROW_MAJOR] = {"ROW_MAJOR", 1, 1}, [BSM_COLUMN_MAJOR] = {"COLUMN_MAJOR", 1, 1},
    [BSM_SHUFFLED] = {"SHUFFLED", 1, 1},   [BSM_TILED_128X4] = {"TILED_128X4", 128, 4},
    [BSM_TILED_8X4] = {"TILED_8X4", 8, 4}, [BSM_PACKED] = {"PACKED", 1, 1},
};

const bsm_type_info *bsm_type_of(bsm_type type) { return &types[type]; }
const bsm_format_info *bsm_format_of(bsm_format format) { return &formats[format]; }
const bsm_layout_info *bsm_layout_of(bsm_layout layout) { return &layouts[layout]; }

int64_t bsm_bytes_of(bsm_type type, int64_t count) { return bsm_ceil_div(count * types[type].bits, 8); }

int64_t bsm_block_count(int64_t extent, int block) { return block == BSM_WHOLE ? 1 : bsm_ceil_div(extent, block); }
