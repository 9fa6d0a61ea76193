#include "compiler.h"

#include "base/numbers.h"
#include "base/text.h"
#include "driver.h"
#include "search/emit.h"

#include <dlfcn.h>
#include <limits.h>
#include <nvrtc.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NVRTC_FUNCTIONS(X)                                                                                             \
    X(Version)                                                                                                         \
    X(GetErrorString)                                                                                                  \
    X(CreateProgram)                                                                                                   \
    X(CompileProgram)                                                                                                  \
    X(GetProgramLogSize)                                                                                               \
    X(GetProgramLog)                                                                                                   \
    X(GetCUBINSize)                                                                                                    \
    X(GetCUBIN)                                                                                                        \
    X(DestroyProgram)

// The one option that shapes the code, and so the only one in a cubin's key.
static const char LANGUAGE[] = "-std=c++17";

static struct {
#define DECLARE(name) __typeof__(nvrtc##name) *name; // NOLINT(bugprone-macro-parentheses): a declarator
    NVRTC_FUNCTIONS(DECLARE)
#undef DECLARE
    bsm_compiler_info info;
    bsm_status status;
    char message[BSM_MESSAGE_MAX];
} nvrtc;

static int version_of(void *library) {
    const __typeof__(nvrtc.Version) ask = (__typeof__(nvrtc.Version))dlsym(library, "nvrtcVersion");
    int major = 0, minor = 0;
    return ask && ask(&major, &minor) == NVRTC_SUCCESS ? 100 * major + minor : 0;
}

// Gives the first NVRTC that is recent enough. Failing that, it gives one that is too old, for the error to name.
static void *open_usual_places(void) {
    // A driver cannot load the cubins of a later major release. They are still of use to a cache for other machines.
    const bool driver_is_12 = bsm_driver_version() / 1000 == 12;
    const int majors[] = {driver_is_12 ? 12 : 13, driver_is_12 ? 13 : 12};
    const struct {
        const char *root, *folder;
    } places[] = {
        {"", ""}, {secure_getenv("CUDA_HOME"), "/lib64/"}, {"/usr/local/cuda", "/lib64/"}, {BSM_NVRTC_DIR, "/"}};
    void *too_old = NULL;
    for (const int *major = majors; major < majors + BSM_COUNT(majors); major++) {
        for (int i = 0; i < BSM_COUNT(places); i++) {
            if (i > 0 && !(places[i].root && *places[i].root)) continue;
            char path[PATH_MAX];
            snprintf(path, sizeof path, "%s%slibnvrtc.so.%d", places[i].root, places[i].folder, *major);
            void *library = dlopen(path, RTLD_NOW);
            if (library && version_of(library) >= BSM_OLDEST_NVRTC) return library;
            if (!too_old) too_old = library;
        }
    }
    return too_old;
}

// NVRTC looks for its builtins on the system's path only, which a wheel's folder is not on. If they are missing
// altogether, the first compile names them.
static void preload_builtins(const bsm_compiler_info *info) {
    const char *slash = strrchr(info->path, '/');
    if (!slash) return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - info->path), info->path, info->major,
             info->minor);
    (void)dlopen(path, RTLD_NOW);
}

static bsm_status refuse_compiler(const char *problem) {
    return BSM_FAIL(BSM_ERROR_NO_COMPILER,
                    "%s; install NVRTC %d.%d or later, from the CUDA toolkit or NVIDIA's wheel (nvidia-cuda-nvrtc, or "
                    "nvidia-cuda-nvrtc-cu12 for a CUDA 12 driver), and set BLOCKSMITH_NVRTC to its libnvrtc.so if that "
                    "is not on the library path",
                    problem, BSM_OLDEST_NVRTC / 100, BSM_OLDEST_NVRTC % 100);
}

static bsm_status load(void) {
    const char *chosen = secure_getenv("BLOCKSMITH_NVRTC");
    void *library = chosen && *chosen ? dlopen(chosen, RTLD_NOW) : open_usual_places();
    if (!library) {
        bsm_set_error("NVRTC is missing (%s)", chosen && *chosen ? dlerror() : "no libnvrtc.so.13 or libnvrtc.so.12");
        return refuse_compiler(bsm_last_error());
    }
#define FIND(name)                                                                                                     \
    nvrtc.name = (__typeof__(nvrtc.name))dlsym(library, "nvrtc" #name);                                                \
    if (!nvrtc.name) return BSM_FAIL(BSM_ERROR_NO_COMPILER, "that is not a usable NVRTC: %s", dlerror());
    NVRTC_FUNCTIONS(FIND)
#undef FIND
    Dl_info where;
    nvrtc.info.path = dladdr((void *)nvrtc.Version, &where) ? where.dli_fname : "libnvrtc";
    nvrtc.Version(&nvrtc.info.major, &nvrtc.info.minor);
    if (bsm_compiler_version(&nvrtc.info) < BSM_OLDEST_NVRTC) {
        bsm_set_error("NVRTC %d.%d (%s) is too old", nvrtc.info.major, nvrtc.info.minor, nvrtc.info.path);
        return refuse_compiler(bsm_last_error());
    }
    preload_builtins(&nvrtc.info);
    return BSM_OK;
}

static void load_once(void) {
    nvrtc.status = load();
    snprintf(nvrtc.message, sizeof nvrtc.message, "%s", bsm_last_error());
}

bsm_status bsm_compiler_load(bsm_compiler_info *info) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (info) *info = nvrtc.info;
    return nvrtc.status == BSM_OK ? BSM_OK : BSM_FAIL(nvrtc.status, "%s", nvrtc.message);
}

