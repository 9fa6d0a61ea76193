// What the named formats are made of.
#ifndef BSM_FORMAT_H
#define BSM_FORMAT_H

#include "base/status.h"

#include <stdbool.h>

// templates/types.cuh lists the same names in the same order.
typedef enum { BSM_BF16, BSM_FP16, BSM_FP32, BSM_E4M3, BSM_E5M2, BSM_E2M1, BSM_E8M0, BSM_INT32 } bsm_type;

typedef struct {
    const char *name;     // in the templates
    const char *ptx_name; // in instructions
    int bits;
} bsm_type_info;

const bsm_type_info *bsm_type_of(bsm_type type);

// The bytes that hold this many elements.
int64_t bsm_bytes_of(bsm_type type, int64_t count);

typedef enum { BSM_SIDE_A, BSM_SIDE_B } bsm_side;

enum { BSM_WHOLE = 0 }; // a block side that spans the whole operand

typedef struct {
    bsm_type element;
    bool scaled;
    bsm_type scale;
    int block_rows[2]; // by side
    int block_k;
} bsm_format_info;

enum { BSM_FORMAT_END = BSM_FORMAT_NVFP4 + 1 };
extern const char *const bsm_format_names[BSM_FORMAT_END];

const bsm_format_info *bsm_format_of(bsm_format format);

// Whether a one-byte scale serves each few elements, as in the MX formats and NVFP4.
bool bsm_is_microscaled(bsm_format format);

// templates/formats/chunks.cuh decodes NVFP4 2^7 too small. This factor makes up for it.
static inline float bsm_decoding_factor(bsm_format format) { return format == BSM_FORMAT_NVFP4 ? 128.0f : 1; }

// How many blocks of `block` cover `extent`.
int64_t bsm_block_count(int64_t extent, int block);

#endif
