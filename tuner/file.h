// Reading the small files that users hand to the tuner, and writing those that it hands back.
#ifndef BSM_FILE_H
#define BSM_FILE_H

#include "base/status.h"

// Reads a file or a pipe to its end. The caller frees `text`, which has a NUL after its `length` bytes.
bsm_status bsm_read_file(const char *path, char **text, size_t *length);

// Replaces the file whole or not at all, keeping its mode, and never an SQLite file. A device or a pipe is simply
// written to.
bsm_status bsm_write_file(const char *path, const char *text, size_t length);

#endif
