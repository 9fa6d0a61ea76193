// The main loop for microscaled weights, which Hopper's tensor cores do not take. TMA brings the rows' codes as they
// are, and the math warps decode them to 16 bits in registers, from which wgmma can take its rows. A step is 128
// elements: packed codes for the rows, and two lines for the columns.
//
// Decoding is cheapest if it may reorder K. The columns then come in that order too, from decoder warps or from the
// expanding prepass. With DECODE_IN_ORDER they come as they are, and the rows take more instructions.
#ifndef BSM_SM90_MAINLOOPS_DECODE_CUH
#define BSM_SM90_MAINLOOPS_DECODE_CUH

#include "formats/e2m1_table.cuh"
#include "sm90/mainloops/mainloop.cuh"
#include "sm90/microscaled.cuh"

// ---- The producer of the rows' microscales

// Scales may come ahead of their stage, so its metadata has a place for each of the two phases.
DEVICE u32 microscales_of(const Pipeline &stage) {
    constexpr int AT = STEP_SCALES_AT[Rows::SIDE];
    return stage.metadata() + AT + stage.phase() * SCALE_PHASE_BYTES;
}

// Microscales are copied in aligned words, so a row that starts inside one takes a word more. Scales past K become
// zeros, since padding may hold NaN.
//
// Where scales lie in rows, a copy for one step would touch a line of L1 for each lane. So neighbouring lanes take the
// same row, for SCALE_SPAN steps.
class MicroscaleStream {
    static constexpr Layout LAYOUT = SCALE_LAYOUT_OF<Rows>;
    static constexpr int PER_STEP = 4 * ChunkOf<Rows>::SCALES, WORDS = PER_STEP / 4 + (LAYOUT == ROW_MAJOR);
    static constexpr int ROWS_AT_ONCE = 32 / SCALE_SPAN;

    const u8 *next[Rows::EXTENT / MMA_M]; // for a lane's first row of each row block
    i64 to_next_row;
    int rows_left, skew, bytes_left;

    static DEVICE int own_row() { return lane() / SCALE_SPAN; }
    static DEVICE int own_step() { return lane() % SCALE_SPAN; }

    // Calls use(whether it exists, place within the step's scales, address, bytes before the end of K) for this lane's
    // words.
    template <class Use> DEVICE void for_each_word(int rows, Use use) const {
#pragma unroll
        for (int block = 0; block < Rows::EXTENT / MMA_M; block++) {
            const u8 *first = next[block];
#pragma unroll
            for (int row = block * MMA_M; row < (block + 1) * MMA_M; row += ROWS_AT_ONCE, first += to_next_row) {
#pragma unroll
                for (int word = 0; word < WORDS; word++)
                    use(row < rows && (4 * word < PER_STEP || skew > 0), 4 * ((row + own_row()) * WORDS + word),
                        first + word * SCALE_WORD_STRIDE<LAYOUT>, bytes_left - 4 * word);
            }
        }
    }

    static DEVICE bool ends_inside_a_word(const Args &args, const Tile &tile) {
        const u32 row_bytes = args.sides[2] / CHUNK_SIZE * ChunkOf<Rows>::SCALES;
        return LAYOUT == ROW_MAJOR && (place_of(args, tile, args.sides[Rows::SIDE] - 1) + row_bytes) % 4;
    }

    // Takes a lane's last row of the matrix, if this tile has it. Returns the rows that are left to copy.
    DEVICE int gather_last_row(u32 to, int rows) const {
        const int turn = (rows - 1) / ROWS_AT_ONCE, row = turn * ROWS_AT_ONCE;
        if (rows <= 0 || row >= Rows::EXTENT) return rows;
        const u8 *from = next[0] + turn * to_next_row;
        if constexpr (IS_IN_HALVES<Rows::SIDE>) // then the tile is full
            from = next[Rows::EXTENT / MMA_M - 1] + (MMA_M / ROWS_AT_ONCE - 1) * to_next_row;
#pragma unroll 1
        for (int word = 0; word < WORDS; word++)
            store_shared(to + 4 * ((row + own_row()) * WORDS + word),
                         gather_word(from + 4 * word, bytes_left - 4 * word));
        __threadfence_block();
        return row;
    }

  public:
    static constexpr int ROW_BLOCK_BYTES = MMA_M * 4 * WORDS;

