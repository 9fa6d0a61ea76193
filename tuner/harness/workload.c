#include "workload.h"

#include "base/numbers.h"
#include "choices.h"
#include "packing.h"
#include "problem/experts.h"
#include "problem/packing.h"

#include <math.h>
#include <stdlib.h>

enum { GUARD_ALIGNMENT = 1024, SETS_MAX = 256 };
static const float ALPHA = 0.75f, BETA = -1.5f, ROUTED_SCALE = 2.5f,
                   EPSILON = 0x1p-7f; // large enough to show if it is dropped

int bsm_timing_sets(const bsm_problem *problem, const bsm_device *device) {
    const double sets = ceil(5.0 * (double)device->l2_bytes / fmax(bsm_problem_bytes(problem), 1));
    return (int)fmin(SETS_MAX, fmax(sets, bsm_reads_ids(problem) ? 2 : 1)); // a lone set would get wrong ids
}

int64_t bsm_workload_blocks(const bsm_workload *w, int64_t rows) {
    const int64_t runs = rows * bsm_ceil_div(BSM_MAX(BSM_MAX(w->problem.n, w->problem.k), 1), BSM_HARNESS_RUN);
    return BSM_MAX(1, BSM_MIN(bsm_ceil_div(runs, BSM_HARNESS_THREADS / 32), 8 * (int64_t)w->harness->device.sm_count));
}

static bsm_status allocate(CUdeviceptr *memory, size_t bytes, const char *name) {
    if (BSM_CU(MemAlloc, memory, bytes) == BSM_OK) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_CUDA, "no room on the GPU for %.1f GB of %s (%s)", (double)bytes / 1e9, name,
                    bsm_last_error());
}

static bsm_status fill(const bsm_workload *w, bsm_fill_args *args) {
    return bsm_workload_run(w, "fill", args->array.groups * args->array.rows, args);
}

// ---- Buffers

static bsm_status pad(const bsm_workload *w, bsm_role role, size_t bytes) {
    static const unsigned char patterns[] = {[BSM_PAD_FF] = BSM_POISON, [BSM_PAD_00] = 0, [BSM_PAD_7F] = 0x7F};
    const bsm_filler filler = bsm_is_written(&w->problem, role) ? BSM_PAD_FF : w->options.filler;
    const CUdeviceptr memory = w->parts[role].memory;
    if (filler != BSM_PAD_RANDOM) return BSM_CU(MemsetD8Async, memory, patterns[filler], bytes, w->harness->stream);
    const bsm_array nibbles = {bsm_pointer_to(memory), 1, 1, 2 * (int64_t)bytes, .column_stride = 1, .type = BSM_E2M1};
    return fill(w, &(bsm_fill_args){.array = nibbles, .deviation = 4});
}

static bsm_status allocate_part(bsm_workload *w, bsm_role role) {
    bsm_matrix_shape shape = bsm_shape_of(&w->problem, w->problem.m, role);
    const bool repeats = shape.is_optional && !w->options.many_global_scales;
    if (repeats) shape.rows = BSM_MIN(shape.rows, 1);
    const bsm_lines lines = bsm_lines_of(&shape);
    bsm_workload_part *part = &w->parts[role];
    const int64_t stride =
        shape.is_contiguous ? lines.length : bsm_round_up(lines.length + w->options.padding[role], shape.stride_unit);
    part->stride = repeats || ((role == BSM_C || role == BSM_NORM_WEIGHT) && shape.is_contiguous) ? 0 : stride;
    part->array = (bsm_array){.groups = shape.groups,
                              .rows = shape.rows,
                              .columns = shape.columns,
                              .group_stride = shape.groups > 1 ? lines.count * stride : 0,
                              .row_stride = shape.layout == BSM_COLUMN_MAJOR ? 1 : part->stride,
                              .column_stride = shape.layout == BSM_COLUMN_MAJOR ? part->stride : 1,
                              .type = (int)shape.type,
                              .layout = (int)shape.layout};
    if (role != BSM_D && (lines.count == 0 || lines.length == 0)) return BSM_OK;

    // A guard is longer than a row, so that a row too many lands in it.
    const int64_t used =
        lines.count ? bsm_bytes_of(shape.type, (shape.groups * lines.count - 1) * stride + lines.length) : 0;
    const bool bare = w->options.bare_inputs && !bsm_is_written(&w->problem, role) && w->options.sets == 1;
    part->guard_bytes = bare ? 0 : (size_t)bsm_round_up(bsm_bytes_of(shape.type, stride) + 1, GUARD_ALIGNMENT);
    part->set_bytes = (size_t)(bare ? used : bsm_round_up(used, GUARD_ALIGNMENT)) + 2 * part->guard_bytes;
    const bool unaligned =
        role == BSM_D ? w->problem.unaligned_d : (role == BSM_A || role == BSM_B) && w->problem.unaligned_ab;
    if (unaligned && !bare) part->guard_bytes += (size_t)shape.alignment;

    const size_t total = part->set_bytes * (size_t)w->options.sets;
    BSM_TRY(allocate(&part->memory, total, shape.name));
    part->array.data = bsm_pointer_to(part->memory + part->guard_bytes);
    return pad(w, role, total);
}

