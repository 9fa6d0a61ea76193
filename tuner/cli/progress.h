// A line of progress, with the time left, that redraws itself on standard error if that is a terminal.
#ifndef BSM_PROGRESS_H
#define BSM_PROGRESS_H

#include "base/text.h"

typedef struct {
    bool on_terminal, drawn;
    double started_s, drawn_s;
    int task, task_count;
    bsm_line label;
} bsm_progress;

bsm_progress bsm_progress_start(int task_count);

// `task` counts from 0.
void bsm_progress_task(bsm_progress *progress, int task, const char *label);
void bsm_progress_step(bsm_progress *progress, int done, int total);

// Call it before writing anything else.
void bsm_progress_erase(bsm_progress *progress);

#endif
