// `space` and `emit`: the commands that need only the generator.
#include "command.h"

#include "search/emit.h"

#include <stdlib.h>

typedef struct {
    const bsm_candidates *candidates;
    bsm_device device;
    bsm_table listing;
} session;

static const char *const columns[] = {"problem", "rank", "estimate_us", "threads", "shared_bytes", "config", NULL};

static bsm_status list_problem(void *context, const bsm_problem *problem) {
    session *run = context;
    bsm_space space = {0};
    const bsm_status status = bsm_candidates_for(run->candidates, problem, &run->device, &space);
    const bsm_line name = bsm_problem_text(problem);
    for (int i = 0; status == BSM_OK && i < space.count; i++) {
        const bsm_kernel *kernel = &space.kernels[i];
        bsm_table_text(&run->listing, name.text);
        bsm_table_integer(&run->listing, i + 1);
        bsm_table_number(&run->listing, kernel->estimate_us, 1);
        bsm_table_integer(&run->listing, kernel->threads);
        bsm_table_integer(&run->listing, kernel->shared_bytes);
        bsm_table_text(&run->listing, bsm_config_text(&kernel->config).text);
    }
    bsm_space_free(&space);
    return status;
}

int bsm_command_space(const bsm_request *request) {
    session run = {.candidates = &request->candidates, .listing = {.columns = columns, .grouped = true}};
    const bsm_status status = bsm_device_to_describe(request, &run.device);
    if (status != BSM_OK) return bsm_report(status);
    const int exit_status = bsm_for_each_problem(request, list_problem, &run);
    return bsm_finish_listing(request, &run.listing, exit_status);
}

static bsm_status print_source(const bsm_kernel *kernel) {
    char *source;
    BSM_TRY(bsm_emit(kernel, &source));
    printf("// Problem: %s\n// Config: %s\n%s", bsm_problem_text(&kernel->problem).text,
           bsm_config_text(&kernel->config).text, source);
    free(source);
    return BSM_OK;
}

static bsm_status emit_problem(void *context, const bsm_problem *problem) {
    const session *run = context;
    bsm_space space = {0};
    bsm_status status = bsm_candidates_for(run->candidates, problem, &run->device, &space);
    if (status == BSM_OK) status = print_source(&space.kernels[0]);
    bsm_space_free(&space);
    return status;
}

int bsm_command_emit(const bsm_request *request) {
    if (request->problems.count > 1 || request->candidates.configs.count > 1)
        return bsm_report(
            BSM_FAIL(BSM_ERROR_ARGUMENT, "emit prints one source, so it takes one problem and at most one --config"));
    session run = {.candidates = &request->candidates};
    const bsm_status status = bsm_device_to_describe(request, &run.device);
    return status == BSM_OK ? bsm_for_each_problem(request, emit_problem, &run) : bsm_report(status);
}
