// Compiles kernels on all cores, each distinct source once, and keeps the cubins in memory and in the cache.
// One thread calls these functions.
#ifndef BSM_COMPILE_POOL_H
#define BSM_COMPILE_POOL_H

#include "compiler.h"
#include "search/family.h"
#include "store.h"

typedef struct bsm_compile_pool bsm_compile_pool;
typedef struct bsm_build bsm_build;

// `store` may be NULL. With no `jobs`, there is one for each core. Each job is a helper, so main() must call
// bsm_serve_if_helper().
bsm_status bsm_pool_open(bsm_store *store, int jobs, bsm_compile_pool **pool);
void bsm_pool_close(bsm_compile_pool *pool);

// Builds start in the order in which they are ordered. `key` is the kernel's.
bsm_status bsm_pool_order(bsm_compile_pool *pool, const bsm_kernel *kernel, bsm_cubin_key key, bsm_build **build);

// A build that may be ordered soon. It takes only a core that the ordered ones leave idle, and is stored only if it is
// ordered.
bsm_status bsm_pool_foresee(bsm_compile_pool *pool, const bsm_kernel *kernel, bsm_cubin_key key);

// Drops the ordered builds that have not started. To be waited for, they must be ordered again.
void bsm_pool_cancel(bsm_compile_pool *pool);

// Whether this kernel is in memory, or being compiled.
bool bsm_pool_has(bsm_compile_pool *pool, bsm_cubin_key key);

// BSM_ERROR_COMPILE condemns this kernel; any other failure is the machine's. The cubin lives as long as the pool.
bsm_status bsm_pool_wait(bsm_compile_pool *pool, bsm_build *build, const bsm_cubin **cubin);

// How many builds that were ordered had to be compiled.
int bsm_pool_compiled(const bsm_compile_pool *pool);

// The sum of the processes' peaks of memory.
int64_t bsm_pool_peak_bytes(const bsm_compile_pool *pool);

#endif
