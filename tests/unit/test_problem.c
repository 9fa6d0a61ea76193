// Problems and configs as text, and the checks on a launch's operands.
#include "../expect.h"

#include "blocksmith.h"
#include "compiler.h"
#include "handles.h"
#include "harness/statistics.h"
#include "lookup.h"
#include "problem/operands.h"

static void expect_canonical(const char *typed, const char *canonical) {
    const bsm_problem problem = problem_of("%s", typed), again = problem_of("%s", canonical);
    assert_string_equal(bsm_problem_text(&problem).text, canonical);
    assert_memory_equal(&problem, &again, sizeof problem);
}

// These texts are keys in users' caches.
TEST(spellings_of_a_problem_share_one_text) {
    expect_canonical("scaled_mm fp8-block 16x4096x7168", "scaled_mm fp8-block 16x4096x7168 out=bf16");
    expect_canonical(" scaled_mm\tfp8-1x128:fp8-block 1X2X3 sm_limit=7 a_scales=column bias=none groups=1 ",
                     "scaled_mm fp8-block 1x2x3 out=bf16 a_scales=column sm_limit=7");
    expect_canonical("scaled_mm fp8-block:fp8-1x128 1x2x3", "scaled_mm fp8-1x128 1x2x3 out=bf16");
    expect_canonical("scaled_mm fp8-row:fp8-tensor-e5m2 1x2x3 a_scales=column fast_accum=1",
                     "scaled_mm fp8-row:fp8-tensor-e5m2 1x2x3 out=bf16 fast_accum=1");
    expect_canonical("grouped_offsets bf16 7168x2048x163840 cut=k groups=256",
                     "grouped_offsets bf16 7168x2048x163840 out=bf16 groups=256 cut=k");
    expect_canonical("addmm fp16 1x2x3", "addmm fp16 1x2x3 out=fp16 bias=vector");
    const bsm_problem problem = problem_of("bmm bf16 1x2x3 groups=8");
    assert_string_equal(bsm_problem_key(&problem).text, "bmm bf16 Mx2x3 out=bf16 groups=8");
}

TEST(a_moe_keeps_an_even_load_and_a_single_local_expert) {
    expect_canonical("moe bf16 8x64x64 groups=4 top_k=2",
                     "moe bf16 8x64x64 out=bf16 groups=4 load=random activation=silu gate=halves top_k=2");
    expect_canonical("moe bf16 8x64x64 groups=4 top_k=2 load=even",
                     "moe bf16 8x64x64 out=bf16 groups=4 histogram=1 activation=silu gate=halves top_k=2");
    expect_canonical("moe bf16 8x64x64 groups=1 top_k=2 experts=8",
                     "moe bf16 8x64x64 out=bf16 groups=1 load=random activation=silu gate=halves top_k=2 experts=8");
    expect_canonical("sort bf16 8x0x0 groups=1 top_k=2 experts=8", "sort bf16 8x0x0 top_k=2 experts=8");
    expect_canonical("grouped_offsets bf16 8x64x64 groups=4 load=even",
                     "grouped_offsets bf16 8x64x64 out=bf16 groups=4");
}

