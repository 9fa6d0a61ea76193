// From noisy samples to a time, and from times to a winner.
#ifndef BSM_STATISTICS_H
#define BSM_STATISTICS_H

#include "store.h"

enum { BSM_FULL_ROUNDS = 11 };

typedef struct {
    double time_us;   // the median; 0 if no sample was usable
    double spread_us; // the interquartile range
    int rounds;
    bsm_method method;
} bsm_timing;

// Takes up to BSM_FULL_ROUNDS samples, and discards those that are not positive and finite.
bsm_timing bsm_timing_of(const double *samples, int count);

// A card at its power limit changes its clock between rounds. This scales each round to the median one's pace, so that
// the contenders' medians do not fall on different sides of such a step.
void bsm_level_rounds(double samples[][BSM_FULL_ROUNDS], int contenders, int rounds);

// The fastest, unless it beats `incumbent` (-1 for none) by no more than their noise. -1 if none has a time.
int bsm_pick_winner(const bsm_timing *timings, int count, int incumbent);

// Whether further rounds could find no winner that is more than 0.5% faster than the present leader.
bool bsm_is_decided(const bsm_timing *timings, int count);

// A seeded generator for shuffles and tests.
uint64_t bsm_random(uint64_t *state);

double bsm_seconds(void); // on a monotonic clock

#endif
