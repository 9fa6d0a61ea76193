// The warps that decode the columns, or put them in the order of decoded rows, on their way into the ring.
//
// A crew of them shares a step by its rows. Crews take steps in turns, and load before they wait, so that their
// latencies overlap.
#ifndef BSM_SM90_DECODERS_CUH
#define BSM_SM90_DECODERS_CUH

#include "sm90/ring.cuh"

// A warp's runs, four for each of eight rows, become two boxes of lines in the order in which wgmma takes fragments.
template <class Source> DEVICE void stage_runs(const Source &run, u32 first_line, u32 box_bytes) {
#pragma unroll
    for (int i = 0; i < 4 * Source::TERMS; i++) {
        u32 pairs[4];
        run.decode(i % 4, pairs, i / 4);
        const u32 row = lane() % 8, unit = i % 2 * 4 + lane() / 8;
        store_matrices<false>(first_line + i / 2 * box_bytes + row * LINE_BYTES + (unit ^ row) * 16, pairs[0], pairs[1],
                              pairs[2], pairs[3]);
    }
}

// A warp's rows of one tile. Those past the edge reach only outputs that are never stored.
template <class X> class Decoder {
    using Source = typename X::Source;
    static constexpr int BATCH = (X::EXTENT / 8 + DECODER_CREW - 1) / DECODER_CREW; // runs of each thread

    const Args &args;
    const uint4 *elements; // of the first run; the others lie eight rows apart
    const u8 *scales[BATCH];
    Source runs[BATCH];
    int first_row, rows_left, runs_left;

  public:
    DEVICE Decoder(const Args &args, const Tile &tile, int place, int step) : args(args), first_row(8 * BATCH * place) {
        const int row = tile.first[X::SIDE] + first_row + lane() / 4, run = 4 * (tile.first_step + step) + lane() % 4;
        elements = Source::elements_at(args.operands[X::SIDE], tile.group, row, run);
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            scales[i] = Source::template scales_at<X::SCALES_LIE>(args.scales[X::SIDE], tile.group, row + 8 * i, run);
        rows_left = min(tile.first[X::SIDE] + X::EXTENT, tile.end_along(args, X::SIDE)) - row;
        runs_left = args.sides[2] / RUN - run;
    }

    // And moves on to the crew's next step.
    DEVICE void load() {
        const i64 eight_rows = 8 * Source::units_in(args.operands[X::SIDE].row_stride);
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            runs[i].load(elements + i * eight_rows, scales[i], 8 * i < rows_left && runs_left > 0);
            scales[i] += scale_past_first<X::SCALES_LIE>(4 * DECODER_CREWS * Source::SCALES);
        }
        elements += Source::units_in(4 * DECODER_CREWS * RUN);
        runs_left -= 4 * DECODER_CREWS;
    }

    DEVICE void stage(const Ring &ring) const {
        constexpr int OF_LAST_WARP = X::EXTENT / 8 - BATCH * (DECODER_CREW - 1);
#pragma unroll
        for (int i = 0, row = first_row; i < BATCH; i++, row += 8)
            if (i < OF_LAST_WARP || row < X::EXTENT)
                stage_runs(runs[i], ring.tiles() + X::AT + row * LINE_BYTES, X::EXTENT * LINE_BYTES);
    }
};

template <class X> DEVICE void decode_columns(const Args &args, Scheduler &scheduler, int warp) {
    const Tile &tile = scheduler.tile;
    int step = warp / DECODER_CREW;
    Ring ring(args, step);
    for (; scheduler.has_tile; step -= tile.steps, scheduler.advance()) {
        Decoder<X> decoder(args, tile, warp % DECODER_CREW, step);
        wait_for_previous_kernel();
#pragma unroll 1
        for (; step < tile.steps; step += DECODER_CREWS, ring.advance(DECODER_CREWS)) {
            decoder.load();
            ring.wait_until_empty();
            decoder.stage(ring);
            publish_to_async_proxy();
            __syncwarp();
            if (lane() == 0) barrier_arrive(ring.full());
        }
    }
}

#endif
