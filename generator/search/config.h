// Configs: a family and its parameters, as in "sm90_cooperative tile=128x160 stages=5 cluster=2x1".
#ifndef BSM_CONFIG_H
#define BSM_CONFIG_H

#include "base/text.h"

typedef struct bsm_family bsm_family;

enum { BSM_PARAMS_MAX = 24, BSM_AUTO = -1 };

typedef struct {
    const char *name;
    const char *help;
    int slot;  // its place in bsm_config.values
    int count; // 1, or 2 for a pair such as 128x160
    int min, max;
    const char *const *choices; // a name for each value from 0 to max, or NULL for numbers
} bsm_param;

typedef struct {
    const bsm_family *family;
    int values[BSM_PARAMS_MAX][2]; // BSM_AUTO leaves a parameter to bsm_resolve
} bsm_config;

// A config of this family with every parameter left open.
bsm_config bsm_config_of(const bsm_family *family);

bsm_status bsm_config_set(bsm_config *config, const char *name, const char *value);
bsm_status bsm_config_parse(const char *text, bsm_config *config);

// Parameters left open are left out. A resolved config leaves open only those that its problem has no use for, and its
// text is canonical.
bsm_line bsm_config_text(const bsm_config *config);

#endif
