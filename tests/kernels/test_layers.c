// The layers through the C API, and the conversions round a layer of experts.
#include "samples.h"

#include "problem/layer.h"
#include "search/isa.h"

#include <math.h>

// ---- The conversions, against the harness

static bsm_space conversions_of(const char *text, const char *config) {
    const bsm_problem problem = problem_of("%s", text);
    bsm_space space = is_emulated() || tests_portable() ? (bsm_space){0} : space_of(&problem, &rig.device, "0");
    bsm_line named = {0};
    if (problem.op == BSM_OP_QUANTIZE)
        bsm_line_add(&named, "%s_quantize %s", tests_portable() ? "portable" : "sm90", config);
    else
        bsm_line_add(&named, "%s %s%s", bsm_op_name(problem.op), config, tests_portable() ? " isa=sm80" : "");
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, named.text);
    expect_ok(bsm_space_add(&space, &kernel));
    for (int i = 0; i < space.count; i++) order_kernel(&space.kernels[i]);
    return space;
}

static void check_conversions(const char *const (*cases)[2], int count) {
    bsm_space spaces[16];
    for (int i = 0; i < count; i++) spaces[i] = conversions_of(cases[i][0], cases[i][1]);
    for (int i = 0; i < count; i++)
        check_space(spaces[i], (bsm_workload_options){.seed = (uint64_t)i,
                                                      .bare_inputs = true,
                                                      .padding = {[BSM_EXPERT_IDS] = i % 3, [BSM_POSITIONS] = i % 2}});
}

TEST(tokens_are_sorted_by_expert_as_they_are_quantized) {
    static const char *const cases[][2] = {
        {"quantize fp8-1x128 1x0x1216 groups=128 top_k=8 d_scales=column", "tile=1x512 threads=64"},
        {"quantize fp8-1x128 70x0x192 groups=9 top_k=3 shared_expert=1 experts=24", "tile=1x1024 threads=128"},
        {"quantize bf16 131x0x64 groups=1024 top_k=16 wide_ids=1", "tile=1x512 threads=64"},
        {"quantize fp16 1100x0x8 groups=3 top_k=2 sm_limit=2", "tile=1x512 threads=64"},
        {"quantize fp8-row 9x0x1200 groups=5 top_k=1 shared_expert=1 weigh_input=1", "tile=1x512 threads=64"},
        {"quantize mxfp8 20x0x96 groups=40 top_k=4 weigh_input=1 sm_limit=1", "tile=1x512 threads=64"},
        {"quantize nvfp4 5x0x64 groups=4 top_k=2 static_scale=1 sm_limit=3", "tile=1x512 threads=64"},
        {"quantize fp8-tensor 5x0x64 groups=4 top_k=2 static_scale=1", "tile=1x512 threads=64"},
    };
    check_conversions(cases, BSM_COUNT(cases));
}

TEST(choices_are_sorted_alone) {
    static const char *const cases[][2] = {
        {"sort bf16 1x0x0 groups=128 top_k=8", "threads=32"},
        {"sort bf16 70x0x0 groups=9 top_k=3 shared_expert=1 experts=24", "threads=64"},
        {"sort bf16 131x0x0 groups=1024 top_k=16 wide_ids=1 sm_limit=2", "threads=512"},
    };
    check_conversions(cases, BSM_COUNT(cases));
}

TEST(rows_are_combined_by_their_weights) {
    static const char *const cases[][2] = {
        {"combine bf16 7x0x2880 top_k=4", "threads=128"},
        {"combine fp16 33x0x264 top_k=16 shared_expert=1 sm_limit=2", "threads=32"},
        {"combine bf16 5x0x64 top_k=3 shared_expert=1 uncombined=1", "threads=64"},
        {"combine bf16 5x0x64 top_k=1 shared_expert=1 weigh_input=1", "threads=64"},
    };
    check_conversions(cases, BSM_COUNT(cases));
}