// The order of the options and the name of every value are part of those keys. Texts are only ever added here.
TEST(every_option_keeps_its_place_and_its_names) {
    static const char *const keys[] = {
        "addmm bf16 1x2x3 out=fp32 a_layout=column b_layout=column bias=matrix unaligned_ab=1 unaligned_d=1 "
        "constant_b=1 sm_limit=7 batch_invariant=1",
        "scaled_mm fp8-tensor:fp8-row-e5m2 1x2x3 out=fp16 bias=vector fast_accum=1 unaligned_ab=1",
        "scaled_mm mxfp8-e5m2:mxfp4 1x32x32 out=bf16 b_layout=shuffled a_scales=8x4 b_scales=128x4 bias=vector",
        "grouped_masked mxfp8 1x32x32 out=bf16 groups=2 a_scales=128x4 sm_limit=7 capacity=8 load=skewed",
        "grouped_contiguous fp8-block 1x2x3 out=bf16 groups=2 sm_limit=7 alignment=128 load=ramp pow2_scales=1",
        "grouped_offsets fp16 1x2x3 out=fp16 groups=2 sm_limit=7 cut=n histogram=3/1 batch_invariant=1",
        "quantize nvfp4 32x0x32 sm_limit=7 input=fp32 d_layout=shuffled d_scales=8x4 rounding=torchao_cuda "
        "static_scale=1 inverse_global=1",
        "dequantize nvfp4 32x0x32 out=bf16 a_layout=shuffled a_scales=8x4 inverse_global=1",
        "convert_scales fp8-1x128 1x0x32 d_scales=column",
    };
    for (int i = 0; i < BSM_COUNT(keys); i++) expect_canonical(keys[i], keys[i]);

    // A default is part of the key, so changing one would orphan what was tuned.
    expect_canonical("quantize fp8-row 1x0x32", "quantize fp8-row 1x0x32 input=bf16 rounding=reciprocal");
    expect_canonical("quantize mxfp4 1x0x32", "quantize mxfp4 1x0x32 input=bf16 rounding=floor");
    expect_canonical("quantize nvfp4 1x0x32", "quantize nvfp4 1x0x32 input=bf16 rounding=torchao");
    expect_canonical("grouped_contiguous bf16 1x2x3", "grouped_contiguous bf16 1x2x3 out=bf16 alignment=128");
    static const char *const roundings[] = {"reciprocal", "divide",   "vllm",  "sglang", "deepgemm", "deepseek",
                                            "flashinfer", "inductor", "floor", "ceil",   "even",     "rceil"};
    for (int i = 0; i < BSM_COUNT(roundings); i++)
        assert_string_equal(bsm_rounding_name((bsm_rounding)(i + 1)), roundings[i]);
}

TEST(a_wrong_problem_is_named) {
    static const char *const cases[][2] = {
        {"scaled_mm fp8-block", "OP DTYPE MxNxK"},
        {"matmul bf16 1x2x3", "unknown op 'matmul'"},
        {"scaled_mm fp8 1x2x3", "unknown dtype 'fp8'; choose from bf16"},
        {"scaled_mm fp8-row:int4 1x2x3", "unknown dtype 'int4'"},
        {"mm bf16 1x2", "shape '1x2' is not of the form MxNxK"},
        {"mm bf16 1x2x3x4", "shape '1x2x3x4'"},
        {"mm bf16 1x-2x3", "out of range"},
        {"mm bf16 1x99999999999999999999x3", "out of range"},
        {"mm bf16 1073741824x1073741824x1", "too large"},
        {"grouped_offsets bf16 7168x2048x163840 groups=4096 cut=m", "too large"},
        {"grouped_contiguous bf16 64x64x64 alignment=32 a_layout=column", "multiple of 64"},
        {"mm bf16 1x2x3 colour=red", "no field 'colour'"},
        {"mm bf16 1x2x3 out", "name=value"},
        {"mm bf16 1x2x3 out=fp8", "unknown out 'fp8'"},
        {"scaled_mm bf16 1x2x3", "needs a dtype with scales"},
        {"mm fp8-row 1x2x3", "needs the op scaled_mm"},
        {"mm bf16:fp16 1x2x3", "same dtype"},
        {"scaled_mm fp8-block:fp8-row 1x2x3", "block scales"},
        {"scaled_mm fp8-row 1x2x3 b_layout=column", "row-major"},
        {"scaled_mm fp8-block 1x2x3 fast_accum=1", "fast_accum"},
        {"mm bf16 1x2x3 groups=2", "only bmm"},
        {"mm bf16 1x2x3 bias=vector", "take a bias"},
        {"addmm bf16 1x2x3 bias=none", "needs a bias"},
    };
    bsm_problem problem;
    for (int i = 0; i < BSM_COUNT(cases); i++)
        expect_error(bsm_problem_parse(cases[i][0], &problem), BSM_ERROR_ARGUMENT, cases[i][1]);
    problem = (bsm_problem){.a = BSM_FORMAT_BF16, .out = (bsm_data_type)77};
    expect_error(bsm_problem_finish(&problem), BSM_ERROR_ARGUMENT, "out is 77");
    problem = (bsm_problem){.m = 1};
    expect_error(bsm_problem_finish(&problem), BSM_ERROR_ARGUMENT, "no dtype");
}