// ---- Data. Codes and NVFP4's scales fill their range, and the other scales bring values back to about 1.

static const float NVFP4_SCALE = 128;

// Of the elements, also where they are packed.
static bsm_type type_of(const bsm_workload *w, bsm_role role) {
    const bool is_packed =
        w->parts[role].array.layout == BSM_PACKED || (role == BSM_B && bsm_is_repacking(&w->problem));
    return is_packed ? bsm_format_of(w->problem.b)->element : (bsm_type)w->parts[role].array.type;
}

static float deviation_of(const bsm_workload *w, bsm_role role) {
    const bsm_type type = type_of(w, role);
    return type == BSM_E4M3 ? 140 : type == BSM_E5M2 ? 17920 : bsm_type_of(type)->bits == 4 ? 2.5f : 1;
}

static float size_without_global_scale(const bsm_workload *w, bsm_role role) {
    return type_of(w, role) == BSM_E2M1 ? NVFP4_SCALE * deviation_of(w, role) : 1;
}

// Of what an activation gets.
static float size_of_sums(const bsm_problem *p) { return bsm_is_conversion(p) ? 1 : sqrtf(fmaxf((float)p->k, 1)); }

static float size_of_results(const bsm_problem *p) {
    const bool is_squared = !bsm_is_conversion(p) && (p->gate || p->activation == BSM_ACTIVATION_RELU2);
    return is_squared ? size_of_sums(p) * size_of_sums(p) / 4 : size_of_sums(p);
}

// A limit that many values pass.
bsm_reference_clamp bsm_workload_clamp(const bsm_workload *w) {
    const float size = size_of_sums(&w->problem);
    return w->problem.clamp ? (bsm_reference_clamp){size, 1.702f, size / 8} : (bsm_reference_clamp){0};
}

static bsm_fill_args distribution_of(const bsm_workload *w, bsm_role role) {
    const float result = size_of_results(&w->problem);
    if (role == BSM_RESIDUAL && !bsm_is_conversion(&w->problem)) return (bsm_fill_args){.deviation = result};
    if (role == BSM_D_SCALES) return (bsm_fill_args){.is_scale = true, .mean = result / deviation_of(w, BSM_D)};
    if (role == BSM_D_GLOBAL_SCALE || (role == BSM_GLOBAL_SCALE && bsm_is_conversion(&w->problem))) {
        const float inverse = (role == BSM_D_GLOBAL_SCALE ? 0.5f / result : 4) * NVFP4_SCALE;
        return (bsm_fill_args){.is_scale = true, .mean = w->problem.inverse_global ? inverse : 1 / inverse};
    }
    if (role == BSM_GLOBAL_SCALE)
        return (bsm_fill_args){.is_scale = true,
                               .mean = 1 / size_without_global_scale(w, BSM_A) / size_without_global_scale(w, BSM_B)};
    if (role == BSM_A_SCALES || role == BSM_B_SCALES) {
        const float inverse = 1 / deviation_of(w, role == BSM_A_SCALES ? BSM_A : BSM_B);
        const bsm_format format = role == BSM_A_SCALES && !bsm_is_conversion(&w->problem) ? w->problem.a : w->problem.b;
        return (bsm_fill_args){.is_scale = true,
                               .mean = bsm_format_of(format)->scale == BSM_E4M3 ? NVFP4_SCALE : inverse,
                               .tilt = role == BSM_A_SCALES ? w->options.tilt : -w->options.tilt};
    }
    const float deviation = deviation_of(w, role);
    return (bsm_fill_args){.mean = w->options.positive ? 1.5f * deviation : 0,
                           .deviation = w->options.positive ? deviation / 4 : deviation};
}

static void *in_set(const bsm_workload_part *part, int set) {
    return (char *)part->array.data + (size_t)set * part->set_bytes;
}

