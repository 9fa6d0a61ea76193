// From sums to D. Each warp takes its own subtiles through the epilogue's steps and stores them, and waits for no other
// warp. So one warpgroup's epilogue overlaps another's wgmmas.
#ifndef BSM_SM90_EPILOGUE_CUH
#define BSM_SM90_EPILOGUE_CUH

#include "epilogue/steps.cuh"
#include "sm90/accumulator.cuh"
#include "sm90/barriers.cuh"

// A consumer's vectors in shared memory: the tile's scales and bias.
constexpr bool HAS_EPILOGUE_VECTORS = VECTOR_BYTES > 0;
DEVICE u32 vectors_of(int consumer) { return shared_base() + VECTORS_AT + consumer * VECTOR_BYTES; }

// One thread's values of a subtile, and the subtile's corner within the tile.
struct Subtile {
    float values[SUBTILE_VALUES];
    int row, column;

    DEVICE Subtile(const MathWarp &warp, int number)
        : row(warp.own_row(number / BLOCK_SUBTILES)), column(number % BLOCK_SUBTILES * SUBTILE_COLUMNS) {}

    DEVICE int row_of(int i) const { return row + i / 2 % 2 * 8 + lane() / 4; }
    DEVICE int column_of(int i) const { return column + i / 4 * 8 + lane() % 4 * 2 + i % 2; }

    // Whether TMA may store the subtile. TMA stops only at the edges of D.
    DEVICE bool is_inside_group(const Tile &tile) const {
        if constexpr (!RAGGED || RAGGED_DIM == DIM_K) return true;
        const int first = tile.first[RAGGED_DIM % 2] + (RAGGED_DIM == Rows::SIDE ? row : column);
        return first >= tile.begin && first + (RAGGED_DIM == Rows::SIDE ? 16 : SUBTILE_COLUMNS) <= tile.end;
    }
};

// A thread's values of a subtile within D or the residual. They lie at constant distances from the first, which keeps
// the addresses out of registers.
class Window {
    const bsm_view &matrix;
    i64 first;
    int m_left, n_left;
    int early; // how far the first lies before the start of a ragged group

    static DEVICE int below(int i) { return SWAP ? i / 4 * 8 + i % 2 : i / 2 % 2 * 8; }
    static DEVICE int beside(int i) { return SWAP ? i / 2 % 2 * 8 : i / 4 * 8 + i % 2; }

  public:
    DEVICE Window(const Args &args, const bsm_view &matrix, const Tile &tile, const Subtile &subtile) : matrix(matrix) {
        const int m = tile.first[0] + (SWAP ? subtile.column_of(0) : subtile.row_of(0));
        const int n = tile.first[1] + (SWAP ? subtile.row_of(0) : subtile.column_of(0));
        first = tile.group * matrix.group_stride + m * matrix.row_stride + n;
        m_left = tile.end_along(args, 0) - m;
        n_left = tile.end_along(args, 1) - n;
        early = GROUPING == OFFSETS && RAGGED_DIM != DIM_K ? tile.begin - (RAGGED_DIM ? n : m) : 0;
    }

    DEVICE bool has(int i) const {
        return below(i) < m_left && beside(i) < n_left && (RAGGED_DIM ? beside(i) : below(i)) >= early;
    }
    DEVICE i64 index(int i) const { return first + below(i) * matrix.row_stride + beside(i); }
};

// A subtile as epilogue/steps.cuh takes it.
struct SubtileSums {
    const Args &args;
    const Tile &tile;
    Subtile &subtile;
    u32 vectors;

    template <class Step> DEVICE void each(Step step) {
#pragma unroll
        for (float &value : subtile.values) step(value);
    }

    // Gives each value its entry in a vector that runs along one operand's rows.
    template <int SIDE, class Step> DEVICE void with_vector(u32 vector, Step step) {
        float2 pair;
        if (SIDE == Rows::SIDE)
            pair = {load_shared(vector + 4 * subtile.row_of(0)), load_shared(vector + 4 * subtile.row_of(2))};
#pragma unroll
        for (int i = 0; i < SUBTILE_VALUES; i++) {
            if (SIDE == Columns::SIDE && i % 4 == 0) pair = load_shared2(vector + 4 * subtile.column_of(i));
            step(subtile.values[i], (SIDE == Rows::SIDE ? i / 2 : i) % 2 ? pair.y : pair.x);
        }
    }

    template <int SIDE, class Step> DEVICE void with_scales(Step step) {
        constexpr int AT = TILE_SCALES_AT[SIDE];
        if constexpr (EPILOGUE_SCALING[SIDE] == PER_TENSOR)
            each([step, scale = load_shared(vectors + AT)](float &value) { step(value, scale); });
        else
            with_vector<SIDE>(vectors + AT, step);
    }

    template <class Step> DEVICE void with_bias(Step step) { with_vector<B::SIDE>(vectors + BIAS_AT, step); }

    template <class Step> DEVICE void with_residual(Step step) {
        const Window window(args, args.residual, tile, subtile);
#pragma unroll
        for (int i = 0; i < SUBTILE_VALUES; i++)
            step(subtile.values[i],
                 window.has(i) ? read_element<RESIDUAL_TYPE>(args.residual.data, window.index(i)) : 0);
    }
};

