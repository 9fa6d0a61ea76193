#include "search/emit.h"

#include "search/prelude.h"
#include "search/templates.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char INCLUDE[] = "#include \"";

// These headers are written for each source, not embedded.
enum { PRELUDE, ENUMS, ROUNDINGS, ACTIVATIONS, GENERATED_COUNT };
static const char *const generated_names[GENERATED_COUNT] = {[PRELUDE] = "prelude.cuh",
                                                             [ENUMS] = "enums.cuh",
                                                             [ROUNDINGS] = "roundings.cuh",
                                                             [ACTIVATIONS] = "activation_list.cuh"};

typedef struct {
    const bsm_kernel *kernel; // or NULL, and then there is no prelude
    bsm_buffer source;
    bool generated[GENERATED_COUNT], included[BSM_TEMPLATES_MAX];
} emitter;

static bsm_status expand(emitter *e, const char *text);

static bsm_status generate(emitter *e, int header) { // NOLINT(misc-no-recursion): each file is entered once
    if (e->generated[header]) return BSM_OK;
    e->generated[header] = true;
    bsm_buffer text = {0};
    if (header == PRELUDE && e->kernel) e->kernel->config.family->write_prelude(e->kernel, &text);
    if (header == ENUMS) bsm_write_enums(&text);
    if (header == ROUNDINGS) bsm_write_roundings(&text);
    if (header == ACTIVATIONS) bsm_write_activation_list(&text);
    const bsm_status status = text.failed ? BSM_OUT_OF_MEMORY() : expand(e, text.text ? text.text : "");
    free(text.text);
    return status;
}

static bsm_status include(emitter *e, const char *name) { // NOLINT(misc-no-recursion)
    for (int i = 0; i < GENERATED_COUNT; i++)
        if (strcmp(generated_names[i], name) == 0) return generate(e, i);
    for (int i = 0; bsm_templates[i].name; i++) {
        if (strcmp(bsm_templates[i].name, name) != 0) continue;
        if (e->included[i]) return BSM_OK;
        e->included[i] = true;
        bsm_buffer_add(&e->source, "// ==== %s\n", name);
        return expand(e, bsm_templates[i].text);
    }
    return BSM_FAIL(BSM_ERROR_COMPILE, "there is no template '%s'", name);
}

static bsm_status expand(emitter *e, const char *text) { // NOLINT(misc-no-recursion)
    for (const char *directive; (directive = strstr(text, INCLUDE));) {
        const char *start = directive + strlen(INCLUDE);
        const bsm_line name = bsm_line_of("%.*s", (int)strcspn(start, "\""), start);
        bsm_buffer_append(&e->source, text, (size_t)(directive - text));
        BSM_TRY(include(e, name.text));
        text = strchrnul(start, '\n');
    }
    bsm_buffer_append(&e->source, text, strlen(text));
    return BSM_OK;
}

static bsm_status emit(const char *name, const bsm_kernel *kernel, char **source) {
    emitter e = {.kernel = kernel};
    bsm_status status = include(&e, name);
    if (status == BSM_OK && e.source.failed) status = BSM_OUT_OF_MEMORY();
    if (status != BSM_OK) free(e.source.text);
    *source = status == BSM_OK ? e.source.text : NULL;
    return status;
}

bsm_status bsm_emit_template(const char *name, char **source) { return emit(name, NULL, source); }

bsm_status bsm_emit(const bsm_kernel *kernel, char **source) { return emit(kernel->template_name, kernel, source); }

// The length of the comment or white space at `text`, or 0. A line comment leaves its newline.
static size_t blank_length(const char *text) {
    if (*text != '/' && *text != '\\') return isspace((unsigned char)*text) != 0;
    if (strncmp(text, "//", 2) == 0) return strcspn(text, "\n");
    if (strncmp(text, "\\\n", 2) == 0) return 2;
    const char *end = strncmp(text, "/*", 2) == 0 ? strstr(text + 2, "*/") : NULL;
    return end ? (size_t)(end + 2 - text) : 0;
}

// The length of the string literal at `text`, or of a run of characters that are copied as they are.
static size_t token_length(const char *text) {
    size_t length = 1;
    if (*text != '"') return length + strcspn(text + 1, " \t\n\v\f\r/\\\"#");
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
