#include "problem/format.h"

#include "base/numbers.h"

static const bsm_type_info types[] = {
    [BSM_BF16] = {"BF16", "bf16", 16}, [BSM_FP16] = {"FP16", "f16", 16},   [BSM_FP32] = {"FP32", "f32", 32},
    [BSM_E4M3] = {"E4M3", "e4m3", 8},  [BSM_E5M2] = {"E5M2", "e5m2", 8},   [BSM_E2M1] = {"E2M1", "e2m1", 4},
    [BSM_E8M0] = {"E8M0", "ue8m0", 8}, [BSM_INT32] = {"INT32", "s32", 32},
};

const char *const bsm_format_names[BSM_FORMAT_END] = {
    [BSM_FORMAT_BF16] = "bf16",
    [BSM_FORMAT_FP16] = "fp16",
    [BSM_FORMAT_FP8_BLOCK] = "fp8-block",
    [BSM_FORMAT_FP8_1X128] = "fp8-1x128",
    [BSM_FORMAT_FP8_TENSOR] = "fp8-tensor",
    [BSM_FORMAT_FP8_TENSOR_E5M2] = "fp8-tensor-e5m2",
    [BSM_FORMAT_FP8_ROW] = "fp8-row",
    [BSM_FORMAT_FP8_ROW_E5M2] = "fp8-row-e5m2",
    [BSM_FORMAT_MXFP8] = "mxfp8",
    [BSM_FORMAT_MXFP8_E5M2] = "mxfp8-e5m2",
    [BSM_FORMAT_MXFP4] = "mxfp4",
    [BSM_FORMAT_NVFP4] = "nvfp4",
};

static const bsm_format_info formats[BSM_FORMAT_END] = {
    [BSM_FORMAT_BF16] = {.element = BSM_BF16},
    [BSM_FORMAT_FP16] = {.element = BSM_FP16},
    [BSM_FORMAT_FP8_BLOCK] = {BSM_E4M3, true, BSM_FP32, {1, 128}, 128},
    [BSM_FORMAT_FP8_1X128] = {BSM_E4M3, true, BSM_FP32, {1, 1}, 128},
    [BSM_FORMAT_FP8_TENSOR] = {BSM_E4M3, true, BSM_FP32, {BSM_WHOLE, BSM_WHOLE}, BSM_WHOLE},
    [BSM_FORMAT_FP8_TENSOR_E5M2] = {BSM_E5M2, true, BSM_FP32, {BSM_WHOLE, BSM_WHOLE}, BSM_WHOLE},
    [BSM_FORMAT_FP8_ROW] = {BSM_E4M3, true, BSM_FP32, {1, 1}, BSM_WHOLE},
    [BSM_FORMAT_FP8_ROW_E5M2] = {BSM_E5M2, true, BSM_FP32, {1, 1}, BSM_WHOLE},
    [BSM_FORMAT_MXFP8] = {BSM_E4M3, true, BSM_E8M0, {1, 1}, 32},
    [BSM_FORMAT_MXFP8_E5M2] = {BSM_E5M2, true, BSM_E8M0, {1, 1}, 32},
    [BSM_FORMAT_MXFP4] = {BSM_E2M1, true, BSM_E8M0, {1, 1}, 32},
    [BSM_FORMAT_NVFP4] = {BSM_E2M1, true, BSM_E4M3, {1, 1}, 16},
};

const bsm_type_info *bsm_type_of(bsm_type type) { return &types[type]; }

int64_t bsm_bytes_of(bsm_type type, int64_t count) { return bsm_ceil_div(count * types[type].bits, 8); }

const bsm_format_info *bsm_format_of(bsm_format format) { return &formats[format]; }

bool bsm_is_microscaled(bsm_format format) { return formats[format].scaled && formats[format].scale != BSM_FP32; }

int64_t bsm_block_count(int64_t extent, int block) { return block == BSM_WHOLE ? 1 : bsm_ceil_div(extent, block); }
