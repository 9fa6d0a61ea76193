// From sums to D: scales, alpha and C, then rounding and the store. Each warp does its own pieces and waits for no
// other, so one warpgroup's epilogue overlaps another's MMAs.
#ifndef BSM_SM90_EPILOGUE_CUH
#define BSM_SM90_EPILOGUE_CUH

#include "sm90/scale_loaders.cuh"
#include "sm90/split_k.cuh"

// One thread's values of a piece, and the piece's corner within the tile.
struct Piece {
    float values[PIECE_VALUES];
    int row, column;

    DEVICE Piece(const Seat &seat, int number)
        : row(seat.warp_row(number / SLAB_PIECES)), column(number % SLAB_PIECES * PIECE_COLUMNS) {}

    DEVICE int row_of(int i) const { return row + i / 2 % 2 * 8 + lane() / 4; }
    DEVICE int column_of(int i) const { return column + i / 4 * 8 + lane() % 4 * 2 + i % 2; }

    // Calls apply(value, entry) with each value's entry in a vector that runs along operand X.
    template <class X, class Apply> DEVICE void combine(u32 vector, Apply apply) {
        float2 pair;
        if (X::SIDE == Rows::SIDE) pair = {load_shared(vector + 4 * row_of(0)), load_shared(vector + 4 * row_of(2))};
#pragma unroll
        for (int i = 0; i < PIECE_VALUES; i++) {
            if (X::SIDE == Columns::SIDE && i % 4 == 0) pair = load_shared2(vector + 4 * column_of(i));
            apply(values[i], (X::SIDE == Rows::SIDE ? i / 2 : i) % 2 ? pair.y : pair.x);
        }
    }

    // Whether TMA may store it, which stops only at the edges of D.
    DEVICE bool is_inside_group(const Tile &tile) const {
        if constexpr (!RAGGED || CUT == 2) return true;
        const int first = tile.first[CUT % 2] + (CUT == Rows::SIDE ? row : column);
        return first >= tile.begin && first + (CUT == Rows::SIDE ? 16 : PIECE_COLUMNS) <= tile.end;
    }

    DEVICE void scale(float factor) {
#pragma unroll
        for (float &value : values) value *= factor;
    }
};

// A thread's values of a piece within C or D. They lie at constant distances from the first, which keeps the
// addresses out of registers.
class Window {
    const bsm_view &matrix;
    i64 first;
    int m_left, n_left;
    int early; // how far it lies before the start of a ragged group

    static DEVICE int below(int i) { return SWAP ? i / 4 * 8 + i % 2 : i / 2 % 2 * 8; }
    static DEVICE int beside(int i) { return SWAP ? i / 2 % 2 * 8 : i / 4 * 8 + i % 2; }

  public:
    DEVICE Window(const Args &args, const bsm_view &matrix, const Tile &tile, const Piece &piece) : matrix(matrix) {
        const int m = tile.first[0] + (SWAP ? piece.column_of(0) : piece.row_of(0));
        const int n = tile.first[1] + (SWAP ? piece.row_of(0) : piece.column_of(0));
        first = tile.group * matrix.group_stride + m * matrix.row_stride + n;
        m_left = tile.end_along(args, 0) - m;
        n_left = tile.end_along(args, 1) - n;
        early = GROUPING == OFFSETS && TILES_VARY ? tile.begin - (CUT ? n : m) : 0;
    }

    DEVICE bool has(int i) const {
        return below(i) < m_left && beside(i) < n_left && (CUT ? beside(i) : below(i)) >= early;
    }
    DEVICE i64 index(int i) const { return first + below(i) * matrix.row_stride + beside(i); }
};

class Epilogue {
    static constexpr bool STAGED = STORE_SLOTS > 0;
    static constexpr int SLOTS = STAGED ? STORE_SLOTS : 1;

    const Args &args;
    const Seat &seat;
    u32 tiles_done = 0;

    template <class X> DEVICE void apply_scales(Piece &piece) const {
        const u32 scales = vectors_of(seat.team) + X::VECTOR_AT;
        if constexpr (X::SCALED == PER_TENSOR) piece.scale(load_shared(scales));
        if constexpr (X::SCALED == PER_ROW) piece.combine<X>(scales, [](float &value, float by) { value *= by; });
    }

    DEVICE void add_matrix(const Tile &tile, Piece &piece) const {
        const Window c(args, args.c, tile, piece);
#pragma unroll
        for (int i = 0; i < PIECE_VALUES; i++)
            piece.values[i] =
                fmaf(args.beta, c.has(i) ? read_element<D_TYPE>(args.c.data, c.index(i)) : 0, piece.values[i]);
    }

