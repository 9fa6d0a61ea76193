// Seeded random problems and configs for every family, against the float64 reference. They are drawn from the
// generator's own lists, so a new family, format, option or parameter joins by being listed.
#include "rig.h"

#include "problem/epilogue.h"
#include "problem/experts.h"
#include "problem/packing.h"
#include "search/isa.h"

enum {
    FORMATS = BSM_FORMAT_END - 1,
    EMULATED_KERNELS = 2 * FORMATS,
    CARD_KERNELS = 12 * FORMATS,
    SHAPES = 4,
    ATTEMPTS = 100000
};

static int64_t below(uint64_t *seed, int64_t limit) { return (int64_t)(bsm_random(seed) % (uint64_t)limit); }

// Often on, or just off, a multiple that tiles care about.
static int64_t draw_size(uint64_t *seed, int64_t most) {
    const int64_t size = 1 + below(seed, below(seed, 3) ? most : most / 16);
    return below(seed, 3) ? size : bsm_round_up(size, 64) + below(seed, 3) - 1;
}

static int unit_of_n(const bsm_problem *problem) {
    if (problem->gate == BSM_GATE_HALVES && (bsm_is_microscaled(problem->b) || bsm_is_packed(problem))) return 128;
    if (problem->d_format) return 32 * bsm_sums_per_output(problem);
    return problem->b_layout == BSM_SHUFFLED ? 32 : problem->gate ? 16 : 1;
}

static void draw_shape(uint64_t *seed, bsm_problem *problem) {
    const bool is_grouped = bsm_is_grouped(problem);
    problem->m = draw_size(seed, 400);
    problem->n = bsm_round_up(draw_size(seed, is_grouped ? 300 : 600), unit_of_n(problem));
    const int k_unit = bsm_is_microscaled(problem->b) || bsm_is_packed(problem) ? 32 : problem->gather ? 16 : 1;
    const int group = bsm_is_int4(problem->b) ? bsm_format_of(problem->b)->block_k : 0;
    problem->k = bsm_round_up(draw_size(seed, is_grouped ? 600 : 1100), BSM_MAX(k_unit, group));
    problem->groups = 1 + below(seed, is_grouped ? 5 : problem->op == BSM_OP_BMM ? 3 : 1);
    problem->capacity = problem->op == BSM_OP_GROUPED_MASKED ? (int32_t)draw_size(seed, 200) : 0;
    problem->sm_limit = below(seed, 2) ? 0 : (int32_t)(2 + below(seed, 8)); // so that blocks loop on a real card too
}

static bool is_valid(bsm_problem problem) { return bsm_problem_finish(&problem) == BSM_OK; }

static bool is_named(const bsm_family *family, const char *name) { return strcmp(family->name, name) == 0; }

static bool suits(const bsm_family *family, const bsm_problem *problem) {
    const bool takes_layout = is_named(family, "sm90_swap") || bsm_is_packed(problem) == is_named(family, "streaming");
    return takes_layout && is_valid(*problem);
}

static bsm_problem with_usual_layout(const bsm_family *family, bsm_problem problem) {
    if (is_named(family, "streaming") || bsm_needs_packing(problem.a, problem.b)) problem.b_layout = BSM_PACKED;
    return problem;
}

// Blackwell's families are for the microscaled formats.
static bool takes_format(const bsm_family *family, bsm_format b) {
    for (int a = 1; a <= FORMATS && (!family->is_unproven || bsm_is_microscaled(b)); a++) {
        const bsm_op op = bsm_format_of(b)->scaled ? BSM_OP_SCALED_MM : BSM_OP_MM;
        const bsm_problem problem =
            with_usual_layout(family, (bsm_problem){.op = op, .a = (bsm_format)a, .b = b, .m = 1, .n = 128, .k = 128});
        if (suits(family, &problem)) return true;
    }
    return false;
}

static bsm_format format_in_turn(int number) { return (bsm_format)(1 + number % FORMATS); }

