#include "handles.h"

#include "base/numbers.h"
#include "problem/packing.h"

#include <string.h>

enum { STRUCT_BYTES_MAX = 4096 };

const char *bsm_version(void) { return BSM_VERSION; }

bsm_status bsm_parse_problem(const char *text, bsm_problem *problem) {
    BSM_REQUIRE(text);
    bsm_problem parsed;
    BSM_TRY(bsm_problem_parse(text, &parsed));
    return bsm_hand_back("problem", &parsed, sizeof parsed, problem, BSM_FIRST_PROBLEM_BYTES, BSM_KEEP_ALL);
}

bsm_status bsm_packed_bytes(const bsm_problem *problem, size_t *bytes) {
    BSM_REQUIRE(bytes);
    bsm_problem own;
    BSM_TRY(BSM_ADOPT(problem, &own, BSM_FIRST_PROBLEM_BYTES));
    BSM_TRY(bsm_problem_finish(&own));
    if (!bsm_is_packed(&own) && !bsm_is_repacking(&own))
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s has no packed weights", bsm_problem_text(&own).text);
    *bytes = (size_t)(bsm_ceil_div(bsm_is_packed(&own) ? own.n : own.m, BSM_STRIP_ROWS) * bsm_packing_of(&own).strip);
    return BSM_OK;
}

static inline bsm_status read_size(const char *name, const void *theirs, size_t first_size, size_t *size) {
    if (!theirs) return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is NULL", name);
    *size = *(const size_t *)theirs;
    if (*size >= first_size && *size <= STRUCT_BYTES_MAX) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s.size is %zu; set it to the struct's sizeof", name, *size);
}

static inline bool is_zero_between(const void *bytes, size_t first, size_t end) {
    for (size_t i = first; i < end; i++)
        if (((const char *)bytes)[i]) return false;
    return true;
}

bsm_status bsm_adopt(const char *name, const void *theirs, void *ours, size_t our_size, size_t first_size) {
    size_t size = 0;
    BSM_TRY(read_size(name, theirs, first_size, &size));
    if (!is_zero_between(theirs, our_size, size))
        return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "%s sets a field that blocksmith " BSM_VERSION " does not have", name);
    memset(ours, 0, our_size);
    memcpy(ours, theirs, BSM_MIN(size, our_size));
    return BSM_OK;
}

bsm_status bsm_hand_back(const char *name, const void *ours, size_t our_size, void *theirs, size_t first_size,
                         bsm_surplus surplus) {
    size_t size = 0;
    BSM_TRY(read_size(name, theirs, first_size, &size));
    if (surplus == BSM_KEEP_ALL && !is_zero_between(ours, size, our_size))
        return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "%s needs a field that this program's blocksmith.h does not have", name);
    memset(theirs, 0, size);
    memcpy(theirs, ours, BSM_MIN(size, our_size));
    *(size_t *)theirs = size;
    return BSM_OK;
}