TEST(each_router_picks_its_best_experts) {
    static const char *const cases[][2] = {
        {"route bf16 19x0x128 top_k=8 renormalize=1", "threads=128"},
        {"route fp16 9x0x60 top_k=4 wide_ids=1 sm_limit=1", "threads=64"},
        {"route bf16 9x0x256 input=fp32 top_k=8 scoring=sigmoid bias=vector expert_groups=8 top_groups=4 renormalize=1",
         "threads=32"},
        {"route bf16 9x0x160 top_k=6 expert_groups=8 top_groups=3", "threads=256"},
        {"route bf16 5x0x1024 top_k=16 scoring=sqrt_softplus bias=vector", "threads=128"},
        {"route bf16 5x0x1 top_k=1 scoring=sigmoid", "threads=128"},
    };
    check_conversions(cases, BSM_COUNT(cases));
}

TEST(a_router_gives_ties_to_the_lowest_id_and_ranks_nan_last) {
    static float logits[2][40] = {{[3] = NAN, [0] = -1, [1] = -0.0f, [35] = 1}};
    for (int i = 0; i < 40; i++) logits[1][i] = i == 33 ? -INFINITY : NAN;
    const bsm_problem problem = problem_of("route bf16 2x0x40 input=fp32 top_k=4 scoring=sigmoid");
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, "route");
    const bsm_launcher launcher = launcher_of(&kernel);
    bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
    upload(&workload, BSM_A, logits, sizeof logits);
    const bsm_operands operands = bsm_workload_operands(&workload, 0);
    expect_ok(bsm_launcher_run(&launcher, &operands, rig.stream));
    int32_t ids[2][4];
    download(&workload, BSM_EXPERT_IDS, ids, sizeof ids);
    static const int32_t expected[2][4] = {{35, 1, 2, 4}, {33, 0, 1, 2}};
    assert_memory_equal(ids, expected, sizeof ids);
    bsm_workload_destroy(&workload);
}

TEST(a_wrong_sort_or_sum_fails_the_check) {
    bsm_space sort = conversions_of("quantize bf16 9x0x64 groups=4 top_k=2", "tile=1x512 threads=64");
    bsm_space sum = conversions_of("combine bf16 9x0x64 top_k=2", "threads=32");
    bsm_space router = conversions_of("route bf16 40x0x64 top_k=8", "threads=32");
    expect_fault_caught(&sort.kernels[0], "choices.ends[group] = rows", "choices.ends[group] = rows + 1",
                        "routing is wrong");
    expect_fault_caught(&sum.kernels[0], "__fmul_rn(choices.scale,", "__fmul_rn(1,", "outputs are wrong");
    expect_fault_caught(&router.kernels[0], "expert = best,", "expert = best ^ 1,", "has expert");
    bsm_space_free(&sort), bsm_space_free(&sum), bsm_space_free(&router);
}

// ---- The GEMMs that need no sort

static bsm_space unsorted_of(const char *text, const char *config) {
    const bsm_problem problem = problem_of("%s", text);
    bsm_space space = is_emulated() || tests_portable() ? (bsm_space){0} : space_of(&problem, &rig.device, "0");
    bsm_line named = {0};
    bsm_line_add(&named, "streaming %s%s", config, tests_portable() ? " isa=sm80" : "");
    if (tests_portable() && strstr(config, "split")) return space;
    const bsm_kernel kernel = kernel_of(&problem, &rig.device, named.text);
    expect_ok(bsm_space_add(&space, &kernel));
    for (int i = 0; i < space.count; i++) order_kernel(&space.kernels[i]);
    return space;
}

