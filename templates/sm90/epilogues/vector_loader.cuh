// The producer warp that brings each tile's tensor scales, row scales and bias into shared memory for the epilogue.
#ifndef BSM_SM90_EPILOGUES_VECTOR_LOADER_CUH
#define BSM_SM90_EPILOGUES_VECTOR_LOADER_CUH

#include "sm90/epilogues/vectors.cuh"
#include "sm90/tile.cuh"

// Scales are fp32 already, so they need not pass through registers.
template <class X> DEVICE void copy_scales(const Args &args, const Tile &tile, Vectors vectors) {
    constexpr Scaling SCALING = EPILOGUE_SCALING[X::SIDE];
    constexpr int COUNT = SCALING == PER_ROW ? X::EXTENT : SCALING == PER_TENSOR ? 1 : 0;
    const bsm_view &view = args.epilogue_scales[X::SIDE];
    const float *scales = static_cast<const float *>(view.data) + tile.group * view.group_stride;
#pragma unroll 1
    for (int place = lane(); place < COUNT; place += 32) {
        const int row = row_at<X::SIDE>(args, tile, place);
        if (SCALES_ARE_OPTIONAL && !view.data)
            store_shared(vectors.scale_at<X::SIDE>(place), 1);
        else if (row < args.sides[X::SIDE])
            copy_async(vectors.scale_at<X::SIDE>(place), scales + source_row<X::SIDE>(args, row) * view.row_stride);
    }
}

DEVICE void copy_bias(const Args &args, const Tile &tile, Vectors vectors) {
    constexpr int ROUNDS = (B::EXTENT + 31) / 32;
    float bias[ROUNDS]; // all loads come before the first store, so that their latencies overlap
#pragma unroll
    for (int i = 0, place = lane(); i < ROUNDS; i++, place += 32) {
        const int row = row_at<B::SIDE>(args, tile, place);
        const bool is_read = place < B::EXTENT && row < args.sides[1] && args.beta != 0;
        bias[i] = is_read ? read_element<ADDEND_TYPE>(args.bias.data, tile.group * args.bias.group_stride + row) : 0;
    }
#pragma unroll
    for (int i = 0, place = lane(); i < ROUNDS; i++, place += 32)
        if (place < B::EXTENT) store_shared(vectors.bias_at(place), args.beta * bias[i]);
}

template <class Scheduler> DEVICE void load_epilogue_vectors(const Args &args, Scheduler &scheduler) {
    const Tile &tile = scheduler.tile;
    wait_for_previous_kernel();
    for (int count = 0; scheduler.has_tile; scheduler.advance(), count++) {
        const u32 consumer = count % CONSUMERS;
        barrier_wait(barrier_of(args, VECTORS_EMPTY, consumer), (count / CONSUMERS & 1) ^ 1);
        copy_scales<A>(args, tile, {consumer});
        copy_scales<B>(args, tile, {consumer});
        if constexpr (HAS_BIAS) copy_bias(args, tile, {consumer});
        wait_for_copies();
        barrier_arrive(barrier_of(args, VECTORS_FULL, consumer));
    }
}

#endif
