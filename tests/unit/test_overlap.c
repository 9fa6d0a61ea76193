// The check that a launch's outputs share no memory with its other buffers.
#include "../expect.h"

#include "overlap.h"

enum { SMALL_SPACE = 4096 };

static int64_t below(unsigned short seed[3], int64_t limit) { return nrand48(seed) % limit; }

static bsm_footprint random_footprint(unsigned short seed[3]) {
    static const int strides[] = {0, 6, 12, 12, 24, 36, 48, 144};
    bsm_footprint x = {(uintptr_t)below(seed, 200), 1 + below(seed, 6), {1 + below(seed, 9), 1 + below(seed, 4)}, {0}};
    for (int i = 0; i < 2; i++)
        x.stride_bytes[i] = below(seed, 3) ? strides[below(seed, BSM_COUNT(strides))] : below(seed, 150);
    return x;
}

// Marks the footprint's bytes with `mark`, and says whether any had another mark.
static bool paint(const bsm_footprint *x, char mark, char *memory) {
    bool met_other = false;
    for (int64_t group = 0; group < x->counts[1]; group++) {
        for (int64_t line = 0; line < x->counts[0]; line++) {
            char *byte = memory + x->start + group * x->stride_bytes[1] + line * x->stride_bytes[0];
            for (const char *end = byte + x->line_bytes; byte < end; *byte++ = mark)
                met_other |= *byte && *byte != mark;
        }
    }
    return met_other;
}

TEST(footprints_overlap_exactly_when_they_share_a_byte) {
    enum { TRIALS = 100000 };
    unsigned short seed[3] = {17};
    int overlapping = 0;
    for (int i = 0; i < TRIALS; i++) {
        const bsm_footprint a = random_footprint(seed), b = random_footprint(seed);
        char memory[SMALL_SPACE] = {0};
        paint(&a, 'a', memory);
        const bool shared = paint(&b, 'b', memory);
        if (bsm_footprints_overlap(&a, &b) != shared || bsm_footprints_overlap(&b, &a) != shared)
            give_up("trial %d: the footprints %s", i, shared ? "overlap" : "are disjoint");
        overlapping += shared;
    }
    assert_in_range(overlapping, TRIALS / 5, TRIALS * 4 / 5);
}

// A search that went row by row would not end within the test's time limit.
TEST(huge_interleaved_views_are_decided_at_once) {
    const int64_t rows = 1 << 30;
    for (int repeat = 0; repeat < 1000; repeat++) {
        const bsm_footprint left = {4096, 16, {rows, 1}, {64, 0}};
        assert_false(bsm_footprints_overlap(&left, &(bsm_footprint){4096 + 16, 48, {rows, 1}, {64, 0}}));
        assert_false(bsm_footprints_overlap(&left, &(bsm_footprint){4096 + 16, 16, {rows, 4096}, {192, 32}}));
        assert_false(bsm_footprints_overlap(&left, &(bsm_footprint){4096 + 16, 48, {rows / 2, 1}, {192, 0}}));
        assert_true(bsm_footprints_overlap(&left, &(bsm_footprint){4096 + 16, 49, {rows, 1}, {64, 0}}));
    }
}

// ---- Launches. Their addresses are made up, since the check reads none.

enum { WORKSPACE_BYTES = 512, SLOT_BYTES = 1 << 24 };

static char *address(int64_t number) { return (char *)number; } // NOLINT(performance-no-int-to-ptr)

static bsm_matrix *matrix_for(bsm_operands *x, bsm_role role) {
    bsm_matrix *const matrices[BSM_ROLE_COUNT] = {[BSM_A] = &x->a,
                                                  [BSM_B] = &x->b,
                                                  [BSM_A_SCALES] = &x->a_scales,
                                                  [BSM_B_SCALES] = &x->b_scales,
                                                  [BSM_GLOBAL_SCALE] = &x->global_scale,
                                                  [BSM_C] = &x->c,
                                                  [BSM_D] = &x->d,
                                                  [BSM_D_SCALES] = &x->d_scales,
                                                  [BSM_NORM_WEIGHT] = &x->norm_weight,
                                                  [BSM_RESIDUAL] = &x->residual,
                                                  [BSM_NEW_RESIDUAL] = &x->new_residual};
    return matrices[role];
}

