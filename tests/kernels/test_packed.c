// Packed weights: their bytes, the conversions that make them, and the values that the GEMMs read from them.
#include "rig.h"
#include "samples.h"

#include "harness/packing.h"
#include "problem/packing.h"
#include "sm90/sm90.h"

#include <math.h>

static const char *const PAIRS[] = {"bf16:int4-g128",
                                    "fp16:int4-g64",
                                    "bf16:int4-g32",
                                    "fp16:int4-row",
                                    "bf16:nvfp4",
                                    "fp16:nvfp4",
                                    "bf16:mxfp4",
                                    "fp16:mxfp4",
                                    "fp8-row:int4-g128",
                                    "fp8-block:int4-g32",
                                    "fp8-tensor:int4-row",
                                    "fp8-row:mxfp4",
                                    "fp8-block:mxfp4",
                                    "bf16:fp8-row",
                                    "fp16:fp8-block",
                                    "fp8-block",
                                    "fp8-row",
                                    "bf16"};

// The first runs on every card. The last has stages of half a step.
static const char *const CONFIGS[] = {"streaming tile=16x32 warps=3 isa=sm80", "sm90_swap tile=32x128 split=2",
                                      "streaming tile=8x64 warps=2 split=2", "sm90_swap tile=160x128 cluster=1x2"};

static bsm_problem problem_with(const char *op, const char *dtype, int64_t m, int64_t n, int64_t k,
                                const char *options) {
    bsm_line text = {0};
    bsm_line_add(&text, "%s %s %ldx%ldx%ld %s", op, dtype, (long)m, (long)n, (long)k, options);
    return problem_of("%s", text.text);
}

static bsm_problem product_of(const char *dtype, int64_t m, int64_t n, int64_t k, const char *options) {
    bsm_line all = {0};
    bsm_line_add(&all, "b_layout=packed %s", options);
    return problem_with(strcmp(dtype, "bf16") == 0 ? "mm" : "scaled_mm", dtype, m, n, k, all.text);
}

static bsm_kernel usual_kernel(const bsm_problem *problem) {
    bsm_kernel kernel;
    expect_ok(bsm_model_choice(problem, &rig.device, &kernel));
    return kernel;
}

static void check_conversion(const bsm_problem *problem, bsm_workload_options options) {
    const bsm_kernel kernel = usual_kernel(problem);
    check_kernel(&kernel, options);
}

// The first `count` of the CONFIGS that this card and this problem allow.
static bsm_space configs_for(const bsm_problem *problem, int count) {
    bsm_space space = {0};
    for (int i = 0; i < count; i++) {
        bsm_kernel kernel;
        if (try_resolve(problem, &rig.device, CONFIGS[i], &kernel) != BSM_OK) continue;
        expect_ok(bsm_space_add(&space, &kernel));
        order_kernel(&kernel);
    }
    assert_true(space.count > 0);
    return space;
}

// A K that the format allows, and that ends as early in a step as it may.
static int64_t ragged_k(const char *dtype) { return strstr(dtype, "g128") ? 384 : strstr(dtype, "g64") ? 320 : 288; }

// ---- The bytes

static void pack_and_unpack_follow_the_layout(void **state) {
    (void)state;
    for (int i = 0; i < 2 * BSM_COUNT(PAIRS); i++) {
        const char *dtype = PAIRS[i / 2];
        const char *options = strstr(dtype, "int4") && i / 2 % 2 ? "zero_points=1" : "";
        const bsm_problem problem = problem_with(i % 2 ? "unpack" : "pack", dtype, 70 + i, 0, ragged_k(dtype), options);
        check_conversion(&problem, (bsm_workload_options){.seed = (uint64_t)i,
                                                          .padding = {[BSM_A] = 32, [BSM_D] = 32, [BSM_A_SCALES] = 3}});
    }
    const bsm_problem tiled = problem_of("pack bf16:nvfp4 160x0x192 a_layout=shuffled a_scales=128x4 sm_limit=1");
    check_conversion(&tiled, (bsm_workload_options){.bare_inputs = true});
}

