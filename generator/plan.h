// A launch as plain data. The runtime encodes its tensor maps and hands it to the driver.
#ifndef BSM_PLAN_H
#define BSM_PLAN_H

#include "launch_args.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A tensor of rank 3, contiguous dimension first.
typedef struct {
    size_t offset; // of the encoded map within the arguments
    void *base;
    uint64_t extents[3];
    uint64_t stride_bytes[2];
    uint32_t box[3];
    int element_bytes;
    int swizzle_bytes;
} bsm_map_plan;

typedef struct {
    bsm_launch_args args;
    bsm_map_plan maps[3];
    int map_count;
    unsigned blocks;
    bool dependent; // may start before the previous kernel has ended
} bsm_plan;

#endif