TEST(a_wrong_or_refused_config_is_named) {
    static const struct {
        const char *config, *cause;
        bsm_status status;
    } cases[] = {
        {"", "unknown family", BSM_ERROR_ARGUMENT},
        {"sm90_swap width=8", "no parameter 'width'", BSM_ERROR_ARGUMENT},
        {"sm90_swap tile=8", "form MxN", BSM_ERROR_ARGUMENT},
        {"sm90_swap tile=8x64 pdl=yes", "choose from off, early, late", BSM_ERROR_ARGUMENT},
        {"sm90_pingpong tile=64x64 split=2", "no parameter 'split'", BSM_ERROR_ARGUMENT},
        {"sm90_swap", "needs a tile", BSM_ERROR_UNSUPPORTED},
        {"sm90_swap tile=8x72", "multiple of", BSM_ERROR_UNSUPPORTED},
        {"sm90_cooperative tile=256x256", "registers", BSM_ERROR_UNSUPPORTED},
        {"sm90_cooperative tile=128x128 stages=9", "do not fit", BSM_ERROR_UNSUPPORTED},
        {"sm90_cooperative tile=128x128 cluster=2x2 split=4", "a cluster holds 8", BSM_ERROR_UNSUPPORTED},
        {"sm90_cooperative tile=128x24 cluster=2x1", "slices", BSM_ERROR_UNSUPPORTED},
    };
    const bsm_problem problem = problem_of("scaled_mm fp8-block 16x4096x7168");
    const bsm_device device = h100();
    bsm_kernel kernel;
    for (int i = 0; i < BSM_COUNT(cases); i++)
        expect_error(try_resolve(&problem, &device, cases[i].config, &kernel), cases[i].status, cases[i].cause);
}

// A TMA store would write up to 14 bytes past the end of each row.
TEST(a_ragged_n_is_never_stored_by_tma) {
    const bsm_problem problem = problem_of("mm bf16 128x193x64");
    const bsm_device device = h100();
    bsm_kernel kernel = kernel_of(&problem, &device, "sm90_cooperative tile=128x128");
    assert_int_equal(kernel.sm90.store_slots, 0);
    expect_error(try_resolve(&problem, &device, "sm90_cooperative tile=128x128 store_slots=1", &kernel),
                 BSM_ERROR_UNSUPPORTED, "multiple of 8");
}

static void mutate(uint64_t *seed, char *text) {
    static const char letters[] = " =x:-019abcmnt_\t\xff";
    for (int i = (int)(bsm_random(seed) % 3); i >= 0; i--)
        text[bsm_random(seed) % strlen(text)] = letters[bsm_random(seed) % (sizeof letters - 1)];
}

TEST(damaged_text_is_refused_or_reads_back_the_same) {
    const bsm_device device = h100();
    uint64_t seed = 0;
    int accepted = 0;
    for (int i = 0; i < 100000; i++) {
        bsm_line text = {"scaled_mm fp8-block 160x4096x7168 out=fp16 sm_limit=100"};
        bsm_line config = {"sm90_cooperative tile=128x160 cluster=2x1 stages=4 band=16"};
        mutate(&seed, i % 2 ? text.text : config.text);
        bsm_problem problem;
        bsm_kernel kernel;
        if (bsm_problem_parse(text.text, &problem) != BSM_OK) continue;
        expect_canonical(text.text, bsm_problem_text(&problem).text);
        if (try_resolve(&problem, &device, config.text, &kernel) != BSM_OK) continue;
        const bsm_kernel again = kernel_of(&problem, &device, bsm_config_text(&kernel.config).text);
        assert_memory_equal(&again.sm90, &kernel.sm90, sizeof kernel.sm90);
        accepted++;
    }
    assert_true(accepted > 1000);
}

// ---- Operands

static const char *const SOMEWHERE = (const char *)0x10000;

static bsm_matrix packed(const bsm_problem *problem, bsm_role role) {
    const bsm_matrix_shape shape = bsm_shape_of(problem, problem->m, role);
    return (bsm_matrix){shape.rows ? SOMEWHERE : NULL, shape.columns, shape.rows * shape.columns};
}