TEST(unsorted_experts_are_right_for_any_ids) {
    static const char *const cases[][2] = {
        {"expert_up bf16 3x96x320 groups=5 top_k=3 activation=silu gate=halves bias=vector",
         "tile=8x32 warps=4 prefetch=2"},
        {"expert_up fp8-block 2x384x448 groups=3 top_k=2 shared_expert=1 experts=6 wide_ids=1 a_scales=column "
         "activation=silu gate=halves d_format=fp8-1x128 d_scales=column",
         "tile=8x256 warps=4 split=2"},
        {"expert_up fp8-row 4x64x128 groups=4 top_k=4 activation=relu2 sm_limit=2", "tile=8x64 warps=1"},
        {"expert_up bf16:mxfp4 2x144x160 b_layout=packed groups=4 top_k=2 activation=silu gate=interleaved clamp=1 bias=vector",
         "tile=8x64 warps=2 prefetch=1"},
        {"expert_down fp16 3x48x320 groups=5 top_k=3 bias=vector", "tile=8x16 warps=2 prefetch=4"},
        {"expert_down fp8-block 2x256x192 groups=9 top_k=8 shared_expert=1 experts=12 a_scales=column",
         "tile=8x32 warps=2"},
        {"expert_down fp8-row:fp8-tensor 5x64x128 groups=20 top_k=16 shared_expert=1 wide_ids=1 sm_limit=3",
         "tile=8x16 warps=1"},
        {"expert_down bf16:nvfp4 3x72x96 b_layout=packed groups=4 top_k=4", "tile=8x64 warps=3"},
        {"expert_down fp8-row:int4-g128 2x128x256 b_layout=packed zero_points=1 groups=4 top_k=2",
         "tile=8x32 warps=2 prefetch=1"},
    };
    bsm_space spaces[BSM_COUNT(cases)];
    for (int i = 0; i < BSM_COUNT(cases); i++) spaces[i] = unsorted_of(cases[i][0], cases[i][1]);
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        const bsm_workload_options options = {.seed = (uint64_t)i,
                                              .bare_inputs = true,
                                              .many_global_scales = true,
                                              .padding = {[BSM_B] = i % 2 * 16, [BSM_D] = 8, [BSM_EXPERT_IDS] = i % 3}};
        if (spaces[i].count > 0) check_space(spaces[i], options);
    }
}

TEST(a_wrong_row_or_weight_of_unsorted_experts_fails_the_check) {
    bsm_space up = unsorted_of("expert_up bf16 3x32x64 groups=4 top_k=2", "tile=8x32 warps=1");
    bsm_space down = unsorted_of("expert_down bf16 3x32x64 groups=4 top_k=2", "tile=8x32 warps=1");
    expect_fault_caught(&up.kernels[0], "{choice / CHOICES, first_column}", "{0, first_column}", "outputs are wrong");
    expect_fault_caught(&down.kernels[0], "weight_of(args.choices, token, team)", "weight_of(args.choices, token, 0)",
                        "outputs are wrong");
    bsm_space_free(&up), bsm_space_free(&down);
}

// ---- Whole layers in bf16, against float64 on the host

enum { TOKENS = 11, HIDDEN = 64, INNER = 64, EXPERTS = 4, TOP_K = 2 };

static struct {
    uint16_t tokens[TOKENS][HIDDEN], residual[TOKENS][HIDDEN], norm_weight[HIDDEN], out[TOKENS][HIDDEN];
    uint16_t gate_up[EXPERTS][2 * INNER][HIDDEN], down[EXPERTS][HIDDEN][INNER];
    int32_t ids[TOKENS][TOP_K];
    float weights[TOKENS][TOP_K];
} host;
static CUdeviceptr on_device;

#define MATRIX(field, ...)                                                                                             \
    (bsm_matrix) { (char *)bsm_pointer_to(on_device) + ((char *)host.field - (char *)&host), __VA_ARGS__ }

static double widened(uint16_t bits) {
    const uint32_t wide = (uint32_t)bits << 16;
    float value = 0;
    memcpy(&value, &wide, sizeof value);
    return value;
}

// Eighths, so that a token plus its residual is exact.
static void make_up_layer(void) {
    uint64_t seed = 3;
    for (uint16_t *at = (uint16_t *)&host; at < (uint16_t *)host.ids; at++) {
        const float value = ((float)(bsm_random(&seed) % 17) - 8) / 8;
        memcpy(at, (const char *)&value + 2, sizeof *at);
    }
    for (int i = 0; i < TOKENS * TOP_K; i++) {
        host.ids[i / TOP_K][i % TOP_K] = (int32_t)(bsm_random(&seed) % (EXPERTS + 2)) - 1;
        host.weights[i / TOP_K][i % TOP_K] = 0.25f + (float)(i % 3);
    }
    expect_ok(BSM_CU(MemAlloc, &on_device, sizeof host));
    expect_ok(BSM_CU(MemcpyHtoDAsync, on_device, &host, sizeof host, rig.stream));
}

static void add_expert(const double x[HIDDEN], int expert, double weight, double sums[HIDDEN]) {
    for (int inner = 0; inner < INNER; inner++) {
        double gate = 0, up = 0;
        for (int k = 0; k < HIDDEN; k++) {
            gate += x[k] * widened(host.gate_up[expert][inner][k]);
            up += x[k] * widened(host.gate_up[expert][INNER + inner][k]);
        }
        for (int k = 0; k < HIDDEN; k++)
            sums[k] += weight * gate / (1 + exp(-gate)) * up * widened(host.down[expert][k][inner]);
    }
}

