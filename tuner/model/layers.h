// From a model's weights to the layers that one rank of a server runs.
#ifndef BSM_MODEL_LAYERS_H
#define BSM_MODEL_LAYERS_H

#include "model.h"
#include "weights.h"

// `plain` is the format of what is not quantized.
bsm_status bsm_add_layers(const bsm_weights *weights, const bsm_deployment *deployment, bsm_format plain,
                          bsm_model *model);

#endif
