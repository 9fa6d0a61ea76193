#include "module_names.h"

#include <fnmatch.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>

enum { PATTERN_MAX = 200, REPEATS_MAX = 8, COMPARISONS_MAX = 100000000 };

typedef struct {
    bsm_line text; // between dots, so that "mlp.gate" does not name "mlp.gate_proj"
    bool is_all, is_glob, is_regex;
    regex_t regex;
} pattern;

// Python's syntax, as far as POSIX has the same. Counted and nested repeats take regcomp exponential memory.
static bool compile_regex(const char *source, regex_t *regex) {
    bsm_buffer posix = {0};
    int repeats = 0;
    bool understood = true;
    bsm_buffer_add(&posix, "^(");
    for (const char *at = source; *at && understood; at++) {
        const bool escaped = *at == '\\' && at[1];
        at += escaped;
        repeats += !escaped && (*at == '+' || *at == '*');
        understood = repeats <= REPEATS_MAX && (escaped ? strchr("dw._-", *at) != NULL : *at != '{');
        if (escaped && *at == 'd')
            bsm_buffer_add(&posix, "[0-9]");
        else
            bsm_buffer_append(&posix, at - escaped, 1 + escaped);
        if (!escaped && strncmp(at, "(?:", 3) == 0) at += 2;
    }
    bsm_buffer_add(&posix, ")");
    understood = understood && !posix.failed && regcomp(regex, posix.text, REG_EXTENDED | REG_NOSUB) == 0;
    free(posix.text);
    return understood;
}

static bsm_status read_pattern(const char *text, pattern *p) {
    if (!text) return BSM_FAIL(BSM_ERROR_ARGUMENT, "a list of modules holds something that is not a name");
    *p = (pattern){.is_all = strcmp(text, "Linear") == 0,
                   .is_glob = strchr(text, '*') != NULL,
                   .is_regex = strncmp(text, "re:", 3) == 0};
    if (strlen(text) > PATTERN_MAX || (p->is_regex && !compile_regex(text + 3, &p->regex)))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "the pattern '%.64s' is too intricate to follow", text);
    bsm_line_add(&p->text, p->is_glob ? "*.%s.*" : ".%s.", text);
    return BSM_OK;
}

static bool names(const pattern *p, const bsm_weight *weight) {
    if (p->is_all) return true;
    if (p->is_regex) return regexec(&p->regex, weight->module, 0, NULL, 0) == 0;
    char dotted[sizeof weight->module + 2] = ".";
    memcpy(stpcpy(dotted + 1, weight->module), ".", 2);
    return p->is_glob ? fnmatch(p->text.text, dotted, 0) == 0 : strstr(dotted, p->text.text) != NULL;
}

bsm_status bsm_format_modules(const json_t *list, bsm_format a, bsm_format b, bsm_weights *weights) {
    if (list && !json_is_array(list)) return BSM_FAIL(BSM_ERROR_ARGUMENT, "modules must be named in a list");
    if (json_array_size(list) * (size_t)weights->count > COMPARISONS_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "a list of %zu modules is too long", json_array_size(list));
    for (size_t i = 0; i < json_array_size(list); i++) {
        pattern p;
        BSM_TRY(read_pattern(json_string_value(json_array_get(list, i)), &p));
        for (bsm_weight *weight = weights->all; weight < weights->all + weights->count; weight++) {
            if (!bsm_may_be_quantized(weight) || !names(&p, weight)) continue;
            weight->a = a;
            weight->b = b;
        }
        if (p.is_regex) regfree(&p.regex);
    }
    return BSM_OK;
}
