#include "choices.h"

#include "base/numbers.h"
#include "problem/experts.h"
#include "statistics.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// ---- Copies of whole arrays, with their padding

static size_t bytes_of(const bsm_array *array) {
    return array->rows
               ? (size_t)bsm_bytes_of((bsm_type)array->type, (array->rows - 1) * array->row_stride + array->columns)
               : 0;
}

static bsm_status download(const bsm_workload *w, const bsm_array *array, void **copy) {
    *copy = calloc(bytes_of(array) + 1, 1);
    if (!*copy) return BSM_OUT_OF_MEMORY();
    if (!array->data) return BSM_OK;
    BSM_TRY(BSM_CU(MemcpyDtoHAsync, *copy, (CUdeviceptr)array->data, bytes_of(array), w->harness->stream));
    return BSM_CU(StreamSynchronize, w->harness->stream);
}

static bsm_status upload(const bsm_workload *w, void *to, const void *from, size_t bytes) {
    if (bytes == 0) return BSM_OK;
    BSM_TRY(BSM_CU(MemcpyHtoDAsync, (CUdeviceptr)to, from, bytes, w->harness->stream));
    return BSM_CU(StreamSynchronize, w->harness->stream);
}

// Writes dense integers into an array, and leaves its padding.
static bsm_status write_integers(const bsm_workload *w, const bsm_array *array, const int64_t *values) {
    void *copy = NULL;
    bsm_status status = download(w, array, &copy);
    for (int64_t i = 0; status == BSM_OK && i < array->rows * array->columns; i++) {
        const int64_t at = i / array->columns * array->row_stride + i % array->columns;
        if (array->type == BSM_INT64)
            ((int64_t *)copy)[at] = values[i];
        else
            ((int32_t *)copy)[at] = (int32_t)values[i];
    }
    if (status == BSM_OK) status = upload(w, array->data, copy, bytes_of(array));
    free(copy);
    return status;
}

// ---- Made-up choices, which follow from the seed alone

static int64_t routed_groups(const bsm_problem *p) {
    return p->op == BSM_OP_COMBINE ? 64 : p->groups - p->shared_expert;
}

static int64_t mapped(const bsm_problem *p, int64_t expert) {
    const int64_t group = (expert * 7 + 3) % p->experts;
    return group < routed_groups(p) ? group : expert % 2 ? -1 : p->groups;
}

// As a router's, they differ within a token. With a map, this rank gets its expected share, rounded up.
static int64_t timed_id_of(const bsm_problem *p, int64_t count, int64_t token, int64_t slot, uint64_t chance) {
    enum { SEARCH_MAX = 4096 };
    const double share = (bsm_local_choices(p) - p->shared_expert) / p->top_k,
                 before = (double)(token * p->top_k + slot);
    const bool is_local = ceil((before + 1) * share) > ceil(before * share);
    int64_t id = ((int64_t)(chance % (uint64_t)count) + slot * BSM_MAX(count / p->top_k, 1)) % count;
    for (int i = 0; p->experts && i < SEARCH_MAX; i++, id = (id + 1) % count)
        if (is_local == (mapped(p, id) >= 0 && mapped(p, id) < routed_groups(p))) break;
    return id;
}

static int64_t id_of(const bsm_workload *w, int64_t token, int64_t slot) {
    const bsm_problem *p = &w->problem;
    const int64_t count = p->experts ? p->experts : routed_groups(p);
    const int64_t wrong[] = {-1, count, INT32_MIN, p->wide_ids ? (int64_t)1 << 32 : INT32_MAX};
    const bool is_timed = w->options.sets > 1;
    uint64_t seed = w->options.seed << 40 ^ (uint64_t)(token * BSM_TOP_K_MAX + (is_timed ? 0 : slot));
    const uint64_t chance = bsm_random(&seed);
    if (is_timed) return timed_id_of(p, BSM_MAX(count, 1), token, slot, chance);
    return chance % 8 == 0 ? wrong[chance / 8 % 4] : (int64_t)(chance / 64 % (uint64_t)BSM_MAX(count, 1));
}