    // Where a row's scales start within the step's.
    static DEVICE u32 place_of(const Args &args, const Tile &tile, u32 row) {
        const bsm_view &view = args.scales[Rows::SIDE];
        const u32 skew =
            LAYOUT == ROW_MAJOR ? (tile.group * u32(view.group_stride) + row * u32(view.row_stride)) % 4 : 0;
        return row * 4 * WORDS + skew;
    }

    DEVICE MicroscaleStream(const Args &args, const Tile &tile) {
        const bsm_view &view = args.scales[Rows::SIDE];
        const int first_row = tile.first[Rows::SIDE] + own_row(), first = (tile.first_step + own_step()) * PER_STEP;
        skew = place_of(args, tile, own_row()) % 4;
#pragma unroll
        for (int block = 0; block < Rows::EXTENT / MMA_M; block++)
            next[block] =
                static_cast<const u8 *>(view.data) + tile.group * view.group_stride +
                first_scale_of<LAYOUT>(row_at<Rows::SIDE>(args, tile, block * MMA_M) + own_row(), view.row_stride) +
                scale_past_first<LAYOUT>(first) - skew;
        to_next_row = first_scale_of<LAYOUT>(ROWS_AT_ONCE, view.row_stride);
        rows_left = args.sides[Rows::SIDE] - first_row;
        bytes_left = skew + args.sides[2] / CHUNK_SIZE * ChunkOf<Rows>::SCALES - first;
    }

    DEVICE void prefetch() const {
        const int rows = bytes_left >= 4 * WORDS && own_step() == 0 ? rows_left : 0;
        for_each_word(rows, [&](bool exists, u32, const u8 *at, int bytes) {
            if (exists && (LAYOUT != ROW_MAJOR || bytes == bytes_left))
                prefetch_into_l2(at); // a row's first word will do
        });
    }

    DEVICE void copy_step(const Args &args, const Tile &tile, Pipeline pipeline, int step) {
        if (step % SCALE_SPAN) return;
        if (SCALE_SPAN > 1) pipeline.advance(own_step());
        const u32 to = microscales_of(pipeline);
        int rows = SCALE_SPAN == 1 || step + own_step() < tile.steps ? rows_left : 0;
        if (bytes_left >= 4 * WORDS) {
            for_each_word(
                rows, [&](bool exists, u32 place, const u8 *from, int) { copy_async_if(exists, to + place, from); });
        } else {
            if (ends_inside_a_word(args, tile)) rows = gather_last_row(to, rows);
            for_each_word(rows, [&](bool exists, u32 place, const u8 *from, int bytes) {
                copy_async_if(exists, to + place, from, max(0, min(4, bytes)));
            });
        }
#pragma unroll
        for (const u8 *&scales : next) scales += scale_past_first<LAYOUT>(SCALE_SPAN * PER_STEP);
        bytes_left -= SCALE_SPAN * PER_STEP;
    }
};

// ---- The producers of the columns
//
// A group of decoder warps shares a step by its rows. Groups take steps in turns, and load before they wait, so that
// their latencies overlap.

