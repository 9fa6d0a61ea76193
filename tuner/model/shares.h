// One rank's share of a weight.
#ifndef BSM_SHARES_H
#define BSM_SHARES_H

#include "model.h"
#include "weights.h"

// Sets the layer's N, K and groups; its formats must be set. A share that would cut a block of scales is widened to
// whole blocks, and the layer gets a warning.
bsm_status bsm_take_share(const bsm_weight *weight, const bsm_deployment *deployment, bsm_layer *layer);

#endif
