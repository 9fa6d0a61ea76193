// The producer that brings A and B into the pipeline by TMA. It is one thread.
#ifndef BSM_SM90_LOADERS_TMA_CUH
#define BSM_SM90_LOADERS_TMA_CUH

#include "sm90/pipeline.cuh"
#include "sm90/tile_queue.cuh"

// Blocks that share a tile each fetch a slice of its lines, and multicast that to the others.
//
// TMA takes several times longer to zero a row past the edge than to load one. So the slice at the edge has a shorter
// box. Those past it load the first rows instead, as each block must still pace its sharers. What lies in rows past
// the edge reaches only outputs that are never stored.
template <class X> class TmaSlice {
    // A transposed operand has K for its lines, and comes as one box for each 64 of its rows.
    static constexpr int WIDTH = X::ROW_BYTES < LINE_BYTES ? X::ROW_BYTES : LINE_BYTES;
    static constexpr int BOX_LINES = X::IS_K_MAJOR ? X::EXTENT : MMA_M;
    // No slice may hold both gates and ups, so a block that has no sharers takes two.
    static constexpr int SLICES = IS_IN_HALVES<X::SIDE> && X::IS_K_MAJOR && X::SHARERS == 1 ? 2 : 1;
    static constexpr int LINES = BOX_LINES / X::SHARERS / SLICES;
    static constexpr int LOADED_ROW_BYTES = LOADED_BY_TMA[X::SIDE] ? X::ROW_BYTES : 0;
    static constexpr int BOXES = X::EXTENT * LOADED_ROW_BYTES / (BOX_LINES * WIDTH);

    const Args &args;
    const Tile &tile;
    const int rows_left;
    u32 map_at; // in bytes from the first map

    static DEVICE int first_line() { return MULTICASTS ? cluster_index<1 - X::SIDE>() * LINES : 0; }
    static DEVICE u32 short_lines(const Args &args) { return u32(args.loaded_rows[X::SIDE]) % LINES; }

    static DEVICE u16 sharers() {
        u32 ranks = 0;
        for (int i = 0; i < X::SHARERS; i++)
            ranks |= 1 << (X::SIDE ? cluster_index<1>() * B::SHARERS + i : i * B::SHARERS + cluster_index<0>());
        return ranks << rank_of_first_tile();
    }

    // Calls use(map, offset within the stage, x, y, z) for each box.
    template <int FIRST = 0, int END = BOXES, class Use> DEVICE void for_each_box(int step, Use use) const {
        const int k = tile.k_of<X>(step);
        const int group = args.operands[X::SIDE].group_stride ? tile.group : 0;
        const int first_row = X::IS_K_MAJOR && rows_left <= first_line() ? -first_line() : tile.first[X::SIDE];
        const void *map = reinterpret_cast<const u8 *>(args.operand_maps[X::SIDE]) + map_at;
#pragma unroll
        for (int i = FIRST * SLICES; i < END * SLICES; i++) {
            const int box = i / SLICES, line = first_line() + i % SLICES * LINES,
                      along = box * WIDTH / X::ELEMENT_BYTES;
            const int place = X::IS_K_MAJOR ? line : along;
            const int row = IS_IN_HALVES<X::SIDE> ? row_at<X::SIDE>(args, tile, place) : first_row + place;
            use(map, X::AT + (box * BOX_LINES + line) * WIDTH, X::IS_K_MAJOR ? k + along : row,
                X::IS_K_MAJOR ? row : k + line, group);
        }
    }

  public:
    DEVICE TmaSlice(const Args &args, const Tile &tile)
        : args(args), tile(tile), rows_left(args.loaded_rows[X::SIDE] - tile.first[X::SIDE]) {
        map_at = rows_left - first_line() < LINES && short_lines(args) > 0 ? sizeof(bsm_tensor_map) : 0;
        keep_in_register(map_at);
    }

    static DEVICE void prefetch_maps(const Args &args) {
        if (BOXES > 0 && args.loaded_rows[X::SIDE] >= LINES) tma_prefetch_map(&args.operand_maps[X::SIDE][0]);
        if (BOXES > 0 && short_lines(args) > 0) tma_prefetch_map(&args.operand_maps[X::SIDE][1]);
    }

    // The bytes that all sharers' slices bring in one step.
    DEVICE u32 bytes() const {
        const u32 short_slices =
            short_lines(args) > 0 ? X::SHARERS - u32(max(0, min(rows_left, X::EXTENT))) / LINES : 0;
        return (X::EXTENT - short_slices * (LINES - short_lines(args))) * LOADED_ROW_BYTES;
    }

    template <int FIRST = 0, int END = BOXES> DEVICE void load(int step, const Pipeline &pipeline) const {
        const u64 policy = args.operand_policies[X::SIDE];
        for_each_box<FIRST, END>(step, [&](const void *map, u32 offset, int x, int y, int z) {
            if constexpr (X::SHARERS > 1)
                tma_multicast(pipeline.tiles() + offset, map, x, y, z, pipeline.full(), policy, sharers());
            else
                tma_load(pipeline.tiles() + offset, map, x, y, z, pipeline.full(), policy);
        });
    }

    DEVICE void prefetch(int step) const {
        for_each_box(step, [](const void *map, u32, int x, int y, int z) { tma_prefetch(map, x, y, z); });
    }
};

