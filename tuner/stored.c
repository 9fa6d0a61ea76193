#include "stored.h"

#include "base/numbers.h"
#include "lookup.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// The stored key has a literal M where the problem's text has the number.
bsm_line bsm_stored_problem_text(const bsm_result *result) {
    const char *mark = strstr(result->problem, " Mx");
    if (!mark) return bsm_line_of("%s", result->problem);
    return bsm_line_of("%.*s %" PRId64 "%s", (int)(mark - result->problem), result->problem, result->m, mark + 2);
}

bsm_status bsm_stored_problem(const bsm_result *result, bsm_problem *problem) {
    BSM_TRY(bsm_problem_parse(bsm_stored_problem_text(result).text, problem));
    const bsm_line key = bsm_problem_key(problem);
    if (strcmp(key.text, result->problem) == 0) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "'%s' would be looked up as '%s'", result->problem, key.text);
}

bsm_status bsm_stored_kernel(const bsm_result *result, bsm_kernel *kernel) {
    bsm_problem problem;
    bsm_device device;
    bsm_config config;
    BSM_TRY(bsm_stored_problem(result, &problem));
    BSM_TRY(bsm_device_of_arch(result->arch, &device));
    BSM_TRY(bsm_config_parse(result->config, &config));
    return bsm_resolve(&problem, &device, &config, kernel);
}

bool bsm_stored_key_today(const bsm_result *result, bsm_cubin_key *key) {
    bsm_kernel kernel;
    return bsm_stored_kernel(result, &kernel) == BSM_OK && bsm_kernel_key(&kernel, key) == BSM_OK;
}

const char *bsm_stored_card(const bsm_result *result) { return result->card[0] ? result->card : "unmeasured"; }

bsm_timing bsm_stored_timing(const bsm_result *result) {
    return (bsm_timing){
        .time_us = result->time_us, .spread_us = result->spread_us, .rounds = result->rounds, .method = result->method};
}

bsm_stored_state bsm_state_of(const bsm_result *result) {
    bsm_cubin_key key;
    if (!bsm_stored_key_today(result, &key)) return BSM_UNUSABLE;
    return strcmp(key.text, result->cubin_key) == 0 ? BSM_CURRENT : BSM_STALE;
}

const char *bsm_state_name(bsm_stored_state state) {
    static const char *const names[] = {[BSM_CURRENT] = "current", [BSM_STALE] = "stale", [BSM_UNUSABLE] = "unusable"};
    return names[state];
}

bool bsm_are_comparable(bsm_timing one, bsm_timing other) {
    return one.time_us > 0 && other.time_us > 0 && one.method == other.method;
}

const char *bsm_time_verdict(bsm_timing before, bsm_timing after) {
    const double drift = 0.03;
    if (!bsm_are_comparable(before, after)) return NULL;
    const double noise = fmax(before.spread_us + after.spread_us, drift * before.time_us);
    if (fabs(after.time_us - before.time_us) <= noise) return "same";
    return after.time_us > before.time_us ? "slower" : "faster";
}

bsm_status bsm_visit_results(bsm_store *store, bsm_result_table table, const bsm_problem *problem, const char *arch,
                             const char *card, bsm_result_visitor *visitor, void *context) {
    const bsm_line key = bsm_problem_key(problem);
    const bsm_result_filter place = {key.text, problem->m, arch, card};
    return bsm_store_status(!store || bsm_store_visit(store, table, place, visitor, context));
}

// ---- Lists

// The texts go into one block, which starts with the problem.
static bool take_texts(bsm_result *result) {
    const char **texts[] = {&result->problem,   &result->arch,  &result->card,   &result->config,
                            &result->cubin_key, &result->stage, &result->reason, &result->toolchain};
    size_t bytes = 0;
    for (int i = 0; i < BSM_COUNT(texts); i++) bytes += strlen(*texts[i]) + 1;
    char *room = malloc(bytes);
    for (int i = 0; room && i < BSM_COUNT(texts); i++) {
        const char *borrowed = *texts[i];
        *texts[i] = room;
        room = stpcpy(room, borrowed) + 1;
    }
    return room != NULL;
}

static void keep_result(void *context, const bsm_result *result) {
    bsm_results *results = context;
    bsm_result copy = *result;
    bsm_result *all = bsm_grow(results->all, results->count, sizeof *all);
    if (all) results->all = all;
    if (all && take_texts(&copy))
        results->all[results->count++] = copy;
    else
        results->failed = true;
}

bsm_status bsm_results_load(bsm_store *store, bsm_result_table table, bsm_result_filter filter, bsm_results *results) {
    BSM_TRY(bsm_store_status(!store || bsm_store_visit(store, table, filter, keep_result, results)));
    return results->failed ? BSM_OUT_OF_MEMORY() : BSM_OK;
}

void bsm_results_free(bsm_results *results) {
    for (size_t i = 0; i < results->count; i++) free((void *)results->all[i].problem);
    free(results->all);
    *results = (bsm_results){0};
}

bsm_result_filter bsm_same_place(const bsm_result *result) {
    return (bsm_result_filter){result->problem, result->m, result->arch, result->card};
}
