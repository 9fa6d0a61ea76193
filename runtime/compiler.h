// NVRTC, opened at run time.
#ifndef BSM_COMPILER_H
#define BSM_COMPILER_H

#include "base/status.h"
#include "store.h"

typedef struct {
    const char *path;
    int major, minor;
} bsm_compiler_info;

static inline int bsm_compiler_version(const bsm_compiler_info *info) { return 100 * info->major + info->minor; }

// Opens $BLOCKSMITH_NVRTC if that is set, else the NVRTC that suits the driver. A failure names the remedy.
// `info` may be NULL. It is also filled if the failure is that NVRTC is too old, and is otherwise zero after one.
bsm_status bsm_compiler_load(bsm_compiler_info *info);

// Drops the image of a stored cubin that is too new for the driver, if compiling it again would help.
void bsm_drop_if_too_new(bsm_cubin *cubin);

// The cores that this process may use, and so the compiles that are worth running at once.
int bsm_core_count(void);

// Needs no NVRTC.
bsm_cubin_key bsm_source_key(const char *source, const char *arch);

// Threads may compile at once. A kernel that compiles but would be slow, because it spills or because ptxas
// serialised its wgmmas, gives BSM_ERROR_COMPILE like one that does not compile.
bsm_status bsm_compile(const char *source, const char *arch, bsm_cubin *cubin);

#endif
