#include "problem/work.h"

#include "base/numbers.h"
#include "problem/epilogue.h"
#include "problem/experts.h"
#include "problem/operands.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// A quantile of the Poisson distribution, or for a large mean of a logistic one with its variance. The golden ratio
// spreads the groups' quantiles evenly, so that even a few add up to about their share.
static int64_t random_load(double mean, int64_t group) {
    const double share = fmod(0.618033988749895 * (double)(group + 1), 1);
    if (mean > 30) return (int64_t)fmax(0, round(mean + 0.55 * sqrt(mean) * log(share / (1 - share))));
    int64_t count = 0;
    double term = exp(-mean), sum = term;
    while (sum < share) {
        term *= mean / (double)++count;
        sum += term;
    }
    return count;
}

static int64_t load_of(const bsm_problem *p, int64_t group) {
    const int64_t hot = BSM_MAX(p->groups / 16, 1), spacing = p->groups / hot;
    if (p->histogram.count) return p->histogram.loads[group * p->histogram.count / p->groups];
    if (p->load == BSM_LOAD_RAMP) return 2 * group + 1;
    if (p->load == BSM_LOAD_EVEN || p->groups == 1) return 1;
    if (p->load == BSM_LOAD_RANDOM) {
        const double mean = (double)(p->cut == BSM_CUT_M   ? p->m
                                     : p->cut == BSM_CUT_N ? p->n
                                                           : p->k) /
                            (p->capacity ? 1 : (double)p->groups);
        return BSM_MAX(random_load(mean, group), group == 0 && mean * (double)p->groups < 4);
    }
    return group % spacing == 0 && group / spacing < hot ? 4 * (p->groups - hot) : hot;
}

bsm_walk bsm_walk_groups(const bsm_problem *problem) {
    bsm_walk walk = {.problem = problem, .group = -1};
    for (int64_t group = 0; bsm_is_grouped(problem) && group < problem->groups; group++)
        walk.whole_load += load_of(problem, group);
    return walk;
}

// Where the groups so far end, if they share `total` in whole units.
static int64_t end_within(const bsm_walk *walk, int64_t total, int64_t unit) {
    return BSM_MIN(total, bsm_ceil_div(total, unit) * walk->load_so_far / BSM_MAX(walk->whole_load, 1) * unit);
}

bool bsm_next_group(bsm_walk *walk, bsm_box *box) {
    const bsm_problem *p = walk->problem;
    if (++walk->group >= p->groups) return false;
    *box = (bsm_box){.end = {p->m, p->n, p->k}};
    if (!bsm_is_grouped(p)) return true;

    const int64_t total = p->capacity ? p->groups * BSM_MIN(p->m, p->capacity) : box->end[p->cut];
    const int64_t unit = BSM_MAX(p->alignment, 1), first = end_within(walk, total, unit);
    walk->load_so_far += load_of(p, walk->group);
    const int64_t end = end_within(walk, total, unit);
    box->first[p->cut] = p->capacity ? 0 : first;
    box->end[p->cut] = p->capacity ? BSM_MIN(end - first, p->capacity) : end;
    return true;
}

int64_t bsm_count_tiles(const bsm_problem *problem, int64_t down, int64_t across) {
    if (problem->op == BSM_OP_GROUPED_OFFSETS && problem->cut != BSM_CUT_K) // each group may begin a strip of its own
        return down * across + (problem->groups - 1) * (problem->cut == BSM_CUT_M ? across : down);
    return down * across * (problem->alignment ? 1 : problem->groups);
}

static double bytes_of_operand(const bsm_problem *problem, bsm_side side, int64_t rows, int64_t k) {
    const bsm_operand_info x = bsm_operand_of(problem, side);
    const int64_t scales = x.scaled ? bsm_block_count(rows, x.block_rows) * bsm_block_count(k, x.block_k) : 0;
    const int64_t zero_points = side == BSM_SIDE_B ? problem->zero_points * scales : 0;
    return (double)(bsm_bytes_of(x.element, rows * k) + bsm_bytes_of(x.scale, scales) +
                    bsm_bytes_of(BSM_INT4, zero_points));
}

static void count_box(const bsm_problem *p, const int64_t sides[3], double times, bsm_work_summary *summary) {
    const int64_t m = sides[0], n = sides[1], k = sides[2];
    if (m == 0 || n == 0) return;
    const int64_t outputs = m * n / bsm_sums_per_output(p);
    const int64_t addends = (p->bias == BSM_BIAS_MATRIX || p->residual) * outputs + (p->bias == BSM_BIAS_VECTOR) * n;
    summary->flops += times * 2 * (double)m * (double)n * (double)k;
    summary->bytes +=
        times * (bytes_of_operand(p, BSM_SIDE_A, m, k) + bytes_of_operand(p, BSM_SIDE_B, n, k) +
                 (double)(bsm_bytes_of(bsm_stored_type(p), outputs) + bsm_bytes_of(bsm_output_type(p), addends)));
    for (int side = 0; side < 3; side++) summary->largest[side] = BSM_MAX(summary->largest[side], sides[side]);
}

static int ascending(const void *a, const void *b) { return *(const int32_t *)a - *(const int32_t *)b; }

static void count_groups(const bsm_problem *p, bsm_work_summary *summary) {
    int32_t lengths[BSM_GROUPS_MAX];
    int count = 0;
    bsm_box box;
    for (bsm_walk walk = bsm_walk_groups(p); bsm_next_group(&walk, &box);) {
        const int64_t sides[] = {box.end[0] - box.first[0], box.end[1] - box.first[1], box.end[2] - box.first[2]};
        count_box(p, sides, 1, summary);
        if (sides[p->cut] > 0) lengths[count++] = (int32_t)sides[p->cut];
    }
    qsort(lengths, (size_t)count, sizeof *lengths, ascending);
    summary->class_count = BSM_MIN(count, BSM_LENGTH_CLASSES);
    for (int i = 0; i < summary->class_count; i++) {
        const int first = i * count / summary->class_count, end = (i + 1) * count / summary->class_count;
        summary->classes[i].groups = end - first;
        summary->classes[i].length = lengths[(first + end) / 2];
    }
}

static void count_conversion(const bsm_problem *p, bsm_work_summary *summary) {
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++) {
        const bsm_matrix_shape shape = bsm_shape_of(p, p->m, role);
        summary->bytes += (double)bsm_bytes_of(shape.type, shape.rows * shape.columns);
    }
}

// Thousands of configs in a row ask about one problem.
const bsm_work_summary *bsm_work_summary_of(const bsm_problem *p) {
    static _Thread_local unsigned char counted[sizeof *p];
    static _Thread_local bsm_work_summary summary;
    if (memcmp(counted, (const unsigned char *)p, sizeof counted) == 0) return &summary;
    memcpy(counted, p, sizeof counted);
    summary = (bsm_work_summary){0};
    if (bsm_is_conversion(p))
        count_conversion(p, &summary);
    else if (bsm_is_grouped(p))
        count_groups(p, &summary);
    else if (bsm_reads_ids(p))
        count_box(p, (int64_t[]){1, p->n, p->k}, ceil((double)p->m * bsm_local_choices(p)), &summary);
    else
        count_box(p, (int64_t[]){p->m, p->n, p->k}, (double)p->groups, &summary);
    return &summary;
}

double bsm_problem_flops(const bsm_problem *problem) { return bsm_work_summary_of(problem)->flops; }
double bsm_problem_bytes(const bsm_problem *problem) { return bsm_work_summary_of(problem)->bytes; }