// A decoder warp's rows of one tile. Those past the edge reach only outputs that are never stored.
template <class X> class ColumnDecoder {
    using Source = ChunkOf<X>;
    static constexpr int CHUNKS = (X::EXTENT / 8 + DECODER_GROUP_WARPS - 1) / DECODER_GROUP_WARPS; // of each thread

    const Args &args;
    const uint4 *elements; // of the first chunk; the others lie eight rows apart
    const u8 *scales[CHUNKS];
    Source chunks[CHUNKS];
    int first_row, rows_left, chunks_left;

  public:
    DEVICE ColumnDecoder(const Args &args, const Tile &tile, int place, int step)
        : args(args), first_row(8 * CHUNKS * place) {
        const int row = tile.first[X::SIDE] + first_row + lane() / 4, chunk = 4 * (tile.first_step + step) + lane() % 4;
        elements = Source::elements_at(args.operands[X::SIDE], tile.group, row, chunk);
#pragma unroll
        for (int i = 0; i < CHUNKS; i++)
            scales[i] =
                Source::template scales_at<SCALE_LAYOUT_OF<X>>(args.scales[X::SIDE], tile.group, row + 8 * i, chunk);
        rows_left = min(tile.first[X::SIDE] + X::EXTENT, tile.end_along(args, X::SIDE)) - row;
        chunks_left = args.sides[2] / CHUNK_SIZE - chunk;
    }

    // Loads a step, and moves on to the group's next one.
    DEVICE void load() {
        const i64 eight_rows = 8 * Source::units_in(args.operands[X::SIDE].row_stride);
#pragma unroll
        for (int i = 0; i < CHUNKS; i++) {
            chunks[i].load(elements + i * eight_rows, scales[i], 8 * i < rows_left && chunks_left > 0);
            scales[i] += scale_past_first<SCALE_LAYOUT_OF<X>>(4 * DECODER_GROUPS * Source::SCALES);
        }
        elements += Source::units_in(4 * DECODER_GROUPS * CHUNK_SIZE);
        chunks_left -= 4 * DECODER_GROUPS;
    }

    DEVICE void stage(const Pipeline &pipeline) const {
        constexpr int OF_LAST_WARP = X::EXTENT / 8 - CHUNKS * (DECODER_GROUP_WARPS - 1);
#pragma unroll
        for (int i = 0, row = first_row; i < CHUNKS; i++, row += 8)
            if (i < OF_LAST_WARP || row < X::EXTENT)
                stage_chunks(chunks[i], pipeline.tiles() + X::AT + row * LINE_BYTES, X::EXTENT * LINE_BYTES);
    }
};

// ---- The consumer
//
// Each thread takes one chunk from each of its two rows of a row block. A step has four quarters, which each decode to
// the thread's share of two wgmmas. The eight wgmmas go in batches, each decoded while the one before multiplies.

constexpr int BATCH_QUARTERS = MMA_BATCH / 2;

// A thread's codes of one row. It takes one chunk for the whole step, which sets the order of K.
template <class X, bool IN_ORDER> class RowCodes {
    using Source = ChunkOf<X>;

    Source chunk;
    u32 codes_at, scales_at; // of the first row block, within a stage

  public:
    static constexpr bool HAS_SMALL_SCALE_PATH = Source::HAS_SMALL_SCALE_PATH;

    DEVICE RowCodes(const Args &args, const Tile &tile, u32 row) {
        const u32 swizzle = X::ROW_BYTES == LINE_BYTES ? row % 8 : 0;
        codes_at = row * X::ROW_BYTES + (lane() % 4 * Source::WORDS / 4 ^ swizzle) * 16;
        scales_at = MicroscaleStream::place_of(args, tile, row) + lane() % 4 * Source::SCALES;
        keep_in_register(codes_at);
        keep_in_register(scales_at);
    }

    DEVICE void read(const Pipeline &pipeline, int block, int batch) {
        if (batch > 0) return;
#pragma unroll
        for (int i = 0; i < Source::WORDS; i += 4)
            chunk.set_words(
                i, load_shared_words(pipeline.tiles() + X::AT + block * MMA_M * X::ROW_BYTES + (codes_at ^ 4 * i)));
        chunk.scales = load_shared_bytes<Source::SCALES>(microscales_of(pipeline) +
                                                         block * MicroscaleStream::ROW_BLOCK_BYTES + scales_at);
    }

    DEVICE void decode(int quarter, u32 (&pairs)[4]) const { chunk.decode(quarter, pairs); }

    DEVICE bool has_scale_at_most_one() const { return chunk.has_scale_at_most_one(); }
    DEVICE void decode_small_scale(int quarter, u32 (&pairs)[4]) const { chunk.template decode<true>(quarter, pairs); }
};

