// The producer warps for operands that TMA cannot address, because their rows are unaligned.
#ifndef BSM_SM90_LOADERS_UNALIGNED_CUH
#define BSM_SM90_LOADERS_UNALIGNED_CUH

#include "sm90/pipeline.cuh"

// Builds the tile that TMA would have, 16 bytes at a time, out of single elements.
template <class X> DEVICE void copy_elements(const Args &args, const Tile &tile, int step, u32 stage, int thread) {
    constexpr int UNITS = LINE_BYTES / 16, ELEMENTS = 16 / X::ELEMENT_BYTES;
    const bsm_view &from = args.operands[X::SIDE];
#pragma unroll 2
    for (int i = thread; i < X::EXTENT * UNITS; i += 32 * LOADER_WARPS) {
        const bool along_k = from.column_stride == 1; // neighbouring threads should read neighbouring addresses
        const int line = along_k ? i / UNITS : i % X::EXTENT, unit = along_k ? i % UNITS : i / X::EXTENT;
        const int row = row_at<X::SIDE>(args, tile, line), k = tile.k_of<X>(step) + unit * ELEMENTS;
        const int valid = row < args.sides[X::SIDE] ? args.sides[2] - k : 0;
        const i64 first = tile.group * from.group_stride + row * from.row_stride + k * from.column_stride;
        u32 words[4] = {};
#pragma unroll
        for (int e = 0; e < ELEMENTS; e++) {
            const i64 index = first + e * from.column_stride;
            u32 bits = 0;
            if (e < valid)
                bits = X::ELEMENT_BYTES == 2 ? static_cast<const u16 *>(from.data)[index]
                                             : static_cast<const u8 *>(from.data)[index];
            words[e * X::ELEMENT_BYTES / 4] |= bits << (e * X::ELEMENT_BYTES % 4 * 8);
        }
        store_shared4(stage + X::AT + line * LINE_BYTES + (unit ^ line % 8) * 16, words);
    }
}

struct UnalignedLoader {
    static_assert(MULTICAST_BLOCKS == 1 && STAGE_PARTS == 1);
    static constexpr u32 ARRIVALS = 32 * LOADER_WARPS;

    static DEVICE void prefetch_maps(const Args &) {}

    template <class Scheduler> static DEVICE void load(const Args &args, Scheduler &scheduler, int warp) {
        const int thread = 32 * warp + lane();
        const Tile &tile = scheduler.tile;
        Pipeline pipeline(args);
        wait_for_previous_kernel();
        if (args.release_early) let_next_kernel_start();
        for (; scheduler.has_tile; scheduler.advance()) {
            for (int step = 0; step < tile.steps; step++, pipeline.advance()) {
                pipeline.wait_until_empty();
                copy_elements<A>(args, tile, step, pipeline.tiles(), thread);
                copy_elements<B>(args, tile, step, pipeline.tiles(), thread);
                publish_to_async_proxy();
                barrier_arrive(pipeline.full());
            }
        }
        let_next_kernel_start();
    }
};

#endif