static void place(bsm_operands *x, bsm_role role, const void *data) {
    if (role == BSM_ROUTING)
        x->routing = data;
    else
        matrix_for(x, role)->data = data;
}

// Each operand is dense, and alone in a slot of its own.
static bsm_operands apart(const bsm_problem *problem) {
    bsm_operands x = {sizeof x,
                      problem->m,
                      .alpha = 1,
                      .beta = 1,
                      .workspace = address(SLOT_BYTES),
                      .epsilon = problem->norm ? 1e-6 : 0};
    for (bsm_role role = 0; role < BSM_ROLE_COUNT; role++) {
        const bsm_matrix_shape shape = bsm_shape_of(problem, problem->m, role);
        const bsm_lines lines = bsm_lines_of(&shape);
        if (shape.rows == 0) continue;
        if (role != BSM_ROUTING)
            *matrix_for(&x, role) =
                (bsm_matrix){NULL, shape.is_contiguous ? 0 : lines.length, lines.count * lines.length};
        place(&x, role, address((int64_t)SLOT_BYTES * (2 + role)));
    }
    return x;
}

static bsm_status check(const bsm_problem *problem, const bsm_operands *x) {
    bsm_checked_operands checked;
    expect_ok(bsm_check_operands(problem, bsm_roles_of(problem), x, &checked));
    return bsm_check_overlap(problem, &checked, WORKSPACE_BYTES);
}

static int64_t dense_bytes(const bsm_matrix_shape *shape) {
    const bsm_lines lines = bsm_lines_of(shape);
    return bsm_bytes_of(shape->type, shape->groups * lines.count * lines.length);
}

static void expect_named(bsm_status status, const char *first, const char *second) {
    assert_int_equal(status, BSM_ERROR_ARGUMENT);
    bsm_line one_way = {0}, other_way = {0};
    bsm_line_add(&one_way, "%s overlaps %s;", first, second);
    bsm_line_add(&other_way, "%s overlaps %s;", second, first);
    if (strstr(bsm_last_error(), one_way.text) != bsm_last_error()) expect_in(bsm_last_error(), other_way.text);
}

// Moves every other buffer onto the last 16 bytes of this one, and then just past them.
static void expect_guarded(const bsm_problem *problem, bsm_role role) {
    const bsm_matrix_shape shape = bsm_shape_of(problem, problem->m, role);
    const bsm_operands separate = apart(problem);
    char *end = (char *)bsm_matrix_of(&separate, role).data + bsm_round_up(dense_bytes(&shape), 16);
    bsm_operands x = separate;
    x.workspace = end - 16;
    expect_named(check(problem, &x), "workspace", shape.name);
    x.workspace = end;
    expect_ok(check(problem, &x));
    for (bsm_role other = 0; other < BSM_ROLE_COUNT; other++) {
        const bsm_matrix_shape other_shape = bsm_shape_of(problem, problem->m, other);
        if (other == role || other_shape.rows == 0) continue;
        x = separate;
        place(&x, other, end - 16);
        if (bsm_is_written(problem, role) || bsm_is_written(problem, other))
            expect_named(check(problem, &x), shape.name, other_shape.name);
        else
            expect_ok(check(problem, &x));
        place(&x, other, end);
        expect_ok(check(problem, &x));
    }
}