// In the order of K, a quarter is a chunk, of which wgmma wants one byte from each word of FP4.
template <class X> class RowCodes<X, true> {
    using Source = ChunkOf<X>;

    static constexpr bool IS_MX = MICROSCALE[X::SIDE] == E8M0;

    E2m1Table<WIDE_TYPE, IS_MX ? 0 : 7> table; // NVFP4 comes out as small as from Source::decode()
    Source chunks[BATCH_QUARTERS];
    u32 codes_at, scales_at;

    static DEVICE u32 factor_of(const Source &chunk, int half) {
        if constexpr (IS_MX) return twice(e8m0_to_bf16(chunk.scales));
        const u32 both = e4m3_to_fp16(chunk.scales);
        const u16 own = half ? half_of<1>(both) : half_of<0>(both);
        return WIDE_TYPE == FP16 ? pair_of(own, own) : pack_bf16(widen_fp16(own), widen_fp16(own));
    }

  public:
    static constexpr bool HAS_SMALL_SCALE_PATH = false;

    DEVICE RowCodes(const Args &args, const Tile &tile, u32 row)
        : codes_at(row * X::ROW_BYTES + row / 2 % 4 * 16), scales_at(MicroscaleStream::place_of(args, tile, row)) {
        keep_in_register(codes_at);
        keep_in_register(scales_at);
    }

    DEVICE void read(const Pipeline &pipeline, int block, int batch) {
        const u32 codes = pipeline.tiles() + X::AT + block * MMA_M * X::ROW_BYTES;
        const u32 scales = microscales_of(pipeline) + block * MicroscaleStream::ROW_BLOCK_BYTES + scales_at;
#pragma unroll
        for (int i = 0, quarter = batch * BATCH_QUARTERS; i < BATCH_QUARTERS; i++, quarter++) {
            chunks[i].set_words(0, load_shared_words(codes + (codes_at ^ 16 * quarter)));
            chunks[i].scales = load_shared_bytes<Source::SCALES>(scales + quarter * Source::SCALES);
        }
    }

    DEVICE void decode(int quarter, u32 (&pairs)[4]) const {
        const Source &chunk = chunks[quarter % BATCH_QUARTERS];
#pragma unroll
        for (int i = 0; i < 4; i += 2)
            table.look_up(permute_bytes(chunk.words[i], chunk.words[i + 1], 0x40 + 0x11 * (lane() % 4)), pairs + i);
#pragma unroll
        for (int i = 0; i < 4; i++) pairs[i] = multiply_pairs<WIDE_TYPE>(pairs[i], factor_of(chunk, i / 2));
    }
};

// A part of a thread's two chunks, as the fragments of MMA_BATCH wgmmas.
template <bool SCALE_AT_MOST_ONE, class Codes>
DEVICE void decode_fragments(const Codes (&chunks)[2], int batch, u32 (&fragments)[MMA_BATCH][4]) {
#pragma unroll
    for (int i = 0; i < 2 * MMA_BATCH; i++) {
        const int row = i % 2, number = batch * MMA_BATCH + i / 2;
        u32 pairs[4];
        if constexpr (SCALE_AT_MOST_ONE)
            chunks[row].decode_small_scale(number / 2, pairs);
        else
            chunks[row].decode(number / 2, pairs);
        fragments[i / 2][row] = pairs[number % 2 * 2], fragments[i / 2][2 + row] = pairs[number % 2 * 2 + 1];
    }
}

template <class Codes> DEVICE void decode_batch(const Codes (&chunks)[2], int batch, u32 (&fragments)[MMA_BATCH][4]) {
    if constexpr (Codes::HAS_SMALL_SCALE_PATH) {
        if (__all_sync(~0u, chunks[0].has_scale_at_most_one() && chunks[1].has_scale_at_most_one()))
            return decode_fragments<true>(chunks, batch, fragments);
    }
    decode_fragments<false>(chunks, batch, fragments);
}

struct DecodeMainloop : MainloopDefaults {
    static_assert(SCALE_WARPS == 1 && TRANSFORM_WARPS == DECODER_GROUPS * DECODER_GROUP_WARPS);
    static_assert(Columns::ROW_BYTES == 2 * LINE_BYTES * ChunkOf<Columns>::TERMS, "a step is 128 elements");

    // Wide columns leave room for too few warpgroups to hide each other's decoding. Their batches are shorter, and the
    // codes of each are read before the one before it starts.
    static constexpr bool READS_AHEAD = MMA_BATCH == 2;

    static DEVICE u32 arrivals(const Args &) { return 32 + DECODER_GROUP_WARPS; }

    template <class Scheduler> static DEVICE void load_scales(const Args &args, Scheduler &scheduler) {
        Pipeline pipeline(args);
        for (bool is_first = true; scheduler.has_tile; scheduler.advance(), is_first = false) {
            MicroscaleStream scales(args, scheduler.tile);
            if (is_first && args.prefetch_steps > 0) scales.prefetch();
            wait_for_previous_kernel();
#pragma unroll 1
            for (int step = 0; step < scheduler.tile.steps; step++, pipeline.advance()) {
                pipeline.wait_until_empty();
                scales.copy_step(args, scheduler.tile, pipeline, step);
                barrier_arrive_after_copies(pipeline.full());
            }
        }
        wait_for_copies();
    }

