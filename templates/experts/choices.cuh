// A choice is one of a token's experts. They are numbered token by token.
#ifndef BSM_EXPERTS_CHOICES_CUH
#define BSM_EXPERTS_CHOICES_CUH

#include "experts/choice_weight.cuh"

// A choice that names no group here gets the one past the last.
DEVICE u32 group_of(const bsm_choices &choices, u32 choice) {
    const u32 token = choice / CHOICES, slot = choice % CHOICES, routed = choices.groups - (CHOICES - TOP_K);
    if (slot == TOP_K) return routed;
    const i64 at = token * choices.ids.row_stride + slot;
    u64 id = WIDE_IDS ? static_cast<const i64 *>(choices.ids.data)[at] : static_cast<const int *>(choices.ids.data)[at];
    if constexpr (HAS_MAP) id = id < choices.experts ? choices.map[id] : -1;
    return id < routed ? id : choices.groups;
}

#endif
