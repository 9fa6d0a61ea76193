// The conversions that run once, as a model loads: packing, and INT4's own. They are too brief to be worth a search.
#ifndef BSM_WEIGHTS_H
#define BSM_WEIGHTS_H

#include "search/family.h"

extern const bsm_family bsm_pack, bsm_unpack, bsm_int4_quantize, bsm_int4_dequantize;

#endif
