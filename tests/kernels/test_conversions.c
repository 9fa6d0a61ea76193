// The conversions against the harness's bit-exact reference: every formula, then seeded random problems and configs.
#include "samples.h"

#include "compiler.h"
#include "convert/convert.h"
#include "problem/conversion.h"
#include "search/emit.h"

enum { KERNELS_MAX = 256, SHAPES = 3 };

static int64_t below(uint64_t *seed, int64_t limit) { return (int64_t)(bsm_random(seed) % (uint64_t)limit); }

static bool is_valid(bsm_problem problem) { return bsm_problem_finish(&problem) == BSM_OK; }

// It reports a failure and goes on, so that one run on a card shows them all.
static bool is_right_on(const bsm_kernel *kernel, bsm_workload_options options, sample_kind kind) {
    bsm_workload workload = workload_of(&kernel->problem, options);
    if (kernel->problem.op == BSM_OP_QUANTIZE) fill_with(&workload, kind);
    const bsm_launcher launcher = launcher_of(kernel);
    bsm_check_result check;
    expect_ok(bsm_workload_check(&workload, &launcher, &check));
    if (!check.right)
        print_error("%s with %s, on samples of kind %d: %s\n", bsm_problem_text(&kernel->problem).text,
                    bsm_config_text(&kernel->config).text, kind, check.why.text);
    bsm_workload_destroy(&workload);
    return check.right;
}

static bsm_line name_in_this_run(const char *config) {
    bsm_line name = {0};
    bsm_line_add(&name, "%s_%s", tests_portable() ? "portable" : "sm90", config);
    return name;
}

// ---- Formulas

static bsm_kernel as_on_ampere(const bsm_kernel *chosen) {
    bsm_config config = chosen->config;
    config.family = &bsm_portable_quantize;
    config.values[CONVERT_PREFETCH][0] = BSM_AUTO; // which that family lacks
    expect_ok(bsm_config_set(&config, "isa", "sm80"));
    bsm_kernel kernel;
    expect_ok(bsm_resolve(&chosen->problem, &rig.device, &config, &kernel));
    return kernel;
}

// The emulator takes each rounding and each format once. A card takes them all together, with every flag.
static bsm_space formulas(void) {
    bsm_space space = {0};
    bool had_rounding[BSM_ROUND_TORCHAO_CUDA + 1] = {0}, had_format[BSM_FORMAT_END] = {0};
    for (int i = 0; i < BSM_FORMAT_END * BSM_ROUND_TORCHAO_CUDA * 8; i++) {
        bsm_problem problem = {.op = BSM_OP_QUANTIZE,
                               .m = is_emulated() ? 32 : 130,
                               .k = 256,
                               .a = (bsm_format)(BSM_FORMAT_END - 1 - i % BSM_FORMAT_END),
                               .rounding = (bsm_rounding)(1 + i / BSM_FORMAT_END % BSM_ROUND_TORCHAO_CUDA),
                               .input = (bsm_data_type)(BSM_TYPE_FP32 - space.count % 3)};
        const int flags = i / BSM_FORMAT_END / BSM_ROUND_TORCHAO_CUDA;
        problem.static_scale = flags & 1;
        problem.pow2_scales = flags >> 1 & 1;
        problem.inverse_global = flags >> 2;
        if (bsm_problem_finish(&problem) != BSM_OK) continue;
        if (is_emulated() && had_rounding[problem.rounding] && had_format[problem.a]) continue;
        had_rounding[problem.rounding] = had_format[problem.a] = true;
        bsm_kernel kernel;
        expect_ok(bsm_model_choice(&problem, &rig.device, &kernel));
        if (tests_portable()) kernel = as_on_ampere(&kernel);
        expect_ok(bsm_space_add(&space, &kernel));
        order_kernel(&kernel);
    }
    return space;
}

TEST(every_formula_holds_on_every_kind_of_value) {
    bsm_space space = formulas();
    assert_true(space.count >= BSM_ROUND_TORCHAO_CUDA);
    int wrong = 0;
    for (int i = 0; i < space.count; i++)
        for (sample_kind kind = NORMAL; kind < SAMPLE_KINDS; kind++)
            wrong += !is_right_on(&space.kernels[i], (bsm_workload_options){.seed = (uint64_t)i}, kind);
    bsm_space_free(&space);
    assert_int_equal(wrong, 0);
}

