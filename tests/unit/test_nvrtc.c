// The real NVRTC on the real templates: level-0 candidates neither spill nor have their wgmmas serialised.
#include "../expect.h"

#include "compile_pool.h"
#include "compiler.h"
#include "compiler_process.h"
#include "harness/own_cubins.h"
#include "lookup.h"
#include "search/emit.h"

#include <pthread.h>
#include <signal.h>

enum { SAMPLES_MAX = 96 };

// The first level-0 candidate of each family, for problems of every kind and size.
TEST(level_0_compiles_cleanly_in_every_family) {
    static const char *const problems[] = {
        "scaled_mm fp8-block 1x2112x7168",
        "scaled_mm fp8-block 128x7168x2048",
        "scaled_mm fp8-block 512x7168x16384 out=fp32",
        "scaled_mm fp8-block 4096x32768x512",
        "scaled_mm fp8-1x128 4096x4096x4096 bias=vector",
        "scaled_mm fp8-row 4096x4096x4096 bias=vector",
        "scaled_mm fp8-tensor:fp8-tensor-e5m2 8192x8192x1024 fast_accum=1",
        "addmm bf16 4096x4096x4096 bias=matrix b_layout=column",
        "bmm fp16 1024x1024x1024 groups=8 a_layout=column",
        "mm bf16 2047x2047x2047 unaligned_ab=1 unaligned_d=1",
        "scaled_mm nvfp4 16x7168x4608 a_scales=128x4 b_scales=128x4",
        "scaled_mm bf16:mxfp4 256x7168x4608",
        "scaled_mm mxfp8 4096x4096x4096",
        "grouped_masked fp8-block 128x4096x7168 groups=64 capacity=256 load=ramp",
        "grouped_contiguous fp8-block 8192x7168x2048 groups=8",
        "grouped_offsets bf16 4096x4096x8192 groups=8 cut=k a_layout=column b_layout=column",
        "scaled_mm fp8-block 4096x8192x4096 activation=silu gate=halves d_format=fp8-1x128",
        "scaled_mm nvfp4 20x512x160 activation=gelu gate=interleaved d_format=nvfp4",
        "grouped_offsets bf16:mxfp4 64x5760x2880 groups=32 b_layout=packed activation=silu gate=interleaved clamp=1",
        "quantize fp8-1x128 8x0x2048 groups=128 top_k=8",
        "route bf16 8x0x256 top_k=8",
        "combine bf16 8x0x2048 top_k=8",
        "quantize fp8-tensor 4096x0x4096 input=fp16",
        "quantize fp8-row 4096x0x100001 input=fp32 rounding=vllm unaligned_ab=1",
        "quantize fp8-block 4096x0x4096",
        "quantize nvfp4 4096x0x4096 d_scales=128x4",
        "dequantize mxfp4 4096x0x4096",
        "convert_scales nvfp4 4096x0x4096 d_scales=128x4",
    };
    const bsm_device device = h100();
    bsm_compile_pool *pool = NULL;
    expect_ok(bsm_pool_open(NULL, 0, &pool));
    bsm_build *builds[SAMPLES_MAX];
    bsm_line names[SAMPLES_MAX] = {0};
    int count = 0;
    for (int f = 0; f < bsm_family_count; f++) {
        const int before = count;
        if (!bsm_families[f]->arch) continue; // Hopper's levels hold none of the portable ones
        for (int p = 0; p < BSM_COUNT(problems); p++) {
            const bsm_problem problem = problem_of("%s", problems[p]);
            bsm_space space = space_of(&problem, &device, "0");
            const bsm_kernel *kernel = space.kernels, *end = space.kernels + space.count;
            while (kernel < end && kernel->config.family != bsm_families[f]) kernel++;
            if (kernel < end) {
                bsm_cubin_key key;
                expect_ok(bsm_kernel_key(kernel, &key));
                bsm_line_add(&names[count], "%s with %s", problems[p], bsm_config_text(&kernel->config).text);
                expect_ok(bsm_pool_order(pool, kernel, key, &builds[count++]));
            }
            bsm_space_free(&space);
        }
        if (count == before) give_up("no problem here has %s at level 0", bsm_families[f]->name);
    }
    for (int i = 0; i < count; i++) {
        const bsm_cubin *cubin = NULL;
        if (bsm_pool_wait(pool, builds[i], &cubin) != BSM_OK) give_up("%s: %s", names[i].text, bsm_last_error());
        assert_memory_equal(cubin->image, "\177ELF", 4);
    }
    bsm_pool_close(pool);
}

