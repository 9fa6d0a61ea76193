#include "search/device.h"

#include "base/numbers.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

static const bsm_device usual_cards[] = {
    {.arch = "sm_90a", // the H100 SXM
     .sm_count = 132,
     .shared_bytes = 227 << 10,
     .l2_bytes = 50 << 20,
     .clock_ghz = 1.98,
     .memory_bytes_per_us = 3.35e6},
    {.arch = "sm_80", 108, 163 << 10, 40 << 20, 1.41, 2.039e6},   // A100 SXM 80 GB
    {.arch = "sm_86", 82, 99 << 10, 6 << 20, 1.70, 0.936e6},      // RTX 3090
    {.arch = "sm_89", 142, 99 << 10, 96 << 20, 2.52, 0.864e6},    // L40S
    {.arch = "sm_100a", 148, 227 << 10, 126 << 20, 1.965, 7.7e6}, // B200
    {.arch = "sm_120a", 170, 99 << 10, 96 << 20, 2.41, 1.792e6},  // RTX 5090
};

bsm_status bsm_device_of_arch(const char *arch, bsm_device *device) {
    const char *names[BSM_COUNT(usual_cards)];
    for (int i = 0; i < BSM_COUNT(usual_cards); i++) names[i] = usual_cards[i].arch;
    int index = 0;
    BSM_TRY(bsm_parse_choice("arch", arch, names, BSM_COUNT(names), &index));
    *device = usual_cards[index];
    return BSM_OK;
}

int bsm_capability_of(const bsm_device *device) { return (int)strtol(device->arch + strlen("sm_"), NULL, 10); }
