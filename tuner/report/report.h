// The report: one HTML page with no script, which loads nothing.
#ifndef BSM_REPORT_H
#define BSM_REPORT_H

#include "steps.h"

enum { BSM_REPORT_WINNERS_MAX = 20000 };

// ---- standings.c

// A winner, and how it stands against the other candidates.
typedef struct {
    const bsm_result *winner;
    bsm_stored_state state;
    bool timed; // measured and current. Only then is the rest set.
    bsm_problem problem;
    double tflops, gb_per_s;
    int candidates;       // that were timed by the winner's method
    bsm_timing runner_up; // zero if there is none
} bsm_standing;

// In the order of card, problem and M. Unmeasured winners come last.
typedef struct {
    bsm_standing *all;
    int count;
    bsm_results winners;
} bsm_standings;

// The caller frees them either way.
bsm_status bsm_standings_load(bsm_store *store, bsm_standings *standings);
void bsm_standings_free(bsm_standings *standings);

// ---- charts.c. Each draws the timed standings from `first` up to `end`, and nothing if there are too few.

void bsm_draw_roofline(const bsm_standing *first, const bsm_standing *end, FILE *page); // of one card
void bsm_draw_times(const bsm_standing *first, const bsm_standing *end, FILE *page);    // of one layer

// ---- steps.c

typedef struct {
    const bsm_model *model; // which may have no layers
    const bsm_batches *batches;
    bsm_store *store;
} bsm_reported_model;

bsm_status bsm_write_steps(const bsm_reported_model *of, const bsm_result *on_card, FILE *page);

// ---- page.c

bsm_status bsm_write_page(const bsm_standings *standings, const char *cache_name, const bsm_reported_model *of,
                          FILE *page);

#endif
