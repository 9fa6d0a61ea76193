// A series: every problem of a request is tuned into its cache, and then each has a match.
#ifndef BSM_SERIES_H
#define BSM_SERIES_H

#include "match.h"

typedef struct {
    const bsm_problem *problem; // in the request's list
    const bsm_device *device;
    bsm_score ours, peers[BSM_PEER_COUNT];
} bsm_fixture;

typedef bsm_status bsm_fixture_visitor(void *context, const bsm_fixture *fixture);

// Visits each match that succeeds, as it ends. Returns the exit status, and has reported any failure.
int bsm_run_series(const bsm_bench *bench, bsm_fixture_visitor *visitor, void *context);

// The peer's time over ours, or NaN.
double bsm_speedup_over(const bsm_fixture *fixture, bsm_peer peer);

// What was amiss with the peers, if anything.
bsm_line bsm_peer_notes(const bsm_fixture *fixture);

#endif
