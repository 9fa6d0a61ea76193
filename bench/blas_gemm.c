// Our problems as cuBLAS calls. cuBLAS is column-major, so it computes the transpose, D^T = B x A^T: its first operand
// is our B, its second is our A, and its m is our n.
#include "blas_library.h"

#include "base/numbers.h"
#include "problem/operands.h"

static const float ONE = 1, ZERO = 0;

static const cudaDataType_t data_types[] = {[BSM_BF16] = CUDA_R_16BF,
                                            [BSM_FP16] = CUDA_R_16F,
                                            [BSM_FP32] = CUDA_R_32F,
                                            [BSM_E4M3] = CUDA_R_8F_E4M3,
                                            [BSM_E5M2] = CUDA_R_8F_E5M2};

// A matrix as cuBLAS finds it in memory, where a row-major one looks transposed.
typedef struct {
    void *data;
    cudaDataType_t type;
    int rows, columns, leading;
    int64_t group_stride;
    cublasOperation_t operation;
} matrix;

typedef struct {
    matrix a, b, c, d;
} matrices;

static matrix matrix_of(const bsm_problem *problem, const bsm_operands *operands, bsm_role role) {
    const bsm_matrix_shape shape = bsm_shape_of(problem, problem->m, role);
    const bsm_matrix ours = bsm_matrix_of(operands, role);
    const bool by_rows = shape.layout == BSM_ROW_MAJOR;
    return (matrix){.data = (void *)ours.data,
                    .type = data_types[shape.type],
                    .rows = (int)(by_rows ? shape.columns : shape.rows),
                    .columns = (int)(by_rows ? shape.rows : shape.columns),
                    .leading = (int)ours.stride,
                    .group_stride = ours.group_stride,
                    .operation = by_rows == (role == BSM_B) ? CUBLAS_OP_T : CUBLAS_OP_N};
}

// ---- mm and bmm

static bsm_status run_gemm(const bsm_blas *blas, const bsm_problem *p, const matrices *x) {
    const matrix *a = &x->a, *b = &x->b, *d = &x->d;
    if (p->op == BSM_OP_MM)
        return BSM_BLAS(blas, GemmEx, blas->handle, a->operation, b->operation, (int)p->n, (int)p->m, (int)p->k, &ONE,
                        a->data, a->type, a->leading, b->data, b->type, b->leading, &ZERO, d->data, d->type, d->leading,
                        CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT_TENSOR_OP);
    return BSM_BLAS(blas, GemmStridedBatchedEx, blas->handle, a->operation, b->operation, (int)p->n, (int)p->m,
                    (int)p->k, &ONE, a->data, a->type, a->leading, a->group_stride, b->data, b->type, b->leading,
                    b->group_stride, &ZERO, d->data, d->type, d->leading, d->group_stride, (int)p->groups,
                    CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT_TENSOR_OP);
}

// ---- addmm and scaled_mm. Describing each call afresh costs a graph's replays nothing.

enum { MATRIX_COUNT = 4 };

typedef struct {
    const bsm_blas *blas;
    cublasLtMatmulDesc_t matmul;
    cublasLtMatmulPreference_t preference;
    cublasLtMatrixLayout_t layouts[MATRIX_COUNT];
} lt_call;

