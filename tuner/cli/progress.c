#include "progress.h"

#include "flags.h"
#include "harness/statistics.h"

#include <math.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ERASE_LINE "\r\x1b[K"

static const double REDRAW_SECONDS = 0.1, LOG_SILENCE_SECONDS = 30;

static int terminal_columns(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

static void add_time_left(bsm_line *line, double elapsed_s, double fraction_done) {
    if (fraction_done <= 0 || elapsed_s < 1) return; // too early to tell
    const long seconds = lround(ceil(elapsed_s * (1 - fraction_done) / fraction_done));
    if (seconds < 60)
        bsm_line_add(line, ", %lds left", seconds);
    else if (seconds < 3600)
        bsm_line_add(line, ", %ldm%02lds left", seconds / 60, seconds % 60);
    else
        bsm_line_add(line, ", %ldh%02ldm left", seconds / 3600, seconds / 60 % 60);
}

bsm_progress bsm_progress_start(int task_count) {
    const double now = bsm_seconds();
    return (bsm_progress){
        .on_terminal = isatty(STDERR_FILENO), .started_s = now, .shown_s = now, .task_count = task_count};
}

void bsm_progress_task(bsm_progress *progress, int task, const char *label) {
    progress->task = task;
    progress->label = bsm_line_of("%s", label);
}

static void redraw(bsm_progress *progress, int done, int total) {
    const double now = bsm_seconds();
    if (progress->drawn && done < total && now - progress->shown_s < REDRAW_SECONDS) return;

    bsm_line line = bsm_line_of("[%d/%d] %d of %d candidates", progress->task + 1, progress->task_count, done, total);
    const double task_done = total > 0 ? (double)done / total : 0;
    add_time_left(&line, now - progress->started_s, (progress->task + task_done) / progress->task_count);
    bsm_line_add(&line, ": %s", progress->label.text);
    // A line that wraps cannot be erased.
    fprintf(stderr, ERASE_LINE "%.*s", terminal_columns() - 1, line.text);
    progress->drawn = true;
    progress->shown_s = now;
}

static void write_log_line(bsm_progress *progress, const char *label, const char *state) {
    bsm_note("[%d/%d] %s: %s", progress->finished, progress->task_count, label, state);
    progress->shown_s = bsm_seconds();
}

void bsm_progress_step(bsm_progress *progress, int done, int total) {
    if (progress->on_terminal) {
        redraw(progress, done, total);
    } else if (bsm_seconds() - progress->shown_s >= LOG_SILENCE_SECONDS) {
        write_log_line(progress, progress->label.text, bsm_line_of("%d of %d candidates", done, total).text);
    }
}

void bsm_progress_finish_task(bsm_progress *progress, const char *label, const char *result) {
    progress->finished++;
    if (progress->on_terminal) return;
    bsm_line state = bsm_line_of("%s", result);
    if (progress->finished < progress->task_count)
        add_time_left(&state, bsm_seconds() - progress->started_s, (double)progress->finished / progress->task_count);
    write_log_line(progress, label, state.text);
}

void bsm_progress_erase(bsm_progress *progress) {
    if (progress->drawn) fputs(ERASE_LINE, stderr);
    progress->drawn = false;
}
