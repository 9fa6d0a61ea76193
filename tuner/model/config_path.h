// From what a user calls a model to its config.json.
#ifndef BSM_CONFIG_PATH_H
#define BSM_CONFIG_PATH_H

#include "base/status.h"

#include <limits.h>

// `model` is that file, its folder, or a name such as Qwen/Qwen3-8B that has been downloaded from Hugging Face.
bsm_status bsm_find_config(const char *model, char path[PATH_MAX]);

#endif
