// Progress and the time left, on standard error. A terminal gets one line that redraws itself. A log gets a line for
// each task, and one now and then while a task takes long. The Python package reads those lines.
#ifndef BSM_PROGRESS_H
#define BSM_PROGRESS_H

#include "base/text.h"

typedef struct {
    bool on_terminal, drawn;
    double started_s, shown_s;
    int task, finished, task_count;
    bsm_line label;
} bsm_progress;

bsm_progress bsm_progress_start(int task_count);

// `task` counts from 0.
void bsm_progress_task(bsm_progress *progress, int task, const char *label);
void bsm_progress_step(bsm_progress *progress, int done, int total);
void bsm_progress_finish_task(bsm_progress *progress, const char *label, const char *result);

// Erases the terminal's line. Call it before writing anything else.
void bsm_progress_erase(bsm_progress *progress);

#endif
