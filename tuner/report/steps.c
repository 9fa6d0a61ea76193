// Where the time of a model's step goes: each kernel's share of it, at each batch size.
#include "plot.h"
#include "report.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct {
    const bsm_standing *first, *end;
} of_card;

// Of all the calls of one of a layer's kernels. It is NaN unless that very problem has a current time.
static double time_in_step(of_card standings, const bsm_layer *layer, int part, int64_t tokens) {
    bsm_layer_parts kernels;
    if (bsm_layer_kernels(layer, tokens, &kernels) != BSM_OK) return NAN;
    const bsm_problem *problem = &kernels.parts[part].problem;
    const bsm_line key = bsm_problem_key(problem);
    for (const bsm_standing *s = standings.first; s < standings.end; s++)
        if (s->timed && s->winner->m == problem->m && strcmp(s->winner->problem, key.text) == 0)
            return layer->calls * s->winner->time_us;
    return NAN;
}

// Lists none for a layer that a step does not run.
static bsm_layer_parts kernels_in_step(const bsm_layer *layer) {
    bsm_layer_parts kernels;
    if (layer->calls == 0 || bsm_layer_kernels(layer, 1, &kernels) != BSM_OK) kernels.count = 0;
    return kernels;
}

static double time_of_step(of_card standings, const bsm_model *model, int64_t tokens) {
    double time_us = 0;
    for (const bsm_layer *layer = model->layers; layer < model->layers + model->count; layer++)
        for (int part = 0, count = kernels_in_step(layer).count; part < count; part++)
            time_us += time_in_step(standings, layer, part, tokens);
    return time_us;
}

typedef struct {
    int64_t tokens[BSM_BATCHES_MAX];
    double time_us[BSM_BATCHES_MAX];
    int count;
} timed_steps;

static void write_shares(of_card standings, const bsm_layer *layer, const timed_steps *steps, FILE *page) {
    const bsm_layer_parts kernels = kernels_in_step(layer);
    for (int part = 0; part < kernels.count; part++) {
        fputs("<tr><th>", page);
        bsm_write_html_text(bsm_kernel_name(layer, &kernels.parts[part]).text, page);
        fprintf(page, " <small>× %d</small>", layer->calls);
        for (int i = 0; i < steps->count; i++) {
            const double share = 100 * time_in_step(standings, layer, part, steps->tokens[i]) / steps->time_us[i];
            fprintf(page, "<td style='--share: %.0f%%'>%.1f%%", share, share);
        }
        fputc('\n', page);
    }
}

void bsm_write_steps(const bsm_standing *first, const bsm_standing *end, const bsm_model *model,
                     const bsm_batches *batches, FILE *page) {
    const of_card standings = {first, end};
    timed_steps steps = {0};
    for (int i = 0; i < batches->count; i++) {
        steps.tokens[steps.count] = batches->tokens[i];
        steps.time_us[steps.count] = time_of_step(standings, model, batches->tokens[i]);
        steps.count += steps.time_us[steps.count] > 0;
    }
    fputs("<h3>Where a step's time goes</h3>\n", page);
    if (steps.count == 0) {
        fputs("<p class='untimed'>At no batch size have all of the model's layers been timed here.</p>\n", page);
        return;
    }
    fputs("<figure class='steps'><table>\n<tr><th>tokens", page);
    for (int i = 0; i < steps.count; i++) fprintf(page, "<th>%" PRId64, steps.tokens[i]);
    fputs("\n<tr><th>step (ms)", page);
    for (int i = 0; i < steps.count; i++) fprintf(page, "<th>%.3f", steps.time_us[i] / 1e3);
    fputc('\n', page);
    for (int i = 0; i < model->count; i++) write_shares(standings, &model->layers[i], &steps, page);
    fputs("</table><figcaption>A step is the sum of its kernels' times, each measured alone. It leaves out attention "
          "and communication.</figcaption></figure>\n",
          page);
}
