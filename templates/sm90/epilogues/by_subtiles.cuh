// From sums to D. Each warp takes its own subtiles through the epilogue's steps and stores them, and waits for no other
// warp. So one warpgroup's epilogue overlaps another's wgmmas.
#ifndef BSM_SM90_EPILOGUES_BY_SUBTILES_CUH
#define BSM_SM90_EPILOGUES_BY_SUBTILES_CUH

#include "epilogue/steps.cuh"
#include "sm90/epilogues/cluster_amax.cuh"
#include "sm90/epilogues/subtiles.cuh"

// The prelude includes split_subtiles.cuh only where this is called.
__device__ void reduce_split_k(const Args &args, Accumulator &sum, const MathWarp &warp);

class Epilogue {
    static constexpr bool STAGED = STORE_SLOTS > 0;
    static constexpr int SLOTS = STAGED ? STORE_SLOTS : 1, D_BITS = BITS_OF<D_TYPE>;
    static constexpr u32 PITCH = D_BITS * (SWAP ? 16 : SUBTILE_COLUMNS) / 8;

    const Args &args;
    const MathWarp &warp;
    ClusterAmax cluster_amax;
    u32 tiles_done = 0;

    DEVICE u32 math_warp() const { return warp.consumer * CONSUMER_WARPS + warp.index; }

    DEVICE void finish(const Tile &tile, Subtile &subtile) const {
        if (RAGGED_DIM == DIM_K && tile.begin == tile.end) return; // an empty group's scales may be anything
        SubtileSums sums = {args, tile, subtile, {warp.consumer}};
        apply_epilogue(sums, args.alpha, args.epilogue);
    }

    DEVICE u32 slot_of(int number) const {
        return shared_base() + (math_warp() * SLOTS + number % SLOTS) * D_BITS * 2 * SUBTILE_COLUMNS;
    }

    // A slot holds a subtile as rows of D, whose units of 16 bytes are swizzled over their own width.
    static DEVICE u32 unit_at(u32 slot, u32 row, u32 unit) {
        return slot + row * PITCH + (unit ^ row * PITCH / 128 % (PITCH / 16)) * 16;
    }

    template <Type TYPE> DEVICE void stage(const Subtile &subtile, u32 slot) const {
#pragma unroll
        for (int i = 0; i + 8 <= SUBTILE_VALUES; i += 8) {
            const u32 row = SWAP ? 2 * i + lane() / 16 * 8 + lane() % 8 : lane() % 16;
            const u32 unit = SWAP ? lane() / 8 % 2 : i / 4 + lane() / 16;
            const float *v = subtile.values + i;
            store_matrices<SWAP>(unit_at(slot, row, unit), pack<TYPE>(v[0], v[1]), pack<TYPE>(v[2], v[3]),
                                 pack<TYPE>(v[4], v[5]), pack<TYPE>(v[6], v[7]));
        }
    }

    template <Type TYPE> DEVICE void round_and_write(const Tile &tile, const Subtile &subtile) const {
        if constexpr (STAGED)
            if (subtile.is_inside_group(tile)) return stage<TYPE>(subtile, slot_of(subtile.number));
        const Window d(args, args.d, tile, subtile);
#pragma unroll
        for (int i = 0; i < SUBTILE_VALUES; i += STORE_PAIRS ? 2 : 1) {
            if (!d.has(i)) continue;
            if constexpr (STORE_PAIRS)
                write_pair<TYPE>(args.d.data, d.index(i), subtile.values[i], subtile.values[i + 1]);
            else
                write_element<TYPE>(args.d.data, d.index(i), subtile.values[i]);
        }
    }

    // The largest of this lane's values in a block: every second pair from `first` on, as far as D has columns.
    template <Type TYPE, int BLOCK_VALUES>
    static DEVICE float largest_in_block(const Subtile &subtile, const Window &d, int first) {
        constexpr int RUN = BLOCK_VALUES < 16 ? BLOCK_VALUES : 16; // D ends on a multiple of 32 columns
        constexpr auto larger = Quantizer<TYPE>::larger;
        const auto &v = subtile.values;
        float largest = 0;
#pragma unroll
        for (int run = first; run < first + BLOCK_VALUES; run += RUN) {
            float own = larger(v[run], v[run + 1]);
#pragma unroll
            for (int i = 4; i < RUN; i += 4) own = larger(own, larger(v[run + i], v[run + i + 1]));
            if (d.has_column(run)) largest = larger(largest, own);
        }
        return largest;
    }

