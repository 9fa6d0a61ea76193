// The lists by which a quantization config names modules.
#include "weights.h"

#include <fnmatch.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { PATTERN_MAX = 200, COMPARISONS_MAX = 100000000 };

static bool names(const char *pattern, const bsm_weight *weight) {
    const bool is_glob = strpbrk(pattern, "*?[") != NULL;
    // Between dots, so that "mlp.gate" does not name "mlp.gate_proj".
    const bsm_line wanted = bsm_line_of(is_glob ? "*.%s.*" : ".%s.", pattern),
                   dotted = bsm_line_of(".%s.", weight->module);
    if (!strcmp(pattern, "Linear")) return !weight->is_head; // which the engines give a class of its own
    return is_glob ? fnmatch(wanted.text, dotted.text, 0) == 0 : strstr(dotted.text, wanted.text) != NULL;
}

// compressed-tensors marks a regular expression, and transformers takes any name for one. NULL for a name or a glob.
static const char *regex_in(const char *pattern) {
    if (strncmp(pattern, "re:", 3) == 0) return pattern + 3;
    return strpbrk(pattern, "\\(|^$+") || strncmp(pattern, ".*", 2) == 0 ? pattern : NULL;
}

static bsm_status format_matches(const char *pattern, bsm_formats formats, bsm_weights *weights) {
    if (!pattern) return BSM_FAIL(BSM_ERROR_ARGUMENT, "a list of modules holds something that is not a name");
    const PCRE2_SPTR source = (PCRE2_SPTR)regex_in(pattern);
    const bool is_regex = source != NULL;
    int result = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code *regex =
        is_regex ? pcre2_compile(source, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED, &result, &offset, NULL) : NULL;
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    bool understood = is_regex ? regex != NULL : strlen(pattern) <= PATTERN_MAX;
    for (bsm_weight *weight = weights->all; understood && weight < weights->all + weights->count; weight++) {
        if (is_regex) result = pcre2_match(regex, (PCRE2_SPTR)weight->module, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL);
        understood = result >= PCRE2_ERROR_NOMATCH;
        const bool named = is_regex ? result >= 0 : names(pattern, weight);
        if (named && !weight->is_unquantized) weight->formats = formats;
    }
    pcre2_match_data_free(match);
    pcre2_code_free(regex);
    return understood ? BSM_OK : BSM_FAIL(BSM_ERROR_ARGUMENT, "the pattern '%.64s' cannot be followed", pattern);
}

bsm_status bsm_format_modules(const json_object *list, bsm_formats formats, bsm_weights *weights) {
    if (list && !json_object_is_type(list, json_type_array))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "modules must be named in a list");
    if (bsm_json_count(list) * (size_t)weights->count > COMPARISONS_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "a list of %zu modules is too long", bsm_json_count(list));
    for (size_t i = 0; i < bsm_json_count(list); i++)
        BSM_TRY(format_matches(bsm_json_string(bsm_json_item(list, i)), formats, weights));
    return BSM_OK;
}
