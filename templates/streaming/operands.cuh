// How a warp of the streaming kernel comes by one step of each operand.
#ifndef BSM_STREAMING_OPERANDS_CUH
#define BSM_STREAMING_OPERANDS_CUH

#include "arch/mma_sync.cuh"
#include "packed/decoders.cuh"
#include "portable/tile.cuh"

constexpr int THREADS = 32 * WARPS;
constexpr int ROW_GROUPS = TILE_M / 8, SLABS = TILE_N / packed::SLAB_ROWS; // an MMA takes one of each

DEVICE u32 warp() { return threadIdx.x / 32; }

// A warp's own shared memory. It holds a step of A, and at last the warp's sums.
DEVICE u32 buffer_of(u32 warp) { return shared_base() + warp * WARP_BYTES; }

class Weights {
    const u8 *strip;
    u32 first_slab;
    u64 policy;

    DEVICE const u8 *start_of(int step) const { return strip + packed::FIRST_STEP_AT + i64(step) * packed::STEP_BYTES; }

  public:
    u32 codes[2][SLABS][packed::HALF_WORDS];
    packed::Scales scales[SLABS];

    DEVICE Weights(const Args &args, const Tile &tile) : policy(args.weight_policy) {
        const bsm_view &b = args.operands[1];
        strip = static_cast<const u8 *>(b.data) + tile.group * b.group_stride +
                u32(tile.first[1]) / packed::STRIP_ROWS * b.row_stride;
        first_slab = TILE_N < packed::STRIP_ROWS ? u32(tile.first[1]) % packed::STRIP_ROWS / packed::SLAB_ROWS : 0;
    }

    DEVICE void fetch(int step, bool has_both_halves, bool is_first) {
        const packed::InGlobalMemory source = {packed::HAS_STEP_SCALES ? start_of(step) + packed::HALF_BYTES : strip,
                                               policy};
        const u8 *own = start_of(step) + first_slab * packed::SLAB_BYTES + 16 * lane();
#pragma unroll
        for (int slab = 0; slab < SLABS && (packed::HAS_STEP_SCALES || is_first); slab++)
            scales[slab] = packed::Scales::of(source, first_slab + slab, lane(), has_both_halves);
#pragma unroll
        for (int half = 0; half < 2; half++, own += has_both_halves ? packed::SECOND_HALF_AT : 0) {
#pragma unroll
            for (int word = 0; word < SLABS * packed::HALF_WORDS; word += 4)
                load_unit_once(&codes[half][word / packed::HALF_WORDS][word % packed::HALF_WORDS],
                               own + word / 4 * packed::LOAD_BYTES, policy);
        }
    }

    // Starts to bring a step into L2. That is where the previous kernel's writes land, so it is always safe.
    DEVICE void prefetch(int step, bool has_both_halves) const {
        if (first_slab == 0 && lane() == 0)
            prefetch_bulk(start_of(step), packed::STEP_BYTES / (has_both_halves ? 1 : 2));
    }
};

// An MMA wants only four neighbouring bytes of A in a lane, so A goes through shared memory. The copies go through L1,
// since all blocks of an SM read the same rows. Rows past the tile's last stay stale, and reach no output.
class Activations {
    static constexpr int ELEMENT_BYTES = BITS_OF<TYPE[0]> / 8, LINE_BYTES = packed::STEP_K * ELEMENT_BYTES;
    static constexpr int UNITS = LINE_BYTES / 16, ROWS_AT_ONCE = 32 / UNITS;

    const u8 *own; // this lane's unit of the first step, in its first row
    i64 stride;
    int rows_left, k_left;

    // Units trade places, so that the eight rows of a matrix lie in different banks.
    static DEVICE u32 unit_at(u32 row, u32 unit) {
        return buffer_of(warp()) + row * LINE_BYTES + 16 * (unit ^ row % 8);
    }

  public:
    DEVICE Activations(const Args &args, const Tile &tile, int rows)
        : rows_left(rows - int(lane()) / UNITS), k_left(args.sides[2] - int(lane()) % UNITS * 16 / ELEMENT_BYTES) {
        const bsm_view &a = args.operands[0];
        stride = a.row_stride * ELEMENT_BYTES;
        own = static_cast<const u8 *>(a.data) + tile.group * a.group_stride * ELEMENT_BYTES +
              (tile.first[0] + lane() / UNITS) * stride + lane() % UNITS * 16;
    }

    DEVICE void start_copying(int step) const {
        const u8 *from = own + i64(step) * LINE_BYTES;
#pragma unroll
        for (int row = 0; row < TILE_M; row += ROWS_AT_ONCE, from += ROWS_AT_ONCE * stride)
            copy_cached_unit_if(row < rows_left, unit_at(row + lane() / UNITS, lane() % UNITS), from,
                                step * packed::STEP_K < k_left);
    }

    DEVICE void read_two_fragments(u32 (&fragments)[ROW_GROUPS][4], int first) const {
#pragma unroll
        for (int i = 0; i < ROW_GROUPS; i++)
            load_matrices<false>(fragments[i], unit_at(8 * i + lane() % 8, 2 * first + lane() / 8));
    }
};

// The fp32 block scales of a thread's sums, where an operand has them.
class BlockScales {
    float of_a[ROW_GROUPS][2], of_b[SLABS][2];

    template <int SIDE> static DEVICE float read(const Args &args, const Tile &tile, int row, int step) {
        constexpr u32 BLOCK_ROWS = SCALE_ROWS[SIDE];
        if constexpr (!HAS_BLOCK_SCALES[SIDE]) return 1;
        const bsm_view &view = args.scales[SIDE];
        const u32 block =
            BLOCK_ROWS == 1 ? min(tile.first[SIDE] + row, args.sides[SIDE] - 1) : tile.first[SIDE] / BLOCK_ROWS;
        return read_element<FP32>(view.data,
                                  tile.group * view.group_stride + block * view.row_stride + step * view.column_stride);
    }

  public:
    DEVICE BlockScales(const Args &args, const Tile &tile, int step) {
#pragma unroll
        for (int i = 0; i < 2 * ROW_GROUPS; i++)
            of_a[i / 2][i % 2] = read<0>(args, tile, i / 2 * 8 + lane() % 4 * 2 + i % 2, step);
#pragma unroll
        for (int i = 0; i < 2 * SLABS; i++) of_b[i / 2][i % 2] = read<1>(args, tile, 8 * i + lane() / 4, step);
    }

    DEVICE float of(int slab, int row_group, int i) const { return of_b[slab][i / 2] * of_a[row_group][i % 2]; }
};

#endif