    // Each rounding is spelled out, so that every config makes the same ones.
    DEVICE void finish(const Tile &tile, Piece &piece) const {
        if (CUT == 2 && tile.begin == tile.end) return; // an empty group's scales may be anything
        apply_scales<B>(piece);
        apply_scales<A>(piece);
        if constexpr (HAS_ALPHA) piece.scale(args.alpha);
        if constexpr (ADDEND == VECTOR)
            piece.combine<B>(vectors_of(seat.team) + BIAS_AT,
                             [](float &value, float bias) { value = __fadd_rn(value, bias); });
        if (ADDEND == MATRIX && args.beta != 0) add_matrix(tile, piece);
    }

    DEVICE void store_directly(const Tile &tile, const Piece &piece) const {
        const Window d(args, args.d, tile, piece);
#pragma unroll
        for (int i = 0; i < PIECE_VALUES; i += STORE_PAIRS ? 2 : 1) {
            if (!d.has(i)) continue;
            if constexpr (STORE_PAIRS)
                write_pair<D_TYPE>(args.d.data, d.index(i), piece.values[i], piece.values[i + 1]);
            else
                write_element<D_TYPE>(args.d.data, d.index(i), piece.values[i]);
        }
    }

    DEVICE u32 slot_of(int number) const {
        return shared_base() + ((seat.team * TEAM_WARPS + seat.warp) * SLOTS + number % SLOTS) * 2 * 16 * PIECE_COLUMNS;
    }

    // Lays a piece out as rows of D, swizzled over their own width.
    DEVICE void stage(const Piece &piece, u32 slot) const {
        constexpr u32 PITCH = 2 * (SWAP ? 16 : PIECE_COLUMNS);
#pragma unroll
        for (int i = 0; i + 8 <= PIECE_VALUES; i += 8) {
            const u32 row = SWAP ? 2 * i + lane() / 16 * 8 + lane() % 8 : lane() % 16;
            const u32 unit = SWAP ? lane() / 8 % 2 : i / 4 + lane() / 16;
            const float *v = piece.values + i;
            store_matrices<SWAP>(slot + row * PITCH + (unit ^ row * PITCH / 128 % (PITCH / 16)) * 16,
                                 pack<D_TYPE>(v[0], v[1]), pack<D_TYPE>(v[2], v[3]), pack<D_TYPE>(v[4], v[5]),
                                 pack<D_TYPE>(v[6], v[7]));
        }
    }

    // Hands a round of staged pieces to TMA behind one fence, which is the costly part.
    DEVICE void send(const Tile &tile, int first, int last) const {
        publish_to_async_proxy();
        __syncwarp();
        if (!elect_one()) return;
#pragma unroll
        for (int number = first; number <= last; number++) {
            const Piece piece(seat, number);
            if (!owns(tile, seat, number) || !piece.is_inside_group(tile)) continue;
            tma_store(&args.d_map, tile.first[1] + (SWAP ? piece.row : piece.column),
                      tile.first[0] + (SWAP ? piece.column : piece.row), args.d.group_stride ? tile.group : 0,
                      slot_of(number));
        }
        tma_store_commit();
    }

  public:
    DEVICE Epilogue(const Args &args, const Seat &seat) : args(args), seat(seat) {}

    DEVICE void store(const Tile &tile, Accumulator &sum) {
        if constexpr (HAS_VECTORS) barrier_wait(barrier_of(args, VECTORS_FULL, seat.team), tiles_done++ & 1);
#pragma unroll
        for (int number = 0; number < WARP_PIECES; number++) {
            if (number % SLOTS == 0) wait_for_slots();
            if (owns(tile, seat, number)) {
                Piece piece(seat, number);
#pragma unroll
                for (int i = 0; i < PIECE_VALUES; i++) piece.values[i] = value_of(sum, number, i);
                finish(tile, piece);
                if (STAGED && piece.is_inside_group(tile))
                    stage(piece, slot_of(number));
                else
                    store_directly(tile, piece);
            }
            if (STAGED && (number % SLOTS == SLOTS - 1 || number == WARP_PIECES - 1))
                send(tile, number / SLOTS * SLOTS, number);
        }
        if constexpr (HAS_VECTORS) {
            __syncwarp();
            if (lane() == 0) barrier_arrive(barrier_of(args, VECTORS_EMPTY, seat.team));
        }
    }

    // A block must also wait before it exits, for its shared memory goes with it.
    DEVICE void wait_for_slots() const {
        if constexpr (STAGED) {
            tma_store_wait<0>();
            __syncwarp();
        }
    }
};

#endif
