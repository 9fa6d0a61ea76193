// What Hopper's families share. They are three schedules of one template, templates/sm90/gemm.cu.
#ifndef BSM_SM90_H
#define BSM_SM90_H

#include "problem/epilogue.h"
#include "problem/packing.h"
#include "problem/work.h"
#include "search/family.h"

extern const bsm_family bsm_sm90_cooperative, bsm_sm90_pingpong, bsm_sm90_swap;

enum { SM90_LINE_BYTES = 128, SM90_MMA_M = 64, SM90_CLUSTER_MAX = 8, SM90_BARRIER_BYTES = 96 };
enum { SM90_MEMORY_BOUND_ROWS = 256 };
enum { SM90_BOOKKEEPING_REGISTERS = 24 }; // addresses, counters and the tile
enum { SM90_DECODED_STEP = 128 };         // the elements of K that are decoded, expanded or folded at a time

typedef enum {
    SM90_TILE,
    SM90_WARPGROUPS,
    SM90_MMA_N,
    SM90_CHAIN,
    SM90_CLUSTER,
    SM90_SPLIT,
    SM90_STORE_SLOTS,
    SM90_EXPAND,
    SM90_DECODERS,
    SM90_TILES,
    SM90_STAGGER,
    // The rest are launch arguments, so configs that differ only in them share a cubin.
    SM90_STAGES,
    SM90_BAND,
    SM90_PDL,
    SM90_PREFETCH,
    SM90_EVICT,
    SM90_GRID,
    SM90_PARAM_COUNT
} bsm_sm90_slot;
_Static_assert((int)SM90_PARAM_COUNT <= BSM_PARAMS_MAX, "raise BSM_PARAMS_MAX");

enum { SM90_PDL_OFF, SM90_PDL_EARLY, SM90_PDL_LATE };
enum { SM90_TILES_PACKED, SM90_TILES_FIXED };
enum { SM90_EVICT_NONE, SM90_EVICT_B };
enum { SM90_GRID_PERSISTENT, SM90_GRID_FULL };
enum { SM90_EXPAND_NONE, SM90_EXPAND_A, SM90_EXPAND_B, SM90_EXPAND_BOTH, SM90_EXPAND_FP8 };

#define SM90_PARAM(name) &bsm_sm90_params[SM90_##name]
#define SM90_LAUNCH_PARAMS                                                                                             \
    SM90_PARAM(STAGES), SM90_PARAM(BAND), SM90_PARAM(PDL), SM90_PARAM(PREFETCH), SM90_PARAM(EVICT), SM90_PARAM(GRID)

extern const bsm_param bsm_sm90_params[SM90_PARAM_COUNT];

// How a problem's cluster tiles spread over the blocks that can be resident.
typedef struct {
    int64_t tiles_m, tiles_n, tiles;
    int64_t whole_tiles; // the rest are split
    int64_t clusters;    // that are launched
    int steps;
} bsm_sm90_waves;

// Where the routing decides the number of tiles, these are the most that there can be.
bsm_sm90_waves bsm_sm90_waves_of(const bsm_kernel *kernel, int64_t m, int resident_clusters);
void bsm_sm90_spread(const bsm_kernel *kernel, int resident_clusters, bsm_sm90_waves *waves); // given its `tiles`

static inline bool bsm_sm90_is_off_the_grid(const bsm_problem *problem, bsm_side side) {
    return problem->op == BSM_OP_GROUPED_OFFSETS && problem->cut == (side == BSM_SIDE_A ? BSM_CUT_M : BSM_CUT_N);
}

// The bytes of M rows of D.
static inline double bsm_sm90_d_bytes(const bsm_problem *problem) {
    return (double)problem->m * (double)bsm_bytes_of(bsm_stored_type(problem), bsm_output_columns(problem));
}

// Whether sm90_swap takes B through registers.
static inline bool bsm_sm90_decodes_b(const bsm_problem *problem) {
    return bsm_is_microscaled(problem->b) || bsm_is_packed(problem);
}

// A family sets kernel->sm90's `swap` and `consumers`, then calls this.
bsm_status bsm_sm90_resolve(bsm_kernel *kernel, const bsm_device *device);

// Chooses the main loop, and the form in which each operand reaches it.
bsm_status bsm_sm90_resolve_operands(bsm_kernel *kernel);

// How many tiles of this width share one block of a quantized D. It is usually 1.
int bsm_sm90_amax_sharers(const bsm_problem *problem, int tile_n);

// Into how many slices TMA cuts an operand's tile.
int bsm_sm90_slices(const bsm_kernel *kernel, bsm_side side);

// The row blocks of one warpgroup.
static inline int bsm_sm90_row_blocks(const bsm_sm90_layout *l) { return l->rows / SM90_MMA_M / l->warpgroups; }

// Each math warp has two mailboxes, which epilogues/cluster_amax.cuh lays out.
int bsm_sm90_mailbox_bytes(const bsm_sm90_layout *layout);

// The most stages with which this many blocks fit on one SM.
int bsm_sm90_stages_that_fit(const bsm_sm90_layout *layout, const bsm_device *device, int blocks);

// What a config that leaves these open gets.
int bsm_sm90_usual_band(const bsm_kernel *kernel, const bsm_device *device);
int bsm_sm90_usual_evict(const bsm_kernel *kernel);
int bsm_sm90_usual_prefetch(const bsm_kernel *kernel);

// The waves that the usual card would run under the expected load, for work with no driver to ask.
bsm_sm90_waves bsm_sm90_likely_waves(const bsm_kernel *kernel, const bsm_device *device);

void bsm_sm90_offer_variations(bsm_enumeration *e, const bsm_kernel *kernel);
bool bsm_sm90_is_pointless(const bsm_kernel *kernel, const bsm_device *device);
double bsm_sm90_estimate_us(const bsm_kernel *kernel, const bsm_device *device);
void bsm_sm90_write_prelude(const bsm_kernel *kernel, bsm_buffer *source);
size_t bsm_sm90_workspace_limit(const bsm_problem *problem);
size_t bsm_sm90_workspace_bytes(const bsm_kernel *kernel, int64_t m);
void bsm_sm90_plan(const bsm_kernel *kernel, const bsm_checked_operands *operands, int resident_clusters,
                   bsm_plan *whole);
void bsm_sm90_fit_to_layer(const bsm_place_in_layer *place, bsm_plan *plan);

bool bsm_sm90_has_head_start(const bsm_kernel *kernel);
// `plan` has its grid and its other arguments.
bsm_head_start bsm_sm90_plan_head_start(const bsm_kernel *kernel, const bsm_checked_operands *operands,
                                        const bsm_sm90_waves *waves, const bsm_launch_plan *plan);

// Offers a tile with each cluster shape, split and variant. `level` is the lowest that holds the tile.
void bsm_sm90_offer_tile(bsm_enumeration *e, int tile_m, int tile_n, bsm_level level);

// The lowest last digit of a level that holds this many columns.
int bsm_sm90_width_digit(int columns);

#define BSM_SM90_FAMILY                                                                                                \
    .arch = "sm_90a", .workspace_limit = bsm_sm90_workspace_limit, .function_name = "blocksmith_gemm",                 \
    .workspace_bytes = bsm_sm90_workspace_bytes, .is_pointless = bsm_sm90_is_pointless,                                \
    .estimate_us = bsm_sm90_estimate_us, .write_prelude = bsm_sm90_write_prelude, .plan = bsm_sm90_plan,               \
    .fit_to_layer = bsm_sm90_fit_to_layer, .offer_variations = bsm_sm90_offer_variations

#endif
