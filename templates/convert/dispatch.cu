// Quantizes each token once, and writes it to the sorted row of each of its experts. A tile is a part of one token.
// Where weights multiply the experts' inputs, each choice counts as a token with one row.
#include "convert/prologue.cuh"
#include "convert/quantize_tile.cuh"
#include "experts/sort.cuh"
#include "lookahead.cuh"

static_assert(TILE_ROWS == 1 && COPIES == (WEIGHS_INPUT ? 1 : CHOICES) && !TWO_PASSES);

// Behind the destinations lie either the warps' ranks or the groups' counts.
DEVICE u8 *sorting_memory() { return shared_memory() + BSM_CONVERT_SHARED_BYTES + BSM_DESTINATION_BYTES; }

DEVICE void load(Tile &tile, const bsm_convert_args &args, Place first) {
    const bsm_choices &choices = args.choices;
    const u32 token = WEIGHS_INPUT ? first.row / CHOICES : first.row, slot = first.row % CHOICES;
#pragma unroll
    for (int r = 0; r < VECTORS; r++) {
        const Place at = first.of_vector(r);
        tile[r].load(args, at, WideVector::address(args.a, {token, at.column}));
    }
    if (!WEIGHS_INPUT || slot == TOP_K) return;
    const float weight = weight_of(choices, token, slot);
#pragma unroll
    for (int r = 0; r < VECTORS; r++) {
        const auto weighted = [&](int i) { return __fmul_rn(tile[r][i], weight); };
        if (is_inside(args, first.of_vector(r))) tile[r] = rounded(weighted);
    }
}

DEVICE void find_destinations(const bsm_convert_args &args, Place first, bool is_sorted) {
    const u32 first_choice = first.row * COPIES;
    int position = 0;
    if (!is_sorted)
        position = rank_choices<COPIES>(args.choices, first_choice, reinterpret_cast<u32 *>(sorting_memory()));
    if (threadIdx.x < COPIES) {
        int &stored = position_of(args.choices, first_choice + threadIdx.x);
        if (is_sorted) position = stored;
        if (!is_sorted && first.column < TILE_COLUMNS) stored = position;
        destinations()[threadIdx.x] = position;
    }
    __syncthreads();
}

extern "C" __global__ __launch_bounds__(BSM_SORT_THREADS, 1) void sort(const __grid_constant__ bsm_convert_args args) {
    follow_previous_kernel(args);
    sort_all_choices(args.choices);
}

// Without the prepass there is one turn more, in which a block finds the groups' ends.
extern "C" __global__ __launch_bounds__(THREADS,
                                        BLOCKS_PER_SM) void quantize(const __grid_constant__ bsm_convert_args args) {
    const bool is_sorted = args.choices.tokens * CHOICES > BSM_UNSORTED_CHOICES_MAX;
    follow_previous_kernel(args);
    const u32 blocks = gridDim.x - args.lookahead.slices;
    u32 turn = blockIdx.x;
    if (turn >= blocks)
        return look_ahead(args.lookahead, turn - blocks, [&](u32 n) { return nth_chosen_group(args.choices, n); });
    if (!is_sorted && turn == 0)
        count_choices<2>(args.choices, 0, reinterpret_cast<GroupCount *>(sorting_memory()), true);
    if (!is_sorted) turn = (turn ? turn : blocks) - 1;
#pragma unroll 1
    for (; turn < args.tiles; turn += blocks) {
        const Place first = place_in(args, turn);
        Tile tile;
        load(tile, args, first);
        const auto tensor_scale = scale_of_tensor(args, 0);
        find_destinations(args, first, is_sorted);
        quantize_tile(tile, args, first, tensor_scale);
        __syncthreads();
    }
}
