// The layers, mlp and moe. Each is a short list of ordinary problems, its parts, which pass their results on through
// one workspace.
#ifndef BSM_LAYER_H
#define BSM_LAYER_H

#include "problem/operands.h"

enum { BSM_LAYER_PARTS_MAX = 6, BSM_LAYER_BUFFERS_MAX = 9 };

// Where a part finds a matrix: nowhere, in one of the layer's operands, or in a buffer of the workspace.
typedef struct {
    enum { BSM_FROM_NOWHERE, BSM_FROM_OPERAND, BSM_FROM_BUFFER } kind;
    int index; // a role, or a buffer
} bsm_source;

typedef struct {
    const char *name;
    bsm_problem problem; // for one pass over the layer's M
    int rows_per_token;
    double local_share; // of those rows, the others being expected to go to other ranks' experts
    bsm_source sources[BSM_ROLE_COUNT];
} bsm_layer_part;

typedef struct {
    bsm_layer_part parts[BSM_LAYER_PARTS_MAX];
    int count;
    struct {
        int part; // that writes it
        bsm_role role;
    } buffers[BSM_LAYER_BUFFERS_MAX];
    int buffer_count;
    int recycled;        // the buffer that lies over the first one, which is spent by then; or 0
    int64_t pass_tokens; // more go in several equal passes, which bounds the workspace
} bsm_layer_parts;

// The part of bsm_problem_finish that only layers need.
bsm_status bsm_layer_finish(bsm_problem *p);

// Above so many tokens, a layer that leaves its design open gathers its rows. It is BSM_DIMENSION_MAX for one that
// never does.
int64_t bsm_most_tokens_to_copy(const bsm_problem *layer);

bsm_status bsm_parts_of_layer(const bsm_problem *layer, bsm_layer_parts *parts);

// ---- The launch path, which does not allocate

// The M for which a part's kernel is tuned and chosen.
int64_t bsm_expected_rows(const bsm_layer_part *part, int64_t tokens);

// Where the buffers lie for a pass of so many tokens. The parts' own workspace follows them.
typedef struct {
    size_t offsets[BSM_LAYER_BUFFERS_MAX], bytes;
    int64_t strides[BSM_LAYER_BUFFERS_MAX];
} bsm_layer_buffers;

void bsm_lay_out_buffers(const bsm_layer_parts *parts, int64_t tokens, bsm_layer_buffers *buffers);

bsm_status bsm_check_layer_operands(const bsm_problem *layer, const bsm_layer_parts *parts,
                                    const bsm_operands *operands, bsm_checked_operands *checked);

// One pass: so many tokens from the first on.
typedef struct {
    int64_t first, tokens;
    const bsm_layer_buffers *buffers;
} bsm_layer_pass;

void bsm_operands_of_part(const bsm_layer_part *part, const bsm_checked_operands *layer, const bsm_layer_pass *pass,
                          bsm_operands *operands);

#endif
