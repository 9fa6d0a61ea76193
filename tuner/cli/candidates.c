#include "candidates.h"

#include <stdlib.h>

void bsm_add_candidate_flags(bsm_flags *flags, bsm_candidates *candidates) {
    *candidates = (bsm_candidates){0};
    bsm_flags_heading(flags, "Candidates (one of these)");
    bsm_flags_add(flags, (bsm_flag){"level", "LEVEL", "0, four digits such as 2222, default or max (default: default)",
                                    bsm_set_text, .target = (void *)&candidates->level_text});
    bsm_flags_add(flags, (bsm_flag){"space", "FILE.lua", "a Lua script that returns configs", bsm_set_text,
                                    .target = (void *)&candidates->script_path});
    bsm_flags_add(flags, (bsm_flag){"config", "TEXT", "a family and any of its parameters; may be repeated",
                                    bsm_set_another, &candidates->configs, .repeats = true});
}

void bsm_candidates_free(bsm_candidates *candidates) {
    free(candidates->configs.items);
    bsm_script_free(&candidates->script);
    *candidates = (bsm_candidates){0};
}

static bsm_status in_config(bsm_status status, const char *text) {
    if (status == BSM_OK) return BSM_OK;
    const char *verdict = status == BSM_ERROR_UNSUPPORTED ? " is refused" : "";
    return BSM_FAIL(status, "--config \"%s\"%s: %s", text, verdict, bsm_last_error());
}

bsm_status bsm_candidates_open(bsm_candidates *candidates) {
    if ((candidates->level_text != NULL) + (candidates->script_path != NULL) + (candidates->configs.count > 0) > 1)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "pass only one of --level, --space and --config");
    for (int i = 0; i < candidates->configs.count; i++) {
        const char *text = candidates->configs.items[i].text;
        bsm_config config;
        BSM_TRY(in_config(bsm_config_parse(text, &config), text));
    }
    if (candidates->script_path) return bsm_script_load(candidates->script_path, &candidates->script);
    return bsm_level_parse(candidates->level_text ? candidates->level_text : "default", &candidates->level);
}

// Whoever names a config wants that very one, so a refusal is an error here.
static bsm_status space_of_configs(const bsm_flag_values *configs, const bsm_problem *problem, const bsm_device *device,
                                   bsm_space *space) {
    for (int i = 0; i < configs->count; i++) {
        const char *text = configs->items[i].text;
        bsm_config config;
        bsm_kernel kernel;
        BSM_TRY(bsm_config_parse(text, &config));
        BSM_TRY(in_config(bsm_resolve(problem, device, &config, &kernel), text));
        BSM_TRY(bsm_space_add(space, &kernel));
    }
    bsm_space_rank(space);
    return BSM_OK;
}

static bsm_status space_of_script(const bsm_script *script, const bsm_problem *problem, const bsm_device *device,
                                  bsm_space *space) {
    bsm_refusals refusals;
    BSM_TRY(bsm_script_space(script, problem, device, space, &refusals));
    if (refusals.count > 0)
        bsm_note("%s: %s: dropped %d refused config%s, the first being %s", bsm_problem_text(problem).text,
                 script->name, refusals.count, refusals.count == 1 ? "" : "s", refusals.first);
    return BSM_OK;
}

bsm_status bsm_candidates_for(const bsm_candidates *candidates, const bsm_problem *problem, const bsm_device *device,
                              bsm_space *space) {
    if (candidates->configs.count > 0) return space_of_configs(&candidates->configs, problem, device, space);
    if (candidates->script_path) return space_of_script(&candidates->script, problem, device, space);
    BSM_TRY(bsm_space_of_level(problem, device, candidates->level, space));
    return space->count > 0 ? BSM_OK : BSM_FAIL(BSM_ERROR_UNSUPPORTED, "no kernel computes it on %s", device->arch);
}

static bsm_line usage_of(const bsm_param *param) {
    bsm_line usage = {0};
    bsm_line_add(&usage, "%s=", param->name);
    if (param->choices)
        for (int i = param->min; i <= param->max; i++)
            bsm_line_add(&usage, "%s%s", i > param->min ? "|" : "", param->choices[i]);
    else if (param->count == 2)
        bsm_line_add(&usage, "MxN");
    else
        bsm_line_add(&usage, "%d..%d", param->min, param->max);
    return usage;
}

void bsm_families_help(FILE *out) {
    for (int i = 0; i < bsm_family_count; i++) {
        const bsm_family *family = bsm_families[i];
        fprintf(out, "\nFamily %s: %s\n", family->name, family->summary);
        for (const bsm_param *const *param = family->params; *param; param++)
            fprintf(out, "  %-26s  %s\n", usage_of(*param).text, (*param)->help);
    }
}
