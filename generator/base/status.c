#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[BSM_MESSAGE_MAX];

const char *bsm_last_error(void) { return message; }

void bsm_set_error(const char *format, ...) {
    char text[BSM_MESSAGE_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    memcpy(message, text, strlen(text) + 1);
}
