#include "overlap.h"

#include "base/numbers.h"

#include <string.h>

// ---- Two footprints

// The multiples of `step` from 0 to `last` * `step`.
typedef struct {
    int64_t step, last;
} progression;

// The sums of one value from each of up to four progressions. They are kept in the order of falling steps.
typedef struct {
    progression terms[4];
    int count;
} sum_set;

static void add_term(sum_set *sums, progression term) {
    if (term.step == 0 || term.last == 0) return;
    int at = 0;
    while (at < sums->count && sums->terms[at].step > term.step) at++;
    if (at < sums->count && sums->terms[at].step == term.step) {
        sums->terms[at].last += term.last; // views of one buffer mostly have equal strides, and so take few steps
        return;
    }
    for (int i = sums->count++; i > at; i--) sums->terms[i] = sums->terms[i - 1];
    sums->terms[at] = term;
}

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

// Whether some sum of the terms lies between `low` and `high`. It tries only those values of the largest term from
// which the other terms can still reach that interval.
// NOLINTNEXTLINE(misc-no-recursion): one level for each term
static bool has_sum_between(const progression *terms, int count, int64_t low, int64_t high) {
    if (high < 0) return false;
    if (low <= 0) return true;
    if (count == 0) return false;
    int64_t divisor = terms[0].step, reach_of_rest = 0;
    for (int i = 1; i < count; i++) {
        divisor = greatest_common_divisor(divisor, terms[i].step);
        reach_of_rest += terms[i].step * terms[i].last;
    }
    if (high - high % divisor < low) return false; // every sum is a multiple of the divisor
    const int64_t step = terms[0].step, last = BSM_MIN(terms[0].last, high / step);
    for (int64_t i = bsm_ceil_div(BSM_MAX(low - reach_of_rest, 0), step); i <= last; i++)
        if (has_sum_between(terms + 1, count - 1, low - i * step, high - i * step)) return true;
    return false;
}

static uintptr_t end_of(const bsm_footprint *x) {
    const int64_t last_line = (x->counts[0] - 1) * x->stride_bytes[0] + (x->counts[1] - 1) * x->stride_bytes[1];
    return x->start + (uintptr_t)(last_line + x->line_bytes);
}

// Count a's bytes up from its start, and b's down from its end. A shared byte is one whose two offsets add up to the
// distance between those points. Each offset is a sum of two progressions and a position in a line.
bool bsm_footprints_overlap(const bsm_footprint *a, const bsm_footprint *b) {
    if (a->start >= end_of(b) || b->start >= end_of(a)) return false;
    sum_set sums = {0};
    for (int i = 0; i < 2; i++) {
        add_term(&sums, (progression){a->stride_bytes[i], a->counts[i] - 1});
        add_term(&sums, (progression){b->stride_bytes[i], b->counts[i] - 1});
    }
    const int64_t distance = (int64_t)(end_of(b) - 1 - a->start);
    return has_sum_between(sums.terms, sums.count, distance - (a->line_bytes - 1) - (b->line_bytes - 1), distance);
}

// ---- A launch's buffers

enum { WORKSPACE = BSM_ROLE_COUNT };

typedef struct {
    int role; // or WORKSPACE
    bool is_written;
    uintptr_t end;
    bsm_footprint bytes;
} buffer;

static void measure_matrix(const bsm_matrix_shape *shape, const bsm_view *view, bsm_footprint *bytes) {
    const bsm_lines lines = bsm_lines_of(shape);
    const int64_t stride = shape->layout == BSM_COLUMN_MAJOR ? view->column_stride : view->row_stride;
    const int bits = bsm_type_of(shape->type)->bits;
    bytes->start = (uintptr_t)view->data;
    bytes->line_bytes = (lines.length * bits + 7) >> 3;
    bytes->counts[0] = lines.count;
    bytes->counts[1] = shape->groups;
    bytes->stride_bytes[0] = (stride * bits) >> 3;
    bytes->stride_bytes[1] = (view->group_stride * bits) >> 3;
}

// Lists the buffers that the launch reads or writes, and returns their number.
static int list_buffers(const bsm_problem *problem, const bsm_checked_operands *operands, size_t workspace_bytes,
                        buffer *buffers) {
    buffer *next = buffers;
    for (bsm_role role = 0; role < BSM_ROLE_COUNT; role++) {
        const bsm_matrix_shape *shape = &operands->shapes[role];
        if (!operands->views[role].data || shape->columns == 0 || (role == BSM_C && operands->beta == 0)) continue;
        next->role = (int)role;
        next->is_written = bsm_is_written(problem, role);
        measure_matrix(shape, &operands->views[role], &next->bytes);
        next->end = end_of(&next->bytes);
        next++;
    }
    if (workspace_bytes > 0) {
        const uintptr_t start = (uintptr_t)operands->given->workspace;
        *next++ = (buffer){WORKSPACE, true, start + workspace_bytes, {start, (int64_t)workspace_bytes, {1, 1}, {0}}};
    }
    return (int)(next - buffers);
}

static const char *name_of(const bsm_checked_operands *operands, const buffer *x) {
    return x->role == WORKSPACE ? "workspace" : operands->shapes[x->role].name;
}

static bsm_status check_pair(const bsm_checked_operands *operands, const buffer *written, const buffer *other) {
    // In place is safe for what is added, since each element of a sum is stored only after that element was read.
    const bool may_be_in_place =
        other->role == BSM_C ? written->role == BSM_D
                             : other->role == BSM_RESIDUAL &&
                                   written->role == (operands->views[BSM_NEW_RESIDUAL].data ? BSM_NEW_RESIDUAL : BSM_D);
    if (may_be_in_place && memcmp(&written->bytes, &other->bytes, sizeof written->bytes) == 0) return BSM_OK;
    if (!bsm_footprints_overlap(&written->bytes, &other->bytes)) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s overlaps %s; %s", name_of(operands, written), name_of(operands, other),
                    may_be_in_place ? "they may share memory only as one matrix, with the same address and strides"
                                    : "memory that a launch writes cannot hold another of its operands");
}

bsm_status bsm_check_overlap(const bsm_problem *problem, const bsm_checked_operands *operands, size_t workspace_bytes) {
    buffer buffers[BSM_ROLE_COUNT + 1];
    const buffer *end = buffers + list_buffers(problem, operands, workspace_bytes, buffers);
    for (const buffer *written = buffers; written < end; written++) {
        if (!written->is_written) continue;
        for (const buffer *other = buffers; other < end; other++)
            if (written->bytes.start < other->end && other->bytes.start < written->end && other != written)
                BSM_TRY(check_pair(operands, written, other));
    }
    return BSM_OK;
}
