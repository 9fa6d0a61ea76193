// `doctor`: what this machine has, and the remedy for what it lacks.
#include "command.h"

#include "compiler.h"
#include "driver.h"
#include "lookup.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#define TRIAL_PROBLEM "scaled_mm fp8-block 128x128x128"

static const char *const columns[] = {"check", "status", "detail", NULL};

static __attribute__((format(printf, 4, 5))) void add_finding(bsm_table *findings, const char *check,
                                                              const char *status, const char *format, ...) {
    char detail[PATH_MAX + BSM_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    bsm_table_text(findings, check);
    bsm_table_text(findings, status);
    bsm_table_text(findings, detail);
}

static bsm_status trial_kernel(const bsm_device *device, bsm_kernel *kernel) {
    bsm_problem problem;
    BSM_TRY(bsm_problem_parse(TRIAL_PROBLEM, &problem));
    return bsm_model_choice(&problem, device, kernel);
}

static bool examine_gpu(bsm_table *findings, int ordinal) {
    const bsm_line check = bsm_line_of("gpu %d", ordinal);
    bsm_device device;
    bsm_kernel kernel;
    if (bsm_describe_gpu(ordinal, &device) != BSM_OK) {
        add_finding(findings, check.text, "unusable", "%s", bsm_last_error());
        return false;
    }
    if (trial_kernel(&device, &kernel) != BSM_OK) {
        add_finding(findings, check.text, "unusable", "%s is %s, which has no kernels; use a card of sm_80 or later",
                    device.card, device.arch);
        return false;
    }
    add_finding(findings, check.text, "ok", "%s, %s", device.card, device.arch);
    return true;
}

// Returns whether any GPU is usable.
static bool examine_driver(bsm_table *findings) {
    const int version = bsm_driver_version();
    int count = 0;
    if (bsm_driver_load() != BSM_OK || BSM_CU(DeviceGetCount, &count) != BSM_OK)
        add_finding(findings, "driver", "missing", "%s", bsm_last_error());
    else
        add_finding(findings, "driver", "ok", "CUDA %d.%d", version / 1000, version % 1000 / 10);

    if (count == 0)
        add_finding(findings, "gpu", "missing",
                    "nothing can be timed or launched here; 'tune --arch " BSM_DEFAULT_ARCH "' needs no GPU");
    bool usable = false;
    for (int ordinal = 0; ordinal < count; ordinal++) usable |= examine_gpu(findings, ordinal);
    return usable;
}

static bsm_status trial_compile(size_t *cubin_bytes) {
    bsm_device device;
    bsm_kernel kernel;
    bsm_cubin cubin;
    BSM_TRY(bsm_device_of_arch(BSM_DEFAULT_ARCH, &device));
    BSM_TRY(trial_kernel(&device, &kernel));
    BSM_TRY(bsm_compile_kernel(&kernel, &cubin));
    *cubin_bytes = cubin.bytes;
    free(cubin.image);
    return BSM_OK;
}

// Notes where this NVRTC does not suit the driver or a GPU. Returns whether it has a target for every GPU.
static bool examine_targets(bsm_table *findings, const bsm_compiler_info *info) {
    int count = 0;
    if (bsm_driver_load() != BSM_OK || BSM_CU(DeviceGetCount, &count) != BSM_OK) return true;
    if (info->major > bsm_driver_version() / 1000)
        add_finding(findings, "targets", "limited",
                    "this driver cannot load the cubins of NVRTC %d, which can serve only other machines; set "
                    "BLOCKSMITH_NVRTC to an NVRTC %d, or upgrade the driver",
                    info->major, bsm_driver_version() / 1000);
    bool serves_all = true;
    for (int ordinal = 0; ordinal < count; ordinal++) {
        bsm_device device;
        bsm_target target;
        if (bsm_describe_gpu(ordinal, &device) != BSM_OK) continue;
        const int needed = bsm_first_nvrtc_for(device.arch);
        if (bsm_target_for(device.arch, bsm_compiler_version(info), &target) != BSM_OK) {
            add_finding(findings, "targets", "failed", "gpu %d: %s", ordinal, bsm_last_error());
            serves_all = false;
        } else if (bsm_compiler_version(info) < needed) {
            add_finding(findings, "targets", "limited",
                        "gpu %d gets only the portable families, compiled for %s; those of %s need NVRTC %d.%d",
                        ordinal, target.name, device.arch, needed / 100, needed % 100);
        }
    }
    return serves_all;
}

// Returns whether kernels compile.
static bool examine_compiler(bsm_table *findings) {
    bsm_compiler_info info;
    if (bsm_compiler_load(&info) != BSM_OK) {
        add_finding(findings, "nvrtc", info.major ? "too old" : "missing", "%s", bsm_last_error());
        return false;
    }
    add_finding(findings, "nvrtc", "ok", "%d.%d, %s", info.major, info.minor, info.path);

    size_t bytes;
    if (trial_compile(&bytes) != BSM_OK) {
        add_finding(findings, "compile", "failed", "%s", bsm_last_error());
        return false;
    }
    add_finding(findings, "compile", "ok", "a trial kernel for " BSM_DEFAULT_ARCH " is %zu bytes", bytes);
    return examine_targets(findings, &info);
}

static bsm_status summarize(const char *path, bsm_store_summary *summary) {
    bsm_store *store;
    BSM_TRY(bsm_store_status(bsm_store_open(path, false, &store)));
    const bsm_status status = bsm_store_status(bsm_store_summarize(store, summary));
    bsm_store_close(store);
    return status;
}

static void examine_cache(bsm_table *findings, const bsm_request *request) {
    bsm_path path;
    bsm_store_summary summary;
    bsm_status status = bsm_cache_path(request, &path);
    if (status == BSM_OK && access(path.text, F_OK) != 0 && errno == ENOENT) {
        add_finding(findings, "cache", "empty", "%s does not exist yet; 'blocksmith tune' makes it", path.text);
        return;
    }
    if (status == BSM_OK) status = summarize(path.text, &summary);
    if (status != BSM_OK) {
        add_finding(findings, "cache", "unusable", "%s; name another file with --cache or BLOCKSMITH_CACHE",
                    bsm_last_error());
        return;
    }
    add_finding(findings, "cache", access(path.text, W_OK) == 0 ? "ok" : "read-only",
                "%s: winners %" PRId64 ", measurements %" PRId64 ", failures %" PRId64 ", cubins %" PRId64 ", %.1f MB",
                path.text, summary.winners, summary.measurements, summary.failures, summary.cubins,
                (double)summary.file_bytes / 1e6);
}

int bsm_command_doctor(const bsm_request *request) {
    bsm_table findings = {.columns = columns};
    const bool has_gpu = examine_driver(&findings);
    const bool compiles = examine_compiler(&findings);
    examine_cache(&findings, request);
    return bsm_finish_listing(request, &findings, !compiles || (request->require_gpu && !has_gpu));
}
