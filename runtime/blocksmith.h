/* blocksmith's runtime: open a cache, prepare a problem, launch it.
 *
 * A call that can fail returns a status, and bsm_last_error() says why. The library never prints, exits or aborts.
 * The caller owns the CUDA context, the stream and all device memory. */
#ifndef BLOCKSMITH_H
#define BLOCKSMITH_H

#include "blocksmith_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Tuned kernels in one or more files. Threads and contexts may share it, and a forked child may go on with it. */
typedef struct bsm_cache bsm_cache;

/* The kernels of a GEMM, a conversion or a layer, loaded into one CUDA context. It never changes, so threads and
 * streams may share it. */
typedef struct bsm_gemm bsm_gemm;

/* cudaStream_t and CUstream are both this type. NULL is the legacy default stream. */
typedef struct CUstream_st *bsm_stream;

/* The steps of a look-up, in the order in which they are tried. A later release may put a new one between two, so the
 * values do not tell that order. */
typedef enum bsm_origin {
    BSM_ORIGIN_EXACT = 1,      /* the winner for this M on this kind of card */
    BSM_ORIGIN_NEAREST_M = 2,  /* the winner for a neighbouring M on this kind of card */
    BSM_ORIGIN_OTHER_CARD = 3, /* a winner on another card of this architecture */
    BSM_ORIGIN_UNMEASURED = 4, /* the cost model's choice, stored by `tune --arch` */
    BSM_ORIGIN_COST_MODEL = 5  /* the cost model's choice, made now */
} bsm_origin;

typedef struct bsm_open_options {
    size_t size;
    const char *shipped; /* a read-only cache that lies under the first one */
    int64_t writable;    /* 1: create the file if it is missing, and keep what bsm_prepare compiles */
    /* A CSV file to which bsm_prepare adds the problems that were not tuned, for `blocksmith tune --shapes`.
     * NULL means $BLOCKSMITH_MISS_LOG, if that is set. */
    const char *miss_log;
    /* If set, a file that cannot be used does not fail bsm_open, which says why here, once, and goes on without it. */
    void (*on_unusable_file)(void *user_data, const char *message);
    void *user_data; /* passed to on_unusable_file */
} bsm_open_options;

typedef struct bsm_prepare_options {
    size_t size;
    int64_t max_m;          /* serve every M from the problem's m up to this; 0 means the problem's m alone */
    bsm_origin last_origin; /* forbid the look-up steps after this one; 0 allows all */
    int32_t no_compile;     /* 1: use stored cubins only, and never open NVRTC */
} bsm_prepare_options;

/* The kernel that serves one M. A later release may add parameters to its config. */
typedef struct bsm_choice {
    size_t size;
    const char *config; /* valid until bsm_release */
    int64_t tuned_m;    /* the M for which it was chosen */
    double time_us;     /* measured at tuned_m; 0 if this very kernel was never timed */
    bsm_origin origin;
    int32_t compiled; /* 1 if bsm_prepare had to compile it */
} bsm_choice;

/* The library's version, such as "0.1.0". */
BSM_API const char *bsm_version(void);

/* Reads a problem as the command line prints it, such as "mm bf16 16x4096x7168 out=fp32". Set problem->size first. */
BSM_API bsm_status bsm_parse_problem(const char *text, bsm_problem *problem);

/* The bytes of one packed matrix: a GEMM's packed B for one group, what pack writes, or what unpack reads. */
BSM_API bsm_status bsm_packed_bytes(const bsm_problem *problem, size_t *bytes);

/* Opens a cache, read-only unless the options say otherwise. `options` may be NULL.
 * A NULL path means $BLOCKSMITH_CACHE, else blocksmith/cache.db under the XDG cache folder; that default file may be
 * missing, and is then an empty cache. A cache holds executable code: open only files that you trust. */
BSM_API bsm_status bsm_open(const char *path, const bsm_open_options *options, bsm_cache **cache);

/* Prepared problems outlive their cache. NULL is ignored. */
BSM_API void bsm_close(bsm_cache *cache);

/* Finds the problem's kernels and loads them into the current context. It may read the cache, compile and
 * synchronise, so call it before serving or capturing. It never tunes. A kernel that cannot be compiled, loaded or
 * fitted on the device gives way to the next choice that last_origin allows. `options` may be NULL. */
BSM_API bsm_status bsm_prepare(bsm_cache *cache, const bsm_problem *problem, const bsm_prepare_options *options,
                               bsm_gemm **gemm);

/* Unloads the kernels. Their launches must have ended, and no graph may still hold them. Call it before their context
 * is destroyed or reset. NULL is ignored. */
BSM_API void bsm_release(bsm_gemm *gemm);

/* Says which kernel serves `m`, and where it came from. Set choice->size first. */
BSM_API bsm_status bsm_describe(const bsm_gemm *gemm, int64_t m, bsm_choice *choice);

/* The same for each part of a layer, in the order of their launches. Any other problem has one part. */
BSM_API int bsm_part_count(const bsm_gemm *gemm, int64_t m);
BSM_API bsm_status bsm_describe_part(const bsm_gemm *gemm, int part, int64_t m, bsm_choice *choice);

/* The workspace that is enough for every prepared M. Launches that may overlap need one each. */
BSM_API size_t bsm_workspace_bytes(const bsm_gemm *gemm);

/* Checks the operands and enqueues the work. It does not allocate, lock, read files or synchronise, so it is safe
 * under graph capture and from many threads. The current context must be the one of bsm_prepare, or none; a device's
 * green contexts count as its primary context. No output or workspace may overlap another buffer, but C or a
 * residual may be its own sum. */
BSM_API bsm_status bsm_launch(const bsm_gemm *gemm, const bsm_operands *operands, bsm_stream stream);

#ifdef __cplusplus
}
#endif

#endif
