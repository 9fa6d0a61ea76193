// What the conversions promise, against answers that the harness's reference has no part in.
#include "samples.h"

#include <math.h>

static bsm_kernel usual_kernel(const bsm_problem *problem) {
    bsm_kernel kernel;
    expect_ok(bsm_model_choice(problem, &rig.device, &kernel));
    return kernel;
}

static void run_on(const bsm_problem *problem, const bsm_operands *operands) {
    const bsm_kernel kernel = usual_kernel(problem);
    const bsm_launcher launcher = launcher_of(&kernel);
    expect_ok(bsm_launcher_run(&launcher, operands, rig.stream));
}

static void run(const bsm_workload *workload) {
    const bsm_operands operands = bsm_workload_operands(workload, 0);
    run_on(&workload->problem, &operands);
}

static bsm_workload plain_workload(bsm_problem problem) { return workload_of(&problem, (bsm_workload_options){0}); }

// ---- Every code under every scale

enum { ROWS = 256, K = 288 }; // row r has scale code r, and every element code

// Each 16 begin with the largest code, so that a quantizer must find the same scale again.
static int code_at(int column, bsm_type type) {
    if (column % 16 == 0) return type == BSM_E4M3 ? 0x7E : type == BSM_E5M2 ? 0x7B : 7;
    return (column - column / 16 - 1) % (type == BSM_E2M1 ? 16 : 256);
}

static bool survives_a_round_trip(const bsm_format_info *format, int scale) {
    if (format->scale == BSM_E4M3) return scale >= 8 && scale <= 0x7E; // torchao's are never subnormal
    return scale >= 1 && isfinite((float)(value_of_code(BSM_E8M0, scale) *
                                          value_of_code(format->element, code_at(0, format->element))));
}

static void expect_every_code(bsm_format name) {
    static uint8_t codes[ROWS * K], scales[ROWS * K / 16], codes_again[sizeof codes], scales_again[sizeof scales];
    static float values[ROWS][K];
    const bsm_format_info *format = bsm_format_of(name);
    const int bits = bsm_type_of(format->element)->bits, row_bytes = K * bits / 8, blocks = K / format->block_k;
    memset(codes, 0, sizeof codes);
    for (int i = 0; i < ROWS * K; i++) codes[i * bits / 8] |= code_at(i % K, format->element) << i * bits % 8;
    for (int i = 0; i < ROWS * blocks; i++) scales[i] = (uint8_t)(i / blocks);

    bsm_workload there = plain_workload(problem_of("dequantize %s %dx0x%d out=fp32", bsm_format_names[name], ROWS, K));
    bsm_workload back = plain_workload(problem_of("quantize %s %dx0x%d input=fp32 static_scale=%d",
                                                  bsm_format_names[name], ROWS, K, name == BSM_FORMAT_NVFP4));
    upload(&there, BSM_A, codes, (size_t)ROWS * row_bytes);
    upload(&there, BSM_A_SCALES, scales, (size_t)ROWS * blocks);
    for (int i = 0; i < 2 && name == BSM_FORMAT_NVFP4; i++)
        upload(i ? &back : &there, BSM_GLOBAL_SCALE, &(float){1}, sizeof(float));
    run(&there);
    download(&there, BSM_D, values, sizeof values);
    for (int i = 0; i < ROWS * K; i++) {
        float *found = &values[i / K][i % K];
        const int code = code_at(i % K, format->element);
        const float expected = (float)(value_of_code(format->element, code) * value_of_code(format->scale, i / K));
        if (isnan(expected) ? !isnan(*found) : *found != expected || signbit(*found) != signbit(expected))
            give_up("%s: code %d under scale %d gave %g", bsm_format_names[name], code, i / K, *found);
        if (isfinite(value_of_code(format->element, code))) continue;
        *found = 0;
        codes[i] = 0;
    }

    upload(&back, BSM_A, values, sizeof values);
    run(&back);
    download(&back, BSM_D, codes_again, (size_t)ROWS * row_bytes);
    download(&back, BSM_D_SCALES, scales_again, (size_t)ROWS * blocks);
    for (int row = 0; row < ROWS; row++) {
        if (!survives_a_round_trip(format, row)) continue;
        assert_memory_equal(codes + row * row_bytes, codes_again + row * row_bytes, row_bytes);
        assert_memory_equal(scales + row * blocks, scales_again + row * blocks, blocks);
    }
    bsm_workload_destroy(&there);
    bsm_workload_destroy(&back);
}

TEST(every_code_under_every_scale_goes_there_and_back) {
    for (bsm_format format = BSM_FORMAT_MXFP8; format <= BSM_FORMAT_NVFP4; format++) expect_every_code(format);
}

