// What lies behind a bsm_blas: the libraries' functions, their handles and their workspace.
#ifndef BSM_BLAS_LIBRARY_H
#define BSM_BLAS_LIBRARY_H

#include "blas.h"

#include <cublasLt.h>

#define BSM_BLAS_FUNCTIONS(X)                                                                                          \
    X(Create_v2)                                                                                                       \
    X(Destroy_v2)                                                                                                      \
    X(SetStream_v2)                                                                                                    \
    X(SetWorkspace_v2)                                                                                                 \
    X(GetStatusName)                                                                                                   \
    X(GemmEx)                                                                                                          \
    X(GemmStridedBatchedEx)                                                                                            \
    X(LtCreate)                                                                                                        \
    X(LtDestroy)                                                                                                       \
    X(LtGetVersion)                                                                                                    \
    X(LtMatmulDescCreate)                                                                                              \
    X(LtMatmulDescDestroy)                                                                                             \
    X(LtMatmulDescSetAttribute)                                                                                        \
    X(LtMatrixLayoutCreate)                                                                                            \
    X(LtMatrixLayoutDestroy)                                                                                           \
    X(LtMatmulPreferenceCreate)                                                                                        \
    X(LtMatmulPreferenceDestroy)                                                                                       \
    X(LtMatmulPreferenceSetAttribute)                                                                                  \
    X(LtMatmulAlgoGetHeuristic)                                                                                        \
    X(LtMatmul)

// What PyTorch gives cuBLAS on Hopper, and the most that any of its releases gives cuBLASLt.
enum { BSM_BLAS_WORKSPACE_BYTES = 32 << 20 };

struct bsm_blas {
#define BSM_DECLARE_BLAS(name) __typeof__(cublas##name) *(name);
    BSM_BLAS_FUNCTIONS(BSM_DECLARE_BLAS)
#undef BSM_DECLARE_BLAS
    cublasHandle_t handle;
    cublasLtHandle_t lt_handle;
    CUstream stream;
    CUdeviceptr workspace;
};

bsm_status bsm_blas_status(const bsm_blas *blas, cublasStatus_t result, const char *call);

// BSM_BLAS(blas, LtMatmul, ...) calls cublasLtMatmul and gives a bsm_status.
#define BSM_BLAS(blas, name, ...) bsm_blas_status(blas, (blas)->name(__VA_ARGS__), "cublas" #name)

#endif
