// From sums to D, where B gives wgmma's rows and an output needs several of them: a gate its up, or a scale its block.
// Those lie in different warps. So the sums go through shared memory, BATCH_ROWS rows of D at a time, and each thread
// then takes four columns of a row.
#ifndef BSM_SM90_EPILOGUES_BY_ROWS_CUH
#define BSM_SM90_EPILOGUES_BY_ROWS_CUH

#include "epilogue/four_columns.cuh"
#include "sm90/accumulator.cuh"
#include "sm90/epilogues/cluster_amax.cuh"
#include "sm90/epilogues/vectors.cuh"

static_assert(SWAP && CONSUMERS == 1);

constexpr int ROWS_AT_ONCE = 32 * MATH_WARPS / ROW_THREADS;

// Threads that are left over get no row.
DEVICE int own_row() { return threadIdx.x < ROWS_AT_ONCE * ROW_THREADS ? threadIdx.x / ROW_THREADS : A::EXTENT; }
DEVICE int own_column() { return threadIdx.x % ROW_THREADS * 4; }

// Calls use(row) for this thread's rows among so many. A whole warp must exchange maxima, so with WHOLE_WARPS the lanes
// that are past the last row repeat it.
template <bool WHOLE_WARPS, class Use> DEVICE void for_own_rows(int count, Use use) {
    const int ahead_of_warp = WHOLE_WARPS ? lane() / ROW_THREADS : 0;
#pragma unroll 2
    for (int row = own_row(); row - ahead_of_warp < count; row += ROWS_AT_ONCE)
        use(WHOLE_WARPS ? min(row, count - 1) : row);
}

// The prelude includes split_rows.cuh only where this is used.
template <int BLOCKS> class SplitRows;

class Epilogue {
    static constexpr int PITCH = B::EXTENT + 4; // which puts a warp's stores in different banks

    const Args &args;
    const MathWarp &warp;
    ConsumerSync sync;
    ClusterAmax cluster_amax;
    u32 tiles_done = 0;

    static DEVICE u32 sum_at(u32 row, u32 place) { return shared_base() + 4 * (row * PITCH + place); }

    DEVICE void share(Accumulator &sum, int first_row) const {
#pragma unroll
        for (int batch = 0; batch < A::EXTENT; batch += BATCH_ROWS) {
            if (batch != first_row) continue; // so that each register's number is a constant
#pragma unroll
            for (int j = 0; j < ROW_BLOCKS * BATCH_ROWS / 2; j++) {
                const int block = j / (BATCH_ROWS / 2), i = j % (BATCH_ROWS / 2);
                if (batch + i / 4 * 8 < A::EXTENT)
                    store_shared(sum_at(Accumulator::column_of(i), warp.own_row(block) + Accumulator::row_of(i)),
                                 sum.at(block, batch / 2 + i));
            }
        }
    }

    // Calls use(row, sums) for this thread's rows.
    template <bool WHOLE_WARPS, class Use> DEVICE void for_each_row(Accumulator &sum, int rows, Use use) {
#pragma unroll 1
        for (int first = 0; first < rows; first += BATCH_ROWS) {
            if (first > 0 || tiles_done > 0) sync(args, warp);
            share(sum, first);
            sync(args, warp);
            for_own_rows<WHOLE_WARPS>(min(BATCH_ROWS, rows - first), [&](int row) {
                use(first + row, RowSums(own_column(), [&](int place) { return load_shared4(sum_at(row, place)); }));
            });
        }
    }

    template <int BLOCKS, class Finish>
    DEVICE void add_up(const Tile &tile, Accumulator &sum, int rows, Finish finish) {
        if constexpr (BLOCKS > 1) {
            if (tile.is_split) {
                const SplitRows<BLOCKS> split(args, rows);
                for_each_row<false>(sum, rows, [&](int row, const RowSums &sums) { split.send(row, sums); });
                return split.receive(finish);
            }
        }
        for_each_row<(AMAX_SHARERS > 1)>(sum, rows, finish);
    }

    template <Type TYPE, class Own> DEVICE void finish(Own &columns, int row, const RowSums &sums, bool is_in_group) {
        if constexpr (IS_QUANTIZED<TYPE> && AMAX_SHARERS > 1) {
            columns.apply(row, sums);
            const float of_tile =
                Quantizer<TYPE>::template largest_among<ROW_THREADS>(columns.template largest<TYPE>());
            const float of_sharer = cluster_amax.exchange({of_tile, 0}, warp.index).x;
            if (is_in_group) columns.template quantize_and_store<TYPE, AMAX_SHARERS>(of_sharer);
        } else if (is_in_group) {
            columns.finish(row, sums);
        }
    }

  public:
    static DEVICE void init_barriers(const Args &args, int math_warp) {
        if (math_warp < CONSUMERS) ConsumerSync::init(args, math_warp);
        ClusterAmax::init_barriers(math_warp);
    }
    static DEVICE void prefetch_map(const Args &) {}

    DEVICE Epilogue(const Args &args, const MathWarp &warp) : args(args), warp(warp) {}

    DEVICE void store(const Tile &tile, Accumulator &sum) {
        const Vectors vectors = {0};
        vectors.wait_until_full(args, tiles_done);
        FourColumns columns(args, tile, vectors, own_column());
        const int rows = max(0, min(A::EXTENT, tile.end_along(args, 0) - tile.first[0]));
        add_up<SPLIT>(tile, sum, rows, [&](int row, const RowSums &sums) {
            finish<D_TYPE>(columns, row, sums, tile.first[0] + row >= tile.begin_along(0));
        });
        vectors.release(args);
        tiles_done++;
    }

    DEVICE void wait_for_stores() const {}
};

#endif