static bsm_operands packed_operands(const bsm_problem *problem) {
    return (bsm_operands){.m = problem->m,
                          .a = packed(problem, BSM_A),
                          .b = packed(problem, BSM_B),
                          .a_scales = packed(problem, BSM_A_SCALES),
                          .b_scales = packed(problem, BSM_B_SCALES),
                          .d = packed(problem, BSM_D),
                          .routing = packed(problem, BSM_ROUTING).data};
}

#define expect_operands(problem_text, change, cause)                                                                   \
    do {                                                                                                               \
        const bsm_problem problem = problem_of("%s", problem_text);                                                    \
        bsm_operands o = packed_operands(&problem);                                                                    \
        bsm_checked_operands checked;                                                                                  \
        (change);                                                                                                      \
        const bsm_status status = bsm_check_operands(&problem, bsm_roles_of(&problem), &o, &checked);                  \
        expect_in(status == BSM_OK ? "accepted" : bsm_last_error(), cause);                                            \
    } while (0)

TEST(a_wrong_operand_is_named) {
    static const char block[] = "scaled_mm fp8-block 8x384x256", batch[] = "bmm bf16 8x384x256 groups=3";
    expect_operands(block, o.c.data = NULL, "accepted");
    expect_operands(block, o.b.data = NULL, "b.data is NULL");
    expect_operands(block, o.a.data = SOMEWHERE + 1, "prepare the problem with unaligned_ab");
    expect_operands(block, o.a.stride = 255, "a.stride is 255; it must be at least 256");
    expect_operands(block, o.b.stride = 264, "b.stride is 8 elements past a multiple of 16");
    expect_operands(block, o.b.stride = INT64_MAX, "2^40 bytes");
    expect_operands(block, o.d.stride = 385, "unaligned_d");
    expect_operands(block, o.d.stride = -384, "d.stride is -384");
    expect_operands(block, o.a_scales.data = SOMEWHERE + 2, "a_scales.data is 2 bytes past a multiple of 4");
    expect_operands(block, o.b_scales.stride = 1, "b_scales.stride is 1");
    expect_operands(block, (o.m = 1, o.a.stride = o.d.stride = 0), "accepted");
    expect_operands("scaled_mm fp8-block 8x384x256 a_scales=column", o.m = 8,
                    "a_scales.stride is 2; it must be at least 8");
    expect_operands("scaled_mm fp8-block 8x384x256 unaligned_ab=1", o.a.data = SOMEWHERE + 1, "accepted");
    expect_operands("scaled_mm fp8-block 8x384x0", o.a.data = o.b_scales.data = NULL, "accepted");
    expect_operands("addmm bf16 8x384x256", o.beta = 1, "c.data is NULL");
    expect_operands("addmm bf16 8x384x256", o.beta = 0, "accepted");
    expect_operands(batch, o.b.group_stride = 0, "accepted");
    expect_operands(batch, o.d.group_stride = 0, "d.group_stride is 0");
    expect_operands(batch, o.d.group_stride = 384, "d.group_stride is 384");
    expect_operands(batch, (o.d.group_stride = 384, o.d.stride = 3 * 384), "accepted");
}

TEST(nothing_that_a_caller_sets_is_passed_over) {
    static const char block[] = "scaled_mm fp8-block 8x384x256", rows[] = "scaled_mm fp8-row 8x384x256";
    expect_operands(block, o.c.data = SOMEWHERE, "c is set, but scaled_mm fp8-block");
    expect_operands(block, o.global_scale.data = SOMEWHERE, "global_scale is set");
    expect_operands(block, o.routing = (const void *)SOMEWHERE, "routing is set");
    expect_operands(block, o.d_scales.data = SOMEWHERE, "d_scales is set");
    expect_operands("mm bf16 8x384x256", o.b_scales.data = SOMEWHERE, "b_scales is set");
    expect_operands(block, o.alpha = 0.5f, "alpha and beta are for addmm");
    expect_operands(block, o.beta = 2, "alpha and beta are for addmm");
    expect_operands(block, o.alpha = o.beta = 1, "accepted");
    expect_operands(rows, o.a_scales.stride = 4, "a_scales.stride is 4, but a vector");
    expect_operands(rows, o.a_scales.stride = 0, "accepted");
}