class Epilogue {
    static constexpr bool STAGED = STORE_SLOTS > 0;
    static constexpr int SLOTS = STAGED ? STORE_SLOTS : 1, D_BYTES = BITS_OF<D_TYPE> / 8;

    const Args &args;
    const MathWarp &warp;
    u32 tiles_done = 0;

    DEVICE void finish(const Tile &tile, Subtile &subtile) const {
        if (RAGGED_DIM == DIM_K && tile.begin == tile.end) return; // an empty group's scales may be anything
        SubtileSums sums = {args, tile, subtile, vectors_of(warp.consumer)};
        apply_epilogue(sums, args.alpha, args.beta);
    }

    DEVICE void store_directly(const Tile &tile, const Subtile &subtile) const {
        const Window d(args, args.d, tile, subtile);
#pragma unroll
        for (int i = 0; i < SUBTILE_VALUES; i += STORE_PAIRS ? 2 : 1) {
            if (!d.has(i)) continue;
            if constexpr (STORE_PAIRS)
                write_pair<D_TYPE>(args.d.data, d.index(i), subtile.values[i], subtile.values[i + 1]);
            else
                write_element<D_TYPE>(args.d.data, d.index(i), subtile.values[i]);
        }
    }

    DEVICE u32 slot_of(int number) const {
        return shared_base() + ((warp.consumer * CONSUMER_WARPS + warp.index) * SLOTS + number % SLOTS) * D_BYTES * 16 *
                                   SUBTILE_COLUMNS;
    }

    // Lays a subtile out as rows of D, swizzled over their own width.
    template <Type TYPE> DEVICE void stage(const Subtile &subtile, u32 slot) const {
        constexpr u32 PITCH = D_BYTES * (SWAP ? 16 : SUBTILE_COLUMNS);
#pragma unroll
        for (int i = 0; i + 8 <= SUBTILE_VALUES; i += 8) {
            const u32 row = SWAP ? 2 * i + lane() / 16 * 8 + lane() % 8 : lane() % 16;
            const u32 unit = SWAP ? lane() / 8 % 2 : i / 4 + lane() / 16;
            const float *v = subtile.values + i;
            store_matrices<SWAP>(slot + row * PITCH + (unit ^ row * PITCH / 128 % (PITCH / 16)) * 16,
                                 pack<TYPE>(v[0], v[1]), pack<TYPE>(v[2], v[3]), pack<TYPE>(v[4], v[5]),
                                 pack<TYPE>(v[6], v[7]));
        }
    }

    template <Type TYPE> DEVICE void write(const Tile &tile, const Subtile &subtile, int number) const {
        if constexpr (STAGED)
            if (subtile.is_inside_group(tile)) return stage<TYPE>(subtile, slot_of(number));
        store_directly(tile, subtile);
    }

    // Hands a round of staged subtiles to TMA behind one fence, which is the costly part.
    DEVICE void send(const Tile &tile, int first, int last) const {
        publish_to_async_proxy();
        __syncwarp();
        if (!elect_one()) return;
#pragma unroll
        for (int number = first; number <= last; number++) {
            const Subtile subtile(warp, number);
            if (!owns(tile, warp, number) || !subtile.is_inside_group(tile)) continue;
            tma_store(&args.d_map, tile.first[1] + (SWAP ? subtile.row : subtile.column),
                      tile.first[0] + (SWAP ? subtile.column : subtile.row), args.d.group_stride ? tile.group : 0,
                      slot_of(number));
        }
        tma_store_commit();
    }

  public:
    DEVICE Epilogue(const Args &args, const MathWarp &warp) : args(args), warp(warp) {}

    DEVICE void store(const Tile &tile, Accumulator &sum) {
        if constexpr (HAS_EPILOGUE_VECTORS)
            barrier_wait(barrier_of(args, VECTORS_FULL, warp.consumer), tiles_done++ & 1);
#pragma unroll
        for (int number = 0; number < WARP_SUBTILES; number++) {
            if (number % SLOTS == 0) wait_for_slots();
            if (owns(tile, warp, number)) {
                Subtile subtile(warp, number);
#pragma unroll
                for (int i = 0; i < SUBTILE_VALUES; i++) subtile.values[i] = sum.of_subtile(number, i);
                finish(tile, subtile);
                write<D_TYPE>(tile, subtile, number);
            }
            if (STAGED && (number % SLOTS == SLOTS - 1 || number == WARP_SUBTILES - 1))
                send(tile, number / SLOTS * SLOTS, number);
        }
        if constexpr (HAS_EPILOGUE_VECTORS) {
            __syncwarp();
            if (lane() == 0) barrier_arrive(barrier_of(args, VECTORS_EMPTY, warp.consumer));
        }
    }

    // A block must also wait before it exits, since its shared memory goes with it.
    DEVICE void wait_for_slots() const {
        if constexpr (STAGED) {
            tma_store_wait<0>();
            __syncwarp();
        }
    }
};

#endif
