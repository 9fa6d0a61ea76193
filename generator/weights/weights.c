#include "weights/weights.h"

#include "base/numbers.h"
#include "problem/packing.h"
#include "search/isa.h"
#include "search/prelude.h"

enum { THREADS, ELEMENTS_OF_A_THREAD = 32, BLOCKS_MAX = 1 << 20 };

static const bsm_param threads = {"threads", "of a block", THREADS, 1, 64, 512, NULL};
static const bsm_param *const params[] = {&threads, NULL};

static void enumerate(bsm_enumeration *e) {
    const bsm_config config = bsm_config_of(e->family);
    bsm_kernel kernel;
    bsm_offer(e, &config, (bsm_level){0}, &kernel);
}

static bsm_status resolve(bsm_kernel *kernel, const bsm_device *device) {
    (void)device;
    const bool repacks = bsm_is_repacking(&kernel->problem);
    if (!repacks && !bsm_is_int4(kernel->problem.b)) return BSM_REFUSE("%s is for INT4", kernel->config.family->name);
    kernel->threads = bsm_settle(kernel, THREADS, 256);
    if (kernel->threads % 32) return BSM_REFUSE("threads must be a multiple of 32");
    kernel->template_name = repacks ? "weights/pack.cu" : "weights/int4.cu";
    kernel->registers = BSM_MIN(255, 65536 / kernel->threads / 8 * 8);
    kernel->prefers_l1 = true;
    return BSM_OK;
}

static double estimate_us(const bsm_kernel *kernel, const bsm_device *device) {
    return 3 + 2 * bsm_problem_bytes(&kernel->problem) / device->memory_bytes_per_us;
}

static void write_prelude(const bsm_kernel *kernel, bsm_buffer *source) {
    const bsm_problem *problem = &kernel->problem;
    bsm_write_include(source, "types.cuh");
    bsm_write_isa(BSM_ISA_SM89, source); // none of them converts FP8
    bsm_write_int(source, "THREADS", kernel->threads);
    bsm_write_weight_format(problem, source);
    if (!bsm_is_repacking(problem)) return;
    bsm_write_named(source, "Type FRAGMENT_TYPE",
                    bsm_type_name(bsm_format_of(problem->a)->scaled ? BSM_E4M3 : BSM_BF16));
    bsm_write_named(source, "Layout SCALE_LAYOUT", bsm_layout_name(problem->a_scales));
    bsm_write_bool(source, "IS_SHUFFLED", problem->a_layout == BSM_SHUFFLED);
}

static void plan(const bsm_kernel *kernel, const bsm_checked_operands *operands, int resident_blocks, bsm_plan *plan) {
    (void)resident_blocks;
    const bsm_problem *problem = &kernel->problem;
    const bool reads_codes = problem->op == BSM_OP_PACK || problem->op == BSM_OP_DEQUANTIZE;
    const int64_t rows = operands->given->m;
    bsm_launch_plan *launch = &plan->main;
    launch->args.weights = (bsm_weights_args){.codes = operands->views[reads_codes ? BSM_A : BSM_D],
                                              .scales = operands->views[reads_codes ? BSM_A_SCALES : BSM_D_SCALES],
                                              .zero_points = operands->views[BSM_ZERO_POINTS],
                                              .other = operands->views[reads_codes ? BSM_D : BSM_A],
                                              .rows = (unsigned)rows,
                                              .k = (unsigned)problem->k};
    const int64_t wanted = bsm_ceil_div(rows * problem->k, (int64_t)ELEMENTS_OF_A_THREAD * kernel->threads);
    launch->blocks = (unsigned)BSM_MIN(wanted, problem->sm_limit ? problem->sm_limit : BLOCKS_MAX);
    launch->map_count = 0;
    launch->dependent = false;
}

#define FAMILY(family, function, op, text)                                                                             \
    const bsm_family bsm_##family = {.name = #family,                                                                  \
                                     .summary = (text),                                                                \
                                     .function_name = (function),                                                      \
                                     .conversion = (op),                                                               \
                                     .params = params,                                                                 \
                                     .enumerate = enumerate,                                                           \
                                     .resolve = resolve,                                                               \
                                     .estimate_us = estimate_us,                                                       \
                                     .write_prelude = write_prelude,                                                   \
                                     .plan = plan}

FAMILY(pack, "pack_weights", BSM_OP_PACK, "puts weights in the order in which the MMAs take them");
FAMILY(unpack, "unpack_weights", BSM_OP_UNPACK, "puts packed weights back in rows");
FAMILY(int4_quantize, "quantize_int4", BSM_OP_QUANTIZE, "rounds weights to the nearest INT4 value");
FAMILY(int4_dequantize, "dequantize_int4", BSM_OP_DEQUANTIZE, "takes zero points off INT4 codes, and scales them");
