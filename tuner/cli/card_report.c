// `check` with no problem: a sample of every op, format and family on one card, as a report for its owner to send.
#include "command.h"

#include "base/numbers.h"
#include "compiler.h"
#include "driver.h"
#include "lookup.h"

enum { SAMPLES_OF_A_FAMILY = 3 };

static const char *const PROBLEMS[] = {
    "mm bf16 333x544x1184",
    "addmm fp16 333x544x1184 bias=matrix b_layout=column",
    "bmm bf16 133x200x333 groups=3 a_layout=column unaligned_ab=1 unaligned_d=1",
    "scaled_mm fp8-block 5x544x1184",
    "scaled_mm fp8-block 133x288x400 out=fp32 pow2_scales=1",
    "scaled_mm fp8-1x128 333x544x1184 a_scales=column",
    "scaled_mm fp8-row-e5m2:fp8-tensor 333x544x1184 bias=vector",
    "scaled_mm mxfp8 133x288x416 out=fp32",
    "scaled_mm mxfp8-e5m2:mxfp8 5x288x416 a_scales=128x4 b_scales=128x4",
    "scaled_mm mxfp4 261x288x1184 out=fp32",
    "scaled_mm nvfp4 133x288x416 out=fp32 a_scales=8x4 b_scales=128x4 b_layout=shuffled",
    "scaled_mm bf16:nvfp4 5x544x1184",
    "scaled_mm fp16:mxfp4 333x544x1184",
    "scaled_mm bf16:int4-g32 5x544x1184 b_layout=packed zero_points=1",
    "scaled_mm fp8-row:mxfp4 133x288x416 b_layout=packed",
    "grouped_contiguous fp8-block 1024x288x416 groups=4",
    "grouped_masked nvfp4 9x96x416 groups=5 capacity=40 load=ramp",
    "grouped_offsets bf16 133x288x1184 groups=5 cut=k load=ramp",
    "quantize fp8-tensor-e5m2 333x0x1184",
    "quantize fp8-block 333x0x1184 input=fp32",
    "quantize mxfp4 333x0x1184 input=fp16",
    "quantize nvfp4 333x0x1184 d_scales=128x4",
    "dequantize mxfp8 333x0x1184",
    "convert_scales nvfp4 333x0x1184 d_scales=128x4",
    "pack bf16:nvfp4 333x0x1184",
    "unpack fp16:int4-row 333x0x1184",
};

static const char *const columns[] = {"subject", "family", "passed", "failed", "detail", NULL};

typedef struct {
    const bsm_request *request;
    bsm_tuner *tuner;
    bsm_table rows;
    char first_failure[BSM_MESSAGE_MAX]; // of the row in hand
    int passed, failed;
} report;

static void add_fact(report *r, const char *subject, const char *detail) {
    bsm_table_text(&r->rows, subject);
    bsm_table_blanks(&r->rows, 3);
    bsm_table_text(&r->rows, detail);
}

static void add_counts(report *r, const char *subject, const char *family, int passed, int failed, const char *detail) {
    bsm_table_text(&r->rows, subject);
    bsm_table_text(&r->rows, family);
    bsm_table_integer(&r->rows, passed);
    bsm_table_integer(&r->rows, failed);
    bsm_table_text(&r->rows, detail);
}

static bsm_status describe_machine(report *r) {
    const bsm_device *device = bsm_tuner_device(r->tuner);
    bsm_compiler_info compiler;
    const int driver = r->request->arch ? 0 : bsm_driver_version();
    BSM_TRY(bsm_compiler_load(&compiler));
    const bsm_line card = bsm_line_of("%s, %s, %d KiB of shared memory", *device->card ? device->card : "none",
                                      device->arch, device->shared_bytes >> 10);
    bsm_line software = bsm_line_of("blocksmith %s, NVRTC %d.%d", bsm_version(), compiler.major, compiler.minor);
    if (driver) bsm_line_add(&software, ", a driver for CUDA %d.%d", driver / 1000, driver % 1000 / 10);
    add_fact(r, "card", card.text);
    add_fact(r, "software", software.text);
    return BSM_OK;
}