// B's formats take turns, so that each family meets each of them both with groups and without.
static bsm_problem draw_problem(uint64_t *seed, const bsm_family *family, int number) {
    bsm_problem problem;
    do {
        problem = with_usual_layout(
            family, (bsm_problem){.a = (bsm_format)below(seed, BSM_FORMAT_END), .b = format_in_turn(number)});
        problem.op = (bsm_op)(1 + below(seed, BSM_OP_END - 1));
        draw_shape(seed, &problem);
    } while (bsm_is_conversion(&problem) || bsm_is_layer(&problem) || bsm_reads_ids(&problem) ||
             bsm_is_grouped(&problem) != number / FORMATS % 2 || !suits(family, &problem));

    // Some options need one that comes later in the list, so that is drawn from twice.
    for (int i = 0; i < 2 * bsm_problem_option_count; i++) {
        const bsm_problem_option *option = &bsm_problem_options[i % bsm_problem_option_count];
        const char *value = option->choices ? option->choices[below(seed, option->max + 1)] : "1";
        if (!value || below(seed, option->choices ? 5 : 14) > 1) continue;
        bsm_problem changed = problem;
        expect_ok(bsm_problem_set(&changed, option->name, value));
        draw_shape(seed, &changed);
        if (suits(family, &changed)) problem = changed;
    }
    // The emulator would take a constant B's early reads for a missing wait; test_shapes.c covers them.
    problem.constant_b = 0;
    if (problem.op == BSM_OP_GROUPED_CONTIGUOUS) problem.alignment = (problem.a_layout ? 64 : 32) << below(seed, 4);
    expect_ok(bsm_problem_finish(&problem));
    return problem;
}

static int draw_value(uint64_t *seed, const bsm_param *param) {
    const int unit = param->min >= 8 ? 8 << below(seed, 4) : 1;
    const int most = param->min >= 8 || below(seed, 4) == 0 ? param->max : BSM_MIN(param->max, 4);
    return (int)BSM_MIN(most, bsm_round_up(param->min + below(seed, most - param->min + 1), unit));
}

static bsm_config draw_config(uint64_t *seed, const bsm_family *family) {
    bsm_config config = bsm_config_of(family);
    for (const bsm_param *const *param = family->params; *param; param++)
        if (below(seed, 3))
            for (int i = 0; i < (*param)->count; i++) config.values[(*param)->slot][i] = draw_value(seed, *param);
    return config;
}

// Draws on the usual card's limits and holds clusters to the emulator's SMs, so that both run the same cases.
static bsm_kernel draw_kernel(uint64_t *seed, const bsm_family *family, int number) {
    bsm_device device;
    expect_ok(bsm_device_of_arch(rig.device.arch, &device));
    const int attempts = family->arch ? ATTEMPTS : ATTEMPTS / 50; // the portable ones have few rules to meet
    for (const int first = number;; number++) {                   // a family need not take every problem
        assert_in_range(number, first, first + 16 * BSM_FORMAT_END);
        if (!takes_format(family, format_in_turn(number))) continue;
        const bsm_problem problem = draw_problem(seed, family, number);
        for (int attempt = 0; attempt < attempts; attempt++) {
            const bsm_config config = draw_config(seed, family);
            bsm_kernel kernel;
            if (bsm_resolve(&problem, &device, &config, &kernel) != BSM_OK) continue;
            if (number >= EMULATED_KERNELS || kernel.cluster_size <= 6) return kernel;
        }
    }
}

// Groups are often empty, and may leave rows over at the end.
static void draw_routing(uint64_t *seed, bsm_workload *workload) {
    const bsm_problem *p = &workload->problem;
    const int64_t sides[] = {p->m, p->n, p->k}, most = p->capacity ? p->capacity : 2 * sides[p->cut] / p->groups;
    int64_t counts[8];
    for (int group = 0; group < p->groups; group++) counts[group] = below(seed, 4) ? below(seed, most + 2) : 0;
    expect_ok(bsm_workload_route(workload, counts));
}

// Some sizes change the source, so every shape is drawn and ordered before the first is run.
static bsm_kernel reshape(uint64_t *seed, const bsm_kernel *drawn) {
    bsm_problem problem = drawn->problem;
    bsm_kernel kernel;
    do draw_shape(seed, &problem);
    while (bsm_resolve(&problem, &rig.device, &drawn->config, &kernel) != BSM_OK);
    return kernel;
}

// A config from outside the levels may spill, and is then rightly turned down.
static bool is_turned_down(const bsm_kernel *kernel) {
    bsm_launcher launcher;
    if (try_launcher(kernel, &launcher) != BSM_ERROR_COMPILE || !strstr(bsm_last_error(), "ptxas: ")) return false;
    print_message("redrawn: %s with %s: %s\n", bsm_problem_text(&kernel->problem).text,
                  bsm_config_text(&kernel->config).text, bsm_last_error());
    return true;
}

