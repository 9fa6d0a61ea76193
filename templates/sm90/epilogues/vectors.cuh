// A consumer's vectors in shared memory: its tile's tensor scales, row scales and bias.
#ifndef BSM_SM90_EPILOGUES_VECTORS_CUH
#define BSM_SM90_EPILOGUES_VECTORS_CUH

#include "sm90/barriers.cuh"

constexpr bool HAS_EPILOGUE_VECTORS = VECTOR_BYTES > 0;

struct Vectors {
    u32 consumer;

    // Addresses, for a place among the tile's rows of A or of B.
    template <int SIDE> DEVICE u32 scale_at(int place) const {
        constexpr int AT = TILE_SCALES_AT[SIDE], STRIDE = EPILOGUE_SCALING[SIDE] == PER_TENSOR ? 0 : 4;
        return shared_base() + VECTORS_AT + consumer * VECTOR_BYTES + AT + STRIDE * place;
    }
    DEVICE u32 bias_at(int place) const {
        return shared_base() + VECTORS_AT + consumer * VECTOR_BYTES + BIAS_AT + 4 * place;
    }

    template <int SIDE> DEVICE float scale(int place) const { return load_shared(scale_at<SIDE>(place)); }
    DEVICE float bias(int place) const { return load_shared(bias_at(place)); }

    DEVICE void wait_until_full(const Args &args, u32 tiles_done) const {
        if constexpr (HAS_EPILOGUE_VECTORS) barrier_wait(barrier_of(args, VECTORS_FULL, consumer), tiles_done & 1);
    }

    DEVICE void release(const Args &args) const {
        if constexpr (HAS_EPILOGUE_VECTORS) {
            __syncwarp();
            if (lane() == 0) barrier_arrive(barrier_of(args, VECTORS_EMPTY, consumer));
        }
    }
};

#endif
