#include "search/emit.h"

#include "search/templates.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char INCLUDE[] = "#include \"";
static const char PRELUDE[] = "prelude.cuh"; // the one include that is written, not embedded

typedef struct {
    bsm_buffer source;
    const char *prelude;
    bool included[BSM_TEMPLATES_MAX];
} emitter;

static bsm_status expand(emitter *e, const char *text);

static bsm_status include(emitter *e, const char *name) { // NOLINT(misc-no-recursion): each file is entered once
    const char *text = NULL;
    if (strcmp(name, PRELUDE) == 0) {
        text = e->prelude;
        e->prelude = "";
    }
    for (int i = 0; !text && bsm_templates[i].name; i++) {
        if (strcmp(bsm_templates[i].name, name) != 0) continue;
        text = e->included[i] ? "" : bsm_templates[i].text;
        e->included[i] = true;
    }
    if (!text) return BSM_FAIL(BSM_ERROR_COMPILE, "there is no template '%s'", name);
    return expand(e, text);
}

static bsm_status expand(emitter *e, const char *text) { // NOLINT(misc-no-recursion)
    for (const char *directive; (directive = strstr(text, INCLUDE));) {
        const char *start = directive + strlen(INCLUDE);
        bsm_line name = {0};
        bsm_line_add(&name, "%.*s", (int)strcspn(start, "\""), start);
        bsm_buffer_append(&e->source, text, (size_t)(directive - text));
        BSM_TRY(include(e, name.text));
        text = strchrnul(start, '\n');
    }
    bsm_buffer_append(&e->source, text, strlen(text));
    return BSM_OK;
}

static bsm_status emit(const char *name, const char *prelude, char **source) {
    emitter e = {.prelude = prelude};
    bsm_status status = include(&e, name);
    if (status == BSM_OK && e.source.failed) status = BSM_OUT_OF_MEMORY();
    if (status != BSM_OK) free(e.source.text);
    *source = status == BSM_OK ? e.source.text : NULL;
    return status;
}

bsm_status bsm_emit_template(const char *name, char **source) { return emit(name, NULL, source); }

bsm_status bsm_emit(const bsm_kernel *kernel, char **source) {
    const bsm_family *family = kernel->config.family;
    bsm_buffer prelude = {0};
    family->write_prelude(kernel, &prelude);
    const bsm_status status = prelude.failed ? BSM_OUT_OF_MEMORY() : emit(kernel->template_name, prelude.text, source);
    free(prelude.text);
    return status;
}

// The length of the comment or white space at `text`, or 0. A line comment leaves its newline.
static size_t blank_length(const char *text) {
    if (strncmp(text, "//", 2) == 0) return strcspn(text, "\n");
    if (strncmp(text, "\\\n", 2) == 0) return 2;
    const char *end = strncmp(text, "/*", 2) == 0 ? strstr(text + 2, "*/") : NULL;
    return end ? (size_t)(end + 2 - text) : isspace((unsigned char)*text) != 0;
}

// The length of the string literal at `text`, or 1 for any other character.
static size_t token_length(const char *text) {
    size_t length = 1;
    if (*text != '"') return length;
    while (text[length] && text[length] != '"') length += text[length] == '\\' && text[length + 1] ? 2 : 1;
    return length + (text[length] != '\0');
}

char *bsm_strip_source(const char *source) {
    char *stripped = malloc(strlen(source) + 1), *to = stripped;
    if (!stripped) return NULL;
    bool in_directive = false; // only there does a newline mean more than a space
    char separator = '\0';
    for (size_t length; *source; source += length) {
        if ((length = blank_length(source))) {
            if (separator != '\n') separator = in_directive && *source == '\n' ? '\n' : ' ';
            in_directive &= *source != '\n';
            continue;
        }
        if (separator && to > stripped) *to++ = separator;
        separator = '\0';
        in_directive |= *source == '#';
        to = mempcpy(to, source, length = token_length(source));
    }
    *to = '\0';
    return stripped;
}
