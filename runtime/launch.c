// The calls on a prepared problem. None of them allocates, locks or waits.
#include "base/numbers.h"
#include "handles.h"
#include "overlap.h"

#include <inttypes.h>

static bsm_status check_m(const bsm_gemm *gemm, int64_t m) {
    if (m >= gemm->problem.m && m <= gemm->max_m) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "m is %" PRId64 ", but %s was prepared for m from %" PRId64 " to %" PRId64, m,
                    bsm_problem_key(&gemm->problem).text, gemm->problem.m, gemm->max_m);
}

static bsm_status find_entry(const bsm_gemm *gemm, int64_t m, int *index) {
    *index = bsm_dispatch_find(&gemm->table, m);
    if (*index >= 0) return BSM_OK;
    BSM_TRY(check_m(gemm, m));
    return BSM_FAIL(BSM_ERROR_NOT_FOUND, "an empty problem has no kernel");
}

static int64_t passes_of(const bsm_gemm *gemm, int64_t m) {
    return BSM_MAX(bsm_ceil_div(m, gemm->layer->pass_tokens), 1);
}

static const bsm_gemm *design_for(const bsm_gemm *gemm, int64_t m) {
    while (gemm->fewer && m <= gemm->fewer->max_m) gemm = gemm->fewer;
    return gemm;
}

// ---- Describing

bsm_status bsm_describe(const bsm_gemm *gemm, int64_t m, bsm_choice *choice) {
    BSM_REQUIRE(gemm);
    if (gemm->layer) return BSM_FAIL(BSM_ERROR_ARGUMENT, "a layer has several kernels; call bsm_describe_part");
    int index = 0;
    BSM_TRY(find_entry(gemm, m, &index));
    const bsm_dispatch_entry *entry = &gemm->table.entries[index];
    const bsm_loaded_kernel *loaded = &gemm->loaded[gemm->kernel_of_entry[index]];
    const bsm_choice answer = {.config = loaded->config.text,
                               .tuned_m = entry->tuned_m,
                               .time_us = entry->time_us,
                               .origin = bsm_origin_at(entry, m),
                               .compiled = loaded->compiled};
    return bsm_hand_back("choice", &answer, sizeof answer, choice, BSM_FIRST_CHOICE_BYTES, BSM_DROP_UNKNOWN);
}

int bsm_part_count(const bsm_gemm *gemm, int64_t m) {
    return !gemm ? 0 : gemm->layer ? design_for(gemm, m)->layer->count : 1;
}

bsm_status bsm_describe_part(const bsm_gemm *gemm, int part, int64_t m, bsm_choice *choice) {
    BSM_REQUIRE(gemm);
    if (part < 0 || part >= bsm_part_count(gemm, m))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "part is %d, but there are %d", part, bsm_part_count(gemm, m));
    if (!gemm->layer) return bsm_describe(gemm, m, choice);
    BSM_TRY(check_m(gemm, m));
    gemm = design_for(gemm, m);
    const int64_t tokens = bsm_ceil_div(m, passes_of(gemm, m));
    return bsm_describe(gemm->parts[part], bsm_expected_rows(&gemm->layer->parts[part], tokens), choice);
}

size_t bsm_workspace_bytes(const bsm_gemm *gemm) { return gemm ? gemm->workspace_bytes : 0; }

// ---- Launching

static bsm_status find_launcher(const bsm_gemm *gemm, int64_t m, const bsm_launcher **launcher) {
    int index = 0;
    BSM_TRY(find_entry(gemm, m, &index));
    *launcher = &gemm->loaded[gemm->kernel_of_entry[index]].launcher;
    return BSM_OK;
}

static bsm_status find_part(const bsm_gemm *gemm, int index, int64_t tokens, const bsm_launcher **launcher) {
    return find_launcher(gemm->parts[index], bsm_expected_rows(&gemm->layer->parts[index], tokens), launcher);
}

