// Hopper's GEMM: a scheduler, a main loop and an epilogue, on persistent blocks whose warps either load or compute.
#include "sm90/decoders.cuh"
#include "sm90/epilogue.cuh"
#include "sm90/loaders.cuh"
#include "sm90/ragged.cuh"

DEVICE void compute(const Args &args, u32 warp) {
    const Seat seat = {TEAMS > 1 ? warp / TEAM_WARPS : 0, TEAMS > 1 ? warp % TEAM_WARPS : warp};
    Scheduler scheduler(args);
    Ring ring(args);
    Epilogue epilogue(args, seat);
    if constexpr (FOLD) {
        if (warp == 0) read_verdict(args);
        if (warp_uniform(are_wide(args))) help_to_expand(args, warp);
    }
    scheduler.advance();
    wait_for_previous_kernel();
    for (u32 count = 0, trims = 0; scheduler.has_tile; scheduler.advance(), count++) {
        const Tile &tile = scheduler.tile;
        if (count % TEAMS != seat.team) {
            ring.skip(tile.steps);
            continue;
        }
        Accumulator sum = {};
        // Teams take turns on the tensor cores, so that one's epilogue hides under the other's main loop.
        if (TEAMS > 1) barrier_wait(barrier_of(args, TURN, seat.team), (count / TEAMS & 1) ^ (seat.team == 0));
        const auto pass_turn = [&] {
            if (TEAMS > 1 && lane() == 0) barrier_arrive(barrier_of(args, TURN, 1 - seat.team));
        };
        if constexpr (CUT == 2)
            sum_trimmed(args, tile, sum, ring, seat, trims, pass_turn);
        else if (is_idle(tile, seat))
            pass_over(ring, tile.steps);
        else
            sum_tile(args, tile, sum, ring, seat, pass_turn);
        if (tile.is_split) gather_parts(args, sum, seat);
        epilogue.store(tile, sum);
    }
    epilogue.wait_for_slots();
}

DEVICE void load(const Args &args, Scheduler &scheduler, int warp) {
    if (warp < LOADER_WARPS) {
        if constexpr (GATHER)
            gather_operands(args, scheduler, 32 * warp + lane());
        else if (elect_one())
            load_operands(args, scheduler);
    } else if (HAS_STEP_SCALES && warp == LOADER_WARPS) {
        if constexpr (BLOCK_SCALED) {
            if (args.bulk_scales)
                load_block_scales<true>(args, scheduler);
            else
                load_block_scales<false>(args, scheduler);
        }
        if constexpr (DECODE_ROWS) load_microscales(args, scheduler);
    } else if (HAS_VECTORS && warp == LOADER_WARPS + HAS_STEP_SCALES) {
        load_vectors(args, scheduler);
    } else if constexpr (DECODER_CREWS > 0) {
        const int decoder = warp - (LOADER_WARPS + HAS_STEP_SCALES + HAS_VECTORS);
        if (decoder < DECODER_CREWS * DECODER_CREW) decode_columns<Columns>(args, scheduler, decoder);
    }
}

extern "C" __global__ __launch_bounds__(THREADS,
                                        BLOCKS_PER_SM) void blocksmith_gemm(const __grid_constant__ Args args) {
    const int warp = warp_uniform(threadIdx.x / 32);
    if (warp == COMPUTE_WARPS && elect_one()) {
        if (!GATHER && args.steps > 0) TmaSlice<B>::prefetch_maps(args), TmaSlice<A>::prefetch_maps(args);
        if (STORE_SLOTS > 0) tma_prefetch_map(&args.d_map);
    }
    Scheduler scheduler(args); // of the loading warps
    if (warp < COMPUTE_WARPS && elect_one()) init_barriers(args, warp);
    if (warp >= COMPUTE_WARPS && Scheduler::STARTS_AT_ONCE) scheduler.advance();
    if (HAS_ROSTER && warp == 0) Roster(args).fill();
    __syncthreads();

    // No warp may touch another block before that block's barriers exist. Loaders do so only to multicast.
    if (CLUSTER_BLOCKS > 1) cluster_arrive();
    if (CLUSTER_BLOCKS > 1 && (PATCH_BLOCKS > 1 || warp < COMPUTE_WARPS)) cluster_wait();

    if (warp < COMPUTE_WARPS) {
        if constexpr (LOADER_REGISTERS > 0) grow_registers<COMPUTE_REGISTERS>();
        compute(args, warp);
    } else {
        if constexpr (LOADER_REGISTERS > 0) shrink_registers<LOADER_REGISTERS>();
        if (!Scheduler::STARTS_AT_ONCE) scheduler.advance();
        load(args, scheduler, warp - COMPUTE_WARPS);
    }
}
