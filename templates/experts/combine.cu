// Adds up each token's rows from its experts, times their weights. The sum is in fp32, in the order of the token's
// choices, and is rounded once. A thread takes eight columns, and starts all their loads before it uses any.
#include "arch/sm90.cuh"
#include "arch/streaming.cuh"
#include "experts/choice_weight.cuh"

struct Choice {
    int row; // or -1
    float weight;
};

DEVICE Choice choice_of(const bsm_choices &choices, u32 token, int slot) {
    const int row = static_cast<const int *>(choices.positions.data)[token * choices.positions.row_stride + slot];
    return {u32(row) < choices.tokens * CHOICES ? row : -1, WEIGHS_INPUT ? 1 : weight_of(choices, token, slot)};
}

DEVICE float element_of(const u32 (&words)[4], int i) {
    const u16 bits = words[i / 2] >> i % 2 * 16;
    return read_element<ROW_TYPE>(&bits, 0);
}

DEVICE void store_row(const bsm_view &d, u32 row, u32 column, const float (&sums)[8]) {
    u32 words[4];
#pragma unroll
    for (int i = 0; i < 4; i++) words[i] = pack<ROW_TYPE>(sums[2 * i], sums[2 * i + 1]);
    store_global<4>(static_cast<u16 *>(d.data) + row * d.row_stride + column, words, BSM_EVICT_NORMAL);
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void combine(const __grid_constant__ bsm_experts_args args) {
    if (!CONSTANT_CHOICES) wait_for_previous_kernel();
#pragma unroll 1
    for (u32 tile = blockIdx.x; tile < args.tiles; tile += gridDim.x) {
        const u32 token = u64(tile) * args.tiles_across.multiplier >> args.tiles_across.shift;
        const u32 column = ((tile - token * args.tiles_across.value) * THREADS + threadIdx.x) * 8;
        Choice choices[CHOICES];
#pragma unroll
        for (int slot = 0; slot < CHOICES; slot++) choices[slot] = choice_of(args.choices, token, slot);
        wait_for_previous_kernel();
        let_next_kernel_start();
        if (column >= args.columns) continue;

        u32 rows[CHOICES][4] = {};
#pragma unroll
        for (int slot = 0; slot < CHOICES; slot++)
            if (const int row = choices[slot].row; row >= 0)
                load_global<4>(rows[slot], static_cast<const u16 *>(args.a.data) + row * args.a.row_stride + column,
                               BSM_EVICT_FIRST);
        float sums[8] = {};
#pragma unroll
        for (int slot = 0; slot < CHOICES; slot++) {
            const float weight = choices[slot].row >= 0 ? choices[slot].weight : 0; // even if it is NaN
#pragma unroll
            for (int i = 0; i < 8; i++) sums[i] = fmaf(weight, element_of(rows[slot], i), UNCOMBINED ? 0 : sums[i]);
            if (UNCOMBINED) store_row(args.d, token * CHOICES + slot, column, sums);
        }
        if (!UNCOMBINED) store_row(args.d, token, column, sums);
    }
}
