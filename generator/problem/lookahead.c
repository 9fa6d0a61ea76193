#include "problem/lookahead.h"

#include "base/numbers.h"
#include "problem/experts.h"

enum { TOKENS_MAX = 32, CHOICES_MAX = 128, SLICE_UNIT = 256, BULK_ALIGNMENT = 16 };
enum { FEWEST_BYTES = 4 << 20, MOST_BYTES = 8 << 20, WEIGHTS_PER_FETCHED_BYTE = 16 }; // as measured on an H100

bool bsm_next_weights_of(const bsm_layer_parts *parts, int part, const bsm_checked_operands *layer, int64_t tokens,
                         bsm_next_weights *next) {
    const bsm_layer_part *gemm = &parts->parts[1];
    const bsm_source weights = gemm->sources[BSM_B];
    if (part > 0 || weights.kind != BSM_FROM_OPERAND || gemm->problem.sm_limit) return false;
    if (bsm_reads_ids(&gemm->problem)) return false; // it starts at once, and only it knows its experts
    if (tokens > TOKENS_MAX || tokens * gemm->rows_per_token > CHOICES_MAX) return false;

    const bsm_matrix_shape *shape = &layer->shapes[weights.index];
    const bsm_view *view = &layer->views[weights.index];
    const bsm_lines lines = bsm_lines_of(shape);
    const int64_t bytes = bsm_bytes_of(shape->type, lines.count * lines.length);
    const int64_t share = bytes * gemm->rows_per_token / WEIGHTS_PER_FETCHED_BYTE;
    *next = (bsm_next_weights){.data = view->data,
                               .group_bytes = bytes,
                               .group_stride = bsm_bytes_of(shape->type, view->group_stride),
                               .wanted_bytes = BSM_MIN(BSM_MAX(share, FEWEST_BYTES), MOST_BYTES)};
    const bool has_gaps = !shape->is_contiguous && view->row_stride != lines.length;
    return !has_gaps && ((uintptr_t)next->data | (uintptr_t)next->group_stride) % BULK_ALIGNMENT == 0;
}

bsm_lookahead bsm_lookahead_of(const bsm_next_weights *next, unsigned slices) {
    const int64_t share = BSM_MIN(BSM_MAX(next->wanted_bytes / slices, SLICE_UNIT), next->group_bytes);
    const int64_t slice_bytes = share / SLICE_UNIT * SLICE_UNIT;
    if (!slice_bytes) return (bsm_lookahead){0};
    return (bsm_lookahead){.weights = next->data,
                           .group_stride = next->group_stride,
                           .slice_bytes = (unsigned)slice_bytes,
                           .group_slices = (unsigned)BSM_MIN(next->group_bytes / slice_bytes, slices),
                           .slices = slices};
}
