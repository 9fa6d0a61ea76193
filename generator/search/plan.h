// A call as plain data: one launch or two. The runtime encodes their tensor maps and hands them to the driver.
#ifndef BSM_PLAN_H
#define BSM_PLAN_H

#include "convert/args.h"
#include "portable/args.h"
#include "sm90/args.h"
#include "weights/args.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline bsm_divisor bsm_divisor_of(int64_t value) {
    const unsigned shift = 31 + (value > 1 ? 64 - (unsigned)__builtin_clzll((uint64_t)value - 1) : 0);
    return (bsm_divisor){(unsigned)value, (unsigned)((((int64_t)1 << shift) + value - 1) / value), shift};
}

// A tensor of rank 3, contiguous dimension first.
typedef struct {
    size_t offset; // of the encoded map within the arguments
    void *base;
    uint64_t extents[3];
    uint64_t stride_bytes[2];
    uint32_t box[3];
    int element_bytes;
    int swizzle_bytes; // 0 for none
    bool reads_ahead;  // L2 promotion of 256 bytes, not 128
} bsm_map_plan;

enum { BSM_MAPS_MAX = 8 };

typedef struct {
    union {
        bsm_launch_args gemm;
        bsm_prepass_args prepass;
        bsm_convert_args convert;
        bsm_portable_args portable;
        bsm_weights_args weights;
        bsm_experts_args experts;
    } args;
    bsm_map_plan maps[BSM_MAPS_MAX];
    int map_count;
    unsigned blocks;
    bool dependent; // may start before the previous kernel has ended
} bsm_launch_plan;

// Blocks that start before the previous kernel has ended go wherever there is room. These wishes restore some of the
// order in which they would fill an idle card. They change no result, and the runtime grants them if the card allows.
typedef struct {
    bool in_pairs; // blocks that have no cluster go two by two to neighbouring SMs
    bool evenly;   // no SM takes more than its share of them
} bsm_placement;

// The prepass goes first, and is planned only for a kernel that has one. A launch with no blocks is left out.
typedef struct {
    bsm_launch_plan prepass, main;
    bsm_placement placement; // of the main launch. It is empty unless a family sets it.
} bsm_plan;

#endif
