// The families of the conversions, whose kernels stream a matrix through registers tile by tile.
#ifndef BSM_STREAM_H
#define BSM_STREAM_H

#include "search/family.h"

extern const bsm_family bsm_sm90_quantize, bsm_sm90_dequantize, bsm_sm90_convert_scales;
extern const bsm_family bsm_portable_quantize, bsm_portable_dequantize, bsm_portable_convert_scales;

typedef enum {
    STREAM_TILE,
    STREAM_THREADS,
    STREAM_RUN,
    STREAM_L1,
    STREAM_GRID,
    STREAM_PDL,
    STREAM_EVICT,
    STREAM_PREFETCH,
    STREAM_ISA // of the portable families, which have no dependent launch
} bsm_stream_slot;

enum { STREAM_L1_SMALL, STREAM_L1_LARGE };
enum { STREAM_GRID_TILES, STREAM_GRID_RESIDENT, STREAM_GRID_HOLDING };
enum { STREAM_PDL_OFF, STREAM_PDL_EARLY, STREAM_PDL_LATE };
enum { STREAM_EVICT_A = 1, STREAM_EVICT_D = 2 };

static inline int bsm_stream_value(const bsm_kernel *kernel, bsm_stream_slot slot) {
    return kernel->config.values[slot][0];
}

// The matrix that tiles cover: the elements or, for convert_scales, the scales.
typedef struct {
    int64_t rows, columns;
    int64_t scale_rows, scale_columns; // that are written, with their padding
    int64_t down, across;              // tiles, which cover that padding too
} bsm_stream_cover;

bsm_stream_cover bsm_stream_cover_of(const bsm_kernel *kernel, int64_t m);

// Whether each row has one scale to find, so that a tile must see all of it.
bool bsm_stream_goes_along_rows(const bsm_problem *problem);

// What a thread holds of the wider of A and D.
int bsm_stream_bytes_per_thread(const bsm_kernel *kernel);

void bsm_sm90_stream_enumerate(bsm_enumeration *enumeration, const bsm_problem *problem, const bsm_device *device);
void bsm_portable_stream_enumerate(bsm_enumeration *enumeration, const bsm_problem *problem, const bsm_device *device);
bool bsm_stream_is_pointless(const bsm_kernel *kernel, const bsm_device *device);
double bsm_stream_estimate_us(const bsm_kernel *kernel, const bsm_device *device);
void bsm_stream_write_prelude(const bsm_kernel *kernel, bsm_buffer *source);
size_t bsm_stream_workspace_bytes(const bsm_kernel *kernel, int64_t m);
void bsm_stream_plan(const bsm_kernel *kernel, const bsm_checked_operands *operands, int resident_blocks,
                     bsm_plan *plan);

#endif
