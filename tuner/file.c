#include "file.h"

#include "base/numbers.h"
#include "harness/statistics.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MEGABYTES_MAX = 32, BYTES_MAX = MEGABYTES_MAX << 20 };

static bsm_status read_all(FILE *file, const char *path, char *text, size_t *length) {
    *length = fread(text, 1, BYTES_MAX + 1, file);
    if (ferror(file)) return BSM_FAIL(BSM_ERROR_ARGUMENT, "cannot read %s: %s", path, strerror(errno));
    if (*length > BYTES_MAX) return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is larger than %d MB", path, MEGABYTES_MAX);
    text[*length] = '\0';
    return BSM_OK;
}

bsm_status bsm_read_file(const char *path, char **text, size_t *length) {
    FILE *file = fopen(path, "rbe");
    if (!file) return BSM_FAIL(BSM_ERROR_ARGUMENT, "cannot read %s: %s", path, strerror(errno));

    // A pipe has no size to ask for, and pages that stay untouched cost nothing.
    char *room = malloc(BYTES_MAX + 1);
    const bsm_status status = room ? read_all(file, path, room, length) : BSM_OUT_OF_MEMORY();
    fclose(file);
    if (status != BSM_OK) {
        free(room);
        return status;
    }
    *text = room;
    return BSM_OK;
}

// ---- Writing

static bool is_database(const char *path) {
    static const char magic[] = "SQLite format 3";
    char start[sizeof magic] = "";
    FILE *file = fopen(path, "rbe");
    const bool found = file && fread(start, sizeof start, 1, file) == 1 && memcmp(start, magic, sizeof magic) == 0;
    if (file) fclose(file);
    return found;
}

// Closes the descriptor, which may be -1. Returns an errno, or 0.
static int write_all(int descriptor, const char *text, size_t length) {
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
    if (!file) return errno;
    const int error = fwrite(text, 1, length, file) == length ? 0 : errno;
    return fclose(file) != 0 && !error ? errno : error;
}

// Only root may keep the owner. If the group cannot be kept either, the new group gets no more than everyone else.
static void inherit_access(int descriptor, const struct stat *old) {
    const bool same_group =
        fchown(descriptor, old->st_uid, old->st_gid) == 0 || fchown(descriptor, (uid_t)-1, old->st_gid) == 0;
    const mode_t everyones = (old->st_mode & S_IRWXO) << 3;
    fchmod(descriptor, old->st_mode & (S_IRWXU | S_IRWXO | (same_group ? S_IRWXG : everyones)));
}

// `old` is NULL for a new file. The draft's name is short, since the file's own may be as long as a name can be.
static int write_then_rename(const char *path, const struct stat *old, const char *text, size_t length) {
    char target[PATH_MAX], draft[PATH_MAX + 64];
    if (realpath(path, target)) path = target; // a link stays a link
    const char *slash = strrchr(path, '/');
    snprintf(draft, sizeof draft, "%.*sblocksmith-%d-%.6f.part", slash ? (int)(slash + 1 - path) : 0, path,
             (int)getpid(), bsm_seconds());
    const int descriptor = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old ? 0600 : 0666);
    if (descriptor < 0) return errno;
    if (old) inherit_access(descriptor, old);
    int error = write_all(descriptor, text, length);
    if (!error && rename(draft, path) != 0) error = errno;
    if (error) unlink(draft);
    return error;
}

static volatile sig_atomic_t deferred_signal;

static void defer_signal(int signal_number) { deferred_signal = signal_number; }

// An interrupt waits until the draft is renamed or removed. A signal mask would cover only the calling thread.
static int replace_uninterrupted(const char *path, const struct stat *old, const char *text, size_t length) {
    static const int signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGXFSZ};
    const struct sigaction deferring = {.sa_handler = defer_signal, .sa_flags = SA_RESTART};
    struct sigaction before[BSM_COUNT(signals)];
    deferred_signal = 0;
    for (int i = 0; i < BSM_COUNT(signals); i++) sigaction(signals[i], &deferring, &before[i]);
    const int error = write_then_rename(path, old, text, length);
    for (int i = 0; i < BSM_COUNT(signals); i++) sigaction(signals[i], &before[i], NULL);
    if (deferred_signal) raise(deferred_signal);
    return error;
}

bsm_status bsm_write_file(const char *path, const char *text, size_t length) {
    struct stat old;
    const bool exists = stat(path, &old) == 0, special = exists && !S_ISREG(old.st_mode);
    if (!special && is_database(path))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is a cache or another database, so it is not overwritten", path);
    const int error = special ? write_all(open(path, O_WRONLY | O_CLOEXEC), text, length)
                              : replace_uninterrupted(path, exists ? &old : NULL, text, length);
    return error ? BSM_FAIL(BSM_ERROR_CACHE, "cannot write %s: %s", path, strerror(error)) : BSM_OK;
}