int64_t bsm_group_of_choice(const bsm_workload *w, int64_t choice) {
    const bsm_problem *p = &w->problem;
    const int64_t slot = choice % bsm_choices_per_token(p);
    if (slot == p->top_k) return routed_groups(p);
    int64_t id = id_of(w, choice / bsm_choices_per_token(p), slot);
    if (p->experts) id = id >= 0 && id < p->experts ? mapped(p, id) : -1;
    return id >= 0 && id < routed_groups(p) ? id : -1;
}

typedef struct {
    int64_t count; // of choices
    int64_t *positions, *choices, ends[BSM_EXPERTS_MAX + 2];
} sorting;

static bsm_status sort(const bsm_workload *w, sorting *s) {
    *s = (sorting){.count = w->problem.m * bsm_choices_per_token(&w->problem)};
    s->positions = calloc(2 * (size_t)s->count + 1, sizeof *s->positions);
    if (!s->positions) return BSM_OUT_OF_MEMORY();
    s->choices = s->positions + s->count;
    for (int64_t i = 0; i < s->count; i++)
        if (bsm_group_of_choice(w, i) >= 0) s->ends[bsm_group_of_choice(w, i) + 1]++;
    for (int group = 1; group < BSM_COUNT(s->ends); group++) s->ends[group] += s->ends[group - 1];
    for (int64_t i = 0; i < s->count; i++) s->choices[i] = -1;
    for (int64_t i = 0; i < s->count; i++) { // which moves each group's start on to its end
        s->positions[i] = bsm_group_of_choice(w, i) < 0 ? -1 : s->ends[bsm_group_of_choice(w, i)]++;
        if (s->positions[i] >= 0) s->choices[s->positions[i]] = i;
    }
    return BSM_OK;
}

static bsm_status write_in_every_set(const bsm_workload *w, bsm_role role, const int64_t *values) {
    const bsm_workload_part *part = &w->parts[role];
    bsm_array array = part->array;
    for (int set = 0; part->memory && set < w->options.sets; set++, array.data = (char *)array.data + part->set_bytes)
        BSM_TRY(write_integers(w, &array, values));
    return BSM_OK;
}

// As after a sort, a group's tokens rise from the first to the last.
static bsm_status make_up_row_tokens(const bsm_workload *w) {
    const bsm_problem *p = &w->problem;
    const int64_t count = bsm_ceil_div(p->m, p->gather), wrong[] = {-1, count, INT32_MIN, INT32_MAX};
    int64_t *tokens = calloc((size_t)p->m + 1, sizeof *tokens);
    if (!tokens) return BSM_OUT_OF_MEMORY();
    uint64_t seed = w->options.seed;
    for (const bsm_box *box = w->boxes; box < w->boxes + p->groups; box++) {
        for (int64_t i = 0, rows = box->end[0] - box->first[0]; i < rows; i++) {
            const uint64_t chance = bsm_random(&seed);
            tokens[box->first[0] + i] = w->options.sets == 1 && chance % 64 == 0
                                            ? wrong[chance / 64 % 4]
                                            : (i * count + (int64_t)(chance / 64 % (uint64_t)count)) / rows;
        }
    }
    const bsm_status status = write_in_every_set(w, BSM_ROW_TOKENS, tokens);
    free(tokens);
    return status;
}

