#include "base/text.h"

#include "base/numbers.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bsm_line bsm_line_of(const char *format, ...) {
    bsm_line line = {0};
    va_list args;
    va_start(args, format);
    vsnprintf(line.text, sizeof line.text, format, args);
    va_end(args);
    return line;
}

void bsm_line_add(bsm_line *line, const char *format, ...) {
    const size_t length = strlen(line->text);
    va_list args;
    va_start(args, format);
    vsnprintf(line->text + length, sizeof line->text - length, format, args);
    va_end(args);
}

static bool reserve(bsm_buffer *buffer, size_t more) {
    if (buffer->length + more < buffer->capacity) return true;
    const size_t capacity = BSM_MAX(2 * buffer->capacity, buffer->length + more + 1);
    char *text = realloc(buffer->text, capacity);
    if (!text) return false;
    buffer->text = text;
    buffer->capacity = capacity;
    return true;
}

void bsm_buffer_append(bsm_buffer *buffer, const char *text, size_t length) {
    buffer->failed = buffer->failed || !reserve(buffer, length);
    if (buffer->failed) return;
    memcpy(buffer->text + buffer->length, text, length);
    buffer->length += length;
    buffer->text[buffer->length] = '\0';
}

void bsm_buffer_add(bsm_buffer *buffer, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    buffer->failed = buffer->failed || length < 0 || !reserve(buffer, (size_t)length);
    if (buffer->failed) return;
    va_start(args, format);
    buffer->length += (size_t)vsnprintf(buffer->text + buffer->length, (size_t)length + 1, format, args);
    va_end(args);
}

bsm_status bsm_parse_integers(const char *what, const char *text, int count, int64_t min, int64_t max,
                              int64_t *values) {
    const char *at = text;
    for (int i = 0; i < count; i++) {
        char *end = NULL;
        errno = 0;
        values[i] = strtoll(at, &end, 10);
        if (!isdigit((unsigned char)at[*at == '-']) || tolower((unsigned char)*end) != (i + 1 < count ? 'x' : '\0')) {
            if (count == 1) return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s '%.64s' is not a whole number", what, text);
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s '%.64s' is not of the form %s, in whole numbers", what, text,
                            count == 2 ? "MxN" : "MxNxK");
        }
        if (errno || values[i] < min || values[i] > max)
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s '%.64s' is out of range: %s from %" PRId64 " to %" PRId64, what,
                            text, count == 1 ? "it runs" : "each number runs", min, max);
        at = end + 1;
    }
    return BSM_OK;
}

bsm_status bsm_parse_choice(const char *what, const char *text, const char *const *names, int count, int *index) {
    for (*index = 0; *index < count; ++*index)
        if (names[*index] && strcmp(names[*index], text) == 0) return BSM_OK;
    bsm_line known = {0};
    for (int i = 0; i < count; i++)
        if (names[i]) bsm_line_add(&known, "%s%s", *known.text ? ", " : "", names[i]);
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "unknown %s '%.64s'; choose from %s", what, text, known.text);
}

bsm_status bsm_split_words(const char *what, const char *text, bsm_line *storage, char *words[BSM_WORDS_MAX],
                           int *count) {
    static const char blanks[] = " \t\r\n";
    const size_t length = strlen(text);
    if (length >= sizeof storage->text)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s '%.64s...' is longer than %d characters", what, text, BSM_LINE_MAX - 1);
    memcpy(storage->text, text, length + 1);
    char *rest = NULL;
    *count = 0;
    for (char *word = strtok_r(storage->text, blanks, &rest); word; word = strtok_r(NULL, blanks, &rest)) {
        if (*count == BSM_WORDS_MAX) return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s '%s' has too many words", what, text);
        words[(*count)++] = word;
    }
    return BSM_OK;
}

bsm_status bsm_split_assignment(const char *what, char *word, const char **value) {
    char *equals = strchr(word, '=');
    if (!equals) return BSM_FAIL(BSM_ERROR_ARGUMENT, "'%s' in a %s is not of the form name=value", word, what);
    *equals = '\0';
    *value = equals + 1;
    return BSM_OK;
}
