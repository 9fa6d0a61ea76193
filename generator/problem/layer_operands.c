// From a layer's operands and workspace to those of its parts.
#include "base/numbers.h"
#include "problem/layer.h"

enum { BUFFER_ALIGNMENT = 256, STRIDE_UNIT = 4 }; // TMA takes a column of fp32 scales on 16 bytes

void bsm_lay_out_buffers(const bsm_layer_parts *parts, int64_t tokens, bsm_layer_buffers *buffers) {
    size_t sizes[BSM_LAYER_BUFFERS_MAX] = {0};
    for (int i = 0; i < parts->buffer_count; i++) {
        const bsm_layer_part *writer = &parts->parts[parts->buffers[i].part];
        bsm_matrix_shape shape;
        bsm_write_shape(&writer->problem, tokens * writer->rows_per_token, parts->buffers[i].role, &shape);
        const bsm_lines lines = bsm_lines_of(&shape);
        const int64_t stride = bsm_round_up(lines.length, BSM_MAX(shape.stride_unit, STRIDE_UNIT));
        buffers->strides[i] = shape.is_contiguous ? 0 : stride;
        sizes[i] = (size_t)bsm_round_up(bsm_bytes_of(shape.type, lines.count * stride), BUFFER_ALIGNMENT);
    }
    if (parts->recycled) {
        sizes[0] = BSM_MAX(sizes[0], sizes[parts->recycled]);
        sizes[parts->recycled] = 0;
    }
    buffers->bytes = 0;
    for (int i = 0; i < parts->buffer_count; i++) {
        buffers->offsets[i] = i == parts->recycled ? 0 : buffers->bytes;
        buffers->bytes += sizes[i];
    }
}

bsm_status bsm_check_layer_operands(const bsm_problem *layer, const bsm_layer_parts *parts,
                                    const bsm_operands *operands, bsm_checked_operands *checked) {
    BSM_TRY(bsm_check_scalars(layer, operands, checked));
    bool is_used[BSM_ROLE_COUNT] = {0};
    for (const bsm_layer_part *part = parts->parts; part < parts->parts + parts->count; part++) {
        for (bsm_role own = BSM_A; own < BSM_ROLE_COUNT; own++) {
            const bsm_role role = (bsm_role)part->sources[own].index;
            if (part->sources[own].kind != BSM_FROM_OPERAND || is_used[role]) continue;
            bsm_write_shape(&part->problem, operands->m * part->rows_per_token, own, &checked->shapes[role]);
            checked->shapes[role].name = bsm_role_name(role);
            is_used[role] = checked->shapes[role].rows > 0;
            if (is_used[role]) BSM_TRY(bsm_check_matrix(&part->problem, own, role, checked));
        }
    }
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++) {
        if (is_used[role]) continue;
        checked->shapes[role] = (bsm_matrix_shape){.name = bsm_role_name(role)};
        BSM_TRY(bsm_check_matrix(layer, role, role, checked));
    }
    return BSM_OK;
}

static bsm_matrix matrix_of_pass(const bsm_checked_operands *layer, bsm_role role, int64_t first_token) {
    const bool has_token_rows = role == BSM_A || role == BSM_D || role == BSM_EXPERT_IDS || role == BSM_EXPERT_WEIGHTS;
    const bsm_matrix_shape *shape = &layer->shapes[role];
    bsm_matrix matrix = bsm_matrix_of(layer->given, role);
    if (first_token && has_token_rows && matrix.data)
        matrix.data = (const char *)matrix.data +
                      bsm_bytes_of(shape->type, shape->rows / layer->given->m * first_token * matrix.stride);
    return matrix;
}

void bsm_operands_of_part(const bsm_layer_part *part, const bsm_checked_operands *layer, const bsm_layer_pass *pass,
                          bsm_operands *operands) {
    const bsm_problem *p = &part->problem;
    const bsm_operands *given = layer->given;
    char *workspace = given->workspace;
    *operands = (bsm_operands){.m = pass->tokens * part->rows_per_token,
                               .alpha = 1,
                               .beta = 1,
                               .workspace = workspace + pass->buffers->bytes,
                               .workspace_bytes = given->workspace_bytes - pass->buffers->bytes,
                               .epsilon = p->norm ? given->epsilon : 0};
    if (p->clamp)
        operands->gate_limit = given->gate_limit, operands->gate_alpha = given->gate_alpha,
        operands->gate_beta = given->gate_beta;
    if (part->sources[BSM_EXPERT_WEIGHTS].kind != BSM_FROM_NOWHERE) operands->routed_scale = given->routed_scale;
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++) {
        const int index = part->sources[role].index;
        if (part->sources[role].kind == BSM_FROM_OPERAND)
            bsm_set_matrix(operands, role, matrix_of_pass(layer, (bsm_role)index, pass->first));
        else if (part->sources[role].kind == BSM_FROM_BUFFER)
            bsm_set_matrix(operands, role,
                           (bsm_matrix){workspace + pass->buffers->offsets[index], pass->buffers->strides[index], 0});
    }
}