bsm_status bsm_make_up_choices(bsm_workload *w) {
    const bsm_problem *p = &w->problem;
    if (p->gather) return make_up_row_tokens(w);
    if (p->op == BSM_OP_COMBINE) {
        sorting s;
        bsm_status status = sort(w, &s);
        if (status == BSM_OK) status = write_in_every_set(w, BSM_POSITIONS, s.positions);
        free(s.positions);
        return status;
    }
    if (!bsm_sorts(p) && !bsm_reads_ids(p)) return BSM_OK;
    int64_t *ids = calloc((size_t)(p->m * p->top_k + p->experts + 1), sizeof *ids), *map = NULL;
    if (!ids) return BSM_OUT_OF_MEMORY();
    map = ids + p->m * p->top_k;
    for (int64_t i = 0; i < p->m * p->top_k; i++) ids[i] = id_of(w, i / p->top_k, i % p->top_k);
    for (int64_t i = 0; i < p->m * bsm_choices_per_token(p); i++) w->sorted_rows += bsm_group_of_choice(w, i) >= 0;
    for (int64_t i = 0; i < p->experts; i++) map[i] = mapped(p, i);
    bsm_status status = write_in_every_set(w, BSM_EXPERT_IDS, ids);
    if (status == BSM_OK) status = write_in_every_set(w, BSM_EXPERT_MAP, map);
    free(ids);
    return status;
}

bsm_status bsm_expect_sorted(const bsm_workload *w, const bsm_array *routing, const bsm_array *positions,
                             const bsm_array *row_tokens, void *choices) {
    sorting s;
    bsm_status status = sort(w, &s);
    if (status == BSM_OK) status = write_integers(w, routing, s.ends);
    if (status == BSM_OK) status = write_integers(w, positions, s.positions);
    if (status == BSM_OK && choices) status = upload(w, choices, s.choices, (size_t)s.count * sizeof *s.choices);
    for (int64_t i = 0; status == BSM_OK && i < w->sorted_rows; i++) s.choices[i] /= bsm_choices_per_token(&w->problem);
    if (status == BSM_OK) status = write_integers(w, row_tokens, s.choices); // whose -1 is the poison
    free(s.positions);
    return status;
}

// ---- Routing, in float64

static const double TIE = 0x1p-19; // sums of scores and biases that lie closer than this may rank either way

static double element_of(const void *values, bsm_type type, int64_t index) {
    if (type == BSM_FP32) return ((const float *)values)[index];
    const unsigned bits = ((const uint16_t *)values)[index], places = type == BSM_BF16 ? 7 : 10;
    const int field = (int)((bits & 0x7FFF) >> places), bias = type == BSM_BF16 ? 127 : 15;
    const unsigned significand = (bits & ((1U << places) - 1)) + (field ? 1U << places : 0);
    return ldexp(bits >> 15 ? -(double)significand : significand, BSM_MAX(field, 1) - bias - (int)places);
}

typedef struct {
    const bsm_problem *problem;
    double scores[BSM_EXPERTS_MAX], keys[BSM_EXPERTS_MAX];
    bool is_close; // some choice was nearly a tie
} ballot;

// Takes the best of some keys out of the running, and gives its index.
static int take_best(ballot *b, double *keys, int count, double *key) {
    int best = 0;
    for (int i = 1; i < count; i++) best = keys[i] > keys[best] ? i : best;
    *key = keys[best];
    keys[best] = -INFINITY;
    for (int i = 0; i < count && b && b->problem->bias == BSM_BIAS_VECTOR; i++)
        b->is_close |= *key - keys[i] < TIE * (1 + fabs(*key));
    return best;
}

static void keep_top_groups(ballot *b) {
    const bsm_problem *p = b->problem;
    const int size = (int)p->k / p->expert_groups;
    double copy[BSM_EXPERTS_MAX], groups[32] = {0}, key = 0;
    memcpy(copy, b->keys, sizeof copy);
    for (int group = 0; group < p->expert_groups; group++) {
        for (int i = 0; i < (p->bias == BSM_BIAS_VECTOR ? 2 : 1); i++) {
            take_best(NULL, copy + (ptrdiff_t)group * size, size, &key);
            groups[group] += key;
        }
    }
    for (int i = 0; i < p->top_groups; i++) take_best(b, groups, p->expert_groups, &key);
    for (int i = 0; i < p->k; i++) b->keys[i] = groups[i / size] == -INFINITY ? b->keys[i] : -INFINITY;
}