using LoaderOfB = Mainloop::LoaderOfB<TmaSlice<B>>;

// Starts on B while the previous kernel still runs, and returns how many steps of it are already in the pipeline.
// L2 is where that kernel's writes land, so fetching into it is always safe.
DEVICE int start_on_b(const Args &args, const Tile &tile) {
    const LoaderOfB b(args, tile);
    const int steps = min(args.prefetch_steps, tile.steps);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        if (args.constant_b)
            b.load(step, Pipeline(args, step));
        else
            b.prefetch(step);
    }
    return args.constant_b ? steps : 0;
}

template <class R, class C>
DEVICE void load_in_two_parts(const TmaSlice<R> &rows, const TmaSlice<C> &columns, int step, bool has_rows,
                              const Pipeline &pipeline) {
    barrier_arrive_expecting(pipeline.full(), rows.bytes() + columns.bytes() / 2);
    if (!has_rows) rows.load(step, pipeline);
    columns.template load<0, 1>(step, pipeline);
    pipeline.last_part().wait_until_empty();
    barrier_arrive_expecting(pipeline.last_part().full(), columns.bytes() / 2);
    columns.template load<1, 2>(step, pipeline.last_part());
}

template <class Scheduler> DEVICE void load_operands(const Args &args, Scheduler &scheduler) {
    const Tile &tile = scheduler.tile;
    scheduler.leave_to_one_thread();
    Pipeline pipeline(args);
    int started = scheduler.has_tile ? start_on_b(args, tile) : 0;
    wait_for_previous_kernel();
    if (args.release_early) let_next_kernel_start();
    for (TileQueue queue(args); scheduler.has_tile; started = 0) {
        const TmaSlice<A> a(args, tile);
        const LoaderOfB b(args, tile);
#pragma unroll 1
        for (int step = 0; step < tile.steps; step++, pipeline.advance()) {
            pipeline.wait_until_empty();
            if constexpr (STAGE_PARTS > 1) {
                load_in_two_parts<Rows, Columns>({args, tile}, {args, tile}, step, step < started, pipeline);
            } else {
                barrier_arrive_expecting(pipeline.full(), a.bytes() + b.bytes());
                if (step >= started) b.load(step, pipeline);
                a.load(step, pipeline);
            }
        }
        scheduler.advance();
        queue.send(tile, scheduler.has_tile);
    }
    let_next_kernel_start();
    // The block must outlive the arrivals that its cluster still owes it.
    if constexpr (MULTICAST_BLOCKS > 1)
        for (u32 i = 0; i < args.stages; i++, pipeline.advance()) pipeline.last_part().wait_until_empty();
}

struct TmaLoader {
    static constexpr u32 ARRIVALS = 1;

    static DEVICE void prefetch_maps(const Args &args) {
        if (args.steps > 0) LoaderOfB::prefetch_maps(args), TmaSlice<A>::prefetch_maps(args);
    }

    template <class Scheduler> static DEVICE void load(const Args &args, Scheduler &scheduler, int) {
        if (elect_one()) load_operands(args, scheduler);
    }
};

#endif