static void upload_counting_bytes(const bsm_workload *workload, bsm_role role, unsigned mask) {
    const bsm_array *array = &workload->parts[role].array;
    unsigned char bytes[1 << 15];
    const size_t count = array->data ? (size_t)bsm_bytes_of((bsm_type)array->type, array->rows * array->columns) : 0;
    assert_true(count <= sizeof bytes);
    for (size_t i = 0; i < count; i++) bytes[i] = (unsigned char)((i * 37 + i / 251 + role) & mask);
    if (count) upload(workload, role, bytes, count);
}

// If one of these changes, so must BSM_PACKED_VERSION.
static void the_bytes_are_those_of_version_1(void **state) {
    (void)state;
    static const struct {
        const char *problem;
        size_t bytes;
        uint32_t fnv1a;
    } pinned[] = {
        {"pack bf16:int4-g128 70x0x256", 16896, 0xBBC3BD6A},
        {"pack bf16:int4-g32 70x0x160 zero_points=1", 14208, 0x793580B3},
        {"pack fp8-row:int4-row 70x0x160 zero_points=1", 12608, 0xA8FDF4D9},
        {"pack fp8-row:int4-g32 70x0x160", 13824, 0x99C3F8AD},
        {"pack bf16:nvfp4 70x0x160", 13824, 0xFAAE7866},
        {"pack bf16:mxfp4 70x0x160", 13056, 0xCBF7F1DD},
        {"pack fp8-row:mxfp4 70x0x160", 13056, 0xEF045858},
        {"pack bf16:fp8-row 70x0x160", 24576, 0x739806E9},
        {"pack fp8-block 70x0x160", 24576, 0x4EB3C049},
        {"pack bf16 70x0x160", 49152, 0xFC844AB8},
    };
    assert_int_equal(BSM_PACKED_VERSION, 1);
    for (int i = 0; i < BSM_COUNT(pinned); i++) {
        const bsm_problem problem = problem_of("%s", pinned[i].problem);
        const bsm_kernel kernel = usual_kernel(&problem);
        bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
        upload_counting_bytes(&workload, BSM_A, 255);
        upload_counting_bytes(&workload, BSM_A_SCALES, 255);
        upload_counting_bytes(&workload, BSM_ZERO_POINTS, 15);
        expect_right(&workload, &kernel);
        size_t count = 0, promised = 0;
        unsigned char *bytes = read_output(&workload, &count);
        uint32_t hash = 2166136261;
        for (size_t at = 0; at < count; at++) hash = (hash ^ bytes[at]) * 16777619;
        expect_ok(bsm_packed_bytes(&problem, &promised));
        assert_int_equal(count, pinned[i].bytes);
        assert_int_equal(promised, count);
        assert_int_equal(hash, pinned[i].fnv1a);
        free(bytes);
        bsm_workload_destroy(&workload);
    }
}

static void packing_adds_little_at_real_sizes(void **state) {
    (void)state;
    static const int64_t shapes[][2] = {{2880, 2880}, {7168, 192}, {2112, 7168}, {1280, 8192}, {201088, 2880}};
    for (int i = 0; i < BSM_COUNT(PAIRS) * BSM_COUNT(shapes); i++) {
        const char *dtype = PAIRS[i % BSM_COUNT(PAIRS)];
        const int64_t *shape = shapes[i / BSM_COUNT(PAIRS)], n = shape[0],
                      k = bsm_round_up(shape[1], strstr(dtype, "g128") ? 128 : 1);
        const bsm_problem problem = problem_with("pack", dtype, n, 0, k, "");
        size_t packed = 0;
        expect_ok(bsm_packed_bytes(&problem, &packed));
        assert_true((double)packed <= 1.02 * (bsm_problem_bytes(&problem) - (double)packed));
    }
}

// ---- INT4's conversions

