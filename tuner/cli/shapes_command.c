// `shapes`: the problems that the flags name, in a form that --shapes reads back.
#include "command.h"

#include "base/numbers.h"

#include <assert.h>
#include <string.h>

static const char *const leading_columns[] = {"layer", "count", "tokens", "op", "dtype", "m", "n", "k"};

// An option is blank where the canonical text leaves it out.
static void list_fields(bsm_table *listing, const bsm_problem *problem) {
    bsm_table_text(listing, bsm_op_name(problem->op));
    bsm_table_text(listing, bsm_problem_dtype(problem).text);
    bsm_table_integer(listing, problem->m);
    bsm_table_integer(listing, problem->n);
    bsm_table_integer(listing, problem->k);
    for (const bsm_problem_option *o = bsm_problem_options; o < bsm_problem_options + bsm_problem_option_count; o++) {
        if (!bsm_option_is_set(problem, o))
            bsm_table_blank(listing);
        else if (o->choices || bsm_option_is_list(o))
            bsm_table_text(listing, bsm_problem_value(problem, o).text);
        else
            bsm_table_integer(listing, bsm_problem_get(problem, o));
    }
}

static bsm_status list_layer(bsm_table *listing, const bsm_model_flags *given, const bsm_layer *layer,
                             bsm_problem_list *listed) {
    for (int i = 0; i < given->batches.count; i++) {
        bsm_problem problem;
        BSM_TRY(bsm_layer_problem(layer, given->batches.tokens[i], &problem));
        BSM_TRY(bsm_problem_list_add(listed, &problem));
        bsm_table_text(listing, layer->name);
        bsm_table_integer(listing, layer->count);
        bsm_table_integer(listing, given->batches.tokens[i]);
        list_fields(listing, &problem);
    }
    return BSM_OK;
}

static bsm_status list_problems(const bsm_request *request, bsm_table *listing, bsm_problem_list *listed) {
    const bsm_model_flags *given = request->model_flags;
    for (int i = 0; i < given->model.count; i++) BSM_TRY(list_layer(listing, given, &given->model.layers[i], listed));
    for (int i = 0; i < request->problems.count; i++) {
        const int before = listed->count;
        BSM_TRY(bsm_problem_list_add(listed, &request->problems.problems[i]));
        if (listed->count == before) continue;
        bsm_table_blanks(listing, 3);
        list_fields(listing, &request->problems.problems[i]);
    }
    return BSM_OK;
}

int bsm_command_shapes(const bsm_request *request) {
    const char *columns[BSM_COLUMNS_MAX + 1] = {0};
    assert(BSM_COUNT(leading_columns) + bsm_problem_option_count <= BSM_COLUMNS_MAX);
    memcpy(columns, leading_columns, sizeof leading_columns);
    for (int i = 0; i < bsm_problem_option_count; i++)
        columns[BSM_COUNT(leading_columns) + i] = bsm_problem_options[i].name;

    bsm_table listing = {.columns = columns};
    bsm_problem_list listed = {0};
    const bsm_status status = list_problems(request, &listing, &listed);
    bsm_problem_list_free(&listed);
    return bsm_finish_listing(request, &listing, bsm_report(status));
}
