// The calls on a prepared problem. None of them allocates, locks or waits.
#include "handles.h"

#include <inttypes.h>

static bsm_status find_entry(const bsm_gemm *gemm, int64_t m, int *index) {
    *index = bsm_dispatch_find(&gemm->table, m);
    if (*index >= 0) return BSM_OK;
    if (m >= gemm->problem.m && m <= gemm->max_m)
        return BSM_FAIL(BSM_ERROR_NOT_FOUND, "an empty problem has no kernel");
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "m is %" PRId64 ", but %s was prepared for m from %" PRId64 " to %" PRId64, m,
                    bsm_problem_key(&gemm->problem).text, gemm->problem.m, gemm->max_m);
}

bsm_status bsm_describe(const bsm_gemm *gemm, int64_t m, bsm_choice *choice) {
    BSM_REQUIRE(gemm);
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

size_t bsm_workspace_bytes(const bsm_gemm *gemm) { return gemm ? gemm->workspace_bytes : 0; }

// A green context may launch the primary context's kernels. The driver refuses a kernel of any other context.
static bsm_status launch_from_another_context(const bsm_launcher *launcher, const bsm_operands *operands,
                                              bsm_stream stream) {
    static const char remedy[] = "gemm was prepared in another CUDA context; prepare one for each context";
    if (!bsm_in_green_context()) return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s", remedy);
    const bsm_status status = bsm_launcher_run(launcher, operands, stream);
    return status == BSM_ERROR_CUDA ? BSM_FAIL(status, "%s, perhaps because %s", bsm_last_error(), remedy) : status;
}

bsm_status bsm_launch(const bsm_gemm *gemm, const bsm_operands *operands, bsm_stream stream) {
    BSM_REQUIRE(gemm);
    bsm_operands ours;
    BSM_TRY(BSM_ADOPT(operands, &ours, BSM_FIRST_OPERANDS_BYTES));
    bsm_problem problem = gemm->problem;
    problem.m = ours.m;
    if (ours.m >= 0 && bsm_is_empty(&problem)) return BSM_OK;
    int index = 0;
    BSM_TRY(find_entry(gemm, ours.m, &index));
    const bsm_launcher *launcher = &gemm->loaded[gemm->kernel_of_entry[index]].launcher;

    CUcontext current = NULL;
    BSM_TRY(BSM_CU(CtxGetCurrent, &current));
    if (current == gemm->context) return bsm_launcher_run(launcher, &ours, stream);
    if (current) return launch_from_another_context(launcher, &ours, stream);
    BSM_TRY(BSM_CU(CtxPushCurrent, gemm->context));
    const bsm_status status = bsm_launcher_run(launcher, &ours, stream);
    bsm_cu.CtxPopCurrent(&current);
    return status;
}