TEST(every_output_is_kept_from_every_other_buffer_and_inputs_may_share) {
    static const char *const problems[] = {
        "mm bf16 24x32x64 a_layout=column b_layout=column",
        "addmm fp16 24x32x64 bias=matrix",
        "bmm bf16 24x32x64 groups=3 out=fp32",
        "scaled_mm fp8-block 24x256x512 a_scales=column bias=vector",
        "scaled_mm fp8-row 24x32x64",
        "scaled_mm nvfp4 24x32x64 a_scales=128x4 b_scales=128x4",
        "grouped_masked fp8-block 8x128x256 groups=4 capacity=32",
        "grouped_contiguous mxfp4 256x32x128 groups=4",
        "grouped_offsets bf16 24x32x64 groups=4 cut=k a_layout=column b_layout=column",
        "quantize nvfp4 24x0x64 d_scales=128x4",
        "quantize fp8-tensor 24x0x64 static_scale=1",
        "quantize fp8-1x128 24x0x256 norm=rms residual=1",
        "quantize fp8-row 24x0x64 gate=halves activation=silu",
        "dequantize mxfp8 24x0x128",
        "convert_scales nvfp4 24x0x64 d_scales=8x4",
    };
    for (int i = 0; i < BSM_COUNT(problems); i++) {
        const bsm_problem problem = problem_of("%s", problems[i]);
        for (bsm_role role = 0; role < BSM_ROLE_COUNT; role++)
            if (bsm_shape_of(&problem, problem.m, role).rows > 0) expect_guarded(&problem, role);
    }
}

TEST(a_norm_may_update_its_residual_in_place_and_needs_an_epsilon) {
    const bsm_problem problem = problem_of("quantize fp8-row 24x0x64 norm=rms residual=1");
    bsm_operands x = apart(&problem);
    x.new_residual = x.residual;
    expect_ok(check(&problem, &x));
    x.new_residual = x.a;
    expect_error(check(&problem, &x), BSM_ERROR_ARGUMENT, "new_residual overlaps a");
    x.epsilon = 0;
    expect_error(bsm_check_operands(&problem, bsm_roles_of(&problem), &x, &(bsm_checked_operands){0}),
                 BSM_ERROR_ARGUMENT, "epsilon is 0");
}

TEST(c_may_be_d_but_not_a_shifted_or_restrided_d) {
    const bsm_problem problem = problem_of("addmm bf16 24x32x64 bias=matrix");
    bsm_operands x = apart(&problem);
    x.c = x.d;
    expect_ok(check(&problem, &x));
    x.c.stride = 64;
    expect_error(check(&problem, &x), BSM_ERROR_ARGUMENT, "d overlaps c; they may share memory only as one matrix");
    x.c = (bsm_matrix){(const char *)x.d.data + 64, .stride = 32};
    expect_error(check(&problem, &x), BSM_ERROR_ARGUMENT, "d overlaps c");
    x.beta = 0; // C is then not read
    expect_ok(check(&problem, &x));

    const bsm_problem with_vector = problem_of("addmm bf16 24x32x64");
    x = apart(&with_vector);
    x.c.data = x.d.data;
    expect_error(check(&with_vector, &x), BSM_ERROR_ARGUMENT, "d overlaps c");
}

TEST(column_slices_of_one_buffer_are_disjoint) {
    const bsm_problem problem = problem_of("mm bf16 24x32x64");
    bsm_operands x = apart(&problem);
    x.a.stride = x.d.stride = 64 + 32;
    x.d.data = (const char *)x.a.data + 128;
    expect_ok(check(&problem, &x));
    x.d.data = (const char *)x.a.data + 128 + 16; // the last columns of D are the first of A's next row
    expect_error(check(&problem, &x), BSM_ERROR_ARGUMENT, "d overlaps a");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(footprints_overlap_exactly_when_they_share_a_byte),
        cmocka_unit_test(huge_interleaved_views_are_decided_at_once),
        cmocka_unit_test(every_output_is_kept_from_every_other_buffer_and_inputs_may_share),
        cmocka_unit_test(a_norm_may_update_its_residual_in_place_and_needs_an_epsilon),
        cmocka_unit_test(c_may_be_d_but_not_a_shifted_or_restrided_d),
        cmocka_unit_test(column_slices_of_one_buffer_are_disjoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