// ---- Single blocks

// Quantizes one row that starts with these eight values and goes on with zeros.
static void expect_block(const char *dtype, const char *options, const float start[8], const char *codes,
                         uint32_t scale) {
    bsm_workload workload = plain_workload(problem_of("quantize %s 1x0x32 input=fp32 %s", dtype, options));
    float row[32] = {0};
    memcpy(row, start, 8 * sizeof *start);
    upload(&workload, BSM_A, row, sizeof row);
    run(&workload);
    uint8_t found[8];
    uint32_t found_scale = 0;
    const bsm_format_info *format = bsm_format_of(workload.problem.a);
    download(&workload, BSM_D, found, sizeof found);
    download(&workload, BSM_D_SCALES, &found_scale, (size_t)bsm_bytes_of(format->scale, 1));
    assert_memory_equal(found, codes, bsm_bytes_of(format->element, 8));
    assert_int_equal(found_scale, scale);
    bsm_workload_destroy(&workload);
}

TEST(ties_go_to_the_even_code) {
    expect_block("mxfp4", "", (float[]){.25f, .75f, 1.25f, 1.75f, 2.5f, 3.5f, -5, 7}, "\x20\x42\x64\x7E", 127);
    expect_block("fp8-row", "", (float[]){448, 17, 19, -432, 0x1p-10f, 0x3p-10f, -0.0f, 0},
                 "\x7E\x58\x5A\xFE\0\x02\x80\0", 0x3F800000);
}

TEST(a_zero_block_gives_zeros) {
    static const float zeros[8];
    static const char none[8];
    expect_block("fp8-row", "", zeros, none, 0x00800000);
    expect_block("fp8-tensor", "", zeros, none, 0x00800000);
    expect_block("mxfp4", "", zeros, none, 0);
    expect_block("nvfp4", "", zeros, none, 0x08);
}

TEST(nan_and_infinity_do_what_the_docs_say) {
    expect_block("fp8-row", "", (float[8]){NAN, 448, -1}, "\x7F\x7E\xB8\0\0\0\0\0", 0x3F800000);
    expect_block("fp8-row", "", (float[8]){INFINITY, 448, -1}, "\x7F\0\x80\0\0\0\0\0", 0x7F800000);
    expect_block("mxfp4", "", (float[8]){1, -NAN, -1}, "\0\0\0\0", 255);
    expect_block("mxfp4", "", (float[8]){1, -INFINITY}, "\xF0\0\0\0", 253);
    expect_block("nvfp4", "", (float[8]){1, NAN}, "\0\0\0\0", 0x7F);
}

// ---- Conventions

TEST(a_global_scale_means_the_same_in_both_conventions) {
    void *outputs[2];
    size_t bytes = 0;
    for (int inverse = 0; inverse < 2; inverse++) {
        bsm_workload workload =
            plain_workload(problem_of("dequantize nvfp4 %dx0x%d out=fp32 inverse_global=%d", ROWS, K, inverse));
        upload(&workload, BSM_GLOBAL_SCALE, &(float){inverse ? 3584 : 1.0f / 3584}, sizeof(float));
        run(&workload);
        outputs[inverse] = read_output(&workload, &bytes);
        bsm_workload_destroy(&workload);
    }
    assert_memory_equal(outputs[0], outputs[1], bytes);
    free(outputs[0]);
    free(outputs[1]);
}

// ---- Into a GEMM

// Quantizes straight into the GEMM's A, and multiplies.
static void feed(const bsm_workload *source, const bsm_workload *gemm) {
    bsm_operands operands = bsm_workload_operands(source, 0);
    const bsm_operands product = bsm_workload_operands(gemm, 0);
    operands.d = product.a;
    operands.d_scales = product.a_scales;
    expect_ok(bsm_workload_poison(gemm));
    run_on(&source->problem, &operands);
    run_on(&gemm->problem, &product);
}

static void expect_nan_rows_kept_apart(const char *dtype, const char *layout) {
    enum { M = 16, VALID = 13, N = 64, DEPTH = 320 };
    bsm_workload source = plain_workload(problem_of("quantize %s %dx0x%d d_scales=%s", dtype, M, DEPTH, layout));
    bsm_workload gemm = plain_workload(problem_of("scaled_mm %s %dx%dx%d a_scales=%s", dtype, M, N, DEPTH, layout));
    const CUdeviceptr last_rows = (CUdeviceptr)source.parts[BSM_A].array.data + sizeof(uint16_t[VALID][DEPTH]);
    uint16_t outputs[2][M][N];
    for (int nan = 0; nan < 2; nan++) {
        expect_ok(BSM_CU(MemsetD8Async, last_rows, nan ? 0xFF : 0, sizeof(uint16_t[M - VALID][DEPTH]), rig.stream));
        feed(&source, &gemm);
        if (!nan) expect_verified(&gemm);
        download(&gemm, BSM_D, outputs[nan], sizeof outputs[nan]);
    }
    assert_memory_equal(outputs[0], outputs[1], sizeof(uint16_t[VALID][N]));
    assert_true((outputs[1][VALID][0] & 0x7FFF) > 0x7F80);
    bsm_workload_destroy(&source);
    bsm_workload_destroy(&gemm);
}