    // Stores the scales, and gives the codes of each pair of values. Four lanes hold a block of an upper row, and the
    // one below it of a lower row.
    template <Type TYPE>
    DEVICE void quantize(const Tile &tile, const Subtile &subtile, const Window &d, u32 (&codes)[SUBTILE_VALUES / 2]) {
        constexpr int BLOCK_VALUES =
            Quantizer<TYPE>::BLOCK ? Quantizer<TYPE>::BLOCK / 2 / AMAX_SHARERS : SUBTILE_VALUES;
        const Quantizer<TYPE> quantizer(args.epilogue);
        const bool stores_scales = lane() % 4 == 0 && (AMAX_SHARERS == 1 || cluster_index<1>() == 0);
        const auto own_largest = [&](int first) { return largest_in_block<TYPE, BLOCK_VALUES>(subtile, d, first); };
        float2 of_sharers = {};
        if constexpr (AMAX_SHARERS > 1)
            of_sharers = cluster_amax.exchange({quantizer.template largest_among<4>(own_largest(0)),
                                                quantizer.template largest_among<4>(own_largest(2))},
                                               math_warp());
#pragma unroll
        for (int block = 0; block < 2 * SUBTILE_VALUES / BLOCK_VALUES; block++) {
            const int first = block / 2 * BLOCK_VALUES + block % 2 * 2, end = (block / 2 + 1) * BLOCK_VALUES;
            const float largest = AMAX_SHARERS == 1 ? own_largest(first) : block ? of_sharers.y : of_sharers.x;
            const auto scale = quantizer.template scale_of<4>(largest);
            if (stores_scales && d.has(first)) quantizer.store_scale(scale, tile.group, d.row(first), d.column(first));
#pragma unroll
            for (int i = first; i < end; i += 4)
                codes[i / 2] = quantizer.encode(scale, subtile.values[i], subtile.values[i + 1]);
        }
    }

    template <Type TYPE> DEVICE void quantize_and_write(const Tile &tile, const Subtile &subtile) {
        constexpr int PAIR_BYTES = Quantizer<TYPE>::PAIR_BYTES;
        const Window d(args, args.d, tile, subtile);
        u32 codes[SUBTILE_VALUES / 2];
        quantize<TYPE>(tile, subtile, d, codes);
        if (STAGED && subtile.is_inside_group(tile)) {
#pragma unroll
            for (int i = 0; i < SUBTILE_VALUES; i += 2) {
                const u32 byte = i / 4 * 4 * PAIR_BYTES,
                          unit = unit_at(slot_of(subtile.number), Accumulator::row_of(i), byte / 16);
                store_shared_bytes<PAIR_BYTES>(unit + byte % 16 + lane() % 4 * PAIR_BYTES, codes[i / 2]);
            }
        } else {
#pragma unroll
            for (int i = 0; i < SUBTILE_VALUES; i += 2)
                if (d.has(i)) Quantizer<TYPE>::template write<1>(args.d.data, d.index(i), codes[i / 2]);
        }
    }

    template <Type TYPE> DEVICE void write(const Tile &tile, const Subtile &subtile) {
        if constexpr (IS_QUANTIZED<TYPE>)
            quantize_and_write<TYPE>(tile, subtile);
        else
            round_and_write<TYPE>(tile, subtile);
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
            tma_store(&args.d_map, subtile.first_n(tile) >> (D_BITS == 4), subtile.first_m(tile),
                      args.d.group_stride ? tile.group : 0, slot_of(number), args.d_policy);
        }
        tma_store_commit();
    }

  public:
    static DEVICE void init_barriers(const Args &, int math_warp) { ClusterAmax::init_barriers(math_warp); }

    static DEVICE void prefetch_map(const Args &args) {
        if (STAGED) tma_prefetch_map(&args.d_map);
    }

    DEVICE Epilogue(const Args &args, const MathWarp &warp) : args(args), warp(warp) {}

    DEVICE void store(const Tile &tile, Accumulator &sum) {
        if constexpr (SPLIT > 1)
            if (tile.is_split) reduce_split_k(args, sum, warp);
        const Vectors vectors = {warp.consumer};
        vectors.wait_until_full(args, tiles_done++);
#pragma unroll
        for (int number = 0; number < WARP_SUBTILES; number++) {
            if (number % SLOTS == 0) wait_for_stores();
            if (owns(tile, warp, number)) {
                Subtile subtile(warp, number);
#pragma unroll
                for (int i = 0; i < SUBTILE_SUMS; i++) subtile.values[i] = sum_of(sum, number, i);
                finish(tile, subtile);
                write<D_TYPE>(tile, subtile);
            }
            if (STAGED && (number % SLOTS == SLOTS - 1 || number == WARP_SUBTILES - 1))
                send(tile, number / SLOTS * SLOTS, number);
        }
        vectors.release(args);
    }

    // A block must also wait before it exits, since its shared memory goes with it.
    DEVICE void wait_for_stores() const {
        if constexpr (STAGED) {
            tma_store_wait<0>();
            __syncwarp();
        }
    }
};

#endif