#define SET(call, attribute, type, value)                                                                              \
    bsm_blas_status((call)->blas,                                                                                      \
                    (call)->blas->LtMatmulDescSetAttribute((call)->matmul, CUBLASLT_MATMUL_DESC_##attribute,           \
                                                           (const void *)&(type){value}, sizeof(type)),                \
                    "cublasLtMatmulDescSetAttribute of " #attribute)

static cublasLtMatmulMatrixScale_t scale_mode(const bsm_problem *problem, bsm_side side) {
    const bsm_operand_info x = bsm_operand_of(problem, side);
    if (x.block_rows == BSM_WHOLE) return CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
    if (x.block_k == BSM_WHOLE) return CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    return x.block_rows == 1 ? CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F : CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
}

static bsm_status describe_matmul(lt_call *call, const bsm_problem *problem, const bsm_operands *operands,
                                  const matrices *x) {
    BSM_TRY(BSM_BLAS(call->blas, LtMatmulDescCreate, &call->matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    BSM_TRY(SET(call, TRANSA, int32_t, x->a.operation));
    BSM_TRY(SET(call, TRANSB, int32_t, x->b.operation));
    if (problem->bias == BSM_BIAS_VECTOR) {
        BSM_TRY(SET(call, EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_BIAS));
        BSM_TRY(SET(call, BIAS_POINTER, const void *, operands->c.data));
    }
    if (problem->op != BSM_OP_SCALED_MM) return BSM_OK;

    if (problem->bias == BSM_BIAS_VECTOR) BSM_TRY(SET(call, BIAS_DATA_TYPE, int32_t, x->d.type));
    BSM_TRY(SET(call, A_SCALE_POINTER, const void *, operands->b_scales.data));
    BSM_TRY(SET(call, B_SCALE_POINTER, const void *, operands->a_scales.data));
    BSM_TRY(SET(call, A_SCALE_MODE, int32_t, scale_mode(problem, BSM_SIDE_B)));
    BSM_TRY(SET(call, B_SCALE_MODE, int32_t, scale_mode(problem, BSM_SIDE_A)));
    return SET(call, FAST_ACCUM, int8_t, (int8_t)problem->fast_accum);
}

static bsm_status describe_memory(lt_call *call, const matrices *x) {
    static const cublasLtMatmulPreferenceAttributes_t alignments[MATRIX_COUNT] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    const matrix *const all[MATRIX_COUNT] = {&x->a, &x->b, &x->c, &x->d};
    const uint64_t workspace_bytes = BSM_BLAS_WORKSPACE_BYTES;
    BSM_TRY(BSM_BLAS(call->blas, LtMatmulPreferenceCreate, &call->preference));
    BSM_TRY(BSM_BLAS(call->blas, LtMatmulPreferenceSetAttribute, call->preference,
                     CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes, sizeof workspace_bytes));
    for (int i = 0; i < MATRIX_COUNT; i++) {
        const uint32_t alignment = (uint32_t)bsm_power_of_two_in((int)((uintptr_t)all[i]->data % 256), 256);
        BSM_TRY(BSM_BLAS(call->blas, LtMatrixLayoutCreate, &call->layouts[i], all[i]->type, (uint64_t)all[i]->rows,
                         (uint64_t)all[i]->columns, all[i]->leading));
        BSM_TRY(BSM_BLAS(call->blas, LtMatmulPreferenceSetAttribute, call->preference, alignments[i], &alignment,
                         sizeof alignment));
    }
    return BSM_OK;
}

static bsm_status run_first_algorithm(const lt_call *call, const matrices *x, const float *beta) {
    const bsm_blas *blas = call->blas;
    const cublasLtMatrixLayout_t *layouts = call->layouts;
    cublasLtMatmulHeuristicResult_t first = {0};
    int found = 0;
    BSM_TRY(BSM_BLAS(blas, LtMatmulAlgoGetHeuristic, blas->lt_handle, call->matmul, layouts[0], layouts[1], layouts[2],
                     layouts[3], call->preference, 1, &first, &found));
    if (found == 0) return BSM_FAIL(BSM_ERROR_UNSUPPORTED, "cublasLtMatmulAlgoGetHeuristic found no algorithm");
    return BSM_BLAS(blas, LtMatmul, blas->lt_handle, call->matmul, &ONE, x->a.data, layouts[0], x->b.data, layouts[1],
                    beta, x->c.data, layouts[2], x->d.data, layouts[3], &first.algo, (void *)blas->workspace,
                    BSM_BLAS_WORKSPACE_BYTES, blas->stream);
}

static void forget(const lt_call *call) {
    for (int i = 0; i < MATRIX_COUNT; i++)
        if (call->layouts[i]) call->blas->LtMatrixLayoutDestroy(call->layouts[i]);
    if (call->preference) call->blas->LtMatmulPreferenceDestroy(call->preference);
    if (call->matmul) call->blas->LtMatmulDescDestroy(call->matmul);
}

bsm_status bsm_blas_run(const bsm_blas *blas, const bsm_problem *problem, const bsm_operands *operands) {
    const bool has_c = problem->bias == BSM_BIAS_MATRIX;
    const matrices x = {matrix_of(problem, operands, BSM_B), matrix_of(problem, operands, BSM_A),
                        matrix_of(problem, operands, has_c ? BSM_C : BSM_D), matrix_of(problem, operands, BSM_D)};
    if (problem->op == BSM_OP_MM || problem->op == BSM_OP_BMM) return run_gemm(blas, problem, &x);

    lt_call call = {.blas = blas};
    bsm_status status = describe_matmul(&call, problem, operands, &x);
    if (status == BSM_OK) status = describe_memory(&call, &x);
    if (status == BSM_OK) status = run_first_algorithm(&call, &x, has_c ? &ONE : &ZERO);
    forget(&call);
    return status;
}