TEST(nan_rows_reach_no_others_through_a_gemm) {
    expect_nan_rows_kept_apart("fp8-tensor", "row");
    expect_nan_rows_kept_apart("nvfp4", "128x4");
    if (is_emulated()) return;
    expect_nan_rows_kept_apart("fp8-row", "row");
    expect_nan_rows_kept_apart("fp8-1x128", "column");
    expect_nan_rows_kept_apart("mxfp8", "128x4");
    expect_nan_rows_kept_apart("nvfp4", "8x4");
}

TEST(offsets_pass_2_to_the_31) {
    skip_if_emulated("two billion elements");
    bsm_workload source = plain_workload(problem_of("quantize fp8-1x128 524416x0x4096 d_scales=column"));
    const bsm_kernel kernel = usual_kernel(&source.problem);
    expect_right(&source, &kernel);
    const bsm_problem product = problem_of("scaled_mm fp8-block 524416x128x4096 a_scales=column");
    bsm_workload gemm = workload_of(&product, (bsm_workload_options){.first_checked_row = 524416 - 256});
    feed(&source, &gemm);
    expect_verified(&gemm);
    bsm_workload_destroy(&source);
    bsm_workload_destroy(&gemm);
}

// ---- The API

TEST(one_prepared_quantizer_serves_every_m_and_names_bad_operands) {
    const bsm_problem problem = {sizeof problem, .op = BSM_OP_QUANTIZE,    .a = BSM_FORMAT_NVFP4,
                                 .k = 96,        .d_layout = BSM_SHUFFLED, .d_scales = BSM_TILED_128X4};
    const bsm_line path = scratch_file();
    bsm_problem tuned = problem;
    tuned.m = 32;
    expect_ok(bsm_problem_finish(&tuned));
    store_winner(path.text, &tuned, "sm90_quantize tile=32x128");
    bsm_cache *cache = NULL;
    bsm_gemm *quantizer = NULL;
    expect_ok(bsm_open(path.text, NULL, &cache));
    expect_ok(bsm_prepare(cache, &problem,
                          &(bsm_prepare_options){sizeof(bsm_prepare_options), .max_m = 160, .no_compile = 1},
                          &quantizer));
    expect_ok(bsm_launch(quantizer, &(bsm_operands){.size = sizeof(bsm_operands)}, rig.stream));

    tuned.m = 160;
    bsm_workload workload = plain_workload(tuned);
    bsm_operands good = bsm_workload_operands(&workload, 0), bad;
    good.workspace_bytes = bsm_workspace_bytes(quantizer);
    expect_ok(bsm_launch(quantizer, &good, rig.stream));
    expect_verified(&workload);
#define EXPECT_REFUSED(change, cause)                                                                                  \
    bad = good, bad.change;                                                                                            \
    expect_error(bsm_launch(quantizer, &bad, rig.stream), BSM_ERROR_ARGUMENT, cause)
    EXPECT_REFUSED(m = 33, "multiples of 32");
    EXPECT_REFUSED(a.stride = 100, "unaligned_ab");
    EXPECT_REFUSED(d.stride = 64, "d.stride is 64");
    EXPECT_REFUSED(d_scales.data = NULL, "d_scales.data is NULL");
    EXPECT_REFUSED(global_scale.data = NULL, "global_scale.data is NULL");
    EXPECT_REFUSED(workspace_bytes = 16, "workspace");
    bsm_workload_destroy(&workload);
    bsm_release(quantizer);
    bsm_close(cache);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_code_under_every_scale_goes_there_and_back),
        cmocka_unit_test(ties_go_to_the_even_code),
        cmocka_unit_test(a_zero_block_gives_zeros),
        cmocka_unit_test(nan_and_infinity_do_what_the_docs_say),
        cmocka_unit_test(a_global_scale_means_the_same_in_both_conventions),
        cmocka_unit_test(one_prepared_quantizer_serves_every_m_and_names_bad_operands),
        cmocka_unit_test(offsets_pass_2_to_the_31),
        cmocka_unit_test(nan_rows_reach_no_others_through_a_gemm),
    };
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, open_rig, close_rig);
}
