// The lists by which a quantization config names modules.
#ifndef BSM_MODULE_NAMES_H
#define BSM_MODULE_NAMES_H

#include "weights.h"

// Gives the formats to each weight that may be quantized and that the list names. An entry is "Linear" for all of them,
// "re:" and a regular expression, or some whole components of a module's name, in which * stands for anything.
bsm_status bsm_format_modules(const json_object *list, bsm_formats formats, bsm_weights *weights);

#endif
