// The producers for an A whose rows are gathered. TMA takes only boxes, so the first warp brings B that way, and the
// others copy A with cp.async, eight lanes to a line.
#ifndef BSM_SM90_LOADERS_GATHERING_CUH
#define BSM_SM90_LOADERS_GATHERING_CUH

#include "sm90/loaders/tma.cuh"

constexpr int GATHER_WARPS = LOADER_WARPS - 1;

// One warp's rows of a tile. The warps take swizzle patterns of eight rows in turn, so that they share a short group
// evenly. A copy takes half a pattern: a row for each eight lanes. In a round of eight copies, each of those lanes
// knows the token of one. Rows past the group's end become zeros.
class GatheredRows {
    static constexpr int COPIES = 2 * ((A::EXTENT / 8 + GATHER_WARPS - 1) / GATHER_WARPS), ROUNDS = (COPIES + 7) / 8;

    const Args &args;
    const u32 warp, first_place = 8 * warp + threadIdx.x % 32 / 8, unit = threadIdx.x % 8;
    int tokens[ROUNDS]; // or -1

    static DEVICE u32 below(u32 copy) { return copy / 2 * 8 * GATHER_WARPS + copy % 2 * 4; }

  public:
    DEVICE GatheredRows(const Args &args, const Tile &tile, int warp) : args(args), warp(warp) {
        const int end = min(tile.end, tile.first[0] + A::EXTENT);
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            const int row = tile.first[0] + first_place + below(unit) + below(8 * round);
            tokens[round] = row < end ? source_row<0>(args, row) : -1;
        }
    }

    DEVICE void copy_elements(int first_k, const Pipeline &stage) const {
        constexpr int LINE_K = LINE_BYTES / A::ELEMENT_BYTES;
        const u32 k = first_k + unit * (LINE_K / 8), pitch = args.operands[0].row_stride * A::ELEMENT_BYTES;
        const u32 swizzled = stage.tiles() + A::AT + first_place * LINE_BYTES + (unit ^ first_place % 8) * 16;
        u64 column = reinterpret_cast<u64>(args.operands[0].data) + k * A::ELEMENT_BYTES;
        keep_in_register(column);
#pragma unroll
        for (int copy = 0; copy < COPIES; copy++) {
            const int token = __shfl_sync(~0u, tokens[copy / 8], copy % 8, 8);
            const u8 *from = reinterpret_cast<const u8 *>(column + u64(u32(token)) * pitch);
            const u32 to = (swizzled ^ copy % 2 * 64) + below(copy) * LINE_BYTES;
            if (copy >= COPIES - 2 && 8 * warp + below(copy) >= A::EXTENT) break;
#pragma unroll
            for (int line = 0; line < A::ROW_BYTES / LINE_BYTES; line++)
                copy_unit_async(to + line * A::EXTENT * LINE_BYTES, from + line * LINE_BYTES,
                                token >= 0 && k + line * LINE_K < args.sides[2]);
        }
    }

    DEVICE void copy_scales(int step, const Pipeline &stage) const {
        const bsm_view &scales = args.scales[0];
        const float *column = static_cast<const float *>(scales.data) + step * scales.column_stride;
        const u32 to = stage.metadata() + GATHERED_SCALES_AT + 4 * (first_place + below(unit));
#pragma unroll
        for (int round = 0; round < ROUNDS; round++)
            copy_async_if(tokens[round] >= 0, to + 4 * below(8 * round), column + tokens[round] * scales.row_stride);
    }
};

struct GatheringLoader : TmaLoader {
    static_assert(!LOADED_BY_TMA[0] && A::SHARERS == 1 && STAGE_PARTS == 1);
    static constexpr u32 ARRIVALS = TmaLoader::ARRIVALS + 32 * GATHER_WARPS;

    template <class Scheduler> static DEVICE void load(const Args &args, Scheduler &scheduler, int warp) {
        if (warp == 0) return TmaLoader::load(args, scheduler, warp);
        const Tile &tile = scheduler.tile;
        Pipeline pipeline(args);
        wait_for_previous_kernel();
        for (; scheduler.has_tile; scheduler.advance()) {
            const GatheredRows rows(args, tile, warp - 1);
#pragma unroll 1
            for (int step = 0; step < tile.steps; step++, pipeline.advance()) {
                pipeline.wait_until_empty();
                rows.copy_elements(tile.k_of<A>(step), pipeline);
                if constexpr (GATHERED_SCALES_AT > 0) rows.copy_scales(tile.first_step + step, pipeline);
                barrier_arrive_after_copies(pipeline.full());
            }
        }
        wait_for_copies();
    }
};

#endif
