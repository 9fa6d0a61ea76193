#include "problem_list.h"

#include "base/numbers.h"
#include "problem/designs.h"
#include "problem/packing.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static const char *const side_names[] = {"m", "n", "k"};
static const char *const leading_fields[] = {"op", "dtype", "shape", "m", "n", "k"};

static int compare_texts(const void *a, const void *b) { return strcmp(a, b); }

static bsm_status add_one(bsm_problem_list *list, const bsm_problem *problem) {
    const bsm_line line = bsm_problem_text(problem);
    if (tfind(line.text, &list->texts, compare_texts)) return BSM_OK;
    if (list->count == BSM_PROBLEMS_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "there are more than %d problems", BSM_PROBLEMS_MAX);
    bsm_problem *problems = bsm_grow(list->problems, (size_t)list->count, sizeof *problems);
    if (!problems) return BSM_OUT_OF_MEMORY();
    list->problems = problems;

    char *text = strdup(line.text);
    if (!text || !tsearch(text, &list->texts, compare_texts)) {
        free(text);
        return BSM_OUT_OF_MEMORY();
    }
    list->problems[list->count++] = *problem;
    return BSM_OK;
}

static bsm_status add_parts(bsm_problem_list *list, const bsm_problem *problem) {
    bsm_layer_parts layer;
    BSM_TRY(bsm_parts_of_layer(problem, &layer));
    for (int i = 0; i < layer.count; i++) BSM_TRY(add_one(list, &layer.parts[i].problem));
    return BSM_OK;
}

bsm_status bsm_problem_list_add(bsm_problem_list *list, const bsm_problem *problem) {
    if (!bsm_is_layer(problem)) return add_one(list, problem);
    BSM_TRY(add_parts(list, problem));
    bsm_problem rival;
    return !list->omits_rivals && bsm_unsorted_rival_of(problem, &rival) ? add_parts(list, &rival) : BSM_OK;
}

void bsm_problem_list_free(bsm_problem_list *list) {
    tdestroy(list->texts, free);
    free(list->problems);
    *list = (bsm_problem_list){0};
}

static bsm_status set_switch(bsm_problem *problem, const char *name, const char *word) {
    static const char *const words[] = {"0", "1", "false", "true", "no", "yes", "off", "on", "n", "y"};
    int index = 0;
    BSM_TRY(bsm_parse_choice(name, word, words, BSM_COUNT(words), &index));
    return bsm_problem_set(problem, name, words[index % 2]);
}

static int64_t side_of(const bsm_problem *problem, int side) {
    return side == 0 ? problem->m : side == 1 ? problem->n : problem->k;
}

bsm_status bsm_draft_set(bsm_draft *draft, const char *name, const char *value) {
    const bsm_problem_option *option = bsm_find_problem_option(name);
    if (option && bsm_option_is_flag(option)) return set_switch(&draft->problem, name, value);
    const bsm_problem before = draft->problem;
    BSM_TRY(bsm_problem_set(&draft->problem, name, value));
    draft->has_a_scales |= option && option->offset == offsetof(bsm_problem, a_scales);
    draft->has_load |= option && option->offset == offsetof(bsm_problem, load);
    for (int side = 0; side < BSM_COUNT(side_names); side++) {
        if (draft->has_side[side] && side_of(&before, side) != side_of(&draft->problem, side))
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "shape and %s disagree", side_names[side]);
        draft->has_side[side] |= !strcmp(name, "shape") || !strcmp(name, side_names[side]);
    }
    return BSM_OK;
}

bsm_status bsm_draft_finish(const bsm_draft *draft, bsm_problem *problem) {
    for (int side = 0; side < BSM_COUNT(side_names); side++)
        if (!draft->has_side[side] && !(side == 1 && bsm_is_conversion(&draft->problem)))
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is missing", side_names[side]);
    *problem = draft->problem;
    if (!problem->a && problem->op == BSM_OP_ROUTE) problem->a = BSM_FORMAT_BF16; // its `input` decides
    if (!problem->a) return BSM_FAIL(BSM_ERROR_ARGUMENT, "the dtype is missing: pass one, as in --dtype fp8-block");
    if (draft->has_load) bsm_keep_given_load(problem);
    const bool has_one_layout = !bsm_is_conversion(problem) && bsm_needs_packing(problem->a, problem->b);
    if (has_one_layout && !problem->b_layout) problem->b_layout = BSM_PACKED;
    return bsm_problem_finish(problem);
}

bool bsm_is_problem_field(const char *name) {
    for (int i = 0; i < BSM_COUNT(leading_fields); i++)
        if (!strcmp(name, leading_fields[i])) return true;
    return bsm_find_problem_option(name) != NULL;
}

const bsm_problem_option *bsm_find_problem_option(const char *name) {
    for (int i = 0; i < bsm_problem_option_count; i++)
        if (!strcmp(name, bsm_problem_options[i].name)) return &bsm_problem_options[i];
    return NULL;
}

bool bsm_option_is_flag(const bsm_problem_option *option) { return !option->choices && option->max == 1; }