static void int4_converts_exactly(void **state) {
    (void)state;
    static const char *const problems[] = {
        "quantize int4-g128 37x0x384", "quantize int4-g32 37x0x160 input=fp16 zero_points=1",
        "quantize int4-row 5x0x1056 zero_points=1", "quantize int4-g64 70x0x192 input=fp16 sm_limit=1"};
    static const sample_kind kinds[] = {NORMAL,     NEGATIVE, TIES, ALL_ZERO,  ZERO_BLOCKS,
                                        NOT_FINITE, TINY,     HUGE, EVERY_SIZE};
    for (int i = 0; i < BSM_COUNT(problems) * BSM_COUNT(kinds); i++) {
        const bsm_problem problem = problem_of("%s", problems[i / BSM_COUNT(kinds)]);
        const bsm_kernel kernel = usual_kernel(&problem);
        bsm_workload workload = workload_of(
            &problem, (bsm_workload_options){.seed = (uint64_t)i, .padding = {8, [BSM_D] = 32, [BSM_D_SCALES] = 1}});
        fill_with(&workload, kinds[i % BSM_COUNT(kinds)]);
        expect_right(&workload, &kernel);
        bsm_workload_destroy(&workload);
    }
    const bsm_problem back[] = {problem_of("dequantize int4-g32 37x0x160 zero_points=1"),
                                problem_of("dequantize int4-row 5x0x1056 out=fp16")};
    for (int i = 0; i < BSM_COUNT(back); i++) check_conversion(&back[i], (bsm_workload_options){.bare_inputs = true});
}

// ---- Products

static void every_pair_is_right_in_both_families(void **state) {
    (void)state;
    bsm_space spaces[BSM_COUNT(PAIRS)];
    for (int i = 0; i < BSM_COUNT(PAIRS); i++) {
        const char *options = strstr(PAIRS[i], "int4") && i % 2 ? "zero_points=1 bias=vector" : "";
        const bsm_problem problem = product_of(PAIRS[i], 21, 200, ragged_k(PAIRS[i]), options);
        spaces[i] = configs_for(&problem, is_emulated() && i % 4 ? 2 : BSM_COUNT(CONFIGS));
    }
    for (int i = 0; i < BSM_COUNT(PAIRS); i++)
        check_space(spaces[i], (bsm_workload_options){.seed = (uint64_t)i, .bare_inputs = true});
}

// Small scales have a quicker decoder, and the tilts make a tile's steps change between the two.
static void small_and_large_scales_may_alternate(void **state) {
    (void)state;
    static const struct {
        const char *dtype;
        int tilt;
    } cases[] = {{"bf16:int4-g128", 4}, {"bf16:int4-g32", 2}, {"bf16:mxfp4", 10}};
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        const bsm_problem problem = product_of(cases[i].dtype, 21, 200, is_emulated() ? 1152 : 11520, "out=fp32");
        check_space(configs_for(&problem, BSM_COUNT(CONFIGS)), (bsm_workload_options){.tilt = cases[i].tilt});
    }
}

static void weights_that_are_expanded_first_are_right(void **state) {
    (void)state;
    if (!bsm_family_is_for(&bsm_sm90_swap, &rig.device)) skip();
    static const char *const cases[][2] = {
        {"fp8-row:int4-g128 150x200x384 zero_points=1 bias=vector", "tile=128x256 cluster=2x1"},
        {"fp8-block:mxfp4 70x67x288", "tile=32x64 chain=4"},
        {"fp8-tensor:int4-row 21x136x448 sm_limit=2", "tile=16x128 split=2"},
        {"fp8-row:mxfp4 40x512x160 activation=silu gate=halves d_format=fp8-1x128", "tile=32x256"},
        {"fp8-row:int4-g128 21x200x0 bias=vector", "tile=32x64"}};
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        const bsm_problem problem = problem_of("scaled_mm %s b_layout=packed", cases[i][0]);
        bsm_line config = {0};
        bsm_line_add(&config, "sm90_swap expand=b %s", cases[i][1]);
        const bsm_kernel kernel = kernel_of(&problem, &rig.device, config.text);
        check_kernel(&kernel, (bsm_workload_options){.seed = (uint64_t)i, .bare_inputs = true});
    }
    bsm_kernel kernel;
    const bsm_problem small_groups = product_of("fp8-row:int4-g32", 512, 256, 256, "");
    expect_error(try_resolve(&small_groups, &rig.device, "sm90_swap tile=128x128 expand=b", &kernel),
                 BSM_ERROR_UNSUPPORTED, "int4-g128 or int4-row");
}

