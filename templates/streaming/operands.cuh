// How a warp of the streaming kernel comes by one step of each operand.
#ifndef BSM_STREAMING_OPERANDS_CUH
#define BSM_STREAMING_OPERANDS_CUH

#include "arch/mma_sync.cuh"
#include "packed/decoders.cuh"
#include "portable/tile.cuh"

// A warp's rows of B lie in one strip, so a wider tile, or one in halves, has several parts. Each part has a team of
// warps, which take turns at its steps.
constexpr int PARTS = TILE_N / PART_ROWS, PART_WARPS = WARPS / PARTS, TEAM = SPLIT * PART_WARPS, THREADS = 32 * WARPS;
constexpr int ROW_GROUPS = TILE_M / 8, SLABS = PART_ROWS / packed::SLAB_ROWS; // an MMA takes one of each

DEVICE u32 warp() { return threadIdx.x / 32; }

// A warp's part of a tile, as a tile of its own. One that lies past N is moved back, and its sums are never stored.
DEVICE Tile part_of(const Args &args, Tile tile) {
    if constexpr (PARTS > 1)
        tile.first[1] =
            min(row_at<1>(args, tile, warp_uniform(warp()) % PARTS * PART_ROWS), (args.sides[1] - 1) & -PART_ROWS);
    return tile;
}

// A warp's own shared memory. It holds a step of A, and at last the warp's sums.
DEVICE u32 buffer_of(u32 warp) { return shared_base() + warp * WARP_BYTES; }

struct WeightStep {
    u32 codes[2][SLABS][packed::HALF_WORDS];
    packed::Scales scales[SLABS];
};

// Walks over a warp's steps. Running pointers keep ptxas from working out each address anew.
class Weights {
    const u8 *codes, *scales;
    u32 strip_lane; // the lane's number, counted on over the strip's slabs
    u64 policy;

  public:
    DEVICE Weights(const Args &args, const Tile &tile, int first_step) : policy(args.weight_policy) {
        const bsm_view &b = args.operands[1];
        const u32 row = tile.first[1],
                  slab = PART_ROWS < packed::STRIP_ROWS ? row % packed::STRIP_ROWS / packed::SLAB_ROWS : 0;
        const u8 *strip =
            static_cast<const u8 *>(b.data) + tile.group * b.group_stride + row / packed::STRIP_ROWS * b.row_stride;
        const u8 *step = strip + packed::FIRST_STEP_AT + first_step * packed::STEP_BYTES;
        codes = step + slab * packed::SLAB_BYTES + 16 * lane();
        scales = packed::HAS_STEP_SCALES ? step + packed::HALF_BYTES : strip;
        strip_lane = 32 * slab + lane();
    }

    // The scales of whole rows come only with the first step.
    DEVICE void fetch_next(WeightStep &into, bool has_both_halves, bool is_first) {
#pragma unroll
        for (int slab = 0; slab < SLABS && (packed::HAS_STEP_SCALES || is_first); slab++)
            into.scales[slab] =
                packed::Scales::of(packed::InGlobalMemory{scales, policy}, slab, strip_lane, has_both_halves);
        const u8 *from = codes;
#pragma unroll
        for (int half = 0; half < 2; half++, from += has_both_halves ? packed::SECOND_HALF_AT : 0) {
#pragma unroll
            for (int word = 0; word < SLABS * packed::HALF_WORDS; word += 4)
                load_unit_once(&into.codes[half][word / packed::HALF_WORDS][word % packed::HALF_WORDS],
                               from + word / 4 * packed::LOAD_BYTES, policy);
        }
        codes += TEAM * packed::STEP_BYTES;
        scales += packed::HAS_STEP_SCALES * TEAM * packed::STEP_BYTES;
    }

    // Starts to bring the next step into L2. That is where the previous kernel's writes land, so it is always safe.
    DEVICE void prefetch(bool has_both_halves) const {
        if (strip_lane == 0) prefetch_bulk(codes, packed::STEP_BYTES / (has_both_halves ? 1 : 2));
    }
};

// An MMA wants only four neighbouring bytes of A in a lane, so A goes through shared memory. The copies go through L1,
// since all blocks of an SM read the same rows. Rows past the tile's last stay stale, and reach no output.
class Activations {
    static constexpr int ELEMENT_BYTES = BITS_OF<TYPE[0]> / 8, LINE_BYTES = packed::STEP_K * ELEMENT_BYTES;
    static constexpr int UNITS = LINE_BYTES / 16, ROWS_AT_ONCE = 32 / UNITS;

    const u8 *own; // this lane's unit of the next step, in its first row
    i64 stride;
    u32 buffer = warp_uniform(buffer_of(warp()));
    int rows, k_left;

    // Units trade places, so that the eight rows of a matrix lie in different banks.
    DEVICE u32 unit_at(u32 row, u32 unit) const { return buffer + row * LINE_BYTES + 16 * (unit ^ row % 8); }

  public:
    DEVICE Activations(const Args &args, const Tile &tile, int rows, int first_step)
        : rows(rows), k_left(args.sides[2] - first_step * packed::STEP_K - int(lane()) % UNITS * 16 / ELEMENT_BYTES) {
        const bsm_view &a = args.operands[0];
        stride = a.row_stride * ELEMENT_BYTES;
        own = static_cast<const u8 *>(a.data) + tile.group * a.group_stride * ELEMENT_BYTES +
              (tile.first[0] + lane() / UNITS) * stride + first_step * LINE_BYTES + lane() % UNITS * 16;
    }

    DEVICE void start_copying_next() {
        const u8 *from = own;
#pragma unroll
        for (int first = 0; first < TILE_M; first += ROWS_AT_ONCE, from += ROWS_AT_ONCE * stride) {
            if (first == ROWS_AT_ONCE && rows <= first) break; // which spares a single token the other rows' addresses
            const int row = first + lane() / UNITS;
            copy_cached_unit_if(row<rows, unit_at(row, lane() % UNITS), from, k_left> 0);
        }
        own += TEAM * LINE_BYTES;
        k_left -= TEAM * packed::STEP_K;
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
