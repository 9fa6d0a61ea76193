// Kernel families, and the kernels that their configs resolve to. docs/architecture.md has the contract.
#ifndef BSM_FAMILY_H
#define BSM_FAMILY_H

#include "portable/layout.h"
#include "problem/lookahead.h"
#include "problem/operands.h"
#include "problem/problem.h"
#include "search/config.h"
#include "search/device.h"
#include "search/plan.h"
#include "sm90/layout.h"

// A prepass: a function in the same cubin that is launched ahead of the main one, with no cluster.
typedef struct {
    const char *name; // NULL if there is none
    int threads, shared_bytes;
} bsm_prepass;

// A config that is valid for a problem and a device, with everything that follows from it. Plain data.
// It is valid for every M: problem.m only guided the parameters that were left open.
typedef struct {
    bsm_problem problem;
    bsm_config config;
    char arch[sizeof((bsm_device){0}.arch)];
    const char *template_name;
    const char *mainloop; // its name, or empty in a family that has only one
    int threads;
    int registers; // the most that a computing thread may use
    int shared_bytes;
    bool prefers_l1;      // asks for the default carve-out, with a large L1, and not for the most shared memory
    bool has_full_grid;   // gives each tile a block, though its family's blocks are usually persistent
    bool multicasts;      // its cluster shares operands, and does not only split K
    bool compiles_slowly; // up to twice as long as its neighbours in a space
    int cluster_size, blocks_per_sm; // 1 unless the family says otherwise
    bsm_prepass prepass;
    double estimate_us; // the cost model's guess, never a measurement
    union {
        bsm_sm90_layout sm90;
        bsm_portable_layout portable;
        struct {
            int sm_count;
            int stages; // tiles that a block of the single-launch quantizer holds in shared memory
        } convert;
    };
} bsm_kernel;

// An instantiation level's digits, in CUTLASS's order.
typedef struct {
    int schedules, clusters, multiples, instructions;
} bsm_level;

static inline bsm_level bsm_with_schedules(bsm_level level, int at_least) {
    if (level.schedules < at_least) level.schedules = at_least;
    return level;
}

// The listing of one family's candidates. A family reads the first three fields, and leaves the rest to bsm_offer().
typedef struct {
    const bsm_family *family;
    const bsm_problem *problem;
    const bsm_device *device;
    bsm_level level;
    struct bsm_space *space;
    bsm_status status;
} bsm_enumeration;

// What a part of a layer cannot know from its own problem.
typedef struct {
    int64_t tokens;
    bool is_of_experts, follows_gemm, is_last;
} bsm_place_in_layer;

struct bsm_family {
    const char *name;
    const char *summary;
    const char *arch;                         // the one target that it runs on, or NULL if `resolve` decides
    bool (*is_for)(const bsm_device *device); // whether it is in this card's levels; NULL means wherever it runs
    // It has never run on the hardware that it is for, so it serves only where the tuner has seen it give right
    // results.
    bool is_unproven;
    const char *function_name;
    bsm_op conversion;              // the one that it computes, or 0 for the GEMMs
    bool reads_ids;                 // so that it also computes the GEMMs that do
    const bsm_param *const *params; // ends with NULL

    // Offers configs through bsm_offer(), each with the lowest level that holds it. They need not be valid.
    void (*enumerate)(bsm_enumeration *e);
    // Offers a few configs that differ from the kernel's in one launch argument, and may beat it. Optional.
    void (*offer_variations)(bsm_enumeration *e, const bsm_kernel *kernel);
    // Completes a kernel whose problem and config are set, or gives the reason for refusing it.
    bsm_status (*resolve)(bsm_kernel *kernel, const bsm_device *device);
    // Whether a valid kernel has a feature that does nothing for this shape. The levels leave it out. Optional.
    bool (*is_pointless)(const bsm_kernel *kernel, const bsm_device *device);
    double (*estimate_us)(const bsm_kernel *kernel, const bsm_device *device);
    void (*write_prelude)(const bsm_kernel *kernel, bsm_buffer *source);
    // The most workspace that any config needs for a problem. NULL if the family needs none.
    size_t (*workspace_limit)(const bsm_problem *problem);
    // These two run on the launch path, so they must not allocate. A larger M never needs less workspace.
    size_t (*workspace_bytes)(const bsm_kernel *kernel, int64_t m); // NULL if it is always the limit
    void (*plan)(const bsm_kernel *kernel, const bsm_checked_operands *operands, int resident_clusters, bsm_plan *plan);
    // These two are optional, and fit a plan to the other parts of a layer.
    void (*fit_to_layer)(const bsm_place_in_layer *place, bsm_plan *plan);
    void (*look_ahead)(const bsm_kernel *kernel, const bsm_next_weights *next, int resident_clusters, bsm_plan *plan);
};

extern const bsm_family *const bsm_families[];
extern const int bsm_family_count;

bsm_status bsm_family_find(const char *name, const bsm_family **family);

bool bsm_family_is_for(const bsm_family *family, const bsm_device *device);
bool bsm_family_computes(const bsm_family *family, const bsm_problem *problem); // judged by the op alone

// For a family's `resolve`.
#define BSM_REFUSE(...) BSM_FAIL(BSM_ERROR_UNSUPPORTED, __VA_ARGS__)

static inline int bsm_value_of(const bsm_kernel *kernel, int slot) { return kernel->config.values[slot][0]; }

// Gives a parameter's value, which becomes `usual` if the config left it open.
static inline int bsm_settle(bsm_kernel *kernel, int slot, int usual) {
    int *value = kernel->config.values[slot];
    if (*value == BSM_AUTO) *value = usual;
    return *value;
}

// BSM_ERROR_UNSUPPORTED means that the config is refused, and bsm_last_error() says why.
bsm_status bsm_resolve(const bsm_problem *problem, const bsm_device *device, const bsm_config *config,
                       bsm_kernel *kernel);

size_t bsm_workspace_of(const bsm_kernel *kernel, int64_t m);

// No kernel for this problem needs more.
size_t bsm_workspace_limit(const bsm_problem *problem);

// False if the config is refused or lies above the wanted level. Otherwise its kernel is left in `kernel`.
bool bsm_offer(bsm_enumeration *e, const bsm_config *config, bsm_level level, bsm_kernel *kernel);

// Parameters that rarely interact are varied one at a time. `digit` is the lowest first digit that holds the change.
typedef struct {
    int slot, value, digit;
    bool applies;
} bsm_refinement;

void bsm_offer_refinements(bsm_enumeration *e, const bsm_config *base, bsm_level level, const bsm_refinement *changes,
                           int count);

#endif