// Between them these have each target, each of the portable families and each of their instructions.
TEST(level_0_compiles_cleanly_beyond_hopper) {
    static const struct {
        const char *arch, *problem, *family;
    } samples[] = {
        {"sm_80", "mm bf16 4096x4096x4096 b_layout=column", "portable"},
        {"sm_80", "scaled_mm fp8-block 1x7168x16384", "portable"},
        {"sm_80", "grouped_masked bf16:nvfp4 16x4096x7168 groups=64 capacity=64", "portable"},
        {"sm_80", "quantize nvfp4 4096x0x4096 d_scales=128x4", "portable_quantize"},
        {"sm_86", "dequantize mxfp8 4096x0x4096", "portable_dequantize"},
        {"sm_89", "scaled_mm fp8-row:fp8-row-e5m2 4096x4096x4096", "portable"},
        {"sm_89", "convert_scales nvfp4 4096x0x4096 d_scales=128x4", "portable_convert_scales"},
        {"sm_100a", "scaled_mm bf16:mxfp4 16x4096x4096", "portable"},
        {"sm_100a", "scaled_mm fp8-block 4096x4096x4096 pow2_scales=1", "sm100_block_scaled"},
        {"sm_100a", "grouped_offsets mxfp4 4096x4096x4096 groups=8", "sm100_block_scaled"},
        {"sm_100a", "scaled_mm nvfp4 4096x4096x4096", "sm100_block_scaled"},
        {"sm_120a", "scaled_mm mxfp8 16x4096x4096", "sm120_block_scaled"},
        {"sm_120a", "scaled_mm mxfp4 16x4096x4096", "sm120_block_scaled"},
        {"sm_120a", "scaled_mm nvfp4 4096x4096x4096 a_scales=128x4 b_scales=128x4", "sm120_block_scaled"},
        {"sm_103a", "scaled_mm nvfp4 4096x4096x4096", "sm100_block_scaled"},
        {"sm_110a", "scaled_mm mxfp8 4096x4096x4096", "sm100_block_scaled"},
        {"sm_121a", "scaled_mm nvfp4 16x4096x4096", "sm120_block_scaled"},
    };
    bsm_compile_pool *pool = NULL;
    expect_ok(bsm_pool_open(NULL, 0, &pool));
    bsm_build *builds[BSM_COUNT(samples)];
    for (int i = 0; i < BSM_COUNT(samples); i++) {
        const bsm_problem problem = problem_of("%s", samples[i].problem);
        bsm_device device;
        bsm_cubin_key key;
        expect_ok(bsm_device_of_arch(samples[i].arch, &device));
        bsm_space space = space_of(&problem, &device, "0");
        assert_string_equal(space.kernels->config.family->name, samples[i].family);
        expect_ok(bsm_kernel_key(space.kernels, &key));
        expect_ok(bsm_pool_order(pool, space.kernels, key, &builds[i]));
        bsm_space_free(&space);
    }
    for (int i = 0; i < BSM_COUNT(samples); i++) {
        const bsm_cubin *cubin = NULL;
        if (bsm_pool_wait(pool, builds[i], &cubin) != BSM_OK)
            give_up("%s on %s: %s", samples[i].problem, samples[i].arch, bsm_last_error());
        assert_memory_equal(cubin->image, "\177ELF", 4);
    }
    bsm_pool_close(pool);
}

