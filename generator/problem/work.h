// How a problem's work falls into groups. For the grouped ops this is what the load leads us to expect: the tuner
// measures it and the cost model counts it, but a launch reads the real routing on the device.
#ifndef BSM_WORK_H
#define BSM_WORK_H

#include "problem/problem.h"

// Indices into {M, N, K}. A problem's `cut` is one too.
enum { BSM_ALONG_M = BSM_CUT_M, BSM_ALONG_N = BSM_CUT_N, BSM_ALONG_K = BSM_CUT_K };

// One group's product: a box within M, N and K.
typedef struct {
    int64_t first[3], end[3];
} bsm_box;

// Walks through the groups in order.
typedef struct {
    const bsm_problem *problem;
    int64_t group; // the latest one
    int64_t load_so_far, whole_load;
} bsm_walk;

bsm_walk bsm_walk_groups(const bsm_problem *problem);
bool bsm_next_group(bsm_walk *walk, bsm_box *box);

// The tiles of all groups, given how many span M and N. Where the routing decides, the most that there can be.
int64_t bsm_count_tiles(const bsm_problem *problem, int64_t down, int64_t across);

enum { BSM_LENGTH_CLASSES = 16 };

// A summary of that walk. The groups that are not empty fall into classes by their length along the ragged dimension.
typedef struct {
    double flops, bytes;
    int64_t largest[3]; // of any group, along each side
    int class_count;
    struct {
        int64_t groups, length; // the median
    } classes[BSM_LENGTH_CLASSES];
} bsm_work_summary;

// Valid until this thread asks about another problem.
const bsm_work_summary *bsm_work_summary_of(const bsm_problem *problem);

#endif
