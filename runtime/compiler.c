#include "compiler.h"

#include "base/numbers.h"
#include "driver.h"
#include "search/emit.h"

#include <dlfcn.h>
#include <limits.h>
#include <nvrtc.h>
#include <pthread.h>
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

static void *open_usual_places(int major) {
    const struct {
        const char *root, *folder;
    } places[] = {
        {"", ""}, {secure_getenv("CUDA_HOME"), "/lib64/"}, {"/usr/local/cuda", "/lib64/"}, {BSM_NVRTC_DIR, "/"}};
    void *library = NULL;
    for (int i = 0; i < BSM_COUNT(places) && !library; i++) {
        if (i > 0 && !(places[i].root && *places[i].root)) continue;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%slibnvrtc.so.%d", places[i].root, places[i].folder, major);
        library = dlopen(path, RTLD_NOW);
    }
    return library;
}

// A driver cannot load the cubins of a later major release. They are still of use to a cache for other machines.
static void *open_best_release(void) {
    const bool driver_is_12 = bsm_driver_version() / 1000 == 12;
    void *library = open_usual_places(driver_is_12 ? 12 : 13);
    return library ? library : open_usual_places(driver_is_12 ? 13 : 12);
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

static bsm_status load(void) {
    const char *chosen = secure_getenv("BLOCKSMITH_NVRTC");
    void *library = chosen && *chosen ? dlopen(chosen, RTLD_NOW) : open_best_release();
    if (!library)
        return BSM_FAIL(BSM_ERROR_NO_COMPILER,
                        "NVRTC is missing (%s); install the CUDA toolkit or the nvidia-cuda-nvrtc wheel, and set "
                        "BLOCKSMITH_NVRTC to its libnvrtc.so if that is not on the library path",
                        chosen && *chosen ? dlerror() : "no libnvrtc.so.13 or libnvrtc.so.12");
#define FIND(name)                                                                                                     \
    nvrtc.name = (__typeof__(nvrtc.name))dlsym(library, "nvrtc" #name);                                                \
    if (!nvrtc.name) return BSM_FAIL(BSM_ERROR_NO_COMPILER, "that is not a usable NVRTC: %s", dlerror());
    NVRTC_FUNCTIONS(FIND)
#undef FIND
    Dl_info where;
    nvrtc.info.path = dladdr((void *)nvrtc.Version, &where) ? where.dli_fname : "libnvrtc";
    nvrtc.Version(&nvrtc.info.major, &nvrtc.info.minor);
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

typedef struct {
    nvrtcProgram program;
    const char *arch;
    nvrtcResult result;
} compilation;

static void *run(void *context) {
    compilation *job = context;
    char target[32];
    snprintf(target, sizeof target, "-arch=%s", job->arch);
    const struct {
        const char *text;
        int since; // 100 x major + minor
    } known[] = {
        {target, 0},
        {LANGUAGE, 0},
        {"--ptxas-options=-v", 0},
        {"--disable-warnings", 0},
        {"--modify-stack-limit=false", 1200}, // the limit belongs to the whole process
        {"--minimal", 1204},
        {"--no-cache", 1209}, // its disk cache starts the driver, and a hit loses ptxas's log
    };
    const char *options[BSM_COUNT(known)];
    int count = 0;
    for (int i = 0; i < BSM_COUNT(known); i++)
        if (100 * nvrtc.info.major + nvrtc.info.minor >= known[i].since) options[count++] = known[i].text;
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
    const int error = pthread_create(&thread, &attributes, run, job);
    pthread_attr_destroy(&attributes);
    if (error) return BSM_FAIL(BSM_ERROR_MEMORY, "cannot start a thread for NVRTC: %s", strerror(error));
    pthread_join(thread, NULL);
    return BSM_OK;
}

// ptxas reports these as mere information, though each costs a large share of the speed.
static bsm_status judge_ptxas_log(const char *log) {
    const char *loss = strstr(log, "Potential Performance Loss");
    if (loss) return BSM_FAIL(BSM_ERROR_COMPILE, "ptxas: %.*s", (int)strcspn(loss, "\n"), loss);
    static const char frame[] = "stack frame, ";
    for (const char *at = strstr(log, frame); at; at = strstr(at + 1, frame)) {
        const long spilled = strtol(at + strlen(frame), NULL, 10);
        if (spilled > 0) return BSM_FAIL(BSM_ERROR_COMPILE, "ptxas: %ld bytes of registers spill", spilled);
    }
    return BSM_OK;
}

static bsm_status judge(nvrtcProgram program, nvrtcResult result) {
    size_t bytes = 0;
    nvrtc.GetProgramLogSize(program, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (!log) return BSM_OUT_OF_MEMORY();
    nvrtc.GetProgramLog(program, log);
    const bsm_status failure =
        result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE ? BSM_ERROR_NO_COMPILER : BSM_ERROR_COMPILE;
    const bsm_status status =
        result == NVRTC_SUCCESS ? judge_ptxas_log(log) : BSM_FAIL(failure, "%s: %s", nvrtc.GetErrorString(result), log);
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
    nvrtcProgram program = NULL;
    const nvrtcResult created = nvrtc.CreateProgram(&program, source, "blocksmith.cu", 0, NULL, NULL);
    if (created != NVRTC_SUCCESS) return BSM_FAIL(BSM_ERROR_COMPILE, "NVRTC: %s", nvrtc.GetErrorString(created));
    compilation job = {.program = program, .arch = arch};
    bsm_status status = run_on_a_large_stack(&job);
    if (status == BSM_OK) status = judge(program, job.result);
    if (status == BSM_OK) status = take_cubin(program, cubin);
    nvrtc.DestroyProgram(&program);
    return status;
}
