#include "device.h"

#include "numbers.h"
#include "text.h"

static const bsm_device usual_cards[] = {
    {.arch = "sm_90a", // the H100 SXM
     .sm_count = 132,
     .shared_bytes = 227 << 10,
     .l2_bytes = 50 << 20,
     .clock_ghz = 1.98,
     .memory_bytes_per_us = 3.35e6},
};

bsm_status bsm_device_of_arch(const char *arch, bsm_device *device) {
    const char *names[BSM_COUNT(usual_cards)];
    for (int i = 0; i < BSM_COUNT(usual_cards); i++) names[i] = usual_cards[i].arch;
    int index = 0;
    BSM_TRY(bsm_parse_choice("arch", arch, names, BSM_COUNT(names), &index));
    *device = usual_cards[index];
    return BSM_OK;
}
