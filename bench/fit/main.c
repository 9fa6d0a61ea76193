// Refits Hopper's cost model: least squares in log time, by Levenberg and Marquardt's method.
#include "samples.h"

#include "base/numbers.h"
#include "file.h"
#include "sm90/fit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char USAGE[] =
    "Usage: blocksmith-fit MEASUREMENTS [FIT.INC]   refit, report, and rewrite FIT.INC if it is named\n"
    "       blocksmith-fit --from CACHE             print a cache's measurements\n";

static const struct {
    const char *name;
    double *value;
} constants[] = {
#define FIT(name, value) {#name, &bsm_sm90_fit.name},
#include "sm90/fit.inc"
#undef FIT
};
enum { COUNT = BSM_COUNT(constants), ROUNDS_MAX = 40 };

// The pull of each constant towards its old value. It keeps those that few measurements touch where they were.
static const double PRIOR = 0.01;

// An error that all of a problem's configs share changes no ranking. It comes from the card's clock or the timing
// method.
static const double COMMON_ERROR_WEIGHT = 0.05;

// The unknowns are the logarithms of the factors by which the constants change, so none can change its sign.
typedef struct {
    const bsm_samples *samples;
    double old[COUNT], shifts[COUNT];
} fitting;

static void apply(const fitting *f, const double shifts[COUNT]) {
    for (int i = 0; i < COUNT; i++) *constants[i].value = f->old[i] * exp(shifts[i]);
}

static double log_error(const bsm_samples *samples, const bsm_sample *sample) {
    return log(sample->kernel.config.family->estimate_us(&sample->kernel, &samples->device) / sample->time_us);
}

// Configs far behind their problem's best count for less, since the model need only see that they lose.
static double weight_of(const bsm_sample *sample) { return pow(sample->best_us / sample->time_us, 4); }

// A sample's derivatives by the unknowns, and then its negated error.
typedef struct {
    double terms[COUNT + 1];
} residual;

static residual residual_of(const fitting *f, const bsm_sample *sample, bool with_derivatives) {
    const double nudge = 1e-6, error = log_error(f->samples, sample);
    residual r = {.terms[COUNT] = -error};
    for (int i = 0; i < COUNT && with_derivatives; i++) {
        const double value = *constants[i].value;
        *constants[i].value *= 1 + nudge;
        r.terms[i] = (log_error(f->samples, sample) - error) / nudge;
        *constants[i].value = value;
    }
    return r;
}

// The normal equations. Each row ends with its right-hand side, and the last entry of all is the loss.
typedef struct {
    double rows[COUNT + 1][COUNT + 1];
} equations;

static void add_square(const residual *r, double weight, int first, equations *normal) {
    for (int i = first; i <= COUNT; i++)
        for (int j = first; j <= COUNT; j++) normal->rows[i][j] += weight * r->terms[i] * r->terms[j];
}

// Adds the samples of one problem, and returns the next problem's first.
static const bsm_sample *add_problem(const fitting *f, const bsm_sample *s, bool with_derivatives, equations *normal) {
    const int first = with_derivatives ? 0 : COUNT;
    residual sum = {0};
    double weights = 0;
    do {
        if (s->is_held_out) continue;
        const residual r = residual_of(f, s, with_derivatives);
        add_square(&r, weight_of(s), first, normal);
        for (int i = first; i <= COUNT; i++) sum.terms[i] += weight_of(s) * r.terms[i];
        weights += weight_of(s);
    } while (++s < f->samples->all + f->samples->count && !s->is_first);
    if (weights > 0) add_square(&sum, (COMMON_ERROR_WEIGHT - 1) / weights, first, normal);
    return s;
}

static equations equations_at(const fitting *f, const double shifts[COUNT], bool with_derivatives) {
    equations normal = {0};
    apply(f, shifts);
    for (int i = 0; i < COUNT; i++) {
        normal.rows[i][i] = PRIOR, normal.rows[i][COUNT] = -PRIOR * shifts[i];
        normal.rows[COUNT][COUNT] += PRIOR * shifts[i] * shifts[i];
    }
    for (const bsm_sample *s = f->samples->all; s < f->samples->all + f->samples->count;)
        s = add_problem(f, s, with_derivatives, &normal);
    return normal;
}

