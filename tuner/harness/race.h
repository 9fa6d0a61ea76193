// Timing. Each contender is one CUDA graph whose calls cycle over a workload's sets. Contenders take shuffled turns,
// and each timed replay comes right behind an untimed one, so that all see the same clocks and the same caches.
// With the serving method a plain kernel runs before each call, and its own time is taken off.
#ifndef BSM_RACE_H
#define BSM_RACE_H

#include "statistics.h"
#include "verify.h"

enum { BSM_CONTENDERS_MAX = 32 };

// Enqueues one call on these operands.
typedef bsm_status bsm_call(const void *context, const bsm_operands *operands, CUstream stream);

typedef struct {
    CUgraphExec graph;
    CUevent start, end;
    int calls;
    bool has_run;
} bsm_contender;

typedef struct {
    const bsm_workload *workload; // of the next contender to enter; all must share one harness
    bsm_method method;
    // 0, or a limit that makes the race brief at the cost of precision. Its graphs are then shorter, and those of a
    // long problem have fewer untimed replays.
    int calls_max;
    bool levels_rounds; // see bsm_level_rounds(); the benchmarks' method does not
    bsm_contender contenders[BSM_CONTENDERS_MAX];
    int count;
    bsm_contender plain; // the plain kernel alone, which takes turns with the contenders
    bsm_contender gauge; // the same, for bsm_race_gauge_clock()
    CUdeviceptr plain_values;
} bsm_race;

// A long problem gets graphs of 6 calls, in place of 32.
bool bsm_is_long(const bsm_problem *problem);

// The tuner's method for a problem. A long one hardly overlaps its neighbours, so it is always timed back to back.
bsm_method bsm_method_for(const bsm_problem *problem, bsm_method wanted);

bsm_status bsm_race_enter(bsm_race *race, bsm_call *call, const void *context);
bsm_status bsm_race_enter_launcher(bsm_race *race, const bsm_launcher *launcher);

// Gives the time of one call for each contender.
bsm_status bsm_race_run(bsm_race *race, int rounds, bsm_timing *timings);

// Times the plain kernel, which follows the card's clock to within 1%.
bsm_status bsm_race_gauge_clock(bsm_race *race, double *time_us);

void bsm_race_drop_last(bsm_race *race);
void bsm_race_clear(bsm_race *race);

#endif
