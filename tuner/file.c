#include "file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
