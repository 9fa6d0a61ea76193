// What the report says about each winner.
#include "report.h"

#include "lookup.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// Finalists ran more rounds, and in turns with the winner, so their times come before those of the screening.
static void weigh_rival(void *context, const bsm_result *rival) {
    bsm_standing *standing = context;
    if (rival->method != standing->winner->method) return;
    if (strcmp(rival->config, standing->winner->config) == 0 || bsm_state_of(rival) != BSM_CURRENT) return;
    standing->candidates++;
    if (rival->rounds > standing->runner_up.rounds) standing->runner_up = bsm_stored_timing(rival);
}

static bsm_status assess(bsm_store *store, const bsm_result *winner, bsm_standing *standing) {
    *standing = (bsm_standing){.winner = winner, .state = bsm_state_of(winner)};
    if (!winner->card[0] || standing->state != BSM_CURRENT) return BSM_OK;
    BSM_TRY(bsm_stored_problem(winner, &standing->problem));
    standing->timed = true;
    standing->tflops = bsm_problem_flops(&standing->problem) / winner->time_us / 1e6;
    standing->gb_per_s = bsm_problem_bytes(&standing->problem) / winner->time_us / 1e3;
    standing->candidates = 1;
    return bsm_store_status(bsm_store_visit(store, BSM_MEASUREMENTS, bsm_same_place(winner), weigh_rival, standing));
}

static int by_card_problem_and_m(const void *left, const void *right) {
    const bsm_result *a = left, *b = right;
    int order = !a->card[0] - !b->card[0];
    if (!order) order = strcmp(a->card, b->card);
    if (!order) order = strcmp(a->arch, b->arch);
    if (!order) order = strverscmp(a->problem, b->problem);
    return order ? order : (a->m > b->m) - (a->m < b->m);
}

bsm_status bsm_standings_load(bsm_store *store, bsm_standings *standings) {
    *standings = (bsm_standings){0};
    bsm_store_summary summary;
    BSM_TRY(bsm_store_status(bsm_store_summarize(store, &summary)));
    if (summary.winners > BSM_REPORT_WINNERS_MAX)
        return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "the cache has %" PRId64 " winners, and a report shows at most %d",
                        summary.winners, BSM_REPORT_WINNERS_MAX);

    bsm_results *winners = &standings->winners;
    BSM_TRY(bsm_results_load(store, BSM_WINNERS, (bsm_result_filter){.m = -1}, winners));
    if (winners->count == 0) return BSM_OK;
    qsort(winners->all, winners->count, sizeof *winners->all, by_card_problem_and_m);
    standings->all = calloc(winners->count, sizeof *standings->all);
    if (!standings->all) return BSM_OUT_OF_MEMORY();
    standings->count = (int)winners->count;
    for (int i = 0; i < standings->count; i++) BSM_TRY(assess(store, &winners->all[i], &standings->all[i]));
    return BSM_OK;
}

void bsm_standings_free(bsm_standings *standings) {
    free(standings->all);
    bsm_results_free(&standings->winners);
    *standings = (bsm_standings){0};
}
