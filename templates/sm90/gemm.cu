// Hopper's GEMM, on persistent blocks whose warps either produce or do math. The prelude includes the parts that this
// kernel uses: one of mainloops/, one of groups/, one of loaders/ and one of epilogues/.
#include "prelude.cuh"
#include "sm90/head_start.cuh"
#include "sm90/scheduler.cuh"

// The prelude includes this only where it is called.
template <class Scheduler> __device__ void load_epilogue_vectors(const Args &args, Scheduler &scheduler);

// One thread of each math warp calls this. A warp can initialise only one barrier at a time.
DEVICE void init_barriers(const Args &args, int warp) {
#pragma unroll 1
    for (u32 stage = warp; stage < args.stages; stage += MATH_WARPS)
        Pipeline(args, stage).init(Loader::ARRIVALS + Mainloop::arrivals(args));
    if (STAGGERS && warp < CONSUMER_WARPGROUPS - 1) barrier_init(barrier_of(args, MATH_ORDER, warp), 4);
    Epilogue::init_barriers(args, warp);
    if (warp < CONSUMERS) {
        if (CONSUMERS > 1) barrier_init(barrier_of(args, MATH_ORDER, warp), CONSUMER_WARPS);
        if (HAS_EPILOGUE_VECTORS) barrier_init(barrier_of(args, VECTORS_FULL, warp), 32);
        if (HAS_EPILOGUE_VECTORS) barrier_init(barrier_of(args, VECTORS_EMPTY, warp), CONSUMER_WARPS);
        Groups::init_barriers(args, warp);
        if (REDUCTION_IN_STAGES) barrier_init(barrier_of(args, REDUCTION_FREE), CONSUMER_WARPS * SPLIT);
        if (SPLIT > 1) barrier_init(barrier_of(args, REDUCTION_FULL), 1);
        Mainloop::init_barriers(args, warp);
    }
    publish_barriers();
}

DEVICE void produce(const Args &args, Scheduler &scheduler, int warp) {
    constexpr int VECTOR_WARP = LOADER_WARPS + SCALE_WARPS, FIRST_TRANSFORM_WARP = VECTOR_WARP + HAS_EPILOGUE_VECTORS;
    if (warp < LOADER_WARPS) {
        Loader::load(args, scheduler, warp);
    } else if (SCALE_WARPS > 0 && warp == LOADER_WARPS) {
        if constexpr (SCALE_WARPS > 0) Mainloop::load_scales(args, scheduler);
    } else if (HAS_EPILOGUE_VECTORS && warp == VECTOR_WARP) {
        if constexpr (HAS_EPILOGUE_VECTORS) load_epilogue_vectors(args, scheduler);
    } else if constexpr (TRANSFORM_WARPS > 0) {
        const int index = warp - FIRST_TRANSFORM_WARP;
        if (index < TRANSFORM_WARPS) Mainloop::transform(args, scheduler, index);
    }
}

// Warpgroups that share a tile would reach their epilogues together, and leave the tensor cores idle. So each takes its
// last steps only after the one before has issued all of its own. A tile must be longer than the pipeline, or one
// warpgroup could lap the next at their barrier.
DEVICE void consume_staggered(const Args &args, const Tile &tile, Accumulator &sum, Pipeline &pipeline,
                              const MathWarp &warp, u32 count) {
    const u32 warpgroup = warp.index / 4;
    Tile part = tile;
    part.steps -= args.stagger;
#pragma unroll 1
    for (bool is_tail = false;; is_tail = true) {
        Groups().consume(args, part, sum, pipeline, warp, [&] {
            if (is_tail && warpgroup < CONSUMER_WARPGROUPS - 1 && lane() == 0)
                barrier_arrive(barrier_of(args, MATH_ORDER, warpgroup));
        });
        if (is_tail) return;
        part.first_step = part.steps, part.steps = args.stagger;
        if (warpgroup > 0) barrier_wait(barrier_of(args, MATH_ORDER, warpgroup - 1), count & 1);
    }
}

DEVICE void consume(const Args &args, u32 math_warp) {
    const MathWarp warp = {CONSUMERS > 1 ? math_warp / CONSUMER_WARPS : 0,
                           CONSUMERS > 1 ? math_warp % CONSUMER_WARPS : math_warp};
    Scheduler scheduler(args);
    Pipeline pipeline(args);
    Epilogue epilogue(args, warp);
    Mainloop::start(args, math_warp);
    scheduler.advance();
    wait_for_previous_kernel();
    Groups groups;
    TileQueue queue(args);
    for (u32 count = 0; scheduler.has_tile; scheduler.advance(queue), count++) {
        const Tile &tile = scheduler.tile;
        if (count % CONSUMERS != warp.consumer) {
            pipeline.skip(tile.steps);
            continue;
        }
        Accumulator sum = {};
        // Consumers take turns on the tensor cores, so that one's epilogue hides under the other's main loop.
        if (CONSUMERS > 1)
            barrier_wait(barrier_of(args, MATH_ORDER, warp.consumer), (count / CONSUMERS & 1) ^ (warp.consumer == 0));
        if constexpr (STAGGERS)
            consume_staggered(args, tile, sum, pipeline, warp, count);
        else
            groups.consume(args, tile, sum, pipeline, warp, [&] {
                if (CONSUMERS > 1 && lane() == 0) barrier_arrive(barrier_of(args, MATH_ORDER, 1 - warp.consumer));
            });
        epilogue.store(tile, sum);
    }
    epilogue.wait_for_stores();
}

extern "C" __global__ __launch_bounds__(THREADS,
                                        BLOCKS_PER_SM) void blocksmith_gemm(const __grid_constant__ Args args) {
    const HeadStart head_start(args.head_start);
    const int warp = warp_uniform(threadIdx.x / 32);
    if (warp == MATH_WARPS && elect_one()) {
        Loader::prefetch_maps(args);
        Epilogue::prefetch_map(args);
        TileQueue::init_barriers(args);
    }
    Scheduler scheduler(args); // of the producer warps
    if (warp < MATH_WARPS && elect_one()) init_barriers(args, warp);
    if (warp >= MATH_WARPS && Scheduler::STARTS_AT_ONCE) scheduler.advance();
    if (warp == 0) Groups::fill_table(args);
    __syncthreads();

    // No warp may touch another block before that block's barriers exist. Producers do so only to multicast.
    if (CLUSTER_BLOCKS > 1) cluster_arrive();
    if (CLUSTER_BLOCKS > 1 && (MULTICAST_BLOCKS > 1 || warp < MATH_WARPS)) cluster_wait();

    if (warp < MATH_WARPS) {
        if constexpr (PRODUCER_REGISTERS > 0) grow_registers<MATH_REGISTERS>();
        consume(args, warp);
        head_start.end();
    } else {
        if constexpr (PRODUCER_REGISTERS > 0) shrink_registers<PRODUCER_REGISTERS>();
        if (!Scheduler::STARTS_AT_ONCE) scheduler.advance();
        produce(args, scheduler, warp - MATH_WARPS);
    }
}