static void expect_row(const uint16_t found[HIDDEN], const double expected[HIDDEN]) {
    double error = 0, size = 0;
    for (int k = 0; k < HIDDEN; k++) error += pow(widened(found[k]) - expected[k], 2), size += pow(expected[k], 2);
    if (!(sqrt(error) <= 0x1p-6 * sqrt(size))) give_up("a row is off by %g of %g", sqrt(error), sqrt(size));
}

typedef struct {
    bsm_gemm *gemm;
    bsm_operands operands;
} prepared_layer;

static prepared_layer prepare_layer(const char *op, const char *options) {
    bsm_cache *cache = NULL;
    prepared_layer layer = {0};
    const bsm_problem problem = problem_of("%s bf16 1x%dx%d %s", op, INNER, HIDDEN, options);
    expect_ok(bsm_open(scratch_file().text, &(bsm_open_options){sizeof(bsm_open_options), .writable = 1}, &cache));
    expect_ok(bsm_prepare(cache, &problem, &(bsm_prepare_options){sizeof(bsm_prepare_options), .max_m = TOKENS},
                          &layer.gemm));
    bsm_close(cache);
    make_up_layer();
    CUdeviceptr workspace = 0;
    expect_ok(BSM_CU(MemAlloc, &workspace, bsm_workspace_bytes(layer.gemm)));
    expect_ok(BSM_CU(MemsetD8Async, workspace, BSM_POISON, bsm_workspace_bytes(layer.gemm), rig.stream));
    layer.operands = (bsm_operands){.size = sizeof(bsm_operands),
                                    .m = TOKENS,
                                    .a = MATRIX(tokens, HIDDEN, 0),
                                    .b = MATRIX(gate_up, HIDDEN, sizeof *host.gate_up / 2),
                                    .down = MATRIX(down, INNER, sizeof *host.down / 2),
                                    .d = MATRIX(out, HIDDEN, 0),
                                    .workspace = bsm_pointer_to(workspace),
                                    .workspace_bytes = bsm_workspace_bytes(layer.gemm)};
    return layer;
}

static void run_layer(const prepared_layer *layer, uint16_t out[TOKENS][HIDDEN]) {
    expect_ok(bsm_launch(layer->gemm, &layer->operands, rig.stream));
    expect_ok(BSM_CU(MemcpyDtoHAsync, out, (CUdeviceptr)layer->operands.d.data, sizeof host.out, rig.stream));
    expect_ok(BSM_CU(StreamSynchronize, rig.stream));
}

static void release_layer(const prepared_layer *layer) {
    bsm_release(layer->gemm);
    bsm_cu.MemFree((CUdeviceptr)layer->operands.workspace);
    bsm_cu.MemFree(on_device);
}

TEST(an_mlp_takes_three_launches_from_the_residual_stream) {
    prepared_layer layer = prepare_layer("mlp", "norm=rms residual=1");
    layer.operands.norm_weight = MATRIX(norm_weight, 0, 0);
    layer.operands.residual = layer.operands.new_residual = MATRIX(residual, HIDDEN, 0);
    layer.operands.epsilon = 1e-6;
    uint16_t out[TOKENS][HIDDEN];
    run_layer(&layer, out);
    for (int token = 0; token < TOKENS; token++) {
        double x[HIDDEN], sums[HIDDEN] = {0}, squares = 0;
        for (int k = 0; k < HIDDEN; k++)
            x[k] = widened(host.tokens[token][k]) + widened(host.residual[token][k]), squares += x[k] * x[k];
        for (int k = 0; k < HIDDEN; k++) x[k] *= widened(host.norm_weight[k]) / sqrt(squares / HIDDEN + 1e-6);
        add_expert(x, 0, 1, sums);
        expect_row(out[token], sums);
    }

    bsm_choice choice = {.size = sizeof choice};
    assert_int_equal(bsm_part_count(layer.gemm, TOKENS), 3);
    expect_ok(bsm_describe_part(layer.gemm, 0, TOKENS, &choice));
    expect_in(choice.config, "quantize");
    expect_error(bsm_describe(layer.gemm, TOKENS, &choice), BSM_ERROR_ARGUMENT, "bsm_describe_part");
    expect_error(bsm_describe_part(layer.gemm, 3, TOKENS, &choice), BSM_ERROR_ARGUMENT, "there are 3");
    release_layer(&layer);
}

