// Loads a quantizer's tile as it is.
#ifndef BSM_CONVERT_PLAIN_INPUT_CUH
#define BSM_CONVERT_PLAIN_INPUT_CUH

#include "convert/tiles.cuh"

DEVICE void prefetch_parameters(const bsm_convert_args &, Place) {}

DEVICE void load(Tile &tile, const bsm_convert_args &args, Place first) {
#pragma unroll
    for (int r = 0; r < VECTORS; r++) tile[r].load(args, first.of_vector(r));
}

#endif
