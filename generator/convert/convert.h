// The families of the conversions, whose kernels stream a matrix through registers tile by tile.
#ifndef BSM_CONVERT_H
#define BSM_CONVERT_H

#include "search/family.h"

extern const bsm_family bsm_sm90_quantize, bsm_sm90_dequantize, bsm_sm90_convert_scales;
extern const bsm_family bsm_portable_quantize, bsm_portable_dequantize, bsm_portable_convert_scales;

enum {
    CONVERT_TILE,
    CONVERT_THREADS,
    CONVERT_VECTOR, // stored as `run`
    CONVERT_L1,
    CONVERT_GRID,
    CONVERT_PDL,
    CONVERT_EVICT,
    CONVERT_PREFETCH,
    CONVERT_ISA, // of the portable families, which have no dependent launch
    CONVERT_PARAM_COUNT
};
_Static_assert((int)CONVERT_PARAM_COUNT <= BSM_PARAMS_MAX, "raise BSM_PARAMS_MAX");

enum { CONVERT_L1_SMALL, CONVERT_L1_LARGE };
enum { CONVERT_GRID_TILES, CONVERT_GRID_RESIDENT, CONVERT_GRID_SINGLE_LAUNCH }; // the last is stored as `holding`
enum { CONVERT_PDL_OFF, CONVERT_PDL_EARLY, CONVERT_PDL_LATE };
enum { CONVERT_EVICT_A = 1, CONVERT_EVICT_D = 2 };

// The matrix that tiles cover: the elements or, for convert_scales, the scales.
typedef struct {
    int64_t rows, columns;
    int64_t scale_rows, scale_columns; // that are written, with their padding
    int64_t down, across;              // tiles, which cover that padding too
} bsm_convert_cover;

bsm_convert_cover bsm_convert_cover_of(const bsm_kernel *kernel, int64_t m);

// Whether each row has one scale or a norm to find, so that a tile must see all of it.
bool bsm_convert_goes_along_rows(const bsm_problem *problem);

// What a thread holds of the wider of A and D.
int bsm_convert_bytes_per_thread(const bsm_kernel *kernel);

void bsm_convert_enumerate(bsm_enumeration *e);
bool bsm_convert_is_pointless(const bsm_kernel *kernel, const bsm_device *device);
double bsm_convert_estimate_us(const bsm_kernel *kernel, const bsm_device *device);
void bsm_convert_write_prelude(const bsm_kernel *kernel, bsm_buffer *source);
size_t bsm_convert_workspace_limit(const bsm_problem *problem);
void bsm_convert_plan(const bsm_kernel *kernel, const bsm_checked_operands *operands, int resident_blocks,
                      bsm_plan *plan);
void bsm_convert_look_ahead(const bsm_kernel *kernel, const bsm_next_weights *next, int resident_blocks,
                            bsm_plan *plan);

#endif
