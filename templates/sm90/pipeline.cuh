// The circular buffer of stages between the producer warps and the math warps.
#ifndef BSM_SM90_PIPELINE_CUH
#define BSM_SM90_PIPELINE_CUH

#include "sm90/tile.cuh"

// A position in the pipeline. A stage holds one step of A and B. Its metadata holds its full and empty barriers, and
// the step's scales.
class Pipeline {
    const Args &args;
    u32 stage, parity = 0;
    u32 offset, metadata_at; // found on leaving a stage, so that no wgmma waits for them. The offset counts 16 bytes.

    DEVICE u32 empty() const { return metadata() + 8; }

    DEVICE void move_to(u32 next) {
        stage = next;
        offset = stage * (STAGE_BYTES / 16);
        metadata_at = shared_base() + args.metadata_at + stage * METADATA_BYTES;
        keep_in_register(offset);
        keep_in_register(metadata_at);
    }

  public:
    DEVICE explicit Pipeline(const Args &args, u32 stage = 0) : args(args) { move_to(stage); }

    DEVICE u32 tiles() const { return shared_base() + STAGES_AT + 16 * offset; }
    DEVICE u32 tiles_for_wgmma() const { return (shared_base() + STAGES_AT & 0x3FFFF) / 16 + offset; }
    DEVICE u32 metadata() const { return metadata_at; }
    DEVICE u32 full() const { return metadata(); }
    DEVICE u32 phase() const { return parity; }

    DEVICE void init(u32 producer_arrivals) const {
        constexpr u32 CONSUMER_ARRIVALS = CONSUMER_WARPS * MULTICAST_BLOCKS;
        barrier_init(full(), producer_arrivals);
        barrier_init(empty(), CONSUMER_ARRIVALS);
        if (STAGE_PARTS > 1) barrier_init(last_part().full(), 1), barrier_init(last_part().empty(), CONSUMER_ARRIVALS);
    }

    // Where stages are so large that few fit, the second box of their columns has barriers of its own, so that the rest
    // is filled again sooner.
    DEVICE Pipeline last_part() const {
        Pipeline part = *this;
        part.metadata_at += 16 * (STAGE_PARTS - 1);
        return part;
    }

    // Gathered rows are written through the generic proxy, and their producers do not wait to see them land.
    DEVICE void wait_until_full() const {
        barrier_wait(full(), parity);
        if (GATHER > 0) publish_to_async_proxy();
    }

    DEVICE void wait_until_empty() const { barrier_wait(empty(), parity ^ 1); }

    // Every block that multicasts may write into this stage, so each is told that the warp has done with it.
    DEVICE void release() const {
        if constexpr (MULTICAST_BLOCKS > 1) {
            if (lane() < MULTICAST_BLOCKS) barrier_arrive_remote(in_block(empty(), rank_of_first_tile() + lane()));
        } else {
            if (lane() == 0) barrier_arrive(empty());
        }
    }

    // `steps` is at most the number of stages.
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

#endif
