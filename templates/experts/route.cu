// From a token's logits to its experts and their weights. A warp takes a token, and lane l has experts l, l + 32 and so
// on. Ties go to the lowest id, and a NaN ranks last.
#include "arch/sm90.cuh"
#include "experts/args.h"

#include "prelude.cuh"

constexpr int OWN = (EXPERTS + 31) / 32;
using Values = float[OWN];

DEVICE u32 lane() { return threadIdx.x % 32; }
DEVICE u32 expert_at(int i) { return 32 * i + lane(); }

// ---- Ranks: integers in the order of the values. 0 stands for what may not be chosen, and 1 for a NaN.

DEVICE u32 rank_of(float value) {
    const u32 bits = __float_as_uint(value + 0.0f); // which makes both zeros equal
    return value != value ? 1 : bits >> 31 ? ~bits : bits | 0x80000000;
}

DEVICE float value_of(u32 rank) { return __uint_as_float(rank >> 31 ? rank & 0x7FFFFFFF : ~rank); }

struct Best {
    u32 rank, expert;
};

template <class IsCandidate> DEVICE Best best_of(const u32 (&ranks)[OWN], IsCandidate is_candidate) {
    Best own = {};
#pragma unroll
    for (int i = 0; i < OWN; i++)
        if (is_candidate(expert_at(i)) && ranks[i] > own.rank) own = {ranks[i], expert_at(i)};
    const u32 rank = __reduce_max_sync(~0u, own.rank);
    return {rank, ~__reduce_max_sync(~0u, own.rank == rank ? ~own.expert : 0)};
}

// ---- Scores, named as problems name them

DEVICE float sum_over_warp(float value) {
#pragma unroll
    for (int flip = 1; flip < 32; flip *= 2) value += __shfl_xor_sync(~0u, value, flip);
    return value;
}

DEVICE void softmax(Values &x) {
    u32 largest = 0;
    float sum = 0;
#pragma unroll
    for (float logit : x) largest = max(largest, rank_of(logit));
    const float shift = value_of(__reduce_max_sync(~0u, largest));
#pragma unroll
    for (float &logit : x) sum += logit = expf(logit - shift);
    sum = sum_over_warp(sum);
#pragma unroll
    for (float &power : x) power /= sum;
}

DEVICE void sigmoid(Values &x) {
#pragma unroll
    for (float &logit : x) logit = 1 / (1 + expf(-logit));
}

DEVICE void sqrt_softplus(Values &x) {
#pragma unroll
    for (float &logit : x) logit = sqrtf(logit > 20 ? logit : log1pf(expf(logit)));
}

// ---- Choosing

// A group counts by its best two with a bias, and else by its best. Lane g keeps the rank of group g.
DEVICE void keep_top_groups(u32 (&ranks)[OWN]) {
    constexpr u32 SIZE = EXPERTS / EXPERT_GROUPS;
    u32 own = 0, place = 0;
#pragma unroll 1
    for (u32 group = 0; group < EXPERT_GROUPS; group++) {
        Best first = best_of(ranks, [&](u32 expert) { return expert / SIZE == group; });
        if (HAS_BIAS) {
            const Best second =
                best_of(ranks, [&](u32 expert) { return expert / SIZE == group && expert != first.expert; });
            first.rank = rank_of(value_of(first.rank) + value_of(second.rank));
        }
        if (lane() == group) own = first.rank;
    }
#pragma unroll
    for (u32 group = 0; group < EXPERT_GROUPS; group++) {
        const u32 other = __shfl_sync(~0u, own, group);
        place += other > own || (other == own && group < lane());
    }
#pragma unroll
    for (int i = 0; i < OWN; i++)
        if (__shfl_sync(~0u, place, expert_at(i) / SIZE) >= TOP_GROUPS) ranks[i] = 0;
}

DEVICE void route_token(const bsm_experts_args &args, u32 token) {
    Values logits, scores, biases;
#pragma unroll
    for (int i = 0; i < OWN; i++) {
        const bool exists = expert_at(i) < EXPERTS;
        scores[i] = logits[i] = exists ? read_element<LOGIT_TYPE>(args.a.data, token * args.a.row_stride + expert_at(i))
                                       : __uint_as_float(0xFF800000);
        biases[i] = HAS_BIAS && exists ? args.bias[expert_at(i)] : 0;
    }
    SCORE(scores);
    u32 ranks[OWN]; // scores rise with logits, which rounding has not yet made equal
#pragma unroll
    for (int i = 0; i < OWN; i++)
        ranks[i] = expert_at(i) < EXPERTS ? rank_of(HAS_BIAS ? scores[i] + biases[i] : logits[i]) : 0;
    if constexpr (TOP_GROUPS < EXPERT_GROUPS) keep_top_groups(ranks);

    u32 expert = 0; // lane s keeps choice s
    float weight = 0;
#pragma unroll 1
    for (u32 slot = 0; slot < TOP_K; slot++) {
        const u32 best = best_of(ranks, [](u32) { return true; }).expert;
        float score = 0;
#pragma unroll
        for (int i = 0; i < OWN; i++)
            if (expert_at(i) == best) score = scores[i], ranks[i] = 0;
        score = __shfl_sync(~0u, score, best);
        if (lane() == slot) expert = best, weight = score;
    }
    if constexpr (RENORMALIZE) weight /= sum_over_warp(weight) + 1e-20f;
    if (lane() >= TOP_K) return;
    const bsm_view &ids = args.choices.ids;
    if constexpr (WIDE_IDS)
        static_cast<i64 *>(ids.data)[token * ids.row_stride + lane()] = expert;
    else
        static_cast<int *>(ids.data)[token * ids.row_stride + lane()] = expert;
    write_element<FP32>(args.d.data, token * args.d.row_stride + lane(), weight * args.choices.scale);
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void route(const __grid_constant__ bsm_experts_args args) {
    if (HAS_BIAS && blockIdx.x == 0 && 32 * threadIdx.x < EXPERTS) prefetch_into_l2(args.bias + 32 * threadIdx.x);
    wait_for_previous_kernel();
    let_next_kernel_start();
#pragma unroll 1
    for (u32 token = blockIdx.x * (THREADS / 32) + threadIdx.x / 32; token < args.choices.tokens;
         token += gridDim.x * (THREADS / 32))
        route_token(args, token);
}