// NaN stays as it is, for the padding's sake.
static bsm_status round_to_powers_of_two(const bsm_workload *w, const bsm_workload_part *part) {
    const size_t bytes = part->set_bytes * (size_t)w->options.sets;
    float *scales = malloc(bytes);
    if (!scales) return BSM_OUT_OF_MEMORY();
    CUstream stream = w->harness->stream;
    bsm_status status = BSM_CU(MemcpyDtoHAsync, scales, part->memory, bytes, stream);
    if (status == BSM_OK) status = BSM_CU(StreamSynchronize, stream);
    for (size_t i = 0; status == BSM_OK && i < bytes / sizeof *scales; i++)
        if (isnormal(scales[i])) scales[i] = ldexpf(1, ilogbf(scales[i]));
    if (status == BSM_OK) status = BSM_CU(MemcpyHtoDAsync, part->memory, scales, bytes, stream);
    if (status == BSM_OK) status = BSM_CU(StreamSynchronize, stream);
    free(scales);
    return status;
}

static uint64_t seed_of(const bsm_workload *w, bsm_role role) {
    return (w->options.seed * BSM_ROLE_COUNT + role) << 32;
}

static bsm_status fill_part(const bsm_workload *w, bsm_role role) {
    bsm_fill_args args = distribution_of(w, role);
    args.array = w->parts[role].array;
    args.seed = seed_of(w, role);
    for (int set = 0; set < w->options.sets; set++, args.seed += (uint64_t)args.array.groups) {
        args.array.data = in_set(&w->parts[role], set);
        BSM_TRY(fill(w, &args));
    }
    const bool is_promised = bsm_has_pow2_scales(&w->problem) && (role == BSM_A_SCALES || role == BSM_B_SCALES);
    return is_promised && w->parts[role].memory ? round_to_powers_of_two(w, &w->parts[role]) : BSM_OK;
}

bsm_status bsm_workload_fill_weights(const bsm_workload *w, const bsm_weights *weights, int set) {
    const struct {
        const bsm_array *array;
        bsm_role role;
    } parts[] = {{&weights->codes, BSM_B}, {&weights->scales, BSM_B_SCALES}, {&weights->zero_points, BSM_ZERO_POINTS}};
    for (int i = 0; i < BSM_COUNT(parts); i++) {
        bsm_fill_args args = distribution_of(w, parts[i].role);
        args.array = *parts[i].array;
        args.seed = seed_of(w, parts[i].role) + (uint64_t)(set * args.array.groups);
        if (args.array.data) BSM_TRY(fill(w, &args));
    }
    return BSM_OK;
}

// ---- Routing

// Rows of A that no group has become NaN, unless they are to be timed: constant data runs faster.
static bsm_status spoil_idle_rows(const bsm_workload *w) {
    const bsm_problem *p = &w->problem;
    const bsm_array *a = &w->parts[BSM_A].array;
    if (!a->data || p->gather || p->cut != BSM_CUT_M || p->a_layout != BSM_ROW_MAJOR || w->options.sets > 1)
        return BSM_OK;
    BSM_TRY(fill_part(w, BSM_A));
    for (int64_t group = 0; group < p->groups; group++) {
        const int64_t first = w->boxes[group].end[0];
        const int64_t end = p->capacity || group + 1 == p->groups ? a->rows : w->boxes[group + 1].first[0];
        if (first == end) continue;
        const int64_t at = bsm_bytes_of((bsm_type)a->type, group * a->group_stride + first * a->row_stride);
        const int64_t bytes = bsm_bytes_of((bsm_type)a->type, (end - first - 1) * a->row_stride + a->columns);
        BSM_TRY(
            BSM_CU(MemsetD8Async, (CUdeviceptr)a->data + (size_t)at, BSM_POISON, (size_t)bytes, w->harness->stream));
    }
    return BSM_OK;
}

static bsm_status upload_routing(const bsm_workload *w) {
    const bsm_problem *p = &w->problem;
    const bsm_workload_part *part = &w->parts[BSM_ROUTING];
    const size_t count = (size_t)part->array.columns;
    if (count == 0) return BSM_OK;
    int32_t *routing = malloc(count * sizeof *routing);
    if (!routing) return BSM_OUT_OF_MEMORY();
    for (size_t i = 0; i < count; i++) routing[i] = p->alignment ? -1 : (int32_t)w->boxes[i].end[p->cut];
    for (int32_t group = 0; p->alignment && group < p->groups; group++)
        for (int64_t row = w->boxes[group].first[0]; row < w->boxes[group].end[0]; row++) routing[row] = group;
    bsm_status status = spoil_idle_rows(w);
    for (int set = 0; status == BSM_OK && set < w->options.sets; set++)
        status = BSM_CU(MemcpyHtoDAsync, (CUdeviceptr)in_set(part, set), routing, count * sizeof *routing,
                        w->harness->stream);
    if (status == BSM_OK) status = BSM_CU(StreamSynchronize, w->harness->stream);
    free(routing);
    return status;
}

