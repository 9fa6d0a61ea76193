// How a warp of a streaming kernel comes by one step of A, and by the block scales. The prelude includes its Weights.
#ifndef BSM_STREAMING_OPERANDS_CUH
#define BSM_STREAMING_OPERANDS_CUH

#include "streaming/warps.cuh"

// An MMA wants only four neighbouring bytes of A in a lane, so A goes through shared memory. The copies go through L1,
// since all blocks of an SM read the same rows. Rows past the tile's last stay stale, and reach no output.
class Activations {
    static constexpr int ELEMENT_BYTES = BITS_OF<TYPE[0]> / 8, LINE_BYTES = packed::STEP_K * ELEMENT_BYTES;
    static constexpr int UNITS = LINE_BYTES / 16, ROWS_AT_ONCE = 32 / UNITS;

    const u8 *own; // this lane's unit of the next step, in its first row
    i64 stride;
    u32 buffer = warp_uniform(buffer_of(warp()));
    int rows, k_left;
    u32 tokens[(TILE_M + 31) / 32]; // with GATHER, of every 32nd row from this lane's on

    // Units trade places, so that the eight rows of a matrix lie in different banks. The lane's own row and unit share
    // no bit with the constant ones. Those come last, or ptxas would keep a register for each address.
    DEVICE u32 unit_at(u32 row, u32 unit, int first_row, int first_unit) const {
        const u32 of_lane = buffer + row * LINE_BYTES + 16 * (unit ^ row % 8);
        return (of_lane ^ (first_row ^ first_unit) % 8 * 16) + first_row * LINE_BYTES + first_unit / 8 * 128;
    }
    static_assert(WARP_BYTES % 128 == 0);

  public:
    DEVICE Activations(const Args &args, const Tile &tile, int rows, int first_step)
        : rows(rows), k_left(args.sides[2] - first_step * packed::STEP_K - int(lane()) % UNITS * 16 / ELEMENT_BYTES) {
        const bsm_view &a = args.operands[0];
        stride = a.row_stride * ELEMENT_BYTES;
        own = static_cast<const u8 *>(a.data) + tile.group * a.group_stride * ELEMENT_BYTES +
              (GATHER ? 0 : tile.first[0] + lane() / UNITS) * stride + first_step * LINE_BYTES + lane() % UNITS * 16;
#pragma unroll
        for (int row = 0; row < TILE_M && GATHER; row += 32)
            tokens[row / 32] = int(row + lane()) < rows ? source_row<0>(args, tile.first[0] + row + lane()) : 0;
    }

    DEVICE void start_copying_next() {
        const u8 *from = own;
#pragma unroll
        for (int first = 0; first < TILE_M; first += ROWS_AT_ONCE, from += ROWS_AT_ONCE * stride) {
            if (first == ROWS_AT_ONCE && rows <= first) break; // which spares a single token the other rows' addresses
            const int row = first + lane() / UNITS;
            const bool exists = row < rows;
            if (GATHER) from = own + __shfl_sync(~0u, tokens[first / 32], row % 32) * stride;
            copy_cached_unit_if(exists, unit_at(lane() / UNITS, lane() % UNITS, first, 0), from, k_left > 0);
        }
        own += TEAM * LINE_BYTES;
        k_left -= TEAM * packed::STEP_K;
    }

    DEVICE void read_two_fragments(u32 (&fragments)[ROW_GROUPS][4], int first) const {
#pragma unroll
        for (int i = 0; i < ROW_GROUPS; i++)
            Weights::read_partners(fragments[i],
                                   [&](u32 row, u32 unit) { return unit_at(row, unit, 8 * i, 2 * first); });
    }
};

// The fp32 block scales of a thread's sums, where an operand has them.
class BlockScales {
    float of_a[ROW_GROUPS][2], of_b[SLABS][2];

    template <int SIDE> static DEVICE float read(const Args &args, const Tile &tile, int row, int step) {
        constexpr u32 BLOCK_ROWS = SCALE_ROWS[SIDE];
        if constexpr (!HAS_BLOCK_SCALES[SIDE]) return 1;
        const bsm_view &view = args.scales[SIDE];
        const u32 block = BLOCK_ROWS == 1 ? source_row<SIDE>(args, min(tile.first[SIDE] + row, args.sides[SIDE] - 1))
                                          : tile.first[SIDE] / BLOCK_ROWS;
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