static void streaming_takes_weights_in_rows_too(void **state) {
    (void)state;
    static const char *const problems[] = {
        "mm bf16 21x96x320 activation=silu gate=interleaved", "mm fp16 3x96x64 sm_limit=2",
        "scaled_mm fp8-block 17x160x448 a_scales=column",     "scaled_mm fp8-row 9x64x192 bias=vector",
        "grouped_offsets fp8-block 40x128x256 groups=3",      "grouped_masked bf16 8x32x128 groups=3 capacity=24"};
    for (int i = 0; i < BSM_COUNT(problems); i++) {
        const bsm_problem problem = problem_of("%s", problems[i]);
        check_space(configs_for(&problem, 1), (bsm_workload_options){.seed = (uint64_t)i, .padding = {[BSM_B] = 16}});
    }
    bsm_kernel kernel;
    const bsm_problem ragged = problem_of("mm bf16 4x40x128");
    expect_error(try_resolve(&ragged, &rig.device, CONFIGS[0], &kernel), BSM_ERROR_UNSUPPORTED, "in multiples of 16");
}

static void every_grouping_is_right(void **state) {
    (void)state;
    static const char *const problems[] = {
        "grouped_offsets bf16:int4-g32 70x136x192 groups=5 load=ramp b_layout=packed zero_points=1 bias=vector",
        "grouped_masked fp8-block:mxfp4 9x72x192 groups=3 capacity=40 load=ramp b_layout=packed",
        "grouped_contiguous bf16:nvfp4 160x72x192 groups=3 alignment=32 b_layout=packed"};
    for (int i = 0; i < BSM_COUNT(problems); i++) {
        const bsm_problem problem = problem_of("%s", problems[i]);
        check_space(configs_for(&problem, 3), (bsm_workload_options){.many_global_scales = true});
    }
}

static void empty_sums_are_zero(void **state) {
    (void)state;
    const bsm_problem problem = product_of("fp16:int4-row", 21, 200, 0, "zero_points=1 bias=vector");
    check_space(configs_for(&problem, BSM_COUNT(CONFIGS)), (bsm_workload_options){0});
}

static void a_level_is_right(void **state) {
    (void)state;
    skip_if_emulated("a level has many kernels");
    static const int64_t rows[] = {3, 40, 300};
    bsm_space spaces[BSM_COUNT(PAIRS)];
    for (int i = 0; i < BSM_COUNT(PAIRS); i++) {
        const bsm_problem problem =
            product_of(PAIRS[i], rows[i % 3], 2880, strstr(PAIRS[i], "g128") ? 2944 : 2880, "constant_b=1");
        spaces[i] = space_of(&problem, &rig.device, "0");
        for (int j = 0; j < spaces[i].count; j++) order_kernel(&spaces[i].kernels[j]);
    }
    for (int i = 0; i < BSM_COUNT(PAIRS); i++) check_space(spaces[i], (bsm_workload_options){.positive = i % 2});
}

static void a_batch_invariant_row_has_the_same_bits_in_every_config(void **state) {
    (void)state;
    static const char *const configs[] = {"sm90_swap tile=8x64", "sm90_swap tile=160x128", "streaming tile=8x16",
                                          "streaming tile=32x32"};
    static const char *const dtypes[] = {"bf16:int4-g32", "fp8-row:mxfp4"};
    for (int i = 0; i < BSM_COUNT(dtypes); i++) {
        const bsm_problem problem = product_of(dtypes[i], 40, 72, 544, "batch_invariant=1 out=fp32");
        bsm_workload workload = workload_of(&problem, (bsm_workload_options){0});
        void *first = NULL;
        int count = 0;
        for (int j = 0; j < BSM_COUNT(configs); j++) {
            bsm_kernel kernel;
            if (try_resolve(&problem, &rig.device, configs[j], &kernel) != BSM_OK) continue;
            expect_right(&workload, &kernel);
            if (count++)
                expect_output(&workload, first);
            else
                first = read_output(&workload, NULL);
        }
        assert_int_equal(count, 2);
        free(first);
        bsm_workload_destroy(&workload);
    }
}