static void note_failure(void *context, const char *config, const char *stage, const char *reason) {
    report *r = context;
    if (!*r->first_failure) snprintf(r->first_failure, sizeof r->first_failure, "%s: %s: %s", config, stage, reason);
}

// A config that is named meets those of the problems that take it.
static bsm_status find_candidates(const report *r, const bsm_problem *problem, bsm_space *space) {
    const bsm_candidates *given = &r->request->candidates;
    const bsm_device *device = bsm_tuner_device(r->tuner);
    if (given->configs.count == 0) return bsm_whole_level(problem, device, given->level, space);
    for (int i = 0; i < given->configs.count; i++) {
        bsm_config config;
        bsm_kernel kernel;
        BSM_TRY(bsm_config_parse(given->configs.items[i].text, &config));
        if (bsm_resolve(problem, device, &config, &kernel) == BSM_OK) BSM_TRY(bsm_space_add(space, &kernel));
    }
    bsm_space_rank(space);
    return BSM_OK;
}

// The family's best estimates, each with another tile unless they were named.
static bsm_status take_sample(const report *r, const bsm_space *space, const bsm_family *family, bsm_space *sample) {
    const bool takes_all = r->request->candidates.configs.count > 0;
    for (const bsm_kernel *kernel = space->kernels; kernel < space->kernels + space->count; kernel++) {
        bool is_new = sample->count < SAMPLES_OF_A_FAMILY;
        for (int i = 0; is_new && i < sample->count; i++) is_new = !bsm_are_alike(&sample->kernels[i], kernel);
        if (kernel->config.family == family && (is_new || takes_all)) BSM_TRY(bsm_space_add(sample, kernel));
    }
    return BSM_OK;
}

static bsm_status check_sample(report *r, const char *problem, const bsm_space *sample) {
    bsm_outcome outcome;
    *r->first_failure = '\0';
    BSM_TRY(bsm_tuner_run(r->tuner, &(bsm_assignment){sample, .effort = BSM_CHECK_ALL}, &outcome));
    add_counts(r, problem, sample->kernels->config.family->name, outcome.passed, outcome.failed, r->first_failure);
    r->passed += outcome.passed;
    r->failed += outcome.failed;
    return BSM_OK;
}

static bsm_status check_problem(report *r, const char *text) {
    bsm_problem problem;
    bsm_space space = {0};
    BSM_TRY(bsm_problem_parse(text, &problem));
    bsm_status status = find_candidates(r, &problem, &space);
    for (int i = 0; status == BSM_OK && space.count > 0 && i < bsm_family_count; i++) {
        bsm_space sample = {0};
        status = take_sample(r, &space, bsm_families[i], &sample);
        if (status == BSM_OK && sample.count > 0) status = check_sample(r, text, &sample);
        bsm_space_free(&sample);
    }
    bsm_space_free(&space);
    return status;
}

static bsm_status fill_report(report *r) {
    BSM_TRY(describe_machine(r));
    for (int i = 0; i < BSM_COUNT(PROBLEMS); i++) BSM_TRY(check_problem(r, PROBLEMS[i]));
    if (r->passed + r->failed == 0)
        return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "every problem refuses --config, the last because %s", bsm_last_error());
    add_counts(r, "total", "", r->passed, r->failed,
               r->request->arch ? "compilation only" : "results were compared with the reference");
    return BSM_OK;
}

int bsm_command_check_card(const bsm_request *request) {
    report r = {request, .rows = {.columns = columns}};
    const bsm_tuner_options options = {.arch = request->arch,
                                       .device = request->device,
                                       .jobs = request->jobs,
                                       .deadline_s = request->deadline_s,
                                       .failed = note_failure,
                                       .context = &r};
    bsm_status status = bsm_tuner_open(&options, &r.tuner);
    if (status == BSM_OK) status = fill_report(&r);
    const int exit_status = bsm_report(status);
    bsm_tuner_close(r.tuner);
    return bsm_finish_listing(request, &r.rows, BSM_MAX(exit_status, r.failed > 0));
}