    template <class Scheduler, class X = Columns>
    static DEVICE void transform(const Args &args, Scheduler &scheduler, int warp) {
        const Tile &tile = scheduler.tile;
        int step = warp / DECODER_GROUP_WARPS;
        Pipeline pipeline(args, step);
        for (; scheduler.has_tile; step -= tile.steps, scheduler.advance()) {
            ColumnDecoder<X> decoder(args, tile, warp % DECODER_GROUP_WARPS, step);
            wait_for_previous_kernel();
#pragma unroll 1
            for (; step < tile.steps; step += DECODER_GROUPS, pipeline.advance(DECODER_GROUPS)) {
                decoder.load();
                pipeline.wait_until_empty();
                decoder.stage(pipeline);
                publish_to_async_proxy();
                __syncwarp();
                if (lane() == 0) barrier_arrive(pipeline.full());
            }
        }
    }

    template <class Callback>
    static DEVICE void consume(const Args &args, const Tile &tile, Accumulator &sum, Pipeline &pipeline,
                               const MathWarp &warp, Callback all_issued) {
        using Codes = RowCodes<Rows, DECODE_IN_ORDER>;
        constexpr int BATCHES = 8 / MMA_BATCH, PASSES = ROW_BLOCKS * BATCHES;
        const u32 row = warp.own_row(0) + lane() / 4;
        Codes chunks[2] = {{args, tile, stored_row<Rows>(row)}, {args, tile, stored_row<Rows>(row + 8)}};
        u32 fragments[2][MMA_BATCH][4];
        const auto read_chunks = [&](int pass) {
            if (pass == 0) pipeline.wait_until_full();
#pragma unroll
            for (auto &codes : chunks) codes.read(pipeline, pass / BATCHES, pass % BATCHES);
        };
        Pipeline oldest = pipeline;
        if (READS_AHEAD && tile.steps > 0) read_chunks(0);
#pragma unroll 1
        for (int step = 0; step < tile.steps; step++) {
            const Pipeline stage = pipeline;
#pragma unroll
            for (int pass = 0; pass < PASSES; pass++) {
                const int block = pass / BATCHES, batch = pass % BATCHES;
                auto &own = fragments[pass % 2];
                if (!READS_AHEAD) read_chunks(pass);
                decode_batch(chunks, batch, own);
#pragma unroll
                for (int i = 0; i < MMA_BATCH; i++) pin_registers(own[i]);
                if (pass == PASSES - 1) pipeline.advance();
                if (READS_AHEAD && (pass < PASSES - 1 || step + 1 < tile.steps)) read_chunks((pass + 1) % PASSES);
                if (STAGE_PARTS > 1 && pass == PASSES / 2) stage.last_part().wait_until_full();
                mma_fence();
#pragma unroll
                for (int i = 0; i < MMA_BATCH * COLUMN_BLOCKS * ChunkOf<Columns>::TERMS; i++) {
                    const int number = batch * MMA_BATCH + i % MMA_BATCH, column_block = i / MMA_BATCH % COLUMN_BLOCKS;
                    const int box = i / MMA_BATCH / COLUMN_BLOCKS * 2 + number / 4;
                    mma<WIDE_TYPE, WIDE_TYPE>(
                        sum.blocks[block][column_block], own[i % MMA_BATCH],
                        descriptor<Columns>(stage, box * Columns::EXTENT + column_block * MMA_N, number % 4), true);
                }
                mma_commit();
                // The wait frees the other fragments. Several row blocks may have to drain, or ptxas serialises the
                // wgmmas.
                if (ROW_BLOCKS > 1 && !READS_AHEAD && pass == PASSES - 1)
                    mma_wait<0>();
                else
                    mma_wait<1>();
                if (STAGE_PARTS > 1 && pass == PASSES / 2) stage.release();
                if (pass == 0 && step > 0) {
                    oldest.last_part().release();
                    oldest.advance();
                }
            }
        }
        all_issued();
        drain(sum, oldest, tile.steps);
    }
};

#endif
