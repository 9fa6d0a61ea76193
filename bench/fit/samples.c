#include "samples.h"

#include "base/numbers.h"
#include "file.h"
#include "harness/statistics.h"
#include "lookup.h"
#include "stored.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char ARCH[] = "sm_90a";
enum { HELD_OUT_EVERY = 4 };

static bool is_held_out(const bsm_problem *problem) {
    uint64_t seed = (uint64_t)problem->n << 32 | (uint64_t)problem->k;
    return bsm_random(&seed) % HELD_OUT_EVERY == 0;
}

static void note_best_times(bsm_samples *samples) {
    for (bsm_sample *first = samples->all, *end; first < samples->all + samples->count; first = end) {
        double best_us = first->time_us;
        for (end = first + 1; end < samples->all + samples->count && !end->is_first; end++)
            best_us = fmin(best_us, end->time_us);
        for (bsm_sample *sample = first; sample < end; sample++) sample->best_us = best_us;
    }
}

static bsm_status parse_samples(char *text, bsm_samples *samples) {
    bsm_problem problem = {0};
    bool is_first = true;
    for (char *line; (line = strsep(&text, "\n"));) {
        if (*line == '#' || !*line) continue;
        if (*line != '\t') {
            BSM_TRY(bsm_problem_parse(line, &problem));
            is_first = true;
            continue;
        }
        bsm_sample *sample = &samples->all[samples->count];
        char *config_text = NULL;
        bsm_config config;
        *sample = (bsm_sample){
            .time_us = strtod(line, &config_text), .is_first = is_first, .is_held_out = is_held_out(&problem)};
        if (!problem.op || !(sample->time_us > 0))
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "'%.80s' needs a problem above it, and a positive time", line + 1);
        BSM_TRY(bsm_config_parse(config_text, &config));
        if (bsm_resolve(&problem, &samples->device, &config, &sample->kernel) != BSM_OK) continue;
        samples->count++;
        is_first = false;
    }
    note_best_times(samples);
    return samples->count ? BSM_OK : BSM_FAIL(BSM_ERROR_ARGUMENT, "there are no measurements to fit");
}

bsm_status bsm_read_samples(const char *path, bsm_samples *samples) {
    *samples = (bsm_samples){0};
    BSM_TRY(bsm_device_of_arch(ARCH, &samples->device));
    char *text = NULL;
    size_t length = 0, lines = 1;
    BSM_TRY(bsm_read_file(path, &text, &length));
    for (size_t i = 0; i < length; i++) lines += text[i] == '\n';
    samples->all = calloc(lines, sizeof *samples->all);
    const bsm_status status = samples->all ? parse_samples(text, samples) : BSM_OUT_OF_MEMORY();
    free(text);
    return status;
}

typedef struct {
    FILE *text;
    bsm_line problem; // the last that was written
} sample_writer;

static void write_sample(void *context, const bsm_result *measurement) {
    sample_writer *writer = context;
    bsm_kernel kernel;
    if (!strstr(measurement->card, "H100") || bsm_state_of(measurement) != BSM_CURRENT ||
        bsm_stored_kernel(measurement, &kernel) != BSM_OK || !*kernel.mainloop)
        return;
    const bsm_line problem = bsm_stored_problem_text(measurement);
    if (strcmp(problem.text, writer->problem.text) != 0)
        fprintf(writer->text, "# %s, %s\n%s\n", measurement->card, bsm_method_names[measurement->method], problem.text);
    writer->problem = problem;
    fprintf(writer->text, "\t%.4g %s\n", measurement->time_us, measurement->config);
}

bsm_status bsm_write_samples(const char *cache, FILE *text) {
    bsm_store *store = NULL;
    BSM_TRY(bsm_store_status(bsm_store_open(cache, false, &store)));
    const bsm_result_filter filter = {.m = -1, .arch = ARCH};
    const bool read = bsm_store_visit(store, BSM_MEASUREMENTS, filter, write_sample, &(sample_writer){.text = text});
    bsm_store_close(store);
    return bsm_store_status(read);
}
