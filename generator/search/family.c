#include "search/family.h"

#include "base/numbers.h"
#include "convert/convert.h"
#include "portable/portable.h"
#include "problem/operands.h"
#include "sm90/sm90.h"

#include <string.h>

const bsm_family *const bsm_families[] = {
    &bsm_sm90_cooperative,  &bsm_sm90_pingpong,       &bsm_sm90_swap,
    &bsm_sm90_quantize,     &bsm_sm90_dequantize,     &bsm_sm90_convert_scales,
    &bsm_portable,          &bsm_sm100_block_scaled,  &bsm_sm120_block_scaled,
    &bsm_portable_quantize, &bsm_portable_dequantize, &bsm_portable_convert_scales,
};
enum { FAMILY_COUNT = sizeof bsm_families / sizeof(const bsm_family *) };
const int bsm_family_count = FAMILY_COUNT;

bsm_status bsm_family_find(const char *name, const bsm_family **family) {
    const char *names[FAMILY_COUNT];
    for (int i = 0; i < bsm_family_count; i++) names[i] = bsm_families[i]->name;
    int index = 0;
    BSM_TRY(bsm_parse_choice("family", name, names, bsm_family_count, &index));
    *family = bsm_families[index];
    return BSM_OK;
}

bool bsm_family_computes(const bsm_family *family, const bsm_problem *problem) {
    return family->conversion == (bsm_is_conversion(problem) ? problem->op : 0);
}

bsm_status bsm_resolve(const bsm_problem *problem, const bsm_device *device, const bsm_config *config,
                       bsm_kernel *kernel) {
    const bsm_family *family = config->family;
    if (family->arch && strcmp(family->arch, device->arch) != 0)
        return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "%s runs on %s, not on %s", family->name, family->arch, device->arch);
    if (!bsm_family_computes(family, problem))
        return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "%s does not compute %s", family->name, bsm_op_name(problem->op));
    *kernel = (bsm_kernel){.problem = *problem, .config = *config};
    memcpy(kernel->arch, device->arch, sizeof kernel->arch);
    BSM_TRY(family->resolve(kernel, device));
    kernel->estimate_us = family->estimate_us(kernel, device);
    return BSM_OK;
}

size_t bsm_workspace_of(const bsm_kernel *kernel, int64_t m) {
    return kernel->config.family->workspace_bytes(kernel, m);
}

// Microscaled operands may be expanded to 16 bits, in whole steps of K and with a factor for each row.
size_t bsm_workspace_limit(const bsm_problem *problem) {
    enum { BOOKKEEPING_BYTES = 16 << 10 };
    if (!bsm_is_microscaled(problem->b) || bsm_is_conversion(problem)) return BOOKKEEPING_BYTES;
    const bsm_matrix_shape a = bsm_shape_of(problem, problem->m, BSM_A);
    const int64_t rows = a.groups * a.rows + (bsm_is_grouped(problem) ? 0 : problem->n);
    return (size_t)(BOOKKEEPING_BYTES + rows * (2 * bsm_round_up(problem->k, 128) + 4));
}