// The thread and this test meet the kernels in different orders, so each compiles some.
TEST(the_harness_compiles_cleanly) {
    static const char marker[] = "\nKERNEL ";
    char *source = NULL;
    int count = 0;
    bsm_own_cubins *cubins = NULL;
    expect_ok(bsm_emit_template("harness/kernel.cu", &source));
    expect_ok(bsm_own_cubins_open("sm_90a", &cubins));
    bsm_own_cubins_compile_ahead(cubins);
    for (const char *at = source; (at = strstr(at, marker)); count++) {
        at += strlen(marker);
        bsm_line name = {0};
        bsm_line_add(&name, "%.*s", (int)strcspn(at, "("), at);
        const int kernel = bsm_own_kernel_named(name.text);
        if (kernel < 0) give_up("own_cubins.c does not list %s", name.text);
        const bsm_cubin *cubin = NULL;
        expect_ok(bsm_own_cubin(cubins, kernel, &cubin));
        assert_memory_equal(cubin->image, "\177ELF", 4);
    }
    assert_int_equal(count, BSM_OWN_KERNEL_COUNT);
    bsm_own_cubins_close(cubins);
    free(source);
}

// NVRTC needs over 512 KB of stack for this source.
static void *compile_deep_expression(void *status) {
    enum { DEPTH = 200 };
    bsm_buffer source = {0};
    bsm_buffer_add(&source, "__global__ void deep(int *p) { *p = ");
    for (int i = 0; i < DEPTH; i++) bsm_buffer_add(&source, "(");
    for (int i = 0; i < DEPTH; i++) bsm_buffer_add(&source, "%s + 1)", i ? "" : "*p");
    bsm_buffer_add(&source, "; }");
    bsm_cubin cubin;
    *(bsm_status *)status = bsm_compile(source.text, "sm_90a", &cubin);
    free(cubin.image);
    free(source.text);
    return NULL;
}

TEST(a_thread_with_a_small_stack_can_compile) {
    bsm_status status = BSM_ERROR_COMPILE;
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    assert_int_equal(pthread_attr_setstacksize(&small, 256 << 10), 0);
    assert_int_equal(pthread_create(&thread, &small, compile_deep_expression, &status), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&small);
    assert_int_equal(status, BSM_OK);
}

static void expect_turned_down(const char *honest, const char *planted, const char *cause) {
    const bsm_problem problem = problem_of("scaled_mm fp8-block 128x128x128");
    const bsm_device device = h100();
    const bsm_kernel kernel = kernel_of(&problem, &device, "sm90_cooperative tile=128x256");
    char *source = NULL;
    expect_ok(bsm_emit(&kernel, &source));
    char *changed = with_replacement(source, honest, planted);
    bsm_cubin cubin;
    expect_error(bsm_compile(changed, device.arch, &cubin), BSM_ERROR_COMPILE, cause);
    free(changed);
    free(source);
}

TEST(an_sm_holds_five_blocks_that_stream_packed_experts) {
    static const char *const weights[] = {"int4-g128", "mxfp4", "nvfp4"};
    const bsm_device device = h100();
    for (int i = 0; i < BSM_COUNT(weights); i++) {
        const bsm_problem problem = problem_of(
            "grouped_offsets bf16:%s 512x512x7168 groups=384 b_layout=packed activation=silu gate=halves", weights[i]);
        const bsm_kernel kernel = kernel_of(&problem, &device, "streaming tile=8x128 warps=4 split=2");
        assert_int_equal(kernel.blocks_per_sm, 5);
        bsm_cubin cubin;
        expect_ok(bsm_compile_kernel(&kernel, &cubin));
        free(cubin.image);
    }
}

