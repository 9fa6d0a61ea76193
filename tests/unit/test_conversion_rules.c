// The conversions' problems and configs: their canonical text, their refusals and their levels.
#include "../expect.h"

TEST(defaults_are_spelled_out_and_synonyms_share_a_key) {
    static const char *const cases[][2] = {
        {"quantize fp8-tensor 8x0x64", "quantize fp8-tensor 8x0x64 input=bf16 rounding=reciprocal"},
        {"quantize fp8-row 8x0x64 d_scales=column batch_invariant=1",
         "quantize fp8-row 8x0x64 input=bf16 rounding=reciprocal"},
        {"quantize fp8-block 8x0x64 rounding=flashinfer",
         "quantize fp8-block 8x0x64 input=bf16 rounding=flashinfer pow2_scales=1"},
        {"quantize mxfp4 8x0x64 d_scales=128x4 input=fp16",
         "quantize mxfp4 8x0x64 input=fp16 d_scales=128x4 rounding=floor"},
        {"dequantize nvfp4 8x0x16 a_layout=shuffled", "dequantize nvfp4 8x0x16 out=bf16 a_layout=shuffled"},
        {"convert_scales mxfp8 8x0x64 d_scales=8x4", "convert_scales mxfp8 8x0x64 d_scales=8x4"},
    };
    for (int i = 0; i < 2 * BSM_COUNT(cases); i++) {
        const bsm_problem problem = problem_of("%s", cases[i / 2][i % 2]);
        assert_string_equal(bsm_problem_text(&problem).text, cases[i / 2][1]);
    }
}

TEST(a_wrong_problem_is_refused_by_name) {
    static const char *const cases[][2] = {
        {"quantize bf16 8x0x64", "one format with scales"},
        {"quantize bf16:nvfp4 8x0x64", "one format with scales"},
        {"quantize nvfp4 8x64x64", "Mx0xK"},
        {"quantize mxfp8 8x0x48", "multiple of the block"},
        {"quantize fp8-row 1073741824x0x1024", "2^38"},
        {"quantize fp8-row 8x0x64 groups=2", "no groups"},
        {"quantize fp8-row 8x0x64 out=fp16", "no out"},
        {"quantize fp8-row 8x0x64 static_scale=1", "static_scale is for"},
        {"quantize fp8-row 8x0x64 rounding=ceil", "are reciprocal, divide, vllm, inductor"},
        {"quantize fp8-tensor 8x0x64 batch_invariant=1", "several rows"},
        {"quantize fp8-1x128 8x0x64 d_scales=128x4", "by row or by column"},
        {"quantize fp8-1x128 8x0x64 d_layout=shuffled", "only microscaled rows"},
        {"quantize mxfp4 8x0x64 d_scales=column", "128x4 or 8x4"},
        {"quantize mxfp4 8x0x64 a_scales=128x4", "d_scales say"},
        {"quantize mxfp4 8x0x64 pow2_scales=1", "pow2_scales is for"},
        {"quantize mxfp4 8x0x64 inverse_global=1", "in nvfp4"},
        {"quantize fp8-row 8x0x64 residual=1", "needs a norm"},
        {"quantize fp8-row 8x0x64 gate=halves", "needs an activation"},
        {"quantize fp8-row 8x0x64 activation=silu", "without a gate"},
        {"quantize fp8-row 8x0x64 norm=rms gate=halves activation=silu", "give only one of"},
        {"quantize fp8-tensor 8x0x64 norm=rms", "several rows"},
        {"quantize fp8-row 8x0x64 norm=rms input=fp32", "bf16 or fp16"},
        {"quantize fp8-row 8x0x60 norm=gemma", "multiple of 8"},
        {"quantize fp8-row 8x0x16392 norm=rms", "at most 16384"},
        {"dequantize fp8-row 8x0x64 norm=rms", "only quantize takes a norm"},
        {"mm bf16 8x64x64 norm=rms", "are for conversions"},
        {"dequantize mxfp4 8x0x64 rounding=even", "only quantize"},
        {"dequantize mxfp4 8x0x64 d_scales=8x4", "a_scales say"},
        {"convert_scales fp8-row 8x0x64", "only block scales"},
        {"scaled_mm mxfp4 8x64x64 rounding=even", "only with a d_format"},
        {"scaled_mm mxfp4 32x64x64 a_layout=shuffled", "only a microscaled B"},
    };
    bsm_problem problem;
    for (int i = 0; i < BSM_COUNT(cases); i++)
        expect_error(bsm_problem_parse(cases[i][0], &problem), BSM_ERROR_ARGUMENT, cases[i][1]);
}

