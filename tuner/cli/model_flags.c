#include "model_flags.h"

#include <string.h>

// From one decoding request to a full prefill. The narrowest tile has 8 rows. In the middle, where a GEMM is only a few
// waves of tiles, a winner fits the fewest other sizes.
static const char USUAL_TOKENS[] = "1,8..128,192,256,384,512,768,1024,1536,2048,3072,4096..16384";

enum { TOKENS_MAX = 1 << 24 };

void bsm_add_model_flags(bsm_flags *flags, bsm_model_flags *given) {
    given->tp = given->dp = given->ep = 1;
    bsm_flags_heading(flags, "With --model");
    bsm_flags_add(flags,
                  (bsm_flag){"tp", "N", "tensor-parallel ranks (default: 1)", bsm_set_count, .target = &given->tp});
    bsm_flags_add(flags, (bsm_flag){"dp", "N", "groups of such ranks, which share only the experts (default: 1)",
                                    bsm_set_count, .target = &given->dp});
    bsm_flags_add(flags, (bsm_flag){"ep", "N", "sets into which all the ranks divide the experts (default: 1)",
                                    bsm_set_count, .target = &given->ep});
    bsm_flags_add(flags, (bsm_flag){"tokens", "LIST", "batch sizes, where A..B doubles (default: 18 from 1 to 16384)",
                                    bsm_set_text, .target = (void *)&given->tokens_text});
    bsm_flags_add(flags, (bsm_flag){"architecture", "FILE.lua",
                                    "a script that lists the weights of a model that is not built in", bsm_set_text,
                                    .target = (void *)&given->architecture});
}

static bsm_status add_batch(bsm_batches *batches, int64_t tokens) {
    if (batches->count == BSM_BATCHES_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "there may be at most %d batch sizes", BSM_BATCHES_MAX);
    batches->tokens[batches->count++] = tokens;
    return BSM_OK;
}

static bsm_status add_batches(bsm_batches *batches, char *item) {
    char *dots = strstr(item, "..");
    if (dots) *dots = '\0';
    int64_t first = 0, last = 0;
    BSM_TRY(bsm_parse_integers("a batch size", item, 1, 1, TOKENS_MAX, &first));
    BSM_TRY(bsm_parse_integers("the end of a range", dots ? dots + 2 : item, 1, first, TOKENS_MAX, &last));
    for (; first < last; first *= 2) BSM_TRY(add_batch(batches, first));
    return add_batch(batches, last);
}

bsm_status bsm_parse_batches(const char *text, bsm_batches *batches) {
    if (!text) text = USUAL_TOKENS;
    batches->count = 0;
    for (const char *at = text;; at++) {
        bsm_line item = bsm_line_of("%.*s", (int)strcspn(at, ","), at);
        if (add_batches(batches, item.text) != BSM_OK)
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "--tokens takes a list such as 1,24,64..4096, not '%.64s': %s", text,
                            bsm_last_error());
        if (!(at = strchr(at, ','))) return BSM_OK;
    }
}

static void note_idle_flags(const bsm_problem *fields, const bsm_model *model) {
    for (int i = 0; i < bsm_problem_option_count; i++) {
        const bsm_problem_option *option = &bsm_problem_options[i];
        bool is_idle = bsm_problem_get(fields, option) != 0;
        for (int layer = 0; layer < model->count; layer++)
            is_idle &= bsm_problem_get(&model->layers[layer].problem, option) == 0;
        if (is_idle) bsm_note("%s applies to none of this model's layers", bsm_flag_text(option->name).text);
    }
}

bsm_status bsm_read_model_problems(const char *path, const bsm_draft *defaults, bsm_model_flags *given,
                                   bsm_problem_list *list) {
    BSM_TRY(bsm_parse_batches(given->tokens_text, &given->batches));
    BSM_TRY(bsm_read_model(path,
                           &(bsm_deployment){given->tp, given->dp, given->ep, defaults->has_a_scales,
                                             defaults->has_load, defaults->problem, given->architecture},
                           &given->model));
    note_idle_flags(&defaults->problem, &given->model);
    for (const bsm_layer *layer = given->model.layers; layer < given->model.layers + given->model.count; layer++) {
        if (layer->warning.text[0]) bsm_note("warning: %s: %s", layer->name, layer->warning.text);
        for (int i = 0; i < given->batches.count; i++) {
            bsm_problem problem;
            BSM_TRY(bsm_layer_problem(layer, given->batches.tokens[i], &problem));
            BSM_TRY(bsm_problem_list_add(list, &problem));
        }
    }
    return BSM_OK;
}

bsm_status bsm_check_model_flags(const bsm_model_flags *given) {
    if (given->model.count > 0 ||
        (given->tp == 1 && given->dp == 1 && given->ep == 1 && !given->tokens_text && !given->architecture))
        return BSM_OK;
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "--tp, --dp, --ep, --tokens and --architecture apply only to --model");
}
