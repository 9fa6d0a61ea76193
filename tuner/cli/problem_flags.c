#include "problem_flags.h"

#include "base/numbers.h"
#include "lua/script.h"
#include "problem/operands.h"
#include "shapes_file.h"

#include <stdlib.h>
#include <string.h>

static bsm_status read_shape(const char *shape, const bsm_draft *defaults, bsm_problem_list *list) {
    bsm_draft draft = *defaults;
    bsm_problem problem;
    BSM_TRY(bsm_draft_set(&draft, "shape", shape));
    BSM_TRY(bsm_draft_finish(&draft, &problem));
    return bsm_problem_list_add(list, &problem);
}

static bsm_status read_canonical_text(const char *text, const bsm_draft *defaults, bsm_problem_list *list) {
    (void)defaults;
    bsm_problem problem;
    BSM_TRY(bsm_problem_parse(text, &problem));
    return bsm_problem_list_add(list, &problem);
}

static bsm_status read_shapes_file(const char *path, const bsm_draft *defaults, bsm_problem_list *list) {
    bsm_line ignored = {0};
    const bsm_status status = bsm_read_shapes_file(path, defaults, list, &ignored);
    if (ignored.text[0]) bsm_note("%s: ignoring columns that are not problem fields: %s", path, ignored.text);
    return status;
}

static bsm_status read_sweep_file(const char *path, const bsm_draft *defaults, bsm_problem_list *list) {
    bsm_script script;
    BSM_TRY(bsm_script_load(path, &script));
    const bsm_status status = bsm_script_sweep(&script, defaults, list);
    bsm_script_free(&script);
    return status;
}

typedef struct {
    const char *name, *value, *help;
    bsm_status (*read)(const char *text, const bsm_draft *defaults, bsm_problem_list *list);
} source;

static const source sources[] = {
    {"shape", "MxNxK", "one shape, such as 16x4096x7168", read_shape},
    {"shapes", "FILE.csv", "one problem in each row, under a header that names m, n and k", read_shapes_file},
    {"sweep", "FILE.lua", "a Lua script that returns problems", read_sweep_file},
    {"problem", "TEXT", "a whole problem, such as \"scaled_mm fp8-block 16x4096x7168 out=fp32\"", read_canonical_text},
};

static const source *source_named(const char *name) {
    const source *found = sources;
    while (strcmp(found->name, name) != 0) found++;
    return found;
}

static bsm_status set_default(const bsm_flag *flag, const char *value) {
    bsm_problem_flags *given = flag->target;
    given->default_set = flag->name;
    return bsm_draft_set(&given->defaults, flag->name, value);
}

void bsm_add_problem_flags(bsm_flags *flags, bsm_problem_flags *given) {
    *given = (bsm_problem_flags){0};

    bsm_flags_heading(flags, "Other problems, which may be repeated and mixed with --shape and --model");
    for (const source *each = sources; each < sources + BSM_COUNT(sources); each++)
        bsm_flags_add(
            flags, (bsm_flag){each->name, each->value, each->help, bsm_set_another, &given->sources, .repeats = true});
    bsm_add_model_and_field_flags(flags, given);
}

void bsm_add_model_and_field_flags(bsm_flags *flags, bsm_problem_flags *given) {
    bsm_flags_add(flags, (bsm_flag){"model", "config.json", "every GEMM of one Hugging Face model, as one rank runs it",
                                    bsm_set_another, .target = &given->sources});
    bsm_add_model_flags(flags, &given->model_flags);

    bsm_flags_heading(flags, "Fields of each shape or layer, and defaults for each row or table");
    bsm_flags_add(
        flags, (bsm_flag){"op", "OP", "such as scaled_mm (default: the dtype decides)", set_default, .target = given});
    bsm_flags_add(flags, (bsm_flag){"dtype", "FORMAT", "the operands' format; A:B mixes two", set_default, given,
                                    bsm_format_names, .choice_count = BSM_FORMAT_END});
    for (int i = 0; i < bsm_problem_option_count; i++) {
        const bsm_problem_option *option = &bsm_problem_options[i];
        const char *value = bsm_option_is_flag(option) ? NULL : bsm_option_is_list(option) ? "N/N/..." : "N";
        bsm_flags_add(flags, (bsm_flag){option->name, value, option->help, set_default, given, option->choices,
                                        .choice_count = option->choices ? (int)option->max + 1 : 0});
    }
}

void bsm_problem_flags_free(bsm_problem_flags *given) {
    free(given->sources.items);
    given->sources = (bsm_flag_values){0};
}

// Contiguous rows of such a length would pose another problem, which the user would otherwise learn only when serving.
static void note_first_need_of_padding(const bsm_problem_list *list) {
    for (const bsm_problem *problem = list->problems; problem < list->problems + list->count; problem++) {
        for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++) {
            const bsm_matrix_shape shape = bsm_shape_of(problem, problem->m, role);
            if (!shape.remedy || shape.layout != BSM_ROW_MAJOR || shape.columns % shape.stride_unit == 0) continue;
            bsm_note("%s: the rows of %s must be padded to a multiple of %d elements; if yours are not, add %s",
                     bsm_problem_text(problem).text, shape.name, shape.stride_unit, bsm_flag_text(shape.remedy).text);
            return;
        }
    }
}

bsm_status bsm_read_problems(bsm_problem_flags *given, bsm_problem_list *list) {
    if (given->sources.count == 0)
        return BSM_FAIL(BSM_ERROR_ARGUMENT,
                        "no problem is given: pass --shape with --dtype, or --model, --shapes, --sweep or --problem");

    bool defaults_used = false;
    for (int i = 0; i < given->sources.count; i++) {
        const struct bsm_flag_value *value = &given->sources.items[i];
        defaults_used |= strcmp(value->name, "problem") != 0;
        if (strcmp(value->name, "model") == 0)
            BSM_TRY(bsm_read_model_problems(value->text, &given->defaults, &given->model_flags, list));
        else
            BSM_TRY(source_named(value->name)->read(value->text, &given->defaults, list));
    }
    if (given->default_set && !defaults_used)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s does not apply to --problem, whose text is the whole problem",
                        bsm_flag_text(given->default_set).text);
    note_first_need_of_padding(list);
    return bsm_check_model_flags(&given->model_flags);
}