static bsm_status run_part(const bsm_gemm *gemm, int index, const bsm_checked_operands *checked,
                           const bsm_layer_pass *pass, bsm_stream stream) {
    const bsm_layer_part *part = &gemm->layer->parts[index];
    const bsm_launcher *launcher = NULL, *following = NULL;
    BSM_TRY(find_part(gemm, index, pass->tokens, &launcher));
    bsm_operands operands;
    bsm_operands_of_part(part, checked, pass, &operands);
    bsm_encoded_call call;
    BSM_TRY(bsm_launcher_encode(launcher, &operands, stream, &call));
    const bsm_family *family = launcher->kernel.config.family;
    const bsm_place_in_layer place = {.tokens = pass->tokens,
                                      .is_of_experts = gemm->problem.op == BSM_OP_MOE,
                                      .follows_gemm = index > 0 && !bsm_is_conversion(&part[-1].problem),
                                      .is_last = index + 1 == gemm->layer->count};
    if (family->fit_to_layer) family->fit_to_layer(&place, &call.plan);
    // A GEMM that joins a conversion on an SM is left with its L1, and a streaming one can then take twice as long.
    if (bsm_is_conversion(&part->problem) && !place.is_last) {
        BSM_TRY(find_part(gemm, index + 1, pass->tokens, &following));
        call.prefers_l1 = following->kernel.prefers_l1;
    }
    bsm_next_weights next;
    if (family->look_ahead && bsm_next_weights_of(gemm->layer, index, checked, pass->tokens, &next))
        family->look_ahead(&launcher->kernel, &next, launcher->resident_clusters, &call.plan);
    return bsm_launcher_enqueue(launcher, &call);
}

// All operands are checked before the first part starts, so a refused call changes nothing.
static bsm_status run_layer(const bsm_gemm *gemm, const bsm_operands *operands, bsm_stream stream) {
    const bsm_layer_parts *layer = gemm->layer;
    bsm_checked_operands checked;
    BSM_TRY(bsm_check_layer_operands(&gemm->problem, layer, operands, &checked));

    const int64_t passes = passes_of(gemm, operands->m), most = bsm_ceil_div(operands->m, passes);
    bsm_layer_buffers buffers;
    bsm_lay_out_buffers(layer, most, &buffers);
    size_t of_parts = 0;
    for (int i = 0; i < layer->count; i++) of_parts = BSM_MAX(of_parts, gemm->parts[i]->workspace_bytes);
    BSM_TRY(bsm_check_workspace(operands, buffers.bytes + of_parts));
    BSM_TRY(bsm_check_overlap(&gemm->problem, &checked, buffers.bytes + of_parts));

    for (int64_t number = 0; number < passes; number++) {
        const int64_t first = operands->m * number / passes;
        const bsm_layer_pass pass = {first, operands->m * (number + 1) / passes - first, &buffers};
        for (int i = 0; i < layer->count; i++) BSM_TRY(run_part(gemm, i, &checked, &pass, stream));
    }
    return BSM_OK;
}

static bsm_status run(const bsm_gemm *gemm, const bsm_operands *operands, bsm_stream stream) {
    if (gemm->layer) return run_layer(design_for(gemm, operands->m), operands, stream);
    const bsm_launcher *launcher = NULL;
    BSM_TRY(find_launcher(gemm, operands->m, &launcher));
    return bsm_launcher_run(launcher, operands, stream);
}

// A green context may launch the primary context's kernels. The driver refuses a kernel of any other context.
static bsm_status run_from_another_context(const bsm_gemm *gemm, const bsm_operands *operands, bsm_stream stream) {
    static const char remedy[] = "gemm was prepared in another CUDA context; prepare one for each context";
    if (!bsm_in_green_context()) return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s", remedy);
    const bsm_status status = run(gemm, operands, stream);
    return status == BSM_ERROR_CUDA ? BSM_FAIL(status, "%s, perhaps because %s", bsm_last_error(), remedy) : status;
}

bsm_status bsm_launch(const bsm_gemm *gemm, const bsm_operands *operands, bsm_stream stream) {
    BSM_REQUIRE(gemm);
    bsm_operands ours;
    BSM_TRY(BSM_ADOPT(operands, &ours, BSM_FIRST_OPERANDS_BYTES));
    bsm_problem problem = gemm->problem;
    problem.m = ours.m;
    if (ours.m >= 0 && bsm_is_empty(&problem)) return BSM_OK;
    BSM_TRY(check_m(gemm, ours.m));

    CUcontext current = NULL;
    BSM_TRY(BSM_CU(CtxGetCurrent, &current));
    if (current == gemm->context) return run(gemm, &ours, stream);
    if (current) return run_from_another_context(gemm, &ours, stream);
    BSM_TRY(BSM_CU(CtxPushCurrent, gemm->context));
    const bsm_status status = run(gemm, &ours, stream);
    bsm_cu.CtxPopCurrent(&current);
    return status;
}
