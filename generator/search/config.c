#include "search/config.h"

#include "search/family.h"

#include <string.h>

bsm_config bsm_config_of(const bsm_family *family) {
    bsm_config config = {.family = family};
    for (int slot = 0; slot < BSM_PARAMS_MAX; slot++) config.values[slot][0] = config.values[slot][1] = BSM_AUTO;
    return config;
}

static bsm_status set_param(bsm_config *config, const bsm_param *param, const char *text) {
    int64_t values[2] = {0};
    if (param->choices) {
        int choice = 0;
        BSM_TRY(bsm_parse_choice(param->name, text, param->choices, param->max + 1, &choice));
        values[0] = choice;
    } else {
        BSM_TRY(bsm_parse_integers(param->name, text, param->count, param->min, param->max, values));
    }
    config->values[param->slot][0] = (int)values[0];
    if (param->count == 2) config->values[param->slot][1] = (int)values[1];
    return BSM_OK;
}

bsm_status bsm_config_set(bsm_config *config, const char *name, const char *value) {
    bsm_line known = {0};
    for (const bsm_param *const *param = config->family->params; *param; param++) {
        if (strcmp((*param)->name, name) == 0) return set_param(config, *param, value);
        bsm_line_add(&known, "%s%s", *known.text ? ", " : "", (*param)->name);
    }
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s has no parameter '%.64s'; it has %s", config->family->name, name,
                    known.text);
}

bsm_status bsm_config_parse(const char *text, bsm_config *config) {
    bsm_line storage;
    char *words[BSM_WORDS_MAX];
    int count = 0;
    const bsm_family *family = NULL;
    BSM_TRY(bsm_split_words("config", text, &storage, words, &count));
    BSM_TRY(bsm_family_find(count ? words[0] : "", &family));
    *config = bsm_config_of(family);
    for (int i = 1; i < count; i++) {
        const char *value = NULL;
        BSM_TRY(bsm_split_assignment("config", words[i], &value));
        BSM_TRY(bsm_config_set(config, words[i], value));
    }
    return BSM_OK;
}

static void add_param(bsm_line *line, const bsm_param *param, const int values[2]) {
    if (param->choices)
        bsm_line_add(line, " %s=%s", param->name, param->choices[values[0]]);
    else if (param->count == 2)
        bsm_line_add(line, " %s=%dx%d", param->name, values[0], values[1]);
    else
        bsm_line_add(line, " %s=%d", param->name, values[0]);
}

bsm_line bsm_config_text(const bsm_config *config) {
    bsm_line line = bsm_line_of("%s", config->family->name);
    for (const bsm_param *const *param = config->family->params; *param; param++)
        if (config->values[(*param)->slot][0] != BSM_AUTO) add_param(&line, *param, config->values[(*param)->slot]);
    return line;
}