// From fewer tiles than blocks to more than their shared memory holds. The emulator runs blocks one by one, so there
// the first must find every peak for itself.
TEST(one_launch_may_make_both_passes) {
    static const char *const problems[] = {"fp8-tensor 3x0x264 input=fp16",
                                           "fp8-tensor 250x0x1032 input=fp32 sm_limit=3",
                                           "nvfp4 301x0x1040 d_scales=128x4 sm_limit=2"};
    int wrong = 0;
    for (int i = 0; i < BSM_COUNT(problems); i++) {
        const bsm_problem problem = problem_of("quantize %s", problems[i]);
        const bsm_line config = name_in_this_run("quantize tile=32x256 threads=256 run=8 grid=holding");
        const bsm_kernel kernel = kernel_of(&problem, &rig.device, config.text);
        for (sample_kind kind = NORMAL; kind < SAMPLE_KINDS; kind++)
            wrong += !is_right_on(&kernel, (bsm_workload_options){.seed = kind, .bare_inputs = true}, kind);
    }
    assert_int_equal(wrong, 0);
}

// ---- Random problems and configs, drawn from the generator's own lists

// Often on, or just off, a multiple that tiles care about.
static int64_t draw_size(uint64_t *seed, int64_t most) {
    const int64_t size = 1 + below(seed, below(seed, 3) ? most : most / 16);
    return below(seed, 3) ? size : bsm_round_up(size, 64) + below(seed, 3) - 1;
}

static void draw_rows(uint64_t *seed, bsm_problem *problem) {
    problem->m = bsm_round_up(draw_size(seed, 200), problem->a_layout || problem->d_layout ? 32 : 1);
    problem->sm_limit = below(seed, 2) ? 0 : (int32_t)(1 + below(seed, 4)); // so that blocks loop
}

static void draw_prologue(uint64_t *seed, bool is_norm, bsm_problem *problem) {
    if (is_norm) {
        problem->norm = (bsm_norm)(BSM_NORM_RMS + below(seed, 2));
        problem->residual = below(seed, 3) > 0;
    } else {
        problem->gate = BSM_GATE_HALVES;
        problem->activation = BSM_ACTIVATION_SILU;
        problem->clamp = below(seed, 3) == 0;
    }
}

static bsm_problem draw_problem(uint64_t *seed, bsm_op op, bool has_prologue, int number) {
    bsm_problem problem = {.op = op};
    if (has_prologue) draw_prologue(seed, number % 2, &problem);
    do { // Formats take turns. INT4 has families of its own, which test_packed.c checks.
        const int formats = has_prologue ? BSM_FORMAT_NVFP4 : BSM_FORMAT_NVFP4 - BSM_FORMAT_FP8_BLOCK + 1;
        problem.a = (bsm_format)(BSM_FORMAT_NVFP4 - number++ % formats);
        problem.k = draw_size(seed, 900);
        if (has_prologue)
            problem.k = bsm_round_up(problem.k * (is_emulated() ? 1 : 1 + below(seed, 18)), BSM_FUSED_K_UNIT);
        problem.static_scale = has_prologue && bsm_takes_two_passes(&(bsm_problem){.op = op, .a = problem.a});
        if (bsm_is_microscaled(problem.a)) problem.k = bsm_round_up(problem.k, bsm_format_of(problem.a)->block_k);
    } while (!is_valid(problem));
    for (int round = 0; round < 2 * bsm_problem_option_count; round++) {
        const bsm_problem_option *option = &bsm_problem_options[round % bsm_problem_option_count];
        const char *value = option->choices  ? option->choices[below(seed, option->max + 1)]
                            : below(seed, 5) ? NULL
                                             : "1";
        bsm_problem changed = problem;
        if (!value || bsm_problem_set(&changed, option->name, value) != BSM_OK) continue;
        if (is_valid(changed) && bsm_has_prologue(&changed) == has_prologue) problem = changed;
    }
    draw_rows(seed, &problem);
    expect_ok(bsm_problem_finish(&problem));
    return problem;
}

static int draw_value(uint64_t *seed, const bsm_param *param) {
    if (param->choices) return (int)below(seed, param->max + 1);
    if (param->min == 0) return below(seed, 2) ? BSM_AUTO : (int)below(seed, param->max + 1);
    return BSM_MIN(param->min << below(seed, param->min > 1 ? 4 : 11), param->max);
}

static bsm_kernel draw_kernel(uint64_t *seed, const bsm_family *family, bool has_prologue, int number) {
    const bsm_problem problem = draw_problem(seed, family->conversion, has_prologue, number);
    for (;;) {
        bsm_config config = bsm_config_of(family);
        for (const bsm_param *const *param = family->params; *param; param++)
            for (int i = 0; i < (*param)->count; i++) config.values[(*param)->slot][i] = draw_value(seed, *param);
        if (problem.norm) config.values[CONVERT_TILE][0] = 1, config.values[CONVERT_TILE][1] = 512 << below(seed, 6);
        bsm_kernel kernel;
        if (bsm_resolve(&problem, &rig.device, &config, &kernel) == BSM_OK) return kernel;
    }
}

