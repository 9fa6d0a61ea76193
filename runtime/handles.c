#include "handles.h"

#include "numbers.h"

#include <string.h>

enum { STRUCT_BYTES_MAX = 4096 };

const char *bsm_version(void) { return BSM_VERSION; }

bsm_status bsm_parse_problem(const char *text, bsm_problem *problem) {
    BSM_REQUIRE(text);
    BSM_REQUIRE(problem);
    const size_t size = problem->size;
    if (size < sizeof *problem || size > STRUCT_BYTES_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "problem.size is %zu; set it to the struct's sizeof", size);
    bsm_problem parsed;
    BSM_TRY(bsm_problem_parse(text, &parsed));
    memset(problem, 0, size);
    *problem = parsed;
    problem->size = size;
    return BSM_OK;
}

bsm_status bsm_adopt(const char *name, const void *theirs, void *ours, size_t our_size, size_t first_size) {
    if (!theirs) return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s is NULL", name);
    const size_t size = *(const size_t *)theirs;
    if (size < first_size || size > STRUCT_BYTES_MAX)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "%s.size is %zu; set it to the struct's sizeof", name, size);
    for (size_t i = our_size; i < size; i++)
        if (((const char *)theirs)[i])
            return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "%s sets a field that blocksmith " BSM_VERSION " does not have",
                            name);
    memset(ours, 0, our_size);
    memcpy(ours, theirs, BSM_MIN(size, our_size));
    return BSM_OK;
}
