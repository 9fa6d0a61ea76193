// Reading the small files that users hand to the tuner.
#ifndef BSM_FILE_H
#define BSM_FILE_H

#include "status.h"

// Reads a file or a pipe to its end. The caller frees `text`, which has a NUL after its `length` bytes.
bsm_status bsm_read_file(const char *path, char **text, size_t *length);

#endif