// A norm and a gate work in fp32, so their bounds hold only for values whose squares fit that.
static sample_kind draw_kind(uint64_t *seed, const bsm_problem *problem) {
    for (;;) {
        const sample_kind kind = (sample_kind)below(seed, SAMPLE_KINDS);
        if (!bsm_has_prologue(problem) || (kind != TINY && kind != HUGE && kind != EVERY_SIZE)) return kind;
    }
}

static void expect_family_right(const char *name, bool has_prologue, int emulated_count, int card_count) {
    static bsm_kernel kernels[KERNELS_MAX];
    const bsm_family *family = NULL;
    expect_ok(bsm_family_find(name_in_this_run(name).text, &family));
    const int count = (is_emulated() ? emulated_count : card_count) / (tests_portable() ? 3 : 1);
    uint64_t seed = strlen(family->name);
    for (int i = 0; i < count; i++) {
        kernels[i] = draw_kernel(&seed, family, has_prologue, i);
        order_kernel(&kernels[i]);
    }
    int wrong = 0;
    for (int i = 0; i < count * SHAPES; i++) {
        bsm_kernel *kernel = &kernels[i / SHAPES];
        bsm_workload_options options = {.seed = (uint64_t)i, .filler = (bsm_filler)below(&seed, 4)};
        options.bare_inputs = below(&seed, 2);
        for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++)
            options.padding[role] = below(&seed, 2) ? below(&seed, 40) : 0;
        draw_rows(&seed, &kernel->problem);
        wrong += !is_right_on(kernel, options, i % SHAPES ? draw_kind(&seed, &kernel->problem) : NORMAL);
    }
    assert_int_equal(wrong, 0);
}

TEST(random_quantizers_are_right) { expect_family_right("quantize", false, 20, 160); }
TEST(random_norms_and_gates_are_right) { expect_family_right("quantize", true, 12, 120); }
TEST(random_dequantizers_are_right) { expect_family_right("dequantize", false, 10, 60); }
TEST(random_scale_conversions_are_right) { expect_family_right("convert_scales", false, 6, 30); }

TEST(every_config_of_a_norm_gives_the_same_bytes) {
    enum { ROWS = 8, K = 5000 };
    static const char *const configs[] = {"quantize tile=1x8192 threads=128", "quantize tile=1x16384 threads=1024"};
    static uint8_t codes[2][ROWS * K];
    const bsm_problem problem = problem_of("quantize fp8-row %dx0x%d norm=rms unaligned_d=1 input=fp16", ROWS, K);
    for (int i = 0; i < 2; i++) {
        const bsm_kernel kernel = kernel_of(&problem, &rig.device, name_in_this_run(configs[i]).text);
        const bsm_launcher launcher = launcher_of(&kernel);
        bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
        bsm_check_result check;
        expect_ok(bsm_workload_check(&workload, &launcher, &check));
        assert_true(check.right);
        download(&workload, BSM_D, codes[i], sizeof codes[i]);
        bsm_workload_destroy(&workload);
    }
    assert_memory_equal(codes[0], codes[1], sizeof codes[0]);
}

// ---- The check itself

static void expect_caught(const char *text, const char *honest, const char *planted, const char *verdict) {
    const bsm_problem problem = problem_of("quantize %s", text);
    const char *config = problem.norm ? "quantize tile=1x512 threads=64" : "quantize tile=32x128";
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, name_in_this_run(config).text);
    expect_fault_caught(&kernel, honest, planted, verdict);
}

TEST(a_wrong_quantizer_fails_the_gate) {
    const char *plain = "nvfp4 5x0x48 d_scales=128x4";
    expect_caught(plain, "block.row < args.scale_rows", "block.row < args.rows",
                  "d_scales is wrong");                                              // padding is left
    expect_caught(plain, "at.row < args.rows", "at.row <= args.rows", "d is wrong"); // a row too many
    expect_caught("fp8-1x128 5x0x384 norm=rms", "args.epsilon", "0.0f", "d_scales is wrong");
    expect_caught("mxfp8 5x0x384 gate=halves activation=gelu", "return gelu(x)", "return gelu_tanh(x)", "d is wrong");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_formula_holds_on_every_kind_of_value),
        cmocka_unit_test(one_launch_may_make_both_passes),
        cmocka_unit_test(random_quantizers_are_right),
        cmocka_unit_test(random_norms_and_gates_are_right),
        cmocka_unit_test(every_config_of_a_norm_gives_the_same_bytes),
        cmocka_unit_test(random_dequantizers_are_right),
        cmocka_unit_test(random_scale_conversions_are_right),
        cmocka_unit_test(a_wrong_quantizer_fails_the_gate),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
