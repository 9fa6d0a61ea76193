#include "key_memo.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

// A source follows from its template and its prelude.
typedef struct {
    bsm_cubin_key of_prelude, of_source;
} key_pair;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *known_pairs;

static int by_prelude(const void *left, const void *right) {
    return strcmp(((const key_pair *)left)->of_prelude.text, ((const key_pair *)right)->of_prelude.text);
}

// The caller holds the lock. With no memory to spare, the pair is merely forgotten.
static bsm_status find_or_add(const bsm_kernel *kernel, key_pair *pair) {
    key_pair *const *node = (key_pair **)tfind(pair, &known_pairs, by_prelude);
    if (node) {
        *pair = **node;
        return BSM_OK;
    }
    BSM_TRY(bsm_kernel_key(kernel, &pair->of_source));
    key_pair *kept = malloc(sizeof *kept);
    if (kept) *kept = *pair;
    if (kept && !tsearch(kept, &known_pairs, by_prelude)) free(kept);
    return BSM_OK;
}

bsm_status bsm_memoized_key(const bsm_kernel *kernel, bsm_cubin_key *key) {
    bsm_buffer prelude = {0};
    bsm_buffer_add(&prelude, "%s\n", kernel->template_name);
    kernel->config.family->write_prelude(kernel, &prelude);
    key_pair pair = {0};
    if (!prelude.failed) pair.of_prelude = bsm_cubin_key_of(prelude.text, "", kernel->arch);
    free(prelude.text);
    if (prelude.failed) return BSM_OUT_OF_MEMORY();

    pthread_mutex_lock(&lock);
    const bsm_status status = find_or_add(kernel, &pair);
    pthread_mutex_unlock(&lock);
    *key = pair.of_source;
    return status;
}
