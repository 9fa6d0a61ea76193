// The ring of stages between the loading warps and the computing ones.
#ifndef BSM_SM90_RING_CUH
#define BSM_SM90_RING_CUH

#include "sm90/scheduler.cuh"

// A position in the ring. A stage holds one step of A and B; its notes hold two barriers and the step's scales.
class Ring {
    const Args &args;
    u32 stage, parity = 0;
    u32 offset, notes_at; // found on leaving a stage, so that no wgmma waits for them. The offset counts 16 bytes.

    DEVICE u32 empty() const { return notes() + 8; }

    DEVICE void move_to(u32 next) {
        stage = next;
        offset = stage * (STAGE_BYTES / 16);
        notes_at = shared_base() + args.stage_notes_at + stage * NOTE_BYTES;
        keep_in_register(offset);
        keep_in_register(notes_at);
    }

  public:
    DEVICE explicit Ring(const Args &args, u32 stage = 0) : args(args) { move_to(stage); }

    DEVICE u32 tiles() const { return shared_base() + RING_AT + 16 * offset; }
    DEVICE u32 tiles_for_wgmma() const { return (shared_base() + RING_AT & 0x3FFFF) / 16 + offset; }
    DEVICE u32 notes() const { return notes_at; }
    DEVICE u32 full() const { return notes(); }

    // Microscales that come ahead of their stage have a place for each of two laps.
    DEVICE u32 microscales() const { return notes() + Rows::SCALES_AT + parity * SCALE_LAP_BYTES; }

    DEVICE void init() const {
        const u32 of_scales = BLOCK_SCALED ? args.scale_lanes + args.bulk_scales : 32 * DECODE_ROWS;
        barrier_init(full(), (GATHER ? 32 * LOADER_WARPS : 1) + of_scales + DECODER_CREW);
        barrier_init(empty(), TEAM_WARPS * PATCH_BLOCKS);
        if (HALVES) barrier_init(last_part().full(), 1), barrier_init(last_part().empty(), TEAM_WARPS * PATCH_BLOCKS);
    }

    // Stages of wide, decoded steps are so large that few fit. With HALVES, the second box of their columns has
    // barriers of its own, so that the rest is filled again sooner.
    DEVICE Ring last_part() const {
        Ring part = *this;
        part.notes_at += 16 * HALVES;
        return part;
    }

    DEVICE void wait_until_full() const { barrier_wait(full(), parity); }
    DEVICE void wait_until_empty() const { barrier_wait(empty(), parity ^ 1); }

    // Every block of the patch may write into this stage, so each is told that the warp has done with it.
    DEVICE void release() const {
        if constexpr (PATCH_BLOCKS > 1) {
            if (lane() < PATCH_BLOCKS) barrier_arrive_remote(in_block(empty(), first_rank_of_patch() + lane()));
        } else {
            if (lane() == 0) barrier_arrive(empty());
        }
    }

    // By at most a lap.
    DEVICE void advance(u32 steps = 1) {
        const bool wraps = stage + steps >= args.stages;
        parity ^= wraps;
        move_to(stage + steps - (wraps ? args.stages : 0));
    }

    DEVICE void skip(u32 steps) {
        const u32 laps = (stage + steps) / args.stages;
        parity ^= laps & 1;
        move_to(stage + steps - laps * args.stages);
    }
};

// One thread of each computing warp calls this. A warp can initialise only one barrier at a time.
DEVICE void init_barriers(const Args &args, int warp) {
#pragma unroll 1
    for (u32 stage = warp; stage < args.stages; stage += COMPUTE_WARPS) Ring(args, stage).init();
    if (warp < TEAMS) {
        if (TEAMS > 1) barrier_init(barrier_of(args, TURN, warp), TEAM_WARPS);
        if (HAS_VECTORS) barrier_init(barrier_of(args, VECTORS_FULL, warp), 32);
        if (HAS_VECTORS) barrier_init(barrier_of(args, VECTORS_EMPTY, warp), TEAM_WARPS);
        if (CUT == 2) barrier_init(barrier_of(args, TRIMMED, warp), 32 * TEAM_WARPS);
        if (INBOX_IN_RING) barrier_init(barrier_of(args, INBOXES_FREE), TEAM_WARPS * SPLIT);
        if (SPLIT > 1) barrier_init(barrier_of(args, INBOX_FULL), 1);
        if (FOLD && warp == 0) barrier_init(barrier_of(args, VERDICT_READ), 1);
    }
    publish_barriers();
}

#endif
