// Reading and writing the short texts that name problems and configs, and growing long ones.
#ifndef BSM_TEXT_H
#define BSM_TEXT_H

#include "base/status.h"

#include <stdbool.h>

enum { BSM_LINE_MAX = 1024 }; // holds the longest problem and config, which are cache keys

// A short text that is passed and returned by value.
typedef struct {
    char text[BSM_LINE_MAX];
} bsm_line;

bsm_line bsm_line_of(const char *format, ...) __attribute__((format(printf, 1, 2)));
void bsm_line_add(bsm_line *line, const char *format, ...) __attribute__((format(printf, 2, 3)));

// A text that grows. Running out of memory is latched in `failed`, so a writer checks once, at the end.
typedef struct {
    char *text;
    size_t length, capacity;
    bool failed;
} bsm_buffer;

void bsm_buffer_add(bsm_buffer *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));
void bsm_buffer_append(bsm_buffer *buffer, const char *text, size_t length);

// Reads `count` whole numbers in [min, max] joined by 'x', such as 128x160. Errors call the text `what`.
bsm_status bsm_parse_integers(const char *what, const char *text, int count, int64_t min, int64_t max, int64_t *values);

// Finds `text` among `count` names, of which some may be NULL. The error lists them.
bsm_status bsm_parse_choice(const char *what, const char *text, const char *const *names, int count, int *index);

// Copies `text` into `storage` and cuts it at white space.
enum { BSM_WORDS_MAX = 64 };
bsm_status bsm_split_words(const char *what, const char *text, bsm_line *storage, char *words[BSM_WORDS_MAX],
                           int *count);

// Cuts name=value at the sign, which leaves the name in `word`.
bsm_status bsm_split_assignment(const char *what, char *word, const char **value);

#endif
