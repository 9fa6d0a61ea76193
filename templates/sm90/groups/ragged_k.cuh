// Groups that are ragged along K, as in the gradient of experts' weights. Each has a whole matrix of D.
#ifndef BSM_SM90_GROUPS_RAGGED_K_CUH
#define BSM_SM90_GROUPS_RAGGED_K_CUH

#include "sm90/groups/table.cuh"

// A group shares its first and last step with its neighbours, whose elements are zeroed here.
// Both operands need it, since zero times NaN is NaN.
template <class X> DEVICE void trim(const Tile &tile, u32 stage, const MathWarp &warp) {
    constexpr int UNITS = LINE_BYTES / 16, ELEMENTS = 16 / X::ELEMENT_BYTES;
    const int begin = tile.begin - tile.k_of<X>(0), end = tile.end - tile.k_of<X>(0);
    if (begin <= 0 && end >= X::STEP_K) return;
#pragma unroll 1
    for (int i = 32 * warp.index + lane(); i < X::EXTENT * UNITS; i += 32 * CONSUMER_WARPS) {
        const int line = i / UNITS, k = X::IS_K_MAJOR ? (i ^ line) % UNITS * ELEMENTS : line % MMA_M;
        const uint4 unit = load_shared_words(stage + X::AT + 16 * i);
        u32 words[4] = {unit.x, unit.y, unit.z, unit.w};
        if (k >= begin && k + (X::IS_K_MAJOR ? ELEMENTS : 1) <= end) continue;
#pragma unroll
        for (int byte = 0; byte < 16; byte += X::ELEMENT_BYTES) {
            const int own_k = X::IS_K_MAJOR ? k + byte / X::ELEMENT_BYTES : k;
            if (own_k < begin || own_k >= end)
                words[byte / 4] &= ~((X::ELEMENT_BYTES == 2 ? 0xFFFFu : 0xFFu) << byte % 4 * 8);
        }
        store_shared4(stage + X::AT + 16 * i, words);
    }
}

class Groups : public GroupsDefaults {
    ConsumerSync sync;

  public:
    static DEVICE void fill_table(const Args &args) { GroupTable(args).fill(); }

    static DEVICE void init_barriers(const Args &args, int consumer) { ConsumerSync::init(args, consumer); }

    template <class Scheduler> static DEVICE bool locate(const Args &args, Scheduler &scheduler, u32 index) {
        const GroupTable table(args);
        Tile &tile = scheduler.tile;
        tile.group = divide(index, args.schedule.per_group);
        rasterize(args, tile, index, args.schedule.tiles_m, args.schedule.tiles_n);
        tile.begin = table.begin_of(tile.group), tile.end = table.end_of(tile.group);
        return true;
    }

    template <class Scheduler> static DEVICE u32 count_steps(const Args &, Scheduler &scheduler) {
        return Span{scheduler.tile.begin, scheduler.tile.end}.strips(A::STEP_K);
    }

    // Sums all steps but the last, and then the last. The first step of each part is trimmed.
    template <class Callback>
    DEVICE void consume(const Args &args, Tile part, Accumulator &sum, Pipeline &pipeline, const MathWarp &warp,
                        Callback all_issued) {
#pragma unroll 1
        for (int left = part.steps; left > 0; left -= part.steps, part.first_step += part.steps) {
            part.steps = max(left - 1, 1);
            pipeline.wait_until_full();
            trim<A>(part, pipeline.tiles(), warp);
            trim<B>(part, pipeline.tiles(), warp);
            publish_to_async_proxy();
            sync(args, warp);
            Mainloop::consume(args, part, sum, pipeline, warp, [] {});
        }
        all_issued();
    }
};

#endif
