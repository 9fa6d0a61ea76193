// A kernel that is loaded and ready. The API, the tuner and the tests all launch through this.
#ifndef BSM_LAUNCHER_H
#define BSM_LAUNCHER_H

#include "driver.h"
#include "search/family.h"

enum { BSM_PADDINGS = 4 };

// A block that asks for `shared_bytes` leaves room for fewer others, so that the card holds only so many clusters.
typedef struct {
    int shared_bytes, clusters;
} bsm_padding;

typedef struct {
    bsm_kernel kernel;
    bsm_role_set roles;
    CUfunction prepass, main;
    int resident_clusters;
    bool can_enlarge_l1; // for one launch
    // These grant a plan's placement.
    bool can_pair;
    bsm_padding paddings[BSM_PADDINGS]; // for one block on an SM, for two, and so on
} bsm_launcher;

// `module` holds the kernel's cubin in the current context, and must outlive the launcher.
bsm_status bsm_launcher_init(bsm_launcher *launcher, const bsm_kernel *kernel, CUmodule module,
                             const bsm_device *device);

// Checks the operands and enqueues the work, for any M.
bsm_status bsm_launcher_run(const bsm_launcher *launcher, const bsm_operands *operands, CUstream stream);

bsm_status bsm_check_workspace(const bsm_operands *operands, size_t needed);

// bsm_launcher_run in two halves, between which the plan may be added to.
typedef struct {
    bsm_plan plan;
    CUstream stream;
    bool prefers_l1; // whatever the kernel does
} bsm_encoded_call;

bsm_status bsm_launcher_encode(const bsm_launcher *launcher, const bsm_operands *operands, CUstream stream,
                               bsm_encoded_call *call);
bsm_status bsm_launcher_enqueue(const bsm_launcher *launcher, bsm_encoded_call *call);

#endif