TEST(experts_share_only_the_scale_of_a_whole_tensor) {
    static const char masked[] = "grouped_masked fp8-block 8x128x128 groups=3 capacity=8";
    expect_operands(masked, o.m = 8, "accepted");
    expect_operands(masked, o.a.group_stride = 0, "a.group_stride is 0");
    expect_operands(masked, o.b.group_stride = 0, "b.group_stride is 0");
    expect_operands(masked, o.b_scales.group_stride = 0, "b_scales.group_stride is 0");
    expect_operands("grouped_offsets bf16 8x384x256 groups=3 bias=vector", o.c.data = SOMEWHERE, "c.group_stride is 0");
    expect_operands("grouped_offsets fp8-tensor 8x384x256 groups=3", o.b_scales.group_stride = 0, "accepted");
    expect_operands("grouped_offsets nvfp4 8x384x256 groups=3", o.global_scale.data = SOMEWHERE, "accepted");
}

TEST(the_api_reads_a_problem_into_a_struct_of_any_later_size) {
    struct {
        bsm_problem problem;
        int64_t later_field;
    } longer = {{.size = sizeof longer}, 7};
    expect_ok(bsm_parse_problem("mm bf16 16x32x64 b_layout=column", &longer.problem));
    assert_string_equal(bsm_problem_text(&longer.problem).text, "mm bf16 16x32x64 out=bf16 b_layout=column");
    assert_true(longer.problem.size == sizeof longer && longer.later_field == 0);
    expect_error(bsm_parse_problem("mm int4 1x1x1", &longer.problem), BSM_ERROR_ARGUMENT, "int4");
    expect_error(bsm_parse_problem(NULL, &longer.problem), BSM_ERROR_ARGUMENT, "text is NULL");
    expect_error(bsm_parse_problem("mm bf16 1x1x1", &(bsm_problem){0}), BSM_ERROR_ARGUMENT, "problem.size is 0");
}

// As when a later library, whose struct has grown, answers a program of today.
TEST(an_older_programs_struct_is_filled_but_never_overrun) {
    struct {
        size_t size;
        int64_t known, later;
    } ours = {sizeof ours, 5, 0}, theirs = {16, 0, -1};
    expect_ok(bsm_hand_back("it", &ours, sizeof ours, &theirs, 16, BSM_KEEP_ALL));
    assert_true(theirs.size == 16 && theirs.known == 5 && theirs.later == -1);
    ours.known = ours.later = 6;
    expect_error(bsm_hand_back("it", &ours, sizeof ours, &theirs, 16, BSM_KEEP_ALL), BSM_ERROR_UNSUPPORTED,
                 "needs a field");
    assert_int_equal(theirs.known, 5);
    expect_ok(bsm_hand_back("it", &ours, sizeof ours, &theirs, 16, BSM_DROP_UNKNOWN));
    assert_true(theirs.size == 16 && theirs.known == 6 && theirs.later == -1);
}

static size_t longest_name(const char *const *names, int64_t count) {
    size_t longest = 0;
    for (int i = 0; i < count; i++) longest = BSM_MAX(longest, names[i] ? strlen(names[i]) : 0);
    return longest;
}

