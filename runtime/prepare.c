// bsm_prepare and bsm_release. Everything slow happens here, so that a launch has nothing left to do.
#include "base/numbers.h"
#include "handles.h"
#include "miss_log.h"
#include "problem/designs.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static bsm_status read_request(const bsm_problem *problem, const bsm_prepare_options *how, bsm_gemm *gemm) {
    BSM_TRY(BSM_ADOPT(problem, &gemm->problem, BSM_FIRST_PROBLEM_BYTES));
    BSM_TRY(bsm_problem_finish(&gemm->problem));
    if ((unsigned)how->last_origin > BSM_ORIGIN_COST_MODEL)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "options.last_origin is %d, which is no bsm_origin", (int)how->last_origin);
    gemm->max_m = how->max_m ? how->max_m : problem->m;
    if (gemm->max_m < problem->m)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "options.max_m is %" PRId64 ", below the problem's m of %" PRId64,
                        gemm->max_m, problem->m);
    bsm_problem largest = gemm->problem;
    largest.m = gemm->max_m;
    return bsm_problem_finish(&largest) == BSM_OK ? BSM_OK
                                                  : BSM_FAIL(BSM_ERROR_ARGUMENT, "options.max_m: %s", bsm_last_error());
}

static bsm_status reopen_stores(bsm_cache *cache) {
    bool opened = true;
    pthread_mutex_lock(&cache->lock);
    for (int i = 0; i < cache->store_count && opened; i++) opened = bsm_store_reopen_if_inherited(cache->stores[i]);
    pthread_mutex_unlock(&cache->lock);
    return bsm_store_status(opened);
}

// NOLINTBEGIN(misc-no-recursion): no part is a layer
static bsm_status prepare_parts(bsm_cache *cache, bsm_prepare_options how, int64_t least_m, bsm_gemm *gemm) {
    bsm_problem whole = gemm->problem;
    whole.m = least_m;
    bsm_layer_parts *layer = gemm->layer = malloc(sizeof *layer);
    if (!layer) return BSM_OUT_OF_MEMORY();
    BSM_TRY(bsm_parts_of_layer(&whole, layer));
    const int64_t most = BSM_MIN(gemm->max_m, layer->pass_tokens);
    const int64_t fewest = most < gemm->max_m ? BSM_MIN(least_m, most / 2) : least_m;
    for (int i = 0; i < layer->count; i++) {
        bsm_problem part = layer->parts[i].problem;
        part.m = bsm_expected_rows(&layer->parts[i], fewest);
        how.max_m = bsm_expected_rows(&layer->parts[i], most);
        BSM_TRY(bsm_prepare(cache, &part, &how, &gemm->parts[i]));
        gemm->workspace_bytes = BSM_MAX(gemm->workspace_bytes, gemm->parts[i]->workspace_bytes);
    }
    bsm_layer_buffers buffers;
    bsm_lay_out_buffers(layer, most, &buffers);
    gemm->workspace_bytes += buffers.bytes;
    gemm->context = gemm->parts[0]->context;
    return BSM_OK;
}

static bsm_status prepare_fewer(bsm_cache *cache, bsm_prepare_options how, bsm_design design, int64_t most,
                                bsm_gemm *gemm) {
    bsm_problem layer = gemm->problem;
    layer.design = design;
    how.max_m = BSM_MIN(most, gemm->max_m);
    BSM_TRY(bsm_prepare(cache, &layer, &how, &gemm->fewer));
    gemm->workspace_bytes = BSM_MAX(gemm->workspace_bytes, gemm->fewer->workspace_bytes);
    return BSM_OK;
}

static double time_of_winner(void *lookup, const bsm_problem *part) {
    bsm_dispatch_table table = {0};
    const double time_us = bsm_look_up(lookup, part, part->m, &table) == BSM_OK ? table.entries[0].time_us : 0;
    free(table.entries);
    return time_us > 0 ? time_us : NAN;
}

// The unsorted design serves up to the most tokens at which this cache has it faster on this kind of card.
static bsm_status prepare_unsorted(bsm_cache *cache, bsm_prepare_options how, bsm_gemm *gemm) {
    bsm_problem layer = gemm->problem;
    bsm_device device;
    BSM_TRY(bsm_current_device(&gemm->context, &device));
    bsm_lookup lookup = {
        cache->stores,       cache->store_count, &device, BSM_ORIGIN_EXACT, .stored_cubins_only = how.no_compile,
        .lock = &cache->lock};
    for (layer.m = BSM_UNSORTED_TOKENS_MAX; layer.m >= BSM_MAX(gemm->problem.m, 1); layer.m--) {
        const bsm_design faster = bsm_with_faster_design(&layer, time_of_winner, &lookup).design;
        if (faster != layer.design) return prepare_fewer(cache, how, faster, layer.m, gemm);
    }
    return BSM_OK;
}

static bsm_status prepare_layer(bsm_cache *cache, bsm_prepare_options how, bsm_gemm *gemm) {
    const int64_t copied = bsm_most_tokens_to_copy(&gemm->problem);
    const bool spans_designs = gemm->problem.m <= copied && copied < gemm->max_m;
    BSM_TRY(prepare_parts(cache, how, spans_designs ? copied + 1 : gemm->problem.m, gemm));
    return spans_designs ? prepare_fewer(cache, how, BSM_DESIGN_FASTEST, copied, gemm)
                         : prepare_unsorted(cache, how, gemm);
}

static bsm_status prepare(bsm_cache *cache, const bsm_problem *problem, const bsm_prepare_options *options,
                          bsm_gemm *gemm) {
    bsm_prepare_options how = {0};
    if (options) BSM_TRY(BSM_ADOPT(options, &how, BSM_FIRST_PREPARE_OPTIONS_BYTES));
    how.size = sizeof how; // a layer passes it on
    BSM_TRY(read_request(problem, &how, gemm));
    bsm_problem largest = gemm->problem;
    largest.m = gemm->max_m;
    if (bsm_is_empty(&largest)) return BSM_OK;
    if (bsm_is_layer(&largest)) return prepare_layer(cache, how, gemm);
    bsm_device device;
    BSM_TRY(bsm_current_device(&gemm->context, &device));
    BSM_TRY(reopen_stores(cache));
    BSM_TRY(BSM_CU(CtxPushCurrent, gemm->context));
    const bsm_status status = bsm_load_kernels(cache, &device, &how, gemm);
    CUcontext popped = NULL;
    bsm_cu.CtxPopCurrent(&popped);
    if (cache->miss_log && status != BSM_ERROR_UNSUPPORTED)
        bsm_miss_log_add(cache->miss_log, &gemm->problem, gemm->max_m, &gemm->table);
    return status;
}

bsm_status bsm_prepare(bsm_cache *cache, const bsm_problem *problem, const bsm_prepare_options *options,
                       bsm_gemm **gemm) {
    BSM_REQUIRE(gemm);
    *gemm = NULL;
    BSM_REQUIRE(cache);
    bsm_gemm *prepared = calloc(1, sizeof *prepared);
    if (!prepared) return BSM_OUT_OF_MEMORY();
    const bsm_status status = prepare(cache, problem, options, prepared);
    if (status == BSM_OK)
        *gemm = prepared;
    else
        bsm_release(prepared);
    return status;
}

void bsm_release(bsm_gemm *gemm) {
    if (!gemm) return;
    for (int i = 0; i < BSM_LAYER_PARTS_MAX; i++) bsm_release(gemm->parts[i]);
    bsm_release(gemm->fewer);
    free(gemm->layer);
    bsm_unload_kernels(gemm);
    free(gemm);
}
// NOLINTEND(misc-no-recursion)
