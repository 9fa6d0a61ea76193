// The subtiles in which a warp reduces and stores its sums. Each is the warp's 16 rows of one row block, by
// SUBTILE_COLUMNS outputs. With a gate, which only B as wgmma's columns may have here, it takes twice as many sums.
#ifndef BSM_SM90_EPILOGUES_SUBTILES_CUH
#define BSM_SM90_EPILOGUES_SUBTILES_CUH

#include "sm90/accumulator.cuh"
#include "sm90/epilogues/vectors.cuh"

static_assert(!SWAP || GATE == NO_GATE);

constexpr int SUBTILE_VALUES = SUBTILE_COLUMNS / 2, SUBTILE_SUMS = SUMS_PER_OUTPUT * SUBTILE_VALUES; // in one thread
constexpr int BLOCK_SUBTILES = Columns::EXTENT / 2 / SUBTILE_SUMS, WARP_SUBTILES = ROW_BLOCKS * BLOCK_SUBTILES;

// Where a subtile's sum i lies among its row block's. In halves, the gates come first.
DEVICE int index_of_sum(int subtile, int i) {
    const int across = subtile % BLOCK_SUBTILES;
    if constexpr (GATE != HALVES) return across * SUBTILE_SUMS + i;
    return across * SUBTILE_VALUES + i % SUBTILE_VALUES + i / SUBTILE_VALUES * TILE_OUTPUTS / 2;
}

DEVICE float &sum_of(Accumulator &sum, int subtile, int i) {
    return sum.at(subtile / BLOCK_SUBTILES, index_of_sum(subtile, i));
}

// Under split-K, the blocks take turns to own the subtiles.
DEVICE u32 subtile_in_tile(const MathWarp &warp, int subtile) { return warp.index * WARP_SUBTILES + subtile; }
DEVICE u32 owner_of(const MathWarp &warp, int subtile) { return subtile_in_tile(warp, subtile) % SPLIT; }

DEVICE bool owns(const Tile &tile, const MathWarp &warp, int subtile) {
    return !tile.is_split || owner_of(warp, subtile) == split_index();
}

// One thread's values of a subtile, and the subtile's corner within the tile.
struct Subtile {
    float values[SUBTILE_SUMS];
    int number, row, column;

    DEVICE Subtile(const MathWarp &warp, int number)
        : number(number), row(warp.own_row(number / BLOCK_SUBTILES)),
          column(number % BLOCK_SUBTILES * SUBTILE_COLUMNS) {}

    // The corner, within D.
    DEVICE int first_m(const Tile &tile) const { return tile.first[0] + (SWAP ? column : row); }
    DEVICE int first_n(const Tile &tile) const { return outputs_of(tile.first[1]) + (SWAP ? row : column); }

    // Whether TMA may store the subtile. TMA stops only at the edges of D.
    DEVICE bool is_inside_group(const Tile &tile) const {
        if constexpr (!RAGGED || RAGGED_DIM == DIM_K) return true;
        const int first = RAGGED_DIM == DIM_M ? first_m(tile) : first_n(tile);
        return first >= tile.begin && first + (RAGGED_DIM == Rows::SIDE ? 16 : SUBTILE_COLUMNS) <= tile.end;
    }
};

// A thread's outputs of a subtile within D or the residual. They lie at constant distances from the first, which keeps
// the addresses out of registers.
class Window {
    const bsm_view &matrix;
    int m, n;
    i64 first;
    int m_left, n_left;
    int early; // how far the first lies before the start of a ragged group

    static DEVICE int below(int i) { return SWAP ? i / 4 * 8 + i % 2 : i / 2 % 2 * 8; }
    static DEVICE int beside(int i) { return SWAP ? i / 2 % 2 * 8 : i / 4 * 8 + i % 2; }

  public:
    DEVICE Window(const Args &args, const bsm_view &matrix, const Tile &tile, const Subtile &subtile) : matrix(matrix) {
        m = subtile.first_m(tile) + (SWAP ? Accumulator::column_of(0) : Accumulator::row_of(0));
        n = subtile.first_n(tile) + (SWAP ? Accumulator::row_of(0) : Accumulator::column_of(0));
        first = tile.group * matrix.group_stride + m * matrix.row_stride + n;
        m_left = tile.end_along(args, 0) - m;
        n_left = outputs_of(tile.end_along(args, 1)) - n;
        early = GROUPING == OFFSETS && RAGGED_DIM != DIM_K ? tile.begin - (RAGGED_DIM ? n : m) : 0;
    }