static void check_shape(uint64_t *seed, const bsm_kernel *kernel) {
    const bsm_problem *problem = &kernel->problem;
    bsm_workload_options options = {.seed = below(seed, 1000)};
    options.filler = (bsm_filler)below(seed, 4);
    options.bare_inputs = below(seed, 2);
    options.many_global_scales = below(seed, 2);
    options.tilt = bsm_format_of(problem->a)->needs_bf16_range && below(seed, 2) ? 20 : 0;
    for (bsm_role role = BSM_A; role < BSM_ROLE_COUNT; role++) options.padding[role] = below(seed, 2) * below(seed, 40);
    bsm_workload workload = workload_of(problem, options);
    if (bsm_is_grouped(problem)) draw_routing(seed, &workload);
    expect_right(&workload, kernel);
    void *first = read_output(&workload, NULL);
    expect_right(&workload, kernel);
    expect_output(&workload, first);
    free(first);
    bsm_workload_destroy(&workload);
}

// The turn of a family's kernel. It skips those of formats that it does not take.
static int number_of(const bsm_family *family, int i) {
    for (int number = 0;; number++)
        if (takes_format(family, format_in_turn(number)) && i-- == 0) return number;
}

static void draw_shapes_of_kernel(uint64_t *seed, const bsm_family *family, int i, bsm_kernel kernels[SHAPES]) {
    const bsm_kernel drawn = draw_kernel(seed, family, number_of(family, i));
    uint64_t shape_seed = (uint64_t)i;
    for (int shape = 0; shape < SHAPES; shape++) {
        kernels[shape] = reshape(&shape_seed, &drawn);
        order_kernel(&kernels[shape]);
    }
}

static bool any_is_turned_down(const bsm_kernel kernels[SHAPES]) {
    for (int shape = 0; shape < SHAPES; shape++)
        if (is_turned_down(&kernels[shape])) return true;
    return false;
}

// Every case runs: a kernel that ptxas turns down is drawn again.
static void family_is_right_and_repeatable(void **state) {
    const bsm_family *family = NULL;
    expect_ok(bsm_family_find(*state, &family));
    int count = 0;
    for (int number = 0; number < (is_emulated() ? EMULATED_KERNELS : CARD_KERNELS); number++)
        count += takes_format(family, format_in_turn(number));
    static bsm_kernel kernels[CARD_KERNELS][SHAPES];
    uint64_t seed = strlen(family->name);
    for (int i = 0; i < count; i++) draw_shapes_of_kernel(&seed, family, i, kernels[i]);
    int redrawn = 0;
    for (int i = 0; i < count; i++) {
        for (; any_is_turned_down(kernels[i]); redrawn++) {
            assert_in_range(redrawn, 0, count / 4); // or resolve() misjudges registers
            draw_shapes_of_kernel(&seed, family, i, kernels[i]);
        }
        for (int shape = 0; shape < SHAPES; shape++)
            check_shape(&(uint64_t){~(uint64_t)(i * SHAPES + shape)}, &kernels[i][shape]);
    }
    print_message("%d kernels ran, and %d were redrawn\n", count, redrawn);
}

// Stated here, so that a family whose rules come to refuse everything fails instead of vanishing.
static bool must_run_here(const bsm_family *family) {
    const bsm_block_scaled_mma mma = bsm_block_scaled_mma_of(&rig.device);
    if (family->conversion || !is_tested(family)) return false; // test_conversions.c draws the conversions
    if (is_named(family, "sm100_block_scaled")) return mma == BSM_TCGEN05;
    if (!is_named(family, "sm120_block_scaled")) return true;
    return mma == BSM_BLOCK_SCALED_MMA_SYNC || bsm_has_own_families(&rig.device); // where it imitates the MMA
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]); // a family
    int failed = open_rig(NULL);
    for (int i = 0; i < bsm_family_count && rig.stream; i++) {
        if (!must_run_here(bsm_families[i])) continue;
        const struct CMUnitTest tests[] = {{.name = bsm_families[i]->name,
                                            .test_func = family_is_right_and_repeatable,
                                            .initial_state = (void *)bsm_families[i]->name}};
        failed |= cmocka_run_group_tests(tests, NULL, NULL);
    }
    return close_rig(NULL) || failed;
}