static bsm_status route_by_load(bsm_workload *w) {
    w->boxes = calloc((size_t)w->problem.groups, sizeof *w->boxes);
    if (!w->boxes) return BSM_OUT_OF_MEMORY();
    bsm_box box;
    for (bsm_walk walk = bsm_walk_groups(&w->problem); bsm_next_group(&walk, &box);) w->boxes[walk.group] = box;
    return upload_routing(w);
}

bsm_status bsm_workload_route(bsm_workload *w, const int64_t *counts) {
    const bsm_problem *p = &w->problem;
    const int64_t sides[] = {p->capacity ? p->capacity : p->m, p->n, p->k};
    for (int64_t group = 0, end = 0; group < p->groups; group++) {
        const int64_t first = p->capacity ? 0 : BSM_MIN(bsm_round_up(end, BSM_MAX(p->alignment, 1)), sides[p->cut]);
        end = BSM_MIN(first + counts[group], sides[p->cut]);
        w->boxes[group].first[p->cut] = first;
        w->boxes[group].end[p->cut] = end;
    }
    if (w->check_memory) bsm_cu.MemFree(w->check_memory);
    w->check_memory = 0;
    return upload_routing(w);
}

// ---- The whole

static bool is_integer(const bsm_workload *w, bsm_role role) {
    return w->parts[role].array.type == BSM_INT32 || w->parts[role].array.type == BSM_INT64;
}

static bsm_status create_parts(bsm_workload *w) {
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++) {
        BSM_TRY(allocate_part(w, role));
        if (!w->parts[role].memory || is_integer(w, role) || bsm_workload_writes(w, role)) continue;
        BSM_TRY(role == BSM_B && bsm_is_packed(&w->problem) ? bsm_make_packed_b(w) : fill_part(w, role));
    }
    BSM_TRY(allocate(&w->workspace, bsm_workspace_limit(&w->problem) + BSM_WORKSPACE_GUARD_BYTES, "workspace"));
    if (bsm_is_grouped(&w->problem)) BSM_TRY(route_by_load(w));
    BSM_TRY(bsm_make_up_choices(w));
    return BSM_CU(StreamSynchronize, w->harness->stream);
}

bsm_status bsm_workload_create(bsm_harness *harness, const bsm_problem *problem, const bsm_workload_options *options,
                               bsm_workload *workload) {
    *workload = (bsm_workload){.harness = harness, .problem = *problem, .options = *options};
    workload->options.sets = BSM_MAX(options->sets, 1);
    const bsm_status status = create_parts(workload);
    if (status != BSM_OK) bsm_workload_destroy(workload);
    return status;
}

void bsm_workload_destroy(bsm_workload *workload) {
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++)
        if (workload->parts[role].memory) bsm_cu.MemFree(workload->parts[role].memory);
    const bsm_weights *weights = &workload->weights;
    const void *unpacked[] = {weights->codes.data, weights->scales.data, weights->zero_points.data};
    for (int i = 0; i < BSM_COUNT(unpacked); i++)
        if (unpacked[i]) bsm_cu.MemFree((CUdeviceptr)unpacked[i]);
    if (workload->workspace) bsm_cu.MemFree(workload->workspace);
    if (workload->check_memory) bsm_cu.MemFree(workload->check_memory);
    free(workload->boxes);
    *workload = (bsm_workload){0};
}

bsm_operands bsm_workload_operands(const bsm_workload *workload, int set) {
    const bool is_addmm = workload->problem.op == BSM_OP_ADDMM;
    const bsm_reference_clamp clamp = bsm_workload_clamp(workload);
    bsm_operands operands = {.size = sizeof operands,
                             .m = workload->problem.m,
                             .alpha = is_addmm ? ALPHA : 1,
                             .beta = is_addmm ? BETA : 1,
                             .epsilon = workload->problem.norm ? EPSILON : 0,
                             .routed_scale = bsm_has_expert_weights(&workload->problem) ? ROUTED_SCALE : 0,
                             .gate_limit = clamp.limit,
                             .gate_alpha = clamp.alpha,
                             .gate_beta = clamp.beta,
                             .workspace = bsm_pointer_to(workload->workspace),
                             .workspace_bytes = bsm_workspace_limit(&workload->problem)};
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++) {
        const bsm_workload_part *part = &workload->parts[role];
        if (part->memory && part->array.rows)
            bsm_set_matrix(&operands, role, (bsm_matrix){in_set(part, set), part->stride, part->array.group_stride});
    }
    return operands;
}
