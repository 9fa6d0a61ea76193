#include "search/family.h"

#include "base/numbers.h"
#include "convert/convert.h"
#include "experts/experts.h"
#include "portable/portable.h"
#include "problem/experts.h"
#include "problem/operands.h"
#include "sm90/sm90.h"
#include "streaming/streaming.h"
#include "weights/weights.h"

#include <string.h>

const bsm_family *const bsm_families[] = {
    &bsm_sm90_cooperative,
    &bsm_sm90_pingpong,
    &bsm_sm90_swap,
    &bsm_sm90_quantize,
    &bsm_sm90_dequantize,
    &bsm_sm90_convert_scales,
    &bsm_portable,
    &bsm_sm100_block_scaled,
    &bsm_sm120_block_scaled,
    &bsm_portable_quantize,
    &bsm_portable_dequantize,
    &bsm_portable_convert_scales,
    &bsm_streaming,
    &bsm_pack,
    &bsm_unpack,
    &bsm_int4_quantize,
    &bsm_int4_dequantize,
    &bsm_route,
    &bsm_sort,
    &bsm_combine,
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

bool bsm_family_is_for(const bsm_family *family, const bsm_device *device) {
    return (!family->arch || strcmp(family->arch, device->arch) == 0) && (!family->is_for || family->is_for(device));
}

bool bsm_family_computes(const bsm_family *family, const bsm_problem *problem) {
    if (bsm_reads_ids(problem)) return family->reads_ids;
    return family->conversion == (bsm_is_conversion(problem) ? problem->op : 0);
}

bsm_status bsm_resolve(const bsm_problem *problem, const bsm_device *device, const bsm_config *config,
                       bsm_kernel *kernel) {
    const bsm_family *family = config->family;
    if (family->arch && strcmp(family->arch, device->arch) != 0)
        return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "%s runs on %s, not on %s", family->name, family->arch, device->arch);
    if (!bsm_family_computes(family, problem))
        return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "%s does not compute %s", family->name, bsm_op_name(problem->op));
    *kernel =
        (bsm_kernel){.problem = *problem, .config = *config, .mainloop = "", .cluster_size = 1, .blocks_per_sm = 1};
    memcpy(kernel->arch, device->arch, sizeof kernel->arch);
    BSM_TRY(family->resolve(kernel, device));
    kernel->estimate_us = family->estimate_us(kernel, device);
    return BSM_OK;
}

size_t bsm_workspace_of(const bsm_kernel *kernel, int64_t m) {
    const bsm_family *family = kernel->config.family;
    if (family->workspace_bytes) return family->workspace_bytes(kernel, m);
    return family->workspace_limit ? family->workspace_limit(&kernel->problem) : 0;
}

size_t bsm_workspace_limit(const bsm_problem *problem) {
    size_t limit = 0;
    for (int i = 0; i < bsm_family_count; i++) {
        const bsm_family *family = bsm_families[i];
        if (family->workspace_limit && bsm_family_computes(family, problem))
            limit = BSM_MAX(limit, family->workspace_limit(problem));
    }
    return limit;
}