    DEVICE bool has_column(int i) const { return beside(i) < n_left; }
    DEVICE bool has(int i) const {
        return below(i) < m_left && has_column(i) && (RAGGED_DIM ? beside(i) : below(i)) >= early;
    }
    DEVICE int row(int i) const { return m + below(i); }
    DEVICE int column(int i) const { return n + beside(i); }
    DEVICE i64 index(int i) const { return first + below(i) * matrix.row_stride + beside(i); }
};

// A subtile as epilogue/steps.cuh takes it.
struct SubtileSums {
    const Args &args;
    const Tile &tile;
    Subtile &subtile;
    Vectors vectors;

    template <class Step> DEVICE void each(Step step) {
#pragma unroll
        for (float &value : subtile.values) step(value);
    }

    // Gives each value its entry in a vector that runs along one operand's rows.
    template <int SIDE, class Step> DEVICE void with_vector(u32 vector, Step step) {
        const u32 of_row = vector + 4 * (subtile.row + Accumulator::row_of(0));
        float2 pair;
        if (SIDE == Rows::SIDE) pair = {load_shared(of_row), load_shared(of_row + 4 * 8)};
#pragma unroll
        for (int i = 0; i < SUBTILE_SUMS; i++) {
            if (SIDE == Columns::SIDE && i % 4 == 0)
                pair = load_shared2(vector + 4 * Accumulator::column_of(index_of_sum(subtile.number, i)));
            step(subtile.values[i], (SIDE == Rows::SIDE ? i / 2 : i) % 2 ? pair.y : pair.x);
        }
    }

    template <int SIDE, class Step> DEVICE void with_scales(Step step) {
        if constexpr (EPILOGUE_SCALING[SIDE] == PER_TENSOR)
            each([step, scale = vectors.scale<SIDE>(0)](float &value) { step(value, scale); });
        else
            with_vector<SIDE>(vectors.scale_at<SIDE>(0), step);
    }

    template <class Step> DEVICE void with_bias(Step step) { with_vector<B::SIDE>(vectors.bias_at(0), step); }

    template <class Gate> DEVICE void combine(Gate gate) {
        auto &v = subtile.values;
#pragma unroll
        for (int i = 0; i < SUBTILE_VALUES; i++)
            v[i] = GATE == HALVES ? gate(v[i], v[SUBTILE_VALUES + i]) : gate(v[2 * i], v[2 * i + 1]);
#pragma unroll
        for (int i = 0; i < SUBTILE_VALUES && GATE == INTERLEAVED; i += 4) {
            const float2 upper = neighbours(v[i], v[i + 2]), lower = neighbours(v[i + 1], v[i + 3]);
            v[i] = upper.x, v[i + 1] = upper.y, v[i + 2] = lower.x, v[i + 3] = lower.y;
        }
    }

    // Interleaved pairs leave lane q of a row with columns q and q + 4 of eight. This gives it 2q and 2q + 1.
    static DEVICE float2 neighbours(float left, float right) {
        const bool is_odd = lane() % 2, is_late = lane() % 4 >= 2;
        const int holder = lane() % 2 * 2;
        const float one = __shfl_sync(~0u, is_odd ? right : left, holder + is_late, 4);
        const float other = __shfl_sync(~0u, is_odd ? left : right, holder + !is_late, 4);
        return is_late ? float2{other, one} : float2{one, other};
    }

    template <class Step> DEVICE void with_residual(Step step) {
        const bsm_view &residual = args.epilogue.residual;
        const Window window(args, residual, tile, subtile);
#pragma unroll
        for (int i = 0; i < SUBTILE_VALUES; i++)
            step(subtile.values[i], window.has(i) ? read_element<ADDEND_TYPE>(residual.data, window.index(i)) : 0);
    }
};

#endif