static double loss_at(const fitting *f, const double shifts[COUNT]) {
    return equations_at(f, shifts, false).rows[COUNT][COUNT];
}

// Gauss-Jordan elimination. The matrix is positive definite, so it needs no pivoting.
static void take_step(equations normal, double damping, const double from[COUNT], double to[COUNT]) {
    for (int i = 0; i < COUNT; i++) normal.rows[i][i] *= 1 + damping;
    for (int pivot = 0; pivot < COUNT; pivot++) {
        for (int i = 0; i < COUNT; i++) {
            const double factor = i == pivot ? 0 : normal.rows[i][pivot] / normal.rows[pivot][pivot];
            for (int j = pivot; j <= COUNT; j++) normal.rows[i][j] -= factor * normal.rows[pivot][j];
        }
    }
    for (int i = 0; i < COUNT; i++) to[i] = from[i] + normal.rows[i][COUNT] / normal.rows[i][i];
}

static void fit(fitting *f) {
    double loss = loss_at(f, f->shifts), damping = 0.01;
    for (int round = 0; round < ROUNDS_MAX; round++) {
        double next[COUNT];
        take_step(equations_at(f, f->shifts, true), damping, f->shifts, next);
        const double next_loss = loss_at(f, next);
        damping *= next_loss < loss ? 0.3 : 10;
        if (!(next_loss < loss)) continue;
        memcpy(f->shifts, next, sizeof next);
        if (next_loss > 0.9999 * loss) break;
        loss = next_loss;
    }
    apply(f, f->shifts);
}

// The error is the weighted root mean square. The regret is how much slower than its problem's best the model's
// favourite among the measured configs is, as a geometric mean.
static void report(const bsm_samples *samples, const char *model, bool held_out) {
    double squares = 0, weights = 0, regret = 0, least_estimate = 0, favourites_regret = 0;
    int problems = 0;
    for (const bsm_sample *s = samples->all; s < samples->all + samples->count; s++) {
        if (s->is_held_out != held_out) continue;
        const double error = log_error(samples, s), estimate = error + log(s->time_us);
        squares += weight_of(s) * error * error;
        weights += weight_of(s);
        problems += s->is_first;
        if (s->is_first) regret += favourites_regret;
        if (s->is_first || estimate < least_estimate)
            least_estimate = estimate, favourites_regret = log(s->time_us / s->best_us);
    }
    if (problems == 0) return;
    printf("%-8s  %-8s  %8d  %5.1f%%  %5.1f%%\n", model, held_out ? "held out" : "fitted", problems,
           100 * sqrt(squares / weights), 100 * expm1((regret + favourites_regret) / problems));
}

static bsm_status rewrite(const char *path) {
    bsm_buffer text = {0};
    bsm_buffer_add(
        &text, "// The constants of Hopper's cost model, in nanoseconds unless they are ratios. `./run fit --write` "
               "rewrites this file.\n");
    for (int i = 0; i < COUNT; i++) bsm_buffer_add(&text, "FIT(%s, %.4g)\n", constants[i].name, *constants[i].value);
    const bsm_status status = text.failed ? BSM_OUT_OF_MEMORY() : bsm_write_file(path, text.text, strlen(text.text));
    free(text.text);
    return status;
}

static bsm_status refit(const char *measurements, const char *constants_path) {
    bsm_samples samples;
    const bsm_status status = bsm_read_samples(measurements, &samples);
    if (status == BSM_OK) {
        fitting f = {.samples = &samples};
        for (int i = 0; i < COUNT; i++) f.old[i] = *constants[i].value;
        puts("model     shapes    problems   error  regret");
        report(&samples, "present", false), report(&samples, "present", true);
        fit(&f);
        report(&samples, "refitted", false), report(&samples, "refitted", true);
    }
    free(samples.all);
    return status == BSM_OK && constants_path ? rewrite(constants_path) : status;
}

int main(int argc, char **argv) {
    const bool prints = argc == 3 && strcmp(argv[1], "--from") == 0;
    if (argc < 2 || argc > 3 || (argv[1][0] == '-' && !prints)) return fputs(USAGE, stderr), 2;
    if ((prints ? bsm_write_samples(argv[2], stdout) : refit(argv[1], argv[2])) == BSM_OK) return 0;
    fprintf(stderr, "blocksmith-fit: %s\n", bsm_last_error());
    return 1;
}