static void check_experts(const char *options, int launches) {
    prepared_layer layer = prepare_layer("moe", options);
    assert_int_equal(bsm_part_count(layer.gemm, TOKENS), launches);
    layer.operands.expert_ids = MATRIX(ids, TOP_K, 0);
    layer.operands.expert_weights = MATRIX(weights, TOP_K, 0);
    layer.operands.routed_scale = 1.5;
    uint16_t out[TOKENS][HIDDEN];
    run_layer(&layer, out);
    for (int token = 0; token < TOKENS; token++) {
        double x[HIDDEN], sums[HIDDEN] = {0};
        for (int k = 0; k < HIDDEN; k++) x[k] = widened(host.tokens[token][k]);
        for (int slot = 0; slot < TOP_K; slot++)
            if (host.ids[token][slot] >= 0 && host.ids[token][slot] < EXPERTS)
                add_expert(x, host.ids[token][slot], 1.5 * host.weights[token][slot], sums);
        expect_row(out[token], sums);
    }
    release_layer(&layer);
}

TEST(a_layer_of_experts_adds_nothing_for_a_wrong_id) {
    check_experts("groups=4 top_k=2", 4);
    check_experts("groups=4 top_k=2 design=unsorted", 2);
    check_experts("groups=4 top_k=2 design=gathered", 4);
}

// Stores the cost model's choice for each part, with this time.
static void store_times(const char *path, const char *layer, double time_us) {
    const bsm_problem problem = problem_of("%s", layer);
    bsm_layer_parts parts;
    expect_ok(bsm_parts_of_layer(&problem, &parts));
    for (int i = 0; i < parts.count; i++) {
        bsm_kernel kernel;
        expect_ok(bsm_model_choice(&parts.parts[i].problem, &rig.device, &kernel));
        store_timed_winner(path, &kernel.problem, bsm_config_text(&kernel.config).text, time_us);
    }
}

TEST(the_unsorted_design_serves_as_many_tokens_as_it_was_measured_faster) {
    const bsm_line path = scratch_file();
    store_times(path.text, "moe bf16 2x64x64 groups=64 top_k=2", 10);
    store_times(path.text, "moe bf16 2x64x64 groups=64 top_k=2 design=unsorted", 15);
    store_times(path.text, "moe bf16 4x64x64 groups=64 top_k=2", 10);
    store_times(path.text, "moe bf16 4x64x64 groups=64 top_k=2 design=unsorted", 25);
    store_times(path.text, "moe bf16 6x64x64 groups=64 top_k=2 design=unsorted", 1); // which has no rival's time
    bsm_cache *cache = NULL;
    expect_ok(bsm_open(path.text, NULL, &cache));
    for (int is_sorted = 0; is_sorted < 2; is_sorted++) {
        const bsm_problem problem =
            problem_of("moe bf16 1x64x64 groups=64 top_k=2 %s", is_sorted ? "design=sorted" : "");
        const bsm_prepare_options options = {sizeof options, .max_m = 8, .no_compile = 1};
        bsm_gemm *gemm = NULL;
        expect_ok(bsm_prepare(cache, &problem, &options, &gemm));
        for (int m = 1; m <= 8; m++) assert_int_equal(bsm_part_count(gemm, m), m <= 2 && !is_sorted ? 2 : 4);
        bsm_release(gemm);
    }
    bsm_close(cache);
}

