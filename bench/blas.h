// cuBLAS and cuBLASLt, opened at run time and called as PyTorch calls them.
#ifndef BSM_BLAS_H
#define BSM_BLAS_H

#include "driver.h"
#include "problem/problem.h"

typedef struct bsm_blas bsm_blas;

// Needs a current context. All work goes to `stream`.
bsm_status bsm_blas_open(CUstream stream, bsm_blas **blas);
void bsm_blas_close(bsm_blas *blas); // NULL is ignored

// Enqueues what torch.mm, bmm, addmm or _scaled_mm would, with alpha and beta at 1. Block scales must already lie as
// cuBLASLt wants them. A failure names the call and its status.
bsm_status bsm_blas_run(const bsm_blas *blas, const bsm_problem *problem, const bsm_operands *operands);

#endif
