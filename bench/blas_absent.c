// blas.h for a build without cuBLAS's headers.
#include "blas.h"

static bsm_status absent(void) {
    return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "this program was built without the headers of cuBLAS 12.9 or later; "
                                           "point CUDA_HOME at a toolkit that has them, and build it afresh");
}

bsm_status bsm_blas_open(CUstream stream, bsm_blas **blas) {
    (void)stream;
    *blas = NULL;
    return absent();
}

void bsm_blas_close(bsm_blas *blas) { (void)blas; }

bsm_status bsm_blas_run(const bsm_blas *blas, const bsm_problem *problem, const bsm_operands *operands) {
    (void)blas, (void)problem, (void)operands;
    return absent();
}
