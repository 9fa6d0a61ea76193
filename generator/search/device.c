#include "search/device.h"

#include "base/numbers.h"
#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int first_nvrtc; // that knows the architecture, or BSM_OLDEST_NVRTC if that is later
    bsm_block_scaled_mma block_scaled_mma;
    bsm_device usual_card;
    const char *cards[12]; // the usual card comes first
} architecture;

static const architecture architectures[] = {
    {BSM_OLDEST_NVRTC,
     BSM_NO_BLOCK_SCALED_MMA,
     {.arch = "sm_90a",
      .sm_count = 132,
      .shared_bytes = 227 << 10,
      .l2_bytes = 50 << 20,
      .clock_ghz = 1.98,
      .memory_bytes_per_us = 3.35e6},
     {"h100", "h200", "h800", "h20", "gh200", "hopper"}},
    {BSM_OLDEST_NVRTC,
     BSM_NO_BLOCK_SCALED_MMA,
     {.arch = "sm_80", 108, 163 << 10, 40 << 20, 1.41, 2.039e6},
     {"a100", "a800", "a30"}},
    {BSM_OLDEST_NVRTC,
     BSM_NO_BLOCK_SCALED_MMA,
     {.arch = "sm_86", 82, 99 << 10, 6 << 20, 1.70, 0.936e6},
     {"rtx3090", "rtx3080", "a10", "a10g", "a40", "rtxa6000"}},
    {BSM_OLDEST_NVRTC,
     BSM_NO_BLOCK_SCALED_MMA,
     {.arch = "sm_89", 142, 99 << 10, 96 << 20, 2.52, 0.864e6},
     {"l40s", "l40", "l20", "l4", "rtx4090", "rtx4080", "ada"}},
    {1208, BSM_TCGEN05, {.arch = "sm_100a", 148, 227 << 10, 126 << 20, 1.965, 7.7e6}, {"b200", "b100", "gb200"}},
    {1209, BSM_TCGEN05, {.arch = "sm_103a", 148, 227 << 10, 126 << 20, 2.03, 7.7e6}, {"b300", "gb300"}},
    {1300, BSM_TCGEN05, {.arch = "sm_110a", 20, 227 << 10, 32 << 20, 1.57, 0.273e6}, {"thor", "jetsonthor"}},
    {1208,
     BSM_BLOCK_SCALED_MMA_SYNC,
     {.arch = "sm_120a", 170, 99 << 10, 96 << 20, 2.41, 1.792e6},
     {"rtx5090", "rtx5080", "rtxpro6000"}},
    {1209, BSM_BLOCK_SCALED_MMA_SYNC, {.arch = "sm_121a", 48, 99 << 10, 24 << 20, 2.42, 0.273e6}, {"gb10", "dgxspark"}},
};

static int capability_of_arch(const char *arch) { return (int)strtol(arch + strlen("sm_"), NULL, 10); }

int bsm_capability_of(const bsm_device *device) { return capability_of_arch(device->arch); }

static const architecture *with_capability(int capability) {
    for (int i = 0; i < BSM_COUNT(architectures); i++)
        if (bsm_capability_of(&architectures[i].usual_card) == capability) return &architectures[i];
    return NULL;
}

bsm_block_scaled_mma bsm_block_scaled_mma_of(const bsm_device *device) {
    const architecture *known = with_capability(bsm_capability_of(device));
    return known ? known->block_scaled_mma : BSM_NO_BLOCK_SCALED_MMA;
}

// ---- Names

// In lower case and without separators, so that "RTX 4090" is "rtx4090" and "sm_90a" is "sm90a".
static bsm_line folded(const char *name) {
    bsm_line line = {0};
    for (size_t length = 0; *name && length + 1 < sizeof line.text; name++)
        if (!strchr(" _-.", *name)) line.text[length++] = (char)tolower((unsigned char)*name);
    return line;
}

// An architecture is named by a card, or by its compute capability, with or without "sm" and a target's "a".
static bool has_name(const architecture *known, const char *folded_name) {
    for (const char *const *card = known->cards; *card; card++)
        if (strcmp(*card, folded_name) == 0) return true;
    const bsm_line target = folded(known->usual_card.arch);
    const char *ours = target.text + strlen("sm");
    const char *theirs = folded_name + (strncmp(folded_name, "sm", strlen("sm")) == 0 ? strlen("sm") : 0);
    const size_t digits = strcspn(ours, "a");
    return strcmp(theirs, ours) == 0 || (strlen(theirs) == digits && strncmp(theirs, ours, digits) == 0);
}

static bsm_status find_architecture(const char *name, const architecture **found) {
    const bsm_line wanted = folded(name);
    for (*found = architectures; *found < architectures + BSM_COUNT(architectures); ++*found)
        if (has_name(*found, wanted.text)) return BSM_OK;
    bsm_line choices = {0};
    for (int i = 0; i < BSM_COUNT(architectures); i++)
        bsm_line_add(&choices, "%s%s (%s)", i ? ", " : "", architectures[i].usual_card.arch, architectures[i].cards[0]);
    return BSM_FAIL(BSM_ERROR_ARGUMENT, "unknown arch '%.64s'; choose from %s", name, choices.text);
}

bsm_status bsm_canonical_arch(const char *name, const char **arch) {
    const architecture *found = NULL;
    BSM_TRY(find_architecture(name, &found));
    *arch = found->usual_card.arch;
    return BSM_OK;
}

bsm_status bsm_device_of_arch(const char *name, bsm_device *device) {
    const architecture *found = NULL;
    BSM_TRY(find_architecture(name, &found));
    *device = found->usual_card;
    return BSM_OK;
}

// ---- NVRTC's targets

int bsm_first_nvrtc_for(const char *arch) {
    const architecture *known = with_capability(capability_of_arch(arch));
    return known ? known->first_nvrtc : BSM_OLDEST_NVRTC;
}

bsm_status bsm_target_for(const char *arch, int nvrtc_version, bsm_target *target) {
    const int capability = capability_of_arch(arch), base_capability = capability / 10 * 10;
    const architecture *known = with_capability(capability), *base = with_capability(base_capability);
    snprintf(target->name, sizeof target->name, "%s", arch);
    if (known ? nvrtc_version >= known->first_nvrtc : !strchr(arch, 'a')) return BSM_OK;

    // A cubin for the plain sm_X0 runs on every X.y, though it cannot have the instructions of an "a" target.
    snprintf(target->name, sizeof target->name, "sm_%d", base_capability);
    if (!base || nvrtc_version >= base->first_nvrtc) return BSM_OK;
    return BSM_FAIL(BSM_ERROR_NO_COMPILER,
                    "NVRTC %d.%d cannot compile for %s; install NVRTC %d.%d or later, and set BLOCKSMITH_NVRTC to its "
                    "libnvrtc.so if that is not first on the library path",
                    nvrtc_version / 100, nvrtc_version % 100, arch, base->first_nvrtc / 100, base->first_nvrtc % 100);
}
