// The ring of stages between the loading warps and the computing ones, and the block's other barriers.
#ifndef BSM_SM90_RING_CUH
#define BSM_SM90_RING_CUH

#include "sm90/scheduler.cuh"

// A position in the ring. A stage holds one step of A and B; its notes hold two barriers and the step's scales.
class Ring {
    const Args &args;
    u32 stage = 0, parity = 0;

    DEVICE u32 empty() const { return notes() + 8; }

  public:
    DEVICE explicit Ring(const Args &args, u32 stage = 0) : args(args), stage(stage) {}

    DEVICE u32 tiles() const { return shared_base() + RING_AT + stage * STAGE_BYTES; }
    DEVICE u32 notes() const { return shared_base() + args.stage_notes_at + stage * NOTE_BYTES; }
    DEVICE u32 full() const { return notes(); }

    DEVICE void init() const {
        barrier_init(full(), (GATHER ? 32 * LOADER_WARPS : 1) + (HAS_STEP_SCALES ? 32 : 0) + (DECODER_WARPS > 0));
        barrier_init(empty(), TEAM_WARPS * PATCH_BLOCKS);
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

    DEVICE void advance() {
        if (++stage == args.stages) {
            stage = 0;
            parity ^= 1;
        }
    }

    DEVICE void skip(u32 steps) {
        const u32 laps = (stage + steps) / args.stages;
        stage += steps - laps * args.stages;
        parity ^= laps & 1;
    }
};

// The first four exist once for each team.
enum Barrier {
    TURN = 0,
    VECTORS_FULL = 2,
    VECTORS_EMPTY = 4,
    TRIMMED = 6,
    INBOXES_FREE = 8,
    INBOX_FULL,
    BARRIER_COUNT
};
static_assert(8 * BARRIER_COUNT == BARRIER_BYTES);

DEVICE u32 barrier_of(const Args &args, Barrier which, int team = 0) {
    return shared_base() + args.barriers_at + 8 * (which + team);
}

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
    }
    publish_barriers();
}

#endif
