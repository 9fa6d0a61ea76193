// Whom we race, and the form in which each takes a problem.
#ifndef BSM_PEERS_H
#define BSM_PEERS_H

#include "problem/operands.h"

typedef enum {
    BSM_TORCH_SCALED_MM, // cuBLASLt on the same FP8 recipe
    BSM_CUBLAS_16,       // cuBLAS on the same shape in 16 bits
    BSM_COPY,            // of as many bytes as a conversion must move
    BSM_PEER_COUNT
} bsm_peer;

extern const char *const bsm_peer_names[BSM_PEER_COUNT];

// A problem, and how its operands lie in memory.
typedef struct {
    bsm_problem problem;
    int64_t padding[BSM_ROLE_COUNT]; // elements added to each stride
} bsm_task;

// False if the peer has no part in this kind of problem.
bool bsm_peer_task(bsm_peer peer, const bsm_problem *problem, bsm_task *task);

// The peer that computes the same thing as we do. On Hopper none takes microscales, so there it is the 16-bit one.
bsm_peer bsm_rival_for(const bsm_problem *problem);

#endif