TEST(the_widest_split_tiles_that_are_offered_a_quantized_gate_do_not_spill) {
    const bsm_problem problem =
        problem_of("scaled_mm fp8-block 16x7168x8192 activation=silu gate=halves d_format=fp8-1x128");
    const bsm_device device = h100();
    bsm_space space = space_of(&problem, &device, "2222");
    int compiled = 0;
    for (const bsm_kernel *kernel = space.kernels; kernel < space.kernels + space.count; kernel++) {
        if (kernel->sm90.tile[1] < 256 || kernel->sm90.split < 4) continue;
        bsm_cubin cubin;
        expect_ok(bsm_compile_kernel(kernel, &cubin));
        free(cubin.image);
        compiled++;
    }
    assert_true(compiled > 0);
    bsm_space_free(&space);
}

TEST(a_spill_is_turned_down) { expect_turned_down("MATH_REGISTERS = 232", "MATH_REGISTERS = 200", "spill"); }

TEST(serialised_wgmma_is_turned_down) {
    expect_turned_down("Accumulator sum = {};", "Accumulator sum = {}; if (args.steps < 0) printf(\"\\n\");",
                       "serialized");
}

static bsm_kernel small_kernel(void) {
    const bsm_device device = h100();
    const bsm_problem problem = problem_of("mm bf16 64x64x64");
    return kernel_of(&problem, &device, "sm90_cooperative tile=64x16");
}

TEST(a_compiling_process_gives_the_same_cubin_even_after_it_was_killed) {
    const bsm_kernel kernel = small_kernel();
    bsm_compiler_process compiler = {0};
    bsm_cubin here, apart;
    expect_ok(bsm_compile_kernel(&kernel, &here));
    for (int i = 0; i < 2; i++) {
        if (i > 0) assert_int_equal(kill(compiler.process.pid, SIGKILL), 0);
        expect_ok(bsm_compile_apart(&compiler, &kernel, &apart));
        assert_string_equal(apart.key.text, here.key.text);
        assert_string_equal(apart.compiler, here.compiler);
        assert_int_equal(apart.bytes, here.bytes);
        assert_memory_equal(apart.image, here.image, here.bytes);
        assert_true(compiler.peak_bytes > 1 << 20);
        free(apart.image);
    }
    free(here.image);
    bsm_helper_stop(&compiler.process);
}

// A new helper inherits the variable.
static bsm_status compile_apart_with(const char *variable, const char *value) {
    const bsm_kernel kernel = small_kernel();
    bsm_compiler_process compiler = {0};
    bsm_cubin cubin;
    setenv(variable, value, 1);
    const bsm_status status = bsm_compile_apart(&compiler, &kernel, &cubin);
    unsetenv(variable);
    bsm_helper_stop(&compiler.process);
    return status;
}

TEST(a_compiling_process_that_fails_or_keeps_dying_names_the_cause_and_blames_no_kernel) {
    expect_error(compile_apart_with("DIES_AT_START", "1"), BSM_ERROR_MEMORY, "the second died: Killed");
    expect_error(compile_apart_with("BLOCKSMITH_NVRTC", "no-such.so"), BSM_ERROR_NO_COMPILER, "no-such.so");
}

int main(int argc, char **argv) {
    if (getenv("DIES_AT_START")) raise(SIGKILL);
    bsm_serve_if_helper(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(level_0_compiles_cleanly_in_every_family),
        cmocka_unit_test(level_0_compiles_cleanly_beyond_hopper),
        cmocka_unit_test(the_harness_compiles_cleanly),
        cmocka_unit_test(a_thread_with_a_small_stack_can_compile),
        cmocka_unit_test(an_sm_holds_five_blocks_that_stream_packed_experts),
        cmocka_unit_test(the_widest_split_tiles_that_are_offered_a_quantized_gate_do_not_spill),
        cmocka_unit_test(a_spill_is_turned_down),
        cmocka_unit_test(serialised_wgmma_is_turned_down),
        cmocka_unit_test(a_compiling_process_gives_the_same_cubin_even_after_it_was_killed),
        cmocka_unit_test(a_compiling_process_that_fails_or_keeps_dying_names_the_cause_and_blames_no_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