// ---- Chosen values. A has one row, and each of B's 256 rows is one step long.

enum { ROWS = 256, DEPTH = 128 };

typedef struct {
    uint16_t wide[DEPTH];
    uint8_t narrow[DEPTH], codes[ROWS][DEPTH / 2];
    uint8_t scales[ROWS * 8], zero_points[ROWS];
} chosen_values;

static void upload_to(const bsm_array *array, const void *data) {
    if (!array->data) return;
    const size_t bytes = (size_t)bsm_bytes_of((bsm_type)array->type, array->rows * array->columns);
    expect_ok(BSM_CU(MemcpyHtoDAsync, (CUdeviceptr)array->data, data, bytes, rig.stream));
}

static void multiply_chosen(const bsm_kernel *kernel, const chosen_values *values, float d[ROWS]) {
    static const float one = 1;
    bsm_workload w = workload_of(&kernel->problem, (bsm_workload_options){0});
    upload_to(&w.parts[BSM_A].array,
              w.parts[BSM_A].array.type == BSM_E4M3 ? (const void *)values->narrow : values->wide);
    upload_to(&w.parts[BSM_A_SCALES].array, &one);
    upload_to(&w.parts[BSM_GLOBAL_SCALE].array, &one);
    upload_to(&w.weights.codes, values->codes);
    upload_to(&w.weights.scales, values->scales);
    upload_to(&w.weights.zero_points, values->zero_points);
    expect_ok(bsm_pack_weights(&w, &w.weights, &w.parts[BSM_B].array));
    const bsm_launcher launcher = launcher_of(kernel);
    const bsm_operands operands = bsm_workload_operands(&w, 0);
    expect_ok(bsm_launcher_run(&launcher, &operands, rig.stream));
    download(&w, BSM_D, d, ROWS * sizeof *d);
    bsm_workload_destroy(&w);
}

// Row r has the scale whose code is r, and A picks out a weight of 6.
static void every_microscale_is_exact(void **state) {
    (void)state;
    static const char *const dtypes[] = {"bf16:nvfp4", "fp16:nvfp4", "bf16:mxfp4", "fp16:mxfp4", "fp8-row:mxfp4"};
    for (int i = 0; i < BSM_COUNT(dtypes); i++) {
        const bsm_problem problem = product_of(dtypes[i], 1, ROWS, DEPTH, "out=fp32");
        const bsm_format_info *format = bsm_format_of(problem.b);
        chosen_values values = {.wide[77] = problem.a == BSM_FORMAT_FP16 ? 0x3C00 : 0x3F80, .narrow[77] = 0x38};
        for (int at = 0; at < ROWS * DEPTH / format->block_k; at++)
            values.scales[at] = (uint8_t)(at / (DEPTH / format->block_k));
        for (int row = 0; row < ROWS; row++) values.codes[row][77 / 2] = 0x70;
        bsm_space space = configs_for(&problem, 2);
        for (int j = 0; j < space.count; j++) {
            float d[ROWS];
            multiply_chosen(&space.kernels[j], &values, d);
            for (unsigned row = 0; row < ROWS; row++) {
                const float exact = (float)(6 * value_of_code(format->scale, row));
                if (isnan(exact) ? !isnan(d[row]) : isfinite(exact) && d[row] != exact)
                    give_up("%s gives %a for the scale %u, not %a", dtypes[i], d[row], row, exact);
            }
        }
        bsm_space_free(&space);
    }
}