TEST(thin_experts_gather_the_rows_of_many_tokens) {
    static const struct {
        const char *layer;
        int64_t most_copied;
    } cases[] = {{"fp8-block 1x256x512 groups=8 top_k=2", 1024},
                 {"bf16 1x256x512 groups=512 top_k=8", 1024},
                 {"bf16 1x256x512 groups=64 experts=256 top_k=8", 1024},
                 {"bf16 1x2048x512 groups=8 top_k=2", BSM_DIMENSION_MAX},
                 {"fp8-row 1x256x520 groups=8 top_k=2", BSM_DIMENSION_MAX},
                 {"mxfp8 1x256x512 groups=8 top_k=2", BSM_DIMENSION_MAX},
                 {"bf16 1x256x512 groups=8 top_k=1 weigh_input=1", BSM_DIMENSION_MAX},
                 {"bf16 1x256x512 groups=8 top_k=2 design=sorted", BSM_DIMENSION_MAX}};
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        const bsm_problem layer = problem_of("moe %s", cases[i].layer);
        assert_int_equal(bsm_most_tokens_to_copy(&layer), cases[i].most_copied);
    }

    const bsm_problem problem = problem_of("moe bf16 1020x64x64 groups=4 top_k=2");
    bsm_cache *cache = NULL;
    bsm_gemm *gemm = NULL;
    expect_ok(bsm_open(scratch_file().text, &(bsm_open_options){sizeof(bsm_open_options), .writable = 1}, &cache));
    expect_ok(bsm_prepare(cache, &problem, &(bsm_prepare_options){sizeof(bsm_prepare_options), .max_m = 1030}, &gemm));
    for (int m = 1020; m <= 1030; m++) {
        bsm_choice first = {.size = sizeof first};
        expect_ok(bsm_describe_part(gemm, 0, m, &first));
        expect_in(first.config, m <= 1024 ? "quantize" : "sort");
    }
    bsm_release(gemm);
    bsm_close(cache);
}

TEST(a_layer_names_its_own_operand_when_it_refuses_one) {
    prepared_layer layer = prepare_layer("mlp", "");
    bsm_operands wrong[6];
    for (int i = 0; i < BSM_COUNT(wrong); i++) wrong[i] = layer.operands;
    wrong[0].down.data = NULL;
    wrong[1].down_bias = MATRIX(norm_weight, 0, 0);
    wrong[2].workspace = (void *)layer.operands.down.data;
    wrong[3].workspace_bytes = 16;
    wrong[4].m = TOKENS + 1;
    wrong[5].routed_scale = 2;
    static const char *const causes[] = {"down.data is NULL",    "down_bias is set",   "workspace overlaps down",
                                         "the workspace has 16", "for m from 1 to 11", "routed_scale"};
    for (int i = 0; i < BSM_COUNT(wrong); i++)
        expect_error(bsm_launch(layer.gemm, &wrong[i], rig.stream), BSM_ERROR_ARGUMENT, causes[i]);
    assert_int_equal(bsm_part_count(layer.gemm, TOKENS), 2);
    release_layer(&layer);
}

TEST(the_workspace_of_experts_stays_bounded) {
    const bsm_problem problem = problem_of("moe fp8-block 1000000x256x7168 groups=257 top_k=8 shared_expert=1");
    bsm_layer_parts parts;
    bsm_layer_buffers buffers;
    expect_ok(bsm_parts_of_layer(&problem, &parts));
    bsm_lay_out_buffers(&parts, parts.pass_tokens, &buffers);
    assert_in_range(buffers.bytes, 1 << 29, 1 << 30);
    assert_in_range(parts.parts[0].problem.m, parts.pass_tokens / 2, parts.pass_tokens);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tokens_are_sorted_by_expert_as_they_are_quantized),
        cmocka_unit_test(choices_are_sorted_alone),
        cmocka_unit_test(rows_are_combined_by_their_weights),
        cmocka_unit_test(each_router_picks_its_best_experts),
        cmocka_unit_test(a_router_gives_ties_to_the_lowest_id_and_ranks_nan_last),
        cmocka_unit_test(a_wrong_sort_or_sum_fails_the_check),
        cmocka_unit_test(unsorted_experts_are_right_for_any_ids),
        cmocka_unit_test(a_wrong_row_or_weight_of_unsorted_experts_fails_the_check),
        cmocka_unit_test(the_unsorted_design_serves_as_many_tokens_as_it_was_measured_faster),
        cmocka_unit_test(thin_experts_gather_the_rows_of_many_tokens),
        cmocka_unit_test(an_mlp_takes_three_launches_from_the_residual_stream),
        cmocka_unit_test(a_layer_of_experts_adds_nothing_for_a_wrong_id),
        cmocka_unit_test(a_layer_names_its_own_operand_when_it_refuses_one),
        cmocka_unit_test(the_workspace_of_experts_stays_bounded),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
