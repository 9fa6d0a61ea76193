#include "file.h"

#include <errno.h>
#include <limits.h>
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

// Returns an errno, or 0.
static int write_all(const char *path, const char *text, size_t length) {
    FILE *file = fopen(path, "wbe");
    if (!file) return errno;
    const int error = fwrite(text, 1, length, file) == length ? 0 : errno;
    return fclose(file) != 0 && !error ? errno : error;
}

static int write_then_rename(const char *path, const char *text, size_t length) {
    char target[PATH_MAX], draft[PATH_MAX + 32];
    if (realpath(path, target)) path = target; // a link stays a link
    snprintf(draft, sizeof draft, "%s.%d.part", path, (int)getpid());
    int error = write_all(draft, text, length);
    if (!error && rename(draft, path) != 0) error = errno;
    if (error) unlink(draft);
    return error;
}

bsm_status bsm_write_file(const char *path, const char *text, size_t length) {
    struct stat status;
    const bool special = stat(path, &status) == 0 && !S_ISREG(status.st_mode);
    if (!special && is_database(path))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is a cache or another database, so it is not overwritten", path);
    const int error = special ? write_all(path, text, length) : write_then_rename(path, text, length);
    return error ? BSM_FAIL(BSM_ERROR_CACHE, "cannot write %s: %s", path, strerror(error)) : BSM_OK;
}