// Weights from 2^-120 up are exact. Smaller ones underflow in the decoders, by less than 2^-126.
static void expect_weight(double found, double exact, const char *dtype) {
    const bool is_right = fabs(exact) < 0x1p-120 ? fabs(found - exact) < 0x1p-126 : found == exact;
    if (!is_right) give_up("%s gives the weight %a, not %a", dtype, found, exact);
}

static double rounded_to_bf16(double x) {
    int exponent;
    const double fraction = frexp(x, &exponent);
    return ldexp(rint(256 * fraction), exponent - 8);
}

// Weight w has scales with the exponent w, and nothing overflows. It lies in row w * stride.
static void decode_every_exponent(const bsm_kernel *kernel, const char *dtype, unsigned code, size_t stride,
                                  float weights[ROWS]) {
    const bool is_int4 = bsm_is_int4(kernel->problem.b), has_zero_points = kernel->problem.zero_points;
    chosen_values values = {.wide[77] = 0x3F80};
    double exact[ROWS];
    for (unsigned w = 0; w < ROWS; w++) {
        const size_t row = w * stride % ROWS;
        const unsigned exponent = BSM_MIN(w, 250), mantissa = (w * 11 + code) % 128, sign = w % 3 == 0;
        const int zero_point = has_zero_points ? (int)(w % 16) : 8;
        memset(values.codes[row], zero_point * is_int4 * 0x11, DEPTH / 2);
        values.codes[row][77 / 2] = (uint8_t)(code * 0x11);
        values.zero_points[row] = (uint8_t)zero_point;
        if (is_int4) {
            memcpy(values.scales + 2 * row, &(uint16_t){(uint16_t)(sign << 15 | exponent << 7 | mantissa)}, 2);
            const double scale = ldexp(mantissa + (exponent ? 128 : 0), (int)BSM_MAX(exponent, 1) - 134);
            exact[w] = rounded_to_bf16(((int)code - zero_point) * (sign ? -scale : scale));
        } else {
            memset(values.scales + 4 * row, (int)exponent, 4);
            exact[w] = value_of_code(BSM_E2M1, code) * value_of_code(BSM_E8M0, exponent);
        }
    }
    float d[ROWS];
    multiply_chosen(kernel, &values, d);
    for (unsigned w = 0; w < ROWS; w++) {
        weights[w] = d[w * stride % ROWS];
        expect_weight(weights[w], exact[w], dtype);
    }
}

// A stride of 37 leaves no warp with only small scales. A weight must not depend on its neighbours' scales.
static void every_code_is_exact_beside_bf16_at_every_exponent(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"bf16:int4-g128", "out=fp32"}, {"bf16:int4-g128", "out=fp32 zero_points=1"}, {"bf16:mxfp4", "out=fp32"}};
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        const char *dtype = cases[i][0];
        const bsm_problem problem = product_of(dtype, 1, ROWS, DEPTH, cases[i][1]);
        bsm_space space = configs_for(&problem, 2);
        for (int j = 0; j < space.count; j++)
            for (unsigned code = 0; code < 16; code++) {
                float in_order[ROWS], mixed[ROWS];
                decode_every_exponent(&space.kernels[j], dtype, code, 1, in_order);
                decode_every_exponent(&space.kernels[j], dtype, code, 37, mixed);
                for (int w = 0; w < ROWS; w++)
                    if (mixed[w] != in_order[w])
                        give_up("%s gives %a beside large scales, and %a otherwise", dtype, mixed[w], in_order[w]);
            }
        bsm_space_free(&space);
    }
}

