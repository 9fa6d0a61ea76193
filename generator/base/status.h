// Failures carry a status up the stack, and leave their message with the thread.
#ifndef BSM_STATUS_H
#define BSM_STATUS_H

#include "blocksmith_types.h"

enum { BSM_MESSAGE_MAX = 2048 };

// Sets the text of bsm_last_error(), which may itself be an argument.
void bsm_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define BSM_FAIL(status, ...) (bsm_set_error(__VA_ARGS__), (status))
#define BSM_OUT_OF_MEMORY() BSM_FAIL(BSM_ERROR_MEMORY, "out of host memory")

#define BSM_TRY(call)                                                                                                  \
    do {                                                                                                               \
        const bsm_status tried_ = (call);                                                                              \
        if (tried_ != BSM_OK) return tried_;                                                                           \
    } while (0)

#endif