static void score(ballot *b, const void *logits, const bsm_array *a, int64_t token, const float *bias) {
    const bsm_problem *p = b->problem;
    double sum = 0;
    for (int i = 0; i < p->k; i++) {
        const double x = b->keys[i] = element_of(logits, (bsm_type)a->type, token * a->row_stride + i);
        b->scores[i] = p->scoring == BSM_SCORING_SOFTMAX   ? exp(x)
                       : p->scoring == BSM_SCORING_SIGMOID ? 1 / (1 + exp(-x))
                                                           : sqrt(log1p(exp(x)));
        sum += b->scores[i];
    }
    for (int i = 0; i < p->k; i++) {
        if (p->scoring == BSM_SCORING_SOFTMAX) b->scores[i] /= sum;
        if (p->bias == BSM_BIAS_VECTOR) b->keys[i] = b->scores[i] + bias[i];
    }
}

// A near tie leaves a token's ids at -1, and its weights free.
static void route_token(ballot *b, double scale, int64_t *ids, bsm_expected *weights) {
    const bsm_problem *p = b->problem;
    double sum = 0, key = 0;
    if (p->expert_groups) keep_top_groups(b);
    for (int slot = 0; slot < p->top_k; slot++) sum += b->scores[ids[slot] = take_best(b, b->keys, (int)p->k, &key)];
    for (int slot = 0; slot < p->top_k; slot++) {
        const double weight = scale * b->scores[ids[slot]] / (p->renormalize ? sum : 1);
        weights[slot] = (bsm_expected){(float)weight, (float)(0x1p-19 * weight)};
        if (b->is_close) ids[slot] = -1, memset(&weights[slot], BSM_ANYTHING, sizeof *weights);
    }
}

typedef struct {
    int64_t *ids;
    bsm_expected *weights;
} routed;

static bsm_status route(const bsm_workload *w, routed *r) {
    const bsm_problem *p = &w->problem;
    void *logits = NULL, *bias = NULL;
    *r = (routed){calloc((size_t)(p->m * p->top_k) + 1, sizeof *r->ids),
                  calloc((size_t)(p->m * p->top_k) + 1, sizeof *r->weights)};
    bsm_status status = r->ids && r->weights ? download(w, &w->parts[BSM_A].array, &logits) : BSM_OUT_OF_MEMORY();
    if (status == BSM_OK) status = download(w, &w->parts[BSM_C].array, &bias);
    for (int64_t token = 0; status == BSM_OK && token < p->m; token++) {
        ballot b = {.problem = p};
        score(&b, logits, &w->parts[BSM_A].array, token, bias);
        route_token(&b, bsm_workload_operands(w, 0).routed_scale, r->ids + token * p->top_k,
                    r->weights + token * p->top_k);
    }
    free(logits), free(bias);
    return status;
}

bsm_status bsm_expect_routed(const bsm_workload *w, bsm_expected *weights) {
    routed r;
    bsm_status status = route(w, &r);
    if (status == BSM_OK)
        status = upload(w, weights, r.weights, (size_t)(w->problem.m * w->problem.top_k) * sizeof *weights);
    free(r.ids), free(r.weights);
    return status;
}

bsm_status bsm_verify_routed(const bsm_workload *w, bsm_check_result *check) {
    const bsm_array *ids = &w->parts[BSM_EXPERT_IDS].array;
    routed r;
    void *found = NULL;
    bsm_status status = route(w, &r);
    if (status == BSM_OK) status = download(w, ids, &found);
    for (int64_t i = 0; status == BSM_OK && check->right && i < ids->rows * ids->columns; i++) {
        const int64_t token = i / ids->columns, at = token * ids->row_stride + i % ids->columns;
        const int64_t id = ids->type == BSM_INT64 ? ((int64_t *)found)[at] : ((int32_t *)found)[at];
        check->right = r.ids[i] < 0 ? id >= 0 && id < w->problem.k : id == r.ids[i];
        if (!check->right)
            bsm_line_add(&check->why, "at M=%" PRId64 ", token %" PRId64 " has expert %" PRId64 " for %" PRId64,
                         w->problem.m, token, id, r.ids[i]);
    }
    free(r.ids), free(r.weights), free(found);
    return status;
}
