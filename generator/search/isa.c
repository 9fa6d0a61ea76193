#include "search/isa.h"

const char *const bsm_isa_names[BSM_ISA_COUNT] = {"sm80", "sm89", "sm90"};

int bsm_own_isa(const bsm_device *device) {
    const int capability = bsm_capability_of(device);
    return capability < 89 ? BSM_ISA_SM80 : capability >= 90 && capability < 120 ? BSM_ISA_SM90 : BSM_ISA_SM89;
}

bsm_status bsm_settle_isa(int *isa, const bsm_device *device) {
    static const int capabilities[BSM_ISA_COUNT] = {80, 89, 90};
    if (*isa == BSM_AUTO) *isa = bsm_own_isa(device);
    if (bsm_capability_of(device) >= capabilities[*isa]) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "%s lacks the instructions of isa=%s", device->arch, bsm_isa_names[*isa]);
}

void bsm_write_isa(int isa, bsm_buffer *source) {
    bsm_buffer_add(source, "#include \"arch/before_hopper.cuh\"\n");
    if (isa == BSM_ISA_SM80) bsm_buffer_add(source, "#include \"portable/software_fp8.cuh\"\n");
}

bool bsm_has_own_families(const bsm_device *device) { return bsm_capability_of(device) == 90; }
bool bsm_needs_portable_families(const bsm_device *device) { return !bsm_has_own_families(device); }
