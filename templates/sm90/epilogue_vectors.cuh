// The producer warp that brings each tile's tensor scales, row scales and bias into shared memory for the epilogue.
#ifndef BSM_SM90_EPILOGUE_VECTORS_CUH
#define BSM_SM90_EPILOGUE_VECTORS_CUH

#include "sm90/epilogue.cuh"

// Scales are fp32 already, so they need not pass through registers.
template <class X> DEVICE void copy_scales(const Args &args, const Tile &tile, u32 vectors) {
    constexpr Scaling SCALING = EPILOGUE_SCALING[X::SIDE];
    constexpr int COUNT = SCALING == PER_ROW ? X::EXTENT : SCALING == PER_TENSOR ? 1 : 0, AT = TILE_SCALES_AT[X::SIDE];
    const bsm_view &view = args.epilogue_scales[X::SIDE];
    for (int i = lane(); i < min(COUNT, args.sides[X::SIDE] - tile.first[X::SIDE]); i += 32) {
        const i64 index = tile.group * view.group_stride + (tile.first[X::SIDE] + i) * view.row_stride;
        if (SCALES_ARE_OPTIONAL && !view.data)
            store_shared(vectors + AT + 4 * i, 1);
        else
            copy_async(vectors + AT + 4 * i, static_cast<const float *>(view.data) + index);
    }
}

DEVICE void copy_bias(const Args &args, const Tile &tile, u32 vectors) {
    constexpr int ROUNDS = (B::EXTENT + 31) / 32;
    const int count = min(B::EXTENT, args.sides[1] - tile.first[1]);
    float bias[ROUNDS]; // all loads come before the first store, so that their latencies overlap
#pragma unroll
    for (int i = 0, n = lane(); i < ROUNDS; i++, n += 32)
        bias[i] = n < count && args.beta != 0
                      ? read_element<BIAS_TYPE>(args.bias.data, tile.group * args.bias.group_stride + tile.first[1] + n)
                      : 0;
#pragma unroll
    for (int i = 0, n = lane(); i < ROUNDS; i++, n += 32)
        if (n < count) store_shared(vectors + BIAS_AT + 4 * n, args.beta * bias[i]);
}

template <class Scheduler> DEVICE void load_epilogue_vectors(const Args &args, Scheduler &scheduler) {
    const Tile &tile = scheduler.tile;
    wait_for_previous_kernel();
    for (int count = 0; scheduler.has_tile; scheduler.advance(), count++) {
        const int consumer = count % CONSUMERS;
        barrier_wait(barrier_of(args, VECTORS_EMPTY, consumer), (count / CONSUMERS & 1) ^ 1);
        copy_scales<A>(args, tile, vectors_of(consumer));
        copy_scales<B>(args, tile, vectors_of(consumer));
        if constexpr (HAS_BIAS) copy_bias(args, tile, vectors_of(consumer));
        wait_for_copies();
        barrier_arrive(barrier_of(args, VECTORS_FULL, consumer));
    }
}

#endif
