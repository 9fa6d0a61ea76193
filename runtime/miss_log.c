#include "miss_log.h"

#include "base/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

// One column of canonical texts, so that versions whose problems have other fields can share a log.
static const char HEADER[] = "problem\n";

enum { LOG_BYTES_MAX = 1 << 20, NARROWEST_TILE = 8 };

typedef struct {
    int descriptor;
    bsm_buffer text;
    size_t stored_bytes; // of the text; the rest is new
} open_log;

static bsm_status fail_with_errno(const char *path) {
    return BSM_FAIL(BSM_ERROR_CACHE, "miss log '%.600s' cannot be written: %s", path, strerror(errno));
}

// The file is opened anew each time, so it may be moved away while a server runs.
static bsm_status lock_and_read(const char *path, open_log *log) {
    struct stat file;
    log->descriptor = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (log->descriptor < 0 || fstat(log->descriptor, &file) != 0) return fail_with_errno(path);
    if (!S_ISREG(file.st_mode)) return BSM_FAIL(BSM_ERROR_CACHE, "miss log '%.600s' is not a regular file", path);
    (void)flock(log->descriptor, LOCK_EX); // where there are no locks, a line may repeat, which the reader allows

    char block[4096];
    ssize_t bytes = 0;
    while (log->stored_bytes <= LOG_BYTES_MAX && (bytes = read(log->descriptor, block, sizeof block)) > 0) {
        bsm_buffer_append(&log->text, block, (size_t)bytes);
        log->stored_bytes += (size_t)bytes;
    }
    if (bytes < 0) return fail_with_errno(path);
    if (log->stored_bytes == 0) bsm_buffer_add(&log->text, "%s", HEADER);
    if (log->text.failed) return BSM_OUT_OF_MEMORY();
    if (strncmp(log->text.text, HEADER, strlen(HEADER)) != 0)
        return BSM_FAIL(BSM_ERROR_CACHE, "miss log '%.600s' holds something else: its first line is not 'problem'",
                        path);
    if (log->text.text[log->text.length - 1] != '\n') bsm_buffer_add(&log->text, "\n");
    return BSM_OK;
}

// Half a line could name another problem, so a short write is taken back.
static bool write_what_is_new(const open_log *log) {
    const size_t bytes = log->text.length - log->stored_bytes;
    if (log->text.failed || log->text.length > LOG_BYTES_MAX || bytes == 0) return true;
    const ssize_t written = write(log->descriptor, log->text.text + log->stored_bytes, bytes);
    if (written == (ssize_t)bytes) return true;
    if (written > 0 && ftruncate(log->descriptor, (off_t)log->stored_bytes) == 0) errno = ENOSPC;
    return false;
}

// A child that was forked meanwhile shares the descriptor, so closing it would not release the lock.
static void close_log(open_log *log) {
    if (log->descriptor >= 0) {
        flock(log->descriptor, LOCK_UN);
        close(log->descriptor);
    }
    free(log->text.text);
}

bsm_status bsm_miss_log_open(const char *path, char **absolute_path) {
    open_log log = {0};
    bsm_status status = lock_and_read(path, &log);
    if (status == BSM_OK && (!write_what_is_new(&log) || !(*absolute_path = realpath(path, NULL))))
        status = fail_with_errno(path);
    close_log(&log);
    return status;
}

// A range is meant to be served by neighbours, so there only a winner that is twice as far or more is a miss.
static bool is_miss(const bsm_dispatch_table *table, int64_t m, bool in_range) {
    const int index = bsm_dispatch_find(table, m);
    if (index < 0 || table->entries[index].stale) return true;
    const bsm_origin origin = bsm_origin_at(&table->entries[index], m);
    if (origin != BSM_ORIGIN_NEAREST_M || !in_range) return origin != BSM_ORIGIN_EXACT;
    return BSM_MAX(m, table->entries[index].tuned_m) > NARROWEST_TILE &&
           bsm_distance_to(&table->entries[index], m) >= 2;
}

static int64_t next_power_of_two(int64_t m) { return (int64_t)1 << (64 - __builtin_clzll((uint64_t)m)); }

static void add_once(open_log *log, const bsm_problem *problem) {
    const bsm_line line = bsm_line_of("\n%s\n", bsm_problem_text(problem).text);
    if (!strstr(log->text.text, line.text)) bsm_buffer_add(&log->text, "%s", line.text + 1);
}

void bsm_miss_log_add(const char *path, const bsm_problem *problem, int64_t max_m, const bsm_dispatch_table *table) {
    int64_t misses[64]; // a range stands for its ends and the powers of two between them
    int count = 0;
    for (int64_t m = BSM_MAX(problem->m, 1);; m = BSM_MIN(next_power_of_two(m), max_m)) {
        if (is_miss(table, m, max_m > problem->m)) misses[count++] = m;
        if (m >= max_m) break;
    }
    if (count == 0) return;

    char callers_error[BSM_MESSAGE_MAX];
    snprintf(callers_error, sizeof callers_error, "%s", bsm_last_error());
    open_log log = {0};
    if (lock_and_read(path, &log) == BSM_OK) {
        bsm_problem missed = *problem;
        for (int i = 0; i < count; i++) {
            missed.m = misses[i];
            add_once(&log, &missed);
        }
        (void)write_what_is_new(&log);
    }
    close_log(&log);
    bsm_set_error("%s", callers_error);
}
