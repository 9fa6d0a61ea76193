// The tables of element types, formats and layouts. Code asks these for a property, and never goes by an enum's order.
#ifndef BSM_FORMAT_H
#define BSM_FORMAT_H

#include "base/status.h"

#include <stdbool.h>

// ---- Types

typedef enum {
    BSM_BF16,
    BSM_FP16,
    BSM_FP32,
    BSM_E4M3,
    BSM_E5M2,
    BSM_E2M1,
    BSM_E8M0,
    BSM_INT32,
    BSM_INT4,
    BSM_BYTE,
    BSM_INT64,
    BSM_TYPE_COUNT
} bsm_type;

typedef struct {
    const char *name;     // in the templates
    const char *ptx_name; // in instructions
    int bits;
} bsm_type_info;

const bsm_type_info *bsm_type_of(bsm_type type);

// The bytes that hold this many elements.
int64_t bsm_bytes_of(bsm_type type, int64_t count);

// ---- Formats

typedef enum { BSM_SIDE_A, BSM_SIDE_B } bsm_side;

// Which elements share a scale, and so where a kernel applies it.
typedef enum {
    BSM_UNSCALED,
    BSM_PER_TENSOR,  // in the epilogue
    BSM_PER_ROW,     // in the epilogue
    BSM_PER_BLOCK,   // to the partial sum of each K step
    BSM_MICROSCALED, // to the elements, before or inside the MMA
    BSM_PER_GROUP,   // INT4's: to the elements, or to the partial sum of each group
    BSM_SCALING_COUNT
} bsm_scaling;

enum { BSM_WHOLE = 0 }; // a block side that spans the whole operand

typedef struct {
    bsm_type element;
    bsm_scaling scaling;
    bool scaled;       // at all
    bsm_type scale;    // bf16 stands for either 16-bit type: see bsm_scale_type()
    int block_rows[2]; // by side
    int block_k;
    bool has_global_scale; // an fp32 factor for the whole tensor, beside the blocks' scales
    bool fits_fp8;         // the FP8 tensor cores may multiply it
    bool needs_bf16_range; // decoded to 16 bits, it would overflow fp16
    int decoding_shift;    // templates/formats/ decodes it too small by this power of two, which alpha makes up for
    bsm_rounding default_rounding;
    unsigned roundings; // a bit for each bsm_rounding that has a formula for it
} bsm_format_info;

enum { BSM_FORMAT_END = BSM_FORMAT_INT4_ROW + 1 };
extern const char *const bsm_format_names[BSM_FORMAT_END];

const bsm_format_info *bsm_format_of(bsm_format format);

static inline bool bsm_is_microscaled(bsm_format format) { return bsm_format_of(format)->scaling == BSM_MICROSCALED; }
static inline bool bsm_is_int4(bsm_format format) { return bsm_format_of(format)->element == BSM_INT4; }

// Whether one scale serves the whole tensor: FP8's only one, or a global one above the blocks' scales.
static inline bool bsm_has_tensor_scale(bsm_format format) {
    return bsm_format_of(format)->scaling == BSM_PER_TENSOR || bsm_format_of(format)->has_global_scale;
}

// How many blocks of `block` cover `extent`.
int64_t bsm_block_count(int64_t extent, int block);

// ---- Layouts

typedef struct {
    const char *name;            // in the templates
    int tile_rows, tile_columns; // 1 by 1 unless it is tiled
} bsm_layout_info;

enum { BSM_LAYOUT_END = BSM_PACKED + 1 };

const bsm_layout_info *bsm_layout_of(bsm_layout layout);

static inline bool bsm_is_tiled(bsm_layout layout) { return bsm_layout_of(layout)->tile_rows > 1; }

#endif
