#include "candidates.h"

#include "base/numbers.h"

#include <stdlib.h>

static const char *const search_names[] = {[BSM_SEARCH_NONE] = "none",
                                           [BSM_SEARCH_PRUNED] = "pruned",
                                           [BSM_SEARCH_FULL] = "full",
                                           [BSM_SEARCH_EXHAUSTIVE] = "exhaustive"};

void bsm_add_candidate_flags(bsm_flags *flags, bsm_candidates *candidates) {
    *candidates = (bsm_candidates){0};
    bsm_flags_heading(flags, "Candidates, in place of a --level");
    bsm_flags_add(flags, (bsm_flag){"level", "LEVEL", "0, four digits such as 2222, default or max (default: default)",
                                    bsm_set_text, .target = (void *)&candidates->level_text});
    bsm_flags_add(flags, (bsm_flag){"space", "FILE.lua", "a Lua script that returns configs", bsm_set_text,
                                    .target = (void *)&candidates->script_path});
    bsm_flags_add(flags, (bsm_flag){"config", "TEXT", "a family and any of its parameters; may be repeated",
                                    bsm_set_another, &candidates->configs, .repeats = true});
    bsm_flags_heading(flags, "Search");
    bsm_flags_add(flags, (bsm_flag){"search", "HOW",
                                    "how many to time (tune's default: full with one of those flags, else pruned)",
                                    bsm_set_choice, &candidates->search, search_names,
                                    .choice_count = BSM_COUNT(search_names)});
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
    const int named =
        (candidates->level_text != NULL) + (candidates->script_path != NULL) + (candidates->configs.count > 0);
    if (named > 1) return BSM_FAIL(BSM_ERROR_ARGUMENT, "pass only one of --level, --space and --config");
    if (candidates->search == BSM_SEARCH_USUAL) candidates->search = named ? BSM_SEARCH_FULL : BSM_SEARCH_PRUNED;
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

static bool are_listed_by_user(const bsm_candidates *candidates) {
    return candidates->configs.count > 0 || candidates->script_path;
}

bsm_status bsm_candidates_for(const bsm_candidates *candidates, const bsm_problem *problem, const bsm_device *device,
                              bsm_space *space) {
    if (are_listed_by_user(candidates)) {
        const bsm_status status = candidates->script_path
                                      ? space_of_script(&candidates->script, problem, device, space)
                                      : space_of_configs(&candidates->configs, problem, device, space);
        const bool takes_level = candidates->are_for_model && bsm_is_conversion(problem) && space->count == 0;
        if (status != BSM_ERROR_UNSUPPORTED || !takes_level) return status;
    }
    if (candidates->search == BSM_SEARCH_EXHAUSTIVE) return bsm_whole_level(problem, device, candidates->level, space);
    BSM_TRY(bsm_space_of_level(problem, device, candidates->level, space));
    return space->count > 0 ? BSM_OK : BSM_FAIL(BSM_ERROR_UNSUPPORTED, "no kernel computes it on %s", device->arch);
}

static bsm_status list_candidates(const void *candidates, const bsm_problem *problem, const bsm_device *device,
                                  bsm_space *space) {
    return bsm_is_empty(problem) ? BSM_OK : bsm_candidates_for(candidates, problem, device, space);
}

bsm_status bsm_errand_for(const bsm_candidates *candidates, const bsm_problem *problem, bsm_outlook *outlook,
                          const bsm_device *device, bsm_errand *errand) {
    const bool pruned = candidates->search == BSM_SEARCH_PRUNED;
    *errand = (bsm_errand){.assignment = {&errand->space, .effort = pruned ? BSM_TIME_PROMISING : BSM_TIME_ALL}};
    errand->assignment.may_vary = !are_listed_by_user(candidates);
    BSM_TRY(bsm_candidates_for(candidates, problem, device, &errand->space));
    if (candidates->search == BSM_SEARCH_NONE) {
        errand->space.kernels[0] = errand->space.kernels[BSM_MAX(bsm_first_proven(&errand->space), 0)];
        errand->space.count = 1;
    }
    if (pruned && outlook && !candidates->script_path) {
        outlook->list_candidates = list_candidates;
        outlook->context = candidates;
        errand->assignment.outlook = outlook;
    }
    return BSM_OK;
}

void bsm_errand_free(bsm_errand *errand) { bsm_space_free(&errand->space); }

static bsm_line usage_of(const bsm_param *param) {
    bsm_line usage = bsm_line_of("%s=", param->name);
    if (param->choices)
        for (int i = param->min; i <= param->max; i++)
            bsm_line_add(&usage, "%s%s", i > param->min ? "|" : "", param->choices[i]);
    else if (param->count == 2)
        bsm_line_add(&usage, "MxN");
    else
        bsm_line_add(&usage, "%d..%d", param->min, param->max);
    return usage;
}

void bsm_families_help(const bsm_device *device, FILE *out) {
    fprintf(out, "\nThese are the families of %s. Add --arch to see those of another card.\n", device->arch);
    for (int i = 0; i < bsm_family_count; i++) {
        const bsm_family *family = bsm_families[i];
        if (!bsm_family_is_for(family, device)) continue;
        fprintf(out, "\nFamily %s: %s\n", family->name, family->summary);
        for (const bsm_param *const *param = family->params; *param; param++)
            fprintf(out, "  %-26s  %s\n", usage_of(*param).text, (*param)->help);
    }
}
