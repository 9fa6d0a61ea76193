// The family that streams weights through registers, templates/streaming/.
#ifndef BSM_STREAMING_H
#define BSM_STREAMING_H

#include "problem/experts.h"
#include "search/family.h"

extern const bsm_family bsm_streaming;

enum {
    STREAMING_TILE,
    STREAMING_WARPS,
    STREAMING_SPLIT,
    STREAMING_ISA,
    // The rest are launch arguments, so configs that differ only in them share a cubin.
    STREAMING_PDL,
    STREAMING_EVICT,
    STREAMING_PREFETCH,
    STREAMING_PARAM_COUNT
};

enum { STREAMING_PDL_OFF, STREAMING_PDL_EARLY, STREAMING_PDL_LATE };
enum { STREAMING_EVICT_NONE, STREAMING_EVICT_B };

// The rows of B that one warp takes.
int bsm_streaming_part_rows(const bsm_kernel *kernel);

static inline int bsm_streaming_parts(const bsm_kernel *kernel) {
    return kernel->config.values[STREAMING_TILE][1] / bsm_streaming_part_rows(kernel);
}

// A block has `warps` warps for each of these.
static inline int bsm_streaming_teams(const bsm_problem *problem) {
    return problem->op == BSM_OP_EXPERT_DOWN ? bsm_choices_per_token(problem) : 1;
}

void bsm_streaming_enumerate(bsm_enumeration *e);
void bsm_streaming_offer_variations(bsm_enumeration *e, const bsm_kernel *kernel);
bool bsm_streaming_is_pointless(const bsm_kernel *kernel, const bsm_device *device);
double bsm_streaming_estimate_us(const bsm_kernel *kernel, const bsm_device *device);
int bsm_streaming_usual_evict(const bsm_kernel *kernel);

#endif
