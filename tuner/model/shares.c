// One rank's share of a weight.
#include "weights.h"

#include "base/numbers.h"

#include <inttypes.h>

enum { MICROSCALED_K_UNIT = 32, VOCABULARY_UNIT = 64 };

// How many elements along the weight's cut side share a scale. An expert's first product feeds its second, so the N of
// one is cut where the K of the other can be.
static int block_of(const bsm_weight *weight, bsm_format format) {
    const bsm_format_info *info = bsm_format_of(format);
    const bool follows_k = weight->sharding == BSM_SHARDS_K || weight->experts;
    return BSM_MAX(follows_k ? info->block_k : info->block_rows[BSM_SIDE_B], 1);
}

// 0 if the ranks cannot share it.
static int64_t share_of(const bsm_weight_part *part, int ranks) {
    if (part->units % ranks == 0) return part->units / ranks * part->unit_size;
    return part->repeats && ranks % part->units == 0 ? part->unit_size : 0;
}

// The whole blocks that the worst-placed share touches.
static int64_t widened(int64_t share, int64_t whole, int block) {
    int64_t widest = 0;
    for (int64_t first = 0; first < whole; first += share) widest = BSM_MAX(widest, first % block + share);
    return bsm_round_up(widest, block);
}

static bool cuts_no_block(const bsm_weight *weight, int ranks, int block) {
    for (const bsm_weight_part *part = weight->parts; part < weight->parts + BSM_PARTS_MAX && part->units; part++)
        if (share_of(part, ranks) == 0 || share_of(part, ranks) % block) return false;
    return true;
}

static void add_remedy(const bsm_weight *weight, const bsm_deployment *d, int block, bsm_line *warning) {
    const int ep = weight->experts ? d->ep : 1, dp = weight->experts ? d->dp : 1, ranks = d->tp * dp;
    for (int more = ep + 1; weight->experts && more <= ranks; more++) {
        if (ranks % more || weight->experts % more || !cuts_no_block(weight, ranks / more, block)) continue;
        bsm_line_add(warning, ", or use --ep %d", more);
        return;
    }
    for (int fewer = d->tp - 1; weight->sharding != BSM_REPLICATED && fewer >= 1; fewer--) {
        if (d->tp % fewer || fewer * dp % ep || !cuts_no_block(weight, fewer * dp / ep, block)) continue;
        bsm_line_add(warning, ", or use --tp %d", fewer);
        return;
    }
}

// `padded` is 0 if each row gets a scale instead.
static void warn_of_cut(const bsm_weight *weight, int64_t share, int64_t whole, int block, int64_t padded,
                        bsm_line *warning) {
    bsm_line_add(warning, "a rank's %" PRId64 " of %" PRId64 " along %s cut a block of %d. ", share, whole,
                 weight->sharding == BSM_SHARDS_K ? "K" : "N", block);
    if (padded)
        bsm_line_add(warning,
                     "Pad each share with zeros out to the whole blocks that it touches, which makes the %" PRId64
                     " that is used here",
                     padded);
    else
        bsm_line_add(warning, "Repeat its scale for each row, which makes the fp8-1x128 that is used here");
}

// A kernel takes a last block that is cut short, so long as nothing is fused behind it.
static bool may_be_ragged(const bsm_weight *weight, int part, int ranks) {
    const bool is_last = part + 1 == BSM_PARTS_MAX || !weight->parts[part + 1].units;
    return ranks == 1 && is_last && !weight->experts;
}

static int ranks_sharing(const bsm_weight *weight, const bsm_deployment *d) {
    return weight->sharding == BSM_REPLICATED ? 1 : weight->experts ? d->tp * d->dp / d->ep : d->tp;
}

static bsm_status sum_shares(const bsm_weight *weight, const bsm_deployment *d, bsm_layer *layer, int64_t *sum) {
    const int ranks = ranks_sharing(weight, d);
    const int block = block_of(weight, layer->problem.b);
    const int unit = block > 1 && bsm_is_microscaled(layer->problem.b) ? MICROSCALED_K_UNIT : block;
    for (int i = 0; i < BSM_PARTS_MAX && weight->parts[i].units; i++) {
        const bsm_weight_part *part = &weight->parts[i];
        const int64_t share = share_of(part, ranks), whole = part->units * part->unit_size;
        if (share == 0)
            return BSM_FAIL(BSM_ERROR_ARGUMENT, "%d ranks cannot share its %s of %" PRId64 " evenly; change --tp",
                            ranks, part->field, part->units);
        const bool is_ragged = block == unit && may_be_ragged(weight, i, ranks);
        const int64_t padded = is_ragged ? share : bsm_round_up(widened(share, whole, block), unit);
        const bool scales_each_row = padded != share && weight->sharding != BSM_SHARDS_K && !weight->experts;
        *sum += scales_each_row ? share : padded;
        if (scales_each_row) layer->problem.b = BSM_FORMAT_FP8_1X128;
        if (padded == share || layer->warning.text[0] || (scales_each_row && ranks == 1)) continue;
        warn_of_cut(weight, share, whole, share % block ? block : unit, scales_each_row ? 0 : padded, &layer->warning);
        add_remedy(weight, d, unit, &layer->warning);
    }
    return BSM_OK;
}

bsm_status bsm_take_share(const bsm_weight *weight, const bsm_deployment *deployment, bsm_layer *layer) {
    if (weight->experts % deployment->ep)
        return BSM_FAIL(BSM_ERROR_ARGUMENT, "--ep %d does not divide its %" PRId64 " experts", deployment->ep,
                        weight->experts);
    int64_t share = 0;
    if (weight->is_head) // servers pad the vocabulary
        share = bsm_ceil_div(bsm_round_up(weight->parts[0].units, VOCABULARY_UNIT), deployment->tp);
    else
        BSM_TRY(sum_shares(weight, deployment, layer, &share));
    layer->problem.n = weight->sharding == BSM_SHARDS_K ? weight->other_side : share;
    layer->problem.k = weight->sharding == BSM_SHARDS_K ? share : weight->other_side;
    layer->problem.groups = weight->experts / deployment->ep;
    return BSM_OK;
}
