#include "own_cubins.h"

#include "base/numbers.h"
#include "search/emit.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// In the order in which a model's problems usually need them.
static const char *const names[] = {
    "fill",
    "expect_quantized",
    "find_peaks",
    "compare_images",
    "negate",
    "reference",
    "compare",
    "expect_packed",
    "bound_input",
    "admit_outputs",
    "take_later_steps",
    "admit_product",
    "expect_combined",
    "expect_weighted_sum",
    "expect_int4",
    "expect_dequantized",
    "expect_moved_scales",
    "copy",
};
_Static_assert(BSM_COUNT(names) == BSM_OWN_KERNEL_COUNT, "change BSM_OWN_KERNEL_COUNT");

struct bsm_own_cubins {
    const char *arch;
    bsm_cubin compiled[BSM_OWN_KERNEL_COUNT];
    pthread_mutex_t locks[BSM_OWN_KERNEL_COUNT]; // each is held while its kernel compiles
    pthread_t thread;
    bool has_thread;
    atomic_bool is_closing;
};

int bsm_own_kernel_named(const char *name) {
    int kernel = BSM_OWN_KERNEL_COUNT - 1;
    while (kernel >= 0 && strcmp(names[kernel], name) != 0) kernel--;
    return kernel;
}

bsm_status bsm_own_cubins_open(const char *arch, bsm_own_cubins **cubins) {
    if (!(*cubins = calloc(1, sizeof **cubins))) return BSM_OUT_OF_MEMORY();
    (*cubins)->arch = arch;
    for (int kernel = 0; kernel < BSM_OWN_KERNEL_COUNT; kernel++) pthread_mutex_init(&(*cubins)->locks[kernel], NULL);
    return BSM_OK;
}

void bsm_own_cubins_close(bsm_own_cubins *cubins) {
    if (!cubins) return;
    cubins->is_closing = true;
    if (cubins->has_thread) pthread_join(cubins->thread, NULL);
    for (int kernel = 0; kernel < BSM_OWN_KERNEL_COUNT; kernel++) free(cubins->compiled[kernel].image);
    free(cubins);
}

static bsm_status compile(const char *name, const char *arch, bsm_cubin *cubin) {
    char *all = NULL, *source = NULL;
    BSM_TRY(bsm_emit_template("harness/kernel.cu", &all));
    const bool is_written = asprintf(&source, "#define CHOSEN_KERNEL %s\n%s", name, all) >= 0;
    free(all);
    if (!is_written) return BSM_OUT_OF_MEMORY();
    const bsm_status status = bsm_compile(source, arch, cubin);
    free(source);
    return status;
}

bsm_status bsm_own_cubin(bsm_own_cubins *cubins, int kernel, const bsm_cubin **cubin) {
    bsm_cubin *compiled = &cubins->compiled[kernel];
    pthread_mutex_lock(&cubins->locks[kernel]);
    const bsm_status status = compiled->image ? BSM_OK : compile(names[kernel], cubins->arch, compiled);
    pthread_mutex_unlock(&cubins->locks[kernel]);
    *cubin = compiled;
    return status;
}

// A failure comes again on the kernel's first use, which reports it.
static void *compile_all(void *context) {
    bsm_own_cubins *cubins = context;
    const bsm_cubin *cubin = NULL;
    for (int kernel = 0; kernel < BSM_OWN_KERNEL_COUNT && !cubins->is_closing; kernel++)
        (void)bsm_own_cubin(cubins, kernel, &cubin);
    return NULL;
}

void bsm_own_cubins_compile_ahead(bsm_own_cubins *cubins) {
    if (!cubins->has_thread) cubins->has_thread = pthread_create(&cubins->thread, NULL, compile_all, cubins) == 0;
}