// The bounds come from the tables, so a new option or parameter that could overflow a line fails here.
TEST(no_key_is_cut_short) {
    enum { NUMBER = sizeof "1073741824", OP = sizeof "grouped_contiguous" + 16 };
    size_t problem = OP + 2 * (longest_name(bsm_format_names, BSM_FORMAT_END) + 1) + 3 * (size_t)NUMBER;
    for (const bsm_problem_option *o = bsm_problem_options; o < bsm_problem_options + bsm_problem_option_count; o++)
        problem += strlen(o->name) + 2 +
                   (bsm_option_is_list(o) ? 4 * (size_t)o->max
                    : o->choices          ? longest_name(o->choices, o->max + 1)
                    : o->max == 1         ? 1
                                          : NUMBER);
    assert_in_range(problem, 0, BSM_LINE_MAX - 1);
    assert_in_range(3 + bsm_problem_option_count, 0, BSM_WORDS_MAX);
    for (int i = 0; i < bsm_family_count; i++) {
        size_t config = strlen(bsm_families[i]->name);
        for (const bsm_param *const *p = bsm_families[i]->params; *p; p++)
            config += strlen((*p)->name) + 2 +
                      ((*p)->choices ? longest_name((*p)->choices, (*p)->max + 1) : 2 * (size_t)NUMBER);
        assert_in_range(config, 0, BSM_LINE_MAX - 1);
    }

    static const char longest[] =
        "grouped_contiguous fp8-tensor-e5m2:fp8-row-e5m2 1000000x100000x100000 out=fp16 groups=16 bias=vector "
        "fast_accum=1 unaligned_ab=1 unaligned_d=1 sm_limit=1000 alignment=1024 "
        "histogram=255/255/255/255/255/255/255/255/255/255/255/255/255/255/255 batch_invariant=1";
    assert_true(strlen(longest) > 255);
    expect_canonical(longest, longest);
}

static bool have_one_key(const char *a, const char *b) {
    return strcmp(bsm_source_key(a, "sm_90a").text, bsm_source_key(b, "sm_90a").text) == 0;
}

TEST(a_cubins_key_ignores_comments_and_layout) {
    static const char source[] = "#define A 1\nint b = A; asm(\"x // \\\" y\");\n";
    assert_true(have_one_key(
        source, "// It's \"new\".\n\n#define A \\\n 1 // one\nint /* b */ b =\n    A; asm(\"x // \\\" y\");"));
    assert_false(have_one_key(source, "#define A 1 int b = A; asm(\"x // \\\" y\");\n"));
    assert_false(have_one_key(source, "#define A 1\nint b = A; asm(\"x // \\\" z\");\n"));
    assert_false(have_one_key(source, "#define A 1\nint b = A; asm(\"x // \\\"  y\");\n"));
    assert_false(have_one_key(source, "#define A 1\nintb = A; asm(\"x // \\\" y\");\n"));
}

// The size of L1 is an attribute of a loaded function, which two kernels with one cubin would share.
TEST(kernels_that_differ_in_l1_have_their_own_cubins) {
    const bsm_problem problem = problem_of("quantize fp8-1x128 64x0x512");
    bsm_device device;
    expect_ok(bsm_device_of_arch("sm_90a", &device));
    const bsm_kernel small = kernel_of(&problem, &device, "sm90_quantize tile=32x256 l1=small"),
                     large = kernel_of(&problem, &device, "sm90_quantize tile=32x256 l1=large");
    bsm_cubin_key keys[2];
    expect_ok(bsm_kernel_key(&small, &keys[0]));
    expect_ok(bsm_kernel_key(&large, &keys[1]));
    assert_string_not_equal(keys[0].text, keys[1].text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_of_a_problem_share_one_text),
        cmocka_unit_test(a_moe_keeps_an_even_load_and_a_single_local_expert),
        cmocka_unit_test(every_option_keeps_its_place_and_its_names),
        cmocka_unit_test(a_wrong_problem_is_named),
        cmocka_unit_test(a_wrong_or_refused_config_is_named),
        cmocka_unit_test(a_ragged_n_is_never_stored_by_tma),
        cmocka_unit_test(damaged_text_is_refused_or_reads_back_the_same),
        cmocka_unit_test(a_wrong_operand_is_named),
        cmocka_unit_test(nothing_that_a_caller_sets_is_passed_over),
        cmocka_unit_test(experts_share_only_the_scale_of_a_whole_tensor),
        cmocka_unit_test(the_api_reads_a_problem_into_a_struct_of_any_later_size),
        cmocka_unit_test(an_older_programs_struct_is_filled_but_never_overrun),
        cmocka_unit_test(no_key_is_cut_short),
        cmocka_unit_test(a_cubins_key_ignores_comments_and_layout),
        cmocka_unit_test(kernels_that_differ_in_l1_have_their_own_cubins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