TEST(a_wrong_config_is_refused_with_its_reason) {
    static const char *const cases[][3] = {
        {"quantize nvfp4", "sm90_quantize", "needs a tile"},
        {"quantize nvfp4", "sm90_quantize tile=24x256", "powers of two"},
        {"quantize nvfp4", "sm90_quantize tile=2x256", "too small"},
        {"quantize nvfp4", "sm90_quantize tile=256x256", "has room for 128"},
        {"quantize nvfp4", "sm90_quantize tile=32x256 run=32", "longer than a block"},
        {"quantize mxfp4", "sm90_quantize tile=1x8192", "too few"},
        {"quantize fp8-1x128", "sm90_quantize tile=128x64", "narrower"},
        {"quantize fp8-block", "sm90_quantize tile=64x128", "128x128"},
        {"quantize nvfp4", "sm90_cooperative tile=128x128", "does not compute quantize"},
        {"dequantize nvfp4", "sm90_quantize tile=32x256", "does not compute dequantize"},
    };
    const bsm_device device = h100();
    for (int i = 0; i < BSM_COUNT(cases); i++) {
        const bsm_problem problem = problem_of("%s 512x0x512", cases[i][0]);
        bsm_kernel kernel;
        expect_error(try_resolve(&problem, &device, cases[i][1], &kernel), BSM_ERROR_UNSUPPORTED, cases[i][2]);
    }
}

TEST(every_conversion_has_a_choice) {
    static const char *const ops[] = {"quantize", "dequantize", "convert_scales"};
    static const char *const shapes[] = {"0x0x32", "1x0x1", "1x0x32", "7x0x4097", "1073741824x0x32", "1x0x1073741824"};
    static const char *const options[] = {"", "input=fp32 unaligned_ab=1", "out=fp32 unaligned_d=1",
                                          "d_scales=128x4 sm_limit=1"};
    const bsm_device device = h100();
    int count = 0;
    for (int i = 0; i < 3 * BSM_COUNT(shapes) * BSM_COUNT(options); i++) {
        for (bsm_format format = BSM_FORMAT_FP8_BLOCK; format <= BSM_FORMAT_NVFP4; format++) {
            bsm_line text = {0};
            bsm_line_add(&text, "%s %s %s %s", ops[i % 3], bsm_format_names[format], shapes[i / 3 % BSM_COUNT(shapes)],
                         options[i / 3 / BSM_COUNT(shapes)]);
            bsm_problem problem;
            bsm_kernel kernel;
            if (bsm_problem_parse(text.text, &problem) != BSM_OK) continue;
            expect_ok(bsm_model_choice(&problem, &device, &kernel));
            assert_true(kernel.estimate_us > 0 &&
                        bsm_workspace_of(&kernel, problem.m) <= bsm_workspace_limit(&problem));
            count++;
        }
    }
    assert_true(count > 200);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_spelled_out_and_synonyms_share_a_key),
        cmocka_unit_test(a_wrong_problem_is_refused_by_name),
        cmocka_unit_test(a_wrong_config_is_refused_with_its_reason),
        cmocka_unit_test(every_conversion_has_a_choice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