void bsm_drop_if_too_new(bsm_cubin *cubin) {
    const char *version = strchr(cubin->compiler, ' ');
    if (!cubin->image || !version) return;
    const int driver = bsm_driver_version() / 1000;
    if (strtol(version, NULL, 10) <= driver || driver == 0) return;
    if (bsm_compiler_load(NULL) != BSM_OK || nvrtc.info.major > driver) return;
    free(cubin->image);
    cubin->image = NULL;
}

bsm_cubin_key bsm_source_key(const char *source, const char *arch) {
    char *code = bsm_strip_source(source);
    const bsm_cubin_key key = bsm_cubin_key_of(code ? code : source, LANGUAGE, arch); // out of memory, a mere miss
    free(code);
    return key;
}

int bsm_core_count(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

typedef struct {
    nvrtcProgram program;
    bsm_target target;
    nvrtcResult result;
} compilation;

static void *run_nvrtc(void *context) {
    compilation *job = context;
    const bsm_line target = bsm_line_of("-arch=%s", job->target.name);
    const char *const options[] = {
        target.text,
        LANGUAGE,
        "--ptxas-options=-v",
        "--disable-warnings",
        "--modify-stack-limit=false", // the limit belongs to the whole process
        "--minimal",
        "--no-cache", // its disk cache starts the driver, and a hit loses ptxas's log
    };
    const int count = BSM_COUNT(options) - (bsm_compiler_version(&nvrtc.info) < 1209); // the last came with 12.9
    job->result = nvrtc.CompileProgram(job->program, count, options);
    return NULL;
}

// NVRTC recurses deeply, and the caller may be a fibre or a thread with a small stack.
static bsm_status run_on_a_large_stack(compilation *job) {
    enum { STACK_BYTES = 32 << 20 };
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    const int error = pthread_create(&thread, &attributes, run_nvrtc, job);
    pthread_attr_destroy(&attributes);
    if (error) return BSM_FAIL(BSM_ERROR_MEMORY, "cannot start a thread for NVRTC: %s", strerror(error));
    pthread_join(thread, NULL);
    return BSM_OK;
}

// Refuses spilled registers and serialised wgmmas. ptxas only logs them, though each costs much of the speed.
static bsm_status check_ptxas_log(const char *log) {
    const char *loss = strstr(log, "Potential Performance Loss");
    if (loss) return BSM_FAIL(BSM_ERROR_COMPILE, "ptxas: %.*s", (int)strcspn(loss, "\n"), loss);
    static const char frame[] = "stack frame, ";
    for (const char *at = strstr(log, frame); at; at = strstr(at + 1, frame)) {
        const long spilled = strtol(at + strlen(frame), NULL, 10);
        if (spilled > 0) return BSM_FAIL(BSM_ERROR_COMPILE, "ptxas: %ld bytes of registers spill", spilled);
    }
    return BSM_OK;
}

// Only BSM_ERROR_COMPILE blames the kernel.
static bsm_status status_of(nvrtcResult failure) {
    if (failure == NVRTC_ERROR_OUT_OF_MEMORY || failure == NVRTC_ERROR_PROGRAM_CREATION_FAILURE)
        return BSM_ERROR_MEMORY;
    const bool is_unusable = failure == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE || failure == NVRTC_ERROR_INVALID_OPTION;
    return is_unusable ? BSM_ERROR_NO_COMPILER : BSM_ERROR_COMPILE;
}

static bsm_status check_log(nvrtcProgram program, nvrtcResult result) {
    size_t bytes = 0;
    nvrtc.GetProgramLogSize(program, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (!log) return BSM_OUT_OF_MEMORY();
    nvrtc.GetProgramLog(program, log);
    const bsm_status status = result == NVRTC_SUCCESS
                                  ? check_ptxas_log(log)
                                  : BSM_FAIL(status_of(result), "%s: %s", nvrtc.GetErrorString(result), log);
    free(log);
    return status;
}

static bsm_status take_cubin(nvrtcProgram program, bsm_cubin *cubin) {
    if (nvrtc.GetCUBINSize(program, &cubin->bytes) != NVRTC_SUCCESS || cubin->bytes == 0)
        return BSM_FAIL(BSM_ERROR_COMPILE, "NVRTC gave no cubin");
    cubin->image = malloc(cubin->bytes);
    if (!cubin->image) return BSM_OUT_OF_MEMORY();
    nvrtc.GetCUBIN(program, cubin->image);
    snprintf(cubin->compiler, sizeof cubin->compiler, "nvrtc %d.%d", nvrtc.info.major, nvrtc.info.minor);
    return BSM_OK;
}

bsm_status bsm_compile(const char *source, const char *arch, bsm_cubin *cubin) {
    *cubin = (bsm_cubin){.key = bsm_source_key(source, arch)};
    BSM_TRY(bsm_compiler_load(NULL));
    compilation job = {0};
    BSM_TRY(bsm_target_for(arch, bsm_compiler_version(&nvrtc.info), &job.target));
    const nvrtcResult created = nvrtc.CreateProgram(&job.program, source, "blocksmith.cu", 0, NULL, NULL);
    if (created != NVRTC_SUCCESS) return BSM_FAIL(BSM_ERROR_MEMORY, "NVRTC: %s", nvrtc.GetErrorString(created));
    bsm_status status = run_on_a_large_stack(&job);
    if (status == BSM_OK) status = check_log(job.program, job.result);
    if (status == BSM_OK) status = take_cubin(job.program, cubin);
    nvrtc.DestroyProgram(&job.program);
    if (status != BSM_ERROR_COMPILE || strcmp(job.target.name, arch) == 0) return status;
    return BSM_FAIL(status, "NVRTC %d.%d was given the target %s, since it may not know %s: %s", nvrtc.info.major,
                    nvrtc.info.minor, job.target.name, arch, bsm_last_error());
}