// Row r has the scale 2^40 in its first block, and one that is r binades smaller in the block that A picks out.
static void mxfp4_beside_fp8_is_exact_for_26_binades(void **state) {
    (void)state;
    const bsm_problem problem = product_of("fp8-row:mxfp4", 1, ROWS, DEPTH, "out=fp32");
    chosen_values values = {.narrow[100] = 0x38};
    for (int row = 0; row < ROWS; row++) {
        values.scales[4L * row] = 167;
        values.scales[4 * row + 3] = (uint8_t)(167 - row / 8);
        values.codes[row][50] = (uint8_t)(row % 8);
    }
    bsm_space space = configs_for(&problem, 2);
    for (int i = 0; i < space.count; i++) {
        float d[ROWS];
        multiply_chosen(&space.kernels[i], &values, d);
        for (int row = 0; row < ROWS; row++)
            assert_true(d[row] == ldexp(value_of_code(BSM_E2M1, row % 8), 40 - BSM_MIN(row / 8, 26)));
    }
    bsm_space_free(&space);
}

// One huge product among 127 that fall just under the tensor cores' cut, for every code and zero point.
static double worst_error_with(const bsm_kernel *kernel, uint8_t small) {
    const bool is_int4 = bsm_is_int4(kernel->problem.b);
    chosen_values values = {0};
    memset(values.narrow, small, sizeof values.narrow);
    values.narrow[0] = 0x78; // 256
    memset(values.scales, 127, sizeof values.scales);
    for (size_t row = 0; row < ROWS; row++) {
        memset(values.codes[row], (int)(row % 16 * 0x11), DEPTH / 2);
        values.zero_points[row] = (uint8_t)(row / 16);
        if (is_int4) memcpy(values.scales + 2 * row, &(uint16_t){0x3F80}, 2);
    }
    float d[ROWS];
    multiply_chosen(kernel, &values, d);
    const double sum = 256 + 127 * value_of_code(BSM_E4M3, small);
    double worst = 0;
    for (int row = 0; row < ROWS; row++) {
        const int zero_point = kernel->problem.zero_points ? row / 16 : 8;
        const double weight = is_int4 ? row % 16 - zero_point : value_of_code(BSM_E2M1, row % 16);
        const double size = sum * fmax(fabs(weight), is_int4 ? 8 : 0), error = fabs(d[row] - weight * sum);
        assert_true(error <= 0.017 * size);
        if (error > 0) worst = fmax(worst, error / size);
    }
    return worst;
}

static void fp8_activations_meet_their_bound_at_its_worst(void **state) {
    (void)state;
    static const char *const dtypes[] = {"fp8-row:int4-g128", "fp8-row:int4-g128", "fp8-row:mxfp4"};
    for (int i = 0; i < BSM_COUNT(dtypes); i++) {
        const bsm_problem problem = product_of(dtypes[i], 1, ROWS, DEPTH, i ? "out=fp32" : "out=fp32 zero_points=1");
        bsm_space space = configs_for(&problem, 2);
        double worst = 0;
        for (uint8_t small = 7; small < 0x28; small += 8)
            for (int j = 0; j < space.count; j++) worst = fmax(worst, worst_error_with(&space.kernels[j], small));
        print_message("%s: the worst error is %.4f S\n", dtypes[i], worst);
        bsm_space_free(&space);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pack_and_unpack_follow_the_layout),
        cmocka_unit_test(the_bytes_are_those_of_version_1),
        cmocka_unit_test(packing_adds_little_at_real_sizes),
        cmocka_unit_test(int4_converts_exactly),
        cmocka_unit_test(every_pair_is_right_in_both_families),
        cmocka_unit_test(small_and_large_scales_may_alternate),
        cmocka_unit_test(weights_that_are_expanded_first_are_right),
        cmocka_unit_test(streaming_takes_weights_in_rows_too),
        cmocka_unit_test(every_grouping_is_right),
        cmocka_unit_test(empty_sums_are_zero),
        cmocka_unit_test(a_level_is_right),
        cmocka_unit_test(a_batch_invariant_row_has_the_same_bits_in_every_config),
        cmocka_unit_test(every_microscale_is_exact),
        cmocka_unit_test(every_code_is_exact_beside_bf16_at_every_exponent),
        cmocka_unit_test(mxfp4_beside_fp8_is_exact_for_26_binades),
        cmocka_unit_test(fp8_activations_meet_their_bound_at_its_worst),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
