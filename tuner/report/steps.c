// Where the time of a model's step goes: each kernel's share of it, at each batch size.
#include "plot.h"
#include "report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int64_t tokens[BSM_BATCHES_MAX];
    bsm_step all[BSM_BATCHES_MAX];
    int count;
} timed_steps;

// A layer's design, and so its kernels, may differ from step to step.
static const bsm_step_kernel *namesake_in(const bsm_step *step, const bsm_step_kernel *kernel) {
    for (const bsm_step_kernel *own = step->kernels; own < step->kernels + step->count; own++)
        if (own->layer == kernel->layer && strcmp(own->name.text, kernel->name.text) == 0) return own;
    return NULL;
}

static void write_shares(const bsm_step_kernel *kernel, const timed_steps *steps, FILE *page) {
    bsm_write_html("<tr><th>", kernel->name.text, " ", page);
    fprintf(page, "<small>× %d</small>", kernel->layer->calls);
    for (const bsm_step *step = steps->all; step < steps->all + steps->count; step++) {
        const bsm_step_kernel *own = namesake_in(step, kernel);
        const double share = own ? 100 * bsm_time_in_step(own) / step->time_us : 0;
        fprintf(page, "<td style='--share: %.0f%%'>", share);
        if (own) fprintf(page, "%.1f%%", share);
    }
    fputc('\n', page);
}

static void write_layer(const bsm_layer *layer, const timed_steps *steps, FILE *page) {
    for (const bsm_step *step = steps->all; step < steps->all + steps->count; step++) {
        for (const bsm_step_kernel *kernel = step->kernels; kernel < step->kernels + step->count; kernel++) {
            const bsm_step *first = steps->all;
            while (kernel->layer == layer && !namesake_in(first, kernel)) first++;
            if (kernel->layer == layer && first == step) write_shares(kernel, steps, page);
        }
    }
}

static void write_table(const bsm_model *model, const timed_steps *steps, FILE *page) {
    fputs("<figure class='steps'><table>\n<tr><th>tokens", page);
    for (int i = 0; i < steps->count; i++) fprintf(page, "<th>%" PRId64, steps->tokens[i]);
    fputs("\n<tr><th>step (ms)", page);
    for (int i = 0; i < steps->count; i++) fprintf(page, "<th>%.3f", steps->all[i].time_us / 1e3);
    fputc('\n', page);
    for (int i = 0; i < model->count; i++) write_layer(&model->layers[i], steps, page);
    fputs("</table><figcaption>A step is the sum of its kernels' times, each measured alone. It leaves out attention "
          "and communication.</figcaption></figure>\n",
          page);
}

bsm_status bsm_write_steps(const bsm_reported_model *of, const bsm_result *on_card, FILE *page) {
    timed_steps steps = {0};
    bsm_status status = BSM_OK;
    for (int i = 0; status == BSM_OK && i < of->batches->count; i++) {
        bsm_step step;
        steps.tokens[steps.count] = of->batches->tokens[i];
        status = bsm_step_load(of->store, on_card->arch, on_card->card, of->model, of->batches->tokens[i], &step);
        if (status == BSM_OK && step.time_us > 0)
            steps.all[steps.count++] = step;
        else
            free(step.kernels);
    }
    fputs("<h3>Where a step's time goes</h3>\n", page);
    if (steps.count > 0)
        write_table(of->model, &steps, page);
    else
        fputs("<p class='untimed'>At no batch size have all of the model's layers been timed here.</p>\n", page);
    for (int i = 0; i < steps.count; i++) free(steps.all[i].kernels);
    return status;
}
